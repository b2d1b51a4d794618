"""`inject` for one file. Earlier detection is taken out first, which is why twice equals once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from fabricheck.model.codec import Json
from fabricheck.model.errors import InputError
from fabricheck.workloads import config_map, detection, overrides, releases, train_job, trainer
from fabricheck.workloads.daemon import move_to_init_containers
from fabricheck.workloads.edit import rewrite
from fabricheck.workloads.gpudirect import GpuDirect, add_gpudirect, source_gib_profile
from fabricheck.workloads.gpudirect_facts import gpudirect_mode
from fabricheck.workloads.kinds import Workload, workloads_in
from fabricheck.workloads.options import GpuDirectOptions, InjectOptions
from fabricheck.workloads.placement import keep_together
from fabricheck.workloads.recorder import add_recorder
from fabricheck.workloads.source import Source
from fabricheck.workloads.spelling import remember_spelling, restore_spelling
from fabricheck.workloads.survey import Survey
from fabricheck.workloads.syntax import Document, unshared
from fabricheck.workloads.targets import Targets
from fabricheck.workloads.variables import Setting, rdma_is_off, settings_of


@dataclass(frozen=True)
class Injection:
    """`templates` counts the pod templates that the options applied to."""

    source: Source
    documents: list[Document]
    templates: int
    notes: list[str]

    @property
    def text(self) -> str:
        return "".join(document.text for document in self.documents)

    @property
    def changed(self) -> bool:
        return self.text != self.source.text

    @property
    def data(self) -> bytes:
        return self.source.encode(self.text) if self.changed else self.source.data


def inject_source(source: Source, options: InjectOptions, survey: Survey) -> Injection:
    injector = _Injector(options, survey, Targets(options, survey))
    documents = list(map(injector.edit, source.documents))
    needed = _config_maps_used(documents)
    # One that nothing here used may be kept in this file for the workloads of another.
    used_before = set(_config_maps_used(source.documents))
    unused = config_map.addresses_in(documents) if options.remove else used_before
    documents = config_map.without_config_maps(documents, unused - set(needed))
    present = config_map.addresses_in(documents)
    missing = [one for one in needed if one not in present and not config_map.is_shared(one[1])]
    documents = config_map.with_config_maps(documents, missing)
    return Injection(source, documents, injector.templates, list(dict.fromkeys(injector.notes)))


def gpudirect_request(options: GpuDirectOptions) -> GpuDirect | None:
    if options.gpudirect is None:
        return None
    return GpuDirect(
        options.gpudirect,
        options.plugin_version,
        options.daemon_version,
        options.daemon_image,
        options.gpudirect_networks,
        {"auto": None, "on": True, "off": False}[options.ll128],
        options.kubernetes_version,
    )


def _config_maps_used(documents: Iterable[Document]) -> list[config_map.Address]:
    used = [
        (workload.namespace, name)
        for document in documents
        for workload in workloads_in(document.value)
        for name in [train_job.config_map_of(workload), *map(detection.config_map_of, workload.templates)]
        if name
    ]
    return list(dict.fromkeys(used))


@dataclass
class _Injector:
    options: InjectOptions
    survey: Survey
    targets: Targets
    templates: int = 0
    notes: list[str] = field(default_factory=list)
    _given: Document = field(init=False)

    def edit(self, given: Document) -> Document:
        self._given = given
        plain = restore_spelling(self._apply(given, self._remove_detection))
        for workload in workloads_in(given.value, self.survey.claims):
            self.templates += self._count(workload)
        if self.options.remove:
            return plain
        shaped = self._apply(self._apply(plain, self._move_daemon), self._shape)
        injected = self._apply(shaped, self._add_detection)
        if injected is shaped:
            return shaped
        return remember_spelling(injected, self._apply(injected, self._remove_detection), shaped)

    def _apply(self, document: Document, step: Callable[[Workload], Iterator[str] | None]) -> Document:
        """Run a step on a copy of each workload, and edit the text to match."""
        originals = workloads_in(self._given.value)
        if not originals:
            return document
        wanted = unshared(document.value)
        for original, workload in zip(originals, workloads_in(wanted, self.survey.claims), strict=True):
            where = f"{self._given.place_of(original.body, 'kind')}: {workload.title}"
            try:
                self.notes += [f"{where}: {note}" for note in step(workload) or ()]
            except InputError as error:
                raise InputError(f"{where}: {error}") from error
        return rewrite(document, wanted)

    def _count(self, workload: Workload) -> int:
        if self.options.remove:
            holders = [workload.body] if workload.kind == "TrainJob" else workload.templates
            return sum(detection.record_of(one) is not None for one in holders)
        return len(self.targets.chosen(self.targets.whole(workload)))

    def _remove_detection(self, workload: Workload) -> None:
        if workload.kind == "TrainJob":
            train_job.remove_detection(workload)
        for template in workload.templates:
            detection.remove_detection(template)

    def _move_daemon(self, workload: Workload) -> None:
        if self.options.gpudirect.gpudirect:
            for template, containers in self.targets.chosen(workload):
                move_to_init_containers(template["spec"], containers)

    def _shape(self, workload: Workload) -> Iterator[str]:
        if workload.kind == "TrainJob":
            yield from self._shape_train_job(workload)
        yield from self.targets.doubts(workload)
        chosen, request = self.targets.chosen(workload), gpudirect_request(self.options.gpudirect)
        if request and not request.plugin and not request.daemon:
            installed = self.survey.plugins.get(request.mode)
            if installed and releases.matching(request.mode, plugin=installed):
                request = replace(request, plugin=installed)
        for template, containers in chosen:
            if self.options.detection.replace_hardcoded and (request or not gpudirect_mode(template)):
                for container in containers:
                    settings = self._settings(workload, container)
                    yield from overrides.replace_hardcoded(container, settings, request is not None)
            if request:
                # A TrainJob's command would take the place of a wrapped one, and variables stay.
                is_for_jobs = request.mode == "tcpxo" and self.targets.stands_in(workload)
                wrap = self.targets.may_wrap(workload, containers) and not is_for_jobs
                yield from add_gpudirect(
                    template, request, workloads=containers, wrap=wrap, claims=workload.claims
                )
                settings = self._settings(workload, *containers)
                yield from overrides.over_gpudirect(
                    workload, settings, self.options.detection.replace_hardcoded
                )
            if place := self.options.flight_recorder:
                for container in containers:
                    yield from add_recorder(template["spec"], container, place, workload.name)
        if chosen and self.options.placement.topology:
            yield from keep_together(workload, [template for template, _ in chosen], self.options.placement)

    def _shape_train_job(self, job: Workload) -> Iterator[str]:
        whole, runtime = self.targets.whole(job), self.targets.runtime(job)
        chosen = self.targets.chosen(whole)
        if not chosen:
            return
        if self.options.flight_recorder and runtime is None:
            raise InputError("only its runtime can take the flight recorder; give that as well")
        if self.options.gpudirect.gpudirect and runtime is None:
            raise InputError("only its runtime can take the GPUDirect shape; give that as well")
        if self.options.gpudirect.gpudirect == "rdma" and not self.targets.obstacle(job):
            source_gib_profile(trainer.trainer_of(job), wrap=True)
        if self.options.detection.replace_hardcoded:
            settings = self._settings(whole, *chosen[0][1])
            yield from overrides.replace_hardcoded(trainer.trainer_of(job), settings, False)
        # A runtime that is placed keeps each of its TrainJobs together.
        if self.options.placement.topology and not (runtime and self.targets.chosen(runtime)):
            yield from train_job.note_version(job)
            patch = train_job.placement_template(job, trainer.main_job(runtime))
            yield from keep_together(job, [patch], self.options.placement, whole.templates)

    def _add_detection(self, workload: Workload) -> Iterator[str]:
        options = self.options.detection
        if not options.detect or self.options.gpudirect.gpudirect:
            return
        whole = self.targets.whole(workload)
        for template, chosen in self.targets.chosen(whole)[: 1 if workload.kind == "TrainJob" else None]:
            containers = [one for one in chosen if not rdma_is_off(self._settings(whole, one))]
            if mode := gpudirect_mode(template):
                yield f"no detection added, since the pod uses GPUDirect-{mode.upper()}"
            elif not containers:
                yield "no detection added, since the pod sets NCCL_IB_DISABLE"
            else:
                settings = self._settings(whole, *containers)
                yield from overrides.over_detection(whole, settings, options.replace_hardcoded)
                if workload.kind == "TrainJob":
                    yield from self._detect_in_train_job(workload)
                else:
                    yield from self._detect_in_pod(workload, template, containers)

    def _detect_in_pod(self, workload: Workload, template: Json, containers: list[Json]) -> Iterator[str]:
        if len(containers) > 1:
            yield "with several GPU containers, a device plugin may give each other adapters than it detected"
        yield from self.targets.limits_of_a_runtime(workload, template)
        options, wrap = self.options.detection, self.targets.may_wrap(workload, containers)
        name = config_map.config_map_name(workload, options)
        yield from detection.add_detection(template, containers, name, options, wrap=wrap)

    def _detect_in_train_job(self, job: Workload) -> Iterator[str]:
        runtime, options = self.targets.runtime(job), self.options.detection
        if runtime and self.targets.chosen(runtime):
            return
        if reason := self.targets.obstacle(job):
            yield f"no detection added, since {reason}; inject its runtime {trainer.runtime_name(job)[1]}"
            return
        yield from train_job.note_version(job)
        name = config_map.config_map_name(job, options)
        train_job.add_detection(job, trainer.main_job(runtime), name, options)

    def _settings(self, workload: Workload, *containers: Json) -> list[Setting]:
        maps = self.survey.config_maps
        return [setting for one in containers for setting in settings_of(one, workload, self._given, maps)]
