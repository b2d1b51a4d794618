"""The order of a run, once its supervisors are up. Cheap tests come first, and bad hosts leave early."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from fabricheck.locate.suite import LOCATE
from fabricheck.model.errors import InputError
from fabricheck.model.findings import Finding
from fabricheck.model.hosts import HostSurvey, SurveyRequest
from fabricheck.model.wording import count
from fabricheck.run import registry
from fabricheck.run.rules.bandwidth import falls_short
from fabricheck.run.setting_aside import seat_ranks, set_aside_after
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.node.suite import NODE, detect_only
from fabricheck.suites.run import Run
from fabricheck.suites.suite import Suite

_MOST_TRIES = 4  # of the benchmarks; each sets at least one host aside
_SURVEY = "survey"


def run_suites(run: Run) -> None:
    suites = registry.named(run.evidence.suites)
    on_ranks = [suite for suite in suites if suite.needs_ranks]
    before = list(takewhile(lambda suite: not suite.needs_ranks, suites))
    _survey(run, suites)
    for suite in before:
        _test_hosts(run, suite)
    is_quick_check = run.options.quick and LOCATE not in suites
    if is_quick_check or (on_ranks and not run.evidence.plan.one_machine):
        _probe_pairs(run)
    _test_together(run, on_ranks)
    for suite in suites:
        if suite not in before and suite not in on_ranks:
            _test_hosts(run, suite)
    for suite in registry.named(run.evidence.begun):
        suite.conclude(run)
    if run.session.is_over:
        run.session.raise_if_over()


def _survey(run: Run, suites: Sequence[Suite]) -> None:
    set_aside_after(_SURVEY, run)
    run.progress(f"Surveying {count(len(run.hosts), 'host')}")
    request = _survey_request(run, suites)
    run.record(
        hosts=tuple(run.on_hosts(_SURVEY, request, needs_torch=request.torch).records(_SURVEY, HostSurvey))
    )
    set_aside_after(_SURVEY, run)
    run.session.raise_if_over()
    if run.evidence.layout and not run.evidence.set_aside and not run.evidence.plan.unavailable:
        for suite in suites:
            suite.refuse(run)
    if NODE not in suites and any(suite.needs_ranks or suite.needs_ports for suite in suites):
        detect_only(run)
        set_aside_after(_SURVEY, run)


def _survey_request(run: Run, suites: Sequence[Suite]) -> SurveyRequest:
    """Importing PyTorch takes longer than all of a quick check."""
    probe, only_probes = run.options.locate.probe, run.options.quick or list(suites) == [LOCATE]
    return SurveyRequest(
        torch=not only_probes or probe == "gloo",
        gpus=not run.options.target.cpu,
        probes_with_nccl=probe in ("auto", "nccl"),
    )


def _test_hosts(run: Run, suite: Suite) -> None:
    _collect(run, suite)
    set_aside_after(suite.name, run)


def _probe_pairs(run: Run) -> None:
    if run.options.auto_locate and len(run.hosts) > 1 and (run.evidence.layout or run.options.quick):
        run.record(suites=tuple(dict.fromkeys((*run.evidence.suites, LOCATE.name))))
        _test_hosts(run, LOCATE)


def _test_together(run: Run, suites: Sequence[Suite]) -> None:
    """All figures must describe the same hosts, so when one leaves, the benchmarks begin again."""
    start, until = run.evidence, time.monotonic() + run.options.duration
    earlier_mishaps: set[tuple[str, int, str]] = set()
    earlier_convictions: list[Finding] = []
    for tries in range(1, _MOST_TRIES + 1):
        convicted = _try(run, suites, until)
        if not _has_lost_ranks(run) or run.session.is_over or tries == _MOST_TRIES:
            return
        mishaps = _mishaps(run.evidence)
        _begin_again(run, start, convicted)
        if convicted and mishaps and mishaps == earlier_mishaps:
            _acquit(run, [*earlier_convictions, *convicted])
            return
        earlier_mishaps, earlier_convictions = mishaps, convicted
        run.progress(f"The benchmarks begin again on {count(len(run.hosts), 'host')}")


def _try(run: Run, suites: Sequence[Suite], until: float) -> list[Finding]:
    """Ends as soon as a host with ranks has left, and returns what this try's evidence holds against it."""
    due = [suite for suite in suites if _fits(run, suite)]
    while due:
        for suite in due:
            if not _ranks_can_run(run):
                break
            _collect(run, suite)
            if not _ranks_can_run(run):
                run.session.settle()
            convicted = set_aside_after(suite.name, run)
            if _has_lost_ranks(run):
                return convicted
        repeats = _ranks_can_run(run) and time.monotonic() < until
        due = [suite for suite in due if suite.is_benchmark and repeats]
        if due:
            run.repeat += 1
    if run.options.auto_locate and not run.session.is_over and falls_short(run.evidence):
        run.progress("The benchmark fell short, so the locator runs.")
        _probe_pairs(run)
    return []


