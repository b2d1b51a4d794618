"""The zips that travel to nodes. The same source always gives the same bytes."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parent.parent


@cache
def agent_zip() -> bytes:
    """The supervisor and every task; it also runs `detect` and `exec`."""
    return _build(_sources("agent", "node", "model"), "fabricheck.agent.main")


@cache
def detect_zip() -> bytes:
    """`detect` and `exec` alone."""
    return _build(_sources("node", "model"), "fabricheck.node.command")


def _sources(*packages: str) -> list[Path]:
    return sorted(path for package in packages for path in (_ROOT / package).rglob("*.py"))


def _build(sources: Iterable[Path], entry: str) -> bytes:
    files = {
        "__main__.py": f"import sys\nfrom {entry} import main\nsys.exit(main(sys.argv[1:]))\n".encode(),
        "fabricheck/__init__.py": b"",
        **{path.relative_to(_ROOT.parent).as_posix(): path.read_bytes() for path in sources},
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=9)
    return buffer.getvalue()
