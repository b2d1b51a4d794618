"""Tar and zip archives, in which a job's files are sent. Their members' names are not trusted with a path."""

from __future__ import annotations

import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from fabricheck.model.errors import InputError
from fabricheck.model.units import format_size

MOST_UNPACKED_BYTES = 16 * 2**30
_BLOCK = 2**16
_NAME = re.compile(r"(?i).*\.(?:zip|tar|tgz|tbz2?|txz|tar\.(?:gz|bz2|xz))")
_ZIP, _XZ, _BZIP2 = b"PK\x03\x04", b"\xfd7zXZ\0", b"BZh"
_TAR, _TAR_AT = b"ustar", 257
# A zip member that is encrypted, or packed by a method that Python lacks, raises a RuntimeError.
_DAMAGE = (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def has_archive_name(path: str) -> bool:
    return bool(_NAME.fullmatch(path))


def is_archive(head: bytes) -> bool:
    """`head` is the start of a file, with gzip undone."""
    return head.startswith((_ZIP, _XZ, _BZIP2)) or head.startswith(_TAR, _TAR_AT)


def unpack(
    archive: str, scratch: Path, wanted: Callable[[PurePosixPath, bytes], bool]
) -> Iterator[tuple[str, str]]:
    """Each plain file that is `wanted`, by its name and its start: its name, and the path of its copy.

    The copies are whole once the iteration has ended.
    """
    total = 0
    try:
        for name, stream in _members(archive):
            member = PurePosixPath(*(part for part in re.split(r"[/\\]", name) if part != ".."))
            block = stream.read(_BLOCK)
            if not wanted(member, block):
                continue
            with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
                yield str(member), copy.name  # first, so that a file that is cut off is kept
                while block:
                    total += copy.write(block)
                    if total > MOST_UNPACKED_BYTES:
                        raise InputError(f"it holds more than {format_size(MOST_UNPACKED_BYTES)}")
                    block = stream.read(_BLOCK)
    except _DAMAGE as error:
        raise InputError(str(getattr(error, "strerror", None) or error).partition(":\n")[0]) from error


def _members(archive: str) -> Iterator[tuple[str, IO[bytes]]]:
    with open(archive, "rb") as file:
        is_zip = file.read(len(_ZIP)) == _ZIP
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            for entry in (entry for entry in zipped.infolist() if not entry.is_dir()):
                with zipped.open(entry) as opened:
                    yield entry.filename, opened
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (stream := tar.extractfile(member)):
                    yield member.name, stream
