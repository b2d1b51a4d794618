"""Slurm's `topology.conf` and `topology.yaml`, `scontrol show topology`, and `sharp_cmd topology`.

SHARP writes the tree syntax with port GUIDs for nodes, and lists a switch's parents among its `Switches`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from fabricheck.fabric.graph import Adapter, Cable, Fabric, Switch, stand_in_guid
from fabricheck.formats.hostlist import MOST_HOSTS, expand
from fabricheck.model.errors import InputError
from fabricheck.model.wording import listing

_STATEMENT = re.compile(r"\b(?:SwitchName|BlockName|BlockSizes)[ \t]*=", re.IGNORECASE)
_PAIR = re.compile(r'\b(\w{1,30})[ \t]*=[ \t]*(?:"([^"]*)"|(?!\w+=)(\S*))')
_GUID = re.compile(r"0x[0-9a-fA-F]{1,16}")
_FEWEST_TO_SHOW_A_WIDTH = 9  # GUIDs lose their leading zeros, so among a few one may well be shorter


@dataclass
class SlurmTopology:
    source: str
    nodes: dict[str, list[str]] = field(default_factory=dict)  # of each leaf switch
    children: dict[str, list[str]] = field(default_factory=dict)  # of each upper switch
    blocks: dict[str, list[str]] = field(default_factory=dict)
    block_sizes: list[int] = field(default_factory=list)
    truncated: str = ""
    _names: int = 0

    @property
    def lists_guids(self) -> bool:
        nodes = [node for nodes in self.nodes.values() for node in nodes]
        return sum(node.startswith("0x") for node in nodes) * 2 > len(nodes)

    def add(self, table: dict[str, list[str]], name: str, hostlist: str) -> None:
        names = expand("" if hostlist == "(null)" else hostlist)
        self._names += len(names)
        if self._names > MOST_HOSTS:
            raise InputError(f"{self.source} names more than {MOST_HOSTS:,} hosts and switches")
        if table.setdefault(name, names) != names:
            raise InputError(f"{self.source} defines {name} twice")


def is_slurm_topology(text: str) -> bool:
    return bool(_STATEMENT.search(text))


def read_slurm_topology(text: str, source: str) -> SlurmTopology:
    topology = SlurmTopology(source)
    lines = (line.partition("#")[0] for line in re.sub(r"\\[ \t]*\n[ \t]*", "", text).split("\n"))
    statements = list(filter(_STATEMENT.search, lines))
    for number, line in enumerate(statements, 1):
        _add_line(topology, line, is_last=number == len(statements))
    *others, last = [node for nodes in topology.nodes.values() for node in nodes] or [""]
    is_shortest = len(others) >= _FEWEST_TO_SHOW_A_WIDTH and len(last) < min(map(len, others))
    if is_shortest and text.endswith(last) and topology.lists_guids:
        topology.truncated = "it ends in the middle of a GUID"
    return topology


def _add_line(topology: SlurmTopology, line: str, *, is_last: bool) -> None:
    pairs = {key.lower(): quoted or bare for key, quoted, bare in _PAIR.findall(line)}
    members = pairs.get("switches", pairs.get("nodes"))
    if "blocksizes" in pairs:
        topology.block_sizes = [int(size) for size in re.findall(r"[0-9]{1,9}", pairs["blocksizes"])]
    elif "" in (pairs.get("blockname"), pairs.get("switchname")):
        topology.truncated = f"the line {line.strip()!r:.60} has no name"
    elif members == "" and "switchname" in pairs and not is_last:  # a generator's line for an empty rack
        topology.add(topology.nodes, pairs["switchname"], "")
    elif not members or members.endswith(",") or members.count("[") > members.count("]"):
        if "switchname" in pairs or members:
            topology.truncated = f"the line {line.strip()!r:.60} is cut short"
    elif "blockname" in pairs:
        topology.add(topology.blocks, pairs["blockname"], members)
    elif "switchname" in pairs:
        table = topology.children if "switches" in pairs else topology.nodes
        topology.add(table, pairs["switchname"], members)


def read_slurm_yaml(topologies: list[Any], source: str) -> SlurmTopology:
    """The cluster's default topology in a parsed `topology.yaml`, else the first tree or set of blocks."""
    topology = SlurmTopology(source)
    try:
        usable = [item for item in topologies if "tree" in item or "block" in item]
        chosen = next((item for item in usable if item.get("cluster_default")), usable[0])
        for switch in chosen.get("tree", {}).get("switches", []):
            if switch.get("children"):
                topology.add(topology.children, _name(switch["switch"]), _hostlist(switch["children"]))
            else:
                topology.add(
                    topology.nodes,
                    _name(switch["switch"]),
                    _hostlist(switch["nodes"] if "children" not in switch else switch.get("nodes")),
                )
        for block in chosen.get("block", {}).get("blocks", []):
            topology.add(topology.blocks, _name(block["block"]), _hostlist(block.get("nodes")))
        topology.block_sizes = [int(size) for size in chosen.get("block", {}).get("block_sizes", [])]
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{source} holds no whole tree or block topology") from error
    return topology


def _name(value: Any) -> str:
    if not isinstance(value, (str, int)):
        raise TypeError("not a name")
    return str(value)


def _hostlist(value: Any) -> str:
    """An empty `nodes:` is an empty rack."""
    if value is None:
        return ""
    return ",".join(map(_name, value)) if isinstance(value, list) else _name(value)


def fabric_from_tree(tree: SlurmTopology) -> Fabric:
    guids = {name: stand_in_guid(tree.source, name) for name in (*tree.nodes, *tree.children)}
    pairs = [(parent, child) for parent, children in tree.children.items() for child in children]
    undefined = sorted({child for _, child in pairs if child not in guids})
    ends = {tuple(sorted((guids[parent], guids[child]))) for parent, child in pairs if child in guids}
    of_sharp = tree.lists_guids
    seats = [(node, guids[leaf]) for leaf, nodes in tree.nodes.items() for node in dict.fromkeys(nodes)]
    dangling = f"it names but never defines {listing(undefined, 3)}" if undefined else ""
    return Fabric(
        tree.source,
        {guid: Switch(guid, name) for name, guid in guids.items()},
        [_adapter(node, leaf, of_sharp) for node, leaf in seats],
        [Cable(a, 0, b, 0) for a, b in sorted(ends)],
        truncated=tree.truncated or dangling,
        stated_levels={} if of_sharp else {guids[name]: level for name, level in _heights(tree).items()},
        one_subnet=of_sharp,
    )


def _adapter(node: str, switch: int, of_sharp: bool) -> Adapter:
    if of_sharp and _GUID.fullmatch(node):
        return Adapter(int(node, 16), "", "", switch)
    return Adapter(stand_in_guid(switch, node), "" if of_sharp else node, "", switch)


def _heights(tree: SlurmTopology) -> dict[str, int]:
    heights = dict.fromkeys(tree.nodes, 1)
    try:
        for name in TopologicalSorter(tree.children).static_order():
            if name in tree.children:
                heights[name] = 1 + max((heights.get(child, 1) for child in tree.children[name]), default=1)
    except CycleError as error:
        raise InputError(f"{tree.source} has a cycle of switches: {listing(error.args[1])}") from error
    return heights
