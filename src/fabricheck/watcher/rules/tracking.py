"""What one sample changes in the memory of a node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fabricheck.model.units import format_duration
from fabricheck.model.wording import count
from fabricheck.watcher.model import SETTLING_S, Event, Gpus, Memory, Policy, Rail, Sample
from fabricheck.watcher.rules import identity
from fabricheck.watcher.rules.clock import clock_step, has_rebooted, shifted
from fabricheck.watcher.rules.links import Interval, follow, without_shutdown


def advance(memory: Memory, sample: Sample, policy: Policy) -> tuple[Memory, list[Event]]:
    step = clock_step(memory, sample)
    memory = shifted(memory, step)
    interval = _interval(memory, sample, policy)
    events = [Event(sample.time, "", "restarted")] if interval.rebooted else []
    if step:
        way = "forward" if step > 0 else "back"
        events.append(Event(sample.time, "", f"had its clock set {way} by {format_duration(abs(step))}"))
    known = without_shutdown(memory.rails, memory.time) if interval.rebooted else memory.rails
    pairs, side_ports = identity.paired(known, sample.ports, memory.side_ports), memory.side_ports
    # While a rail ails, detection may take it for a side port, and a side port for a rail.
    if identity.are_well(pairs):
        pairs = identity.as_detected(pairs, sample.ports, side_ports)
        if not interval.is_settling:
            side_ports = identity.side_ports_of(pairs, sample.ports, side_ports)
    rails = []
    for old, port in pairs:
        if port is None and not old.has_worked:
            continue
        if port is None and old.pci in sample.lent:
            # What its counters gain meanwhile may be the pod's doing.
            rails.append(replace(old, counters={}))
            continue
        new = follow(old, port, sample.counters.get(port.name, {}) if port else {}, interval)
        events += (Event(sample.time, new.adapter, what) for what in _changes(old, new))
        rails.append(new)
    gpus = _counted(memory.gpus, sample.gpus, interval)
    if gpus.missing and not memory.gpus.missing:
        events.append(Event(sample.time, "", f"has only {gpus.present} of {count(gpus.most, 'GPU')}"))
    new_memory = Memory(
        time=sample.time,
        host=sample.host,
        boot_id=sample.boot_id or ("" if interval.rebooted else memory.boot_id),
        uptime_s=sample.uptime_s,
        policy=policy,
        rails=tuple(rails),
        gpus=gpus,
        side_ports=side_ports,
        incomplete=_are_incomplete(rails, policy) and (memory.incomplete or not interval.is_settling),
    )
    return new_memory, events


def _interval(memory: Memory, sample: Sample, policy: Policy) -> Interval:
    then, now = memory.uptime_s, sample.uptime_s
    rebooted = has_rebooted(memory, sample)
    began_settling = memory.is_settling and not rebooted
    is_settling = now is not None and now < SETTLING_S
    return Interval(
        end=sample.time,
        length_s=max(sample.time - memory.time, 0) if memory.time else 0,
        policy=policy,
        rebooted=rebooted,
        began_settling=began_settling,
        is_settling=is_settling,
        is_mostly_settling=is_settling or (began_settling and ((then or 0) + (now or 0)) / 2 < SETTLING_S),
    )


def _are_incomplete(rails: Sequence[Rail], policy: Policy) -> bool:
    rates = {rail.best_rate_gbit_s for rail in rails if rail.best_rate_gbit_s}
    return len(rails) < (policy.expect_hcas or 0) or len(rates) > 1


def _counted(gpus: Gpus, present: int, interval: Interval) -> Gpus:
    if interval.rebooted:  # that resets every GPU
        gpus = Gpus(most=gpus.most, missing=gpus.missing)
    missing = present < gpus.most and (gpus.missing or not interval.is_settling)
    return replace(gpus, present=present, most=max(gpus.most, present), missing=missing)


def _changes(old: Rail, new: Rail) -> Iterator[str]:
    if drops := new.drops_total - old.drops_total:
        yield f"dropped its link {count(drops, 'time')}"
    if new.fault != old.fault:
        rate = f"runs at {new.rate_gbit_s:g} Gb/s"
        yield {"": "works again", "slower": rate}.get(new.fault, f"is {new.fault}")
    if new.flapping_since and not old.flapping_since:
        yield "counts as flapping"
    if old.flapping_since and not new.flapping_since:
        yield "no longer counts as flapping"
    if new.burst and (not old.burst or old.errors.time != new.errors.time):
        yield "counted errors: " + ", ".join(f"{name} +{n:,}" for name, n in new.burst.rises.items())
