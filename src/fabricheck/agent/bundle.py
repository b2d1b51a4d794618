"""The zips that travel to nodes."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parent.parent
_DETECT = _ROOT / "node" / "command.py"
_IMPORT = re.compile(r"^ *from fabricheck\.([\w.]+) import ([\w, ]*)", re.MULTILINE)

_MAIN = """\
import functools
import sys
import zipimport

if sys.version_info < (3, 9):
    sys.exit("fabricheck needs Python 3.9 or later; this is " + sys.version.split()[0])

# zipimport compiles each module twice: once only to learn its file name.
if hasattr(zipimport, "_compile_source"):
    zipimport._compile_source = functools.lru_cache(maxsize=1)(zipimport._compile_source)

from {entry} import main

sys.exit(main(sys.argv[1:]))
"""


@cache
def agent_zip() -> bytes:
    """The supervisor and every task; it also runs `detect`, `exec` and `watch`."""
    packages = ("agent", "watcher", "node", "model")
    sources = (path for package in packages for path in (_ROOT / package).rglob("*.py"))
    return _build(sources, "fabricheck.agent.main")


@cache
def detect_zip() -> bytes:
    """`detect` and `exec` alone. The same source gives the same bytes under every Python."""
    return _build(_imported_by(_DETECT), "fabricheck.node.command")


def _imported_by(entry: Path) -> set[Path]:
    """The module and all that it can import, directly or not."""
    found, waiting = set(), [entry]
    while waiting:
        path = waiting.pop()
        if path not in found and path.is_file():
            found.add(path)
            waiting.append(path.with_name("__init__.py"))
            for module, names in _IMPORT.findall(path.read_text(encoding="utf-8")):
                source = _ROOT.joinpath(*module.split("."))
                waiting += [source.with_suffix(".py"), *(source / f"{name}.py" for name in names.split(", "))]
    return found


def _build(sources: Iterable[Path], entry: str) -> bytes:
    files = {
        "__main__.py": _MAIN.format(entry=entry).encode(),
        "fabricheck/__init__.py": b"",
        **{path.relative_to(_ROOT.parent).as_posix(): path.read_bytes() for path in sorted(sources)},
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=9)
    return buffer.getvalue()
