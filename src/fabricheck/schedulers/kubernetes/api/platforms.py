"""What a node's labels and resources say about its platform and its RDMA devices."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from fabricheck.fabric.domains import Topology
from fabricheck.fabric.placement import match_names
from fabricheck.fabric.platforms import (
    EFA,
    GKE_NETWORK,
    NETWORK_DRIVER,
    RDMA_CLASSES,
    RDMA_RESOURCES,
    is_gpu_class,
    is_rdma_class,
    is_rdma_resource,
    is_unknown_resource,
    platform_with_labels,
)
from fabricheck.model.codec import Json
from fabricheck.model.wording import natural
from fabricheck.schedulers.kubernetes.api.devices import DeviceId
from fabricheck.schedulers.kubernetes.api.nodes import Node

# A plugin that shares adapters offers 63 or 1000 tickets, of which one opens them all.
_MOST_ADAPTERS = 32
# Where each rail has a resource of its own, what it offers beyond one are virtual functions of one adapter.
_FEWEST_RAILS, _MOST_RAILS = 4, 16


def platform_of(node: Node) -> str:
    platform = platform_with_labels(node.labels)
    return platform.name if platform else "generic"


def rdma_resources(node: Node) -> dict[str, int]:
    """What a pod asks for in order to get all of the node's RDMA adapters."""
    offered = [name for name, amount in node.allocatable.items() if amount]
    names = [name for name in RDMA_RESOURCES if name in offered][:1]
    names = names or sorted(filter(is_rdma_resource, offered)) or list(_rdma_classes(node))
    shares = {name: whole_share(node, name) for name in names}
    has_functions_by_rail = len(shares) >= _FEWEST_RAILS and sum(shares.values()) > _MOST_RAILS
    return dict.fromkeys(shares, 1) if has_functions_by_rail else shares


def _rdma_classes(node: Node) -> Iterator[str]:
    """Several classes may hold the same adapter, which can be claimed only once."""
    taken: set[DeviceId] = set()
    for name in sorted(
        node.devices, key=lambda one: (one not in RDMA_CLASSES, -len(node.devices[one].ids), one)
    ):
        ids = node.devices[name].ids
        has_rdma_driver = all(driver == NETWORK_DRIVER or is_rdma_class(driver) for driver, _, _ in ids)
        if (is_rdma_class(name) or has_rdma_driver) and taken.isdisjoint(ids):
            taken |= ids
            yield name


def unknown_resources(node: Node) -> list[str]:
    """Resources and device classes that could be adapters."""
    offered = [name for name, amount in node.allocatable.items() if amount and is_unknown_resource(name)]
    known = [name for name in node.devices if is_gpu_class(name) or name.startswith("compute-domain")]
    return [name for name in offered if name not in known]


def gke_networks(node: Node) -> list[str]:
    """Those that a pod can join besides the default one, in the order of their numbers."""
    names = [name for name, amount in node.allocatable.items() if amount and name.startswith(GKE_NETWORK)]
    return sorted((name.removeprefix(GKE_NETWORK) for name in names if not name.endswith(".IP")), key=natural)


def whole_share(node: Node, resource: str) -> int:
    offered = int(node.allocatable.get(resource, 1))
    return 1 if "shared" in resource or (offered > _MOST_ADAPTERS and resource != EFA) else max(offered, 1)


def rdma_type(node: Node, resources: Sequence[str]) -> str:
    """As far as names can tell; the node suite reads the link layer itself."""
    names = " ".join(resources).lower()
    flavor = node.labels.get("backend.coreweave.cloud/flavor")
    if EFA in resources or "efa." in names:
        return "EFA"
    if (
        flavor == "roce"
        or "roce" in names
        or GKE_NETWORK in names
        or "mrdma" in names
        or platform_of(node) == "OCI"
    ):
        return "RoCE"
    if flavor == "infiniband" or re.search(r"infiniband|(?<![a-z])ib(?![a-z])", names):
        return "InfiniBand"
    return "RDMA"


def blocks_of(names: Sequence[str], topology: Topology | None) -> list[str | None]:
    """Each node's torset or block; None where it is not known."""
    if topology is None:
        return [None] * len(names)
    torsets = {ours: topology.paths[theirs][0] for theirs, ours in match_names(topology, names).items()}
    blocks = {name: topology.source_values.get(torset, torset) for name, torset in torsets.items()}
    return [blocks.get(name) for name in names]


def helm_topology(nodes: Sequence[Node], topology: Topology | None) -> Json:
    """The `topology` values of the benchmark chart, for nodes in rank order."""
    blocks = blocks_of([node.name for node in nodes], topology)
    gpus = [int(node.allocatable[node.gpu_resource]) if node.gpu_resource else 0 for node in nodes]
    rdma = list(rdma_resources(nodes[0]))
    return {
        "topology": {
            "nodes": [
                {"name": node.name, "gpus": own, "rank": rank, "topologyBlock": block or "unknown"}
                for rank, (node, own, block) in enumerate(zip(nodes, gpus, blocks, strict=True))
            ],
            "summary": {
                "totalNodes": len(nodes),
                "totalGpus": sum(gpus),
                "gpusPerNode": min(gpus),
                "worldSize": sum(gpus),
            },
            "rdmaType": rdma[0] if len(rdma) == 1 else "",  # empty: the run finds them all again
            "platform": platform_of(nodes[0]),
            "allSameBlock": len(set(blocks)) == 1 and None not in blocks,
        }
    }
