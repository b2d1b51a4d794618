"""Finding a probe that crosses a given link, and as little else that could spoil its reading.

Each element of a path has a cost, and the cheapest of the first few free probes is taken. An adapter's
partner is sought nearby. For a cable, the tables are followed down to a receiver and back up to a sender.
"""

from __future__ import annotations

import heapq
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from itertools import islice

from fabricheck.locate.search.network import (
    NOWHERE,
    Element,
    EndpointId,
    Link,
    endpoint_of,
    is_sending,
    opposite,
    receiving,
    sending,
)
from fabricheck.locate.search.pinned import Route
from fabricheck.locate.search.probes import Log, Probe
from fabricheck.locate.search.rounds import Round, rotated
from fabricheck.locate.search.routing import Feeder, members_from

SUSPECT = 100.0  # the least that crossing a suspect costs; all other costs of a path stay below it
_OTHER_LINK = 1.0  # the cost of a link that is neither suspected nor preferred
_BLIND = 0.75  # a known path is better than an unknown one
_REPEAT = 0.5  # for each earlier reading of the pair: a new partner tells a bad adapter from a bad pair
_SAME_CABLES = 3.0  # for each earlier reading of a pinned flow's first and last cable together

# How many probes are compared. Where all cross some suspect, the choice matters most.
_HURRIED_CHOICES = 2
_CLEAN_CHOICES = 6
_UNCLEAN_CHOICES = 48
PATIENCE = 12  # the receivers that a hurried search tries
_MOST_PARTNERS = 512  # to look at for one adapter, or a fabric with many bad ones would take quadratic time


def nearest_first(ordered: Sequence[EndpointId], endpoint: EndpointId) -> Iterator[EndpointId]:
    split = bisect_left(ordered, endpoint)
    below = (ordered[index] for index in range(split - 1, -1, -1))
    above = (ordered[index] for index in range(split, len(ordered)))
    return heapq.merge(below, above, key=lambda other: abs(other - endpoint))


def either_side(by_nearness: Sequence[int], own: int) -> list[int]:
    """The nearest two; one on each side if there is, since the two on one side may be on the next leaf."""
    below = [other for other in by_nearness if other < own]
    above = [other for other in by_nearness if other > own]
    return [below[0], above[0]] if below and above else list(by_nearness[:2])


def links_to_test(round_: Round, part: Element, elements: Sequence[Element]) -> list[Link]:
    """A wire's own `elements`, or the links of a host or switch."""
    network = round_.atlas.network
    if network.is_link(part):
        return list(elements)
    own = network.links_of(part)
    cables = list(filter(network.is_cable, own)) if round_.atlas.forwarding else []
    # Few probes can leave a leaf at once, so other adapters send and receive them in each round.
    senders = rotated(
        [link for link in own if network.is_adapter(link) and is_sending(link)], 2 * round_.number
    )
    return [*cables, *senders, *map(opposite, rotated(senders, 1))]


