"""Rules for variables that waste the devices which a job asks for, or that nothing reads."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fabricheck.model.codec import Json
from fabricheck.model.findings import Finding, declare
from fabricheck.node.nccl_lists import NcclList, nccl_integer
from fabricheck.workloads import destination
from fabricheck.workloads.misspelling import meant_by
from fabricheck.workloads.rules.pod import Pod
from fabricheck.workloads.scale import WHOLE_NODE_GPUS
from fabricheck.workloads.variables import Setting, is_interface, is_one_device

_RDMA_DISABLED = declare(
    "workload.rdma-disabled",
    ["warn"],
    "A job asks for RDMA, and then keeps NCCL, Libfabric or UCX from using it",
)
_THROTTLED = declare(
    "workload.throttled",
    ["warn"],
    "A job with RDMA turns off NVLink or GPUDirect RDMA, or leaves itself one adapter or very few channels",
)
_MISSPELT = declare(
    "workload.misspelt-variable", ["warn"], "A variable is a near miss of one of NCCL's, Libfabric's or UCX's"
)

_NO = ("0", "n", "no", "off", "false")
_NO_DISTANCE = ("0", "loc")
_SOCKET_PROVIDERS = {"tcp", "sockets", "udp", "net", "shm", "sm2"}
_UCX_RDMA = re.compile(r"\\?(?:all|ib|srd|gga.*|(?:rc|ud|dc)(?:_\w+)?)")
_CARRIED_BY_UCX = re.compile(r"nixl|\bosu_|NCCL_NET=UCX", re.IGNORECASE)
_FEWEST_CHANNELS = 4  # a channel drives one adapter at most


def rdma_turned_off(pod: Pod) -> Iterator[Finding]:
    for container in pod.containers:
        if asked := _asked_for(pod, container):
            final, lead = pod.final(container), f"{pod.name(container)} asks for {asked}, but"
            for setting, effect in [*_nccl_off(pod, final, asked), *_others_off(pod, final, asked)]:
                yield _RDMA_DISABLED.warn(
                    setting.place,
                    f"{lead} {setting.shown} {effect}",
                    f"Take {setting.name} out. As it is, the job pays for devices that it does not use.",
                )
            if pod.other_backend == "gloo":
                place = pod.at(container, "args" if container.get("args") else "command")
                yield _RDMA_DISABLED.warn(
                    place, f"{lead} the gloo backend sends over TCP", "Use the nccl backend."
                )


def throttles(pod: Pod) -> Iterator[Finding]:
    for container in pod.containers:
        if not _asked_for(pod, container):
            continue  # on machines without a fabric these are often needed to work at all
        for setting in pod.final(container).values():
            if effect := _throttle(pod, container, setting):
                yield _THROTTLED.warn(
                    setting.place,
                    f"in {pod.workload.title}, {setting.shown} {effect}",
                    f"Take {setting.name} out, unless it is there to narrow down a fault.",
                )


def misspellings(pod: Pod) -> Iterator[Finding]:
    for container in pod.containers:
        for setting in pod.settings(container):
            meant = meant_by(setting.name)
            if meant and not re.search(rf"\$[({{]?{re.escape(setting.name)}\b", pod.words):
                yield _MISSPELT.warn(
                    setting.place,
                    f"{setting.name} is no variable that the library reads, so it has no effect",
                    f"Write {meant}.",
                )


def _asked_for(pod: Pod, container: Json) -> str | None:
    return f"GPUDirect-{pod.gpudirect.upper()}" if pod.gpudirect else next(iter(pod.rdma(container)), None)


def _nccl_off(pod: Pod, final: dict[str, Setting], asked: str) -> Iterator[tuple[Setting, str]]:
    needs_plugin = "efa" in asked or pod.gpudirect in ("tcpx", "tcpxo")
    network = final["NCCL_NET"].value.lower() if "NCCL_NET" in final else ""
    for name, setting in final.items():
        value = setting.value.lower()
        if name == "NCCL_NET" and value == "socket":
            yield setting, "keeps NCCL to TCP"
        elif needs_plugin and (name, value) in (("NCCL_NET_PLUGIN", "none"), ("NCCL_NET", "ib")):
            yield setting, "turns off the plugin through which NCCL reaches it"
        elif needs_plugin or network not in ("", "ib", "gib"):
            continue  # the variables of NCCL's own verbs transport do not reach another
        elif name == "NCCL_IB_DISABLE" and nccl_integer(value):
            yield setting, "turns RDMA off, so between nodes NCCL uses TCP"
        elif name == "NCCL_IB_HCA" and _lists_only_interfaces(value):
            yield setting, "names network interfaces, which match no RDMA device, so NCCL uses TCP"
        elif name == "NCCL_IB_HCA" and _excludes_the_family(value, asked):
            yield setting, "excludes every NVIDIA adapter, so NCCL uses TCP"


def _others_off(pod: Pod, final: dict[str, Setting], asked: str) -> Iterator[tuple[Setting, str]]:
    """Vendors keep MPI to TCP on purpose where it only starts the ranks, and NCCL carries the data."""
    is_only_start_up = pod.gpudirect or (pod.uses_mpi and re.search("[nr]ccl", pod.words, re.IGNORECASE))
    provider, transports, devices = map(final.get, ("FI_PROVIDER", "UCX_TLS", "UCX_NET_DEVICES"))
    if provider and _bypasses(provider.value, "efa" in asked) and ("efa" in asked or not is_only_start_up):
        yield provider, "keeps Libfabric from using it"
    if is_only_start_up or "efa" in asked:
        return
    if transports and _lacks_rdma(transports.value):
        yield transports, "leaves UCX no RDMA transport"
    elif devices and _lists_only_interfaces(devices.value):
        yield devices, "gives UCX only network interfaces, over which it uses TCP"


def _throttle(pod: Pod, container: Json, setting: Setting) -> str | None:
    name, value, gpus = setting.name, setting.value.lower(), pod.gpus(container)
    is_whole_node = gpus is not None and gpus >= WHOLE_NODE_GPUS
    if (name == "NCCL_P2P_DISABLE" and nccl_integer(value)) or (
        name == "NCCL_P2P_LEVEL" and value in _NO_DISTANCE
    ):
        return None if gpus == 1 else "turns off NVLink and all other direct copies between the GPUs"
    is_staged = name in ("NCCL_NET_GDR_LEVEL", "NCCL_IB_GDR_LEVEL") and value in _NO_DISTANCE
    is_staged |= name == "UCX_IB_GPU_DIRECT_RDMA" and value in _NO
    is_staged |= name == "FI_HMEM_DISABLE_P2P" and value not in ("", *_NO)
    if name == "FI_EFA_USE_DEVICE_RDMA" and value in _NO:  # only the P instances have it to lose
        family = destination.ec2_family(pod.spec)
        is_staged = family.startswith("p") if family else is_whole_node
    if is_staged:
        return "turns off GPUDirect RDMA, so every byte is copied through the host's memory"
    if not is_whole_node:
        return None
    if name in ("NCCL_MAX_NCHANNELS", "NCCL_MAX_NRINGS", "NCCL_MAX_CTAS"):
        return (
            "leaves too few channels to fill the adapters"
            if 0 < (nccl_integer(value) or 0) < _FEWEST_CHANNELS
            else None
        )
    carries_data = name in ("NCCL_IB_HCA", "FI_EFA_IFACE") or (
        name == "UCX_NET_DEVICES" and _CARRIED_BY_UCX.search(pod.words)
    )
    if carries_data and _lists_one_adapter(value) and pod.spans_nodes:
        return f"leaves one adapter for {gpus:g} GPUs"
    return None


def _lists_one_adapter(value: str) -> bool:
    listed = NcclList(value)
    name = listed.entries[0].name if len(listed.entries) == 1 and not listed.exclude else ""
    return name.isidentifier() and is_one_device(name)


def _lists_only_interfaces(value: str) -> bool:
    listed = NcclList(value)
    return (
        bool(listed.entries) and not listed.exclude and all(is_interface(one.name) for one in listed.entries)
    )


def _excludes_the_family(value: str, asked: str) -> bool:
    """Where the rails are another vendor's, NVIDIA's adapters are the front end, and rightly left out."""
    listed = NcclList(value)
    is_nvidias = asked.startswith(("nvidia.com/", "rdma/ib")) or "mlx" in asked
    return is_nvidias and listed.exclude and not listed.selects("mlx5_", 1)


def _bypasses(providers: str, is_efa: bool) -> bool:
    """`tcp;ofi_rxm` is one provider under a layer."""
    names = {one.partition(";")[0].strip() for one in providers.lower().lstrip("^").split(",")} - {""}
    if providers.startswith("^"):
        return ("efa" if is_efa else "verbs") in names
    return bool(names) and (
        not any("efa" in name for name in names) if is_efa else names <= _SOCKET_PROVIDERS
    )


def _lacks_rdma(transports: str) -> bool:
    names = {one.strip() for one in transports.lower().lstrip("^").split(",")} - {""}
    if transports.startswith("^"):
        return "ib" in names or {"rc", "ud", "dc"} <= names
    return bool(names) and not any(map(_UCX_RDMA.fullmatch, names))
