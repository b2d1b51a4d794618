"""What the probes proved sound, why they could not reach the rest, and what they could have missed.

A part is sound if a probe crossed it at its full rate and crossed no fault. Every other part that a job on
these hosts could use is a gap, unless it is already named as a culprit or a suspect.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Set as AbstractSet

from fabricheck.locate.evidence import AdapterSpeed, Gap, GapCause, Part, PartKind, Routing
from fabricheck.locate.search.assessment import Assessment
from fabricheck.locate.search.model import BAD_SHARES
from fabricheck.locate.search.network import Element, endpoint_of, receiving, sending
from fabricheck.locate.search.pools import foreign_leaves
from fabricheck.locate.search.probes import ReadingId
from fabricheck.locate.search.scale import share_left

_MISS_CHANCE = 0.1  # a fault "would have shown" if it shows nine times in ten
_LEAST_WATCHED_ONE_IN = 20  # the claim holds for all but so few of the parts


class Coverage:
    def __init__(self, state: Assessment, named: AbstractSet[Element], routing: Routing, *, unfinished: bool):
        """`named` parts are neither sound nor gaps."""
        self.state, self._routing, self._unfinished = state, routing, unfinished
        self.network, self.log = network, _ = state.network, state.log
        self._uncleared = {self._as_listed(part) for part in state.uncleared}
        sound, in_reach = self._sound_parts(), self._in_reach()
        self._cleared: list[Element] = []
        missed: dict[GapCause, list[Part]] = {}
        for part in network.parts():
            is_adapter = network.is_adapter(part)
            if part in named or (is_adapter and not network.endpoints[endpoint_of(part)].device):
                continue
            if part in sound:
                self._cleared.append(part)
            elif part in in_reach and not (is_adapter and network.owner(part) in named):
                missed.setdefault(self._cause(part), []).append(network.describe(part))
        self.gaps = tuple(Gap(cause, tuple(parts)) for cause, parts in missed.items())
        self.cleared: dict[PartKind, int] = dict(Counter(map(network.kind, self._cleared)))

    def least_intermittent(self) -> dict[PartKind, float]:
        """For each kind of wire, the share of the rounds in which one must be bad for that to show."""
        if self.state.quick or (self.state.crowded and self.state.busy):  # there, only failures stand out
            return {}
        network, watched = self.network, self.state.watched
        rounds: dict[PartKind, list[int]] = {}
        for part in self._cleared:
            if network.is_link(part) or (network.is_host(part) and "adapter" not in self.cleared):
                rounds.setdefault(network.kind(part), []).append(
                    max(watched[one] for one in network.links_of(part))
                )
        least = {kind: sorted(own)[len(own) // _LEAST_WATCHED_ONE_IN] for kind, own in rounds.items()}
        return {kind: max(1 - _MISS_CHANCE ** (1 / n), min(BAD_SHARES)) for kind, n in least.items() if n}

    def _as_listed(self, part: Element) -> Element:
        """A host that is probed as a whole stands for its adapter."""
        network = self.network
        is_whole = network.is_adapter(part) and not network.endpoints[endpoint_of(part)].device
        return network.owner(part) if is_whole else part

    def _sound_parts(self) -> set[Element]:
        state, network, log = self.state, self.network, self.log
        if not state.scale.typical_gb_s:
            return set()
        spoilt = state.explanation.excused.union(*(fault.readings for fault in state.explanation.faults))
        elements = {
            element
            for element, readings in log.through.items()
            if any(one not in spoilt and network.strains(log.probes[one].gbit_s, element) for one in readings)
        }
        for pool, readings in log.across.items():  # a blind probe proves a part that it cannot avoid
            if len(pool.parts) == 1 and self._ran_well(readings):
                elements.update(pool.parts)
        sound = set(map(network.part_of, elements)) - self._uncleared
        if state.busy:  # it may as well be slow by itself, now and then
            bad = (*state.loaded, *(one for one in state.explanation.slow if not log.speeds[one]))
            crossed = {element for reading in bad for element in log.probes[reading].path}
            sound -= {network.part_of(element) for element in crossed if network.is_cable(element)}
        if self._routing == "ignored" and state.atlas.forwarding:
            sound -= {part for part in sound if network.is_cable(part)}
        return sound

    def _ran_well(self, readings: list[ReadingId]) -> bool:
        return self.state.scale.best(readings) <= self.state.scale.slow

    def _in_reach(self) -> set[Element]:
        """A job on these hosts cannot cross the leaves of other hosts, so those are not missed."""
        network, island = self.network, self.state.atlas.pools.island
        others, islands = foreign_leaves(network), {island[leaf] for leaf in network.members}
        switches = {node for node in network.trunks if node not in others and island[node] in islands}
        cables = [
            link for link in network.cable_links if {network.head[link], network.tail[link]} <= switches
        ]
        return {*network.adapter_links, *network.host_name, *switches, *cables}

    def _cause(self, part: Element) -> GapCause:
        state, network, forwarding = self.state, self.network, self.state.atlas.forwarding
        links = network.links_of(part)
        readings = self.log.readings_of(links)
        if (
            self._routing == "ignored"
            and network.kind(part) in ("cable", "switch")
            and part not in network.members
        ):
            return "pooled"
        if part in self._uncleared:
            return "unsteady"
        if not state.loaded.isdisjoint(readings) or (state.busy and self._ran_well(readings)):
            return "busy"
        if readings := state.explanation.readings_of(links):
            return "lower-rate" if self._ran_well(readings) else "hidden"
        if network.kind(part) in ("host", "adapter"):
            return "out-of-rounds" if self._unfinished else "no-partner"
        if not forwarding:
            return "no-routes"
        routed = any(forwarding.carried.get(link) for link in links)
        return "out-of-rounds" if routed and self._unfinished and not state.planes.cut else "unrouted"


def adapter_speeds(state: Assessment) -> tuple[AdapterSpeed, ...]:
    log, losses = state.log, state.scale.losses
    speeds = []
    for index, end in enumerate(state.network.endpoints):
        ways = [log.through[link] for link in (sending(index), receiving(index)) if link in log.through]
        best_each_way = [min(readings, key=losses.__getitem__) for readings in ways]
        if best_each_way:
            slower = max(best_each_way, key=losses.__getitem__)
            speeds.append(AdapterSpeed(end.host, end.device, log.speeds[slower], share_left(losses[slower])))
    return tuple(speeds)
