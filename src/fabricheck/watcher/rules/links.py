"""What one sample changes in the record of one rail."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fabricheck.model.counters import BITS, ERRORS
from fabricheck.model.node import Port
from fabricheck.watcher.model import HOUR, MINUTE, Fault, Policy, Rail, Tally

GONE = "GONE"
DROPS_THAT_FAIL = 3  # one may be a reseated cable, and two a switch that was restarted
DROP_COUNTERS = ("link_downed", "carrier_down_count")  # on RoCE both count the same drop
# A link that retrains does not drop, and loses a few packets at most.
ERROR_COUNTERS = (*ERRORS, "link_error_recovery")
# At 400 Gb/s, about one bit in 1e14. Sound links have a stray error now and then.
_ERRORS_AN_HOUR = 10
_NEVER_STRAY = ("local_link_integrity_errors", "excessive_buffer_overrun_errors")  # each counts a burst
_OF_THE_NETDEV = ("carrier_down_count", "rx_crc_errors")
_MOST_DROPS_KEPT = 100
_SHUTDOWN_S = 5 * MINUTE


@dataclass(frozen=True)
class Interval:
    """The time from the last sample to this one."""

    end: float
    length_s: float
    policy: Policy
    rebooted: bool = False
    began_settling: bool = False
    is_settling: bool = False
    is_mostly_settling: bool = False


def follow(rail: Rail, port: Port | None, counters: Mapping[str, int], interval: Interval) -> Rail:
    """`port` is None for one that sysfs no longer has."""
    if interval.rebooted:
        rail = replace(rail, state="", counters={}, drop_uncounted=False)
    elif port is None or _is_another_adapter(rail, port):
        rail = replace(rail, counters={})
    elif port.netdev != rail.netdev:  # the counts of one interface say nothing about another's
        kept = {name: n for name, n in rail.counters.items() if name not in _OF_THE_NETDEV}
        rail = replace(rail, counters=kept)
    rises = {name: rise_of(name, rail.counters.get(name), value) for name, value in counters.items()}
    before = _forget(rail, interval)
    rail = _with_link(before, port)
    # A counter that cannot be read just now keeps its last value, so that its return is no rise.
    rail = replace(rail, counters={**rail.counters, **counters})
    fault = _fault(rail)
    if interval.is_settling and not before.fault:
        fault = ""
    rail = replace(rail, fault=fault)
    if rail.has_worked and {before.fault, fault} & {"down", "gone"}:
        rail = replace(rail, troubled_at=interval.end)
    if interval.is_mostly_settling:
        return replace(rail, drop_uncounted=False)
    return _with_errors(_with_drops(before, rail, rises, interval), rises, interval)


def rise_of(name: str, old: int | None, new: int) -> int:
    """Nothing for a counter that is new, was reset, or stands at its maximum."""
    return 0 if old is None or not 0 <= old <= new or is_full(name, new) else new - old


def is_full(name: str, value: int) -> bool:
    return value in (2 ** BITS.get(name, 32) - 1, 2**32 - 1, 2**64 - 1)


def without_shutdown(rails: Sequence[Rail], last_sample: float) -> tuple[Rail, ...]:
    """Takes back the drops that a node's own shutdown caused. It may have got through only some rails."""
    down = sum(not rail.is_up for rail in rails if rail.has_worked)
    if down == 1 and any(rail.is_up for rail in rails):
        return tuple(rails)
    return tuple(_without_last_drop(rail, last_sample) for rail in rails)


def _without_last_drop(rail: Rail, last_sample: float) -> Rail:
    if rail.is_up or not rail.drops or last_sample - rail.drops[-1] > _SHUTDOWN_S:
        return rail
    since = None if rail.flapping_since == rail.drops[-1] else rail.flapping_since
    return replace(rail, drops=rail.drops[:-1], flapping_since=since, fault="")


def _is_another_adapter(rail: Rail, port: Port) -> bool:
    return any(old and new and old != new for old, new in ((rail.guid, port.guid), (rail.pci, port.pci)))


def _with_link(rail: Rail, port: Port | None) -> Rail:
    if port is None:
        return replace(rail, state=GONE, readable=True, rate_gbit_s=0.0)
    pci, guid = port.pci or rail.pci, port.guid or rail.guid
    rail = replace(rail, device=port.device, pci=pci, guid=guid, netdev=port.netdev)
    if not port.state:
        return replace(rail, readable=False)
    rate = port.rate_gbit_s if port.active else 0.0  # a port without a link shows a false one
    return replace(
        rail,
        link_layer=port.link_layer,
        state=port.state,
        readable=True,
        rate_gbit_s=rate or (rail.rate_gbit_s if port.active else 0.0),
        best_rate_gbit_s=max(rail.best_rate_gbit_s, rate),
        has_worked=rail.has_worked or port.active,
    )


def _fault(rail: Rail) -> Fault:
    if not rail.readable:
        return rail.fault
    if not rail.is_up:
        return "gone" if rail.state == GONE else "down"
    return "slower" if 0 < rail.rate_gbit_s < rail.best_rate_gbit_s else ""


def _forget(rail: Rail, interval: Interval) -> Rail:
    now, policy = interval.end, interval.policy
    if rail.drops and rail.fault not in ("down", "gone") and now - rail.troubled_at >= policy.clean_s:
        rail = replace(rail, drops=(), flapping_since=None)
    if rail.burst and now - rail.burst.time >= policy.clean_s:
        rail = replace(rail, burst=None)
    return rail


def _with_drops(before: Rail, rail: Rail, rises: Mapping[str, int], interval: Interval) -> Rail:
    counted = max(rises.get(name, 0) for name in DROP_COUNTERS)
    went_down = before.is_up and not rail.is_up
    drops = max(counted - before.drop_uncounted, int(went_down))
    uncounted = not rail.is_up and not counted and (went_down or before.drop_uncounted)
    if uncounted != rail.drop_uncounted:
        rail = replace(rail, drop_uncounted=uncounted)
    if not drops or not rail.has_worked:
        return rail
    now, window_s = interval.end, interval.policy.window_s
    # Where nobody watched, only so many drops are sure to have come within one window, and after the boot.
    certain = math.ceil(drops / max(math.ceil(interval.length_s / window_s), 1))
    if interval.began_settling or not before.has_worked:
        certain = 1
    times = (*rail.drops, *[now] * min(certain, _MOST_DROPS_KEPT))[-_MOST_DROPS_KEPT:]
    since = rail.flapping_since
    if since is None and sum(now - time <= window_s for time in times) >= DROPS_THAT_FAIL:
        since = now
    total = rail.drops_total + drops
    return replace(rail, drops=times, drops_total=total, troubled_at=now, flapping_since=since)


def _with_errors(rail: Rail, rises: Mapping[str, int], interval: Interval) -> Rail:
    hours = max(interval.length_s / HOUR, 1)
    new = {name: int(rises[name] / hours) for name in ERROR_COUNTERS if rises.get(name, 0) >= hours}
    if not new or interval.began_settling:
        return rail
    tally = rail.errors if 0 <= interval.end - rail.errors.time < HOUR else Tally(interval.end)
    tally = replace(tally, rises=dict(Counter(tally.rises) + Counter(new)))
    too_many = any(n >= _ERRORS_AN_HOUR or name in _NEVER_STRAY for name, n in tally.rises.items())
    return replace(rail, errors=tally, burst=Tally(interval.end, tally.rises) if too_many else rail.burst)
