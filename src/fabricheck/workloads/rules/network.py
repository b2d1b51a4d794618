"""Rules for what NCCL needs in order to use the fabric on whichever node the pod lands."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fabricheck.model.findings import Finding, declare
from fabricheck.node.nccl_lists import NcclList, nccl_integer
from fabricheck.workloads import pods
from fabricheck.workloads.detection import out_of_date
from fabricheck.workloads.gpudirect_facts import INTERFACES_ANNOTATION
from fabricheck.workloads.pods import MULTUS
from fabricheck.workloads.rules.pod import Pod
from fabricheck.workloads.variables import (
    DEVICE_LISTS,
    GID_INDEXES,
    INTERFACE_LISTS,
    Setting,
    is_one_device,
    rdma_is_off,
)

_HARDCODED_ADAPTERS = declare(
    "workload.hardcoded-adapters",
    ["warn"],
    "`NCCL_IB_HCA`, `UCX_NET_DEVICES` or `NVSHMEM_HCA_LIST` names adapters, and the pod may run anywhere",
)
_AMBIGUOUS_PREFIX = declare(
    "workload.ambiguous-prefix", ["warn"], "`NCCL_IB_HCA` lacks `=`, so that `mlx5_1` also matches `mlx5_10`"
)
_MALFORMED_LIST = declare(
    "workload.malformed-list",
    ["fail"],
    "`NCCL_IB_HCA` has an entry that matches nothing, or is the raw output of `ibv_devinfo -l`",
)
_HARDCODED_INTERFACES = declare(
    "workload.hardcoded-interfaces",
    ["warn"],
    "`NCCL_SOCKET_IFNAME` or `GLOO_SOCKET_IFNAME` names interfaces other than the pod's `eth0`",
)
_PINNED_GID = declare(
    "workload.pinned-gid",
    ["warn"],
    "A GID index is fixed, and the pod may run anywhere or has a macvlan",
)
_HOST_NETWORK_DNS = declare(
    "workload.host-network-dns",
    ["warn"],
    "A pod on the host's network finds its peers by cluster names, which its `dnsPolicy` does not resolve",
)
_STALE_INJECTION = declare(
    "workload.stale-injection", ["warn"], "The container's NCCL variables or devices changed after `inject`"
)

_FIRST_ROCE_V2_ADDRESS = 3  # the slot of an adapter's first IPv4 address
_ON_EVERY_HOST = re.compile(r"lo|(?:docker|virbr|veth|cni|cali|flannel|tunl?)[\w.]*")
_PEER = re.compile(
    r"""(?:\bMASTER_ADDR=|--(?:master[-_]addr|rdzv[-_]endpoint|dist-init-addr)[= ])["']?([^\s"':;]+)"""
)
# An address, what a variable or a command supplies whole, or a bare name, which may be a node's.
_NEEDS_NO_CLUSTER_DNS = re.compile(r"[\d.]+|\$.*(?<!\.local)(?<!\.svc)|(?!.*-(?:0|svc|service|master)$)[^.]*")
_NAME_THEIR_PEERS = (
    *("PyTorchJob", "JAXJob", "TFJob", "TrainJob", "JobSet", "LeaderWorkerSet", "Volcano Job"),
    *("RayCluster", "RayJob", "RayService"),
)


def device_lists(pod: Pod) -> Iterator[Finding]:
    """Adapters are numbered differently from one type of machine to the next."""
    for setting in _settings(pod, DEVICE_LISTS):
        if setting.name == "NCCL_IB_HCA" and (flaw := _flaw(setting)):
            message = f"{setting.shown}: {flaw}, so NCCL may fall back to TCP without an error"
            yield _MALFORMED_LIST.fail(setting.place, message, _cure(setting))
        if not pod.knows_its_machine and setting.is_literal and any(map(is_one_device, _names(setting))):
            message = f"{setting.shown} names adapters, and other nodes may number them differently"
            yield _HARDCODED_ADAPTERS.warn(setting.place, message, _cure(setting))
        if setting.is_literal and setting.name == "NCCL_IB_HCA":
            yield from _prefixes(setting, pod.knows_its_machine)


def interface_lists(pod: Pod) -> Iterator[Finding]:
    """A pod can count on eth0, and on its loopback."""
    for setting in _settings(pod, INTERFACE_LISTS):
        names = [name for name in _names(setting) if not _ON_EVERY_HOST.fullmatch(name)]
        is_sure = pod.spec.get("hostNetwork") is not True or pod.gpudirect
        fixed = [name for name in names if re.search(r"\d", name) and not (name == "eth0" and is_sure)]
        fixed = [name for name in fixed if f'"{name}"' not in str(pod.annotations.get(INTERFACES_ANNOTATION))]
        fixed = [name for name in fixed if name not in _attached_interfaces(pod)]
        if _leaves_only_loopback(pod, setting) and setting.is_certain and pod.spans_nodes:
            message = f"{setting.shown} leaves the ranks no way to reach those on other nodes"
            yield _HARDCODED_INTERFACES.warn(setting.place, message, _cure(setting))
        elif setting.is_literal and fixed and not pod.knows_its_machine:
            message = f"{setting.shown} names interfaces that other nodes or clusters may not have"
            yield _HARDCODED_INTERFACES.warn(setting.place, message, _cure(setting))


