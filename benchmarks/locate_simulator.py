"""A fabric with faults that answers probes. It shares no code with the locator but the file readers.

A part is `("host", name)`, `("adapter", name)`, `("switch", guid)` or `("cable", guid, port)`, by the end
with the lower GUID and port. A fault is a part and the share of its capacity that is left.
"""

from __future__ import annotations

import heapq
import math
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from fabricheck.fabric.graph import rate_gbit_s
from fabricheck.locate.routes import NO_ROUTE, Routes

KINDS = ("host", "adapter", "switch", "cable")


class Link(NamedTuple):
    name: tuple  # (switch, port), or (adapter, "sends" or "receives")
    parts: tuple  # its own cable or adapter, then those at its ends
    gb_s: float
    far_switch: int | None = None


def route_fabric(fabric, *, hashed=False):
    """Shortest paths, spread by destination as fat-tree routing does, or by a hash as ECMP does."""
    ports = defaultdict(list)
    for cable in fabric.cables:
        ports[cable.a].append((cable.a_port, cable.b))
        ports[cable.b].append((cable.b_port, cable.a))
    size = max(adapter.lid for adapter in fabric.adapters) + 1
    tables = {switch: bytearray([NO_ROUTE]) * size for switch in fabric.switches}
    leaves = defaultdict(list)
    for adapter in fabric.adapters:
        leaves[adapter.switch].append(adapter.lid)
        tables[adapter.switch][adapter.lid] = adapter.switch_port
    for number, (leaf, lids) in enumerate(leaves.items()):
        hops = _hops(fabric, leaf)
        for switch in hops.keys() - {leaf}:
            ways = sorted(port for port, peer in ports[switch] if hops[peer] < hops[switch])
            for turn, lid in enumerate(lids, number * (len(lids) if switch in leaves else 1)):
                choice = zlib.crc32(b"%d" % (lid * switch * 2654435761)) >> 8 if hashed else turn
                tables[switch][lid] = ways[choice % len(ways)]
    return Routes(tables)


def _hops(fabric, start):
    hops, ring = {start: 0}, {start}
    while ring:
        distance = hops[next(iter(ring))] + 1
        ring = set().union(*(fabric.neighbours[switch] for switch in ring)) - hops.keys()
        hops.update(dict.fromkeys(ring, distance))
    return hops


def dump_fts(fabric, routes):
    """The tables as `dump_fts` prints them, one switch at a time."""
    owners = {a.lid: f"(Channel Adapter portguid {a.guid:#018x}: '{a.description}')" for a in fabric.adapters}
    for guid, table in routes.tables.items():
        name = fabric.switches[guid].description
        rows = [
            f"{lid:#06x} {port:03} : {owners[lid]}\n" for lid, port in enumerate(table) if port != NO_ROUTE
        ]
        yield (
            f"Unicast lids [0x0-{len(table) - 1:#x}] of switch Lid 1 guid {guid:#018x} ({name}):\n"
            "  Lid  Out   Destination\n       Port     Info \n"
            f"{''.join(rows)}{len(rows)} valid lids dumped \n"
        )


class Plant:
    """The true fabric and its routes."""

    def __init__(self, fabric, routes):
        self.fabric, self.tables = fabric, routes.tables
        self.adapters = {adapter.name: adapter for adapter in fabric.adapters if adapter.host}
        self.lids = {name: one.lid for name, one in self.adapters.items()}
        self.hops = {}  # (switch, port) to the link
        for cable in fabric.cables:
            parts = (("cable", cable.a, cable.a_port), ("switch", cable.a), ("switch", cable.b))
            for near, port, far in ((cable.a, cable.a_port, cable.b), (cable.b, cable.b_port, cable.a)):
                self.hops[near, port] = Link((near, port), parts, rate_gbit_s(cable.rate) / 8, far)
        self.uplinks = defaultdict(list)  # of every switch, whichever way they lead
        for (switch, _), hop in self.hops.items():
            self.uplinks[switch].append(hop)
        self._distances = {}
        self.ends = {}  # each adapter's two links
        for name, adapter in self.adapters.items():
            parts = (("adapter", name), ("host", adapter.host), ("switch", adapter.switch))
            gb_s = rate_gbit_s(adapter.rate) / 8
            self.ends[name] = [Link((name, way), parts, gb_s) for way in ("sends", "receives")]
        self.parts = {
            "host": [("host", host) for host in fabric.hosts],
            "adapter": [("adapter", name) for name in self.adapters],
            "switch": [("switch", guid) for guid in fabric.switches],
            "cable": [("cable", cable.a, cable.a_port) for cable in fabric.cables],
        }

    def links(self, src, dst):
        """None if there is no route."""
        switch, leaf, lid = self.adapters[src].switch, self.adapters[dst].switch, self.lids[dst]
        links = [self.ends[src][0], self.ends[dst][1]]
        while switch != leaf:
            if not (hop := self.hops.get((switch, self.tables[switch][lid]))):
                return None
            links.append(hop)
            switch = hop.far_switch
        return links

    def ways(self, switch, leaf):
        """The links that bring a flow one hop nearer."""
        if leaf not in self._distances:
            self._distances[leaf] = _hops(self.fabric, leaf)
        hops = self._distances[leaf]
        return [hop for hop in self.uplinks[switch] if hops[hop.far_switch] < hops[switch]]

    def rail_of(self, leaf):
        return self.fabric.switches[leaf].description.rpartition("-")[2]

    def crossed(self, src, dst):
        return {part for link in self.links(src, dst) or () for part in link.parts}

    def draw_faults(self, rng, number, kinds=KINDS):
        """Of any kind; a quarter are dead, a quarter 30% slow, and the rest lie between."""
        faults = {}
        while len(faults) < number:
            if parts := self.parts[rng.choice(kinds)]:
                faults[rng.choice(parts)] = rng.choice(
                    [0.0, 0.7, rng.uniform(0.05, 0.7), rng.uniform(0.05, 0.7)]
                )
        return faults

    def identify(self, part):
        """The simulator's name for one of the locator's parts."""
        if part.kind == "cable":
            ends = zip(part.end_guids, part.ends, strict=True)
            return ("cable", *min((int(guid, 16), int(end.rpartition(":")[2])) for guid, end in ends))
        return ("switch", int(part.guid, 16)) if part.kind == "switch" else (part.kind, part.name)


