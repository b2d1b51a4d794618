"""What a leaf's uplinks carry together, where flows spread evenly over them, as under adaptive routing.

One cable of 16 at half its rate then slows no flow by itself. It shows only when there are as many flows as
cables, and costs each of them 3%. That is within the noise of one reading, but not of a few dozen.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from statistics import median

from fabricheck.locate.search.atlas import Atlas
from fabricheck.locate.search.model import LEAST_ROUNDS, Loss, Proof, bar
from fabricheck.locate.search.network import Element
from fabricheck.locate.search.pools import Lane, Pool
from fabricheck.locate.search.probes import Log, ReadingId
from fabricheck.locate.search.scale import Scale, centre_and_spread, loss_of
from fabricheck.model.grouping import grouped

_LEAST_CABLES = 4  # in a pool: fewer flows may be alike by luck
_LEAST_POOLS = 3  # two leaves carry the same flows, so neither can stand out
_EVEN_SHARE = 0.9  # of the flows run like the rest of one of their lanes; under hashing, far fewer do
_LEAST_OF_A_CABLE = 0.3  # a pool must lack this much of one cable's rate...
_LEAST_LACK: Loss = 0.01  # ...and this much of its own, since healthy leaves are not quite alike
_TIMES_THE_SPREAD = 4  # and so many times what the other pools differ by; half as much earns more rounds
_TIMES_THE_ERROR = 2  # idle lanes differ by noise alone, and so by less than this
_MEDIAN_ERROR = 1.25  # the standard error of a median, over that of a mean
_LEAST_NOISE = 0.005  # steadier readings still differ from leaf to leaf
_WORTH_A_ROUND: Proof = 3  # 2.5 standard errors, in both directions
_SHARED_FLOWS = 0.8  # of a short pool's: the pool at their other end may be the one

# Other jobs' traffic takes from many pools at once.
_MOST_SHORT = 2  # pools may be short by faults,
_POOLS_PER_SHORT = 8  # and fewer in a small fabric,
_MOST_SHORT_SHARE = 0.02  # or more in a large one
_QUIET = loss_of(0.05)  # what the usual lane may lack, since spraying itself costs a few percent
_LOADED = loss_of(0.1)
_COLLIDING = loss_of(0.45)  # from here on it may be routes that put two of our flows on each cable


@dataclass(frozen=True)
class Shortfall:
    pools: list[Pool]  # the likeliest first
    readings: list[ReadingId]
    lack: Loss  # against the other pools
    confirmed: bool


class Capacity:
    def __init__(self, atlas: Atlas, log: Log, scale: Scale, spoilt: AbstractSet[ReadingId]) -> None:
        """`spoilt` readings crossed a fault that is known otherwise."""
        self._atlas, self._log, self._scale = atlas, log, scale
        self._leaf_of = {atlas.pools.uplinks(leaf): leaf for leaf in atlas.network.members}
        self._flows: dict[Lane, list[ReadingId]] = defaultdict(list)  # those that filled it
        self.full_rounds = 0  # of the usual lane
        self.is_even = False  # flows that fill a lane all get the same share of it
        self.is_loaded = False  # too many pools are short for faults
        self.shortfalls: list[Shortfall] = []
        fillings = list(self._fillings(spoilt)) if log.across and not scale.is_coarse else []
        if not fillings:
            return
        for lane, flows in fillings:
            self._flows[lane] += flows
        self.full_rounds = int(median(Counter(lane for lane, _ in fillings).values()))
        alike = {one for _, flows in fillings for one in self._alike(flows)}
        self.is_even = len(alike) >= _EVEN_SHARE * len(self.readings)
        if self.is_even:
            self._compare(spoilt)

    @property
    def readings(self) -> set[ReadingId]:
        return {reading for flows in self._flows.values() for reading in flows}

    def _fillings(self, spoilt: AbstractSet[ReadingId]) -> Iterator[tuple[Lane, list[ReadingId]]]:
        """Each time that a leaf's lane had a flow for each cable, those that met no fuller lane."""
        log = self._log
        for readings in log.in_round.values():
            flows = grouped(
                (lane, one) for one in readings if log.speeds[one] for lane in log.probes[one].lanes
            )
            overfull = {one for lane, own in flows.items() if len(own) > len(lane.pool.parts) for one in own}
            for lane, own in flows.items():
                if lane.pool in self._leaf_of and len(own) == len(lane.pool.parts) >= _LEAST_CABLES:
                    clear = [one for one in own if one not in overfull and one not in spoilt]
                    if len(clear) >= _LEAST_CABLES:
                        yield lane, clear

    def _alike(self, flows: Sequence[ReadingId]) -> list[ReadingId]:
        usual = self._scale.usual(flows)
        return [one for one in flows if abs(self._scale.losses[one] - usual) <= self._scale.slow]

    def _compare(self, spoilt: AbstractSet[ReadingId]) -> None:
        """Again and again, the pool that lacks most by the flows that crossed no shorter one."""
        excess = self._beyond_their_leaves(spoilt)
        pools = [pool for pool in self._leaf_of if all(lane in self._flows for lane in _lanes(pool))]
        if len(pools) < _LEAST_POOLS:
            return
        lacks = {pool: self._lack(pool, excess) for pool in pools}
        usual, spread = centre_and_spread(list(lacks.values()))
        of_a_lane = median(median(excess[one] for one in flows) for flows in self._flows.values())
        self.is_loaded = _LOADED < of_a_lane < _COLLIDING
        most = max(1, min(_MOST_SHORT, len(pools) // _POOLS_PER_SHORT), _MOST_SHORT_SHARE * len(pools))
        while lacks and of_a_lane < _QUIET and not self.is_loaded:
            pool = max(lacks, key=lacks.__getitem__)
            lack = lacks.pop(pool) - usual
            flows = [one for lane in _lanes(pool) for one in self._flows[lane] if one in excess]
            if lack < max(_LEAST_OF_A_CABLE / len(pool.parts), _LEAST_LACK, _TIMES_THE_SPREAD * spread / 2):
                break
            if (proof := self._proof(lack, len(flows) / 2)) < _WORTH_A_ROUND:
                break
            by_round = grouped((self._log.round_of[one], excess[one] - usual) for one in flows)
            rounds = sum(median(own) > lack / 2 for own in by_round.values())
            crossed = Counter(other for one in flows for other in self._log.probes[one].pools)
            rivals = [other for other in lacks if crossed[other] >= _SHARED_FLOWS * len(flows)]
            stands_out = lack >= _TIMES_THE_SPREAD * spread
            confirmed = stands_out and rounds >= LEAST_ROUNDS and proof >= bar(len(pools))
            self.shortfalls.append(Shortfall([pool, *rivals], flows, lack, confirmed))
            for reading in flows:
                del excess[reading]
            lacks.update((other, self._lack(other, excess)) for other in crossed if other in lacks)
            self.is_loaded = len(self.shortfalls) > most
        if self.is_loaded or self._are_uneven(lacks, excess):
            self.shortfalls = []

    def _are_uneven(self, lacks: dict[Pool, Loss], excess: dict[ReadingId, Loss]) -> bool:
        """Whether the other pools differ too, from each other or from round to round, as under a light load.

        A few pools may happen to be alike, but not in each of their rounds as well.
        """
        lanes = (lane for pool in lacks for lane in _lanes(pool))
        flows = ((lane, one) for lane in lanes for one in self._flows[lane] if one in excess)
        fillings = grouped(((lane, self._log.round_of[one]), excess[one]) for lane, one in flows)
        levels = [own for own in fillings.values() if len(own) >= _LEAST_CABLES]
        if not self.shortfalls or not levels:
            return False
        _, spread = centre_and_spread([median(own) for own in levels])
        return spread > max(_TIMES_THE_ERROR * self._error(median(map(len, levels))), _LEAST_LACK)

    def _beyond_their_leaves(self, spoilt: AbstractSet[ReadingId]) -> dict[ReadingId, Loss]:
        """Each flow's loss beyond that of the probes within the slower of its two leaves."""
        log, losses, leaf_of = self._log, self._scale.losses, self._atlas.network.leaf_of
        within: dict[Element, Loss] = {}
        for leaf in self._leaf_of.values():
            local = [one for one in log.through.get(leaf, ()) if not log.probes[one].blind]
            within[leaf] = median([losses[one] for one in local if one not in spoilt] or [0.0])
        return {
            one: losses[one] - max(within[leaf_of[end]] for end in log.probes[one].pair)
            for one in self.readings
        }

    def _lack(self, pool: Pool, excess: dict[ReadingId, Loss]) -> Loss:
        """A cable's rate is the same both ways, and a collision of routes is not. So both must be short."""
        ways = ([excess[one] for one in self._flows[lane] if one in excess] for lane in _lanes(pool))
        better, worse = sorted(median(own) if own else -math.inf for own in ways)
        return (better + worse) / 2 if 2 * better > worse else better

    def _proof(self, lack: Loss, flows_each_way: float) -> Proof:
        return (lack / self._error(flows_each_way)) ** 2 / 2

    def _error(self, flows: float) -> Loss:
        """Of the median of so many."""
        return _MEDIAN_ERROR * max(self._scale.noise, _LEAST_NOISE) / math.sqrt(flows)


def _lanes(pool: Pool) -> tuple[Lane, Lane]:
    return Lane(pool, upwards=True), Lane(pool, upwards=False)
