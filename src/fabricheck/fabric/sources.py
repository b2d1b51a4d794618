"""From files to a topology. Each kind of source is recognised by its content; this file lists them all."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fabricheck.fabric import saved
from fabricheck.fabric.analysis import analyse
from fabricheck.fabric.domains import Topology
from fabricheck.fabric.graph import ErrorReport, Fabric
from fabricheck.fabric.lldp import fabric_from_lldp
from fabricheck.fabric.nodes import topology_from_blocks, topology_from_nodes
from fabricheck.fabric.readers import (
    iblinkinfo,
    ibnetdiscover,
    ibnetdiscover_ports,
    ibqueryerrors,
    lldpcli,
    slurm_topology,
)
from fabricheck.fabric.readers.captures import with_plain_quotes
from fabricheck.fabric.readers.complaints import complaints_in_capture, with_complaints
from fabricheck.fabric.readers.documents import read_document
from fabricheck.fabric.readers.guid_map import read_guid_map
from fabricheck.fabric.readers.lldp import Neighbours
from fabricheck.fabric.readers.node_labels import nodes_in, nodes_in_table
from fabricheck.fabric.readers.slurm_topology import SlurmTopology
from fabricheck.fabric.roles import matching_hosts, select_hosts
from fabricheck.formats.text import clean, read_text, source_name
from fabricheck.model.errors import InputError
from fabricheck.model.wording import natural

KNOWN_SOURCES = (
    "ibnetdiscover, iblinkinfo, sharp_cmd topology, lldpcli, Slurm's topology.conf or topology.yaml, "
    "a Kubernetes node list, or fabricheck topology --format json"
)
_FABRIC_READERS = (
    (ibnetdiscover.is_ibnetdiscover, ibnetdiscover.read_ibnetdiscover),
    (ibnetdiscover_ports.is_ibnetdiscover_ports, ibnetdiscover_ports.read_ibnetdiscover_ports),
    (iblinkinfo.is_iblinkinfo, iblinkinfo.read_iblinkinfo),
)


@dataclass(frozen=True)
class NodeList:
    source: str
    nodes: Sequence[Mapping[str, Any]]


Part = Fabric | ErrorReport | Neighbours | SlurmTopology | NodeList | Topology


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes many tuples and no cycles. Looking for cycles meanwhile would take most of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def load_topology(
    paths: Iterable[str | Path], *, guids: str | Path | None = None, hosts: str | None = None
) -> Topology:
    """The topology in these files (`-` is standard input). Look at its `gaps` before acting on it."""
    return assemble(read_files(paths), guids=load_guids(guids), hosts=hosts)


def topology_from_text(
    text: str,
    source: str = "the topology",
    *,
    guids: Mapping[int, str] | None = None,
    hosts: str | None = None,
) -> Topology:
    return assemble(read_parts(clean(text), source), guids=guids, hosts=hosts)


def load_guids(
    path: str | Path | None, columns: Sequence[str] = (), tell: Callable[[str], None] = lambda _: None
) -> dict[int, str] | None:
    return None if path is None else read_guid_map(read_text(path), source_name(path), columns, tell)


def read_files(paths: Iterable[str | Path]) -> list[Part]:
    return [part for path in dict.fromkeys(paths) for part in read_parts(read_text(path), source_name(path))]


@_collector_paused()
def read_parts(text: str, source: str) -> list[Part]:
    """What one text holds: a capture may have error counters after the fabric."""
    errors = [ibqueryerrors.read_ibqueryerrors(text, source)] if ibqueryerrors.is_ibqueryerrors(text) else []
    if errors and "Link info:" in text and not ibnetdiscover.is_ibnetdiscover(text):
        return [*errors]  # --report-port quotes single lines of iblinkinfo
    plain = with_plain_quotes(text)
    for recognises, read in _FABRIC_READERS:
        if recognises(plain):
            return [with_complaints(read(plain, source), complaints_in_capture(text)), *errors]
    if errors:
        return [*errors]
    if lldpcli.is_lldpcli(text):
        return [*lldpcli.read_lldpcli(text, source)]
    if slurm_topology.is_slurm_topology(text) and not text.lstrip().startswith(("{", "apiVersion")):
        return [_from_slurm(slurm_topology.read_slurm_topology(text, source))]
    if parts := _read_document(text, source):
        return parts
    raise InputError(_why_unknown(text, source))


def _read_document(text: str, source: str) -> list[Part]:
    document = read_document(text, source)
    if saved.is_saved(document):
        restored = saved.restore(document, source)
        return [restored] if isinstance(restored, Topology) else [*restored]
    if isinstance(document, list) and any(isinstance(item, dict) and "topology" in item for item in document):
        return [_from_slurm(slurm_topology.read_slurm_yaml(document, source))]
    nodes = nodes_in_table(text) if document is None else nodes_in(document, source)
    return [] if nodes is None else [NodeList(source, nodes)]


def _from_slurm(stated: SlurmTopology) -> Part:
    if not any(stated.nodes.values()) and not any(stated.blocks.values()):
        raise InputError(f"{stated.source} is truncated, or has no switch or block with nodes")
    return slurm_topology.fabric_from_tree(stated) if stated.nodes else stated


def _why_unknown(text: str, source: str) -> str:
    if not text.strip():
        return f"{source} is empty"
    if "# Topology file:" in text or "vendid=" in text or "Switch: 0x" in text:
        return f"{source} is truncated: it ends before its first whole record"
    first = text.strip().partition("\n")[0]
    return f"{source} is not a topology; it starts {first!r:.80}. These are understood: {KNOWN_SOURCES}"


@_collector_paused()
def assemble(
    parts: Sequence[Part],
    *,
    guids: Mapping[int, str] | None = None,
    hosts: str | None = None,
    interfaces: tuple[str, ...] = (),
) -> Topology:
    if lists := [part for part in parts if isinstance(part, Neighbours)]:
        fabric, unplaced = fabric_from_lldp(lists, interfaces)
        others = [part for part in parts if not isinstance(part, Neighbours)]
        topology = assemble([fabric, *others], guids=guids, hosts=hosts)
        absent = {*topology.unplaced_hosts, *(matching_hosts(unplaced, hosts) if hosts else unplaced)}
        return replace(
            topology,
            unplaced_hosts=tuple(sorted(absent, key=natural)),
            truncations=topology.truncations | {one.source: one.truncated for one in lists if one.truncated},
        )
    if not parts:
        raise InputError("`lldpcli show chassis` alone describes no fabric; add `lldpcli show neighbors`")
    reports = tuple(part for part in parts if isinstance(part, ErrorReport))
    shapes = [part for part in parts if not isinstance(part, ErrorReport)]
    fabrics = [part for part in shapes if isinstance(part, Fabric)]
    node_lists = [part for part in shapes if isinstance(part, NodeList)]
    if not shapes:
        raise InputError(f"error counters alone describe no fabric; also give one of: {KNOWN_SOURCES}")
    if len(fabrics) == len(shapes):
        topology = analyse(fabrics, guids=guids, hosts=hosts)
    elif len(node_lists) == len(shapes):
        topology = _from_node_lists(node_lists, hosts)
    elif len(shapes) == 1 and isinstance(shapes[0], SlurmTopology):
        topology = topology_from_blocks(shapes[0], hosts=hosts)
    elif len(shapes) == 1 and isinstance(shapes[0], Topology):
        topology = _restricted(shapes[0], hosts) if hosts else shapes[0]
    else:
        raise InputError(
            "node labels and Slurm blocks cannot be combined with another source; "
            "to name a fabric's hosts by their nodes' annotations, give the node list to --guids"
        )
    return replace(topology, error_reports=reports)


def _restricted(topology: Topology, hosts: str) -> Topology:
    chosen = select_hosts(topology.paths, hosts)
    tiers = []
    for tier in topology.tiers:
        kept = {name: tuple(host for host in members if host in chosen) for name, members in tier.items()}
        tiers.append({name: members for name, members in kept.items() if members})
    return replace(topology, tiers=tuple(tiers))


def _from_node_lists(lists: list[NodeList], hosts: str | None) -> Topology:
    nodes, source = [node for part in lists for node in part.nodes], " + ".join(part.source for part in lists)
    if topology := topology_from_nodes(nodes, source, hosts=hosts):
        return topology
    raise InputError(
        f"none of the {len(nodes):,} nodes in {source} has a topology label of GKE, EKS, OCI, CoreWeave, "
        "Nebius, topograph or NVLink, or ib/torset; `fabricheck label` writes that one"
    )
