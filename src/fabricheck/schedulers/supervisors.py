"""A run's supervisors: starting them, hearing from them, and starting anew when their leader is lost."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from fabricheck.agent.wire import Message
from fabricheck.model.findings import Finding, declare
from fabricheck.model.plan import Plan
from fabricheck.model.wording import count, listing
from fabricheck.schedulers import roster
from fabricheck.schedulers.base import RUN_INCOMPLETE, Channel, Progress, Queues, Restarts, RunFault, Runner
from fabricheck.schedulers.connection import Connection
from fabricheck.schedulers.roster import MISSING_HOSTS, Roster, lost_host

_PORT_TAKEN = declare("run.port-taken", ["fail"], "The leading node cannot listen on the run's port")
_FEW_FILES = declare(
    "run.open-files", ["unknown"], "The leading node may not open a connection to every other node"
)

_TICK_S = 0.25
_FOLLOW_S = 1.0
_SHUTDOWN_S = 10.0
_JOIN_S = 120.0  # a node may still be unpacking its image
# Once half have joined, the others get as long again, and at least this long after the latest to join.
_STRAGGLER_S = 20.0
_MOST_RESTARTS = 4  # when so many leaders fail in turn, it is not the nodes


class Supervisors:
    def __init__(self, runner: Runner, plan: Plan, logs: Path, stall_s: float, progress: Progress) -> None:
        self.roster = Roster(runner.hosts)
        self.deadline = time.monotonic() + plan.deadline_s
        self.starts = 0  # how often a channel was opened
        self.connected = False
        self.on_message: Callable[[Message], None] = lambda _: None
        self._runner, self._plan, self._logs, self._progress = runner, plan, logs, progress
        self._join_s = max(stall_s, _JOIN_S)
        self._connection: Connection | None = None
        self._is_explained = False
        self._restarts = 0
        self._ticked = self._followed = self._heard_at = time.monotonic()

    def start(self) -> None:
        """Until every host has joined, or is given up."""
        self.deadline = time.monotonic() + self._plan.deadline_s
        self._launch(partial(self._runner.start, self._logs), leader=next(iter(self._plan.hosts), ""))
        self.recover()

    def recover(self) -> None:
        """Supervisors keep nothing between steps, so new ones serve as well as the old."""
        while not self.connected and not self.roster.faults and time.monotonic() < self.deadline:
            hosts = self._next_line_up()
            self.close()
            # The runner may have cleared a host that seemed lost.
            hosts = [
                host for host in dict.fromkeys([*hosts, *self.roster.hosts]) if host not in self.roster.lost
            ]
            if self.roster.faults or not hosts:
                return
            if not isinstance(self._runner, Restarts) or self._restarts == _MOST_RESTARTS:
                message = f"was given up after {count(self._restarts + 1, 'leading node')} had failed"
                fix = "Run it again with --exclude for the hosts that are named."
                self.roster.faults.append(RUN_INCOMPLETE.unknown("run", message, fix))
                return
            self._restarts += 1
            self._progress(f"Starting again on {count(len(hosts), 'host')}, led by {hosts[0]}")
            self._launch(partial(self._runner.restart, hosts, self._logs), leader=hosts[0])

    def send(self, message: Message) -> None:
        if self._connection:
            self._connection.send(message)

    def pump(self) -> bool:
        """Handle one message. True when it is time to look at the clocks."""
        if self._connection and (message := self._connection.receive(_TICK_S)):
            self._take(message)
        now = time.monotonic()
        if now - self._ticked < _TICK_S:
            return False
        if now - self._ticked > roster.SILENCE_S / 3:  # it was the controller that did not listen
            self._heard_at = now
        self._ticked = now
        if self.connected and self.roster.heard:
            self._note_silences({self.roster.leader: now - self._heard_at})
        if self.connected and now - self._followed > _FOLLOW_S and not self.roster.faults:
            self._followed = now
            self.note(self._runner.follow())
        return True

    def note(self, findings: Iterable[Finding]) -> None:
        for host in self.roster.take(findings):
            self.on_message({"type": "lost", "host": host})
            self.connected &= host != self.roster.leader

    def close(self) -> None:
        """End this start, and ask the runner what went wrong in it."""
        connection, self._connection = self._connection, None
        if connection and self.connected:  # otherwise peers must stay for the next leader
            connection.send({"type": "shutdown"})
        if connection:
            connection.close(_SHUTDOWN_S if self.connected else 0)
        self.connected = False
        if not self._is_explained:
            self._is_explained = True
            self.roster.explain(self._runner.explain)

    def _note_silences(self, silent_s: Mapping[str, float]) -> None:
        silent = [host for host, seconds in silent_s.items() if seconds > roster.SILENCE_S]
        reason = f"it has been silent for {roster.SILENCE_S:g} s"
        self.note(lost_host(host, reason) for host in silent if host not in self.roster.lost)

    def _next_line_up(self) -> list[str]:
        """A host that has answered leads best. Failing that, the last: dead hosts are often neighbours."""
        answered = [host for host in self.roster.hosts if host in self.roster.heard]
        others = [host for host in self.roster.hosts if host not in self.roster.heard]
        return [*answered, *others] if len(answered) > 1 else [*reversed(others), *answered]

    def _launch(self, start: Callable[[], Channel], leader: str) -> None:
        began, self._is_explained = time.monotonic(), False
        self.roster.begin(leader)
        try:
            channel = start()
        except RunFault as fault:
            self.note(fault.findings)
            return
        if isinstance(self._runner, Queues) and self._runner.left_queue_at > began:
            self.deadline += self._runner.left_queue_at - began
            began = self._runner.left_queue_at
        self.roster.leader = self._runner.leader() or leader or next(iter(self.roster.hosts), "")
        self._connection, self.connected = Connection(channel), True
        self.starts += 1
        self._await_hosts(began)
        if self.connected and not self.roster.faults:
            self._give_up_on(self.roster.awaited, time.monotonic() - began)

    def _await_hosts(self, began: float) -> None:
        give_up, half_joined, joined = time.monotonic() + self._join_s, False, 0
        while self.connected and not self.roster.faults:
            ticked = self.pump()
            if not ticked and len(self.roster.heard) < self._plan.nodes - len(self.roster.lost):
                continue
            now, awaited = time.monotonic(), self.roster.awaited
            if (not awaited and len(self.roster.asked) >= self._plan.nodes) or now > self.deadline:
                return
            if not half_joined and len(self.roster.heard) >= len(awaited) > 0:
                give_up, half_joined = now + max(_STRAGGLER_S, now - began), True
            more_have_joined, joined = len(self.roster.heard) > joined, len(self.roster.heard)
            if more_have_joined or not set(self._runner.still_starting()).isdisjoint(awaited):
                give_up = max(give_up, now + _STRAGGLER_S)
            if now > give_up:
                return

    def _give_up_on(self, missing: Sequence[str], waited_s: float) -> None:
        leader, answered = self.roster.leader, len(self.roster.heard)
        planned = count(self._plan.nodes, "planned host")
        message = f"never joined in {waited_s:.0f} s: {answered} of {planned} answered"
        fix = f"Check that it is up, can resolve {leader} and can reach it on the run's port."
        if not answered:
            silent = MISSING_HOSTS.fail(leader or "run", message, "Check that it is up.")
            self.note([silent.on(leader) if leader else silent])
        elif answered == 1 and len(missing) > 1:
            # When nobody reaches the leader, it is more likely at fault than all of them.
            if self.starts == 1 and isinstance(self._runner, Restarts):
                self.connected = False
            else:
                fix = f"Check that every node can resolve {leader} and reach it on the run's port."
                self.note([MISSING_HOSTS.fail(listing(missing), message, fix)])
        elif missing:
            self.note(MISSING_HOSTS.fail(host, message, fix).on(host) for host in missing)
        elif len(self.roster.asked) < self._plan.nodes:
            self.note([MISSING_HOSTS.fail("run", message, "See the scheduler's log.")])

    def _take(self, message: Message) -> None:
        host = message.get("host", "")
        self._heard_at = time.monotonic()  # whatever comes, the leader has relayed it
        match message["type"]:
            case "batch":
                self.on_message(message)
            case "heartbeat":
                self._note_silences(message["silent_s"])
                self.on_message(message)
            case "hello":
                self.roster.welcome(host)
            case "lost" if self.connected:
                self.note([lost_host(host, "its supervisor's connection closed")])
            case "closed" if self.connected:
                words, leader = message["last_words"], self.roster.leader
                reason = "the connection to it closed" + (f": {words}" if words else "")
                lost = lost_host(leader or "the leading node", reason)
                self.note([lost if leader else lost.on()])
                self.connected = False
            case "no-port":
                self.connected = False
                fix = "Free the port, or choose another with --port."
                self.roster.faults.append(_PORT_TAKEN.fail(f"{host} rank 0", message["reason"], fix))
            case "few-files":
                self.roster.faults.append(_too_few_files(host, message["allowed"], message["needed"]))


def _too_few_files(host: str, allowed: int, needed: int) -> Finding:
    return _FEW_FILES.unknown(
        host,
        f"may open only {allowed:,} files, and needs {needed:,} to lead this many nodes",
        "Raise the hard limit (`ulimit -Hn`) that jobs get: LimitNOFILE of slurmd or of the container "
        "runtime, or nofile in limits.conf for ssh. Or check fewer nodes at a time.",
    )
