"""The findings about a node's rails."""

from __future__ import annotations

from collections.abc import Iterator

from fabricheck.model.findings import Finding, Level, declare
from fabricheck.model.node import ETHERNET
from fabricheck.model.units import format_duration
from fabricheck.model.wording import count, listing
from fabricheck.node.faults import CABLE
from fabricheck.node.selection import is_whole
from fabricheck.watcher.model import Memory, Rail
from fabricheck.watcher.rules.links import DROP_COUNTERS, ERROR_COUNTERS, is_full

_RAILS = declare("watch.rails", ["pass", "skip"], "The rails are up, or the node has none")
_DOWN = declare(
    "watch.rail-down",
    ["warn", "fail"],
    "A rail is down. Ports that have never worked, and may be uncabled on purpose, only warn",
)
_SLOWER = declare("watch.rail-slower", ["fail"], "A rail is slower than it was, or than the other rails")
_GONE = declare("watch.rail-gone", ["fail"], "A rail has left sysfs, or there are fewer than `--expect-hcas`")
_UNREADABLE = declare("watch.rail-unreadable", ["unknown"], "A rail's state cannot be read")
_DROPPED = declare("watch.link-dropped", ["warn"], "A rail lost its link within the clean time")
_FLAPPING = declare(
    "watch.link-flapping",
    ["fail"],
    "A rail lost its link three times within the window, and has not been clean for long enough since",
)
_ERRORS = declare("watch.link-errors", ["warn"], "A rail counted more than stray errors within an hour")
_FULL = declare("watch.counter-full", ["skip"], "A counter stands at its maximum, and can show nothing new")

CLEAR = "`fabricheck watch --clear`"
_REPLACE = "Clean, reseat or replace the cable and its transceivers, then check the switch port."


def judge_present(memory: Memory) -> Iterator[Finding]:
    """What the last sample showed."""
    for rail in memory.rails:
        yield from _judge_link(memory, rail)
    expected, found = memory.policy.expect_hcas, len(memory.rails)
    if memory.incomplete and expected and found < expected:
        fix = "Look for the missing adapter in `lspci` and `dmesg`."
        yield _GONE.fail(memory.host, f"has {count(found, 'rail')}; {expected} expected", fix)
    elif not found:
        yield _RAILS.skip(memory.host, "no RDMA rail to watch")
    elif all(rail.is_up and rail.readable and not rail.fault for rail in memory.rails):
        yield _RAILS.ok(memory.host, f"{count(found, 'rail')} up")


def judge_past(memory: Memory, now: float) -> Iterator[Finding]:
    """What happened within the clean time."""
    clean_s = memory.policy.clean_s
    for rail in memory.rails:
        subject, left_s = f"{memory.host}/{rail.adapter}", clean_s - max(now - rail.troubled_at, 0)
        if rail.drops and left_s > 0:
            last = f"{format_duration(now - rail.drops[-1])} ago"
            often = f"dropped its link {len(rail.drops)} times, last {last}"
            if rail.flapping_since is not None:
                passes = f"With no new drop, it passes in {format_duration(left_s)}."
                yield _FLAPPING.fail(subject, often, f"{_REPLACE} Then run {CLEAR}. {passes}")
            elif len(rail.drops) > 1:
                yield _DROPPED.warn(subject, often, _REPLACE)
            else:
                fix = "If nobody worked on this cable or its switch, look at both."
                yield _DROPPED.warn(subject, f"dropped its link {last}", fix)
        if rail.burst and now - rail.burst.time < clean_s:
            risen = listing(f"{name} +{rise:,}" for name, rise in rail.burst.rises.items())
            message = f"counted {risen} within an hour, {format_duration(now - rail.burst.time)} ago"
            yield _ERRORS.warn(subject, message, _REPLACE)


def slower_than_it_was(subject: str, rate_gbit_s: float, rail: Rail) -> Finding:
    message = f"runs at {rate_gbit_s:g} Gb/s; it ran at {rail.best_rate_gbit_s:g}"
    return _SLOWER.fail(subject, message, f"{CABLE} If that is meant, run {CLEAR}.")


def _judge_link(memory: Memory, rail: Rail) -> Iterator[Finding]:
    subject = f"{memory.host}/{rail.adapter}"
    fastest = max(other.best_rate_gbit_s for other in memory.rails)
    if rail.fault == "gone":
        fix = f"Look for it in `lspci` and `dmesg`. If it was taken out on purpose, run {CLEAR}."
        yield _GONE.fail(subject, "is gone" + (f" from {rail.pci}" if rail.pci else ""), fix)
    elif rail.fault == "down":
        fix = "Check that a subnet manager runs on this fabric." if rail.state == "INIT" else CABLE
        if not rail.has_worked:
            fix += " If it is unused on purpose, give the number of rails with --expect-hcas."
        level: Level = "fail" if rail.has_worked or not _may_be_uncabled(memory) else "warn"
        yield _DOWN.at(level, subject, "is down" + ("" if rail.state == "DOWN" else f" ({rail.state})"), fix)
    elif rail.fault == "slower":
        yield slower_than_it_was(subject, rail.rate_gbit_s, rail)
    elif memory.incomplete and 0 < rail.best_rate_gbit_s < fastest:
        message = f"runs at {rail.best_rate_gbit_s:g} Gb/s; the other rails run at {fastest:g}"
        yield _SLOWER.fail(
            subject, message, f"{CABLE} If it is no rail, give their number with --expect-hcas."
        )
    elif memory.is_settling:
        return
    elif not rail.readable:
        yield _UNREADABLE.unknown(
            subject, "does not show its state", "Look for its driver's errors in `dmesg`."
        )
    if full := [
        name for name in (*DROP_COUNTERS, *ERROR_COUNTERS) if is_full(name, rail.counters.get(name, 0))
    ]:
        yield _FULL.skip(subject, f"{listing(full)} stands at its maximum", "Run `perfquery -R`.")


def _may_be_uncabled(memory: Memory) -> bool:
    """Half of a node's rails may be, but never one alone. A node without GPUs may not use RoCE at all."""
    working = sum(rail.has_worked for rail in memory.rails)
    if memory.policy.expect_hcas:
        return False
    if not working:
        return not memory.gpus.most and all(rail.link_layer == ETHERNET for rail in memory.rails)
    return is_whole(working) and len(memory.rails) - working > 1
