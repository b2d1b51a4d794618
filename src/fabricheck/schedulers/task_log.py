"""A task's log in the run directory. The rules read it, so what the disk refuses is kept in memory."""

from __future__ import annotations

import re
from contextlib import suppress


class TaskLog:
    __slots__ = ("_saved_bytes", "_unsaved", "path")

    def __init__(self, path: str) -> None:
        self.path = path
        self._saved_bytes = 0
        self._unsaved: tuple[str, ...] = ()

    @property
    def is_saved(self) -> bool:
        return not self._unsaved

    def append(self, text: str) -> None:
        if self._unsaved or not self._saves(text.encode(errors="replace")):
            self._unsaved += (text,)

    def replace(self, text: str) -> None:
        self._saved_bytes, self._unsaved = 0, ()
        self.append(text)

    def read(self) -> str:
        saved = b""
        if self._saved_bytes:
            with suppress(OSError), open(self.path, "rb") as file:
                saved = file.read(self._saved_bytes)
        return re.sub(r"\r\n?", "\n", saved.decode(errors="replace") + "".join(self._unsaved))

    def _saves(self, data: bytes) -> bool:
        try:
            with open(self.path, "ab" if self._saved_bytes else "wb") as file:
                file.write(data)
        except OSError:
            return False
        self._saved_bytes += len(data)
        return True


def file_name(text: str) -> str:
    """Host and step names are untrusted, and must not choose where a log goes."""
    return re.sub(r"[^A-Za-z0-9_.-]|^\.", "_", text)[:150]
