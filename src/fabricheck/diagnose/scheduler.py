"""Whether the scheduler did what it was asked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from fabricheck.formats.hostlist import compress
from fabricheck.model.acceptance import ExitProbe, SchedulerEvidence
from fabricheck.model.evidence import Evidence
from fabricheck.model.findings import Finding
from fabricheck.model.wording import count, listing


def judge_scheduler(evidence: Evidence) -> Iterator[Finding]:
    seen = evidence.scheduler
    if seen is None:
        message = f"the {evidence.plan.runner} runner has no batch scheduler to test"
        yield Finding.skip("scheduler.absent", subject="scheduler", message=message, fix="Give --on slurm.")
        return
    yield _acceptance(seen)
    if seen.probe:
        yield _placement(evidence, seen, seen.probe)
        if not evidence.faults:
            yield _exit_code(seen, seen.probe)
    yield from _absent_nodes(seen)


def _acceptance(seen: SchedulerEvidence) -> Finding:
    subject = f"job {seen.job}"
    if not seen.submitted:
        message = "was already running, so submission and queueing were not tested"
        return Finding.skip("scheduler.accepted", subject=subject, message=message, fix="Give --new-job.")
    waited = f" for {listing(dict.fromkeys(seen.pending_reasons))}" if seen.pending_reasons else ""
    message = f"was accepted by {seen.scheduler} and queued {seen.waited_s:g} s in {seen.partition}{waited}"
    return Finding.ok("scheduler.accepted", subject=subject, message=message)


def _placement(evidence: Evidence, seen: SchedulerEvidence, probe: ExitProbe) -> Finding:
    plan, given = evidence.plan, set(seen.hosts)
    answered = {"a job step": set(probe.hostnames), "the agent": {host.name for host in evidence.hosts}}
    faults = [
        f"{what} ran on {compress(hosts) or 'no node'}" for what, hosts in answered.items() if hosts != given
    ]
    if len(given) != plan.nodes or not given.issuperset(plan.hosts):
        faults.append(f"{compress(plan.hosts) or count(plan.nodes, 'node')} were asked for")
    machines: dict[str, list[str]] = defaultdict(list)
    for node, hostname in probe.hostnames.items():
        machines[hostname].append(node)
    faults += [
        f"{compress(nodes)} are all the host {name}" for name, nodes in machines.items() if len(nodes) > 1
    ]
    if faults:
        return Finding.fail(
            "scheduler.nodes",
            subject=f"job {seen.job}",
            message=f"was given {compress(given)}, but {listing(faults)}",
            fix="Check NodeName, NodeHostname and NodeAddr in slurm.conf, and any job submit plugin.",
        )
    message = f"ran on {count(len(given), 'distinct node')}, as asked: {compress(given)}"
    return Finding.ok("scheduler.nodes", subject=f"job {seen.job}", message=message)


def _exit_code(seen: SchedulerEvidence, probe: ExitProbe) -> Finding:
    subject, fix = (
        f"job {seen.job}",
        "Read the slurmd logs, and check task prologs, epilogs and SPANK plugins.",
    )
    if probe.returned != probe.sent:
        came = "never came back" if probe.returned is None else f"came back as {probe.returned}"
        message = f"ran a step that exited with {probe.sent}, which {came}: {probe.error}"
        return Finding.fail("scheduler.exit-code", subject=subject, message=message, fix=fix)
    if seen.exit_code != "0:0" or seen.state not in ("COMPLETED", "COMPLETING", "RUNNING"):
        message = f"ended in order, but {seen.scheduler} reports {seen.state} with exit code {seen.exit_code}"
        return Finding.fail("scheduler.exit-code", subject=subject, message=message, fix=fix)
    # A job that is completing has its exit code already; a slow epilog is no fault.
    whole = "" if seen.state == "RUNNING" else " and its own 0"
    return Finding.ok(
        "scheduler.exit-code", subject=subject, message=f"gave back a step's exit code {probe.sent}{whole}"
    )


def _absent_nodes(seen: SchedulerEvidence) -> Iterator[Finding]:
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node in seen.absent:
        groups[node.state, node.reason].append(node.name)
    for (state, reason), names in groups.items():
        yield Finding.warn(
            "scheduler.out-of-service",
            subject=compress(names),
            message=f"{state}, and so not tested: {reason or 'no reason was given'}",
            fix=f"Once repaired: scontrol update NodeName={compress(names)} State=RESUME",
        )
    if not groups and seen.node_count:
        message = f"none of its {count(seen.node_count, 'node')} is down or drained"
        yield Finding.ok("scheduler.out-of-service", subject=f"partition {seen.partition}", message=message)
