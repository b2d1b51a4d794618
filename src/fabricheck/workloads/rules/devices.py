"""Rules for the devices and the memory that a container must be given."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fabricheck.fabric import platforms
from fabricheck.model.codec import Json
from fabricheck.model.findings import Finding, declare
from fabricheck.workloads import destination, pods
from fabricheck.workloads.rules.pod import Pod, is_privileged
from fabricheck.workloads.variables import rdma_is_off, script_matches

_NO_RDMA_RESOURCE = declare(
    "workload.no-rdma-resource",
    ["warn"],
    "A job on several nodes has no RDMA resource, claim, network or ComputeDomain, and is not privileged",
)
_TOO_FEW_ADAPTERS = declare(
    "workload.too-few-adapters",
    ["warn"],
    "A job on several nodes takes far fewer adapters than its GPUs have",
)
_NO_COMPUTE_DOMAIN = declare(
    "workload.no-compute-domain", ["warn"], "A job for multi-node NVLink claims no ComputeDomain channel"
)
_NO_IPC_LOCK = declare(
    "workload.no-ipc-lock",
    ["warn"],
    "A container with RDMA lacks `IPC_LOCK`. The nodes of EKS, GKE and CoreWeave do not need it",
)
_LOW_MEMLOCK = declare(
    "workload.low-memlock", ["warn"], "A container with RDMA lowers `ulimit -l` to less than 1 GiB"
)
_SMALL_SHM = declare(
    "workload.small-shm",
    ["warn"],
    "A job with several GPUs has a `/dev/shm` that is the runtime's default, under 1 GB, or on disk",
)

_ENOUGH_SHM_BYTES = 10**9  # `1G` is as good as the `1Gi` that inject sets
_UNLIMITED_MEMLOCK = ("EKS", "GKE", "CoreWeave")
_EFA_DEVICES_PER_GPU = {"p4d": 0.5, "p4de": 0.5, "p5": 4, "p5e": 4, "p5en": 2, "p6-b200": 1, "p6-b300": 2}
_MOST_GPUS_PER_ADAPTER = 2  # on any machine that is built for training
# One of these is one adapter. Under other names, one may be a ticket for all of them.
_ONE_ADAPTER_EACH = re.compile(
    rf"{platforms.EFA}|nvidia\.com/(?:mlnxnics|hostdev|(?:sriov-)?rdma-vf)|amd\.com/v?nic"
)
_WITHOUT_RDMA = re.compile(
    r"nvidia-(?:tesla-\w+|l4|a100-80gb)\b|Tesla-T4|\bA(?:40|10G?)\b|RTX|\bg\d\w*\.[248]?xlarge"
)
_NVLINK_RACKS = re.compile(r"gb[23]00|\ba4x|nvidia\.com/gpu\.clique", re.IGNORECASE)
_PYTORCH = re.compile(r"torchrun|torch\.distributed|accelerate launch|deepspeed")
_MAY_HAVE_RANKS = re.compile(
    r"python|\.py\b|\.sh\b|train|serve|vllm|sglang|mpi|[nr]ccl|tensor", re.IGNORECASE
)
_LIFTS_MEMLOCK = re.compile(r"ulimit +-\w*l +[\w$\"']")  # without a value it only prints the limit
_SETS_MEMLOCK = re.compile(r"ulimit +(?:-[SH] +)?-[SH]*l +(\d{1,9})\b")
_ENOUGH_MEMLOCK_KIB = 2**20  # NCCL and Libfabric lock hundreds of MiB in each rank
_HOW_TO_GET_RDMA = {
    "EKS": f"Add {platforms.EFA} to its limits, with all the devices that the instance type has.",
    "GKE": "Run fabricheck inject --gpudirect: tcpx for A3 High, tcpxo for A3 Mega, rdma for later machines.",
    "OCI": "Add nvidia.com/rdma-vf to its limits, or use the host's network and /dev/infiniband.",
}
_ANY_CLUSTER = "Add the cluster's RDMA resource, such as rdma/ib: 1, to its limits, or claim the adapters."


def rdma_access(pod: Pod) -> Iterator[Finding]:
    machine = str(destination.selected_labels(pod.spec))
    if pod.gpudirect or not pod.spans_nodes or _WITHOUT_RDMA.search(machine) or pod.other_backend:
        return
    for container in pod.containers:
        # On GKE the GPUs' interfaces stay in the host's network unless the pod asks for them.
        is_fenced_in = pod.platform == "GKE" and pod.spec.get("hostNetwork") is not True
        may_have_it = (is_privileged(container) and not is_fenced_in) or any(
            map(platforms.is_unknown_resource, pods.resources(container))
        )
        needs_none = (
            rdma_is_off(pod.settings(container))
            or _wants_nvlink(pod, container)
            or (_may_have_imex(pod, container) and not _turns_nvlink_off(pod, container))
            or any(device.kind == "unknown" for device in pod.claimed(container))
        )
        if not (pod.rdma(container) or may_have_it or needs_none):
            platform = "EKS" if "FI_PROVIDER=efa" in pod.words else str(pod.platform)
            yield _NO_RDMA_RESOURCE.warn(
                pod.at(container, "resources"),
                f"{pod.name(container)} asks for no RDMA device, so between nodes NCCL uses TCP",
                _HOW_TO_GET_RDMA.get(platform, _ANY_CLUSTER),
            )


def adapter_count(pod: Pod) -> Iterator[Finding]:
    family = destination.ec2_family(pod.spec) or ""
    if not pod.spans_nodes or family.startswith("g"):  # those instances have few EFA devices to give
        return
    for container in pod.containers:
        adapters, gpus = _adapters(pod, container), pod.gpus(container)
        if not adapters or not gpus:
            continue
        name, number = adapters
        per_gpu = _EFA_DEVICES_PER_GPU.get(family) if _is_efa(name) else None
        wanted = int(gpus * per_gpu if per_gpu else gpus / _MOST_GPUS_PER_ADAPTER)
        if number < wanted:
            kind = "EFA device" if _is_efa(name) else "adapter"
            share = f"one {kind}" if number == 1 else f"{number:g} {kind}s"
            yield _TOO_FEW_ADAPTERS.warn(
                pod.at(container, "resources"),
                f"the {gpus:g} GPUs of {pod.name(container)} share {share}"
                + (f", and a {family} instance has {wanted} for them" if per_gpu else ""),
                f"Ask for {wanted if per_gpu else 'all the devices that a node has'} of {name}.",
            )


def compute_domain(pod: Pod) -> Iterator[Finding]:
    """Without an IMEX channel NCCL stops at "MNNVL is available but not working"."""
    for container in pod.containers:
        # CoreWeave runs IMEX for whole racks.
        is_given = is_privileged(container) or _may_have_imex(pod, container) or pod.platform == "CoreWeave"
        if pod.spans_nodes and _wants_nvlink(pod, container) and not is_given:
            setting = pod.final(container).get("NCCL_MNNVL_ENABLE")
            yield _NO_COMPUTE_DOMAIN.warn(
                setting.place if setting else pod.at(container, "resources"),
                f"{pod.name(container)} is meant for multi-node NVLink and claims no ComputeDomain, "
                "so it has no IMEX channel unless the cluster hands one to every pod",
                "Create a ComputeDomain, and name its channel's template in the pod's resourceClaims and in "
                "the container's resources.claims. To use the adapters instead, set NCCL_MNNVL_ENABLE=0.",
            )


def locked_memory(pod: Pod) -> Iterator[Finding]:
    for container in pod.containers:
        is_limited = pod.platform not in _UNLIMITED_MEMLOCK and not pod.gpudirect
        registers = pod.rdma(container) and is_limited and not rdma_is_off(pod.settings(container))
        may_lock = pods.has_capability(container, "IPC_LOCK") or _LIFTS_MEMLOCK.search(pod.words)
        if registers and not may_lock:
            yield _NO_IPC_LOCK.warn(
                pod.at(container, "securityContext"),
                f"{pod.name(container)} lacks IPC_LOCK, so RDMA works only if the nodes lift memlock",
                "Add IPC_LOCK to securityContext.capabilities.add.",
            )


def lowered_memlock(pod: Pod) -> Iterator[Finding]:
    """IPC_LOCK lifts it only for root, and some libraries read the limit and stop."""
    for container in filter(pod.rdma, pod.containers):
        for match, place in script_matches(container, pod.places, _SETS_MEMLOCK):
            if int(match[1]) < _ENOUGH_MEMLOCK_KIB:
                yield _LOW_MEMLOCK.warn(
                    place,
                    f"{pod.name(container)} limits locked memory to {match[1]} KiB, too little for RDMA",
                    "Write ulimit -l unlimited, or take the command out.",
                )


def shared_memory(pod: Pod) -> Iterator[Finding]:
    for container in pod.containers:
        if not _shares_memory(pod, container):
            continue
        mount = pods.mount_over(container, "/dev/shm")
        folder = pods.volume_of(pod.spec, mount).get("emptyDir") if mount else None
        limit = pods.dig(folder, "sizeLimit")
        if mount is None and pod.spec.get("hostIPC") is not True and not pod.workload.kind.startswith("Ray"):
            place, size = pod.at(container), "the runtime's 64 MiB"  # KubeRay mounts a larger one by itself
        elif (pods.quantity(limit) or _ENOUGH_SHM_BYTES) < _ENOUGH_SHM_BYTES:
            place, size = pod.at(folder, "sizeLimit"), f"only {limit}"
        elif folder is not None and folder.get("medium") != "Memory":
            place, size = pod.at(pods.volume_of(pod.spec, mount or {})), "a folder on disk"
        else:
            continue
        yield _SMALL_SHM.warn(
            place,
            f"{pod.name(container)} has {size} as /dev/shm, where NCCL and data loaders share memory",
            "Mount an emptyDir with medium: Memory, of 1Gi or more, at /dev/shm.",
        )


def _shares_memory(pod: Pod, container: Json) -> bool:
    """Between its own ranks, or with PyTorch's data loaders."""
    if pod.waits_for_a_person:
        return False
    if pod.workload.kind == "PyTorchJob" or _PYTORCH.search(pod.words):
        return True
    command = pods.command_line(container)
    has_ranks = pod.spans_nodes or _MAY_HAVE_RANKS.search(command) or not command
    return bool(has_ranks) and pod.gpus(container) != 1


