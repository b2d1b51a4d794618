"""The hosts that never reached a test, and the suites that could not run without them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fabricheck.formats.hostlist import compress
from fabricheck.model.findings import Finding, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.scheduling import MARK
from fabricheck.model.wording import count
from fabricheck.suites.attribution import as_shared
from fabricheck.suites.evidence import Evidence

_UNAVAILABLE = declare(
    "run.host-unavailable",
    ["unknown"],
    "A host that was asked for is down, drained or busy, and was not tested",
)
_IGNORED = declare(
    "run.allocation-ignored", ["warn"], "A local run inside a Slurm allocation tested only one of its nodes"
)
_LEFT_OUT = declare(
    "run.suite-left-out", ["warn"], "A suite's options do not fit the hosts that were left, so it did not run"
)

_GONE_WITHOUT_A_CAUSE = ("run.host-lost", "run.missing-hosts")
_IS_SILENT = re.compile(r"Slurm has it as \S*not_responding|not [Rr]eady")
_IS_TAKEN_OUT = re.compile(r"cordoned|Slurm has it as \S*drain")  # ours are tested, or give our reason


def judge_absences(evidence: Evidence) -> Iterator[Finding]:
    for reason, hosts in grouped((why, host) for host, why in evidence.plan.unavailable.items()).items():
        fix = _advice_on_absence(reason)
        yield _UNAVAILABLE.unknown(compress(hosts), f"was not tested: {reason}", fix).on(*hosts)
    if others := evidence.plan.ignored_nodes:
        message = f"tested only this machine, and ignored the {count(others, 'other node')} of its Slurm job"
        yield _IGNORED.warn("run", message, "Add --on slurm to test them all, or --nodes 1 to mean this one.")
    yield from _host_faults(evidence)
    for suite, reason in evidence.left_out.items():
        message = f"did not run on the hosts that were left: {reason}"
        yield _LEFT_OUT.warn(suite, message, "Run it on the safe hosts, with options that fit them.")


def _advice_on_absence(reason: str) -> str:
    """Waiting helps only a node that is busy, or that somebody is working on."""
    if _IS_SILENT.match(reason):
        return "It does not answer its scheduler. Check its power, its network, and its slurmd or kubelet."
    if MARK in reason:
        return "Once it is mended, have an administrator test it beside two healthy hosts, with --put-back."
    if _IS_TAKEN_OUT.match(reason):
        return "Somebody else took it out. Test it once they return it, or skip it with --nodes idle."
    return "Test it when it is free and in service, or skip such nodes with --nodes idle."


def _host_faults(evidence: Evidence) -> Iterator[Finding]:
    """If no host started, the commonest cause is the image or the options. A few may be dead besides."""
    none_started = not evidence.hosts and len(evidence.set_aside) == len(evidence.given_hosts) > 1
    none_could_lead = not evidence.hosts and any(fault.id == "run.incomplete" for fault in evidence.faults)
    for alike in grouped((finding.id, finding) for finding in evidence.host_faults).values():
        hosts = {host for finding in alike for host in finding.hosts}
        are_its_leaders = none_could_lead and alike[0].id in _GONE_WITHOUT_A_CAUSE and len(hosts) > 1
        if are_its_leaders or (none_started and 2 * len(hosts) > len(evidence.given_hosts)):
            yield as_shared(alike[0], hosts)
        else:
            yield from alike
