"""Taking bad hosts out of a run that goes on."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fabricheck.formats.hostlist import compress
from fabricheck.locate.suite import LOCATE
from fabricheck.model.findings import SERIOUS, Finding, counted
from fabricheck.model.grouping import grouped
from fabricheck.report.hosts import NOT_CLEARED, not_cleared
from fabricheck.run import registry
from fabricheck.run.layout import actual_shape, lay_out
from fabricheck.run.verdict import findings_after
from fabricheck.suites.run import Run

_MOST_LINES = 5  # of progress; the report has them all


def convictions(findings: Sequence[Finding], hosts: Collection[str]) -> list[Finding]:
    """The findings that rule out some of these hosts."""
    serious = (finding for finding in counted(findings) if finding.level in SERIOUS)
    return [finding for finding in serious if any(host in hosts for host in finding.hosts)]


def set_aside_after(suite: str, run: Run) -> list[Finding]:
    """Returns the findings for which hosts were set aside.

    If no host would be left, all stay: further tests may still say why they fail.
    """
    findings, present = findings_after(suite, run.evidence), set(run.hosts)
    doubted = not_cleared(run.evidence, findings) if suite == LOCATE.name else ()
    reasons = dict.fromkeys(doubted, NOT_CLEARED)
    convicted = convictions(findings, present)
    reasons |= {host: finding.message for finding in reversed(convicted) for host in finding.hosts}
    if present <= reasons.keys():
        reasons, convicted = {}, []
    run.session.dismiss(reasons)
    reasons |= {host: finding.message for host, finding in run.session.roster.lost.items()}
    known = set(run.evidence.set_aside)
    _announce(run, {host: reason for host, reason in reasons.items() if host not in known})
    seat_ranks(run)
    return convicted


def seat_ranks(run: Run) -> None:
    """Record who has left, and lay the ranks out over the rest. Results keep the layout that gave them."""
    evidence, target, present = run.evidence, run.options.target, set(run.hosts)
    run.record(set_aside=tuple(host for host in run.session.roster.asked if host not in present))
    if any(suite.needs_ranks for suite in registry.named(evidence.begun)):
        return
    surveys = [survey for survey in evidence.hosts if survey.name in present]
    if surveys:
        run.record(layout=lay_out(evidence.plan, target, surveys))
    if surveys and run.evidence.layout:
        run.shape = actual_shape(evidence.plan, target, surveys, run.evidence.layout)


def _announce(run: Run, reasons: dict[str, str]) -> None:
    by_reason = grouped((reason.partition("\n")[0], host) for host, reason in reasons.items())
    for reason, hosts in list(by_reason.items())[:_MOST_LINES]:
        run.progress(f"Set aside {compress(hosts)}: {reason}")
    if others := [host for hosts in list(by_reason.values())[_MOST_LINES:] for host in hosts]:
        run.progress(f"Set aside {compress(others)}, for other reasons")
