"""The locator's loop: probe, explain, and choose the next round from what is still in doubt."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from fabricheck.locate.evidence import LocateEvidence, Routing
from fabricheck.locate.search import traffic
from fabricheck.locate.search.assessment import Assessment
from fabricheck.locate.search.atlas import Atlas
from fabricheck.locate.search.conclusion import Conclusion
from fabricheck.locate.search.model import LEAST_ROUNDS, MOST_ROUNDS, USUAL_ROUNDS
from fabricheck.locate.search.network import Element, Endpoint
from fabricheck.locate.search.planner import TABLES_ROUND, Planner, first_round
from fabricheck.locate.search.probes import Log
from fabricheck.locate.search.tables import routing_shown
from fabricheck.model.criteria import Criteria

Pair = tuple[Endpoint, Endpoint]
Prober = Callable[[int, Sequence[Pair]], list[float | None]]  # round and pairs to GB/s, None for a failure

LEAST_SLOWDOWN = 0.12  # healthy pairs differ by a few percent, and this is well clear of that

_ROUNDS_TO_TRUST_BUSY = 4  # after these, a fabric that looked busy stays so
_ROUNDS_FOR_DOUBTED_TABLES = 6  # enough for a lasting fault to show that it follows them


class Locator:
    """A `quick` search looks for lasting faults only. With no `max_rounds`, a suspect earns more of them."""

    def __init__(
        self,
        atlas: Atlas,
        *,
        least_slowdown: float = LEAST_SLOWDOWN,
        max_rounds: int | None = None,
        quick: bool = False,
    ) -> None:
        self.atlas, self.least_slowdown, self.quick = atlas, least_slowdown, quick
        self._max_rounds = max_rounds
        self.log = Log()
        self._routing: Routing = "followed" if atlas.pinned else "untested"
        self._planned = first_round(atlas)
        self._state = Assessment(atlas, self.log, least_slowdown, quick=quick)

    @property
    def pairs(self) -> list[Pair]:
        """Those of the next round; none once the search is over."""
        ends = self.atlas.network.endpoints
        probes = self._planned if self.log.rounds < self._last_round() else []
        return [(ends[probe.src], ends[probe.dst]) for probe in probes]

    @property
    def ports(self) -> list[int | None]:
        """The source port that pins the path of each of `pairs`; None where there is no such choice."""
        pinned = self.atlas.pinned
        return [pinned.port(*probe.pair, probe.path) if pinned else None for probe in self._planned]

    def record(self, speeds: list[float | None]) -> None:
        """Take the results of `pairs`, in their order."""
        busy = (
            self._state.busy and self.log.rounds >= _ROUNDS_TO_TRUST_BUSY and bool(self.atlas.network.fabric)
        )
        self.log.add_round(self._planned, speeds)
        self._assess(busy=busy)
        if self.atlas.tables and self.log.rounds >= TABLES_ROUND:
            if self.log.rounds == TABLES_ROUND:
                self._routing = routing_shown(self.atlas.network, self.log, self._state.scale)
            if self._tables_mislead():
                self._drop_tables()
        hopeless = self.log.rounds >= LEAST_ROUNDS and not any(self.log.speeds)
        self._planned = [] if hopeless else Planner(self._state).next_round()

    def run(self, prober: Prober) -> None:
        while pairs := self.pairs:
            self.record(prober(self.log.rounds + 1, pairs))

    def evidence(
        self, port_errors: Mapping[Element, str] | None = None, criteria: Criteria | None = None
    ) -> LocateEvidence:
        """What is known now. `port_errors` gives the error counters of the parts that have some."""
        conclusion = Conclusion(self._state, port_errors or {}, self._routing, unfinished=bool(self._planned))
        return conclusion.evidence(criteria or Criteria())

    def _last_round(self) -> int:
        if self._max_rounds:
            return self._max_rounds
        is_late = self.log.rounds >= USUAL_ROUNDS and not self.quick
        return MOST_ROUNDS if is_late and self._state.has_a_suspect else USUAL_ROUNDS + self._state.overtime

    def _assess(self, *, busy: bool) -> None:
        self._state = Assessment(self.atlas, self.log, self.least_slowdown, quick=self.quick, busy=busy)

    def _tables_mislead(self) -> bool:
        """Tables that flows were not seen to follow are kept only while the faults that show fit them.

        Probes too weak to fill a cable, or that did not run at once, fail the test even with fixed routes.
        """
        if self._routing == "followed":
            return False
        state, explanation = self._state, self._state.explanation
        faults = traffic.core_faults(explanation)
        if state.busy or traffic.spoils_a_whole_leaf(explanation, faults):
            return True
        if self._routing == "untested":
            return False
        if any(flapper.likely for flapper in traffic.core_flappers(explanation, state.flappers)):
            return True
        # A fault that showed late, and has shown again since, gets the rounds that its proof needs.
        is_showing = any(len({self.log.round_of[one] for one in fault.support}) > 1 for fault in faults)
        if self.log.rounds >= _ROUNDS_FOR_DOUBTED_TABLES + (LEAST_ROUNDS - 1 if is_showing else 0):
            return not any(fault.confirmed for fault in faults)
        return not faults and self._has_crossed_every_cable()

    def _has_crossed_every_cable(self) -> bool:
        """Until then, a fault that would show the tables to be right may lie ahead."""
        assert self.atlas.tables
        network, crossed = self.atlas.network, self.log.through
        carried = (link for link, receivers in self.atlas.tables.carried.items() if receivers)
        return all(any(one in crossed for one in network.links_of(link)) for link in carried)

    def _drop_tables(self) -> None:
        old, self.log, self.atlas = self.log, Log(), Atlas(self.atlas.network)
        for readings in old.in_round.values():
            probes = [
                self.atlas.probe(*one.pair)._replace(staged=one.staged)
                for one in old.probes[readings.start : readings.stop]
            ]
            self.log.add_round(probes, [old.speeds[reading] for reading in readings])
        self._assess(busy=False)