class Flap(NamedTuple):
    left: float  # of the part's capacity, while it is bad
    share: float  # of the probes, or of the rounds
    by_round: bool


class Load(NamedTuple):
    """Other jobs' traffic on the cables."""

    share: float  # of the cables
    left: tuple[float, float]  # the least and the most of a loaded cable's capacity
    changing: bool  # from round to round
    both_ways: bool


@dataclass
class Simulator:
    """`routing` is by the `tables`, by a hash for `each pair` or `each probe`, over the `least loaded`
    cable, or `sprayed` over all of a leaf's uplinks, as each can take it or else `in_equal_parts`."""

    plant: Plant
    faults: dict  # a link's name as the key makes a fault that acts one way only
    rng: Random
    noise: float = 0.03
    one_offs: float = 0.01  # the chance of a reading that is slow once, by any amount
    sharing: bool = True  # flows get max-min fair shares; otherwise each is alone, and faults multiply
    efficiency: float = 0.93
    routing: str = "tables"
    lossy: bool = False  # a bad cable then holds back every flow that is sprayed over it
    in_equal_parts: bool = False  # the slowest cable then sets the pace of its pool
    flaps: dict = field(default_factory=dict)  # by part
    load: Load | None = None
    rail_speeds: dict = field(default_factory=dict)  # by device, in every host
    separate_rails: bool = False  # only leaves of one rail reach each other
    _loaded: dict = field(default_factory=dict)  # the share that other jobs leave of each link

    def __call__(self, _round, pairs):
        return self.measure([(src.name, dst.name) for src, dst in pairs])

    def measure(self, pairs):
        if self.load and (self.load.changing or not self._loaded):
            self._draw_load()
        flows = Counter()
        paths = [self._links(src, dst, flows) for src, dst in pairs]
        down = {part for part, flap in self.flaps.items() if self.rng.random() < flap.share}
        limits = [self._limit(pair, links, down) for pair, links in zip(pairs, paths, strict=True)]
        if self.sharing:
            speeds = self._fair_shares(paths, limits)
        else:
            speeds = list(map(min, map(self._alone, paths), limits))
        return [self._disturb(speed) if speed else None for speed in speeds]

    def _draw_load(self):
        cables, self._loaded = defaultdict(list), {}
        for link in self.plant.hops.values():
            cables[link.parts[0]].append(link.name)
        units = list(cables.values()) if self.load.both_ways else [[name] for name in self.plant.hops]
        for names in self.rng.sample(units, round(self.load.share * len(units))):
            self._loaded.update(dict.fromkeys(names, self.rng.uniform(*self.load.left)))

    def _links(self, src, dst, flows):
        plant = self.plant
        source, target = plant.adapters[src].switch, plant.adapters[dst].switch
        if self.separate_rails and plant.rail_of(source) != plant.rail_of(target):
            return None
        if self.routing == "tables" or source == target:
            return plant.links(src, dst)
        links = [plant.ends[src][0], plant.ends[dst][1]]
        if self.routing == "sprayed":
            return [*links, self._pool(source, "up"), self._pool(target, "down")]
        rng = Random(f"{src} {dst}") if self.routing == "each pair" else self.rng
        while source != target:
            ways = plant.ways(source, target)
            hop = (
                min(ways, key=lambda way: flows[way.name])
                if self.routing == "least loaded"
                else rng.choice(ways)
            )
            flows[hop.name] += 1
            links.append(hop)
            source = hop.far_switch
        return links

    def _pool(self, leaf, way):
        rates = [rate for rate in map(self.capacity, self.plant.uplinks[leaf]) if rate]
        gb_s = len(rates) * min(rates, default=0.0) if self.in_equal_parts else sum(rates)
        return Link((leaf, way), (), gb_s)

    def _limit(self, pair, links, down):
        """What holds one flow back, whatever the others do."""
        if not links:
            return 0.0
        left = [self.rail_speeds.get(self.plant.adapters[end].device, 1.0) for end in pair]
        for part, flap in self.flaps.items():
            crossed = any(part in link.parts for link in links)
            if crossed and (part in down if flap.by_round else self.rng.random() < flap.share):
                left.append(flap.left * min(left))
        if self.lossy and self.routing == "sprayed":
            uplinks = (hop for pool in links[2:] for hop in self.plant.uplinks[pool.name[0]])
            left += [self.faults.get(hop.parts[0], 1.0) for hop in uplinks]
        return min(left) * min(link.gb_s for link in links[:2])

    def capacity(self, link):
        faults, left = self.faults, self.faults.get(link.name, 1.0)
        for part in link.parts:
            if part in faults:
                left = min(left, faults[part])
        return link.gb_s * left * self._loaded.get(link.name, 1.0)

    def _alone(self, links):
        if not links:
            return 0.0
        parts = {part for link in links for part in (link.name, *link.parts)}
        return min(link.gb_s for link in links) * math.prod(self.faults.get(part, 1.0) for part in parts)

    def _fair_shares(self, paths, limits):
        users, room = defaultdict(list), {}
        for flow, links in enumerate(paths):
            for link in links or ():
                users[link.name].append(flow)
                room[link.name] = self.capacity(link)
        speeds = [
            min(limit, *(room[link.name] for link in links)) if links else 0.0
            for links, limit in zip(paths, limits, strict=True)
        ]
        shared = {name: set(flows) for name, flows in users.items() if len(flows) > 1}
        assert not any(way in ("sends", "receives") for _, way in shared), "an adapter is used twice"
        queue = [(room[name] / len(flows), 0, name) for name, flows in shared.items()]
        queue += [(speeds[flow], 1, flow) for flow in set().union(*shared.values())]
        heapq.heapify(queue)
        settled = set()
        while queue:
            level, is_flow, key = heapq.heappop(queue)
            if not is_flow and (not shared[key] or level != room[key] / len(shared[key])):
                continue
            for flow in ({key} if is_flow else shared[key]) - settled:
                speeds[flow] = level
                settled.add(flow)
                for name in (link.name for link in paths[flow] if link.name in shared):
                    shared[name].remove(flow)
                    room[name] -= level
                    if shared[name]:
                        heapq.heappush(queue, (room[name] / len(shared[name]), 0, name))
        return speeds

    def _disturb(self, speed):
        rng = self.rng
        hiccup = rng.uniform(0.1, 0.9) if rng.random() < self.one_offs else 1.0
        return speed * self.efficiency * hiccup * math.exp(rng.gauss(0, self.noise))


