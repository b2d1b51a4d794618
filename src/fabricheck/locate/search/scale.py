"""Readings as losses against their peers, with the noise that the healthy ones show.

A loss is the logarithm of expected over measured speed, so losses along a path add up.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from random import Random
from statistics import median, median_low

from fabricheck.locate.search.model import CLEARLY_BAD, Loss
from fabricheck.locate.search.network import Network
from fabricheck.locate.search.probes import Log, Probe, ReadingId

FAILED = 100.0  # the loss of a probe that gave no result
_WORST_MEASURED = FAILED / 2  # so that no result, however slow, is taken for a failure
_LONG_WAY = 0.15  # the loss that more hops may cost a healthy pair
_GROSS = math.log(5)  # a link throttled to a fifth is far steadier than a healthy one, and hides the noise
_BLIND = -1  # in place of the length of a path that is not known
_ENOUGH_KNOWN_PATHS = 64  # readings that can set the standard with no help from longer paths
_THIN_ONE_IN = 4  # a round with so few of the first round's flows is thin
_LEAST_THIN_READINGS = 4
_MANY_READINGS = 64  # with no topology, the repeats among so many may differ by sharing, and are not needed

# Rails that differ by design.
_LEAST_RAIL_GAP = 0.05  # a smaller loss is not worth telling from noise
_RAIL_DEVIATIONS = 5  # of the mean of a rail's readings
_USUAL_RAIL_GAP = -math.log(1 - 0.2)  # crossing to the other processor costs up to a fifth
_MOST_RAIL_GAP = -math.log(1 - 0.55)  # and half as many PCIe lanes cost about half
_LEAST_SWITCHES = 3  # fewer may well be bad together, and so may fewer hosts
_HOSTS_ON_A_LEAF = 32  # at most, where there is no topology to say

_Kind = tuple[float, int]  # a probe's line rate, and the length of its path

# The thresholds. Noise alone passes 3 deviations once in 700 readings, and 3.5 once in 4,000.
DEVIATIONS = 3
_DEVIATIONS_TO_BLAME = 3.5
_SLOW_SHARE = 0.75  # of the least loss to blame: a part at that limit must look slow in most of its readings
_SLIGHT_SHARE = 0.6  # of a slow reading's loss: less than this is not worth explaining
_VAGUE_FLOOR = 1.5  # times the least loss to blame: if noise lifts the floor so far, more readings are wanted
_COARSE_SLOWDOWN = 0.5
_ENOUGH_READINGS = 16  # with this many, such noise is real

# Estimating the noise.
_MOST_NOISE = 0.4  # a wider spread is made by faults
_REPEAT_SHARE = 0.6  # the noise is at least this much of what repeats show: a few readings may agree by luck
_LEAST_REPEATS = 4  # fewer say nothing of the noise
_SAMPLE = 2000  # more readings than this only cost time
_REPEATS_SAMPLE = 600
_DEVIATION_PER_MAD = 1.4826  # in a normal distribution

# Finding the fastest group of readings.
_FLUKES_ONE_IN = 20  # the very fastest may be flukes, so the group starts below them
_FIRST_REACH = 0.15  # the least loss that it spans at first, while its spread is not known
_LEAST_REACH = 0.1  # above its centre, or nearly equal readings would shut out all others
_MOST_STEPS = 12  # its edge could move to and fro for ever


@dataclass(frozen=True)
class Scale:
    losses: list[Loss]
    noise: float  # the standard deviation of healthy losses
    slow: Loss  # a reading above this is worth a second look
    floor: Loss  # a part is blamed only for a loss above this
    typical_gb_s: float | None
    vague: bool  # few readings put the noise high enough to hide a fault
    efficiency: dict[float, float]  # for each known line rate, the share of it that healthy pairs reach
    handicaps: dict[str, Loss]  # of the rails that are slower by design; `losses` leave them out

    @property
    def slight(self) -> float:
        return _SLIGHT_SHARE * self.slow

    @property
    def clearly_bad(self) -> Loss:
        return CLEARLY_BAD * self.floor

    @property
    def is_coarse(self) -> bool:
        """Whether a part may lose half its speed and pass, as it may over TCP."""
        return self.floor >= loss_of(_COARSE_SLOWDOWN)

    def usual(self, readings: Iterable[ReadingId]) -> Loss:
        return median_low(self.losses[reading] for reading in readings)

    def as_bad_as(self, loss: Loss) -> Loss:
        """The least loss that noise cannot tell from this one."""
        return loss if loss == FAILED else max(loss - self.slow, self.slow)

    def best(self, readings: Iterable[ReadingId]) -> Loss:
        return min((self.losses[reading] for reading in readings), default=FAILED)


def loss_of(slowdown: float) -> float:
    return -math.log(1 - slowdown)


def raw_loss(gb_s: float | None) -> float:
    """The loss against 1 GB/s, for use until the peers' speed is known."""
    return -math.log(gb_s) if gb_s else FAILED


