"""Probes for faults that spoil only some readings: more of every part, and more still of each suspect."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

from fabricheck.locate.search import thinning
from fabricheck.locate.search.assessment import Assessment
from fabricheck.locate.search.intermittent import Flapper
from fabricheck.locate.search.model import (
    LEAST_ROUNDS,
    SMALL_CLUSTER,
    USUAL_ROUNDS,
    WATCHED_ROUNDS,
    worth_another_round,
)
from fabricheck.locate.search.network import Element, EndpointId, Link, endpoint_of, receiving, sending
from fabricheck.locate.search.pathfinder import (
    PATIENCE,
    Pathfinder,
    either_side,
    links_to_test,
    nearest_first,
)
from fabricheck.locate.search.pooled import PoolFault
from fabricheck.locate.search.rounds import Round, rotated
from fabricheck.locate.search.screening import UPLINKS_PER_FLOW, rings_of_leaves

# A small cluster is watched for less time, as its check should be short. Where a part may lose half its
# speed and pass, as over TCP, passing slowness is the processors' doing, and more rounds show little.
_SMALL_CLUSTER_ROUNDS = 8

_LAG = 2  # a few parts that are short of so many readings are not worth another round
_LEAST_CABLE_READINGS = 6  # each way, in a small cluster, whose leaves cannot cross all uplinks in a round
_LAST_BETWEEN_LEAVES = 10  # the round; flows over unknown cables do not watch their adapters
_LAST_ON_BUSY_CABLES = 5  # the round; after it, adapters are watched where other traffic cannot reach
_ROUNDS_TO_SEPARATE = 8  # suspects that were bad together so often will stay so
_NEIGHBOURS = 2  # with no topology, a suspect takes turns with so many partners
_CROWDED_ONE_IN = 32  # of the adapters may be retested at once where flows get in each other's way
_ROOM_BELOW_FAULT = 0.7  # so many flows, as a share of those that would share a link down to a fault's speed


class Watch:
    """Each method adds probes to the round, and says whether they are worth running it for."""

    def __init__(self, state: Assessment, round_: Round, suspects: Mapping[Element, float]) -> None:
        self.state, self.round, self.suspects = state, round_, suspects
        self.atlas, self.network, self.log = state.atlas, state.network, state.log
        self._rounds = WATCHED_ROUNDS
        if len(self.network.hosts) <= SMALL_CLUSTER:
            self._rounds = LEAST_ROUNDS if state.scale.is_coarse else _SMALL_CLUSTER_ROUNDS
        settled = [one for flapper in state.flappers if flapper.confirmed for one in self._parts(flapper)]
        faulty = [rival for fault in state.faults for rival in fault.with_rivals]
        self._avoided = {element for part in settled for element in self.network.elements_of(part)}
        self._avoided.update(element for hypothesis in faulty for element in hypothesis.elements)

    def follow_flappers(self) -> bool:
        flappers = list(filter(self._is_open, self.state.flappers))
        if self.state.crowded:
            self.round.random.shuffle(flappers)
            del flappers[1 + len(self.network.endpoints) // _CROWDED_ONE_IN :]
        flappers.sort(key=lambda one: not self.network.is_link(one.part))
        return self._retest(part for flapper in flappers for part in self._parts(flapper))

    def clear_doubts(self) -> bool:
        """Once the watch is over, more rounds for the parts that their bad readings keep from passing."""
        is_watching = self.round.number <= self._rounds + self.state.overtime
        if is_watching or not (parts := self.state.doubts.to_clear):
            return False
        if self.state.crowded:
            ends = [end for end in map(endpoint_of, parts) if self._is_clear(end)]
            return thinning.stay_or_move_on(self.state, self.round, ends, self._is_idle)
        return self._retest(parts)

    def _retest(self, parts: Iterable[Element]) -> bool:
        finder = Pathfinder(self.round, self.log, self.suspects, self.state.explanation.cleared)
        retested = False
        for part in parts:
            links = links_to_test(self.round, part, self.network.elements_of(part))
            for link in sorted(links, key=self.network.is_cable):  # a leaf is tested within itself first
                if not self.network.fabric:
                    self._with_a_neighbour(endpoint_of(link))
                if not finder.place(link, clean=True):
                    finder.place(link, clean=False)
                retested |= link in self.round.busy  # also by a probe that was planned earlier
        return retested

    def _parts(self, flapper: Flapper) -> list[Element]:
        return [flapper.part, *flapper.rivals]

    def _is_open(self, flapper: Flapper) -> bool:
        if flapper.confirmed:
            rounds = {self.log.round_of[reading] for reading in flapper.bad}
            twins = self.network.are_host_and_only_adapter(self._parts(flapper))
            most = (
                _ROUNDS_TO_SEPARATE if len(self.network.hosts) <= SMALL_CLUSTER else 2 * _ROUNDS_TO_SEPARATE
            )
            return bool(flapper.rivals) and not twins and len(rounds) < most
        last = USUAL_ROUNDS if self._rounds == WATCHED_ROUNDS else self._rounds
        return self.round.number <= last or flapper.promise > worth_another_round(self.log.rounds)

    def _with_a_neighbour(self, end: EndpointId) -> None:
        """Those with which it ran well most often, or else the nearest by name.

        Its fault must show with each, so the one goes first with which it has shown less.
        """
        log, scale = self.log, self.state.scale
        known, bad = Counter[EndpointId](), Counter[EndpointId]()
        for reading in log.readings_of([sending(end), receiving(end)]):
            (known if scale.losses[reading] <= scale.slow else bad).update(log.probes[reading].pair)
        rail = self.atlas.rails[self.atlas.rail_key(end)]
        tried = [other for other, _ in known.most_common()] if self.state.crowded else []
        others = dict.fromkeys([*tried, *islice(nearest_first(rail, end), PATIENCE)])
        sound = [other for other in others if other != end and self._is_clear(other)]
        if (
            self.state.busy and not self.state.crowded
        ):  # of two neighbours in doubt, each needs another witness
            doubted = self.state.doubts.uncleared
            sound = [other for other in sound if sending(other) not in doubted] or sound
        partners = sound[:_NEIGHBOURS] if self.state.crowded else either_side(sound, end)
        for other in sorted(rotated(partners, self.round.number), key=bad.__getitem__):
            if self.round.is_free(end, other) and self.round.is_free(other, end):
                self.round.offer(end, other)
                self.round.offer(other, end)

    def _is_clear(self, end: EndpointId) -> bool:
        own = sending(end), receiving(end), self.network.host_of[end], self.network.leaf_of[end]
        return self._avoided.isdisjoint(own)

    def follow_pools(self) -> bool:
        """As many flows between leaves as can run without sharing links down to a suspected fault's speed."""
        if not (faults := list(filter(self._is_open_pool, self.state.pool_faults))):
            return False
        self._between_leaves(math.floor(_ROOM_BELOW_FAULT * math.exp(min(fault.level for fault in faults))))
        return any(probe.pools for probe in self.round.probes)

    def _is_open_pool(self, fault: PoolFault) -> bool:
        if fault.confirmed:
            return len(fault.pools) > 1 and self.round.number <= self._rounds
        return self.round.number <= USUAL_ROUNDS or fault.likely

    def sweep(self) -> bool:
        """Cross as many cables as the round has room for, and pair the other adapters within their leaves."""
        number, watched = self.round.number, self.state.watched
        if number > USUAL_ROUNDS + self.state.overtime:
            return False
        first = len(self.round.probes)
        if self.state.crowded:
            ends = [end for end in range(len(self.network.endpoints)) if self._is_clear(end)]
            thinning.keep_and_reshuffle(self.state, self.round, ends)
        else:
            if not self.atlas.forwarding and number <= min(self._rounds, _LAST_BETWEEN_LEAVES):
                self._between_leaves(0)
            elif self.atlas.forwarding and (not self.state.busy or number <= _LAST_ON_BUSY_CABLES):
                self._over_cables()
            self._within_leaves()
        added = self.round.probes[first:]
        if number <= self._rounds + self.state.overtime:
            return bool(added)
        for_a_cable = WATCHED_ROUNDS if self._rounds == WATCHED_ROUNDS else _LEAST_CABLE_READINGS
        for probe in added:
            if not probe.pools and any(watched[link] < self._rounds - _LAG for link in probe.adapter_links):
                return True
            if any(watched[link] < for_a_cable for link in probe.path if self.network.is_cable(link)):
                return True
        return False

    def _over_cables(self) -> None:
        assert self.atlas.forwarding
        network, watched = self.network, self.state.watched
        links = [link for link, receivers in self.atlas.forwarding.carried.items() if receivers]
        links = [link for link in links if self._avoided.isdisjoint(network.with_ends(link))]
        links = list(filter(self._is_due, links))
        self.round.random.shuffle(links)
        links.sort(key=lambda link: (watched[link], network.tail[link] not in network.members))
        avoided = {element: self.suspects[element] for element in self._avoided}
        finder = Pathfinder(self.round, self.log, avoided, set(links))
        for link in links:
            finder.place(link, clean=True, patience=PATIENCE)

    def _between_leaves(self, least_flows: int) -> None:
        """A few flows from each leaf, to all the others in turn. Few flows cannot slow each other much."""
        network, watched = self.network, self.state.watched
        for ring in rings_of_leaves(self.atlas):
            ends = []
            for leaf in ring:
                uplinks = len(self.atlas.pools.uplinks(leaf).parts)
                free = [end for end in network.members[leaf] if self._is_idle(end)]
                self.round.random.shuffle(free)
                free.sort(key=lambda end: -watched[sending(end)])
                few = min(max(uplinks // UPLINKS_PER_FLOW, 1), max(len(free) // UPLINKS_PER_FLOW, 1))
                ends.append(free[: max(few, min(least_flows, uplinks))])
            for turn in range(max(map(len, ends))):
                own = [flows[turn] for flows in ends if turn < len(flows)]
                steps = 1 + (self.round.number + turn) % max(len(own) - 1, 1)
                for src, dst in zip(own, rotated(own, steps), strict=True):
                    self.round.offer(src, dst, crowded=True)

    def _is_due(self, link: Link) -> bool:
        # The first rounds crossed no cables, so those use the last ones to catch up.
        enough = self._rounds if self.network.is_cable(link) else self._rounds - 1
        return self.round.number <= self._rounds or self.state.watched[link] < enough

    def _is_idle(self, end: EndpointId) -> bool:
        busy = self.round.busy
        return sending(end) not in busy and receiving(end) not in busy and self._is_clear(end)

    def _within_leaves(self) -> None:
        """With no topology, neighbours by name are likeliest to share a leaf, so they take turns."""
        never_well = {pair.probe.pair for pair in self.state.strays.pairs}
        for members in self.atlas.neighbourhoods:
            idle = list(filter(self._is_idle, members))
            due = [end for end in idle if self._is_due(sending(end)) or self._is_due(receiving(end))]
            if not due:
                continue
            if self.network.fabric and self.network.has_ports:
                hosts = list(dict.fromkeys(self.network.host_of[end] for end in idle))
                place = dict(zip(hosts, self.round.random.sample(hosts, len(hosts)), strict=True))
                idle.sort(key=lambda end: place[self.network.host_of[end]])
            else:
                idle = rotated(idle, self.round.number % 2)
            self.round.pair_up(idle, but=never_well)
            self._pair_halves(members)

    def _pair_halves(self, members: list[EndpointId]) -> None:
        """Adapters that only send or only receive so far."""
        if not self.atlas.forwarding:
            return
        clear = [end for end in members if self._is_clear(end)]
        receivers = [end for end in clear if self._is_unused(receiving(end))]
        for src in (end for end in clear if self._is_unused(sending(end))):
            dst = next((dst for dst in receivers if self.round.offer(src, dst)), None)
            if dst is not None:
                receivers.remove(dst)

    def _is_unused(self, link: Link) -> bool:
        return link not in self.round.busy
