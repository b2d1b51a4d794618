"""What each pod asks of its node: the GPUs and RDMA adapters of the kind of node that the run is for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fabricheck.fabric.platforms import EFA, GKE_NETWORK, GPU_CLASSES, is_gpu_resource
from fabricheck.model.errors import InputError
from fabricheck.model.wording import count, listing
from fabricheck.schedulers.kubernetes.api.devices import Inventory
from fabricheck.schedulers.kubernetes.api.nodes import GPU_RESOURCES, Node, is_device_class
from fabricheck.schedulers.kubernetes.api.platforms import rdma_resources, whole_share
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.schedulers.target import Target

_HUGE_PAGES, _PAGE_MIB = "hugepages-2Mi", 2


@dataclass(frozen=True)
class Hardware:
    gpu_resource: str | None = None
    gpus: int = 0
    rdma: tuple[tuple[str, int], ...] = ()
    huge_pages_mib: int = 0  # EFA's library takes its buffers from them

    @property
    def amounts(self) -> dict[str, float]:
        """By resource or device class."""
        return {**({self.gpu_resource: self.gpus} if self.gpu_resource else {}), **dict(self.rdma)}

    @property
    def limits(self) -> dict[str, str]:
        limits = {name: str(amount) for name, amount in self.amounts.items() if not is_device_class(name)}
        if self.huge_pages_mib:
            limits[_HUGE_PAGES] = f"{self.huge_pages_mib}Mi"
        return limits

    @property
    def gke_networks(self) -> tuple[str, ...]:
        return tuple(name.removeprefix(GKE_NETWORK) for name, _ in self.rdma if name.startswith(GKE_NETWORK))


def choose_hardware(
    nodes: Sequence[Node],
    wanted: int,
    target: Target,
    options: KubernetesOptions,
    *,
    can_grow: bool,
    inventory: Inventory,
) -> Hardware:
    """The best-equipped kind of which there are enough, busy or not.

    Falling back to lesser nodes because the good ones are busy would pass a network that nobody asked about.
    """
    kinds = Counter(_hardware_of(node, target, options) for node in nodes)
    if not target.cpu:
        kinds = Counter({kind: number for kind, number in kinds.items() if kind.gpus})
    if not kinds and can_grow:
        return _as_told(target, options, inventory)
    if not kinds:
        raise _no_gpus(nodes, options, inventory)
    return max(
        kinds,
        key=lambda kind: (
            can_grow or kinds[kind] >= wanted,
            bool(kind.rdma),
            kind.gpus,
            kinds[kind],
            kind.rdma,
        ),
    )


def _no_gpus(nodes: Sequence[Node], options: KubernetesOptions, inventory: Inventory) -> InputError:
    offered = {name for node in nodes for name, amount in node.allocatable.items() if amount}
    lead = f"none of {count(len(nodes), 'node')} ({listing((node.name for node in nodes), 4)}) offers "
    lead += f"{options.gpu_resource or 'a GPU'}."
    if others := sorted(filter(is_gpu_resource, offered)):
        return InputError(f"{lead} They do offer {listing(others)}: name one with --gpu-resource.")
    if inventory.is_hidden:
        lead += " We may not list resourceslices and deviceclasses, which would show GPUs offered by DRA."
    return InputError(
        f"{lead} Check the GPU device plugin or DRA driver, name the resource or class with --gpu-resource, "
        "wait for an autoscaler with --wait, or pass --cpu to test without GPUs."
    )


def _as_told(target: Target, options: KubernetesOptions, inventory: Inventory) -> Hardware:
    """A pool at zero has no node to learn from."""
    if not target.cpu and not target.gpus:
        raise InputError(
            "no node with a GPU is there to learn from: say how many GPUs the coming nodes have with --gpus, "
            "and name their adapters with --rdma-resource and --rdma-count"
        )
    usual = next((name for name in GPU_CLASSES if name in inventory.classes), GPU_RESOURCES[0])
    rdma = tuple((name, options.rdma_count or 1) for name in options.rdma_resource if name != "none")
    return Hardware(None if target.cpu else options.gpu_resource or usual, target.gpus or 0, rdma)


def _hardware_of(node: Node, target: Target, options: KubernetesOptions) -> Hardware:
    resource = None if target.cpu else options.gpu_resource or node.gpu_resource
    gpus = node.whole_devices(resource or "")
    if options.rdma_resource:
        rdma = {name: whole_share(node, name) for name in options.rdma_resource if name != "none"}
    else:
        rdma = {} if options.ib is False else rdma_resources(node)
    pages = int(node.allocatable.get(_HUGE_PAGES, 0)) // (_PAGE_MIB * 2**20) if EFA in rdma else 0
    return Hardware(
        resource,
        target.gpus if gpus and target.gpus else gpus,
        tuple((name, options.rdma_count or share) for name, share in rdma.items()),
        pages // 2 * _PAGE_MIB,  # half of them
    )
