"""Writing files so that a reader sees the old content or the new, never a part."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from fabricheck.model.errors import InputError


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Follows a symbolic link and keeps the mode of the file that it replaces."""
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as device:  # /dev/stdout or a pipe must not be replaced
                device.write(data)
        else:
            _replace(os.path.realpath(path), data)
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror}") from error


def _replace(target: str, data: bytes) -> None:
    draft = os.path.join(os.path.dirname(target), f".fabricheck-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with suppress(OSError):
            os.unlink(draft)
