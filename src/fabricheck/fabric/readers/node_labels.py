"""Kubernetes node lists, and the labels in which platforms state where a node is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from fabricheck.model.errors import InputError

HOSTNAME_LABEL = "kubernetes.io/hostname"
TORSET_LABEL = "ib/torset"
GUIDS_ANNOTATION = "ib/hca-guids"
_MOST_TIERS = 16
_UNKNOWN_VALUES = ("", "no-imds-data")
_KIND = re.compile(r"[A-Z][A-Za-z0-9]{0,62}")
_NEARLY_ALIKE = 0.75  # three letters of four; `Pod` and `NodePool` stay below it
_TABLE_ROW = re.compile(r"^(\S+)[ \t].*[ \t]([\w./-]+=\S*)[ \t]*$", re.MULTILINE)


def tier_label(tier: int) -> str:
    """Our own label for a tier; tier 1 is the torset."""
    return TORSET_LABEL if tier == 1 else f"ib/tier-{tier}"


@dataclass(frozen=True)
class Scheme:
    keys: tuple[str, ...]  # nearest the node first
    island_key: str = ""  # nodes that differ in it have no RDMA path between them


def _scheme(prefix: str, *suffixes: object, island: str = "") -> Scheme:
    return Scheme(tuple(f"{prefix}{suffix}" for suffix in suffixes), prefix + island if island else "")


NVLINK_SCHEMES = (
    _scheme("nvidia.com/", "gpu.clique"),
    _scheme("accelerator.topograph.run/", "domain"),
    _scheme("network.topology.nvidia.com/", "accelerator"),
    _scheme("ds.coreweave.com/", "nvlink.domain"),
)
SWITCH_SCHEMES = (
    Scheme(tuple(tier_label(tier) for tier in range(1, _MOST_TIERS))),
    _scheme("fabric.topograph.run/tier-", *range(_MOST_TIERS)),
    _scheme("network.topology.nvidia.com/", "leaf", "block", "spine", "core", "datacenter"),
    _scheme("cloud.google.com/gce-topology-", "subblock", "block"),  # GKE
    _scheme("topology.k8s.aws/network-node-layer-", *range(_MOST_TIERS, 0, -1)),  # EKS
    _scheme("oci.oraclecloud.com/rdma.", "local_block_id", "network_block_id", "hpc_island_id"),
    _scheme("backend.coreweave.cloud/", "leafgroup", "superpod", "fabric", island="fabric"),
    _scheme("ib.coreweave.cloud/", "leafgroup", "superpod", "fabric", island="fabric"),
    _scheme("topology.nebius.com/", "tier-1", "tier-2", "gpu-cluster-id", island="gpu-cluster-id"),
)


def nodes_in(document: Any, source: str) -> list[Mapping[str, Any]] | None:
    """The nodes of a `List`, a `NodeList`, a plain list or one `Node`; None for any other document."""
    items = document.get("items", [document]) if isinstance(document, dict) else document
    if not isinstance(items, list):
        return None
    objects = [item for item in items if isinstance(item, dict)]
    nodes = [item for item in objects if _kind(item) == "Node" and _name(item)]
    if not nodes:
        return [] if isinstance(document, dict) and not items else None
    for number, item in enumerate(objects, 1):
        if _kind(item) == "Node" and not _name(item):
            raise InputError(f"{source}: item {number} has no metadata.name")
        # `kubectl get nodes,pods` lists other kinds too, but none that is spelt nearly so.
        if _kind(item) != "Node" and not _is_another_kind(_kind(item)):
            raise InputError(f"{source}: item {number} has the kind {_kind(item)!r:.60}; a node's is 'Node'")
    return [*nodes]


def _kind(item: Mapping[str, Any]) -> str:
    """The items of the API's own `NodeList` have none."""
    return str(item.get("kind") or "Node")


def _name(item: Mapping[str, Any]) -> str:
    name = metadata(item).get("name")
    return str(name) if name and isinstance(name, (str, int)) else ""


def _is_another_kind(kind: str) -> bool:
    return bool(_KIND.fullmatch(kind)) and SequenceMatcher(None, kind.lower(), "node").ratio() < _NEARLY_ALIKE


def nodes_in_table(text: str) -> list[Mapping[str, Any]] | None:
    """The nodes of `kubectl get nodes --show-labels`."""
    if "kubernetes.io/hostname=" not in text:
        return None
    return [
        {"metadata": {"name": name, "labels": dict(pair.partition("=")[::2] for pair in labels.split(","))}}
        for name, labels in _TABLE_ROW.findall(text)
    ]


def metadata(node: Mapping[str, Any]) -> Mapping[str, Any]:
    found = node.get("metadata")
    return found if isinstance(found, Mapping) else {}


def labels_by_node(nodes: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, str]]:
    """Each node's labels, without those that say that the value is not known."""
    labelled = {}
    for node in nodes:
        labels = metadata(node).get("labels")
        pairs = labels.items() if isinstance(labels, Mapping) else ()
        known = {str(key): str(value) for key, value in pairs if value not in (None, *_UNKNOWN_VALUES)}
        labelled[str(metadata(node).get("name"))] = known
    return labelled
