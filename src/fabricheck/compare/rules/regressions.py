"""What got slower between two runs, and how much of that noise alone could do."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, geometric_mean, median, stdev
from typing import NamedTuple, TypeGuard

from fabricheck.compare.model import Difference
from fabricheck.compare.rules.methods import benchmark_name, explained_us
from fabricheck.model.measurements import Measurement
from fabricheck.model.units import format_size
from fabricheck.suites.evidence import Evidence

_SMALL_BYTES = 2**20
_STANDARD_ERRORS = 3
_SAMPLES = 5  # behind each spread
_FEWEST_FOR_A_TREND = 4
_ORDINARY_NOISE = 0.05  # as a share of the time; healthy runs vary this much
# A stored figure outside these bounds is damage, and would overflow the arithmetic.
_LEAST_TIME_US, _LEAST_RATE, _MOST = 1e-9, 1e-12, 1e15


class Floors(NamedTuple):
    """In percent: how far healthy runs drift apart, which the spread within one run does not show."""

    small: float
    middle: float
    large: float
    every_size: float


_OWN_GPUS = Floors(15, 10, 5, 5)
_SHARED_PROCESSORS = Floors(100, 80, 60, 25)


class _Row(NamedTuple):
    bytes: int
    time_us: float
    gb_s: float
    error: float  # the standard error of the time, relative to it
    first_pass: Measurement


_Pair = tuple[_Row, _Row]


def differences(before: Evidence, after: Evidence, tolerance: float | None) -> list[Difference]:
    steady = all(run.on_gpu and run.ranks_per_gpu == 1 for run in (before, after))
    floors = _OWN_GPUS if steady else _SHARED_PROCESSORS
    if tolerance is not None:
        floors = Floors(tolerance, tolerance, tolerance, tolerance)
    old, new = _series(before.measurements), _series(after.measurements)
    found = []
    for name in old:
        if sizes := sorted(old[name].keys() & new.get(name, {}).keys()):
            found += _bands(name, [(old[name][size], new[name][size]) for size in sizes], floors)
    return [*found, *_training(before, after, floors.small), *_probes(before, after, tolerance)]


def _series(measurements: Sequence[Measurement]) -> dict[str, dict[int, _Row]]:
    passes: dict[str, dict[int, list[Measurement]]] = {}
    for row in measurements:
        if _LEAST_TIME_US < row.time_us < _MOST and _usable(row.algbw_gb_s) and 0 <= row.busbw_gb_s < _MOST:
            passes.setdefault(benchmark_name(row), {}).setdefault(row.bytes, []).append(row)
    return {name: {size: _row(rows) for size, rows in sizes.items()} for name, sizes in passes.items()}


def _row(passes: list[Measurement]) -> _Row:
    times = [row.time_us for row in passes]
    within = fmean(row.spread_us if 0 < row.spread_us < _MOST else 0 for row in passes) / math.sqrt(_SAMPLES)
    between = stdev(times) if len(times) > 1 else 0
    gb_s = median(row.algbw_gb_s if row.moe else row.busbw_gb_s or row.algbw_gb_s for row in passes)
    error_us = max(within, between) / math.sqrt(len(times))
    return _Row(passes[0].bytes, median(times), gb_s, error_us / median(times), passes[0])


def _bands(name: str, pairs: list[_Pair], floors: Floors) -> list[Difference]:
    """Small messages show latency and large ones bandwidth, and a fault often touches only one."""
    large_from = max(_SMALL_BYTES, pairs[-1][0].bytes / 4)
    bands = (
        ([pair for pair in pairs if pair[0].bytes < _SMALL_BYTES], floors.small),
        ([pair for pair in pairs if _SMALL_BYTES <= pair[0].bytes < large_from], floors.middle),
        ([pair for pair in pairs if pair[0].bytes >= large_from], floors.large),
    )
    found = [_pooled(name, band, floor) for band, floor in bands if band]
    least = min(pairs, key=lambda pair: _slowdown(*_figures([pair])))
    trend = _pooled(name, [least], floors.every_size, spread=False)
    # Noise does not make every size slower.
    if len(pairs) >= _FEWEST_FOR_A_TREND and trend.outcome == "slower" and found[-1].outcome != "slower":
        found.append(replace(trend, what=f"every size, least at {trend.what}"))
    return found


def _figures(pairs: list[_Pair]) -> tuple[str, float, float]:
    """The unit, and the mean before and after."""
    old, new = zip(*pairs, strict=True)
    if old[0].bytes < _SMALL_BYTES:
        return "us", geometric_mean(row.time_us for row in old), geometric_mean(row.time_us for row in new)
    return "GB/s", geometric_mean(row.gb_s for row in old), geometric_mean(row.gb_s for row in new)


def _slowdown(unit: str, old: float, new: float) -> float:
    return new / old if unit == "us" else old / new


def _pooled(name: str, pairs: list[_Pair], floor: float, *, spread: bool = True) -> Difference:
    sizes = " to ".join(dict.fromkeys(format_size(pair[0].bytes) for pair in (pairs[0], pairs[-1])))
    # A run that has become erratic must not excuse itself by its own spread.
    errors = [
        math.hypot(old.error, min(new.error, max(2 * old.error, _ORDINARY_NOISE))) for old, new in pairs
    ]
    noise = 100 * _STANDARD_ERRORS * math.hypot(*errors) / len(pairs) if spread else 0
    return _difference(name, sizes, *_figures(pairs), _with_methods(max(floor, noise), pairs))


def _with_methods(noise: float, pairs: list[_Pair]) -> float:
    """Widened by what another way of timing explains, in the direction in which the figure moved."""
    if _slowdown(*_figures(pairs)) < 1:
        pairs = [(new, old) for old, new in pairs]
    factors = [1 + explained_us(slow.first_pass, fast.first_pass) / fast.time_us for fast, slow in pairs]
    return noise + (100 + noise) * (geometric_mean(factors) - 1)


def _difference(subject: str, what: str, unit: str, old: float, new: float, noise: float) -> Difference:
    longer_percent = 100 * (_slowdown(unit, old, new) - 1)
    return Difference(subject, what, unit, old, new, round(longer_percent, 1), round(noise, 1))


def _usable(rate: float | None) -> TypeGuard[float]:
    return rate is not None and _LEAST_RATE < rate < _MOST


def _training(before: Evidence, after: Evidence, floor: float) -> Iterator[Difference]:
    old, new = before.training, after.training
    if not old or not new or (old.data, old.batch) != (new.data, new.batch):
        return
    if _usable(old.samples_per_s) and _usable(new.samples_per_s):
        yield _difference("training", "throughput", "samples/s", old.samples_per_s, new.samples_per_s, floor)


def shared_probes(before: Evidence, after: Evidence, tolerance: float | None) -> list[Difference]:
    """Empty unless both runs have a reading of some adapter."""
    return list(_probes(before, after, tolerance)) if _shared_speeds(before, after) else []


def _shared_speeds(before: Evidence, after: Evidence) -> dict[str, tuple[float, float]]:
    old, new = (
        {
            f"{one.host}/{one.device}".rstrip("/"): one.gb_s
            for one in (run.locate.adapters if run.locate else ())
        }
        for run in (before, after)
    )
    return {name: (was, now) for name, now in new.items() if _usable(was := old.get(name)) and _usable(now)}


def _probes(before: Evidence, after: Evidence, tolerance: float | None) -> Iterator[Difference]:
    """The typical pair, and only those adapters that moved apart from it."""
    old, new = before.locate, after.locate
    if not old or not new or old.probe != new.probe:
        return
    if not _usable(old.typical_gb_s) or not _usable(new.typical_gb_s):
        return
    noise = 100 * max(old.least_slowdown, new.least_slowdown, _ORDINARY_NOISE)
    floor = noise if tolerance is None else tolerance
    shared = _shared_speeds(before, after)
    what, typical_gb_s = "typical", (old.typical_gb_s, new.typical_gb_s)
    if shared and set(old.hosts) != set(new.hosts):  # the other hosts may be of another kind
        earlier, later = zip(*shared.values(), strict=True)
        what, typical_gb_s = "typical of the hosts in both", (median(earlier), median(later))
    typical = _difference("pairs", what, "GB/s", *typical_gb_s, floor)
    yield typical
    if typical.outcome != "same":
        return
    for name, (was, now) in shared.items():
        # One adapter's figure is noisier than the typical one of all.
        found = _difference(name, "best pair", "GB/s", was, now, 2 * floor)
        if found.outcome != "same":
            yield found
