"""A first look at all the input, so that nothing is changed or judged if any of it is unusable."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from fabricheck.model.errors import InputError
from fabricheck.workloads import releases, trainer, unrendered
from fabricheck.workloads.checks import Skipped, check_workloads, unknown_objects
from fabricheck.workloads.claims import Claims
from fabricheck.workloads.gpudirect_facts import plugin_in
from fabricheck.workloads.kinds import TEMPLATES, Workload, kind_of, objects_in, workloads_in
from fabricheck.workloads.source import Source, read_sources
from fabricheck.workloads.syntax import Document, HelmTemplateError
from fabricheck.workloads.variables import ConfigMaps


@dataclass(frozen=True)
class Survey:
    """`plugins` has, by transport, the version that an installer DaemonSet among the manifests installs."""

    sources: list[Source]
    workloads: list[tuple[Document, Workload]]
    skipped: list[Skipped]
    unrendered: Mapping[str, str]  # charts and kustomizations, each with what to run in its place
    config_maps: ConfigMaps
    claims: Claims
    plugins: dict[str, str]

    def runtime_of(self, job: Workload) -> tuple[Document, Workload] | None:
        runtimes = self.workloads if job.kind == "TrainJob" else []
        return next((pair for pair in runtimes if trainer.runs_on(job, pair[1])), None)

    def jobs_on(self, runtime: Workload) -> list[Workload]:
        jobs = self.workloads if trainer.is_runtime(runtime) else []
        return [job for _, job in jobs if trainer.runs_on(job, runtime)]

    def as_it_will_run(self, job: Workload, document: Document) -> trainer.Assembly:
        """A TrainJob with the pods of its runtime, if that is here."""
        its_document, runtime = self.runtime_of(job) or (document, None)
        return trainer.assemble(job, runtime, [document, its_document])


def survey_files(paths: Iterable[str | Path], command: str, *, skip_unknown: bool) -> Survey:
    try:
        sources, left_out = read_sources(paths, command)
        return survey(sources, left_out, skip_unknown=skip_unknown)
    except HelmTemplateError as error:
        chart = unrendered.chart_around(error.file)
        line = unrendered.helm_line(chart) if chart else "helm template NAME CHART"
        raise InputError(f"{error}. Render it first: {line} | fabricheck {command} -") from error


def survey(sources: list[Source], left_out: Mapping[str, str] | None = None, *, skip_unknown: bool) -> Survey:
    # A folder also holds values files and the like.
    manifests = [one for one in sources if not one.found or any(kind_of(d.value) for d in one.documents)]
    documents = [document for source in manifests for document in source.documents if document.root]
    if left_out and not documents:
        file, line = next(iter(left_out.items()))
        raise InputError(f"{Path(file).parent} must be rendered first: {line}")
    if not documents:
        names = ", ".join(source.name for source in sources[:5])
        raise InputError(f"there is no Kubernetes object in {names}")
    for document in documents:
        check_workloads(document)
    claims = Claims(body for document in documents for body in objects_in(document.value))
    workloads = [(document, one) for document in documents for one in workloads_in(document.value, claims)]
    unknown = [one for document in documents for one in unknown_objects(document)]
    for skipped, may_hold_pods in unknown:
        if (may_hold_pods or not workloads) and not skip_unknown:
            raise InputError(
                f"{skipped.place}: {skipped.message}. The known workloads are {', '.join(TEMPLATES)}. "
                "--skip-unknown passes over other objects."
            )
    installers = [one for _, one in workloads if one.kind == "DaemonSet" and not one.gpu_templates]
    plugins = {
        mode: plugin
        for installer in installers
        for template in installer.templates
        for mode in releases.RELEASES
        if (plugin := plugin_in(template, mode))
    }
    passed_over = [skipped for skipped, _ in unknown]
    return Survey(manifests, workloads, passed_over, left_out or {}, ConfigMaps(documents), claims, plugins)