def gid_indexes(pod: Pod) -> Iterator[Finding]:
    if pod.knows_its_machine and "vlan" not in str(pod.annotations.get(MULTUS)):
        return  # machines of one type have one table, unless pods add their own addresses to it
    for setting in _settings(pod, GID_INDEXES):
        index = nccl_integer(setting.value)
        is_usual = index == _FIRST_ROCE_V2_ADDRESS and _has_adapters_to_itself(pod)
        if index is not None and index >= 0 and not is_usual:
            message = f"{setting.shown} pins a GID slot, and the right one differs from pod to pod"
            yield _PINNED_GID.warn(setting.place, message, _cure(setting))


def host_network_dns(pod: Pod) -> Iterator[Finding]:
    """With hostNetwork, the default policy gives the pod the node's own resolver."""
    has_cluster_dns = pod.spec.get("dnsPolicy") in ("ClusterFirstWithHostNet", "None")
    if pod.spec.get("hostNetwork") is not True or has_cluster_dns:
        return
    names = [name for name in _PEER.findall(pod.words) if not _NEEDS_NO_CLUSTER_DNS.fullmatch(name)]
    if names or (pod.workload.kind in _NAME_THEIR_PEERS and pod.spans_nodes):
        peer = names[0][:100] if names else "the names of its peers"
        yield _HOST_NETWORK_DNS.warn(
            pod.at(pod.spec, "hostNetwork"),
            f"{pod.workload.title} uses the host's network and so the node's DNS, which does not know {peer}",
            "Set dnsPolicy: ClusterFirstWithHostNet.",
        )


def stale_detection(pod: Pod) -> Iterator[Finding]:
    for container in pod.containers:
        if names := out_of_date(pod.template, container):
            yield _STALE_INJECTION.warn(
                pod.at(container),
                f"{pod.name(container)} and its detection no longer agree on {', '.join(names)}",
                "Run fabricheck inject on it again, with the same options.",
            )


def _settings(pod: Pod, names: tuple[str, ...]) -> Iterator[Setting]:
    for container in pod.containers:
        settings = pod.settings(container)
        if names is INTERFACE_LISTS or not rdma_is_off(settings):
            yield from (setting for setting in settings if setting.name in names and setting.value)


def _has_adapters_to_itself(pod: Pod) -> bool:
    """Then no other pod's address takes a slot before its own."""
    asked = [name for container in pod.containers for name in pods.resources(container)]
    return pod.gpudirect == "rdma" or any(re.search(r"sriov|rdma[-_]vf|hostdev", name) for name in asked)


def _leaves_only_loopback(pod: Pod, setting: Setting) -> bool:
    listed = NcclList(setting.value)
    if not listed.exclude:
        return _names(setting) == ["lo"]
    has_more = pod.spec.get("hostNetwork") is True or pod.spec.get("resourceClaims") or pod.gpudirect
    is_attached = MULTUS in pod.annotations or INTERFACES_ANNOTATION in pod.annotations
    return not (has_more or is_attached) and not listed.selects("eth0", 1)


def _attached_interfaces(pod: Pod) -> set[str]:
    """Multus calls them net1, net2 and so on, unless the annotation names them."""
    networks = str(pod.annotations.get(MULTUS) or "").strip()
    if networks.startswith("["):
        entries, own_name = re.split(r'"name"\s*:', networks)[1:], r'"interface"\s*:\s*"([^"]+)"'
    else:
        entries, own_name = [one for one in networks.split(",") if one.strip()], r"@([\w.-]+)"
    named = set(re.findall(own_name, networks))
    return named if len(named) == len(entries) else named | {f"net{n + 1}" for n in range(len(entries))}


def _names(setting: Setting) -> list[str]:
    return [entry.name.strip() for entry in NcclList(setting.value).entries]


def _flaw(setting: Setting) -> str | None:
    if not setting.is_literal:
        is_raw = re.search(r"ibv_devinfo +(?:-l|--list)", setting.value)
        is_cleaned = re.search(r"\b(?:tail|grep|awk|sed)\b", setting.value)
        return "ibv_devinfo -l also prints a header and tabs" if is_raw and not is_cleaned else None
    listed = NcclList(setting.value)
    for entry in listed.entries:
        if re.search(r"""[\s"']""", entry.name):
            return f"NCCL trims no spaces or quotes, and {entry.text!r} matches nothing"
        if entry.name[0] in "=^":
            return f"^ and = count only at the start, in that order, and {entry.text!r} matches nothing"
        if entry.port == 0:
            return f"ports count from 1, and {entry.text!r} matches nothing"
    return "a lone ^ excludes every adapter" if listed.exclude and not listed.entries else None


def _prefixes(setting: Setting, knows_its_machine: bool) -> Iterator[Finding]:
    listed = NcclList(setting.value)
    names = _names(setting)
    # Hardly a node has the adapters that mlx5_0, mlx5_3 or mlx5_12 would be the start of.
    risky = [name for name in names if re.search(r"\D[12]$", name) and is_one_device(name)]
    if knows_its_machine:  # then only the list can show that there are more, and that it leaves some out
        risky = [name for name in risky if f"{name}0" not in names and any(one[:-1] == name for one in names)]
    if risky and not listed.exact:
        verb, exact = ("excludes", "^=") if listed.exclude else ("selects", "=")
        flag = " --replace-hardcoded" if setting.origin == "env" else ""
        yield _AMBIGUOUS_PREFIX.warn(
            setting.place,
            f"{setting.shown} matches by prefix: {risky[0]} also {verb} {risky[0]}0 and up",
            f"Start the list with {exact}, or leave it to fabricheck inject{flag}.",
        )


def _cure(setting: Setting) -> str:
    if setting.origin == "env":
        return "Run fabricheck inject --replace-hardcoded, which detects it on each node."
    return f"Take it out of the {setting.origin} and run fabricheck inject, which detects it on each node."
