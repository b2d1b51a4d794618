"""All findings that follow from a node's memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fabricheck.model.findings import Finding, declare
from fabricheck.model.node import Port
from fabricheck.model.units import format_duration
from fabricheck.watcher.model import HOUR, SETTLING_S, Event, History, Memory, ToolSample
from fabricheck.watcher.rules.gpus import judge_gpus, judge_xids, with_health
from fabricheck.watcher.rules.rails import judge_past, judge_present, slower_than_it_was
from fabricheck.watcher.rules.signals import judge_signal, next_signal

_SETTLING = declare("watch.settling", ["skip"], "The node has just booted, so no new fault counts yet")
HISTORY = declare(
    "watch.history",
    ["pass", "skip", "warn", "unknown"],
    "The watcher's history is clean, or it is missing, stale or damaged, or cannot be saved",
)

_READINGS_LAST_S = 3 * HOUR  # those of the vendors' programs, of which the rarest is asked hourly


def with_tools(memory: Memory, tools: ToolSample) -> tuple[Memory, list[Event]]:
    rails = tuple(
        replace(rail, signal=next_signal(rail, tools.optics[rail.name], memory.time))
        if rail.is_up and rail.name in tools.optics
        else rail
        for rail in memory.rails
    )
    gpus, events = with_health(memory, tools.health) if tools.health else (memory.gpus, [])
    return replace(memory, rails=rails, gpus=gpus), events


def judge_memory(memory: Memory, now: float) -> Iterator[Finding]:
    if memory.is_settling:
        message = f"booted {format_duration(memory.uptime_s or 0)} ago; "
        yield _SETTLING.skip(memory.host, message + f"new faults count after {format_duration(SETTLING_S)}")
    yield from judge_present(memory)
    yield from judge_gpus(memory, with_readings=now - memory.gpus.read_at < _READINGS_LAST_S)
    yield from _judge_earlier(memory, now)


def judge_history(history: History, ports: Sequence[Port]) -> Iterator[Finding]:
    """For a run, which sees the present for itself: only what it takes a history to know."""
    host = history.host
    if not history.memory:
        yield HISTORY.skip(host, f"the watcher's history was not read: {history.error}")
        return
    memory = replace(history.memory, host=host)
    findings = list(_judge_earlier(memory, history.now))
    rails = {(rail.name, rail.pci): rail for rail in memory.rails}
    for port in ports:
        rail = rails.get((port.name, port.pci))
        if rail and rail.fault == "slower" and port.active and 0 < port.rate_gbit_s < rail.best_rate_gbit_s:
            findings.append(slower_than_it_was(f"{host}/{port.adapter}", port.rate_gbit_s, rail))
    yield from findings
    if history.now - memory.time > memory.policy.clean_s:
        yield HISTORY.skip(host, "the watcher has stopped: its history is older than its clean time")
    elif not findings:
        yield HISTORY.ok(host, "the watcher has seen no recent drop or error")


def _judge_earlier(memory: Memory, now: float) -> Iterator[Finding]:
    yield from judge_past(memory, now)
    yield from judge_xids(memory, now)
    for rail in memory.rails:
        is_current = rail.signal and now - rail.signal.time < _READINGS_LAST_S
        if rail.signal and is_current and rail.is_up and not memory.is_settling:
            yield from judge_signal(f"{memory.host}/{rail.adapter}", rail.signal)
