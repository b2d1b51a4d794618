"""Taking failed hosts out of service, and putting them back. Both are planned, then applied."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from fabricheck.formats.hostlist import compress, expand
from fabricheck.locate.evidence import SIMULATED
from fabricheck.model.errors import FabricheckError, InputError
from fabricheck.model.findings import Finding, counted, declare
from fabricheck.model.plan import Plan
from fabricheck.model.wording import count, printable
from fabricheck.report.hosts import HostVerdict
from fabricheck.report.model import Report
from fabricheck.run.options import DrainOptions
from fabricheck.run.retest import how_to_retest, only_probed
from fabricheck.run.verdict import SPEED_STANDARDS
from fabricheck.schedulers.capabilities import MARK, Drains, Service
from fabricheck.schedulers.registry import SCHEDULERS
from fabricheck.suites.options import CheckOptions

_DONE = declare("drain.done", ["pass"], "The host was drained or cordoned")
_UNDONE = declare("drain.undone", ["pass"], "The host is back in service")
_PLANNED = declare("drain.planned", ["skip"], "What `--dry-run` would have changed")
_NOTHING = declare("drain.nothing", ["pass"], "There was no host to take out or put back")
_OVER_LIMIT = declare(
    "drain.over-limit", ["fail"], "Draining would exceed `--max-drain`, so nothing was drained"
)
_REFUSED = declare(
    "drain.refused",
    ["fail"],
    "The scheduler could not be reached or refused, or the run is of another cluster",
)
_UNKNOWN_HOST = declare(
    "drain.unknown-host", ["warn"], "The scheduler has no node of exactly the culprit's name"
)
_ALREADY_OUT = declare(
    "drain.already-out", ["skip"], "The host was out of service already, and keeps its reason"
)
_NOT_OURS = declare(
    "drain.not-ours", ["skip"], "`--undo` left a host alone that fabricheck had not taken out"
)
_NOT_PROVED = declare(
    "drain.not-proved",
    ["unknown"],
    "`--put-back` left a host out, since the test could not show that it is mended",
)
_STILL_OUT = declare("drain.still-out", ["skip"], "`--put-back` left a host out, since it did not pass")

USUAL_PERCENT = 10.0
_LONGEST_REASON = 250
_FULL_CHECK = "full check: "
FULL_CHECK_MARK = MARK + _FULL_CHECK  # starts the reason of a host that a quick check must not return
# It imports no PyTorch, starts no ranks and computes nothing on the GPUs.
_UNSEEN_BY_QUICK = (
    *("run.no-torch", "environment.", "monitoring.", "rank.", "gpu.slow", "gpu.wrong-result"),
    *("collectives.", "moe.", "engine.", "training."),
)


@dataclass(frozen=True)
class DrainPlan:
    reasons: dict[str, str]  # by host
    findings: tuple[Finding, ...]  # why others are left alone


def act_on(report: Report, options: CheckOptions, acting: DrainOptions, *, dry_run: bool) -> list[Finding]:
    """A scheduler that cannot be reached must not cost the results."""
    findings: list[Finding] = []
    try:
        with _service(options) as scheduler:
            refuse_run_from_elsewhere(report.evidence.plan, scheduler)
            if acting.put_back:  # first, since it makes room under the limit
                findings += put_back_passed(report, scheduler, dry_run=dry_run)
            if acting.drain:
                plan = plan_drain(marked_verdicts(report), scheduler, acting.max_drain)
                findings += _with_way_back(drain(plan, scheduler, dry_run=dry_run), report, scheduler)
    except FabricheckError as error:
        findings.append(_REFUSED.fail("drain", str(error), "Drain or resume the hosts by hand."))
    return findings


def marked_verdicts(report: Report) -> dict[str, HostVerdict]:
    """A reason says so if only a full check can tell that the host is mended."""
    unseen = (f for f in counted(report.findings) if f.level == "fail" and f.id.startswith(_UNSEEN_BY_QUICK))
    hosts = set() if only_probed(report) else {host for finding in unseen for host in finding.hosts}
    return {
        host: replace(verdict, reason=_FULL_CHECK + verdict.reason) if host in hosts else verdict
        for host, verdict in report.host_verdicts.items()
    }


def refuse_run_from_elsewhere(plan: Plan, scheduler: Service) -> None:
    """Two clusters may both have a `gpu01`."""
    if plan.runner == SIMULATED:
        raise InputError("the run was a simulation, so nothing was changed")
    if plan.cluster and plan.runner == scheduler.name.lower():
        here = scheduler.cluster()
        if here and here != plan.cluster:
            raise InputError(
                f"the run tested the cluster {plan.cluster}, and this is {here}; nothing was changed"
            )


def _service(options: CheckOptions) -> AbstractContextManager[Service]:
    scheduler = SCHEDULERS[options.target.on]
    assert isinstance(scheduler, Drains)  # the command refuses others before it probes
    return scheduler.service(options.kubernetes)


def undo_drain(options: CheckOptions, *, dry_run: bool) -> list[Finding]:
    if options.target.node_count:
        raise InputError("--undo takes a host list for --nodes, not a number")
    with _service(options) as scheduler:
        return undo(scheduler, expand(hosts) if (hosts := options.target.hostlist) else None, dry_run=dry_run)


def plan_drain(
    verdicts: Mapping[str, HostVerdict], scheduler: Service, most_percent: float | None
) -> DrainPlan:
    """Over the limit nothing is drained: so many faults at once more likely have one cause elsewhere."""
    nodes, reasons, findings = scheduler.nodes(), {}, []
    for host in (host for host, verdict in verdicts.items() if verdict.verdict == "fail"):
        if host not in nodes:
            message = f"{scheduler.name} has no node of exactly this name, so it was left alone"
            findings.append(_UNKNOWN_HOST.warn(host, message, "Drain it by hand."))
        elif nodes[host] is not None:
            message = f"is out of service already: {nodes[host] or 'no reason was given'}"
            findings.append(_ALREADY_OUT.skip(host, message))
        else:
            reasons[host] = printable(MARK + verdicts[host].reason)[:_LONGEST_REASON]
    percent = USUAL_PERCENT if most_percent is None else most_percent
    limit = int(round(len(nodes) * percent / 100, 6))
    if most_percent is None:
        limit = max(limit, 1)
    earlier = sum(1 for reason in nodes.values() if reason and reason.startswith(MARK))
    if reasons and len(reasons) + earlier > limit:
        message = f"nothing was {scheduler.verb}: {count(len(reasons), 'host')} failed"
        message += f", but the limit is {limit} of {count(len(nodes), 'node')}"
        message += f", and fabricheck has {earlier} out already" if earlier else ""
        enough = math.ceil(100 * (len(reasons) + earlier) / len(nodes))
        fix = f"Look for a common cause. If there is none, give --max-drain {enough}, which is a percentage."
        findings.append(_OVER_LIMIT.fail(compress(reasons), message, fix))
        reasons = {}
    if not reasons and not findings:
        findings.append(_NOTHING.ok("drain", "no host has a fault of its own"))
    return DrainPlan(reasons, tuple(findings))


def drain(plan: DrainPlan, scheduler: Service, *, dry_run: bool) -> list[Finding]:
    findings = list(plan.findings)
    for host, reason in plan.reasons.items():
        if dry_run:
            findings.append(_PLANNED.skip(host, f"would be {scheduler.verb}: {reason.removeprefix(MARK)}"))
            continue
        try:
            scheduler.take_out(host, reason)
        except FabricheckError as error:
            retry = f"fabricheck check --on {scheduler.name.lower()} --from-run RUN --drain"
            fix = f"Have an administrator run `{retry}` on this run's directory."
            findings.append(_REFUSED.fail(host, f"was not {scheduler.verb}: {error}", fix))
        else:
            findings.append(_DONE.ok(host, f"was {scheduler.verb}"))
    return findings


def _with_way_back(findings: Sequence[Finding], report: Report, scheduler: Service) -> list[Finding]:
    def advised(done: Finding) -> Finding:
        retest = how_to_retest(report, done.subject, scheduler.name.lower(), report.safe_hosts)
        return done.but(message=f"{done.message}\nOnce it is mended, run {retest}.")

    return [advised(finding) if finding.id == _DONE.id else finding for finding in findings]


def speed_is_proved(report: Report, nodes: Mapping[str, str | None]) -> bool:
    """Hosts that are slow alike pass among themselves, so a pass needs a line rate or a pair in service."""
    met_a_rate = any(f.id in SPEED_STANDARDS and f.level == "pass" for f in report.findings)
    return met_a_rate or _a_sound_pair_ran(report, nodes)


def put_back_passed(report: Report, scheduler: Service, *, dry_run: bool) -> list[Finding]:
    nodes, findings, passed = scheduler.nodes(), [], []
    is_proved = speed_is_proved(report, nodes)
    for host, verdict in report.host_verdicts.items():
        if not (reason := nodes.get(host) or "").startswith(MARK):
            continue
        if not verdict.is_safe:
            findings.append(_STILL_OUT.skip(host, f"stays {scheduler.verb}: {verdict.reason}"))
        elif reason.startswith(FULL_CHECK_MARK) and only_probed(report):
            message = f"stays {scheduler.verb}: it passed, but a quick check cannot see what took it out"
            findings.append(_NOT_PROVED.unknown(host, message, "Run this again without --quick."))
        elif not is_proved:
            message = f"stays {scheduler.verb}: it passed, but nothing showed that it is fast enough"
            serving = [peer for peer in report.safe_hosts if nodes.get(peer, "") is None]
            retest = how_to_retest(report, host, scheduler.name.lower(), serving)
            findings.append(_NOT_PROVED.unknown(host, message, f"Run {retest}."))
        else:
            passed.append(host)
    if passed:
        findings += undo(scheduler, passed, dry_run=dry_run)
    return findings or [_NOTHING.ok("put-back", "fabricheck had taken out none of these hosts")]


def _a_sound_pair_ran(report: Report, nodes: Mapping[str, str | None]) -> bool:
    """One sound peer is no standard: each of its pairs is as slow as the host at the other end."""
    if not (found := report.evidence.locate):
        return False
    sound = {host for host in found.safe_hosts if nodes.get(host, "") is None}
    return any(
        reading.gb_s and sound.issuperset(end.partition("/")[0] for end in (reading.src, reading.dst))
        for reading in found.readings
    )


def undo(scheduler: Service, only: Sequence[str] | None, *, dry_run: bool) -> list[Finding]:
    """Put back the hosts that we took out. One whose reason is somebody else's stays out."""
    nodes = scheduler.nodes()
    ours = [host for host, reason in nodes.items() if reason and reason.startswith(MARK)]
    findings = [
        _NOT_OURS.skip(host, "was not taken out by fabricheck, so it was left alone")
        for host in only or ()
        if host not in ours
    ]
    for host in (host for host in ours if only is None or host in only):
        history = f"it was {scheduler.verb} for: {(nodes[host] or '').removeprefix(MARK)}"
        if dry_run:
            findings.append(_PLANNED.skip(host, f"would be put back; {history}"))
        else:
            scheduler.put_back(host)
            findings.append(_UNDONE.ok(host, f"is back in service; {history}"))
    return findings or [_NOTHING.ok("undo", "fabricheck has no host out of service")]
