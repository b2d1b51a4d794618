"""Kubeflow Trainer, where a pod is made of a runtime's template and what a TrainJob lays over it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from fabricheck.model.codec import Json
from fabricheck.workloads import pods
from fabricheck.workloads.kinds import Workload
from fabricheck.workloads.syntax import Document

NODE = "node"  # Trainer's name for the job that trains, and for its container
# The field that changes the runtime's pods has had three names, in Trainer 2.2, 2.1 and 2.0.
PATCH_FIELDS = ("runtimePatches", "podTemplateOverrides", "podSpecOverrides")
_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"


def is_runtime(workload: Workload) -> bool:
    return workload.kind.endswith("TrainingRuntime")


def trainer_of(job: Workload) -> Json:
    return pods.dig(job.body, "spec", "trainer") or {}


def runtime_name(job: Workload) -> tuple[str, str]:
    reference = pods.dig(job.body, "spec", "runtimeRef")
    return str(pods.dig(reference, "kind") or "ClusterTrainingRuntime"), str(pods.dig(reference, "name"))


def runs_on(job: Workload, runtime: Workload) -> bool:
    is_near = None in (job.namespace, runtime.namespace) or job.namespace == runtime.namespace
    return job.kind == "TrainJob" and runtime_name(job) == (runtime.kind, runtime.name) and is_near


def uses_mpi(runtime: Workload) -> bool:
    return pods.dig(runtime.body, "spec", "mlPolicy", "mpi") is not None


def job_name(runtime: Workload, template: Json) -> str:
    return str(runtime.holders_of(template)[-4].get("name"))


def main_job(runtime: Workload | None) -> str:
    """The job that gets the TrainJob's image and command. Under MPI it is the launcher."""
    for *_, replicated_job, job, _, _ in runtime.holders if runtime else ():
        if pods.dig(job, "metadata", "labels", _STEP_LABEL) == "trainer":
            return str(replicated_job.get("name"))
    return NODE


def training_containers(runtime: Workload, template: Json) -> list[Json]:
    """Those that get a TrainJob's devices."""
    jobs = {NODE} if uses_mpi(runtime) else {main_job(runtime)}
    return pods.named(template["spec"], "containers", [NODE]) if job_name(runtime, template) in jobs else []


def patches(job: Workload) -> Iterator[tuple[list[str], Json]]:
    """Each change to the runtime's pods, as a pod template, with the names of the jobs that it is for."""
    spec = job.body.get("spec")
    for entry in pods.items(spec, "runtimePatches"):
        for one in pods.items(entry, "trainingRuntimeSpec", "template", "spec", "replicatedJobs"):
            yield [str(one.get("name"))], pods.dig(one, "template", "spec", "template") or {}
    for field in PATCH_FIELDS[1:]:
        for entry in pods.items(spec, field):
            names = [str(target.get("name")) for target in pods.items(entry, "targetJobs")]
            yield names, entry if field == "podTemplateOverrides" else {"spec": entry}


@dataclass(frozen=True)
class Assembly:
    """A TrainJob with the pods that it will have. It finds each part's line in the file that gave it."""

    workload: Workload
    documents: list[Document]
    # By id: a merged part, and what it was made of, last word first.
    origins: dict[int, tuple[Any, list[Any]]]

    def place_of(self, collection: Any, key: str | int | None = None, offset: int = 0) -> str:
        parts = list(self._parts(collection))
        trainer = trainer_of(self.workload)
        if key == "resources" and "resourcesPerNode" in trainer and any(part is trainer for part in parts):
            return self.documents[0].place_of(trainer, "resourcesPerNode")
        parts.sort(key=lambda part: not (isinstance(part, dict) and key in part))
        for part in parts:
            for document in self.documents:
                if document.holds(part):
                    return document.place_of(part, key, offset)
        return self.documents[0].place_of(self.workload.body, "spec")

    def _parts(self, collection: Any) -> Iterator[Any]:
        yield collection
        for part in self.origins.get(id(collection), (None, []))[1]:
            yield from self._parts(part)


def assemble(job: Workload, runtime: Workload | None, documents: list[Document]) -> Assembly:
    """Without the runtime, the pod has only what the TrainJob says."""
    merger, trainer = _Merger(), trainer_of(job)
    bases = {job_name(runtime, one): one for one in runtime.templates} if runtime else {}
    templates = []
    for name, template in (bases or {NODE: {"spec": {"containers": [{"name": NODE}]}}}).items():
        for targets, patch in patches(job):
            template = merger.merge(template, patch) if name in targets else template
        if name in (NODE, main_job(runtime)):
            fields = ["env", *(["image", "command", "args"] if name == main_job(runtime) else [])]
            own = {"name": NODE, "resources": trainer.get("resourcesPerNode")}
            own |= {field: trainer.get(field) for field in fields}
            merger.origins[id(own)] = own, [trainer]
            template = merger.merge(template, {"spec": {"containers": [own]}})
        templates.append(template)
    outer = [job.body, job.body.get("spec") or {}]
    trails = [runtime.holders_of(one)[:-1] for one in bases.values()] if runtime and bases else [[]]
    holders = [[*outer, *trail, template] for trail, template in zip(trails, templates, strict=True)]
    return Assembly(replace(job, templates=templates, holders=holders), documents, merger.origins)


class _Merger:
    """As Kubernetes merges a patch: mappings key by key, and lists of named things by name."""

    def __init__(self) -> None:
        self.origins: dict[int, tuple[Any, list[Any]]] = {}

    def merge(self, base: Any, patch: Any) -> Any:
        if isinstance(base, dict) and isinstance(patch, dict):
            merged = base | {key: self.merge(base.get(key), value) for key, value in patch.items()}
            self.origins[id(merged)] = merged, [patch, base]
            return merged
        if _are_named(base) and _are_named(patch):
            by_name = {_identity(item): item for item in base}
            for item in patch:
                by_name[_identity(item)] = self.merge(by_name.get(_identity(item)), item)
            return list(by_name.values())
        return base if patch is None else patch


def _are_named(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) and "name" in item for item in items)


def _identity(item: Json) -> str:
    return str(item.get("mountPath") or item["name"])
