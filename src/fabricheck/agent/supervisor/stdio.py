"""The standard streams as a link. Threads serve them, since they may be any kind of file."""

from __future__ import annotations

import asyncio
import os
import queue
import threading
from contextlib import suppress

from fabricheck.agent.wire import LINE_LIMIT, Message, pack

_FLUSH_S = 5.0


class Stdio:
    def __init__(self) -> None:
        self.reader = asyncio.StreamReader(limit=LINE_LIMIT)
        self._outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writing = threading.Thread(target=self._write, daemon=True)
        self._writing.start()
        threading.Thread(target=self._read, args=(asyncio.get_running_loop(),), daemon=True).start()

    def send(self, message: Message) -> None:
        self.write(pack(message))

    def write(self, data: bytes) -> None:
        self._outgoing.put(data)

    def close(self) -> None:
        self._outgoing.put(b"")
        self._writing.join(_FLUSH_S)

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError):
                while data := os.read(0, 2**16):
                    loop.call_soon_threadsafe(self.reader.feed_data, data)
            loop.call_soon_threadsafe(self.reader.feed_eof)

    def _write(self) -> None:
        with suppress(OSError):
            while rest := memoryview(self._outgoing.get()):
                while rest:
                    rest = rest[os.write(1, rest) :]
