"""Which containers `inject` acts on. Of a TrainJob and its runtime, the job is changed if it can be."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from fabricheck.fabric.platforms import is_rdma_resource
from fabricheck.model.codec import Json
from fabricheck.model.errors import InputError
from fabricheck.workloads import pods, train_job, trainer
from fabricheck.workloads.doubts import doubt_about
from fabricheck.workloads.kinds import Workload
from fabricheck.workloads.options import InjectOptions
from fabricheck.workloads.survey import Survey


@dataclass(frozen=True)
class Targets:
    options: InjectOptions
    survey: Survey

    def chosen(self, workload: Workload) -> list[tuple[Json, list[Json]]]:
        """The templates to act on, each with its containers."""
        chosen = []
        for template in workload.templates:
            if names := self.options.container:
                containers = [
                    one for one in pods.lasting_containers(template["spec"]) if one.get("name") in names
                ]
            elif not (containers := workload.gpu_containers(template)) and self.stands_in(workload):
                containers = trainer.training_containers(workload, template)
            if containers:
                chosen.append((template, containers))
        return chosen

    def stands_in(self, workload: Workload) -> bool:
        """Whether it is a runtime to change for the sake of TrainJobs, which bring the GPUs themselves."""
        if not trainer.is_runtime(workload):
            return False
        jobs = self.survey.jobs_on(workload)
        with_gpus = [job for job in jobs if self.whole(job).gpu_templates]
        is_needed = (self.options.gpudirect.gpudirect or self.obstacle(job) for job in with_gpus)
        return not jobs or any(is_needed)

    def obstacle(self, job: Workload) -> str | None:
        return train_job.obstacle(job, self.runtime(job)) if self.options.wrap else "--no-wrap was given"

    def runtime(self, job: Workload) -> Workload | None:
        found = self.survey.runtime_of(job)
        return found[1] if found else None

    def whole(self, workload: Workload) -> Workload:
        """To read, not to change: a TrainJob's pods are copies."""
        if workload.kind != "TrainJob":
            return workload
        return trainer.assemble(workload, self.runtime(workload), []).workload

    def may_wrap(self, workload: Workload, containers: list[Json]) -> bool:
        """KubeRay pastes a command's words into a shell line of its own, unless it starts Ray itself."""
        start_ray = all("ray start" in pods.command_line(container) for container in containers)
        return self.options.wrap and (start_ray or not workload.kind.startswith("Ray"))

    def doubts(self, workload: Workload) -> Iterator[str]:
        """Why a workload that may have GPUs is left as it is."""
        if self.chosen(self.whole(workload)) or self.options.container:
            return
        is_silent = workload.kind == "TrainJob" and not trainer.trainer_of(workload).get("resourcesPerNode")
        if is_silent and self.runtime(workload) is None:
            yield "left as it is: only its runtime, which is not here, can say whether it has GPUs"
        if doubt := doubt_about(workload):
            yield f"left as it is: {doubt.reason}; --container NAME chooses a container by name"

    def limits_of_a_runtime(self, workload: Workload, template: Json) -> Iterator[str]:
        """An init container gets nothing from a TrainJob."""
        if workload.kind == "ClusterTrainingRuntime":
            yield "every namespace with a TrainJob of this runtime needs the ConfigMap; see --shared-detector"
        if not trainer.is_runtime(workload) or workload.gpu_containers(template):
            return
        jobs = [self.whole(job) for job in self.survey.jobs_on(workload)]
        wanted = {name for job in jobs for one in job.templates for name in _rdma_resources(one)}
        if self.options.detection.require_rdma and (unseen := wanted - _rdma_resources(template)):
            raise InputError(
                f"--require-rdma would stop every pod, as only its TrainJobs ask for {min(unseen)} "
                "and an init container gets nothing from them; move that resource to the runtime"
            )
        yield (
            "detection sees the RDMA devices that the runtime asks for, and not those in a TrainJob's "
            "resourcesPerNode; a TrainJob that has a command can be injected itself"
        )


def _rdma_resources(template: Json) -> set[str]:
    containers = pods.items(template, "spec", "containers")
    return {name for container in containers for name in pods.resources(container) if is_rdma_resource(name)}
