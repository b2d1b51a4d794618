"""What a rule is given: one pod template that uses GPUs, and all that is around it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fabricheck.fabric import platforms
from fabricheck.model.codec import Json
from fabricheck.workloads import destination, pods, scale, scripts, trainer
from fabricheck.workloads.claims import Device
from fabricheck.workloads.gpudirect_facts import INTERFACES_ANNOTATION, gpudirect_mode
from fabricheck.workloads.kinds import KUBEFLOW_JOBS, Workload, starts_mpi
from fabricheck.workloads.pods import MULTUS
from fabricheck.workloads.survey import Survey
from fabricheck.workloads.syntax import Places
from fabricheck.workloads.variables import DETECTABLE, Setting, settings_of

_JOBS = (
    "Job",
    "CronJob",
    "JobSet",
    *KUBEFLOW_JOBS,
    "HyperPodPyTorchJob",
    "TrainJob",
    "RayJob",
    "Volcano Job",
)
_IDLES = re.compile(r"\bsleep\W+inf|\btail\W+f\W+/dev/null")
_OTHER_BACKEND = re.compile(
    r"""(?:(?:--[\w-]*|\w[.])backend[= ]|BACKEND=|init_process_group\(\s*(?:backend *= *)?)"""
    r"""["']?(gloo|mpi)\b"""
)
# What only a pod that is meant for each transport has.
_GPUDIRECT_SIGNS = {
    "tcpxo": re.compile(r"tcpxo-daemon|NCCL_FASTRAK_|/dev/aperture_devices|nccl-env-profile"),
    "tcpx": re.compile(r"tcpx-daemon|NCCL_GPUDIRECTTCPX_"),
    "rdma": re.compile(r"/usr/local/gib|NCCL_NET=gIB|\"network\": ?\"rdma"),
}


@dataclass(frozen=True)
class Pod:
    """One that is not whole is only a TrainJob's share, or a runtime's: the other may add what it lacks."""

    places: Places
    workload: Workload
    template: Json
    survey: Survey
    is_whole: bool = True

    @property
    def spec(self) -> Json:
        spec: Json = self.template["spec"]
        return spec

    @property
    def annotations(self) -> Json:
        return pods.dig(self.template, "metadata", "annotations") or {}

    @cached_property
    def containers(self) -> list[Json]:
        with_gpus = self.workload.gpu_containers(self.template)
        return with_gpus or trainer.training_containers(self.workload, self.template)

    @cached_property
    def gpudirect(self) -> str | None:
        """The transport that it is set up for, wholly or in part. A script that tests for one is no sign."""
        if mode := gpudirect_mode(self.template):
            return mode
        mounts = [
            mount.get("mountPath") for one in self.containers for mount in pods.items(one, "volumeMounts")
        ]
        settings = [
            one for container in self.containers for one in self.settings(container) if one.is_certain
        ]
        signs = [*self.annotations, self.annotations.get(INTERFACES_ANNOTATION), *mounts]
        signs += [f"{one.name}={one.value}" for one in settings]
        commands = [pods.command_line(container) for container in self.containers]
        signs += [command for command in commands if not scripts.has_branches(command)]
        text = " ".join(map(str, signs))
        return next((mode for mode, sign in _GPUDIRECT_SIGNS.items() if sign.search(text)), None)

    @cached_property
    def platform(self) -> str | None:
        found = destination.platform_of(self.workload, [self.template])
        return found.name if found else None

    @cached_property
    def words(self) -> str:
        """The workload's commands, variables and mounted scripts, as one text to search."""
        return "\n".join(self._words())

    @cached_property
    def spans_nodes(self) -> bool:
        return scale.spans_nodes(self.workload, self.words)

    @property
    def runs_to_completion(self) -> bool:
        if self.workload.kind == "Pod":
            return self.spec.get("restartPolicy") in ("Never", "OnFailure")
        return self.workload.kind in _JOBS or self.workload.kind.endswith("TrainingRuntime")

    @property
    def waits_for_a_person(self) -> bool:
        """Its containers idle until someone enters them and starts the work."""
        commands = map(pods.command_line, self.containers)
        return not self.runs_to_completion and all(map(_IDLES.search, commands))

    @property
    def knows_its_machine(self) -> bool:
        """It selects a type of machine, or gives NCCL the map of one, so it may name that one's devices."""
        return bool(destination.machine_types(self.spec)) or "NCCL_TOPO_FILE=" in self.words

    @cached_property
    def other_backend(self) -> str | None:
        """`gloo` or `mpi`, if PyTorch is told to use that and NCCL is not named as well."""
        found = _OTHER_BACKEND.search(self.words)
        return found[1] if found and not re.search(r"\bnccl(?![\w./-])", self.words) else None

    @property
    def uses_mpi(self) -> bool:
        return bool(self.workload.launchers) or any(map(starts_mpi, self.containers))

    def at(self, collection: Any, key: str | int | None = None) -> str:
        return self.places.place_of(collection, key)

    def name(self, container: Json) -> str:
        return f"container {container.get('name')} of {self.workload.title}"

    def settings(self, container: Json) -> list[Setting]:
        if id(container) not in self._settings:
            found = settings_of(container, self.workload, self.places, self.survey.config_maps)
            self._settings[id(container)] = found
        return self._settings[id(container)]

    def final(self, container: Json) -> dict[str, Setting]:
        """For each variable that is sure to be set, the setting that has the last word."""
        last: dict[str, Setting] = {}
        unset = scripts.unset_names(pods.command_line(container))
        for setting in self.settings(container):
            if not setting.is_certain or (setting.name in unset and setting.origin != "command"):
                continue
            default = scripts.own_default(setting.name, setting.value)
            if default is None:
                last[setting.name] = setting
            elif not self._may_be_given(container, setting.name):
                last.setdefault(setting.name, replace(setting, value=default))
        return {name: setting for name, setting in last.items() if setting.is_literal}

    def claimed(self, container: Json) -> list[Device]:
        return self.workload.claims.of_container(self.workload.namespace, self.spec, container)

    def gpus(self, container: Json) -> float | None:
        """None where the number is hidden."""
        if pods.asks_for_gpus(container):
            return pods.gpu_count(container)
        counts = [device.count for device in self.claimed(container) if device.kind == "gpu"]
        return None if None in counts else sum(filter(None, counts))

    def rdma(self, container: Json) -> list[str]:
        """The resources, claims and networks by which it asks for RDMA devices."""
        resources = [name for name in pods.resources(container) if _may_be_rdma(name)]
        devices = self.workload.claims.of_pod(self.workload.namespace, self.spec)
        claims = [device.device_class or device.source for device in devices if device.kind == "rdma"]
        # An operator adds the resources of these networks when the pod is created.
        networks = [
            name for name in (MULTUS, INTERFACES_ANNOTATION) if _may_be_rdma(f"/{self.annotations.get(name)}")
        ]
        mounts = (
            ["/dev/infiniband"]
            if is_privileged(container) and pods.mount_at(container, "/dev/infiniband")
            else []
        )
        return resources + claims + networks + mounts

    @cached_property
    def _settings(self) -> dict[int, list[Setting]]:
        return {}

    def _may_be_given(self, container: Json, name: str) -> bool:
        """By detection, or from a source that is not among the manifests."""
        return name in DETECTABLE or bool(container.get("envFrom") or pods.variable(container, name))

    def _words(self) -> Iterator[str]:
        maps, namespace = self.survey.config_maps, self.workload.namespace
        for spec in (template["spec"] for template in self.workload.templates):
            for container in pods.all_containers(spec):
                yield pods.command_line(container)
                for entry in pods.items(container, "env"):
                    yield f"{entry.get('name')}={entry.get('value', '$')}"
                for source in pods.items(container, "envFrom"):
                    entries = maps.entries(namespace, pods.dig(source, "configMapRef", "name"))
                    yield from (f"{name}={value}" for name, (value, _) in entries.items())
            for volume in pods.items(spec, "volumes"):
                yield from (
                    text
                    for text, _ in maps.entries(namespace, pods.dig(volume, "configMap", "name")).values()
                )


def is_privileged(container: Json) -> bool:
    return pods.dig(container, "securityContext", "privileged") is True


def _may_be_rdma(name: str) -> bool:
    """A virtual function under a name of the site's own gets the benefit of the doubt."""
    return platforms.is_rdma_resource(name) or bool(re.search(r"sriov|^openshift\.io/|multi-nic", name))
