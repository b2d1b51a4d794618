"""What Kubernetes platforms call their GPUs, their RDMA adapters and their switches."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from fabricheck.fabric.readers.node_labels import TORSET_LABEL

EFA = "vpc.amazonaws.com/efa"
GKE_NETWORK = "networking.gke.io.networks/"
# Device plugins' names for all of a node's compute adapters. Of several on a node, the first is taken.
RDMA_RESOURCES = (
    EFA,
    "rdma/roce_gdr",
    "rdma/ib",
    "rdma/shared_ib",
    "nvidia.com/rdma-vf",  # Oracle
    "nvidia.com/sriov-rdma-vf",
    "nvidia.com/mlnxnics",  # NVIDIA's network operator, as on Azure and DGX Cloud
    "nvidia.com/hostdev",
    "amd.com/nic",
    "amd.com/vnic",
    "rdma/hca",  # Alibaba, Baidu
    "aliyun/erdma",
    "vke.volcengine.com/rdma",
    "koordinator.sh/rdma",
)
# The device classes of Dynamic Resource Allocation.
GPU_CLASSES = ("gpu.nvidia.com", "gpu.amd.com", "gpu.intel.com", "mig.nvidia.com")
RDMA_CLASSES = ("mrdma.google.com", "efa.networking.k8s.aws")
NETWORK_DRIVER = "dra.net"  # publishes every interface, and marks those with RDMA
NETWORK_RDMA_ATTRIBUTE = "dra.net/rdma"
COMPUTE_DOMAIN_CLASS = "compute-domain-default-channel.nvidia.com"

_GPU_RESOURCE = re.compile(
    r"nvidia\.com/(gpu|mig-).*|.*/v?gpu(\.shared|-number|-mem)?|gpu\.intel\.com/.*"
    r"|nvidia\.com/(?i:g?[abhlv]\d{2,3}|l4|t4|rtx).*"  # where the site names them after their model
    r"|deviceclass\.resource\.kubernetes\.io/(gpu|mig)\..*"
)
# Administrators name most resources, classes and networks themselves, after what they hold.
_RDMA_WORD = re.compile(
    r"rdma|(?<!p)roce|infiniband|mellanox|mlnx|mlx|hostdev|connectx|bnxt|ainic|pollara|ibp\d"
    r"|(?<![a-z])(?:ib|efa|hca|cx[5-9]|rail)s?(?![a-z])"
)
_NOT_ADAPTERS = re.compile(
    r"cpu|memory|pods|ephemeral-storage|hugepages-.*|attachable-volumes-.*|(?:.*\.)?kubernetes\.io/.*|.*\.IP"
    r"|vpc\.amazonaws\.com/(?:pod-eni|PrivateIPv4Address)|devices\.kubevirt\.io/.*|.*/(?:fuse|tun|kvm)"
)


@dataclass(frozen=True)
class Platform:
    name: str
    label_prefixes: tuple[str, ...]  # of the labels on its nodes
    topology_keys: tuple[str, ...] = ()  # node labels that keep a job under one switch or block, best first
    marks: str = ""  # a pattern for what else only its workloads say: resources, machine types, mounts


# The first match wins: OpenShift also runs on the clouds, and has rules of its own there.
PLATFORMS = (
    Platform("OpenShift", ("node.openshift.io/",)),
    Platform(
        "CoreWeave",
        ("ib.coreweave.cloud/", "backend.coreweave.cloud/", "node.coreweave.cloud/"),
        ("backend.coreweave.cloud/leafgroup", "ib.coreweave.cloud/leafgroup"),
        r"coreweave\.(?:cloud|com)/|gpu\.nvidia\.com/(?:class|model)",
    ),
    Platform(
        "GKE",
        ("cloud.google.com/gke-",),
        ("cloud.google.com/gce-topology-block",),
        r"cloud\.google\.com/|gke\.io|mrdma\.google\.com|/home/kubernetes/bin/",
    ),
    Platform(
        "EKS",
        (
            "eks.amazonaws.com/",
            "alpha.eksctl.io/",
            "topology.k8s.aws/",
            "karpenter.k8s.aws/",
            "sagemaker.amazonaws.com/",
        ),
        ("topology.k8s.aws/network-node-layer-3",),  # the nearest layer that every instance type has
        r"vpc\.amazonaws\.com/|k8s\.aws\b|\b(?:ml\.)?p[4-6][\w-]*\.\d+xlarge",
    ),
    # Azure states no topology itself. This label is written by `fabricheck label`, or by Azure's labeler.
    Platform("AKS", ("kubernetes.azure.com/",), (TORSET_LABEL,), r"\bagentpool\b|(?i:standard_nd)\d"),
    Platform(
        "OCI",
        ("oci.oraclecloud.com/", "oke.oraclecloud.com/"),
        ("oci.oraclecloud.com/rdma.local_block_id",),
        r"\bBM\.GPU|nvidia\.com/(?:sriov-)?rdma-vf",
    ),
    Platform("Nebius", ("topology.nebius.com/", "nebius.com/"), ("topology.nebius.com/tier-1",)),
)


def platform_with_labels(keys: Iterable[str]) -> Platform | None:
    """The platform of a node that has labels with these keys."""
    labels = list(keys)
    return next((one for one in PLATFORMS if any(key.startswith(one.label_prefixes) for key in labels)), None)


def is_gpu_resource(name: str) -> bool:
    return _GPU_RESOURCE.fullmatch(name) is not None


def is_rdma_resource(name: str) -> bool:
    """Each of GKE's networks also has a resource for its addresses, which is no device."""
    return name in RDMA_RESOURCES or ("/" in name and not name.endswith(".IP") and speaks_of_rdma(name))


def is_unknown_resource(name: str) -> bool:
    """Something that a device plugin offers, and that could be an adapter under a name of the site's own."""
    return not (is_gpu_resource(name) or is_rdma_resource(name) or _NOT_ADAPTERS.fullmatch(name))


def is_gpu_class(name: str) -> bool:
    return name in GPU_CLASSES or ("gpu" in name.lower() and not is_rdma_class(name))


def is_rdma_class(name: str) -> bool:
    return name in RDMA_CLASSES or speaks_of_rdma(name)


def speaks_of_rdma(name: str) -> bool:
    return _RDMA_WORD.search(name.lower()) is not None
