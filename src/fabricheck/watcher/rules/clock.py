"""A step of the node's clock must neither end a fault nor bring old drops together."""

from __future__ import annotations

from dataclasses import replace

from fabricheck.watcher.model import MINUTE, Memory, Rail, Sample

_LEAST_STEP_S = MINUTE  # a slow sample reads the clock and the uptime seconds apart


def has_rebooted(memory: Memory, sample: Sample) -> bool:
    then, now = memory.uptime_s, sample.uptime_s
    other_boot = bool(memory.boot_id and sample.boot_id) and memory.boot_id != sample.boot_id
    return other_boot or (then is not None and now is not None and now < then)


def clock_step(memory: Memory, sample: Sample) -> float:
    """How far the clock was set since the last sample. Over a reboot, only a step back shows."""
    if not memory.time:
        return 0
    by_clock, then, now = sample.time - memory.time, memory.uptime_s, sample.uptime_s
    if then is None or now is None or now == then or has_rebooted(memory, sample):
        return min(by_clock, 0)
    step = by_clock - (now - then)
    return step if abs(step) >= _LEAST_STEP_S else 0


def shifted(memory: Memory, step: float) -> Memory:
    """With all its times on the new clock."""
    if not step:
        return memory
    xids = tuple(replace(xid, time=xid.time + step) for xid in memory.gpus.xids)
    return replace(
        memory,
        time=memory.time + step,
        rails=tuple(_shifted_rail(rail, step) for rail in memory.rails),
        gpus=replace(memory.gpus, read_at=memory.gpus.read_at + step, xids=xids),
    )


def _shifted_rail(rail: Rail, step: float) -> Rail:
    return replace(
        rail,
        drops=tuple(drop + step for drop in rail.drops),
        troubled_at=rail.troubled_at + step,
        flapping_since=None if rail.flapping_since is None else rail.flapping_since + step,
        errors=replace(rail.errors, time=rail.errors.time + step),
        burst=replace(rail.burst, time=rail.burst.time + step) if rail.burst else None,
        signal=replace(rail.signal, time=rail.signal.time + step) if rail.signal else None,
    )
