"""Which objects are workloads, and where each keeps its pod templates."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fabricheck.model.codec import Json
from fabricheck.workloads import pods
from fabricheck.workloads.claims import Claims

_RAY = ("headGroupSpec.template", "workerGroupSpecs.*.template")
_JOB_SET = "spec.replicatedJobs.*.template.spec.template"
TEMPLATES: dict[str, tuple[str, ...]] = {
    "Pod": ("",),
    **dict.fromkeys(
        ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job"],
        ("spec.template",),
    ),
    "CronJob": ("spec.jobTemplate.spec.template",),
    "JobSet": (_JOB_SET,),
    "LeaderWorkerSet": tuple(f"spec.leaderWorkerTemplate.{role}Template" for role in ("leader", "worker")),
    "PyTorchJob": ("spec.pytorchReplicaSpecs.*.template",),
    "MPIJob": ("spec.mpiReplicaSpecs.*.template",),
    "TFJob": ("spec.tfReplicaSpecs.*.template",),
    "JAXJob": ("spec.jaxReplicaSpecs.*.template",),
    "PaddleJob": ("spec.paddleReplicaSpecs.*.template",),
    "XGBoostJob": ("spec.xgbReplicaSpecs.*.template",),
    "HyperPodPyTorchJob": ("spec.replicaSpecs.*.template",),
    "TrainJob": (),  # its pods are its runtime's; see `trainer`
    **dict.fromkeys(["TrainingRuntime", "ClusterTrainingRuntime"], (f"spec.template.{_JOB_SET}",)),
    "RayCluster": tuple(f"spec.{path}" for path in _RAY),
    "RayJob": tuple(f"spec.rayClusterSpec.{path}" for path in _RAY),
    "RayService": tuple(f"spec.rayClusterConfig.{path}" for path in _RAY),
    "Volcano Job": ("spec.tasks.*.template",),
}
KUBEFLOW_JOBS = ("PyTorchJob", "MPIJob", "TFJob", "JAXJob", "PaddleJob", "XGBoostJob")
_NO_CLAIMS = Claims()
_LAUNCHER = re.compile(r"\b(?:mpirun|mpiexec|horovodrun)\b")


@dataclass(frozen=True)
class Workload:
    """`holders` are the mappings on the way down to each template, outermost first."""

    kind: str
    body: Json
    templates: list[Json]
    holders: list[list[Json]]
    claims: Claims = _NO_CLAIMS

    @property
    def name(self) -> str:
        names = [pods.dig(self.body, "metadata", key) for key in ("name", "generateName")]
        return str(next((name for name in names if name is not None), "workload")).rstrip("-.")

    @property
    def namespace(self) -> Any:
        return pods.dig(self.body, "metadata", "namespace")

    @property
    def title(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def gpu_templates(self) -> list[Json]:
        return [template for template in self.templates if self.gpu_containers(template)]

    @property
    def other_specs(self) -> list[Json]:
        """Those of the pods that are not seen to have GPUs."""
        return [template["spec"] for template in self.templates if not self.gpu_containers(template)]

    @property
    def launchers(self) -> list[Json]:
        """The containers, in pods without GPUs, that start the ranks in the other pods."""
        return [
            container
            for spec in self.other_specs
            for container in pods.items(spec, "containers")
            if self.kind == "MPIJob" or starts_mpi(container)
        ]

    def gpu_containers(self, template: Json) -> list[Json]:
        return self.claims.gpu_containers(self.namespace, template["spec"])

    def holders_of(self, template: Json) -> list[Json]:
        return next(trail for trail in self.holders if trail[-1] is template)

    def spec_of(self, container: Json) -> Json:
        specs: list[Json] = [template["spec"] for template in self.templates]
        return next(spec for spec in specs if any(one is container for one in pods.all_containers(spec)))


def starts_mpi(container: Json) -> bool:
    return _LAUNCHER.search(pods.command_line(container)) is not None


def objects_in(value: Any) -> Iterator[Any]:
    """The object itself, or the items of a List."""
    if is_list(value):
        for item in value["items"]:
            yield from objects_in(item)
    elif value is not None:
        yield value


def is_list(value: Any) -> bool:
    return str(pods.dig(value, "kind")).endswith("List") and isinstance(value.get("items"), list)


def workloads_in(value: Any, claims: Claims = _NO_CLAIMS) -> list[Workload]:
    found = []
    for body in objects_in(value):
        kind = kind_of(body)
        if kind in TEMPLATES:
            trails = [trail for path in TEMPLATES[kind] for trail in _follow([body], path)]
            trails = [trail for trail in trails if isinstance(trail[-1].get("spec"), dict)]
            found.append(Workload(kind, body, [trail[-1] for trail in trails], trails, claims))
    return found


def kind_of(body: Any) -> str | None:
    kind = pods.dig(body, "kind")
    if kind == "Job" and "volcano" in str(body.get("apiVersion")):
        return "Volcano Job"
    return kind if isinstance(kind, str) else None


def _follow(trail: list[Json], path: str) -> Iterator[list[Json]]:
    if not path:
        yield trail
        return
    key, _, rest = path.partition(".")
    value = trail[-1].get(key)
    if rest.startswith("*"):
        rest = rest.removeprefix("*.")
        value = list(value.values()) if isinstance(value, dict) else value
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            yield from _follow([*trail, item], rest)
