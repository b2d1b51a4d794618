"""The port-level graph of a fabric. Every reader builds it and every view comes from it.

Its parts are named tuples because a large fabric has hundreds of thousands of them.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import NamedTuple

from fabricheck.model.grouping import grouped

# Nominal data rate of one lane, as adapters are sold: four HDR lanes make 200 Gb/s.
LANE_GBIT_S = {
    "SDR": 2.5,
    "DDR": 5.0,
    "QDR": 10.0,
    "FDR10": 10.0,
    "FDR": 14.0,
    "EDR": 25.0,
    "HDR": 50.0,
    "NDR": 100.0,
    "XDR": 200.0,
}
_MANAGED_SWITCH = re.compile(r"MF\d+;(.+):[^:/]+(/[LS]\d+)?/U(\d+)")


class Switch(NamedTuple):
    """One switch chip. Where the source gives no GUID, `guid` is a negative stand-in."""

    guid: int
    description: str
    lid: int = 0

    @property
    def name(self) -> str:
        """The name on the box: `leaf01` for `MF0;leaf01:MQM8700/U1`."""
        if managed := _MANAGED_SWITCH.fullmatch(self.description):
            return managed[1] + (managed[2] or "") + ("" if managed[3] == "1" else f"/U{managed[3]}")
        return self.description or format_guid(self.guid)


class Adapter(NamedTuple):
    """One cabled port of a host adapter, with its cable. Unknown numbers are 0 and unknown text is empty."""

    guid: int  # of the port
    host: str  # empty for an adapter that belongs to no known host
    device: str
    switch: int
    switch_port: int = 0
    rate: str = ""  # such as 4xHDR or 400GbE
    lid: int = 0
    port: int = 1
    node_guid: int = 0
    description: str = ""

    @property
    def name(self) -> str:
        """`gpu01/mlx5_0`, with `:2` for a second port, and the GUID in place of what is not known."""
        if not self.host:
            return format_guid(self.guid)
        if self.device:
            return f"{self.host}/{self.device}" + (f":{self.port}" if self.port > 1 else "")
        return f"{self.host}/{format_guid(self.guid)}" if self.guid > 0 else self.host


class Cable(NamedTuple):
    """A cable between two switches, listed once, with the lower (GUID, port) as end `a`."""

    a: int
    a_port: int
    b: int
    b_port: int
    rate: str = ""

    @property
    def ends(self) -> tuple[tuple[int, int], tuple[int, int]]:
        return (self.a, self.a_port), (self.b, self.b_port)

    def far_end(self, near: tuple[int, int]) -> tuple[int, int]:
        a, b = self.ends
        return b if near == a else a


class IdlePort(NamedTuple):
    """A switch port that carries no traffic: `Down/Polling`, `Down/Disabled`, `Initialize/LinkUp`, ..."""

    switch: int
    port: int
    state: str


class PortErrors(NamedTuple):
    """The counters of one port that are not zero. `guid` is a switch's, or an adapter port's."""

    guid: int
    port: int
    description: str
    counters: dict[str, int]


@dataclass(frozen=True)
class ErrorReport:
    source: str
    ports: list[PortErrors]
    ports_checked: int | None  # None if the summary at the end is missing


@dataclass(frozen=True)
class Fabric:
    """Every cable and adapter ends at a switch in `switches`. SHARP aggregation nodes are only counted."""

    source: str
    switches: dict[int, Switch]
    adapters: list[Adapter]
    cables: list[Cable]
    aggregation_nodes: int = 0
    idle_ports: list[IdlePort] = field(default_factory=list)
    # Why the text is known to be only a part of what the tool printed; empty if it is whole.
    truncated: str = ""
    # What the tool said about parts that did not answer, and the (switch, port) behind which they are.
    complaints: tuple[str, ...] = ()
    silent_ports: tuple[tuple[int, int], ...] = ()
    # The (switch, port) on which the tool ran, from which directed routes start.
    origin: tuple[int, int] | None = None
    # Tier of each switch (1 is a leaf) where the source states it and not merely implies it.
    stated_levels: dict[int, int] = field(default_factory=dict)
    # The source covers one subnet, so all hosts reach each other even if it omits the upper switches.
    one_subnet: bool = False
    # Only on Ethernet, where ports go by name: that of each (switch, port).
    port_names: dict[tuple[int, int], str] = field(default_factory=dict)
    # The IP addresses that switches announce, by which a trace's hops can be matched to them.
    addresses: dict[int, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def hosts(self) -> dict[str, list[Adapter]]:
        """Each named host's adapters in the order of their GUIDs, whatever the order of the source."""
        hosts = grouped((adapter.host, adapter) for adapter in self.adapters if adapter.host)
        return {host: sorted(adapters) for host, adapters in hosts.items()}

    @cached_property
    def unnamed_per_leaf(self) -> Counter[int]:
        return Counter(adapter.switch for adapter in self.adapters if not adapter.host)

    @cached_property
    def neighbours(self) -> dict[int, list[int]]:
        """For each switch, the switch at the far end of each of its cables."""
        neighbours: dict[int, list[int]] = {guid: [] for guid in self.switches}
        for a, _, b, _, _ in self.cables:
            neighbours[a].append(b)
            neighbours[b].append(a)
        return neighbours

    @cached_property
    def components(self) -> list[set[int]]:
        """The sets of switches that have no cable between them."""
        found: list[set[int]] = []
        seen: set[int] = set()
        for switch in sorted(self.switches):
            if switch not in seen:
                found.append(set().union(*self.rings({switch})))
                seen |= found[-1]
        return found

    def rings(self, start: Iterable[int]) -> Iterator[set[int]]:
        """The switches at each distance from `start`."""
        ring = set(start)
        seen = set(ring)
        while ring:
            yield ring
            if len(seen) == len(self.switches):
                return
            ring = set().union(*(self.neighbours[switch] for switch in ring)) - seen
            seen |= ring

    @cached_property
    def ports(self) -> dict[tuple[int, int], Adapter | Cable]:
        """What is plugged into each (switch, port)."""
        ports: dict[tuple[int, int], Adapter | Cable] = {(a.switch, a.switch_port): a for a in self.adapters}
        for cable in self.cables:
            ports[cable.a, cable.a_port] = ports[cable.b, cable.b_port] = cable
        return ports

    @cached_property
    def switch_names(self) -> dict[int, str]:
        """A name for each switch that is unique: unmanaged switches all have one factory description."""
        names = {guid: switch.name for guid, switch in self.switches.items()}
        owners = Counter(names.values())
        return {guid: name if owners[name] == 1 else format_guid(guid) for guid, name in names.items()}

    def port_name(self, switch: int, port: int) -> str:
        """`leaf3:17` or `leaf3:swp17`, or the switch alone where the source has no port numbers."""
        name = self.port_names.get((switch, port)) or self._names_of_empty_ports.get(port, str(port))
        return f"{self.switch_names[switch]}:{name}" if port else self.switch_names[switch]

    @cached_property
    def _names_of_empty_ports(self) -> dict[int, str]:
        """LLDP names only ports that have a cable. Another is taken to be named as most of its number are."""
        uses = Counter((port, name) for (_, port), name in self.port_names.items())
        return dict(pair for pair, _ in reversed(uses.most_common()))


def stand_in_guid(*names: object) -> int:
    """A negative number for a part whose source gives no GUID, the same for the same names."""
    return -1 - int.from_bytes(blake2b(ascii(names).encode(), digest_size=7).digest(), "big")


def format_guid(guid: int) -> str:
    return f"0x{guid:016x}" if guid > 0 else f"#{-guid}"


@lru_cache(maxsize=256)
def rate_gbit_s(rate: str) -> float:
    """200 for `4xHDR` and for `200GbE`; 0 for a rate that is not known."""
    if ethernet := re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]{1,3})?)GbE", rate):
        return float(ethernet[1])
    width, _, speed = rate.partition("x")
    return int(width) * LANE_GBIT_S.get(speed, 0.0) if width.isdecimal() and len(width) < 3 else 0.0
