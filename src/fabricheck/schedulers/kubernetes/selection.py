"""Choosing the nodes of a run, or saying why there are not enough."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fabricheck.fabric.domains import Topology
from fabricheck.fabric.placement import place
from fabricheck.fabric.platforms import is_gpu_resource
from fabricheck.formats.hostlist import expand
from fabricheck.model.codec import Json
from fabricheck.model.errors import InputError, NoFreeNodes
from fabricheck.model.wording import count, listing
from fabricheck.schedulers.capabilities import MARK
from fabricheck.schedulers.kubernetes.api.nodes import (
    IN_USE,
    TAINTED,
    TOO_FEW,
    Node,
    explain_obstacles,
    pod_requests,
)
from fabricheck.schedulers.kubernetes.hardware import Hardware
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.schedulers.target import Target

DEFAULT_NODES = 2
_GPU_MODEL = "nvidia.com/gpu.product"
_GPU_LABELS = (_GPU_MODEL, "nvidia.com/gpu.present", "cloud.google.com/gke-accelerator")
_MACHINE_TYPE = "node.kubernetes.io/instance-type"
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


@dataclass(frozen=True)
class Pool:
    """The nodes to choose from, and how they were asked for."""

    nodes: tuple[Node, ...]
    asked: Literal["number", "names", "all", "idle"]
    wanted: int  # how many make a whole run
    to_come: tuple[str, ...] = ()  # named, and not there yet

    @property
    def is_one_by_one(self) -> bool:
        """Each of them was asked for, so each gets a verdict."""
        return self.asked in ("names", "all")

    @property
    def retested(self) -> set[str]:
        """Those that we cordoned. They stay so while they are tested."""
        ours = (node for node in self.nodes if node.cordoned and node.cordon_reason.startswith(MARK))
        return {node.name for node in ours} if self.is_one_by_one else set()


def pool_of(nodes: Sequence[Node], target: Target, options: KubernetesOptions, *, can_wait: bool) -> Pool:
    excluded = set(expand(target.exclude)) if target.exclude else set()
    where = f"--selector {options.selector} matches" if options.selector else "the cluster has"
    if target.hostlist is not None:
        return _named(nodes, target.hostlist, excluded, where, can_wait)
    kept = [node for node in nodes if node.name not in excluded]
    if target.selection and not options.selector:
        kept = _compute_nodes(kept, target, options)
    wanted = 1 if target.selection else target.node_count or DEFAULT_NODES
    if len(kept) < wanted and (target.selection or not can_wait):
        some = f" ({listing(node.name for node in kept)})" if kept else ""
        besides = " besides those of --exclude" if any(node.name in excluded for node in nodes) else ""
        advice = "" if target.selection else ". --wait TIME waits for an autoscaler to add more"
        raise InputError(
            f"the run needs {count(wanted, 'node')}, but {where} {len(kept)}{some}{besides}{advice}"
        )
    return Pool(tuple(kept), target.selection or "number", DEFAULT_NODES if target.selection else wanted)


def _named(nodes: Sequence[Node], hostlist: str, excluded: set[str], where: str, can_wait: bool) -> Pool:
    by_name, asked = {node.name: node for node in nodes}, list(dict.fromkeys(expand(hostlist)))
    names = [name for name in asked if name not in excluded]
    unknown = tuple(name for name in names if name not in by_name)
    if (unknown and not can_wait) or not asked:
        missing = listing(unknown) if asked else repr(hostlist)
        raise InputError(f"{where} no node called {missing}; its nodes are: {listing(by_name) or 'none'}")
    if not names:
        raise InputError("--exclude leaves none of the nodes of --nodes")
    return Pool(tuple(by_name[name] for name in names if name in by_name), "names", len(names), unknown)


def _compute_nodes(nodes: Sequence[Node], target: Target, options: KubernetesOptions) -> list[Node]:
    """A node whose GPUs have all vanished must still count, so it is also known by its labels and peers."""
    nodes = [node for node in nodes if _is_linux(node)]
    if target.cpu:
        return [node for node in nodes if all(taint["key"] != _CONTROL_PLANE for taint in node.taints)]

    def has_gpus(node: Node) -> bool:
        is_listed = any(is_gpu_resource(name) or name == options.gpu_resource for name in node.allocatable)
        return is_listed or bool(node.gpu_resource) or any(label in node.labels for label in _GPU_LABELS)

    machines = {node.labels.get(_MACHINE_TYPE) for node in nodes if has_gpus(node)} - {None}
    return [node for node in nodes if has_gpus(node) or node.labels.get(_MACHINE_TYPE) in machines] or nodes


def find_obstacles(pool: Pool, spec: Json, hardware: Hardware, *, can_wait: bool) -> dict[str, str]:
    """Why each node cannot take the pod now, or with `can_wait` even once it is idle."""
    requests, retested = hardware.amounts | pod_requests(spec), pool.retested
    obstacles = {}
    for node in pool.nodes:
        own = requests
        if pool.asked == "idle" and node.gpu_resource:  # whatever share of its GPUs the run asks for
            whole = node.allocatable[node.gpu_resource]
            own = requests | {node.gpu_resource: max(whole, requests.get(node.gpu_resource, 0))}
        seen = replace(node, cordoned=False) if node.name in retested else node
        if can_wait and pool.asked != "idle":
            seen = replace(seen, pods=None)
        if reason := _obstacle(seen, spec, own):
            obstacles[node.name] = reason
    return obstacles


def require_enough(pool: Pool, obstacles: dict[str, str], hardware: Hardware) -> None:
    fit, least = len(pool.nodes) - len(obstacles), pool.wanted if pool.asked == "number" else 1
    if fit + len(pool.to_come) < least:
        needs = f"the run needs {count(least, 'node')}, but " if pool.asked == "number" else ""
        raise NoFreeNodes(
            f"{needs}{fit} of {count(len(pool.nodes), 'node')} can take its pod. "
            f"{explain_obstacles(obstacles)}.{_advice(pool, obstacles, hardware)}"
        )


def unavailable(pool: Pool, obstacles: dict[str, str]) -> dict[str, str]:
    """With the pods or claims that keep a node busy."""
    reasons = {}
    for node in pool.nodes:
        if pool.is_one_by_one and (reason := obstacles.get(node.name)):
            holders = node.holders(reason.removesuffix(IN_USE))
            reasons[node.name] = reason + (f" by {listing(holders, 2)}" if holders else "")
    return reasons


def closest(wanted: int, fit: Sequence[Node], topology: Topology | None) -> list[Node]:
    """In rank order, and of one GPU model if there are enough of one."""
    model, number = Counter(node.labels.get(_GPU_MODEL) for node in fit).most_common(1)[0]
    alike = {node.name: node for node in fit if number < wanted or node.labels.get(_GPU_MODEL) == model}
    return [alike[name] for name in place(topology, wanted, list(alike)).hosts]


def _is_linux(node: Node) -> bool:
    return node.labels.get("kubernetes.io/os", "linux") == "linux"


def _obstacle(node: Node, spec: Json, requests: dict[str, float]) -> str | None:
    if not _is_linux(node):
        return "not Linux"
    if any(node.labels.get(key) != value for key, value in spec.get("nodeSelector", {}).items()):
        return "outside the patch's nodeSelector"
    shortages = (node.shortage(resource, amount) for resource, amount in requests.items())
    return node.obstacle(spec.get("tolerations", ())) or next(filter(None, shortages), None)


def _advice(pool: Pool, obstacles: dict[str, str], hardware: Hardware) -> str:
    reasons, advice = set(obstacles.values()), []
    blocked = [node for node in pool.nodes if obstacles.get(node.name, "").endswith(IN_USE)]
    if holders := {pod for node in blocked for name in hardware.amounts for pod in node.holders(name)}:
        advice.append(f"In use by {listing(sorted(holders), 4)}.")
    if blocked and pool.asked != "idle":
        advice.append("--wait TIME waits for busy nodes.")
    if any(reason.startswith(TAINTED) for reason in reasons):
        advice.append("--toleration KEY gets past a taint.")
    if hardware.gpu_resource and any(
        reason.startswith(TOO_FEW) and reason.endswith(hardware.gpu_resource) for reason in reasons
    ):
        advice.append("A node with fewer GPUs than its peers may have lost one; --gpus N runs with fewer.")
    if any(name in reason for name, _ in hardware.rdma for reason in reasons):
        advice.append("--rdma-resource and --rdma-count change what is asked for; `none` asks for nothing.")
    return "".join(" " + sentence for sentence in advice)
