"""The history on disk: one SQLite file with the node's memory and its latest events."""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from fabricheck.model.codec import decode, encode
from fabricheck.model.errors import InputError
from fabricheck.watcher.model import Event, Memory
from fabricheck.watcher.paths import HISTORY_FILE

Change = Callable[[Memory], tuple[Memory, Sequence[Event]]]

_FORMAT = 1
_MOST_EVENTS = 5000
_LOCK_WAIT_S = 3.0  # node-problem-detector gives a plugin 5 s
_DAMAGE = ("malformed", "not a database", "no such table", "no such column", "unsupported file format")


class Unreadable(Exception):
    """The message says why."""


class _Damaged(Unreadable):
    pass


class Store:
    """Several processes may share one. A change that cannot be saved is kept in memory, and saved later."""

    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, HISTORY_FILE)
        self.trouble = ""  # with the last update
        self.hides_past = False  # there is a history, and it has never been read
        self._memory = Memory()
        self._saved = ""  # the text on disk from which `_memory` descends
        self._unsaved: list[Event] = []
        if os.path.lexists(folder) and not os.path.isdir(folder):
            raise InputError(f"--state {folder} is not a directory")
        try:
            os.makedirs(folder, exist_ok=True)
        except (PermissionError, NotADirectoryError, FileNotFoundError) as error:
            raise InputError(f"cannot make {folder}: {error.strerror}. Name another with --state.") from error
        except OSError:
            pass  # a full or read-only disk must not stop the watching; each update reports it

    def update(self, change: Change) -> Memory:
        """Calls `change` exactly once, and under the lock if that can be had."""
        self.trouble, self.hides_past = "", False
        connection = None
        try:
            connection = self._begin()
        except (sqlite3.Error, OSError, Unreadable) as error:
            self.trouble = f"cannot be saved in {self.path}: {error}"
            try:
                self._adopt(_read(self.path, 0)[0])
            except Unreadable:
                self.hides_past = not self._saved and _may_exist(self.path)
        try:
            self._memory, events = change(self._memory)
            self._unsaved = [*self._unsaved, *events][-_MOST_EVENTS:]
            if connection:
                self._commit(connection)
        except sqlite3.Error as error:
            self.trouble = f"cannot be saved in {self.path}: {error}"
            if _is_damage(error):
                with suppress(OSError):
                    self._set_aside()
        finally:
            if connection:
                connection.close()
        return self._memory

    def events(self, most: int) -> list[Event]:
        """The latest, oldest first."""
        saved: list[Event] = []
        with suppress(Unreadable):
            saved = _read(self.path, most)[1]
        return [*saved, *self._unsaved][-most:]

    def _begin(self) -> sqlite3.Connection:
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        try:
            return self._open()
        except (sqlite3.Error, _Damaged) as error:
            if not _is_damage(error):
                raise
            self.trouble = f"was damaged ({error}) and starts anew; the old file is {self._set_aside()}"
            return self._open()

    def _open(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=_LOCK_WAIT_S, isolation_level=None)
        try:
            # A journal that stays keeps its blocks, so the memory can still be saved on a full disk.
            connection.execute("PRAGMA journal_mode = PERSIST")
            connection.execute("BEGIN IMMEDIATE")
            if not _format_of(connection):
                connection.execute("CREATE TABLE IF NOT EXISTS memory (id INTEGER PRIMARY KEY, json TEXT)")
                connection.execute("CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, json TEXT)")
                connection.execute(f"PRAGMA user_version = {_FORMAT}")
            self._adopt(_memory_text(connection))
        except BaseException:
            connection.close()
            raise
        return connection

    def _adopt(self, text: str) -> None:
        """Takes over what another process has saved, such as one that cleared the history."""
        if text and text != self._saved:
            self._memory, self._saved = _decoded(text), text

    def _commit(self, connection: sqlite3.Connection) -> None:
        text = json.dumps(encode(self._memory), separators=(",", ":"))
        connection.execute("REPLACE INTO memory VALUES (1, ?)", [text])
        if self._unsaved:
            rows = [[json.dumps(encode(event))] for event in self._unsaved]
            connection.executemany("INSERT INTO events (json) VALUES (?)", rows)
            connection.execute(
                "DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?", [_MOST_EVENTS]
            )
        connection.execute("COMMIT")
        self._saved, self._unsaved = text, []

    def _set_aside(self) -> str:
        os.replace(self.path, f"{self.path}.damaged")
        with suppress(FileNotFoundError):
            os.unlink(f"{self.path}-journal")
        return f"{self.path}.damaged"


def read_memory(folder: str) -> Memory:
    """Changes nothing in the folder. Raises Unreadable."""
    text, _ = _read(os.path.join(folder, HISTORY_FILE), 0)
    if not text:
        raise Unreadable("it holds no sample yet")
    return _decoded(text)


def _may_exist(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def _read(path: str, most_events: int) -> tuple[str, list[Event]]:
    if not os.path.isfile(path):
        raise Unreadable(f"{path} cannot be opened" if _may_exist(path) else f"there is no {path}")
    try:
        try:
            return _select(Path(path).absolute().as_uri() + "?mode=ro", most_events)
        except sqlite3.OperationalError as error:
            if "readonly" not in str(error):
                raise
        # A writer was killed. Undoing its half of a change takes writing, so that is done on a copy.
        with tempfile.TemporaryDirectory() as folder:
            for suffix in ("-journal", ""):
                shutil.copyfile(path + suffix, f"{folder}/copy{suffix}")
            return _select(Path(folder, "copy").as_uri(), most_events)
    except (sqlite3.Error, OSError, ValueError) as error:
        raise Unreadable(f"{path}: {error}") from error


def _select(uri: str, most_events: int) -> tuple[str, list[Event]]:
    with closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_WAIT_S)) as connection:
        if not _format_of(connection):
            return "", []
        rows = connection.execute(
            "SELECT json FROM events ORDER BY id DESC LIMIT ?", [most_events]
        ).fetchall()
        return _memory_text(connection), [decode(Event, json.loads(str(text))) for (text,) in reversed(rows)]


def _format_of(connection: sqlite3.Connection) -> int:
    (number,) = connection.execute("PRAGMA user_version").fetchone()
    if number > _FORMAT:
        raise Unreadable(f"a later release wrote it, in format {number}")
    return int(number)


def _memory_text(connection: sqlite3.Connection) -> str:
    row = connection.execute("SELECT CAST(json AS BLOB) FROM memory").fetchone()
    return bytes(row[0] or b"").decode(errors="replace") if row else ""


def _decoded(text: str) -> Memory:
    try:
        return decode(Memory, json.loads(text))
    except (ValueError, RecursionError) as error:
        raise _Damaged(str(error)) from error


def _is_damage(error: Exception) -> bool:
    return isinstance(error, _Damaged) or any(words in str(error) for words in _DAMAGE)
