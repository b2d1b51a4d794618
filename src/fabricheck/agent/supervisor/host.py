"""Carrying out the controller's orders on this host."""

from __future__ import annotations

import asyncio
from typing import Callable

from fabricheck.agent.supervisor.child import Child
from fabricheck.agent.supervisor.outbox import Outbox
from fabricheck.agent.supervisor.processes import Processes
from fabricheck.agent.wire import HEARTBEAT_S, Message


class Host:
    def __init__(self, name: str, address: str, send: Callable[[Message], None]) -> None:
        self.name = name
        self.address = address
        self._send = send
        self._outbox = Outbox(name, lambda batch: self._send(batch))
        self._processes = Processes()
        self._children: dict[int, Child] = {}
        self._ended: dict[int, Child] = {}  # of the last step, whose logs may still be asked for
        self._running: set[asyncio.Future[None]] = set()
        self._beating = asyncio.ensure_future(self._beat())

    def obey(self, message: Message) -> None:
        """`tasks` holds this host's share of the order, by task id."""
        if message["type"] == "start":
            self._ended = {}
        for key, its_part in message["tasks"].items():
            child = self._children.get(int(key))
            if message["type"] == "start":
                self._start(int(key), {**message, "tasks": None, "task": its_part, "address": self.address})
            elif child and message["type"] == "tell":
                child.tell({"type": "tell", "key": message["key"], "value": its_part})
            elif child and message["type"] == "stop":
                child.stop()
            elif message["type"] == "send-log" and int(key) in self._ended:
                self._ended.pop(int(key)).send_whole_log()
                self._outbox.flush()

    async def close(self) -> None:
        """Says no more: tasks that end with their supervisor would look as if they had run out of time."""
        self._send = lambda _: None
        self._beating.cancel()
        for child in self._children.values():
            child.stop()
        await asyncio.gather(*self._running)
        self._processes.close()

    def _start(self, task_id: int, order: Message) -> None:
        def send(message: Message) -> None:
            self._outbox.put({**message, "id": task_id})
            if message["type"] == "exit":
                self._note_exit(task_id, message["ending"])

        self._children[task_id] = child = Child(order, self._processes, send)
        running = asyncio.ensure_future(child.run())
        self._running.add(running)
        running.add_done_callback(self._running.discard)

    def _note_exit(self, task_id: int, ending: str) -> None:
        child = self._children.pop(task_id)
        if ending != "done":
            self._ended[task_id] = child
        if ending != "done" or not self._children:
            self._outbox.flush()

    async def _beat(self) -> None:
        told: Message = {}
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            self._outbox.flush()
            statuses = {str(task_id): child.status() for task_id, child in self._children.items()}
            news = {task_id: status for task_id, status in statuses.items() if status != told.get(task_id)}
            told = statuses
            self._send({"type": "heartbeat", "tasks": news})
