"""Nodes, what is free on them, and why one cannot take a pod."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fabricheck.fabric.platforms import GPU_CLASSES, is_gpu_class
from fabricheck.model.codec import Json
from fabricheck.model.wording import count, listing, natural
from fabricheck.schedulers.kubernetes.api.client import Client
from fabricheck.schedulers.kubernetes.api.devices import Devices, Inventory, read_inventory
from fabricheck.schedulers.kubernetes.api.kinds import NODES, PODS
from fabricheck.schedulers.kubernetes.api.transport import ApiError
from fabricheck.workloads.pods import dig, items, quantity

GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
# The taints with which the clouds and the GPU operator keep other pods off GPU nodes.
GPU_TOLERATIONS: tuple[Json, ...] = (
    *({"key": name, "operator": "Exists"} for name in GPU_RESOURCES),
    {"key": "sku", "operator": "Equal", "value": "gpu"},
)
# GKE puts this taint on every Arm node, such as A4X.
ANY_ARCHITECTURE: Json = {"key": "kubernetes.io/arch", "operator": "Exists"}
REASON_ANNOTATION = "fabricheck/cordon-reason"
IN_USE = " in use"
TAINTED, TOO_FEW = "tainted", "only"  # how those obstacles begin
NOT_FINISHED = "status.phase!=Succeeded,status.phase!=Failed"


@dataclass(frozen=True)
class Node:
    name: str
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    allocatable: dict[str, float] = field(default_factory=dict)
    ready: bool = True
    cordoned: bool = False
    taints: tuple[Json, ...] = ()
    pods: dict[str, dict[str, float]] | None = None  # requests by `namespace/name`; None if we may not look
    devices: dict[str, Devices] = field(default_factory=dict)  # by class; they count as allocatable too
    cordon_reason: str = ""

    @property
    def manifest(self) -> Json:
        """The part of the Node object from which its place in the fabric is read."""
        return {"metadata": {"name": self.name, "labels": self.labels, "annotations": self.annotations}}

    @property
    def gpu_resource(self) -> str | None:
        classes = [*GPU_CLASSES, *filter(is_gpu_class, sorted(self.devices))]
        return next((name for name in (*GPU_RESOURCES, *classes) if self.allocatable.get(name)), None)

    def whole_devices(self, resource: str) -> int:
        """A plugin that slices time offers each GPU several times, and hands out different ones first."""
        offered = int(self.allocatable.get(resource, 0))
        replicas, gpus = (
            int(quantity(self.labels.get(f"nvidia.com/gpu.{key}")) or 0) for key in ("replicas", "count")
        )
        is_sliced = resource.startswith("nvidia.com/gpu") and replicas > 1 and offered > gpus > 0
        return offered // replicas if is_sliced else offered

    def free(self, resource: str) -> float:
        taken = sum(requests.get(resource, 0) for requests in (self.pods or {}).values())
        return self.allocatable.get(resource, 0) - taken

    def obstacle(self, tolerations: Sequence[Json] = GPU_TOLERATIONS) -> str | None:
        """Why it takes no new pod, whatever the pod asks for."""
        if not self.ready:
            return "not Ready"
        if self.cordoned:
            return "cordoned"
        for taint in self.taints:
            is_tolerated = any(_tolerates(toleration, taint) for toleration in tolerations)
            if taint["effect"] != "PreferNoSchedule" and not is_tolerated:
                return f"{TAINTED} {taint['key']}"
        return None

    def shortage(self, resource: str, wanted: float) -> str | None:
        if self.free(resource) >= wanted:
            return None
        if not (total := self.allocatable.get(resource)):
            return f"no {resource}"
        if total < wanted:
            return f"{TOO_FEW} {_amount(resource, total)} of {_amount(resource, wanted)} {resource}"
        return resource + IN_USE

    def holders(self, resource: str) -> list[str]:
        return [name for name, requests in (self.pods or {}).items() if requests.get(resource)]


@dataclass(frozen=True)
class FreeNodes:
    free: tuple[Node, ...]
    busy: tuple[tuple[Node, str], ...]  # the others, each with the reason

    @property
    def why_not(self) -> str:
        return explain_obstacles({node.name: reason for node, reason in self.busy})


def free_nodes(client: Client, selector: str | None = None) -> FreeNodes:
    """Ready, uncordoned nodes whose GPUs are all idle. Where no node has a GPU, none is asked for."""
    nodes = read_nodes(client, selector)
    resource = next((node.gpu_resource for node in nodes if node.gpu_resource), None)

    def reason(node: Node) -> str | None:
        own = node.gpu_resource or resource
        obstacle = node.obstacle([*GPU_TOLERATIONS, ANY_ARCHITECTURE] if own else GPU_TOLERATIONS)
        return obstacle or (node.shortage(own, node.allocatable.get(own) or 1) if own else None)

    reasons = [(node, reason(node)) for node in nodes]
    return FreeNodes(
        tuple(node for node, why in reasons if not why), tuple((node, why) for node, why in reasons if why)
    )


def is_device_class(name: str) -> bool:
    """A device plugin's resource always has a slash in its name, and a class never."""
    return "/" not in name