def indistinguishable(plant, faults, part):
    """Why no probe could single out a fault: `hidden` if it changes no reading by 12%, or its twin parts.

    None if some probes could.
    """
    others = {other: left for other, left in faults.items() if other != part}

    own_gb_s = next((hop.gb_s for hop in plant.hops.values() if hop.parts[0] == part), 0.0)

    def matters(crossed):
        asked_gb_s = min(plant.ends[one[1]][0].gb_s for one in crossed if one[0] == "adapter")
        left = faults[part] * max(1.0, own_gb_s / asked_gb_s)  # slower adapters do not fill a cable
        return left < 0.88 * min([1.0, *(others[one] for one in crossed & others.keys())])

    twins = None
    for crossed in filter(matters, _paths_through(plant, part)):
        twins = crossed - {part} if twins is None else twins & crossed
        if not twins:
            return None
    if twins is None:
        return "hidden"
    apart = {
        twin
        for twin in twins
        if any(part not in path and matters(path) for path in _paths_through(plant, twin))
    }
    return (twins - apart) or None


def _paths_through(plant, part):
    adapters = plant.adapters
    if part[0] in ("host", "adapter"):
        own = [name for name, one in adapters.items() if part[1] in (name, one.host)]
        pairs = (pair for other in adapters for name in own for pair in ((name, other), (other, name)))
    else:
        senders = defaultdict(list)
        for name, one in adapters.items():
            senders[one.switch].append(name)
        targets = list(adapters)
        if part[0] == "cable":
            ends = [name for name, hop in plant.hops.items() if hop.parts[0] == part]
            targets = [dst for dst in targets if any(plant.tables[s][plant.lids[dst]] == p for s, p in ends)]
        sources = [name for names in senders.values() for name in {*names[:2], *names[-2:]}]
        pairs = ((src, dst) for dst in targets for src in sources)
    paths = (plant.crossed(src, dst) for src, dst in pairs if adapters[src].host != adapters[dst].host)
    return (path for path in paths if part in path)
