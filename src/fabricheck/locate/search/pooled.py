"""Faults between leaves where the routes are not known, narrowed to a pool of cables or of switches.

One bad part in a pool of n spoils one flow in n. With fixed routes those are always the same pairs, and with
a new hash for each probe they are any. Where packets are sprayed over the pool, it spoils them all.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from statistics import median_low

from fabricheck.locate.search.explanation import Explanation
from fabricheck.locate.search.model import (
    BAD_SHARES,
    LEAST_ROUNDS,
    STILL_SUSPECT,
    Loss,
    Proof,
    bar,
    either,
    if_sometimes,
)
from fabricheck.locate.search.network import EndpointId
from fabricheck.locate.search.pools import Pool
from fabricheck.locate.search.probes import ReadingId
from fabricheck.locate.search.scale import FAILED

_NEARLY_ALL = 0.98  # of the flows through a fault; no one good reading rules it out
_SHALLOW_ONE_IN = 5  # flows that meet on a bad cable are slower still, and may be most of its readings
_DEPTHS = 10  # that noise can tell apart; the one that fits best is chosen, so each has its share of the odds
_ODDS_AGAINST_ONE_MORE = 3  # fault, where there is one already
_MOST_FAULTS = 64  # more are other jobs' traffic, and not worth the time
_WORTH_MORE_FLOWS: Proof = 1.5  # a single one-off in a little-used pool stays below this


@dataclass(frozen=True)
class PoolFault:
    pools: list[Pool]  # that fit the readings, the likeliest first
    bad: list[ReadingId]
    level: Loss  # of its usual bad reading
    proof: Proof
    likely: bool  # it has half the proof that it needs
    confirmed: bool


@dataclass(frozen=True)
class _Fit:
    pool: Pool
    bad: list[ReadingId]
    proof: Proof


def find_pool_faults(
    explanation: Explanation, bad: Iterable[ReadingId], left_out: AbstractSet[ReadingId]
) -> list[PoolFault]:
    """`bad` readings have no other explanation. Those `left_out` may have one, and count for nothing.

    All flows cross the spines, so one bad spine could pass for several bad cables. Both accounts are tried.
    """
    log = explanation.log
    unexplained = {reading for reading in bad if log.probes[reading].pools} - left_out
    if not unexplained:
        return []
    accounts = [_Search(explanation, unexplained, left_out).faults(spines=True)]
    if any(fault.pools[0].kind == "switch" for fault in accounts[0]):
        accounts.append(_Search(explanation, unexplained, left_out).faults(spines=False))
    cost = math.log(len(log.across) * _ODDS_AGAINST_ONE_MORE)
    return max(accounts, key=lambda faults: sum(max(fault.proof - cost, 0) for fault in faults))


class _Search:
    def __init__(
        self, explanation: Explanation, bad: set[ReadingId], left_out: AbstractSet[ReadingId]
    ) -> None:
        self.explanation, self.log, self.scale = explanation, explanation.log, explanation.scale
        self._bad, self._left_out = set(bad), set(left_out)

    def faults(self, *, spines: bool) -> list[PoolFault]:
        """Again and again, the pool that best explains what is left."""
        faults: list[PoolFault] = []
        fits = {pool: self._fit(pool) for pool in self._pools_of(sorted(self._bad))}
        while len(faults) < _MOST_FAULTS:
            allowed = (fit for fit in fits.values() if spines or fit.pool.kind == "cable")
            best = max(allowed, key=lambda fit: fit.proof, default=None)
            if not best or best.proof <= _WORTH_MORE_FLOWS:
                break
            rivals = [fits[pool] for pool in self._pools_of(best.bad) if pool in fits]
            faults.append(self._fault(best, rivals))
            self._bad.difference_update(best.bad)
            self._left_out.update(best.bad)
            fits.update((fit.pool, self._fit(fit.pool)) for fit in rivals)
        return faults

    def _pools_of(self, readings: Iterable[ReadingId]) -> list[Pool]:
        return list(dict.fromkeys(pool for reading in readings for pool in self.log.probes[reading].pools))

    def _fault(self, best: _Fit, others: list[_Fit]) -> PoolFault:
        others.sort(key=lambda fit: (fit is not best, -fit.proof))
        pools = [
            fit.pool
            for fit in others
            if fit.proof > best.proof - STILL_SUSPECT and 2 * len({*fit.bad} & {*best.bad}) > len(best.bad)
        ]
        rounds = {self.log.round_of[reading] for reading in best.bad}
        confirmed = len(rounds) >= LEAST_ROUNDS and best.proof >= bar(len(self.log.across))
        likely = len(rounds) >= LEAST_ROUNDS and best.proof >= bar(len(self.log.across)) / 2
        level = median_low(self.scale.losses[reading] for reading in best.bad)
        return PoolFault(pools, best.bad, level, best.proof, likely, confirmed)

    def _fit(self, pool: Pool) -> _Fit:
        """Failures are weighed apart from slow readings, and those at the depth that most of them reach."""
        losses = self.scale.losses
        bad = [reading for reading in self.log.across[pool] if reading in self._bad]
        slow = [losses[reading] for reading in bad if losses[reading] != FAILED]
        depths = [FAILED] if len(slow) < len(bad) else []
        if slow:
            levels = sorted({median_low(slow), sorted(slow)[len(slow) // _SHALLOW_ONE_IN]})
            depths += [max(level - self.scale.slow, self.scale.clearly_bad) for level in levels]
        fits = (self._fit_at(pool, depth, bad) for depth in depths)
        return max(fits, key=lambda fit: fit.proof, default=_Fit(pool, [], -math.inf))

    def _fit_at(self, pool: Pool, depth: Loss, bad: list[ReadingId]) -> _Fit:
        log, losses = self.log, self.scale.losses
        bad = [one for one in bad if losses[one] >= depth and (depth == FAILED or losses[one] != FAILED)]
        if not bad:
            return _Fit(pool, [], -math.inf)
        good = [one for one in log.across[pool] if losses[one] < depth and one not in self._left_out]
        background = self.explanation.background
        chances = background.chances(depth, bad)
        chance = sum(chances[background.setting(reading)] for reading in bad) / len(bad)
        one_in_n = min(1 / len(pool.parts), _NEARLY_ALL)
        any_pairs = [
            if_sometimes(share, chance, len(bad), len(good)) for share in (one_in_n, *BAD_SHARES, _NEARLY_ALL)
        ]
        stories = [_if_fixed_routes(one_in_n, chance, self._by_pair(bad), self._by_pair(good)), *any_pairs]
        choices = len(stories) * (1 if depth == FAILED else _DEPTHS)
        return _Fit(pool, bad, either((1 / choices, proof) for proof in stories))

    def _by_pair(self, readings: list[ReadingId]) -> Counter[tuple[EndpointId, EndpointId]]:
        return Counter(self.log.probes[reading].pair for reading in readings)


def _if_fixed_routes(
    share: float,
    chance: float,
    bad: Counter[tuple[EndpointId, EndpointId]],
    good: Counter[tuple[EndpointId, EndpointId]],
) -> Proof:
    """A pair that ever ran well misses the fault. One that never did crosses it, or was bad by chance."""
    always_bad = [times for pair, times in bad.items() if pair not in good]
    crossing = (either([(share, -times * math.log(chance)), (1 - share, 0.0)]) for times in always_bad)
    return len(good) * math.log(1 - share) + sum(crossing)
