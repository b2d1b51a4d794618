"""A step while it runs: what its tasks have sent, and when a group must be stopped."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fabricheck.agent.wire import Message, compress, squeeze, unsqueeze
from fabricheck.model.codec import json_text
from fabricheck.model.grouping import grouped
from fabricheck.model.steps import Ending, LogFilter, Step, StepOutcome, Task, TaskEnd
from fabricheck.nccl.log_filter import log_filter
from fabricheck.schedulers.barrier import Barrier
from fabricheck.schedulers.base import Progress
from fabricheck.schedulers.results import StepResult, TaskResult
from fabricheck.schedulers.task_log import TaskLog, file_name
from fabricheck.schedulers.whole_logs import OfferedLog

# With more tasks than this, whole logs of an all-to-all would pass 20 MB, so the nodes digest them.
LARGE_STEP = 128
# After one task fails, the others get this long to fail by themselves, which tells cause from effect.
_GRACE_S = 2.0
# Importing torch from a cold network file system takes minutes.
_START_UP_S = 300.0
# Connecting every rank to every other takes longer the more there are.
_RANKS_PER_STALL = 256
# Once half of a step's groups are done, the others may stand still for this long, or thrice their time.
_STRAGGLER_S, _STRAGGLER_FACTOR = 60.0, 3
_SUSPENDED_S = 8.0
_STOPPING_S = 45.0
_PROGRESS_S = 1.0
_GROUPS_PER_S = 4000  # whose clocks are looked at; 16,000 pairs are looked over every 4 s
_STARTING = (0, 0, "starting")


@dataclass(slots=True)
class _LiveTask:
    id: int
    task: Task
    log: TaskLog
    log_name: str  # within the run directory
    position: tuple[int, int, str] = _STARTING
    emitted: list[tuple[str, Any]] = field(default_factory=list)
    suspended_since: float | None = None
    end: TaskEnd | None = None


@dataclass(slots=True)
class _Group:
    moved_at: float
    tasks: list[_LiveTask] = field(default_factory=list)
    running: dict[int, _LiveTask] = field(default_factory=dict)  # by id
    failed_at: float | None = None
    stopped_at: float | None = None


class LiveStep:
    def __init__(
        self, step: Step, ids: Iterable[int], logs: Path, send: Callable[[Message], None], progress: Progress
    ) -> None:
        self._step, self._logs, self._send, self._progress = step, logs, send, progress
        self._started = time.monotonic()
        self._timed_out = self._interrupted = False
        self._idle_s = self._quiet_until = self._next_look = 0.0
        self._straggler_s = math.inf
        self._barriers: dict[str, Barrier] = {}
        self._news: dict[str, dict[int, Any]] = {}  # what was published, by key and by the task to be told
        self._tasks: dict[int, _LiveTask] = {}
        self._groups: dict[str, _Group] = {}
        self._suspended: dict[int, _LiveTask] = {}
        self.offered_logs: dict[int, OfferedLog] = {}  # the whole ones that nodes hold, by task id
        taken: set[str] = set()
        folder, within_the_run = str(logs), logs.relative_to(logs.parent.parent).as_posix()
        hosts = {host: file_name(host) for host in {task.host for task in step.tasks}}
        for task, task_id in zip(step.tasks, ids, strict=False):
            name = hosts[task.host] + (f"-rank{task.rank}" if task.world > 1 else "")
            name += f"-{task_id}" if name in taken else ""
            taken.add(name)
            live = _LiveTask(task_id, task, TaskLog(f"{folder}/{name}.log"), f"{within_the_run}/{name}.log")
            if task.group not in self._groups:
                self._groups[task.group] = _Group(self._started)
            self._groups[task.group].tasks.append(live)
            self._tasks[task_id] = self._groups[task.group].running[task_id] = live
        self._on_host = grouped((live.task.host, live) for live in self._tasks.values())
        self._unfinished = len(self._tasks)

    @property
    def finished(self) -> bool:
        return self._unfinished == 0

    def start(self, timeout_s: float, reachable: Collection[str]) -> None:
        """Start the groups that have not ended, afresh. One that needs a host that is gone ends at once."""
        with suppress(OSError):  # each log then says that it is not saved
            self._logs.mkdir(parents=True, exist_ok=True)
        self._started, self._barriers = time.monotonic(), {}
        starting: list[_LiveTask] = []
        for group in self._groups.values():
            if not group.running:
                continue
            if group.failed_at is None and all(live.task.host in reachable for live in group.tasks):
                self._reset(group)
                starting += group.tasks
            else:
                for live in list(group.running.values()):
                    self._end(live, "stopped" if live.task.host in reachable else "lost")
        order = {
            "type": "start",
            "kind": self._step.kind,
            "name": self._step.name,
            "params": self._step.params,
            "needs_torch": self._step.needs_torch,
            "log_filter": self._log_filter(),
        }
        # The supervisors keep the deadline too, in case the controller is gone by then.
        self._order(
            {**order, "timeout_s": timeout_s + _GRACE_S}, {one.id: vars(one.task) for one in starting}
        )

    def take(self, message: Message) -> None:
        match message["type"]:
            case "batch":
                for part in unsqueeze(message["messages"]):
                    if (live := self._tasks.get(part["id"])) and live.end is None:
                        self._take_from(live, part)
                self._tell_the_news()
            case "heartbeat":
                for task_id, status in unsqueeze(message["tasks"]).items():
                    if (live := self._tasks.get(int(task_id))) and live.end is None:
                        self._note_status(live, status)
                if message["behind"]:
                    self._allow_for_delay()
            case "lost":
                for live in self._on_host.get(message["host"], ()):
                    self._end(live, "lost")

    def abandon(self) -> None:
        """The whole run is over, and no host is to blame."""
        for live in self._tasks.values():
            self._end(live, "stopped")

    def interrupt(self) -> None:
        self._interrupted = True
        for group in self._groups.values():
            self._stop(group)

    def enforce(self, timeout_s: float, stall_s: float) -> None:
        self._tell_the_news()
        now = time.monotonic()
        if now < self._next_look:
            return
        self._next_look = now + len(self._groups) / _GROUPS_PER_S
        frozen_before = now - min(stall_s, _SUSPENDED_S)
        frozen = {
            one.task.group for one in self._suspended.values() if (one.suspended_since or now) < frozen_before
        }
        done = sum(not group.running and group.failed_at is None for group in self._groups.values())
        if 2 * done >= len(self._groups):
            patience_s = max(_STRAGGLER_S, _STRAGGLER_FACTOR * (now - self._started), self._step.stall_s or 0)
            self._straggler_s = min(self._straggler_s, patience_s)
        for name, group in self._groups.items():
            if not group.running:
                continue
            if group.stopped_at is not None:
                if now - group.stopped_at > _STOPPING_S:
                    for live in list(group.running.values()):
                        self._end(live, "lost")
            elif group.failed_at is not None:
                if now - group.failed_at > _GRACE_S:
                    self._stop(group)
            elif (
                now - self._started > timeout_s
                or now - group.moved_at > self._straggler_s
                or name in frozen
                or _is_stalled(group, now, stall_s)
            ):
                self._timed_out, self._idle_s = True, round(now - group.moved_at, 1)
                self._stop(group)

    def result(self) -> StepResult:
        tasks = tuple(
            TaskResult(live.task, live.end, tuple(live.emitted), live.log)
            for live in self._tasks.values()
            if live.end
        )
        duration_s, ends = round(time.monotonic() - self._started, 3), tuple(task.end for task in tasks)
        outcome = StepOutcome(
            self._step.name,
            self._step.kind,
            duration_s,
            ends,
            self._timed_out,
            self._interrupted,
            self._idle_s,
        )
        return StepResult(outcome, tasks)

    def _log_filter(self) -> str | None:
        if len(self._tasks) <= LARGE_STEP:
            return None
        return compress(json_text(log_filter() if self._step.reads_logs else LogFilter(only_if_failed=True)))

    def _allow_for_delay(self) -> None:
        """What the tasks have said is still on its way, so their silence counts for nothing."""
        now = time.monotonic()
        for group in self._groups.values():
            group.moved_at = now
            group.stopped_at = group.stopped_at and now

    def _reset(self, group: _Group) -> None:
        group.moved_at = self._started
        for live in group.tasks:
            self._unfinished += live.end is not None
            live.position, live.emitted, live.suspended_since, live.end = _STARTING, [], None, None
            group.running[live.id] = live

    def _take_from(self, live: _LiveTask, message: Message) -> None:
        group = self._groups[live.task.group]
        match message["type"]:
            case "output":
                live.log.append(message["text"])
            case "records":
                live.emitted.append((message["name"], message["values"]))
                group.moved_at = time.monotonic()
            case "progress" if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + _PROGRESS_S
                self._progress("  " + message["message"])
            case "publish":
                self._news.setdefault(message["key"], {}).update(
                    dict.fromkeys(group.running, message["value"])
                )
            case "arrive":
                if message["key"] not in self._barriers:
                    stall_s = self._step.stall_s or math.inf
                    self._barriers[message["key"]] = Barrier(self._started, time.monotonic(), stall_s)
                self._barriers[message["key"]].waiting.add(live.id)
            case "exit":
                self._note_status(live, message)
                self._end(live, message["ending"], message.get("detail", ""), message.get("frozen", False))
                if live.end and (characters := message.get("log_characters")):
                    self.offered_logs[live.id] = OfferedLog(live.end, live.log, characters)

    def _tell_the_news(self) -> None:
        """One order for each key, however many tasks spoke."""
        news, self._news, now = self._news, {}, time.monotonic()
        for name, barrier in self._barriers.items():
            if passing := barrier.let_through(now, self._unfinished):
                news[name] = dict.fromkeys(passing)
        for key, values in news.items():
            self._order({"type": "tell", "key": key}, values)

    def _note_status(self, live: _LiveTask, status: Message) -> None:
        now, position = time.monotonic(), tuple(status["position"])
        if position != live.position:
            live.position, self._groups[live.task.group].moved_at = position, now
        if status.get("suspended"):
            live.suspended_since, self._suspended[live.id] = live.suspended_since or now, live
        elif live.suspended_since:
            live.suspended_since = None

    def _end(self, live: _LiveTask, ending: Ending, detail: str = "", frozen: bool = False) -> None:
        if live.end:
            return
        task, group = live.task, self._groups[live.task.group]
        live.end = TaskEnd(
            task.host, task.rank, task.group, ending, detail, *live.position, frozen, live.log_name
        )
        live.suspended_since = None
        del group.running[live.id]
        self._unfinished -= 1
        if ending != "done" and group.failed_at is None:
            group.failed_at = time.monotonic()

    def _stop(self, group: _Group) -> None:
        group.stopped_at = group.stopped_at or time.monotonic()
        self._order({"type": "stop"}, dict.fromkeys(group.running))

    def _order(self, message: Message, by_task_id: Mapping[int, Any]) -> None:
        hosts: dict[str, dict[int, Any]] = {}
        for task_id, its_part in by_task_id.items():
            hosts.setdefault(self._tasks[task_id].task.host, {})[task_id] = its_part
        self._send({**message, "hosts": squeeze(hosts)})


def _is_stalled(group: _Group, now: float, stall_s: float) -> bool:
    idle_s = now - group.moved_at
    if idle_s <= stall_s * (1 + len(group.tasks) / _RANKS_PER_STALL):
        return False
    return idle_s > _START_UP_S or all(live.position[0] > 0 for live in group.running.values())
