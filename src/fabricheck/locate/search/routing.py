"""Which links lie between two leaves by the forwarding tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from operator import and_
from typing import NamedTuple

from fabricheck.fabric.graph import Adapter
from fabricheck.locate.routes import NO_ROUTE, Routes
from fabricheck.locate.search.network import Element, EndpointId, Link, Network, opposite

EndpointSet = int  # bit n stands for endpoint n: a large fabric's links hold millions of members in all

_MOST_HOPS = 16  # a longer route is a loop in the tables
_LIDS = 2**16
_DIGITS_OF_BIT = [bytes(b"01"[port >> bit & 1] for port in range(256)) for bit in range(8)]


def all_but(endpoints: int, left_out: Iterable[EndpointId]) -> EndpointSet:
    digits = bytearray(b"1" * endpoints)
    for endpoint in left_out:
        digits[endpoint] = ord("0")
    return int(digits[::-1] or b"0", 2)


def members_from(endpoints: EndpointSet, start: EndpointId) -> Iterator[EndpointId]:
    """In rising order from `start`, and then those below it."""
    above = endpoints >> start
    below = endpoints - (above << start)
    for rest, first in ((above, start), (below, 0)):
        while rest:
            lowest_bit = rest & -rest
            yield first + lowest_bit.bit_length() - 1
            rest -= lowest_bit


class Feeder(NamedTuple):
    """A link into a switch. It carries the traffic for which the table at its other end gives this port."""

    link: Link
    table: bytes
    port: int


class Forwarding:
    """The switches' tables, which give the port for each endpoint."""

    def __init__(self, network: Network, routes: Routes) -> None:
        self.network = network
        self._link_at = {
            node: {network.port_of(link): link for link in links} for node, links in network.trunks.items()
        }
        lids = [_lid(end.seat, routes) if end.seat else 0 for end in network.endpoints]
        self.tables = {
            node: _by_endpoint(routes.tables.get(guid, b""), lids) for guid, node in network.switch.items()
        }
        self.missing = [node for guid, node in network.switch.items() if guid not in routes.tables]
        # A leaf that does not send an adapter's traffic to its port was dumped when the cabling differed.
        self.stale = [
            index
            for index, end in enumerate(network.endpoints)
            if end.seat
            and end.seat.switch in routes.tables
            and self.tables[network.leaf_of[index]][index] != end.seat.switch_port
        ]

    def route(self, switch: Element, dst: EndpointId) -> list[Link] | None:
        """The links from a switch to an endpoint's leaf; None if the tables do not lead there."""
        links: list[Link] = []
        head, leaf = self.network.head, self.network.leaf_of[dst]
        while switch != leaf:
            link = self._link_at[switch].get(self.tables[switch][dst])
            if link is None or len(links) == _MOST_HOPS:
                return None
            links.append(link)
            switch = head[link]
        return links

    @cached_property
    def feeders(self) -> dict[Element, list[Feeder]]:
        """Those of each switch."""
        network = self.network
        return {
            node: [
                Feeder(back, self.tables[network.tail[back]], network.port_of(back))
                for back in map(opposite, links)
            ]
            for node, links in network.trunks.items()
        }

    @cached_property
    def carried(self) -> dict[Link, EndpointSet]:
        """For each link, the endpoints towards which some other endpoint's traffic crosses it.

        Traffic for every endpoint starts at every leaf, and spreads along the tables until nothing changes.
        """
        network = self.network
        shared = _Interned()
        offered: dict[Link, EndpointSet] = {}
        for node, links in network.trunks.items():
            bits = _by_bit(self.tables[node])
            offered.update((link, shared[_sent_to(bits, network.port_of(link))]) for link in links)
        trusted = all_but(len(network.endpoints), self.stale)
        arriving = {switch: trusted if switch in network.members else 0 for switch in network.trunks}
        changed = set(network.members)
        while changed:
            switches, changed = changed, set()
            for switch in switches:
                for link in network.trunks[switch]:
                    head = network.head[link]
                    grown = arriving[head] | (arriving[switch] & offered[link])
                    if grown != arriving[head]:
                        arriving[head] = grown
                        changed.add(head)
        return {link: shared[arriving[network.tail[link]] & ends] for link, ends in offered.items()}


class _Interned(dict[EndpointSet, EndpointSet]):
    """Keeps one copy of each set. In a regular fabric many links carry the same."""

    def __missing__(self, endpoints: EndpointSet) -> EndpointSet:
        self[endpoints] = endpoints
        return endpoints


def _lid(adapter: Adapter, routes: Routes) -> int:
    """LIDs can change between the two dumps, so the one counts that the leaf sends to the adapter's port."""
    table = routes.tables.get(adapter.switch)
    dumped = routes.lids.get(adapter.guid, 0)
    if table is None or adapter.switch_port >= NO_ROUTE:
        return (dumped or adapter.lid) % _LIDS
    for lid in (dumped, adapter.lid):
        if 0 < lid < len(table) and table[lid] == adapter.switch_port:
            return lid
    return dumped or max(table.find(adapter.switch_port), 0)


def _by_endpoint(table: bytes | bytearray, lids: list[int]) -> bytes:
    """LID 0 stands for one that is not known."""
    padded = bytes([NO_ROUTE]) + bytes(table[1:]).ljust(max(lids), bytes([NO_ROUTE]))
    return bytes([padded[lid] for lid in lids])


def _by_bit(table: bytes) -> list[tuple[EndpointSet, EndpointSet]]:
    """For each bit of a port's number, the endpoints whose port has a 0 there, and those with a 1.

    The table is spelt as a binary number, which spares a loop over every endpoint for every link.
    """
    everyone = all_but(len(table), ())
    ones = (int(table.translate(digits)[::-1], 2) for digits in _DIGITS_OF_BIT)
    return [(everyone ^ endpoints, endpoints) for endpoints in ones]


def _sent_to(bits: list[tuple[EndpointSet, EndpointSet]], port: int) -> EndpointSet:
    if port >= NO_ROUTE:
        return 0
    return reduce(and_, (sets[port >> bit & 1] for bit, sets in enumerate(bits)))