def share_left(loss: float) -> float | None:
    """The share of the expected speed; None for a failure."""
    return None if loss == FAILED else math.exp(-loss)


def floor_of(least_slowdown: float, noise: float) -> float:
    return max(loss_of(least_slowdown), _DEVIATIONS_TO_BLAME * noise)


def centre_and_spread(values: Sequence[float]) -> tuple[float, float]:
    """The median, and the standard deviation as the median absolute deviation estimates it."""
    centre = median(values)
    return centre, _DEVIATION_PER_MAD * median(abs(value - centre) for value in values)


def best_cluster(losses: Sequence[float], noise: float = 0.0) -> tuple[float, float]:
    """Centre and spread of the fastest group of readings. Faults only slow, so it may be a minority."""
    ordered = sorted(losses)
    limit = ordered[len(ordered) // _FLUKES_ONE_IN] + max(_FIRST_REACH, DEVIATIONS * noise)
    size = bisect_right(ordered, limit)
    for _ in range(_MOST_STEPS):
        stride = 1 + size // _SAMPLE
        centre, spread = centre_and_spread(ordered[:size:stride])
        spread = min(spread, _MOST_NOISE)
        new_size = bisect_right(ordered, centre + max(_LEAST_REACH, DEVIATIONS * spread))
        if new_size == size:
            break
        size = new_size
    return centre, spread


def measure(network: Network, log: Log, least_slowdown: float) -> Scale:
    """A reading's peers are those with the same line rate and the same length of path, on a rail as fast."""
    raw = list(map(raw_loss, log.speeds))
    least = loss_of(least_slowdown)
    if not any(log.speeds):
        return Scale(raw, 0.0, _SLOW_SHARE * least, least, None, False, {}, {})
    gross = min(raw) + _GROSS
    repeats = repeat_noise(log, raw, (reading for reading, value in enumerate(raw) if value < gross)) or 0.0
    repeats_may_share = not network.fabric and len(raw) >= _MANY_READINGS
    if repeats_may_share and least_slowdown < _COARSE_SLOWDOWN:
        repeats = 0.0  # or the fastest group would take in the flows that shared a link
    if handicaps := _rail_handicaps(network, log, raw, repeats):
        by_end = [handicaps.get(rail, 0.0) for rail in network.rail_of]
        raw = [
            value if value == FAILED else value - max(by_end[probe.src], by_end[probe.dst])
            for probe, value in zip(log.probes, raw, strict=True)
        ]
    peers: dict[_Kind, list[Loss]] = defaultdict(list)
    for probe, value in zip(log.probes, raw, strict=True):
        if value != FAILED:
            peers[_kind(probe)].append(value)
    by_rate: dict[float, dict[int, list[Loss]]] = defaultdict(dict)
    for (rate, length), values in peers.items():
        by_rate[rate][length] = values

    clusters = {rate: best_cluster(_trusted(by_length), repeats) for rate, by_length in by_rate.items()}
    main_rate = max(by_rate, key=lambda rate: sum(map(len, by_rate[rate].values())))
    if not network.fabric:
        clusters[main_rate] = _uncrowded(log, raw, main_rate, clusters[main_rate])
    base, spread = clusters[main_rate]
    noise = spread if repeats_may_share else max(spread, _REPEAT_SHARE * repeats)

    expected = {}
    for rate, (centre, _) in clusters.items():
        # A rate's own readings may all be faulty, so it is held to what the main rate shows is possible.
        handicap = math.log(main_rate / rate) if 0 < rate < main_rate else 0
        best = min(centre, base + handicap)
        for length, values in by_rate[rate].items():
            own, _ = best_cluster(values, repeats)
            expected[rate, length] = own if best < own < best + _LONG_WAY else best
    losses = [
        FAILED if value == FAILED else min(value - expected[_kind(probe)], _WORST_MEASURED)
        for probe, value in zip(log.probes, raw, strict=True)
    ]
    efficiency = {rate: math.exp(-centre) * 8 / rate for rate, (centre, _) in clusters.items() if rate}
    slow = max(_SLOW_SHARE * least, DEVIATIONS * noise)
    floor = floor_of(least_slowdown, noise)
    vague = floor > _VAGUE_FLOOR * least and len(losses) < _ENOUGH_READINGS
    return Scale(losses, noise, slow, floor, math.exp(-base), vague, efficiency, handicaps)


def _kind(probe: Probe) -> _Kind:
    return probe.gbit_s, len(probe.path) if probe.unseen is None else _BLIND


def _trusted(by_length: dict[int, list[Loss]]) -> list[Loss]:
    """Other flows may slow a probe between leaves, so those set the standard only if too few others can."""
    values: list[Loss] = []
    for length in sorted(by_length, key=lambda length: (length == _BLIND, length)):
        if len(values) < _ENOUGH_KNOWN_PATHS:
            values += by_length[length]
    return values


def _uncrowded(log: Log, raw: list[Loss], rate: float, cluster: tuple[Loss, float]) -> tuple[Loss, float]:
    """Where nearly all flows of a full round share links, only thin rounds show what a pair can do."""
    most = len(log.in_round[1]) / _THIN_ONE_IN
    thin = (one for readings in log.in_round.values() if len(readings) <= most for one in readings)
    values = [raw[one] for one in thin if raw[one] != FAILED and log.probes[one].gbit_s == rate]
    if len(values) < _LEAST_THIN_READINGS:
        return cluster
    own = best_cluster(values)
    return own if own[0] < cluster[0] - _LONG_WAY else cluster


def _rail_handicaps(network: Network, log: Log, raw: list[Loss], repeats: float) -> dict[str, Loss]:
    """The rails that are slower in every host, as those far from a processor are, each with its loss."""
    if len(network.usual_rails) < 2:
        return {}
    rail_of, enough = network.rail_of, _SAMPLE * len(network.usual_rails)
    values: dict[str, list[Loss]] = defaultdict(list)
    for reading in Random(0).sample(range(len(raw)), enough) if len(raw) > enough else range(len(raw)):
        probe = log.probes[reading]
        if raw[reading] != FAILED and rail_of[probe.src] == rail_of[probe.dst]:
            values[rail_of[probe.src]].append(raw[reading] + math.log(probe.gbit_s or 1))
    clusters = {rail: best_cluster(values[rail], repeats) for rail in network.usual_rails if values[rail]}
    if not clusters:
        return {}
    noise = max(median(spread for _, spread in clusters.values()), _REPEAT_SHARE * repeats)
    fastest = min(centre for centre, _ in clusters.values())
    gaps = {
        rail: centre - fastest
        for rail, (centre, _) in clusters.items()
        if centre - fastest > max(_LEAST_RAIL_GAP, _RAIL_DEVIATIONS * noise / math.sqrt(len(values[rail])))
    }
    return {rail: gap for rail, gap in gaps.items() if _is_by_design(network, rail, gaps)}


def _is_by_design(network: Network, rail: str, gaps: dict[str, Loss]) -> bool:
    """Whether it would take several faults, all alike, to slow a whole rail so."""
    gap = gaps[rail]
    alike = sum(abs(other - gap) < _LEAST_RAIL_GAP for other in gaps.values())
    half_the_rails = 2 * alike >= len(network.usual_rails)
    if half_the_rails and gap <= _USUAL_RAIL_GAP:
        return True
    if gap > _MOST_RAIL_GAP or len(network.hosts) < _LEAST_SWITCHES:
        return False
    leaves = [leaf for leaf, own in zip(network.leaf_of, network.rail_of, strict=True) if own == rail]
    switches = len(set(leaves)) if network.fabric else len(leaves) / _HOSTS_ON_A_LEAF
    return switches >= _LEAST_SWITCHES or (half_the_rails and max(alike, switches) > 1)


def repeat_noise(log: Log, losses: Sequence[float], readings: Iterable[ReadingId]) -> float | None:
    """Noise as readings between the same two ends show it, however slow those are. None with too few."""
    ends: dict[frozenset[int], list[float]] = defaultdict(list)
    for reading in islice(readings, _REPEATS_SAMPLE):
        if losses[reading] != FAILED:
            ends[frozenset(log.probes[reading].pair)].append(losses[reading])
    steps = sorted(abs(a - b) for values in ends.values() for a, b in pairwise(values))
    if len(steps) < _LEAST_REPEATS:
        return None
    # Two in five differences of two normal readings lie below 0.74 of their deviation.
    two_fifths = math.ceil(2 * len(steps) / 5)
    return min(steps[two_fifths - 1] / 0.74, _MOST_NOISE)
