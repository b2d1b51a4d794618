"""What to probe next.

The first round pairs neighbours. Each later one retests the suspects apart from each other, then repeats the
bad pairs that no part explains, then crosses the links that have no good reading yet. Unless the search is
quick, the adapters that are left watch for faults that come and go.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from fabricheck.locate.search import thinning
from fabricheck.locate.search.assessment import Assessment
from fabricheck.locate.search.atlas import Atlas
from fabricheck.locate.search.explanation import Hypothesis
from fabricheck.locate.search.model import SMALL_CLUSTER, USUAL_ROUNDS, WORTH_MORE_ROUNDS
from fabricheck.locate.search.network import Element, EndpointId, Link, opposite, receiving, sending
from fabricheck.locate.search.pathfinder import PATIENCE, SUSPECT, Pathfinder, links_to_test
from fabricheck.locate.search.probes import Log, Probe
from fabricheck.locate.search.rounds import Round
from fabricheck.locate.search.screening import (
    LAST_FOR_BLIND_PAIRS,
    across_the_ring,
    cross_rails,
    repeat_pairs,
    screening,
)
from fabricheck.locate.search.tables import stage_collisions
from fabricheck.locate.search.traffic import quiet_flows, thin_flows
from fabricheck.locate.search.watch import Watch

TABLES_ROUND = 3  # the round that tests whether flows follow the tables; the second has no room to spare
_RAILS_ROUND = 4  # and the one that tests whether rails reach each other, if no probe has shown it by then
_QUIET_ROUND = 3
_QUIET_EVERY = 3  # of the rounds on a crowded fabric, or suspects would fill them all and hide other jobs
_ACROSS_ROUND = 3
_ADAPTERS_TO_CROWD = 32  # with fewer, a round of controls alone is not thin
_LAST_FOR_DETAIL = 4  # work that only adds detail may start a round up to this; after that it rides along
_ROUNDS_TO_LAST = 5  # a proven fault is retested until it was bad so often, in case it only comes and goes
_MOST_CHANCES = 5  # readings of one direction of a host, clear of the faults

_LEAST_CONTROLS = 8  # healthy pairs in a round: enough to show that all of it was disturbed
_ONE_PAIR = 2  # flows
_PROBES_PER_CONTROL = 20
_WORST_LEVEL = 5  # a worse suspect costs more to cross, up to this loss, which leaves under 1% of the speed
_MANY_LINKS = 2000  # with more than this to cover, the search for each must be short
_RETESTED_IF_CROWDED = 0.75  # of the suspects, so that the same two flows do not meet in every round


def first_round(atlas: Atlas) -> list[Probe]:
    round_ = Round(atlas, 1)
    for members in atlas.neighbourhoods:
        round_.pair_up(members)
    finder = Pathfinder(round_, Log(), {}, set(atlas.network.adapter_links))
    for link in atlas.network.adapter_links:
        finder.place(link, clean=True)
    return round_.probes


class Planner:
    def __init__(self, state: Assessment) -> None:
        self.state, self.atlas, self.explanation = state, state.atlas, state.explanation
        self.network, self.log = state.network, state.log
        self.round = Round(self.atlas, self.log.rounds + 1, state.planes.joins)
        # Whether anything that is planned so far is worth a round.
        self.needed = state.scale.vague and self.round.number <= LAST_FOR_BLIND_PAIRS
        self._is_clearing = False  # whether it retests parts that are in doubt
        self._lasting = {
            element: SUSPECT * (1 + min(fault.level, _WORST_LEVEL))
            for fault in state.faults
            for hypothesis in fault.with_rivals
            for element in hypothesis.elements
        }
        flappers = (one for one in state.flappers if one.proof > WORTH_MORE_ROUNDS)
        flapping = (part for one in flappers for part in (one.part, *one.rivals))
        self.suspects = {one: SUSPECT for part in flapping for one in self.network.elements_of(part)}
        self.suspects.update(self._lasting)

    def next_round(self) -> list[Probe]:
        """Empty when no probe would add anything."""
        state, round_ = self.state, self.round
        if state.crowded and (ends := thinning.open_adapters(state)):
            thinning.keep_and_reshuffle(state, round_, ends)
            if round_.probes:
                return round_.probes
        if state.crowded:
            is_quiet = not state.busy and round_.number % _QUIET_EVERY == 0 and state.has_a_lasting_suspect
            round_.most_probes = (quiet_flows if is_quiet else thin_flows)(self.network) - _LEAST_CONTROLS
        self._test_the_fabric()
        self._separate_and_confirm(Pathfinder(round_, self.log, self.suspects, self.explanation.cleared))
        pairs = screening(state, round_, self._is_usable)
        if not pairs:
            self.needed |= repeat_pairs(state, round_)
        self._cover()
        for src, dst in pairs:
            probe = self.atlas.probe(src, dst)
            if round_.is_free(src, dst) and self._is_sound(probe.path):
                round_.add(probe, crowded=True)
                self.needed = True
        if self.round.number == _ACROSS_ROUND and not self.needed and not self._wants_quiet():
            self.needed = across_the_ring(round_)
        if self._wants_quiet():
            self.needed = True
        elif not state.quick:
            self._watch()
        if not self.needed and not self._give_second_chances():
            return []
        self._add_controls()
        return round_.probes

    def _wants_quiet(self) -> bool:
        """With no topology all flows so far may have shared links, so one thin round checks the standard."""
        network = self.network
        large = len(network.endpoints) >= _ADAPTERS_TO_CROWD and len(network.hosts) > SMALL_CLUSTER
        return large and not network.fabric and self.round.number == _QUIET_ROUND

    def _test_the_fabric(self) -> None:
        state, number = self.state, self.round.number
        if self.atlas.tables and number == TABLES_ROUND:
            self.needed |= stage_collisions(self.round, self.explanation.cleared - self.suspects.keys())
        if not state.quick and _RAILS_ROUND <= number <= USUAL_ROUNDS and state.planes.are_in_doubt:
            cross_rails(self.round, self._is_usable)

    def _watch(self) -> None:
        watch = Watch(self.state, self.round, self.suspects)
        retesting = self.needed
        self.needed |= watch.follow_flappers()
        self.needed |= watch.follow_pools()
        # Where flows get in each other's way, suspects get quiet rounds, or at least every other one.
        if not self.state.crowded or not (retesting or (self.needed and self.round.number % 2)):
            self._is_clearing = watch.clear_doubts()
            self.needed |= self._is_clearing
            self.needed |= watch.sweep()

    def _wires_first(self, hypotheses: Iterable[Hypothesis]) -> list[Hypothesis]:
        """Hosts and switches can wait, since they have links to spare."""
        return sorted(hypotheses, key=lambda hypothesis: not self.network.is_link(hypothesis.part))

    def _links(self, hypotheses: Iterable[Hypothesis]) -> list[Link]:
        """Those by which the hypotheses can be tested."""
        ordered = self._wires_first(hypotheses)
        return [link for one in ordered for link in links_to_test(self.round, one.part, one.elements)]

    def _separate_and_confirm(self, finder: Pathfinder) -> None:
        faults = self.state.faults
        # With no topology, only a partner on its own leaf can clear an adapter that busy cables frame.
        roaming = not self.network.fabric
        if self.state.crowded:
            open_faults = [fault for fault in faults if not fault.confirmed]
            faults = [fault for fault in faults if fault.confirmed]
            retested = math.ceil(_RETESTED_IF_CROWDED * len(open_faults))
            if sum(fault.one_way for fault in open_faults) > 1:  # two receivers may share their last cable
                retested = min(retested, len(open_faults) - 1)
            faults += self.round.random.sample(open_faults, retested)
        for fault in self._wires_first(faults):
            if not fault.confirmed:
                for link in self._links(fault.with_rivals):
                    self.needed |= finder.place(link, clean=True, roaming=roaming)
            elif fault.rivals:
                self._separate(finder, fault.with_rivals)
        for link in self._links(fault for fault in faults if not fault.confirmed):
            self.needed |= finder.place(link, clean=False)
        if not self.state.crowded:
            # A fault in one direction has the fewest readings, so it rides along even in a quick search.
            young = (
                one for one in faults if len({self.log.round_of[r] for r in one.support}) < _ROUNDS_TO_LAST
            )
            for link in self._links(one for one in young if one.one_way or not self.state.quick):
                finder.place(link, clean=True, roaming=roaming)
        floor = self.state.scale.floor
        slight = [one for one in self.explanation.hypotheses if one.excess < floor and not one.confirmed]
        for link in self._links(one for one in slight if self.network.is_link(one.part)):
            if finder.place(link, clean=True):
                self.needed |= self.round.number <= _LAST_FOR_DETAIL

    def _separate(self, finder: Pathfinder, tied: list[Hypothesis]) -> None:
        """A link that hangs on another suspect cannot be probed without it, and is left alone."""
        for hypothesis in tied:
            others = self._lasting.keys() - hypothesis.elements
            for link in self._links([hypothesis]):
                if others.isdisjoint(self.network.with_ends(link)):
                    self.needed |= finder.place(link, clean=True)

    def _open_links(self) -> list[Link]:
        """Those with no good reading. A suspect's own links need one reading, to show that all are slow."""
        network, cleared, seen = self.network, self.explanation.cleared, self.log.through
        tied = [rival for hypothesis in self.explanation.hypotheses for rival in hypothesis.with_rivals]
        suspected = {element for hypothesis in tied for element in hypothesis.elements}
        carried = self.atlas.forwarding.carried if self.atlas.forwarding else {}
        links = [*network.adapter_links, *(link for link, receivers in carried.items() if receivers)]
        links = [link for link in links if link not in cleared]
        if self.state.busy:  # a cable under load may never run well
            last = _LAST_FOR_DETAIL if network.fabric else USUAL_ROUNDS
            late = self.round.number > last
            links = [link for link in links if not late or self.state.loaded.isdisjoint(seen.get(link, ()))]
        return [link for link in links if link not in seen or suspected.isdisjoint(network.with_ends(link))]

    def _cover(self) -> None:
        """Cross the open links: clear of the suspects, or else behind one if they have no reading at all."""
        links = self._open_links()
        self.round.random.shuffle(links)
        cables = sorted(filter(self.network.is_cable, links), key=self._urgency)
        links = [*filter(self.network.is_adapter, links), *cables]
        finder = Pathfinder(self.round, self.log, self.suspects, set(links))
        patience = PATIENCE if len(links) > _MANY_LINKS else None
        for clean in (True, False):
            for link in links:
                wanted = clean or link not in self.log.through
                if wanted and finder.place(link, clean=clean, patience=patience):
                    self.needed |= self.round.number <= _LAST_FOR_DETAIL or not self._is_detail(link)

    def _give_second_chances(self) -> bool:
        """One fluke, or a bad partner, must not keep a sound host off the safe list."""
        network, scale, log = self.network, self.state.scale, self.log
        unlucky = []
        for link in network.adapter_links:
            readings = log.through.get(link, [])
            is_cleared = scale.best(readings) <= scale.floor or self.state.loaded.issuperset(readings)
            if not is_cleared and self._is_sound(network.with_ends(link)):
                chances = sum(self._is_sound(log.probes[reading].path) for reading in readings)
                if chances < _MOST_CHANCES:
                    unlucky.append(link)
        finder = Pathfinder(self.round, log, self.suspects, set(unlucky))
        for link in unlucky:
            finder.place(link, clean=True)
        return not self.round.busy.isdisjoint(unlucky)

    def _urgency(self, link: Link) -> tuple[bool, bool, int]:
        """Cables that never ran well go first. A leaf's cables come free with those above them."""
        network = self.network
        assert self.atlas.forwarding
        of_leaf = network.head[link] in network.members or network.tail[link] in network.members
        receivers = self.atlas.forwarding.carried[link].bit_count()
        return opposite(link) in self.explanation.cleared, of_leaf, receivers

    def _is_detail(self, link: Link) -> bool:
        """A cable that ran well the other way or at a lower rate, or that only a service host could reach."""
        network, scale = self.network, self.explanation.scale
        if not network.is_cable(link):
            return False
        just_placed = self.round.probes[-1]
        if any(network.endpoints[end].service for end in just_placed.pair):
            return True
        return scale.best(self.log.readings_of(network.links_of(link))) <= scale.slow

    def _is_sound(self, elements: Iterable[Element]) -> bool:
        return self._lasting.keys().isdisjoint(elements)

    def _is_usable(self, link: Link) -> bool:
        return link not in self.round.busy and self._is_sound((link, self.network.owner(link)))

    def _add_controls(self) -> None:
        """Healthy pairs beside the suspects show how far this round's readings can be trusted."""
        self.round.most_probes += _LEAST_CONTROLS
        idle = self.explanation.cleared - self.round.busy - self.suspects.keys()
        wanted = len(self.round.probes) + max(_LEAST_CONTROLS, len(self.round.probes) // _PROBES_PER_CONTROL)
        groups = self.round.random.sample(self.atlas.neighbourhoods, len(self.atlas.neighbourhoods))
        if self._is_clearing and self.state.crowded and not self.state.busy:
            groups, controls = self._out_of_the_way(groups)
            wanted = len(self.round.probes) + controls
        for done, members in enumerate(groups):
            if (room := wanted - len(self.round.probes)) <= 0:
                return
            if self.state.crowded:  # on one rail, they would get in the way of its suspects
                room = math.ceil(room / (len(groups) - done))
            free = [member for member in members if sending(member) in idle and receiving(member) in idle]
            start = self.round.random.randrange(max(1, len(free) - room))
            self.round.pair_up(free[start : start + max(room, 2)])

    def _out_of_the_way(self, rails: list[list[EndpointId]]) -> tuple[list[list[EndpointId]], int]:
        """The rails for controls, and how many flows. One that meets a retest renews the doubt about it."""
        flows = [sum(sending(member) in self.round.busy for member in rail) for rail in rails]
        if unused := [rail for rail, own in zip(rails, flows, strict=True) if not own]:
            return unused, max(_ONE_PAIR, _LEAST_CONTROLS * len(unused) // len(rails))
        return [rails[flows.index(min(flows))]], _ONE_PAIR