def _fits(run: Run, suite: Suite) -> bool:
    """Options that fit the hosts asked for may not fit those that are left."""
    try:
        if run.evidence.layout:
            suite.refuse(run)
    except InputError as error:
        run.record(left_out={**run.evidence.left_out, suite.name: str(error)})
        return False
    return True


def _collect(run: Run, suite: Suite) -> None:
    run.session.raise_if_over()
    is_brief = not (suite.needs_ranks or suite.needs_ports)
    is_repeat = run.repeat and suite.is_benchmark
    words = f"Running {suite.name}" + (f", pass {run.repeat + 1}" if is_repeat else "")
    run.progress(f"  {words}" if is_brief else words)
    run.record(begun=tuple(dict.fromkeys((*run.evidence.begun, suite.name))))
    suite.collect(run)
    if not run.session.is_over and (not suite.needs_ranks or _ranks_can_run(run)):
        run.record(finished=tuple(dict.fromkeys((*run.evidence.finished, suite.name))))


def _ranks_can_run(run: Run) -> bool:
    """After the ranks have hung or died once, another try with the same would only cost another time-out."""
    failed = registry.named(step.kind for step in run.evidence.steps if not step.ok)
    return bool(run.evidence.layout) and not any(suite.needs_ranks for suite in failed)


def _has_lost_ranks(run: Run) -> bool:
    return not set(run.hosts).issuperset(run.evidence.rank_hosts)


def _mishaps(evidence: Evidence) -> set[tuple[str, int, str]]:
    """What went wrong with which rank, whatever its host."""
    steps = (
        step for step in evidence.steps if any(suite.needs_ranks for suite in registry.named([step.kind]))
    )
    return {
        (step.kind, end.rank, end.detail)
        for step in steps
        for end in step.ends
        if end.ending in ("error", "crashed")
    }


def _begin_again(run: Run, start: Evidence, convicted: Sequence[Finding]) -> None:
    """Of a try that was cut short, only the probes and the faults of hosts are kept. Its logs stay."""
    now = run.evidence
    probed = (LOCATE.name,) if LOCATE.name in now.finished else ()
    run.evidence = replace(
        start,
        suites=now.suites,
        begun=tuple(dict.fromkeys((*start.begun, *probed))),
        finished=tuple(dict.fromkeys((*start.finished, *probed))),
        locate=now.locate,
        host_faults=(*now.host_faults, *convicted),
    )
    run.repeat = 0
    seat_ranks(run)


def _acquit(run: Run, convicted: Sequence[Finding]) -> None:
    """The same rank failed in the same way on another host, so no host is the cause."""
    fix = "It follows the rank from host to host, so look at the image and the options. " + convicted[-1].fix
    kept = tuple(finding for finding in run.evidence.host_faults if finding not in convicted)
    run.record(host_faults=(*kept, convicted[-1].on().but(fix=fix)))