def _adapters(pod: Pod, container: Json) -> tuple[str, float] | None:
    """The resource or device class, and how many it takes; None unless the manifests show that."""
    asked = pods.resources(container)
    counts = {name: pods.quantity(asked[name]) for name in asked if _ONE_ADAPTER_EACH.fullmatch(name)}
    for device in pod.workload.claims.of_pod(pod.workload.namespace, pod.spec):
        if device.kind == "rdma":
            name = device.device_class
            so_far = counts.get(name, 0)
            counts[name] = None if device.count is None or so_far is None else so_far + device.count
    if len(counts) != 1 or set(pod.rdma(container)) != set(counts):
        return None
    ((name, number),) = counts.items()
    return (name, number) if number else None


def _is_efa(name: str) -> bool:
    return "efa" in name


def _turns_nvlink_off(pod: Pod, container: Json) -> bool:
    """Between nodes, where NCCL reaches it only through cuMem."""
    settings = map(pod.final(container).get, ("NCCL_MNNVL_ENABLE", "NCCL_CUMEM_ENABLE"))
    return any(setting and setting.value == "0" for setting in settings)


def _wants_nvlink(pod: Pod, container: Json) -> bool:
    if _turns_nvlink_off(pod, container):
        return False
    if "NCCL_MNNVL_ENABLE" in pod.final(container):
        return True
    where = [
        destination.selected_labels(pod.spec),
        [key for key, *_ in destination.topology_keys(pod.template)],
    ]
    return "NCCL_MNNVL_ENABLE" not in pod.words and bool(_NVLINK_RACKS.search(str(where)))


def _may_have_imex(pod: Pod, container: Json) -> bool:
    """By a claim, which may not be among the manifests, or in a way from before there were claims."""
    is_claimed = any(device.kind in ("domain", "unknown") for device in pod.claimed(container))
    older_ways = str([pods.resources(container), pods.items(container, "volumeMounts")])
    return is_claimed or "imex" in older_ways or "NVIDIA_IMEX_CHANNELS" in pod.words
