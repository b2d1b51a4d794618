"""The zips that travel to nodes."""

from __future__ import annotations

import io
import marshal
import re
import zipfile
from collections.abc import Iterable
from functools import cache
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path

_ROOT = Path(__file__).parent.parent
_DETECT = _ROOT / "node" / "command.py"
_IMPORT = re.compile(r"^ *from fabricheck\.([\w.]+) import ([\w, ]*)", re.MULTILINE)
_UNCHECKED_BYTECODE = (1).to_bytes(4, "little")  # PEP 552: no time stamp, so the source is not consulted

_MAIN = """\
import gc, sys, zipimport

if sys.version_info < (3, 9):
    sys.exit("fabricheck needs Python 3.9 or later; this is " + sys.version.split()[0])


def file_name(importer, name):
    # Python's own version compiles the module only to learn this, and compiles it again to run it.
    ending = "/__init__.py" if importer.is_package(name) else ".py"
    return importer.archive + "/" + importer.prefix + name.rpartition(".")[2] + ending


zipimport.zipimporter.get_filename = file_name
if sys.argv[1:2] in (["detect"], ["exec"]):
    gc.disable()  # they are over in a moment

from {entry} import main

status = main(sys.argv[1:])
gc.freeze()  # spares a collection on the way out
sys.exit(status)
"""


@cache
def agent_zip() -> bytes:
    """The supervisor and every task; it also runs `detect` and `exec`.

    Detection also goes as bytecode. A node with another version of Python ignores that and compiles.
    """
    sources = (path for package in ("agent", "node", "model") for path in (_ROOT / package).rglob("*.py"))
    often_run = (path for path in _imported_by(_DETECT) if path.stem not in ("user_rules", "files"))
    return _build(sources, "fabricheck.agent.main", compiled=often_run)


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


def _build(sources: Iterable[Path], entry: str, compiled: Iterable[Path] = ()) -> bytes:
    files = {
        "__main__.py": _MAIN.format(entry=entry).encode(),
        "fabricheck/__init__.py": b"",
        **{_name(path): path.read_bytes() for path in sorted(sources)},
    }
    files |= {name + "c": _bytecode(name, files[name]) for name in sorted(map(_name, compiled))}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=9)
    return buffer.getvalue()


def _name(path: Path) -> str:
    return path.relative_to(_ROOT.parent).as_posix()


def _bytecode(name: str, source: bytes) -> bytes:
    code = compile(source, name, "exec", dont_inherit=True, optimize=2)
    return MAGIC_NUMBER + _UNCHECKED_BYTECODE + source_hash(source) + marshal.dumps(code)
