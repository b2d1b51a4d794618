"""Every rule, run on every pod template that uses GPUs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from fabricheck.model import codec
from fabricheck.model.errors import InputError
from fabricheck.model.findings import DECLARED, Finding, counted, declare, ignoring
from fabricheck.model.wording import count
from fabricheck.workloads import trainer
from fabricheck.workloads.checks import Skipped
from fabricheck.workloads.doubts import doubt_about
from fabricheck.workloads.kinds import Workload
from fabricheck.workloads.rules import devices, gpudirect, network, scheduling, shape, transports
from fabricheck.workloads.rules.pod import Pod
from fabricheck.workloads.silencing import silenced_ids
from fabricheck.workloads.survey import Survey
from fabricheck.workloads.syntax import Document

_CHECKED = declare("workload.checked", ["pass"], "The workload's GPU pods break no rule")
_NO_GPUS = declare(
    "workload.no-gpus", ["skip", "warn"], "No pod in the input asks for GPUs. It warns under `--strict`"
)
_UNKNOWN_KIND = declare(
    "workload.unknown-kind",
    ["skip", "warn"],
    "An object of an unknown kind was not looked into. It warns if the object speaks of GPUs",
)
_NOT_CHECKED = declare(
    "workload.not-checked",
    ["warn"],
    "What may use GPUs was not checked whole, for want of a runtime, a TrainJob, a claim or rendering, "
    "or because it gets them in a way that cannot be followed",
)

Rule = Callable[[Pod], Iterator[Finding]]
# These judge what a pod says, and so hold for a part of one too.
_RULES_FOR_ANY_PART: tuple[Rule, ...] = (
    network.device_lists,
    network.interface_lists,
    network.gid_indexes,
    transports.rdma_turned_off,
    transports.throttles,
    transports.misspellings,
    devices.adapter_count,
    devices.lowered_memlock,
    scheduling.topology_key,
)
RULES: tuple[Rule, ...] = (
    *_RULES_FOR_ANY_PART,
    network.host_network_dns,
    network.stale_detection,
    devices.rdma_access,
    devices.compute_domain,
    devices.locked_memory,
    devices.shared_memory,
    shape.networks,
    shape.daemon_parts,
    shape.workload_parts,
    gpudirect.completion,
    gpudirect.startup_probe,
    gpudirect.health_file_name,
    gpudirect.versions,
    gpudirect.ll128,
    scheduling.pod_affinity,
    scheduling.deadline,
)


@dataclass(frozen=True)
class Lint:
    """Each finding's subject is `file:line`."""

    findings: list[Finding]
    files: int
    templates: int
    captures: tuple[str, ...] = ()  # the files that were read from between prompts or out of a code fence

    @property
    def scope(self) -> str:
        levels = Counter(finding.level for finding in counted(self.findings))
        found = f"{count(levels['fail'], 'failure')} and {count(levels['warn'], 'warning')}"
        read = f"{count(self.templates, 'pod template')} with GPUs in {count(self.files, 'file')}"
        return f"{found}. Read {read}."

    def strictly(self) -> Lint:
        """A gate that has seen no GPU pod has proved nothing. Other skips have nothing to do with GPUs."""
        fix = f"Check the input. If it has none on purpose, add --ignore {_NO_GPUS.id}."
        findings = [
            _NO_GPUS.warn(one.subject, one.message, fix) if one.id == _NO_GPUS.id else one
            for one in self.findings
        ]
        return replace(self, findings=findings)

    def as_json(self) -> codec.Json:
        result = codec.document(self.findings, files=self.files, templates=self.templates)
        for finding in result["findings"]:
            finding["file"], finding["line"] = _place(finding["subject"])
        return result


