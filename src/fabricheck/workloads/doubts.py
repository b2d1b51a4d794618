"""Signs that a pod has GPUs in a way that cannot be followed. Such a pod is never passed over in silence."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from fabricheck.fabric.platforms import is_rdma_resource
from fabricheck.model.codec import Json
from fabricheck.workloads import pods
from fabricheck.workloads.kinds import Workload

_SHARE_ANNOTATIONS = ("gpu-fraction", "gpu-memory")  # of KAI Scheduler and Run:ai
_IF_ALONE = "If it stays on one node, add the comment `# fabricheck: ignore workload.not-checked`."


class Doubt(NamedTuple):
    reason: str
    fix: str


def doubt_about(workload: Workload) -> Doubt | None:
    others = [template for template in workload.templates if not workload.gpu_containers(template)]
    return next((doubt for template in others for doubt in _doubts(workload, template)), None)


def _doubts(workload: Workload, template: Json) -> Iterator[Doubt]:
    spec = template["spec"]
    for init in filter(pods.asks_for_gpus, pods.items(spec, "initContainers")):
        yield Doubt(f"only its init container {init.get('name')} asks for GPUs", _IF_ALONE)
    for device in workload.claims.of_pod(workload.namespace, spec):
        if device.kind == "unknown":
            fix = "Give that ResourceClaimTemplate or ResourceClaim as well."
            yield Doubt(f"its claim {device.source} is not here, and may or may not hold GPUs", fix)
        elif device.kind == "gpu":
            fix = "Name the claim in the container's resources.claims."
            yield Doubt(f"no running container takes the GPUs of its claim {device.source}", fix)
    for name in _SHARE_ANNOTATIONS:
        if pods.dig(template, "metadata", "annotations", name):
            yield Doubt(f"it gets a share of a GPU by the annotation {name}", _IF_ALONE)
    if not workload.gpu_templates:  # beside pods that have GPUs, this one is their launcher
        for container in pods.lasting_containers(spec):
            yield from _unknown_resources(container)


def _unknown_resources(container: Json) -> Iterator[Doubt]:
    asked, name = pods.resources(container), container.get("name")
    for resource in asked:
        if "$" in resource and re.search("gpu|accel", resource, re.IGNORECASE):
            yield Doubt(f"the resource {resource} may stand for GPUs", "Fill in the placeholders first.")
    sets_nccl = any(str(entry.get("name")).startswith("NCCL_") for entry in pods.items(container, "env"))
    if sets_nccl and any(map(is_rdma_resource, asked)):
        reason = f"its container {name} has RDMA and NCCL settings, but no resource that is known as GPUs"
        yield Doubt(reason, "Ask for the GPUs in its limits, so that the scheduler counts them too.")
