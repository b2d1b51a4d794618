"""All of the node suite's findings, from its evidence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fabricheck.model.findings import Finding, verdict_of
from fabricheck.model.gpus import NVIDIA, vendor_of
from fabricheck.model.hosts import HostSurvey
from fabricheck.model.node import Detection
from fabricheck.model.wording import count
from fabricheck.node.rules.judge import judge_detection
from fabricheck.node.rules.ports import DEMANDS, RAIL_DOWN
from fabricheck.node.rules.roce import NCCL_VERSION_UNKNOWN
from fabricheck.suites.attribution import by_subject, said_once
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.node.evidence import PreflightEvidence
from fabricheck.suites.node.rules.bus import judge_bus, judge_pcie_links
from fabricheck.suites.node.rules.classes import judge_classes
from fabricheck.suites.node.rules.counters import judge_counters
from fabricheck.suites.node.rules.gpudirect import judge_gdrcopy, judge_gpudirect
from fabricheck.suites.node.rules.gpus import judge_baselines, judge_gpu_count, judge_gpu_health
from fabricheck.suites.node.rules.nvlink import judge_cliques, judge_fabric, judge_imex, nvlink_domains
from fabricheck.suites.node.rules.outliers import judge_outliers
from fabricheck.suites.node.rules.readiness import judge_addressing, judge_readiness
from fabricheck.suites.rules import blame
from fabricheck.watcher.rules.judge import judge_history


def judge_nodes(evidence: Evidence) -> Iterator[Finding]:
    preflight = evidence.preflight or PreflightEvidence()
    return said_once(by_subject(_judge_nodes(evidence, preflight), preflight.hosts), preflight.hosts)


def judge_expectations(evidence: Evidence) -> Iterator[Finding]:
    """The `--expect-*` options hold even in a run without the node suite."""
    hosts = {survey.name for survey in evidence.hosts}
    return said_once(by_subject(_against_expectations(evidence), hosts), hosts)


def _judge_nodes(evidence: Evidence, preflight: PreflightEvidence) -> Iterator[Finding]:
    yield from _merged(
        (name, finding) for name in preflight.hosts for finding in _judge_host(evidence, preflight, name)
    )
    yield from _judge_histories(preflight)
    if preflight.baseline_step:
        yield from blame(preflight.baseline_step, run_failed=verdict_of(evidence.faults) == "fail")
    yield from _merged(_judge_nvlink(evidence, preflight))
    yield from judge_cliques(evidence)
    yield from judge_baselines(preflight.baselines, preflight.thresholds)
    yield from judge_outliers(
        preflight, [survey for survey in evidence.hosts if survey.name in preflight.hosts]
    )


def _against_expectations(evidence: Evidence) -> Iterator[Finding]:
    preflight = evidence.preflight or PreflightEvidence()
    for survey in evidence.hosts:
        yield from judge_gpu_count(survey.name, len(survey.gpus), preflight.expect_gpus)
        if (node := preflight.detection(survey.name)) and node.ports:
            yield from (finding for finding in judge_detection(node) if finding.id in DEMANDS)
    yield from (
        finding for finding in _premises(evidence, preflight) if finding.level not in ("pass", "skip")
    )
    if "locate" in evidence.begun:  # not sooner, or a host with a past would be set aside unprobed
        yield from _judge_histories(preflight)


def _judge_histories(preflight: PreflightEvidence) -> Iterator[Finding]:
    return _merged(
        (name, finding)
        for name, history in preflight.histories.items()
        if name in preflight.hosts
        for finding in judge_history(history, preflight.hosts[name].detection.ports)
    )


def _premises(evidence: Evidence, preflight: PreflightEvidence) -> Iterator[Finding]:
    """Faults that lower what a benchmark is held to, or keep it from running."""
    for survey in evidence.hosts:
        host = preflight.hosts.get(survey.name)
        if host and host.readiness and not evidence.cpu_requested:
            node = _with_gpu_names(host.detection, survey)
            yield from (finding for finding in judge_detection(node) if finding.id == RAIL_DOWN.id)
            yield from judge_pcie_links(node, host.readiness)
            yield from judge_gdrcopy(node, host.readiness, runs_pplx=_runs_pplx(evidence))
    yield from (finding for _, finding in _judge_nvlink(evidence, preflight))
    yield from judge_cliques(evidence)


def _judge_nvlink(evidence: Evidence, preflight: PreflightEvidence) -> Iterator[tuple[str, Finding]]:
    errors = {survey.name: survey.torch_error for survey in evidence.hosts}
    joined = {name for members in nvlink_domains(evidence, preflight.hosts).values() for name in members}
    for name, host in preflight.hosts.items() if not evidence.cpu_requested else ():
        findings = [*judge_fabric(host, preflight.after.get(name), errors.get(name, ""))]
        findings += judge_imex(host) if name in joined else ()
        yield from ((name, finding) for finding in findings)


def _with_gpu_names(node: Detection, survey: HostSurvey | None) -> Detection:
    """PyTorch knows every model, and sysfs only some."""
    if not survey or not survey.gpus:
        return node
    model = survey.gpus[0].name
    return replace(node, gpu_model=model, gpu_vendor=node.gpu_vendor or vendor_of(model))


def _runs_pplx(evidence: Evidence) -> bool:
    return any(step.name.startswith("pplx") for step in evidence.steps) and len(evidence.rank_hosts) > 1


def _judge_host(evidence: Evidence, preflight: PreflightEvidence, name: str) -> Iterator[Finding]:
    host, after = preflight.hosts[name], preflight.after.get(name)
    survey = next((survey for survey in evidence.hosts if survey.name == name), None)
    node, gpus = _with_gpu_names(host.detection, survey), len(survey.gpus) if survey else 0
    has_peers = len(preflight.hosts) > 1 and not evidence.plan.one_machine
    # A run's NCCL version is unknown only if its PyTorch has no NCCL.
    found = judge_detection(node, has_peers=has_peers)
    yield from (finding for finding in found if finding.id != NCCL_VERSION_UNKNOWN.id)
    yield from judge_gpu_count(name, gpus, preflight.expect_gpus)
    if host.readiness:
        gpus_in_use = 0 if evidence.cpu_requested else gpus
        yield from judge_readiness(node, host.readiness, gpus_in_use, preflight.thresholds)
        if has_peers:
            yield from judge_addressing(node, host.readiness)
            yield from judge_classes(node, host.readiness)
        if not evidence.cpu_requested:
            yield from judge_gpudirect(node, host.readiness)
            yield from judge_bus(node, host.readiness)
            yield from judge_gdrcopy(node, host.readiness, runs_pplx=_runs_pplx(evidence))
    if host.health:
        yield from judge_counters(host, after, preflight.thresholds)
        if (gpus or host.health.gpus or host.health.gpu_error) and not evidence.cpu_requested:
            later = after.health if after else None
            yield from judge_gpu_health(name, host.health, later, node.gpu_vendor or NVIDIA)


def _merged(by_host: Iterable[tuple[str, Finding]]) -> Iterator[Finding]:
    """A pass or a skip that many hosts share is said once. A fault always names its host."""
    shared: dict[Finding, list[str]] = {}
    for host, finding in by_host:
        if finding.level in ("pass", "skip") and finding.subject == host:
            shared.setdefault(replace(finding, subject=""), []).append(host)
        else:
            yield finding if finding.level in ("pass", "skip") else finding.on(host)
    for finding, hosts in shared.items():
        yield replace(finding, subject=", ".join(hosts) if len(hosts) <= 3 else count(len(hosts), "host"))
