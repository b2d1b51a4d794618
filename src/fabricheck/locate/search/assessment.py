"""All that the readings so far say, by the model in `model.py`: first what is no fault, then the faults."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from fabricheck.locate.search import traffic
from fabricheck.locate.search.atlas import Atlas
from fabricheck.locate.search.capacity import Capacity, Shortfall
from fabricheck.locate.search.doubts import Doubts, find_doubts
from fabricheck.locate.search.explanation import Explanation, Hypothesis
from fabricheck.locate.search.intermittent import Flapper, Intermittence
from fabricheck.locate.search.model import MOST_ROUNDS, ROUNDS_LOST_TO_CROWDING, WORTH_MORE_ROUNDS, bar
from fabricheck.locate.search.network import Element, is_sending
from fabricheck.locate.search.pooled import find_pool_faults
from fabricheck.locate.search.probes import Log, Probe, ReadingId
from fabricheck.locate.search.rails import Planes
from fabricheck.locate.search.scale import FAILED, measure
from fabricheck.locate.search.sharing import may_have_shared
from fabricheck.locate.search.strays import Strays

# With no topology, an adapter that is slow only in receiving may be sound: routes go by the receiver, so all
# its traffic from other leaves comes down one cable. Of this many partners, one is likely to be on its leaf.
_PARTNERS_FOR_RECEIVING = 10
_LOADED_RECEIVERS = 3  # so many such adapters are likelier to hang behind cables that other jobs load


class Assessment:
    def __init__(self, atlas: Atlas, log: Log, least_slowdown: float, *, quick: bool, busy: bool = False):
        """A `quick` one looks for lasting faults only. A fabric may be known to be `busy` already."""
        self.atlas, self.network, self.log, self.quick = atlas, atlas.network, log, quick
        self.planes = Planes(atlas, log)
        self.scale = scale = measure(self.network, log, least_slowdown)
        self._void = {*log.staged, *self.planes.cut}
        slowed = [one for one, loss in enumerate(scale.losses) if scale.slow < loss < FAILED]
        between = [one for one in slowed if log.probes[one].is_routed or log.probes[one].pools]
        self._shared = {one for one in between if may_have_shared(log, scale, one)} - self._void
        self.busy = busy  # other traffic crosses the fabric
        self.crowded = False  # with no topology, our own flows get in each other's way
        self.loaded: set[ReadingId] = set()  # readings that other traffic may have slowed
        if not busy:
            self._explain()
            self.busy = self._looks_busy()
        if self.busy:
            receiving = (one for fault in self._slow_only_in_receiving() for one in fault.readings)
            self.loaded = {*between, *receiving} - self._void
            self._explain()

    def _explain(self) -> None:
        excused = self._void | self._shared | self.loaded
        self.explanation = explanation = Explanation(self.network, self.log, self.scale, excused)
        self.crowded = not self.network.fabric and traffic.is_crowded(explanation)
        for fault in explanation.faults:
            if fault.confirmed and (self._may_be_its_last_cable(fault) or self._leans_on_crowds(fault)):
                fault.confirmed = False
        self.flappers = self._flappers()
        spoilt = {
            one for flapper in self.flappers if flapper.proof > WORTH_MORE_ROUNDS for one in flapper.bad
        }
        doubted = [fault for fault in explanation.faults if self._leans_on_flappers(fault)]
        if doubted:
            for fault in doubted:
                fault.confirmed = False
            self.flappers = self._flappers()
        parts = (flapper.part for flapper in self.flappers if flapper.confirmed)
        proven = set(self.log.readings_of(one for part in parts for one in self.network.elements_of(part)))
        self.faults = [fault for fault in explanation.faults if not self._is_flapping(fault, proven)]
        self.strays = Strays(
            explanation, {*explanation.slow, *self._shared_between_sound_ends()} - self.loaded - proven
        )
        self.pool_faults = find_pool_faults(
            explanation, self.strays.readings, excused | spoilt | self._pooled_with_suspects()
        )
        self._located = {pool for fault in self.pool_faults if fault.confirmed for pool in fault.pools}

    @cached_property
    def masked(self) -> set[Element]:
        """With no topology: parts that were bad far too often, but only where other traffic may have been.

        If the fabric is crowded too, some healthy adapters never find a partner with a quiet path.
        """
        if self.network.fabric or not self.busy:
            return set()
        parts = {one.part for one in self.flappers if not one.likely and one.proof >= bar(self.network.size)}
        if self.crowded and self.log.rounds >= MOST_ROUNDS:
            slow = (fault for fault in self.faults if not fault.confirmed and fault.level != FAILED)
            parts.update(rival.part for fault in slow for rival in fault.with_rivals)
        return parts

    @cached_property
    def doubts(self) -> Doubts:
        if self.quick or self.scale.is_coarse:
            return Doubts({}, self.log.rounds)
        located = (one for pool in self._located for one in self.log.across[pool])
        return find_doubts(
            self.explanation,
            self.flappers,
            {*self._void, *located},
            busy=self.busy,
            crowded=self.crowded,
            overtime=self.overtime,
        )

    @cached_property
    def capacity(self) -> Capacity:
        behind = (one for fault in self.explanation.faults for one in fault.readings)
        return Capacity(self.atlas, self.log, self.scale, set(behind))

    @cached_property
    def shortfalls(self) -> list[Shortfall]:
        """Of the pools that have no plainer fault."""
        if self.quick or self.busy:
            return []
        return [one for one in self.capacity.shortfalls if one.pools[0] not in self._located]

    @cached_property
    def watched(self) -> Counter[Element]:
        """For each link, the readings in which a fault that comes and goes would have been laid to it."""
        log, explanation, losses = self.log, self.explanation, self.scale.losses
        unclear = explanation.excused.union(*(fault.readings for fault in self.faults))
        if self.crowded:
            unclear.update(one for one in explanation.slow if losses[one] != FAILED)
        if self.busy:
            unclear.update(one for one, probe in enumerate(log.probes) if probe.is_routed)
        for readings in log.across.values():
            unclear.update(readings)
        links = ((link, readings) for link, readings in log.through.items() if self.network.is_link(link))
        return Counter(
            {link: len(readings) - len(unclear.intersection(readings)) for link, readings in links}
        )

    @property
    def uncleared(self) -> set[Element]:
        """The parts whose bad readings keep them from being called sound, whether or not they are blamed."""
        return self.masked | self.doubts.uncleared

    @property
    def overtime(self) -> int:
        """The rounds by which the watch is longer. Under other traffic too, they would show nothing."""
        return ROUNDS_LOST_TO_CROWDING if self.crowded and not self.busy and not self.quick else 0

    @property
    def has_a_lasting_suspect(self) -> bool:
        return any(not fault.confirmed for fault in self.faults)

    @property
    def has_a_suspect(self) -> bool:
        """Whether some part is neither proven bad nor cleared."""
        return (
            self.has_a_lasting_suspect
            or any(
                one.promise > WORTH_MORE_ROUNDS and (one.rivals or not one.confirmed) for one in self.flappers
            )
            or any(fault.likely and not fault.confirmed for fault in self.pool_faults)
            or any(len(pair.conclusive) > 1 and not pair.confirmed for pair in self.strays.pairs)
            or bool(self.doubts.to_clear)
        )

    def is_located(self, probe: Probe) -> bool:
        """Whether it may have crossed a known fault of a pool, so that a bad reading is no news."""
        return not self._located.isdisjoint(probe.pools)

    def _flappers(self) -> list[Flapper]:
        """Those parts that have never run well are left to the search for lasting faults."""
        thinning = self.crowded and not all(fault.confirmed for fault in self.explanation.faults)
        if self.quick or thinning:
            return []
        found = Intermittence(self.explanation, crowded=self.crowded, busy=self.busy).flappers
        return [one for one in found if self.scale.best(one.readings) < self.scale.clearly_bad]

    def _leans_on_flappers(self, fault: Hypothesis) -> bool:
        """Whether a lasting fault is proven only by probes that also crossed a part that may flap."""
        if not fault.confirmed or not self.flappers:
            return False
        network = self.network
        itself = (
            network.with_ends(fault.part) if network.is_link(fault.part) else network.links_of(fault.part)
        )
        flapping = {flapper.part for flapper in self.flappers} - {fault.part, *itself}
        paths = ((one, map(network.part_of, self.log.probes[one].path)) for one in fault.support)
        own = [reading for reading, path in paths if flapping.isdisjoint(path)]
        return len(own) < len(fault.support) and not self.explanation.is_proven(fault, own)

    def _leans_on_crowds(self, fault: Hypothesis) -> bool:
        """Whether a fault is proven only by slow readings of full rounds, where flows may have met."""
        if not self.crowded:
            return False
        log, most = self.log, traffic.thin_flows(self.network)
        own = [
            one
            for one in fault.support
            if not log.speeds[one] or len(log.in_round[log.round_of[one]]) <= most
        ]
        return not self.explanation.is_proven(fault, own)

    def _is_flapping(self, fault: Hypothesis, proven: set[ReadingId]) -> bool:
        return not fault.confirmed and proven.issuperset(fault.support)

    def _shared_between_sound_ends(self) -> Iterable[ReadingId]:
        cleared, probes = self.explanation.cleared, self.log.probes
        return (reading for reading in self._shared if cleared.issuperset(probes[reading].adapter_links))

    def _pooled_with_suspects(self) -> set[ReadingId]:
        """Readings between leaves whose own adapters, hosts or leaves are in doubt."""
        if not self.log.across:
            return set()
        parts = [flapper.part for flapper in self.flappers]
        elements = [one for part in parts for one in self.network.elements_of(part)]
        stray = set(self.strays.readings)
        behind = (one for fault in self.explanation.faults for one in fault.readings if one not in stray)
        return {*self.log.readings_of(elements), *behind}

    def _is_only_receiving(self, fault: Hypothesis) -> bool:
        [link, *_] = fault.elements
        blind = all(self.log.probes[reading].blind for reading in fault.support)
        return blind and fault.one_way and self.network.is_adapter(link) and not is_sending(link)

    def _may_be_its_last_cable(self, fault: Hypothesis) -> bool:
        if self.quick or self.network.fabric or not self._is_only_receiving(fault):
            return False
        return len(fault.readings) < min(_PARTNERS_FOR_RECEIVING, len(self.network.hosts) - 1)

    def _slow_only_in_receiving(self) -> list[Hypothesis]:
        if self.network.fabric:
            return []
        return [fault for fault in self.faults if fault.level != FAILED and self._is_only_receiving(fault)]

    def _looks_busy(self) -> bool:
        if self.atlas.forwarding:
            trains = bool(self.atlas.pinned) and self.scale.is_coarse
            return traffic.cables_are_busy(self.explanation, self.flappers, trains=trains)
        if self.network.fabric:
            return traffic.pools_are_busy(self.explanation, self.pool_faults)
        if sum(fault.confirmed for fault in self._slow_only_in_receiving()) >= _LOADED_RECEIVERS:
            return True
        return traffic.paths_are_busy(self.explanation, self.strays, self.flappers, crowded=self.crowded)
