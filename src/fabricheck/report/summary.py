"""What the terminal, the HTML and the Markdown all say about a run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fabricheck.formats.hostlist import compress
from fabricheck.locate.evidence import label
from fabricheck.locate.rules import without_ignored
from fabricheck.locate.view import caveats
from fabricheck.model.findings import Finding, Level, Verdict, as_shown, but_for_ignored, counted, worst_first
from fabricheck.model.grouping import grouped
from fabricheck.model.wording import count, listing, natural
from fabricheck.report.model import Report

_HEADLINES: dict[Verdict, str] = {
    "pass": "Everything that was tested passed",
    "warn": "Passed, with warnings",
    "unknown": "No verdict: something could not be decided",
    "fail": "Faults were found",
}


@dataclass(frozen=True)
class Action:
    """Findings that one fix cures."""

    level: Level
    id: str
    fix: str
    findings: list[Finding]


@dataclass(frozen=True)
class UnsafeHosts:
    """Hosts that are not safe, for one reason."""

    verdict: Verdict
    hostlist: str
    reason: str
    obstacle: str = ""  # why they took no part in the run, if they did not


def headline(report: Report) -> str:
    if named := culprits(report):
        return f"At fault: {listing(named, 3)}"
    return _HEADLINES[report.verdict] + but_for_ignored(report.findings)


def culprits(report: Report) -> list[str]:
    """The hosts that failed as a whole, then the other parts that the probes named."""
    located = report.evidence.locate
    found = without_ignored(located, report.findings).culprits if located else ()
    parts = [part for part in found if part.kind != "host"]
    failed = {host for host, verdict in report.host_verdicts.items() if verdict.verdict == "fail"}
    hosts = (failed - {part.host for part in parts}) | {part.name for part in found if part.kind == "host"}
    named = [f"{part.kind} {label(part)}" for part in parts]
    if hosts:
        named.insert(
            0, f"{'hosts' if len(hosts) > 1 else 'host'} {short_hostlist(sorted(hosts, key=natural))}"
        )
    return named


def safe_count(report: Report) -> str:
    safe, asked = len(report.safe_hosts), len(report.host_verdicts)
    return f"{safe:,} of {count(asked, 'host')} {'is' if safe == 1 else 'are'} safe"


def safe_list_caveats(report: Report) -> list[str]:
    if not report.safe_hosts:
        return []
    located = list(caveats(report.evidence.locate)) if report.evidence.locate else []
    is_quick_check = report.evidence.quick and report.command == "check"
    return [*located, "--quick does not check that PyTorch works on them."] if is_quick_check else located


def unsafe_hosts(report: Report) -> list[UnsafeHosts]:
    """Those that failed come first."""
    groups = grouped((verdict, host) for host, verdict in report.host_verdicts.items() if not verdict.is_safe)
    unavailable = report.evidence.plan.unavailable
    rows = [
        UnsafeHosts(verdict.verdict, compress(hosts), verdict.reason, unavailable.get(hosts[0], ""))
        for verdict, hosts in groups.items()
    ]
    return sorted(rows, key=lambda row: row.verdict != "fail")


def without_echoes(findings: Iterable[Finding]) -> list[Finding]:
    """The run and the environment suite both report a missing PyTorch. A reader needs it once.

    Both stay in the report, since programs may look for either id.
    """
    findings = list(findings)
    echoes = [finding for finding in findings if finding.id == "run.no-torch"]
    is_told = any(one.id == "environment.torch" and one.level == "fail" for one in counted(findings))
    # Several give each host's own error, of which the suite quotes only the first.
    return [one for one in findings if one not in echoes] if is_told and len(echoes) == 1 else findings


def actions(findings: Iterable[Finding], *levels: Level) -> list[Action]:
    groups: dict[tuple[Level, str, str], list[Finding]] = {}
    shown = as_shown(without_echoes(findings))
    # What the locator found is the cause of what the benchmarks found.
    for finding in worst_first(sorted(shown, key=lambda one: not one.id.startswith("locate."))):
        if finding.level in levels:
            groups.setdefault((finding.level, finding.id, finding.fix), []).append(finding)
    return [Action(*key, alike) for key, alike in groups.items()]


def facts(report: Report) -> dict[str, str]:
    evidence = report.evidence
    hosts = len(evidence.asked_hosts) or evidence.plan.nodes
    minutes, seconds = divmod(round(report.duration_s) if math.isfinite(report.duration_s) else 0, 60)
    known = {
        "Started": report.started.replace("T", " ")[:19] + " UTC",
        "Took": f"{minutes} min {seconds} s" if minutes else f"{seconds} s",
        "Cluster": evidence.plan.cluster,
        "Runner": evidence.plan.runner,
        "Size": count(hosts, "host")
        + (f", {count(len(evidence.layout), 'rank')}" if evidence.layout else ""),
        "Transport": report.transport,
    }
    return {name: value for name, value in known.items() if value}


def short_hostlist(hosts: Sequence[str]) -> str:
    """`gpu[01-16]` where that is short, else the first few and a count."""
    ranges = compress(hosts) if len(hosts) > 2 else listing(hosts)
    return ranges if len(ranges) <= 120 else listing(hosts, 4)
