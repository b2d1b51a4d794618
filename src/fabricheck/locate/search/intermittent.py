"""Faults that come and go: parts that gave good readings, and too many bad ones for chance.

Such a fault may strike each probe by itself, last for whole rounds, or act in one direction only. Its proof
weighs all these stories. Readings that a lasting fault explains are left out.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from functools import cached_property

from fabricheck.locate.search.background import Background
from fabricheck.locate.search.explanation import Explanation
from fabricheck.locate.search.model import (
    BAD_SHARES,
    IN_DOUBT,
    LEAST_ROUNDS,
    MOST_READINGS,
    ONE_WAY_ODDS,
    READINGS_FOR_A_RETEST,
    STILL_SUSPECT,
    WORTH_A_RETEST,
    WORTH_MORE_ROUNDS,
    Proof,
    bar,
    either,
    if_sometimes,
)
from fabricheck.locate.search.network import Element, endpoint_of
from fabricheck.locate.search.pathfinder import either_side
from fabricheck.locate.search.probes import Log, ReadingId
from fabricheck.locate.search.scale import FAILED, Scale
from fabricheck.locate.search.sharing import is_an_even_split, may_have_shared
from fabricheck.locate.search.steadiness import Steadiness
from fabricheck.model.grouping import grouped

_LEAST_BAD_SHARE = 0.04  # of a part's readings: with fewer, no story beats chance
_EARLY_ROUNDS = 8  # all parts are still watched in these, so one bad reading needs no retest
_PARTNERS = 2  # with no topology, a part must be bad with this many, or the fault may lie between them
_ROUNDS_WITH_EACH = 2
_ROUNDS_TO_ACQUIT = 18  # good ones with one partner; a fault shows in so many 998 times in 1,000


@dataclass(eq=False)
class Flapper:
    """A part that may have a fault that comes and goes."""

    part: Element
    readings: list[ReadingId]
    bad: list[ReadingId]
    fit: Proof  # with every reading at full weight; this chooses among parts
    proof: Proof  # with each round's weight limited; this decides on blame
    promise: Proof  # with a wider limit, and with readings that others may have spoilt; this earns retests
    rivals: list[Element] = field(default_factory=list)  # parts that fit nearly as well
    likely: bool = False  # it is proven but for the margin that FALSE_BLAME asks
    confirmed: bool = False


class Intermittence:
    def __init__(self, explanation: Explanation, *, crowded: bool, busy: bool) -> None:
        """`crowded` and `busy` say what else may slow a flow where there is no topology."""
        self.explanation, self._crowded, self._busy = explanation, crowded, busy
        self.network, self.log, self.scale = explanation.network, explanation.log, explanation.scale
        self._least_loss = FAILED if crowded and busy else self.scale.clearly_bad
        behind = {one for fault in explanation.hypotheses if fault.confirmed for one in fault.readings}
        self._spoilt = spoilt = behind | explanation.excused
        self._background = Background(self.log, self.scale, spoilt, seen=bool(self.network.fabric))
        self._left_out = spoilt.union(filter(self._is_the_paths, explanation.slow), *self.log.across.values())
        self._leads = self._bad_both_ways(spoilt)
        self._left_out -= self._leads
        self._candidates = self._find_candidates()
        self.flappers = self._settle(self._choose())

    def _is_the_paths(self, reading: ReadingId) -> bool:
        """With no topology: whether a bad reading is of a pair whose own path seems bad or shared."""
        log, scale, probe = self.log, self.scale, self.log.probes[reading]
        if not probe.blind or scale.best(own := log.of_pair(*probe.pair)) <= scale.slow:
            return False
        return len(own) >= LEAST_ROUNDS or (self._crowded and may_have_shared(log, scale, reading))

    def _bad_both_ways(self, spoilt: AbstractSet[ReadingId]) -> set[ReadingId]:
        """Over unknown cables, what an adapter sent and received in one round, if both pairs can run well.

        Cables could have done that too, so these earn it retests within its leaf, and prove nothing.
        """
        log, scale = self.log, self.scale
        passing = (
            one
            for one in self.explanation.slow
            if log.probes[one].pools and one not in spoilt and scale.losses[one] >= self._least_loss
            if scale.best(log.of_pair(*log.probes[one].pair)) <= scale.slow
        )
        of_adapter = grouped(
            ((log.round_of[one], end), one) for one in passing for end in log.probes[one].pair
        )
        return {one for readings in of_adapter.values() if len(readings) > 1 for one in readings}

    def _find_candidates(self) -> dict[Element, Flapper]:
        network, log, losses = self.network, self.log, self.scale.losses
        bad = (one for one in self.explanation.slow if losses[one] >= self._least_loss)
        paths = (log.probes[reading].path for reading in bad if reading not in self._left_out)
        is_early = log.rounds < _EARLY_ROUNDS
        candidates = {}
        for part, times in Counter(network.part_of(element) for path in paths for element in path).items():
            readings = log.readings_of(network.elements_of(part))
            least = _LEAST_BAD_SHARE * len(readings)
            if times >= max(least, 1 + is_early):
                flapper = self._weigh(part, [one for one in readings if one not in self._left_out])
                if flapper and flapper.proof > WORTH_A_RETEST:
                    candidates[part] = flapper
        return candidates

    def _choose(self) -> list[Flapper]:
        """Again and again, the part that best fits the readings that no chosen part was on."""
        chosen = []
        taken: set[ReadingId] = set()
        queue = [(-one.fit, part) for part, one in self._candidates.items()]
        heapq.heapify(queue)
        while queue:
            promised, part = heapq.heappop(queue)
            flapper = self._without(self._candidates[part], taken)
            if not flapper or flapper.proof <= WORTH_A_RETEST:
                continue
            if flapper.fit < -promised:
                heapq.heappush(queue, (-flapper.fit, part))
            else:
                chosen.append(self._candidates[part])
                taken.update(flapper.readings)
        return chosen

    def _settle(self, chosen: list[Flapper]) -> list[Flapper]:
        """Only the readings that no other suspect can have spoilt count as proof."""
        claims = grouped((reading, one) for one in chosen for reading in one.bad)
        kept = []
        for flapper in chosen:
            others = {other for reading in flapper.bad for other in claims[reading]} - {flapper}
            doubtful = {one for other in others if self._may_spoil(other, flapper) for one in other.bad}
            doubtful.update(self._leads.intersection(flapper.bad))
            if self._crowded:
                doubtful.update(self._shared(flapper, may_have_shared))
            with_each = self._witnesses(flapper)
            if any(self._shows_no_fault(flapper, readings) for readings in with_each):
                continue
            own = self._without(flapper, doubtful)
            flapper.rivals = self._rivals(flapper)
            flapper.proof = own.proof if own else WORTH_A_RETEST
            if 2 * len(self._shared(flapper, is_an_even_split)) > len(flapper.bad):
                flapper.promise = flapper.proof
            often = own and len(self._rounds(own.bad)) >= LEAST_ROUNDS
            if own and often and all(self._shows_the_fault(own, readings) for readings in with_each):
                flapper.likely = own.proof >= math.log(self.network.size)
                flapper.confirmed = own.proof >= bar(self.network.size)
            kept.append(flapper)
        return kept

    def _may_spoil(self, other: Flapper, flapper: Flapper) -> bool:
        """A suspect's partner shares its bad readings, but has no claim to them unless it has more."""
        alone = self._without(other, set(flapper.readings))
        return other.fit >= flapper.fit or (alone is not None and alone.fit > WORTH_MORE_ROUNDS)

    def _without(self, flapper: Flapper, others: AbstractSet[ReadingId]) -> Flapper | None:
        if others.isdisjoint(flapper.readings):
            return flapper
        return self._weigh(flapper.part, [reading for reading in flapper.readings if reading not in others])

    def _shared(
        self, flapper: Flapper, test: Callable[[Log, Scale, ReadingId, int], bool]
    ) -> list[ReadingId]:
        """Its bad readings that flows of other parts may have slowed."""
        log = self.log
        slow = [reading for reading in flapper.bad if log.speeds[reading]]
        own_flows = Counter(log.round_of[reading] for reading in slow)
        return [one for one in slow if test(log, self.scale, one, own_flows[log.round_of[one]])]

    def _rounds(self, readings: Iterable[ReadingId]) -> set[int]:
        return {self.log.round_of[reading] for reading in readings}

    def _witnesses(self, flapper: Flapper) -> list[list[ReadingId]]:
        """Sets of a part's readings that must each show its fault, lest a bad or busy cable frame it.

        For a leaf, those that stay within it. With no topology, those with each of two neighbours by name, of
        which one is likely to be on the same leaf. Where names say nothing, its two commonest partners.
        """
        network, probes = self.network, self.log.probes
        if flapper.part in network.members:
            return [[reading for reading in flapper.readings if not probes[reading].is_routed]]
        if not any(probes[reading].blind for reading in {*flapper.bad} - self._leads):
            return []
        own = network.owner(flapper.part) if network.is_adapter(flapper.part) else flapper.part
        with_host: dict[Element, list[ReadingId]] = defaultdict(list)
        for reading in self._with_sound_partners(flapper):
            hosts = [network.host_of[end] for end in probes[reading].pair]
            with_host[hosts[hosts[0] == own]].append(reading)
        if self._crowded:
            partners = sorted(with_host, key=lambda host: -len(with_host[host]))[:_PARTNERS]
        else:
            partners = either_side(sorted(with_host, key=lambda host: abs(host - own)), own)
        return [with_host[host] for host in partners] or [[]]

    def _with_sound_partners(self, flapper: Flapper) -> list[ReadingId]:
        """A loaded cable on one side and a bad neighbour on the other would frame an adapter."""
        if not self._busy or self._crowded or not self.network.is_adapter(flapper.part):
            return flapper.readings
        end, probes = endpoint_of(flapper.part), self.log.probes
        partners = {other for reading in flapper.readings for other in probes[reading].pair} - {end}
        doubted = {other for other in partners if self._steadiness.doubt(other, but=end) > IN_DOUBT}
        sound = [reading for reading in flapper.readings if doubted.isdisjoint(probes[reading].pair)]
        return sound if len(partners - doubted) >= _PARTNERS else []

    @cached_property
    def _steadiness(self) -> Steadiness:
        return Steadiness(self.explanation, self._spoilt)

    def _shows_the_fault(self, flapper: Flapper, readings: list[ReadingId]) -> bool:
        """On a busy fabric two one-offs would frame an adapter whose other neighbour is on another leaf."""
        if self._busy and not self.network.fabric:
            alone = self._weigh(flapper.part, readings)
            return alone is not None and alone.proof >= bar(1)
        return len(self._rounds({*readings} & {*flapper.bad})) >= _ROUNDS_WITH_EACH

    def _shows_no_fault(self, flapper: Flapper, readings: list[ReadingId]) -> bool:
        """Whether so many of these were good that the part cannot be what spoilt the others."""
        losses = self.scale.losses
        good = [reading for reading in readings if losses[reading] < self._least_loss]
        if len(self._rounds(good)) < _ROUNDS_TO_ACQUIT:
            return False
        alone = self._weigh(flapper.part, readings)
        return alone is None or alone.promise < 0

    def _rivals(self, flapper: Flapper) -> list[Element]:
        parts = {
            self.network.part_of(one) for reading in flapper.bad for one in self.log.probes[reading].path
        }
        others = (self._candidates[part] for part in sorted(parts & self._candidates.keys()))
        return [
            other.part
            for other in others
            if other is not flapper
            and other.fit > flapper.fit - STILL_SUSPECT
            and 2 * len({*other.bad} & {*flapper.bad}) > len(flapper.bad)
        ]

    def _weigh(self, part: Element, readings: list[ReadingId]) -> Flapper | None:
        """A part whose bad readings mostly failed is weighed against failures, which are rarer."""
        losses = self.scale.losses
        bad = [reading for reading in readings if losses[reading] >= self._least_loss]
        if not bad:
            return None
        failed = [reading for reading in bad if losses[reading] == FAILED]
        least_loss, bad = (FAILED, failed) if 2 * len(failed) > len(bad) else (self._least_loss, bad)
        chances = self._background.chances(least_loss, readings)
        rounds: dict[int, list[_Trial]] = defaultdict(list)
        for reading in readings:
            chance = chances[self._background.setting(reading)]
            first_way = part in self.log.probes[reading].path
            rounds[self.log.round_of[reading]].append(
                _Trial(losses[reading] >= least_loss, chance, first_way)
            )
        stories = _stories(list(rounds.values()), has_directions=self.network.is_link(part))
        weights = [-math.log(min(trial.chance for trial in trials)) for trials in rounds.values()]

        def proof_with(most_readings: float) -> Proof:
            limits = [most_readings * weight for weight in weights]
            return either((share, sum(map(min, proofs, limits))) for share, proofs in stories)

        proof = proof_with(MOST_READINGS[self.network.kind(part)])
        promise = proof if self.scale.is_coarse else proof_with(READINGS_FOR_A_RETEST)
        return Flapper(part, readings, bad, proof_with(math.inf), proof, promise)


