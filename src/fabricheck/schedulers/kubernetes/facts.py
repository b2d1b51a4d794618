"""What a Kubernetes plan says to the person who reads it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from fabricheck.fabric.domains import Topology
from fabricheck.fabric.platforms import GKE_NETWORK
from fabricheck.model.codec import Json
from fabricheck.model.wording import listing
from fabricheck.schedulers.kubernetes.api import marks
from fabricheck.schedulers.kubernetes.api.nodes import Node, is_device_class
from fabricheck.schedulers.kubernetes.api.platforms import blocks_of, rdma_type, unknown_resources
from fabricheck.schedulers.kubernetes.hardware import Hardware
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.workloads.pods import MULTUS, dig

_GPUDIRECT_BY_ACCELERATOR = {"nvidia-h100-80gb": "tcpx", "nvidia-h100-mega-80gb": "tcpxo"}


def placement(hosts: Sequence[str], topology: Topology | None, *, has_master: bool) -> dict[str, str]:
    if not hosts:
        return {"roles": "one Job, whose nodes the cluster chooses", "same block": "unknown"}
    blocks = dict.fromkeys(blocks_of(hosts, topology))
    if None in blocks:
        same = "unknown: " + ("the topology lacks some of these nodes" if topology else "no topology labels")
    else:
        same = f"{'yes' if len(blocks) == 1 else 'no'} ({listing(blocks)})"
    roles = f"master {hosts[0]}" + (f"; worker {listing(hosts[1:])}" if hosts[1:] else "")
    return {"roles": roles if has_master else "one Job", "same block": same}


def devices(node: Node, nodes: int, hardware: Hardware, gpudirect: str | None) -> dict[str, str]:
    facts = {"GPUs": "none", "RDMA": "no resource is asked for"}
    if hardware.gpus:
        claimed = " claimed" if is_device_class(hardware.gpu_resource or "") else ""
        each = f"{hardware.gpus} {hardware.gpu_resource}{claimed} on each node"
        facts["GPUs"] = f"{hardware.gpus * nodes} ({each})"
    if hardware.rdma:
        asked = listing((f"{name}={amount}" for name, amount in hardware.rdma), 2)
        facts["RDMA"] = f"{rdma_type(node, [name for name, _ in hardware.rdma])} ({asked})"
    offered = _gpudirect_of(node)
    if gpudirect or (offered and hardware.gpus):
        facts["GPUDirect"] = gpudirect or f"off; these nodes reach their speed with --gpudirect {offered}"
    return facts


def missing_adapters(nodes: Sequence[Node], hardware: Hardware, *, require_rdma: bool) -> str:
    """For a pod that got no adapter although nobody said that it should have none."""
    if hardware.gpus and (mode := next(filter(None, map(_gpudirect_of, nodes)), None)):
        return f"The pods use only the default network. Give --gpudirect {mode} to test that of the GPUs."
    if offered := _unknown(nodes, hardware):
        why = f"the nodes offer {listing(offered, 4)}, which fabricheck does not know"
    elif not nodes and hardware.gpus:
        why = "no node is there yet to show its own"
    elif require_rdma:
        why = "no node offers one, so --require-rdma fails unless they get it in another way"
    else:
        return ""
    return f"The pods ask for no adapter: {why}. Name the adapters with --rdma-resource."


def passed_over(nodes: Sequence[Node], hardware: Hardware) -> str:
    """For a pod that has adapters, while the nodes may have better ones under a name of the site's own."""
    others = [name for name in _unknown(nodes, hardware) if not name.startswith(GKE_NETWORK)]
    if not others:
        return ""
    return f"the nodes also offer {listing(others, 4)}; if those are adapters, name them with --rdma-resource"


def unattached_functions(hardware: Hardware, template: Json) -> str:
    functions = [name for name, _ in hardware.rdma if re.search(r"sriov|[-_]vf\b", name)]
    if not functions or dig(template, "metadata", "annotations", MULTUS):
        return ""
    return (
        f"The pods join no network, so their virtual functions ({functions[0]}) get no address, "
        "which RoCE needs. Give a --network for each."
    )


def _unknown(nodes: Sequence[Node], hardware: Hardware) -> list[str]:
    return sorted({name for node in nodes for name in unknown_resources(node)} - hardware.amounts.keys())


def _gpudirect_of(node: Node) -> str | None:
    return _GPUDIRECT_BY_ACCELERATOR.get(node.labels.get("cloud.google.com/gke-accelerator", ""))


def settings(variables: dict[str, str]) -> str:
    given = [f"{name}={value}" for name, value in variables.items() if name.startswith("NCCL_")]
    return " ".join(given) + "; the rest are detected in each pod" if given else "detected in each pod"


def commands(test_id: str, namespace: str, options: KubernetesOptions) -> dict[str, str]:
    kubectl, ours = f"kubectl {access_flags(namespace, options)}", f"-l {marks.selector('run', test_id)}"
    short = f"-l {marks.TEST_ID}={test_id}"
    return {
        "watch": f"{kubectl} get pods {short} -o wide --watch",
        "troubleshoot": f"{kubectl} describe jobs,pods {short}",
        "logs": f"{kubectl} logs {short} --all-containers --prefix",
        "clean up": f"{kubectl} delete jobs,services,configmaps,secrets {ours}",
    }


def access_flags(namespace: str, options: KubernetesOptions) -> str:
    """kubectl and fabricheck spell them alike."""
    flags = {"--kubeconfig": options.kubeconfig, "--context": options.context, "--namespace": namespace}
    return " ".join(f"{flag} {shlex.quote(os.fspath(value))}" for flag, value in flags.items() if value)
