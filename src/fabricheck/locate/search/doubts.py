"""The parts that are not proven bad, but whose bad readings may keep them from being called sound."""

from __future__ import annotations

import math
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from functools import cached_property

from fabricheck.locate.search import traffic
from fabricheck.locate.search.explanation import Explanation
from fabricheck.locate.search.intermittent import Flapper
from fabricheck.locate.search.model import IN_DOUBT, SMALL_CLUSTER, Proof, worth_clearing
from fabricheck.locate.search.network import Element, sending
from fabricheck.locate.search.probes import ReadingId
from fabricheck.locate.search.steadiness import Steadiness

# On a crowded fabric every adapter has bad readings and few chances to run well, so that by the plain rule a
# third of the healthy ones would be in doubt.
_ALLOWED_IF_CROWDED: Proof = 1


@dataclass(frozen=True)
class Doubts:
    proofs: dict[Element, Proof]  # of a fault that comes and goes
    rounds: int  # so far, without the overtime of the watch

    @property
    def to_clear(self) -> list[Element]:
        """The parts that are worth more rounds, the most doubted first."""
        least = worth_clearing(self.rounds)
        parts = (part for part, proof in self.proofs.items() if proof > least)
        return sorted(parts, key=lambda part: -self.proofs[part])

    @cached_property
    def uncleared(self) -> set[Element]:
        return {part for part, proof in self.proofs.items() if proof > IN_DOUBT}


def find_doubts(
    explanation: Explanation,
    flappers: Sequence[Flapper],
    left_out: AbstractSet[ReadingId],
    *,
    busy: bool,
    crowded: bool,
    overtime: int,
) -> Doubts:
    """With no topology only steadiness counts, since paths may have spoilt what a flapper is judged by."""
    network, log = explanation.network, explanation.log
    is_small = len(network.hosts) <= SMALL_CLUSTER  # too few pairs to show what is usual for one
    proofs = {
        part: flapper.promise
        for flapper in flappers
        if not flapper.confirmed and (network.fabric or is_small)
        for part in (flapper.part, *flapper.rivals)
        if not (busy and traffic.is_between_leaves(network, part))
    }
    if is_small:
        return Doubts(proofs, log.rounds - overtime)
    proven = [element for fault in explanation.faults if fault.confirmed for element in fault.elements]
    proven += [element for one in flappers if one.confirmed for element in network.elements_of(one.part)]
    most = traffic.thin_flows(network) if crowded else 0
    thin_rounds = {number for number, readings in log.in_round.items() if len(readings) <= most}
    steadiness = Steadiness(explanation, {*left_out, *log.readings_of(proven)}, thin_rounds)
    for end in steadiness.unsteady():
        doubt = steadiness.own_doubt(end) - (_ALLOWED_IF_CROWDED if crowded else 0)
        proofs[sending(end)] = max(doubt, proofs.get(sending(end), -math.inf))
    return Doubts(proofs, log.rounds - overtime)
