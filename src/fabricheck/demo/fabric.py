"""A made-up InfiniBand fabric, and the files that its tools would print."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

HOSTS, RAILS = 64, 4
HOSTS_ON_A_LEAF = SPINES = 16  # one uplink for each host, so no leaf is oversubscribed
RATE, GB_S = "4xNDR", 50.0


class Switch(NamedTuple):
    name: str
    lid: int

    @property
    def guid(self) -> int:
        return 0x0200000100000000 + self.lid


class Adapter(NamedTuple):
    host: str
    device: str
    lid: int
    leaf: Switch
    port: int  # of the leaf

    @property
    def name(self) -> str:
        return f"{self.host}/{self.device}"

    @property
    def guid(self) -> int:
        return 0x0200000000000000 + self.lid


class Cable(NamedTuple):
    leaf: Switch
    leaf_port: int
    spine: Switch
    spine_port: int

    @property
    def name(self) -> str:
        return f"the cable from {self.leaf.name} port {self.leaf_port} to {self.spine.name}"


@dataclass(frozen=True)
class Fabric:
    adapters: list[Adapter]
    uplinks: dict[Switch, list[Cable]]  # of each leaf, in the order of the spines

    @property
    def cables(self) -> list[Cable]:
        return [cable for cables in self.uplinks.values() for cable in cables]

    def uplink_towards(self, target: Adapter, leaf: Switch) -> Cable:
        """All traffic for an adapter crosses one spine, as with fat-tree routing."""
        return self.uplinks[leaf][target.port - 1]


def rail_optimised_fabric() -> Fabric:
    """Each rail of every 16 hosts has a leaf, and every leaf has a cable to every spine."""
    spines = [Switch(f"spine{number:02}", number) for number in range(1, SPINES + 1)]
    fabric = Fabric([], {})
    for first_host in range(0, HOSTS, HOSTS_ON_A_LEAF):
        for rail in range(RAILS):
            number = len(fabric.uplinks) + 1
            leaf = Switch(f"leaf{number:02}", 100 + number)
            fabric.uplinks[leaf] = [
                Cable(leaf, port, spine, number) for port, spine in enumerate(spines, HOSTS_ON_A_LEAF + 1)
            ]
            for port in range(1, HOSTS_ON_A_LEAF + 1):
                host, lid = f"sim{first_host + port:02}", 1000 + len(fabric.adapters)
                fabric.adapters.append(Adapter(host, f"mlx5_{rail}", lid, leaf, port))
    return fabric


def ibnetdiscover(fabric: Fabric) -> str:
    ports: dict[Switch, list[str]] = {}
    adapters = []
    for one in fabric.adapters:
        ident, description = f'"H-{one.guid:016x}"', f'"{one.host} {one.device}"'
        line = f"[{one.port}]\t{ident}[1]({one.guid:x})\t\t# {description} lid {one.lid} {RATE}"
        ports.setdefault(one.leaf, []).append(line)
        adapters += [
            f"\ncaguid={one.guid:#x}",
            f"Ca\t1 {ident}\t\t# {description}",
            f"[1]({one.guid:x})\t{_far_end(one.leaf, one.port, own_lid=one.lid)}",
        ]
    for leaf, leaf_port, spine, spine_port in fabric.cables:
        ports[leaf].append(f"[{leaf_port}]\t{_far_end(spine, spine_port)}")
        ports.setdefault(spine, []).append(f"[{spine_port}]\t{_far_end(leaf, leaf_port)}")
    lines = ["#", "# Topology file: a simulation by `fabricheck demo`", "#"]
    for switch, own in ports.items():
        title = f'{len(own)} "S-{switch.guid:016x}"\t\t# "{switch.name}" base port 0 lid {switch.lid} lmc 0'
        lines += [f"\nswitchguid={switch.guid:#x}({switch.guid:x})", f"Switch\t{title}", *own]
    return "\n".join([*lines, *adapters]) + "\n"


def _far_end(switch: Switch, port: int, own_lid: int | None = None) -> str:
    own = f"lid {own_lid} lmc 0 " if own_lid else ""
    return f'"S-{switch.guid:016x}"[{port}]\t\t# {own}"{switch.name}" lid {switch.lid} {RATE}'


def dump_fts(fabric: Fabric) -> str:
    tables: dict[Switch, list[str]] = {}
    for target in fabric.adapters:
        for switch, port in _ports_towards(fabric, target):
            tables.setdefault(switch, []).append(f"{target.lid:#06x} {port:03}\n")
    top_lid = fabric.adapters[-1].lid
    return "".join(
        f"Unicast lids [0x0-{top_lid:#x}] of switch Lid {switch.lid} guid {switch.guid:#018x} "
        f"({switch.name}):\n{''.join(rows)}{len(rows)} valid lids dumped\n"
        for switch, rows in tables.items()
    )


def _ports_towards(fabric: Fabric, target: Adapter) -> Iterator[tuple[Switch, int]]:
    for leaf in fabric.uplinks:
        yield leaf, target.port if leaf == target.leaf else fabric.uplink_towards(target, leaf).leaf_port
    for cable in fabric.uplinks[target.leaf]:
        yield cable.spine, cable.spine_port
