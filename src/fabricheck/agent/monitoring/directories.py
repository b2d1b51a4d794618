"""Writing a file on one node and reading it on another."""

from __future__ import annotations

import hashlib
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from fabricheck.model.monitoring import DirectoryJob, DirectoryResult

_SIZE = 4 * 2**20  # several stripes of a parallel file system
_RETRY_S = 0.25


def examine(job: DirectoryJob, host: str) -> DirectoryResult:
    folder = Path(job.path)
    try:
        with os.scandir(folder) as entries:
            next(entries, None)
        error = "" if job.action == "list" else _ACTIONS[job.action](folder / job.file, job.patience_s)
    except OSError as refusal:
        error = refusal.strerror or str(refusal)
    return DirectoryResult(job.path, host, job.action, error, _file_system(folder))


def _content(file: Path) -> bytes:
    return hashlib.shake_128(file.name.encode()).digest(_SIZE)


def _write(file: Path, patience_s: float) -> str:
    with file.open("xb") as stream:
        stream.write(_content(file))
        stream.flush()
        os.fsync(stream.fileno())
    return ""


def _read(file: Path, patience_s: float) -> str:
    """A client's caches may hide a new file for a while."""
    give_up, expected = time.monotonic() + patience_s, _content(file)
    while True:
        try:
            error = "" if file.read_bytes() == expected else "it holds other bytes than were written"
        except FileNotFoundError:
            error = "it is not there"
        if not error or time.monotonic() > give_up:
            return error
        time.sleep(_RETRY_S)


def _remove(file: Path, patience_s: float) -> str:
    file.unlink(missing_ok=True)
    return ""


_ACTIONS = {"write": _write, "read": _read, "remove": _remove}


def _file_system(folder: Path) -> str:
    """The type of the last mount that covers `folder`."""
    kind = ""
    with suppress(OSError):
        real = Path(os.path.realpath(folder))
        for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines():
            _, point, mounted = line.split()[:3]
            if real.is_relative_to(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)):
                kind = mounted
    return kind