class Pathfinder:
    """`suspects` gives the cost of crossing each, and `preferred` links are free."""

    def __init__(
        self, round_: Round, log: Log, suspects: Mapping[Element, float], preferred: AbstractSet[Link]
    ) -> None:
        self.round, self.log, self.suspects, self.preferred = round_, log, suspects, preferred
        self.atlas, self.network = round_.atlas, round_.atlas.network
        self._senders: dict[Element, list[EndpointId]] = {}  # on each leaf, the best first
        self._feeders: dict[tuple[Element, float], list[tuple[float, Feeder]]] = {}  # by switch and rate
        # Of the link that is being placed:
        self._unavoidable: tuple[Element, ...] = ()
        self._rate = 0.0  # 0 where all wires have the same
        self._ceiling = SUSPECT

    def place(self, link: Link, *, clean: bool, patience: int | None = None, roaming: bool = False) -> bool:
        """Add a probe through `link`, and say whether there was one.

        A `clean` one crosses no suspect but the link's own ends. `patience` limits the receivers to try.
        A `roaming` one looks further afield the more often the link was probed, so that its partner is new.
        """
        if link in self.round.busy or self.round.is_full:
            return False
        self._unavoidable = self.network.with_ends(link)
        self._rate = self.network.gbit_s[link] if self.network.mixed_rates else 0.0
        self._ceiling = SUSPECT if clean else math.inf
        options = self._over_cable(link, patience) if self.network.is_cable(link) else self._partners(link)
        choices = _CLEAN_CHOICES if clean else _UNCLEAN_CHOICES
        if roaming:
            choices += len(self.log.readings_of(self.network.links_of(link)))
        best, least = None, self._ceiling
        for cost, probe in islice(options, _HURRIED_CHOICES if patience else choices):
            if cost < least:
                best, least = probe, cost
            if cost <= 0:
                break
        if best:
            self.round.add(best)
        return best is not None

    def _cost(self, element: Element) -> float:
        return 0.0 if element in self._unavoidable else self._usual_cost(element)

    def _usual_cost(self, element: Element) -> float:
        if element in self.suspects:
            return self.suspects[element]
        if not self.network.is_link(element):
            return 0.0
        if self._rate and self._is_too_slow(self.network.gbit_s[element]):
            return SUSPECT
        return 0.0 if element in self.preferred else _OTHER_LINK

    def _is_too_slow(self, gbit_s: float) -> bool:
        """A wire of an older generation hides a fault as a suspect does."""
        return 0 < gbit_s < self._rate

    def _partners(self, link: Link) -> Iterator[tuple[float, Probe]]:
        endpoint = endpoint_of(link)
        for partner in islice(
            self._by_nearness(endpoint, self.round.peer.get(opposite(link))), _MOST_PARTNERS
        ):
            if is_sending(link):
                src, dst, far_link = endpoint, partner, receiving(partner)
            else:
                src, dst, far_link = partner, endpoint, sending(partner)
            if not self.round.is_free(src, dst):
                continue
            if self._cost(far_link) + self._cost(self.network.host_of[partner]) >= self._ceiling:
                continue
            for probe in self.atlas.probes(src, dst):
                cost = sum(map(self._cost, probe.path)) + _REPEAT * len(self.log.of_pair(src, dst))
                if probe.blind and self._is_too_slow(probe.gbit_s):
                    cost += SUSPECT
                if cost < self._ceiling and self.round.has_room(probe):
                    yield cost + (_BLIND if probe.blind and self.network.fabric else 0), probe

    def _by_nearness(self, endpoint: EndpointId, mutual: EndpointId | None) -> Iterator[EndpointId]:
        """Its partner the other way, its leaf, its rail by distance in name, then all else in its reach."""
        network, island = self.network, self.atlas.pools.island
        leaf, own_rail = network.leaf_of[endpoint], network.wired_rail[endpoint]
        if mutual is not None:
            yield mutual
        near = nearest_first(network.members.get(leaf, ()), endpoint)
        yield from (other for other in near if network.has_ports or network.wired_rail[other] == own_rail)
        rail = self.atlas.rails[self.atlas.rail_key(endpoint)]
        yield from (
            other
            for other in nearest_first(rail, endpoint)
            if leaf == NOWHERE or network.leaf_of[other] != leaf
        )
        if leaf != NOWHERE and (self.atlas.forwarding or len(rail) == 1):
            for other_leaf, members in network.members.items():
                if other_leaf != leaf and island[other_leaf] == island[leaf]:
                    yield from (other for other in members if network.wired_rail[other] != own_rail)
        elif leaf == NOWHERE and network.fabric:  # the topology lacks it
            yield from (other for other, name in enumerate(network.wired_rail) if name == own_rail)

    def _over_cable(self, link: Link, patience: int | None) -> Iterator[tuple[float, Probe]]:
        if self.atlas.pinned:
            yield from self._of_routes(self.atlas.pinned.through[link])
        forwarding, network = self.atlas.tables, self.network
        if forwarding is None:
            return
        receivers = forwarding.carried[link] & self.round.free_receivers
        start = self.round.random.randrange(receivers.bit_length() or 1)  # to spread probes over the fabric
        for dst in islice(members_from(receivers, start), patience):
            down = forwarding.route(network.head[link], dst)
            if down is None or not self.round.busy.isdisjoint(down):
                continue
            cost = self._endpoint_cost(receiving(dst))
            cost += sum(self._cost(hop) + self._cost(network.head[hop]) for hop in down)
            if cost < self._ceiling and (found := self._upstream(network.tail[link], dst)):
                src, up, cost_up = found
                yield cost + cost_up, self.atlas.probe(src, dst, [*up, link, *down])

    def _of_routes(self, routes: Sequence[Route]) -> Iterator[tuple[float, Probe]]:
        for src, dst, links in rotated(routes, self.round.random.randrange(len(routes) or 1)):
            if self.round.is_free(src, dst) and self.round.busy.isdisjoint(links):
                cost = self._endpoint_cost(sending(src)) + self._endpoint_cost(receiving(dst))
                probe = self.atlas.probe(src, dst, links)
                cost += sum(self._cost(one) for one in probe.path if one not in probe.adapter_links)
                if cost < self._ceiling:
                    yield cost + self._repeats(links), probe

    def _repeats(self, links: Sequence[Link]) -> float:
        """New pairs of cables tell a bad switch from a few bad cables on it."""
        earlier = (self.log.probes[reading].path for reading in self.log.through.get(links[0], ()))
        return min(_SAME_CABLES * sum(links[-1] in path for path in earlier), SUSPECT / 4)

    def _endpoint_cost(self, link: Link) -> float:
        """Adapters were tested within their leaves, so a cable's probe only cares that they are sound."""
        return self._suspicion(link) + (SUSPECT if self._is_too_slow(self.network.gbit_s[link]) else 0.0)

    def _suspicion(self, adapter_link: Link) -> float:
        return self.suspects.get(adapter_link, 0.0) + self.suspects.get(self.network.owner(adapter_link), 0.0)

    def _upstream(self, switch: Element, dst: EndpointId) -> tuple[EndpointId, list[Link], float] | None:
        """A free sender whose traffic for `dst` reaches `switch`, its links so far, and their cost."""
        src = self._best_sender(switch, dst)
        if src is not None and (cost := self._endpoint_cost(sending(src))) < self._ceiling:
            return src, [], cost
        for cost, (link, table, port) in self._feeders_of(switch):
            if table[dst] != port or link in self.round.busy:
                continue
            if cost < self._ceiling and (found := self._upstream(self.network.tail[link], dst)):
                src, up, cost_up = found
                return src, [*up, link], cost_up + cost
        return None

    def _feeders_of(self, switch: Element) -> list[tuple[float, Feeder]]:
        """The cheapest first. A route has no loop, so what is unavoidable lies on none that is taken."""
        assert self.atlas.tables
        if (key := (switch, self._rate)) not in self._feeders:
            tail = self.network.tail
            self._feeders[key] = sorted(
                (self._usual_cost(one.link) + self._usual_cost(tail[one.link]), one)
                for one in self.atlas.tables.feeders[switch]
            )
        return self._feeders[key]

    def _best_sender(self, switch: Element, dst: EndpointId) -> EndpointId | None:
        """Of the free adapters on a switch, the least suspected, and of those the fastest."""
        if switch not in self._senders:
            members = list(self.network.members.get(switch, ()))
            self.round.random.shuffle(members)
            members.sort(key=lambda src: (self._suspicion(sending(src)), -self.network.gbit_s[sending(src)]))
            self._senders[switch] = members
        senders = self._senders[switch]
        while senders and sending(senders[0]) in self.round.busy:
            del senders[0]
        for src in senders:
            if self.round.is_free(src, dst):
                return src
        return None
