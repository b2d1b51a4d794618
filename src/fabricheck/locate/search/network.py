"""What probes can cross, numbered so that the largest fabrics fit in lists and sets of integers.

Every adapter and every cable is a wire, with two links, one for each direction. Links, hosts and switches
together are the elements, and a probe's path is the tuple of the elements that it is known to cross. A part
is what can be replaced: a host, a switch, or a wire, which goes by the first of its links.

The order is: the adapters' links, the cables' links, hosts, switches. Only this file does sums with them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fabricheck.fabric.graph import Adapter, Cable, Fabric, format_guid, rate_gbit_s
from fabricheck.locate.evidence import Part, PartKind
from fabricheck.locate.search.rates import expected_rates, within_their_models
from fabricheck.model.wording import natural

EndpointId = int  # a position in `Network.endpoints`
Link = int
Element = int

NOWHERE = -1  # the leaf of an adapter that has no place in the topology
_ONE_RAIL_SHARE = 0.6  # a leaf with this share of its adapters from one rail is that rail's


def sending(endpoint: EndpointId) -> Link:
    return 2 * endpoint


def receiving(endpoint: EndpointId) -> Link:
    return 2 * endpoint + 1


def endpoint_of(adapter_link: Link) -> EndpointId:
    return adapter_link // 2


def is_sending(adapter_link: Link) -> bool:
    return adapter_link % 2 == 0


def opposite(link: Link) -> Link:
    """The other direction of the same wire."""
    return link + 1 if link % 2 == 0 else link - 1


class Endpoint(NamedTuple):
    """One end of a probe: an adapter, or with no `device` a host as a whole."""

    host: str
    device: str = ""
    gbit_s: float = 0.0  # 0 where it is not known
    guid: int = 0
    seat: Adapter | None = None  # its place in the fabric
    service: bool = False  # of a login, storage or management host
    interface: str = ""  # on Ethernet
    model: str = ""  # of the adapter, where its host was surveyed

    @property
    def name(self) -> str:
        return f"{self.host}/{self.device}" if self.device else self.host


class Network:
    def __init__(self, endpoints: Iterable[Endpoint], fabric: Fabric | None = None) -> None:
        self.endpoints = sorted(endpoints, key=lambda end: (natural(end.host), natural(end.device)))
        self.fabric = fabric if fabric and any(end.seat for end in self.endpoints) else None
        self.cables = self.fabric.cables if self.fabric else []
        self.hosts = list(dict.fromkeys(end.host for end in self.endpoints))
        switch_guids = list(self.fabric.switches) if self.fabric else []
        self.adapter_links = range(2 * len(self.endpoints))
        self.cable_links = range(self.adapter_links.stop, self.adapter_links.stop + 2 * len(self.cables))
        self.links = range(self.cable_links.stop)
        self.host_name = dict(enumerate(self.hosts, len(self.links)))
        self.switch_guid = dict(enumerate(switch_guids, len(self.links) + len(self.hosts)))
        self.size = len(self.links) + len(self.hosts) + len(switch_guids)

        hosts = {name: host for host, name in self.host_name.items()}
        self.switch = {guid: switch for switch, guid in self.switch_guid.items()}
        # Paths hold these very numbers, which on a large fabric saves a third of their memory.
        self._adapter_links = list(self.adapter_links)
        self.host_of = [hosts[end.host] for end in self.endpoints]
        self.leaf_of = [self.switch[end.seat.switch] if end.seat else NOWHERE for end in self.endpoints]
        self.head = self._heads()  # the host or switch at which each link arrives
        self.tail = [self.head[opposite(link)] for link in self.links]  # the one that it leaves
        self.leaving: dict[Element, list[Link]] = {node: [] for node in (*self.host_name, *self.switch_guid)}
        for link, tail in enumerate(self.tail):
            if tail != NOWHERE:
                self.leaving[tail].append(link)
        self.trunks = {  # the links from each switch to other switches
            node: [link for link in self.leaving[node] if self.is_cable(link)] for node in self.switch_guid
        }
        self.members: dict[Element, list[EndpointId]] = {}  # the endpoints on each leaf
        for index, leaf in enumerate(self.leaf_of):
            if leaf != NOWHERE:
                self.members.setdefault(leaf, []).append(index)
        # In a scheduler's tree one switch stands for the leaves of all rails, which may not reach each other.
        self.has_ports = all(end.seat.switch_port for end in self.endpoints if end.seat)
        self.usual_rails, self.rail_of = self._rails()
        self.wired_rail = self._wired_rails()
        self.gbit_s = self._rates()  # what each link should carry in a probe; 0 where that is not known
        self.mixed_rates = len(set(self.gbit_s) - {0.0}) > 1

    def _heads(self) -> list[Element]:
        """An adapter's first link goes to its leaf, and a cable's from its end `a` to its end `b`."""
        heads = [node for ends in zip(self.leaf_of, self.host_of, strict=True) for node in ends]
        return heads + [self.switch[guid] for cable in self.cables for guid in (cable.b, cable.a)]

    def _rails(self) -> tuple[tuple[str, ...], list[str]]:
        """Adapters of one name share a rail. A host that names its adapters otherwise is matched in order."""
        names = [
            tuple(self.endpoints[endpoint_of(link)].device for link in self.leaving[host])
            for host in self.host_name
        ]
        usual = Counter(names).most_common(1)[0][0] if names else ()
        rails: list[str] = []
        for own in names:
            if len(own) != len(usual) and set(own) & set(usual):
                rails += own  # the usual names, with some missing or added
            else:
                rails += usual[: len(own)] + own[: max(len(own) - len(usual), 0)]
        return usual, rails

    def _wired_rails(self) -> list[str]:
        """The rail that each adapter is plugged into, which after a swap of cables is not its own."""
        wired = list(self.rail_of)
        for members in self.members.values():
            [(rail, number)] = Counter(self.rail_of[member] for member in members).most_common(1)
            if number >= _ONE_RAIL_SHARE * len(members):
                for member in members:
                    wired[member] = rail
        return wired

    def _rates(self) -> list[float]:
        """Adapters are compared by rail among hosts with as many, and cables by how many leaves they join."""
        kinds = [
            (len(self.leaving[host]), rail) for host, rail in zip(self.host_of, self.rail_of, strict=True)
        ]
        reported, models = [end.gbit_s for end in self.endpoints], [end.model for end in self.endpoints]
        adapters = within_their_models(expected_rates(reported, kinds), reported, models)
        tiers = [sum(self.switch[end] in self.members for end in (cable.a, cable.b)) for cable in self.cables]
        cables = expected_rates([rate_gbit_s(cable.rate) for cable in self.cables], tiers)
        if fastest := max(adapters, default=0.0):
            cables = [min(rate, fastest) for rate in cables]
        return [rate for rate in adapters + cables for _direction in range(2)]

    def strains(self, gbit_s: float, element: Element) -> bool:
        """Whether a probe at this rate can tell anything but a gross fault of an element."""
        return not gbit_s or not self.is_link(element) or gbit_s >= self.gbit_s[element]

    def path(self, src: EndpointId, dst: EndpointId, middle: Sequence[Link] = ()) -> tuple[Element, ...]:
        """The elements that a probe crosses, given the links between its two leaves."""
        links = self._adapter_links
        ends = (links[sending(src)], links[receiving(dst)], self.host_of[src], self.host_of[dst])
        switches = {self.leaf_of[src], self.leaf_of[dst], *[self.head[link] for link in middle]} - {NOWHERE}
        return (*ends, *middle, *switches)

    def with_ends(self, link: Link) -> tuple[Element, ...]:
        """What no probe of a link can avoid."""
        return link, self.head[link], self.tail[link]

    def owner(self, adapter_link: Link) -> Element:
        return self.host_of[endpoint_of(adapter_link)]

    def cable_of(self, link: Link) -> Cable:
        return self.cables[(link - self.cable_links.start) // 2]

    def port_of(self, link: Link) -> int:
        """The port by which a cable's link leaves its switch."""
        cable = self.cable_of(link)
        return cable.a_port if link == self.part_of(link) else cable.b_port

    def part_of(self, element: Element) -> Element:
        return element - element % 2 if element < self.links.stop else element

    def parts(self) -> list[Element]:
        return [*self.host_name, *self.switch_guid, *self.links[::2]]

    def elements_of(self, part: Element) -> tuple[Element, ...]:
        return (part, opposite(part)) if self.is_link(part) else (part,)

    def links_of(self, part: Element) -> list[Link]:
        """Both directions of a wire, or of all the wires of a host or switch."""
        return [way for link in self.leaving.get(part, [part]) for way in (link, opposite(link))]

    def is_link(self, element: Element) -> bool:
        return element < self.links.stop

    def is_adapter(self, element: Element) -> bool:
        return element < self.adapter_links.stop

    def is_cable(self, element: Element) -> bool:
        return element in self.cable_links

    def is_host(self, element: Element) -> bool:
        return element in self.host_name

    def are_host_and_only_adapter(self, parts: Iterable[Element]) -> bool:
        adapter, *others = sorted(set(parts))  # adapters are numbered before hosts
        if not self.is_adapter(adapter):
            return False
        return others == [self.owner(adapter)] and len(self.leaving[self.owner(adapter)]) == 1

    def kind(self, element: Element) -> PartKind:
        if self.is_link(element):
            return "cable" if self.is_cable(element) else "adapter"
        return "host" if self.is_host(element) else "switch"

    def describe(self, element: Element) -> Part:
        if self.is_host(element):
            return Part("host", self.host_name[element])
        if self.is_adapter(element):
            return describe_endpoint(self.endpoints[endpoint_of(element)], self.fabric)
        assert self.fabric
        if self.is_cable(element):
            return self._describe_cable(self.cable_of(element), self.fabric)
        return describe_switch(self.switch_guid[element], self.fabric)

    def _describe_cable(self, cable: Cable, fabric: Fabric) -> Part:
        ends = [(cable.a, cable.a_port), (cable.b, cable.b_port)]
        ends.sort(key=lambda end: self.switch[end[0]] not in self.members)  # the leaf first
        names = [describe_switch(guid, fabric).name + (f":{port}" if port else "") for guid, port in ends]
        if fabric.port_names:
            names = [fabric.port_name(*end) for end in ends]
        return Part(
            "cable",
            " - ".join(fabric.port_name(*end) for end in ends),
            ends=tuple(names),
            end_guids=tuple(format_guid(guid) for guid, _ in ends) if min(cable.a, cable.b) > 0 else (),
        )


def describe_endpoint(end: Endpoint, fabric: Fabric | None) -> Part:
    if not end.device:
        return Part("host", end.host)
    socket = fabric.port_name(end.seat.switch, end.seat.switch_port) if fabric and end.seat else ""
    return Part("adapter", end.name, format_guid(end.guid) if end.guid > 0 else None, plugged_into=socket)


def describe_switch(guid: int, fabric: Fabric) -> Part:
    label = fabric.switch_names[guid]
    name = fabric.switches[guid].description or label
    return Part("switch", name, format_guid(guid) if guid > 0 else None, label="" if label == name else label)
