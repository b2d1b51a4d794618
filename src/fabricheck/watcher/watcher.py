"""One sample from end to end: read the node, bring the history up to date, and judge it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from fabricheck.model.errors import CannotTell, InputError
from fabricheck.model.findings import Finding, Level, ignoring, worst_first
from fabricheck.node import sysfs
from fabricheck.watcher.model import Event, Memory
from fabricheck.watcher.options import WatchOptions
from fabricheck.watcher.paths import USUAL_STATE
from fabricheck.watcher.rules.judge import HISTORY, judge_memory, with_tools
from fabricheck.watcher.rules.tracking import advance
from fabricheck.watcher.sampler import Sampler
from fabricheck.watcher.store import Store
from fabricheck.watcher.tools import Tools


@dataclass(frozen=True)
class Status:
    memory: Memory
    findings: tuple[Finding, ...]  # worst first


class Watcher:
    def __init__(self, options: WatchOptions, clock: Callable[[], float] = time.time) -> None:
        if not os.path.isdir(options.root):
            raise InputError(f"--root {options.root} is not a directory")
        if options.state == "":
            raise InputError("--state is empty; name a directory")
        prefix = sysfs.prefix_of(options.root)
        self.store = Store(options.state or prefix + USUAL_STATE)
        self._options, self._clock = options, clock
        self._sampler = Sampler(prefix, options.expect_hcas)
        self._tools = Tools(prefix)

    def sample(self) -> Status:
        """Waits for no vendor's program: a later sample takes its answer."""
        return self._status(self._sample(), self.store.trouble)

    def sample_fully(self) -> Status:
        memory = self._sample()
        trouble = self.store.trouble
        if self._options.tools:
            self._tools.wait()
            memory = self.store.update(self._take_sample)
        return self._status(memory, self.store.trouble or trouble)

    def clear(self) -> None:
        self.store.update(lambda _: (Memory(), [Event(self._clock(), "", "was cleared")]))
        if self.store.trouble.startswith("cannot"):
            raise CannotTell(f"nothing was cleared: the history {self.store.trouble}")

    def _sample(self) -> Memory:
        memory = self.store.update(self._take_sample)
        if self._options.tools:
            self._tools.ask(self._sampler.gpus, memory.rails)
        return memory

    def _take_sample(self, memory: Memory) -> tuple[Memory, list[Event]]:
        """It runs under the history's lock, so that no older reading can be saved after a newer one."""
        sample = self._sampler.sample(self._clock(), memory.rails)
        memory, events = advance(memory, sample, self._options.policy)
        memory, more_events = with_tools(memory, self._tools.answers())
        return memory, events + more_events

    def _status(self, memory: Memory, trouble: str) -> Status:
        findings = list(judge_memory(memory, memory.time))
        if trouble:
            fix = "Check the disk, and that this user may write to --state. The watching goes on."
            level: Level = "unknown" if self.store.hides_past else "warn"
            findings.append(HISTORY.at(level, memory.host, f"has a history that {trouble}", fix))
        return Status(memory, tuple(worst_first(ignoring(findings, self._options.ignore))))
