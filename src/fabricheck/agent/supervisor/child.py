"""One task's process, as its supervisor sees it."""

from __future__ import annotations

import asyncio
import os
import signal
import time
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, Callable

from fabricheck.agent.endings import lost_contact
from fabricheck.agent.kinds import libraries_of
from fabricheck.agent.settings import task_environment
from fabricheck.agent.supervisor.link import messages
from fabricheck.agent.supervisor.processes import Process, Processes
from fabricheck.agent.supervisor.transcript import Transcript
from fabricheck.agent.wire import END_OF_OUTPUT, LONGEST_DETAIL, Message, in_columns, pack, squeeze, unsqueeze
from fabricheck.model.codec import decode
from fabricheck.model.redaction import Redactor
from fabricheck.model.steps import LogFilter, Task

_BLOCK = 2**16
_RECORDS_AT_ONCE = 32  # in a large step
_SILENT_S = 10.0
_REAP_S = 5.0


class Child:
    """Sends the task's output and records, and exactly one `exit`. A large step comes with a log filter."""

    def __init__(self, order: Message, processes: Processes, send: Callable[[Message], None]) -> None:
        self.task = decode(Task, order["task"])
        self._order = order
        self._send = send
        self._redactor = _redactor()
        self._processes = processes
        log_filter = _log_filter(order["log_filter"]) if order["log_filter"] else None
        self._transcript = Transcript(log_filter, lambda text: self._send_text("output", text))
        self._records: dict[str, list[Any]] = {}
        self._records_at_once = _RECORDS_AT_ONCE if log_filter else 1
        self._process: Process | None = None
        self._unsent: list[Message] = []
        self._stays = False
        self._position = [0, 0, "starting"]
        self._heard = time.monotonic()
        self._ending: Message = {}
        self._last_output = ""
        self._stop = asyncio.Event()

    def status(self) -> Message:
        return {"position": self._position, "suspended": self._suspended()}

    def tell(self, message: Message) -> None:
        if self._process is None:
            self._unsent.append(message)
        elif not self._process.orders.is_closing():
            self._process.orders.write(pack(message))

    def stop(self) -> None:
        self._stop.set()

    async def run(self) -> None:
        try:
            ending = await self._supervise()
        except (OSError, ValueError) as error:
            ending = {"ending": "error", "detail": f"cannot start the task: {error}"}
        self._transcript.close(failed=ending["ending"] != "done")
        for name in list(self._records):
            self._send_records(name)
        if ending["ending"] != "done" and self._order["log_filter"]:
            ending["log_characters"] = sum(map(len, self._transcript.whole()))
        self._send({"type": "exit", "position": self._position, **ending})

    def send_whole_log(self) -> None:
        for text in self._transcript.whole():
            self._send_text("log", text)
        self._send({"type": "end-of-log"})

    async def _supervise(self) -> Message:
        environment = task_environment(self.task)
        # NCCL reads its settings once, so a process serves only tasks that have the same.
        key = repr((self.task.worker, self.task.gpu, sorted(environment.items())))
        stopped = asyncio.ensure_future(asyncio.wait_for(self._stop.wait(), self._order["timeout_s"]))
        starting = asyncio.ensure_future(self._obtain(key))
        try:
            await asyncio.wait([starting, stopped], return_when="FIRST_COMPLETED")
            if not starting.done():
                return {"ending": "stopped"}
            self._process = process = starting.result()
            self._heard = time.monotonic()
            order = {**self._order, "environment": environment, "stay": self.task.worker is not None}
            for message in (order, *self._unsent):
                self.tell(message)
            ending = await self._follow(process, stopped)
            if self._stays:
                self._processes.keep(key, process)
            return ending
        finally:
            for waiting in (starting, stopped):
                if not waiting.cancel() and not waiting.cancelled():
                    waiting.exception()  # a time-out is no news

    async def _obtain(self, key: str) -> Process:
        if self.task.worker is None:
            await self._processes.retire_all()
        elif process := self._processes.take(key):
            return process
        kind = self._order["kind"]
        return await self._processes.fresh(kind, libraries_of(kind, self._order["needs_torch"]))

    async def _follow(self, process: Process, stopped: asyncio.Future[Any]) -> Message:
        reading = asyncio.gather(self._read_events(process.events), self._read_output(process.output))
        awaited: list[asyncio.Future[Any]] = [reading, process.exited, stopped]
        await asyncio.wait(awaited, return_when="FIRST_COMPLETED")
        self._stays = self._stays and reading.done()
        if self._stays:
            return self._ending
        if reading.done() and not self._ending:  # its pipes close a moment before its status is known
            await asyncio.wait(awaited[1:], timeout=_REAP_S, return_when="FIRST_COMPLETED")
        status = process.exited.result() if process.exited.done() else None
        frozen = status is None and (self._suspended() or time.monotonic() - self._heard > _SILENT_S)
        process.kill()
        # A process stuck in a driver survives SIGKILL, and must not hold up the run.
        await asyncio.wait(awaited[:2], timeout=_REAP_S)
        reading.cancel()
        self._stays = False
        if self._ending:
            return self._ending
        if status is None:
            return {"ending": "stopped", "frozen": frozen}
        # PyTorch's watchdog aborts a rank on a network error, which is then not that rank's fault.
        if status == -signal.SIGABRT and (line := lost_contact(self._last_output)):
            return {"ending": "peer-error", "detail": self._redactor.text(line)[:LONGEST_DETAIL]}
        return {"ending": "crashed", "detail": _describe(status)}

    async def _read_events(self, events: asyncio.StreamReader) -> None:
        async for message in messages(events):
            self._heard = time.monotonic()
            self._position = message.pop("position", self._position)
            if message["type"] == "end":
                self._ending = {"ending": message["ending"], "detail": self._redactor.text(message["detail"])}
                self._stays = message["stays"]
                return
            if message["type"] == "record":
                self._note_record(message["name"], message["value"])
            elif message["type"] != "heartbeat":
                self._send(message)

    def _note_record(self, name: str, value: Any) -> None:
        self._records.setdefault(name, []).append(value)
        if len(self._records[name]) >= self._records_at_once:
            self._send_records(name)

    def _send_records(self, name: str) -> None:
        self._send({"type": "records", "name": name, "values": squeeze(in_columns(self._records.pop(name)))})

    async def _read_output(self, output: asyncio.StreamReader) -> None:
        """In whole lines, so that a secret is never split."""
        rest = b""
        while data := await output.read(_BLOCK):
            rest += data
            if END_OF_OUTPUT in rest:
                rest = rest.replace(END_OF_OUTPUT, b"")
                break
            cut = rest.rfind(b"\n") + 1
            if not cut and len(rest) > _BLOCK:
                cut = len(rest)
            lines, rest = rest[:cut], rest[cut:]
            self._note_output(lines)
        self._note_output(rest)

    def _note_output(self, data: bytes) -> None:
        if data:
            text = data.decode(errors="replace")
            self._last_output = (self._last_output + text)[-_BLOCK:]
            self._transcript.add(text)

    def _send_text(self, kind: str, text: str) -> None:
        self._send({"type": kind, "text": self._redactor.text(text)})

    def _suspended(self) -> bool:
        with suppress(OSError):
            if self._process:
                with open(f"/proc/{self._process.pid}/stat", "rb") as stat:
                    return stat.read().rpartition(b") ")[2].startswith(b"T")
        return False


@lru_cache(maxsize=2)
def _log_filter(compressed: str) -> LogFilter:
    return decode(LogFilter, unsqueeze(compressed))


@cache
def _redactor() -> Redactor:
    return Redactor(os.environ)


def _describe(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
