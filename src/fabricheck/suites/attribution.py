"""Whose fault a finding is: one host's, or that of something which all hosts share."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator

from fabricheck.formats.hostlist import compress
from fabricheck.model.findings import SERIOUS, Finding
from fabricheck.model.grouping import grouped

_ALIKE = "Every host fails alike"
_SHARED_CAUSE = f"{_ALIKE}, so look first at what they share: the image, the options or a switch."
# No switch causes these, and their own fix says what to change.
_OF_THE_SOFTWARE = ("environment.", "run.no-torch", "run.missing-gpus", "kubernetes.cannot-start")
_CHECK_THE_IMAGE = "Check the image's name and tag"
_TAKEN_AWAY = (
    "kubernetes.pod-deleted",
    "kubernetes.pod-evicted",
    "kubernetes.oom-killed",
    "kubernetes.cannot-start",
    "slurm.step-cancelled",
)
_NOT_STARTED = ("slurm.start-failed", "slurm.start-timeout", "ssh.start-failed")
_FROM_A_PULL = re.compile(
    r"returned error code: \d|unauthorized:|authentication required|toomanyrequests|too many requests"
    r"|manifest unknown|curl: \(|no such host|docker://|pyxis: importing",
    re.IGNORECASE,
)


def is_imposed(finding: Finding) -> bool:
    """A person, the scheduler, the run's own limits or a registry took the host out. It may well be sound."""
    return finding.id in _TAKEN_AWAY or _is_a_failed_pull(finding)


def _is_a_failed_pull(finding: Finding) -> bool:
    return finding.id == "kubernetes.image-pull" or (
        finding.id in _NOT_STARTED and bool(_FROM_A_PULL.search(finding.message))
    )


def by_subject(findings: Iterable[Finding], hosts: Collection[str]) -> Iterator[Finding]:
    """Holds a finding against the host that its subject begins with: `gpu1`, `gpu1/mlx5_0`, `gpu1 GPU 0`."""
    for finding in findings:
        host = re.split("[/ ]", finding.subject)[0]
        is_own = host in hosts and finding.level not in ("pass", "skip") and not finding.hosts
        yield finding.on(host) if is_own else finding


def if_few(finding: Finding, suspects: Iterable[str], hosts: Collection[str]) -> Finding:
    distinct = dict.fromkeys(suspects)
    return finding.on(*distinct) if are_the_few(distinct, hosts) else finding


def are_the_few(suspects: Collection[str], hosts: Collection[str]) -> bool:
    """What goes wrong on most hosts of a group is not the fault of each."""
    return 2 * len(suspects) <= len(hosts) or len(hosts) == 1


def said_once(findings: Iterable[Finding], hosts: Collection[str]) -> Iterator[Finding]:
    """A failure that all these hosts have alike becomes one finding, which is held against none of them."""
    own = []
    for finding in findings:
        if finding.hosts and finding.level in SERIOUS and len(hosts) > 1:
            own.append(finding)
        else:
            yield finding
    for (_, _, part, _), alike in grouped((_likeness(finding), finding) for finding in own).items():
        if {host for finding in alike for host in finding.hosts}.issuperset(hosts):
            yield as_shared(alike[0], hosts, part)
        else:
            yield from alike


def as_shared(finding: Finding, hosts: Iterable[str], part: str = "") -> Finding:
    return finding.on().but(subject=compress(hosts) + part, fix=_shared_fix(finding))


def _shared_fix(finding: Finding) -> str:
    if _is_a_failed_pull(finding):
        first = f"{_CHECK_THE_IMAGE}. " if finding.id in _NOT_STARTED else ""
        return f"{first}{finding.fix} {_ALIKE}."
    preface = f"{_ALIKE}." if finding.id.startswith(_OF_THE_SOFTWARE) else _SHARED_CAUSE
    return f"{preface} {finding.fix}"


def is_of_all_hosts(finding: Finding) -> bool:
    """It came from `as_shared`, and names no part. Stored runs hold nothing but its words to tell by."""
    return _ALIKE in finding.fix and not re.search("[/ ]", finding.subject)


def _likeness(finding: Finding) -> tuple[str, str, str, str]:
    host = finding.hosts[0]
    is_about_a_part = finding.subject.startswith((f"{host}/", f"{host} GPU"))
    part = finding.subject.removeprefix(host) if is_about_a_part else ""
    # Times, addresses and counts differ from host to host.
    return finding.id, finding.level, part, re.sub(r"\d+", "", finding.message.replace(host, ""))
