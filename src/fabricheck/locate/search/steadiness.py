"""Whether an adapter's bad readings are its own or its paths', where shared links excuse each of them.

A fault of the adapter shows with every partner, and trouble on a path only with some. So each pair is taken
to have a habit, from hardly ever bad to nearly always, and the other pairs show how common each habit is. An
adapter's *doubt* is the proof that a fault which comes and goes lies on top of its pairs' habits.

Doubt blames nobody. It earns retests, and keeps an adapter from being called sound.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from collections.abc import Set as AbstractSet
from functools import cached_property, lru_cache
from itertools import chain
from operator import mul
from typing import NamedTuple

from fabricheck.locate.search.explanation import Explanation
from fabricheck.locate.search.model import BAD_SHARES, IN_DOUBT, WORTH_MORE_ROUNDS, Proof, either
from fabricheck.locate.search.network import EndpointId, receiving, sending
from fabricheck.locate.search.probes import ReadingId

_LEAST_BAD = 2  # readings: a single one is a one-off
_MOST_WITNESSES = 256  # adapters whose pairs show how common the habits are; more only cost time
_FITTING_STEPS = 12
_PRIOR_PAIRS = 0.25  # of each habit, so that none is ruled out


class _Habit(NamedTuple):
    """The shares of a pair's probes, and of its whole rounds, that are bad."""

    probes: float = 0.0
    rounds: float = 0.0


_NO_FAULT = _Habit()
_FAULTS = (*(_Habit(probes=share) for share in BAD_SHARES), *(_Habit(rounds=share) for share in BAD_SHARES))
_ONE_OFFS = (0.005, 0.03, 0.1)  # on a steady fabric, a usual one and a restless one
_HABITS = (
    *(_Habit(share) for share in (*_ONE_OFFS, *BAD_SHARES, 0.95)),
    *(_Habit(_ONE_OFFS[1], share) for share in BAD_SHARES),
)


class _Kind(NamedTuple):
    """What pairs must have in common to be compared."""

    blind: bool
    routed: bool
    thin: bool  # in a round with few flows


_Record = tuple[tuple[int, int], ...]  # of a pair: for each round, its bad readings and all its readings


class Steadiness:
    def __init__(
        self, explanation: Explanation, left_out: AbstractSet[ReadingId], thin_rounds: Container[int] = ()
    ) -> None:
        """Readings that are `left_out` have a known cause. Excused ones count, as habits allow for them."""
        self._network, self._log, scale = explanation.network, explanation.log, explanation.scale
        self._left_out, self._thin_rounds = left_out, thin_rounds
        least = scale.clearly_bad
        self._bad = {one for one, loss in enumerate(scale.losses) if loss >= least and one not in left_out}
        self._known: dict[EndpointId, dict[tuple[EndpointId, _Kind], _Record]] = {}
        self._proven: dict[tuple[_Kind, _Record], list[Proof]] = {}

    def unsteady(self) -> list[EndpointId]:
        """The adapters that were bad often enough to be in any doubt."""
        times = Counter(chain.from_iterable(self._log.probes[one].pair for one in self._bad))
        return sorted(end for end, bad in times.items() if bad >= _LEAST_BAD)

    def doubt(self, end: EndpointId, but: EndpointId | None = None) -> Proof:
        """By its readings with all partners `but` one."""
        records = self._records(end).items()
        pairs = [self._proofs(kind, record) for (partner, kind), record in records if partner != but]
        return either((1 / len(_FAULTS), sum(pair[fault] for pair in pairs)) for fault in range(len(_FAULTS)))

    def own_doubt(self, end: EndpointId) -> Proof:
        """Without its readings with a partner whose other pairs show that it is the unsteady one."""
        doubt = self.doubt(end)
        for partner in {partner for partner, _ in self._records(end)} if doubt > IN_DOUBT else ():
            without = self.doubt(end, but=partner)
            if self.doubt(partner, but=end) > max(without, 0) + WORTH_MORE_ROUNDS:
                doubt = min(doubt, without)
        return doubt

    def _proofs(self, kind: _Kind, record: _Record) -> list[Proof]:
        """What one pair's record says for each fault."""
        if (kind, record) not in self._proven:
            healthy, *faulty = (_weighed(self._shares[kind], record, one) for one in (_NO_FAULT, *_FAULTS))
            self._proven[kind, record] = [math.log(one / healthy) for one in faulty]
        return self._proven[kind, record]

    def _records(self, end: EndpointId) -> dict[tuple[EndpointId, _Kind], _Record]:
        if end not in self._known:
            log = self._log
            rounds: dict[tuple[EndpointId, bool, bool, int], list[bool]] = defaultdict(list)
            for reading in log.readings_of((sending(end), receiving(end))):
                if reading not in self._left_out:
                    probe = log.probes[reading]
                    partner = probe.dst if probe.src == end else probe.src
                    key = partner, probe.blind, probe.is_routed, log.round_of[reading]
                    rounds[key].append(reading in self._bad)
            records = defaultdict(list)
            for (partner, blind, routed, number), bad in rounds.items():
                records[partner, _Kind(blind, routed, number in self._thin_rounds)].append(
                    (sum(bad), len(bad))
                )
            self._known[end] = {pair: tuple(sorted(record)) for pair, record in records.items()}
        return self._known[end]

    @cached_property
    def _shares(self) -> dict[_Kind, list[float]]:
        """Of each habit, among the pairs of each kind."""
        ends = len(self._network.endpoints)
        records: dict[_Kind, Counter[_Record]] = defaultdict(Counter)
        for end in range(0, ends, 1 + ends // (_MOST_WITNESSES + 1)):
            for (_, kind), record in self._records(end).items():
                records[kind][record] += 1
        return defaultdict(lambda: _fit(Counter()), {kind: _fit(own) for kind, own in records.items()})


def _fit(records: Counter[_Record]) -> list[float]:
    """The shares of the habits that make these records likeliest, by expectation and maximisation."""
    shares = [1 / len(_HABITS)] * len(_HABITS)
    seen = [(_likelihoods(record, _NO_FAULT), times) for record, times in records.items()]
    for _ in range(_FITTING_STEPS):
        weights = [times / sum(map(mul, shares, likelihoods)) for likelihoods, times in seen]
        pairs = [
            _PRIOR_PAIRS + share * _dot(weights, (likelihoods[index] for likelihoods, _ in seen))
            for index, share in enumerate(shares)
        ]
        shares = [number / sum(pairs) for number in pairs]
    return shares


def _dot(weights: Iterable[float], values: Iterable[float]) -> float:
    return float(sum(map(mul, weights, values)))


def _weighed(shares: list[float], record: _Record, fault: _Habit) -> float:
    return _dot(shares, _likelihoods(record, fault))


@lru_cache(maxsize=2**14)
def _likelihoods(record: _Record, fault: _Habit) -> tuple[float, ...]:
    """Of a pair's record under each habit, with a fault on top."""
    likelihoods = []
    for habit in _HABITS:
        probe = 1 - (1 - habit.probes) * (1 - fault.probes)
        whole = 1 - (1 - habit.rounds) * (1 - fault.rounds)
        rounds = (
            whole * (bad == n) + (1 - whole) * probe**bad * (1 - probe) ** (n - bad) for bad, n in record
        )
        likelihoods.append(math.prod(rounds))
    return tuple(likelihoods)
