"""Whether a workload's GPUs work together across nodes, which decides what can hurt it."""

from __future__ import annotations

import re
from typing import Any

from fabricheck.fabric.platforms import is_rdma_resource
from fabricheck.model.codec import Json
from fabricheck.workloads import pods
from fabricheck.workloads.kinds import Workload

WHOLE_NODE_GPUS = 4  # the fewest on a machine that is built for training
_SEVERAL = 2  # what a placeholder counts as: nobody makes a variable of a size that is always 1
_MORE_THAN_ONE = r"""["']?(?!1\b(?!:))[\w$({]"""
_ACROSS_NODES = re.compile(
    rf"(?:--(?:nnodes|num[-_]nodes|num[-_]machines)[= ]|\b(?:N|N_|NUM_)NODES=){_MORE_THAN_ONE}"
    r"|--hostfile|--node[-_]rank[= ][\"']?(?!0)|\bMASTER_ADDR=[\"']?(?!localhost|127\.|0\.0\.0\.0)[\w$]"
    r"|--dist-init-addr|NixlConnector|--disaggregation-mode"
)
_COLLECTIVES = re.compile(r"\b(?:NCCL_|torchrun\b|deepspeed\b|mpirun\b|torch\.distributed)")
# Their replicas are copies of one server, or separate tasks, unless they say otherwise.
_COPIES = ("Deployment", "ReplicaSet", "ReplicationController", "DaemonSet")


def spans_nodes(workload: Workload, words: str) -> bool:
    """`words` are its commands and variables. A lone pod may be one rank of a larger job."""
    if _ACROSS_NODES.search(words):
        return True
    if workload.kind in _COPIES or "--standalone" in words or gpu_pods(workload) < _SEVERAL:
        return False
    if workload.kind in ("Job", "CronJob", "StatefulSet") or workload.kind.startswith("Ray"):
        return _COLLECTIVES.search(words) is not None or _is_built_to_talk(workload)
    return True


def _is_built_to_talk(workload: Workload) -> bool:
    """Its pods have adapters, or form a group and have either names in DNS or whole nodes."""
    template = workload.gpu_templates[-1]
    containers = workload.gpu_containers(template)
    if any(is_rdma_resource(name) for container in containers for name in pods.resources(container)):
        return True
    is_indexed = any(holder.get("completionMode") == "Indexed" for holder in workload.holders[0])
    is_group = is_indexed or workload.kind in ("RayCluster", "RayJob")
    has_whole_nodes = any((pods.gpu_count(container) or 0) >= WHOLE_NODE_GPUS for container in containers)
    return is_group and bool(template["spec"].get("subdomain") or has_whole_nodes)


def gpu_pods(workload: Workload) -> float:
    """How many pods with GPUs one run has."""
    spec = workload.body.get("spec")
    if workload.kind == "LeaderWorkerSet":
        return _number(pods.dig(spec, "leaderWorkerTemplate", "size"))
    if workload.kind.endswith(("TrainJob", "TrainingRuntime")):
        policies = [pods.dig(holder, "mlPolicy", "numNodes") for holder in workload.holders[0]]
        return _number(pods.dig(spec, "trainer", "numNodes") or next(filter(None, policies), None))
    return sum(_copies(workload.holders_of(template)) for template in workload.gpu_templates)


def _copies(holders: list[Json]) -> float:
    copies = 1.0
    for holder in holders:
        replicas = _number(holder.get("maxReplicas") or holder.get("replicas"))
        copies *= replicas * _number(holder.get("parallelism"))
    return copies


def _number(value: Any) -> float:
    return 1 if value is None else pods.quantity(value) or _SEVERAL
