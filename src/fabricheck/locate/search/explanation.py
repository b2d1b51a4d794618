"""Lasting faults: the smallest set of parts that explains the readings, and how sure each of them is.

A faulty part holds back everything that crosses it, so its best readings bound how bad it can be. Parts
are chosen greedily by the number of readings that they explain and the others do not. A part is confirmed
once its bad readings are too many to be one-offs, by how often the other parts had those.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from statistics import median

from fabricheck.locate.search.background import Background
from fabricheck.locate.search.model import LEAST_ROUNDS, MOST_READINGS, ONE_WAY_ODDS, Loss, bar
from fabricheck.locate.search.network import Element, Network, opposite
from fabricheck.locate.search.probes import Log, ReadingId
from fabricheck.locate.search.scale import (
    DEVIATIONS,
    FAILED,
    Scale,
    best_cluster,
    centre_and_spread,
    repeat_noise,
)

_LEVEL_STEP = 0.3  # levels within a step count as equal, so that noise does not decide between candidates
_BEYOND_THE_BEST = 1.5  # deviations
_TWO_GROUPS = 2  # readings that spread so many times wider than their repeats are of more than one fault


@dataclass(eq=False)
class Hypothesis:
    part: Element
    elements: tuple[Element, ...]  # a host, a switch, or one or both links of a wire
    one_way: bool  # it is just one link of a wire
    readings: list[ReadingId]
    level: Loss  # the loss that its best readings show
    centre: Loss = 0.0  # the loss of its usual reading
    margin: Loss = 0.0  # how much worse a reading may be and still be its doing
    support: list[ReadingId] = field(default_factory=list)  # the readings that nothing else chosen explains
    rivals: list[Hypothesis] = field(default_factory=list)  # those that would explain them as well
    excess: Loss = 0.0  # its loss beyond that of the other faults on its paths
    confirmed: bool = False

    @property
    def with_rivals(self) -> list[Hypothesis]:
        return [self, *self.rivals]


class Explanation:
    def __init__(self, network: Network, log: Log, scale: Scale, excused: set[ReadingId]) -> None:
        self.network, self.log, self.scale, self.excused = network, log, scale, excused
        losses = scale.losses
        self.slow = [one for one, loss in enumerate(losses) if loss > scale.slow and one not in excused]
        self.cleared = self._ran_well()
        self._blamed: dict[ReadingId, list[Hypothesis]] = defaultdict(list)  # by reading
        candidates = self._candidates()
        self.hypotheses = self._prune(self._choose(candidates))
        spoilt = excused.union(filter(self.is_blamed, self._blamed))
        self.background = Background(log, scale, spoilt, seen=bool(network.fabric))
        self._by_element: dict[Element, list[Hypothesis]] = defaultdict(list)
        for candidate in candidates:
            self._by_element[candidate.elements[0]].append(candidate)
        for hypothesis in self.hypotheses:
            others = min(self.allowance(reading, hypothesis)[0] for reading in hypothesis.support)
            hypothesis.excess = hypothesis.level - others
            hypothesis.rivals = self._rivals(hypothesis)
            hypothesis.confirmed = self.is_proven(hypothesis, hypothesis.support)
        # Slighter ones are kept in the explanation, or the parts around them would get the blame.
        self.faults = [hypothesis for hypothesis in self.hypotheses if hypothesis.excess >= scale.floor]

    def allowance(self, reading: ReadingId, without: Hypothesis | None = None) -> tuple[Loss, Loss]:
        """The loss that the chosen faults predict for a reading, and the margin above it."""
        loss, margin = 0.0, self.scale.slight
        for hypothesis in self._blamed.get(reading, ()):
            if hypothesis is not without:
                loss += hypothesis.centre
                margin = max(margin, hypothesis.margin)
        return loss, margin

    def exceeds_allowance(self, reading: ReadingId) -> bool:
        return self.scale.losses[reading] > sum(self.allowance(reading))

    def is_blamed(self, reading: ReadingId) -> bool:
        return bool(self._blamed.get(reading))

    def readings_of(self, elements: Iterable[Element]) -> list[ReadingId]:
        """Those that are not excused."""
        return [reading for reading in self.log.readings_of(elements) if reading not in self.excused]

    def _ran_well(self) -> set[Element]:
        network, slow = self.network, self.scale.slow
        readings = zip(self.log.probes, self.scale.losses, strict=True)
        good = (probe for probe, loss in readings if loss <= slow and not probe.staged)
        if network.mixed_rates:
            return {one for probe in good for one in probe.path if network.strains(probe.gbit_s, one)}
        return set(chain.from_iterable(probe.path for probe in good))

    def _candidates(self) -> list[Hypothesis]:
        """All that a slow probe crossed. Earlier ones win a tie: hosts and switches, wires, single links."""
        network = self.network
        crossed = sorted(set().union(*(self.log.probes[reading].path for reading in self.slow)))
        links = [element for element in crossed if network.is_link(element)]
        groups: list[tuple[Element, ...]] = [(node,) for node in crossed if not network.is_link(node)]
        groups += [(wire, opposite(wire)) for wire in sorted(set(map(network.part_of, links)))]
        groups += [(link,) for link in links if self._has_reading(opposite(link))]
        candidates = []
        for group in groups:
            if not network.mixed_rates and self._is_plainly_sound(group):
                continue
            readings = self.readings_of(group)
            telling = readings
            if network.mixed_rates:  # a slower adapter's probe may pass a fault and not feel it
                top = max(self.log.probes[reading].gbit_s for reading in readings)
                telling = [reading for reading in readings if self.log.probes[reading].gbit_s == top]
                slow = [reading for reading in readings if self.scale.losses[reading] > self.scale.slow]
                readings = sorted({*telling, *slow})
            level = self._level(telling)
            if level > self.scale.slight and not self._ran_too_well(telling, level):
                one_way = len(group) == 1 and network.is_link(group[0])
                candidates.append(Hypothesis(network.part_of(group[0]), group, one_way, readings, level))
        return candidates

    def _has_reading(self, link: Element) -> bool:
        return not self.excused.issuperset(self.log.through.get(link, ()))

    def _is_plainly_sound(self, group: tuple[Element, ...]) -> bool:
        """A short cut: with a reading this good, no level can be worth explaining."""
        losses, through, fast = self.scale.losses, self.log.through, -self.scale.noise
        return any(losses[reading] <= fast for element in group for reading in through.get(element, ()))

    def _level(self, readings: list[ReadingId]) -> Loss:
        """The middle of the readings that noise alone could part from the best one."""
        losses = [self.scale.losses[reading] for reading in readings]
        # The extremes of n normal readings lie about sqrt(2 ln n) deviations to either side of their mean.
        reach = min(losses) + 2 * self.scale.noise * math.sqrt(2 * math.log(len(losses)))
        return median([loss for loss in losses if loss <= reach])

    def _ran_too_well(self, readings: list[ReadingId], level: Loss) -> bool:
        """Whether two good readings lie further from this level than noise takes the best of so many."""
        deviations = math.sqrt(2 * math.log(len(readings))) + _BEYOND_THE_BEST
        limit = min(level - deviations * self.scale.noise, self.scale.slow)
        return sum(self.scale.losses[reading] < limit for reading in readings) >= 2

    def _unexplained(self, hypothesis: Hypothesis) -> list[ReadingId]:
        return [
            reading
            for reading in hypothesis.readings
            if reading not in self._blamed or hypothesis.level > sum(self.allowance(reading, hypothesis))
        ]

    def _choose(self, candidates: list[Hypothesis]) -> list[Hypothesis]:
        """Again and again, the one that explains most of what is left; of equals, the worst.

        Support only shrinks, so it is counted again only for the head of the queue. Keys are negative
        because a heap gives the least first.
        """
        chosen = []
        queue = [(-len(one.readings), -one.level // _LEVEL_STEP, rank) for rank, one in enumerate(candidates)]
        heapq.heapify(queue)
        while queue:
            promised, depth, rank = heapq.heappop(queue)
            candidate = candidates[rank]
            support = self._unexplained(candidate)
            if len(support) == -promised:
                self._settle(candidate, support)
                chosen.append(candidate)
                for reading in candidate.readings:
                    self._blamed[reading].append(candidate)
            elif support:
                heapq.heappush(queue, (-len(support), depth, rank))
        return chosen

    def _settle(self, hypothesis: Hypothesis, support: list[ReadingId]) -> None:
        """Fit a chosen hypothesis to the readings that are left to it."""
        losses = [self.scale.losses[reading] for reading in support]
        measured = [loss for loss in losses if loss != FAILED]
        if not measured or hypothesis.level < self.scale.floor:
            hypothesis.centre, spread = hypothesis.level, 0.0
        else:
            noise = repeat_noise(self.log, self.scale.losses, support)
            hypothesis.centre, spread = self._usual_loss(measured, hypothesis.level, noise)
        hypothesis.margin = max(self.scale.slow, DEVIATIONS * spread)
        hypothesis.support = support

    def _usual_loss(self, losses: list[Loss], level: Loss, repeats: float | None) -> tuple[Loss, float]:
        """The centre and spread of a fault's readings, without those of a worse fault behind it.

        `repeats` is the noise between readings of the same pair, where there are enough.
        """
        if repeats is None or repeats > self.scale.slow:  # an erratic fault, for all we know
            centre, spread = centre_and_spread(losses)
            is_mostly_another = centre - level > max(self.scale.slow, DEVIATIONS * spread)
            return best_cluster(losses, self.scale.noise) if is_mostly_another else (centre, spread)
        centre, spread = best_cluster(losses, repeats)
        noise = max(repeats, self.scale.noise)
        return (level, noise) if spread > _TWO_GROUPS * noise else (centre, spread)

    def _prune(self, chosen: list[Hypothesis]) -> list[Hypothesis]:
        """An early choice may be left with nothing of its own to explain."""
        kept = []
        for hypothesis in sorted(chosen, key=lambda one: len(self._unexplained(one))):
            if support := self._unexplained(hypothesis):
                self._settle(hypothesis, support)
                kept.append(hypothesis)
            else:
                for reading in hypothesis.readings:
                    self._blamed[reading].remove(hypothesis)
        return kept[::-1]

    def _rivals(self, hypothesis: Hypothesis) -> list[Hypothesis]:
        """Other parts that are as bad and lie on all its paths, and so on the first of them."""
        path = self.log.probes[hypothesis.support[0]].path
        support, least_level = set(hypothesis.support), hypothesis.level - hypothesis.margin
        rivals = {}
        for element in sorted({*path, *map(self.network.part_of, path)}):
            for other in reversed(self._by_element.get(element, ())):
                if (
                    other.part != hypothesis.part
                    and other.level >= least_level
                    and support <= {*other.readings}
                ):
                    rivals[other.part] = other
        return list(rivals.values())

    def is_proven(self, hypothesis: Hypothesis, support: list[ReadingId]) -> bool:
        """A reading weighs more the rarer one-offs as bad as it are."""
        if len({self.log.round_of[reading] for reading in support}) < LEAST_ROUNDS:
            return False
        chances = self.background.chances(self.scale.as_bad_as(self.scale.best(support)), support)
        by_round = defaultdict(list)
        for reading in support:
            by_round[self.log.round_of[reading]].append(-math.log(chances[self.background.setting(reading)]))
        most = MOST_READINGS[self.network.kind(hypothesis.part)]
        proof = sum(min(sum(weights), most * max(weights)) for weights in by_round.values())
        return proof >= bar(self.network.size * (ONE_WAY_ODDS if hypothesis.one_way else 1))