def read_nodes(client: Client, selector: str | None = None, inventory: Inventory | None = None) -> list[Node]:
    nodes = _read_nodes(client, selector)
    inventory = inventory or read_inventory(client)
    return [_with_devices(node, inventory) for node in nodes]


def _with_devices(node: Node, inventory: Inventory) -> Node:
    """A class counts like a resource, and a claim like a pod that asks for it."""
    if not (devices := inventory.by_node.get(node.name)):
        return node
    claims: dict[str, dict[str, float]] = {}
    for name, own in devices.items():
        for holder, amount in Counter(filter(None, map(inventory.holders.get, own.ids))).items():
            claims.setdefault(f"claim {holder}", {})[name] = amount
    allocatable = node.allocatable | {name: len(own.ids) for name, own in devices.items()}
    pods = {**(node.pods or {}), **claims} if claims else node.pods
    return replace(node, allocatable=allocatable, pods=pods, devices=devices)


def _read_nodes(client: Client, selector: str | None) -> list[Node]:
    nodes = [parse_node(item) for item in client.list(NODES, selector, keep=_without_bulk)]
    nodes.sort(key=lambda node: natural(node.name))
    try:
        pods = client.within("").list(PODS, fields=f"{NOT_FINISHED},spec.nodeName!=", keep=_usage)
    except ApiError as error:
        if error.status != 403:
            raise
        return nodes
    by_node: dict[str, dict[str, dict[str, float]]] = {}
    for pod in pods:
        by_node.setdefault(pod["node"], {})[pod["name"]] = pod["requests"]
    return [replace(node, pods=by_node.get(node.name, {})) for node in nodes]


def parse_node(item: Json) -> Node:
    metadata, spec, status = item["metadata"], item.get("spec", {}), item.get("status", {})
    return Node(
        metadata["name"],
        metadata.get("labels") or {},
        metadata.get("annotations") or {},
        _quantities(status.get("allocatable") or {}),
        ready=has_condition(item, "Ready"),
        cordoned=bool(spec.get("unschedulable")),
        taints=tuple(spec.get("taints") or ()),
        cordon_reason=cordon_reason(item),
    )


def cordon_reason(node: Json) -> str:
    """`kubectl uncordon` leaves our annotation, so it counts only if its writer also set today's cordon."""
    for writer in items(node, "metadata", "managedFields"):
        fields = writer.get("fieldsV1")
        has_cordoned = dig(fields, "f:spec", "f:unschedulable") is not None
        if has_cordoned and dig(fields, "f:metadata", "f:annotations", f"f:{REASON_ANNOTATION}") is None:
            return ""
    return str(dig(node, "metadata", "annotations", REASON_ANNOTATION) or "")


def has_condition(item: Json, *types: str) -> bool:
    return any(
        one["type"] in types and one["status"] == "True" for one in items(item, "status", "conditions")
    )


def explain_obstacles(reasons: Mapping[str, str]) -> str:
    """`2 nodes: cordoned (a, b); 1 node: not Ready (c)`."""
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    ordered = sorted(names.items(), key=lambda item: -len(item[1]))
    parts = [f"{count(len(group), 'node')}: {reason} ({listing(group, 4)})" for reason, group in ordered]
    return "; ".join(parts)


def parse_quantity(text: object) -> float:
    """`500m`, `16Gi`, `1k`."""
    if (amount := quantity(str(text).strip())) is None:
        raise ValueError(f"{text!r} is not a Kubernetes quantity such as 4, 500m or 16Gi")
    return amount


def pod_requests(spec: Json) -> dict[str, float]:
    """What the scheduler counts: containers and sidecars add up, and init containers take turns."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()  # `|` takes the larger of each amount
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            running += _requests(container)
        else:
            peak |= running + _requests(container)
    for container in spec["containers"]:
        running += _requests(container)
    return dict(peak | running)


def _requests(container: Json) -> Counter[str]:
    resources = container.get("resources") or {}
    return Counter(_quantities({**(resources.get("limits") or {}), **(resources.get("requests") or {})}))


def _quantities(texts: Json) -> dict[str, float]:
    return {name: parse_quantity(text) for name, text in texts.items()}


def _amount(resource: str, amount: float) -> str:
    is_bytes = resource == "memory" or resource.startswith("hugepages-")
    return f"{amount / 2**30:.3g}Gi" if is_bytes else f"{amount:g}"


def _tolerates(toleration: Json, taint: Json) -> bool:
    if toleration.get("effect") not in (None, "", taint["effect"]):
        return False
    if toleration.get("operator") == "Exists":
        return toleration.get("key") in (None, "", taint["key"])
    return (toleration.get("key"), toleration.get("value", "")) == (taint["key"], taint.get("value", ""))


def _without_bulk(node: Json) -> Json:
    if not dig(node, "spec", "unschedulable"):
        node["metadata"].pop("managedFields", None)
    node.get("status", {}).pop("images", None)
    return node


def _usage(pod: Json) -> Json:
    name = f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
    return {"name": name, "node": pod["spec"]["nodeName"], "requests": pod_requests(pod["spec"])}
