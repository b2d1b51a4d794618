"""From evidence to a report. Pure, so that a saved run can be judged again."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from fabricheck.locate.rules import scope as locator_scope
from fabricheck.locate.rules.standard import PAIR_LINE_RATE
from fabricheck.model.findings import Finding, ignoring, verdict_of, worst_first
from fabricheck.model.wording import RUN_LOCATE, count
from fabricheck.nccl.rules.line_rate import LINE_RATE, MINIMUM
from fabricheck.report.model import Report
from fabricheck.run import registry
from fabricheck.run.rules.advice import for_this_platform
from fabricheck.run.rules.bandwidth import expected_busbw_gb_s, judge_bandwidth
from fabricheck.run.rules.hosts import judge_absences
from fabricheck.run.rules.ranks import judge_hosts, judge_ranks
from fabricheck.run.rules.transport import judge_transport, transport_of
from fabricheck.schedulers.base import RUN_INCOMPLETE
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.node.rules.judge import judge_expectations
from fabricheck.suites.rules import blame

SPEED_STANDARDS = (LINE_RATE.id, MINIMUM.id, PAIR_LINE_RATE.id)


def judge(evidence: Evidence, *, command: str, started: str, duration_s: float) -> Report:
    by_suite = {suite: _judge_suite(suite, evidence) for suite in evidence.suites}
    findings = [*_judge_the_run(evidence), *(finding for found in by_suite.values() for finding in found)]
    tested = [s for s in evidence.finished if any(finding.level != "skip" for finding in by_suite.get(s, ()))]
    tested = [suite for suite in tested if suite != "locate" or evidence.pairs_were_probed]
    known = dict.fromkeys([*(suite.name for suite in registry.STANDARD), *evidence.suites])
    untested = [suite for suite in known if suite not in tested]
    ground = _ground_covered(evidence)
    advised = for_this_platform(_without_stale_advice(findings, evidence), evidence)
    return Report(
        command=command,
        started=started,
        duration_s=round(duration_s, 2),
        evidence=evidence,
        findings=_as_counted(advised, evidence, evidence.criteria.ignore),
        transport=transport_of(evidence),
        tested=(*tested, *(name for name, covered in ground.items() if covered)),
        not_tested=(*untested, *(name for name, covered in ground.items() if not covered)),
        scope=_scope(evidence, tested, ground) + _on_speed(evidence, findings),
        expected_busbw_gb_s=expected_busbw_gb_s(evidence),
    )


def findings_after(suite: str, evidence: Evidence) -> tuple[Finding, ...]:
    """While the run goes on: what that suite, and the rules of the whole run, have to say so far."""
    return ignoring([*_judge_the_run(evidence), *_judge_suite(suite, evidence)], evidence.criteria.ignore)


def with_ignored(report: Report, ids: Collection[str]) -> Report:
    """The report of a saved run with these findings silenced too, and no rule applied again."""
    return replace(report, findings=_as_counted(report.findings, report.evidence, ids)) if ids else report


def _as_counted(findings: Iterable[Finding], evidence: Evidence, ids: Collection[str]) -> tuple[Finding, ...]:
    """Silencing the reason why a run broke off does not make it pass."""
    marked = ignoring(findings, ids)
    if (unfinished := evidence.unfinished) and verdict_of(marked) in ("pass", "warn"):
        message = f"did not run to the end: {', '.join(unfinished)}"
        marked += ignoring([RUN_INCOMPLETE.unknown("run", message, "Run it again.")], ids)
    return tuple(worst_first(dict.fromkeys(marked)))


def _without_stale_advice(findings: Iterable[Finding], evidence: Evidence) -> Iterable[Finding]:
    if evidence.locate and evidence.locate.readings:
        in_the_fabric = any(not part.host for fault in evidence.locate.faults for part in fault.parts)
        instead = (
            "Begin with what the probes found." if in_the_fabric else "The probes found no part to blame."
        )
    elif len(evidence.rank_hosts) == 1:
        instead = "The cause is inside this host."
    else:
        return findings
    return (finding.but(fix=finding.fix.replace(RUN_LOCATE, instead)) for finding in findings)


def _judge_suite(suite: str, evidence: Evidence) -> list[Finding]:
    try:
        return list(registry.SUITES[suite].judge(evidence)) if suite in evidence.begun else []
    except Exception as error:  # a fault in one rule must not cost the evidence or the other suites
        message = f"could not be judged: {error!r}"
        return [RUN_INCOMPLETE.unknown(suite, message, "Report this bug.")]


def _judge_the_run(evidence: Evidence) -> Iterator[Finding]:
    yield from evidence.faults
    yield from judge_absences(evidence)
    if evidence.quick or any(
        suite.needs_ranks or suite.needs_ports for suite in registry.named(evidence.suites)
    ):
        yield from judge_hosts(evidence)
    if "node" not in evidence.suites:
        yield from judge_expectations(evidence)
    yield from _failed_steps(evidence)
    yield from judge_ranks(evidence)
    yield from judge_transport(evidence)
    yield from judge_bandwidth(evidence)


def _failed_steps(evidence: Evidence) -> Iterator[Finding]:
    """Without the echoes of a fault of the run: on the host that it names, or in the step that it ended."""
    run_failed = any(fault.level == "fail" for fault in evidence.faults)
    named = {fault.subject for fault in evidence.faults if fault.level == "fail"}
    named.update(host for fault in evidence.host_faults for host in fault.hosts)
    told = {fault.id for fault in evidence.faults}
    for step in evidence.steps:
        on_a_named_host = any(end.ending == "crashed" and end.host in named for end in step.ends)
        explained = on_a_named_host or (run_failed and step is evidence.steps[-1])
        yield from (cause for cause in blame(step, run_failed=explained) if cause.id not in told)


def _ground_covered(evidence: Evidence) -> dict[str, bool]:
    ran = bool(evidence.ranks or evidence.measurements)
    across_hosts = (ran and len(evidence.rank_hosts) > 1) or evidence.pairs_were_probed
    return {"gpu": ran and evidence.on_gpu, "network": across_hosts and not evidence.plan.one_machine}


def _scope(evidence: Evidence, tested: list[str], ground: dict[str, bool]) -> str:
    if evidence.locate and evidence.suites == ("locate",):
        return locator_scope(evidence.locate)
    where = count(len(evidence.rank_hosts) or len(evidence.hosts), "host")
    if evidence.quick and evidence.locate and evidence.pairs_were_probed:  # also those that it then set aside
        where = count(len(evidence.locate.hosts), "host")
    if evidence.ranks or evidence.measurements:
        ranks = count(len(evidence.layout), "GPU rank" if evidence.on_gpu else "CPU rank")
        within_a_host = evidence.on_gpu and len(evidence.rank_hosts) == evidence.ranks_per_gpu == 1
        transport = None if within_a_host else transport_of(evidence)
        where = f"{ranks} on {where}" + (f" over {transport}" if transport else "")
    suites = f"the {tested[0]} suite" if len(tested) == 1 else ", ".join(tested)
    done = f"tested {suites} with {where}." if tested else "no suite ran to its end."
    lacking = [name for name in ("GPU", "network") if not ground[name.lower()]]
    if evidence.quick and evidence.on_gpu and tested:  # their health was read, and they carried the probes
        lacking = [name for name in lacking if name != "GPU"]
        done += " No benchmark was run."
    return done + (f" No {' or '.join(lacking)} was tested." if lacking else "")


def _on_speed(evidence: Evidence, findings: Iterable[Finding]) -> str:
    """A pass must not be taken for a statement on speed that it is not."""
    if not (evidence.measurements or evidence.quick):
        return ""
    if any(finding.id in SPEED_STANDARDS and finding.level != "unknown" for finding in findings):
        return ""
    return (
        " Speed was judged only against peers." if evidence.peers_were_compared else " Speed was not judged."
    )