@dataclass(slots=True)
class _Trial:
    bad: bool
    chance: float  # of being bad on a healthy path
    first_way: bool  # of a wire's two directions


def _stories(rounds: list[list[_Trial]], *, has_directions: bool) -> list[tuple[float, list[Proof]]]:
    """Each story's prior share, and the proof that each round gives it."""
    stories: list[tuple[float, list[Proof]]] = []
    for share in BAD_SHARES:
        stories.append((1.0, [_if_probe_by_probe(share, trials) for trials in rounds]))
        stories.append((1.0, [_if_round_by_round(share, trials) for trials in rounds]))
        for way in (True, False) if has_directions else ():
            one_way = ([trial for trial in trials if trial.first_way == way] for trials in rounds)
            stories.append((1 / ONE_WAY_ODDS, [_if_probe_by_probe(share, trials) for trials in one_way]))
    total = sum(weight for weight, _ in stories)
    return [(weight / total, proofs) for weight, proofs in stories]


def _if_probe_by_probe(share: float, trials: list[_Trial]) -> Proof:
    bad = [if_sometimes(share, trial.chance, 1, 0) for trial in trials if trial.bad]
    return sum(bad) + (len(trials) - len(bad)) * math.log(1 - share)


def _if_round_by_round(share: float, trials: list[_Trial]) -> Proof:
    if not all(trial.bad for trial in trials):
        return math.log(1 - share)
    return either([(share, -sum(math.log(trial.chance) for trial in trials)), (1 - share, 0.0)])