def lint_survey(survey: Survey) -> Lint:
    known = [id for id in DECLARED if id.startswith(("workload.", "gpudirect."))]
    findings, templates = list(_unrendered(survey)), 0
    for one in survey.skipped:
        findings += ignoring([_unknown_kind(one)], silenced_ids(one.document, one.body, [], known))
    for document, workload in survey.workloads:
        pods = _pods(survey, document, workload)
        found = [
            *_gaps(survey, document, workload, pods),
            *(finding for pod in pods for finding in _judge(pod)),
        ]
        if pods and not found:
            place = document.place_of(workload.body, "kind")
            found = [_CHECKED.ok(place, f"{workload.title} breaks no rule")]
        findings += ignoring(found, _silenced(survey, document, workload, known))
        templates += len(pods)
    if not templates and all(finding.level == "skip" for finding in findings):
        first = next(document for source in survey.sources for document in source.documents if document.root)
        findings.append(_NO_GPUS.skip(first.place_of(first.value), "no pod here asks for GPUs"))
    placed = sorted(dict.fromkeys(findings), key=lambda finding: _place(finding.subject))
    captures = tuple(source.name for source in survey.sources if source.is_capture)
    return Lint(placed, len(survey.sources), templates, captures)


def _pods(survey: Survey, document: Document, workload: Workload) -> list[Pod]:
    if workload.kind == "TrainJob":
        assembly = survey.as_it_will_run(workload, document)
        is_whole = survey.runtime_of(workload) is not None
        return [
            Pod(assembly, assembly.workload, one, survey, is_whole) for one in assembly.workload.gpu_templates
        ]
    if survey.jobs_on(workload):
        return []  # it is judged as each of them completes it
    if trainer.is_runtime(workload) and not workload.gpu_templates:
        templates = [one for one in workload.templates if trainer.training_containers(workload, one)]
        return [Pod(document, workload, one, survey, is_whole=False) for one in templates]
    return [Pod(document, workload, one, survey) for one in workload.gpu_templates]


def _gaps(survey: Survey, document: Document, workload: Workload, pods: list[Pod]) -> Iterator[Finding]:
    place = document.place_of(workload.body, "kind")
    only = f"only what {workload.title} says itself was checked"
    if workload.kind == "TrainJob" and survey.runtime_of(workload) is None:
        kind, name = trainer.runtime_name(workload)
        if pods or not trainer.trainer_of(workload).get("resourcesPerNode"):
            fix = f"Give both: kubectl get {kind.lower()} {name} -o yaml | fabricheck lint FILE -"
            yield _NOT_CHECKED.warn(place, f"{only}, as its runtime {name} is not here", fix)
    elif not all(pod.is_whole for pod in pods):
        fix = "Lint it together with a TrainJob that uses it."
        yield _NOT_CHECKED.warn(place, f"{only}, as it leaves the GPUs to TrainJobs and none is here", fix)
    elif doubt := doubt_about(workload):
        yield _NOT_CHECKED.warn(place, f"{workload.title} was not checked, as {doubt.reason}", doubt.fix)


def _silenced(survey: Survey, document: Document, workload: Workload, known: list[str]) -> set[str]:
    """What a runtime silences is silent in its TrainJobs too."""
    sources = filter(None, [(document, workload), survey.runtime_of(workload)])
    return {id for where, one in sources for id in silenced_ids(where, one.body, one.templates, known)}


def _unrendered(survey: Survey) -> Iterator[Finding]:
    for file, line in survey.unrendered.items():
        yield _NOT_CHECKED.warn(
            f"{file}:1", "its folder was not checked, as it must be rendered first", f"Run {line}"
        )


def _unknown_kind(skipped: Skipped) -> Finding:
    place = skipped.place
    if skipped.may_use_gpus:
        message = f"{skipped.message}; it speaks of GPUs and was not looked into"
        return _UNKNOWN_KIND.warn(
            place, message, "Lint the pods that it makes: kubectl get pods -o yaml | fabricheck lint -"
        )
    return _UNKNOWN_KIND.skip(place, f"{skipped.message}; it was not looked into")


def _judge(pod: Pod) -> list[Finding]:
    try:
        return [finding for rule in (RULES if pod.is_whole else _RULES_FOR_ANY_PART) for finding in rule(pod)]
    except InputError as error:
        raise InputError(f"{pod.at(pod.template)}: {error}") from error


def _place(subject: str) -> tuple[str, int]:
    file, _, line = subject.rpartition(":")
    return file, int(line)
