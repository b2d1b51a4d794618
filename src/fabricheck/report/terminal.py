"""A run and its plan, for a terminal. What matters most comes last, where it stays on the screen."""

from __future__ import annotations

import textwrap

from rich.console import Console
from rich.text import Text

from fabricheck.formats.console import STYLES, console, print_findings, print_verdict
from fabricheck.formats.hostlist import compress
from fabricheck.locate.view import typical_pair
from fabricheck.model.findings import Finding
from fabricheck.model.plan import Plan
from fabricheck.model.wording import count, listing, printable
from fabricheck.report import summary
from fabricheck.report.model import Report
from fabricheck.suites.benchmarks.view import print_measurements

_MOST_REASONS = 8
_LONGEST_REASON = 100  # the finding above has all of it
_ACTIONS = {
    "Taken out of service": ("drain.done",),
    "Not taken out": ("drain.over-limit", "drain.unknown-host"),
    "Not changed, since the scheduler refused": ("drain.refused",),
    "Back in service": ("drain.undone",),
    "Still out of service": ("drain.still-out", "drain.not-proved"),
}


def plan_text(plan: Plan, *, whole: bool) -> str:
    title = f"Run {plan.run_id} on {plan.runner}"
    nodes = count(plan.nodes, "node") + (f": {summary.short_hostlist(plan.hosts)}" if plan.hosts else "")
    if plan.unavailable:
        nodes += f" (not available: {summary.short_hostlist(list(plan.unavailable))})"
    if whole:
        facts = {"nodes": nodes, "deadline": f"{plan.deadline_s:g} s", **plan.facts, **plan.commands}
    else:
        warning = {label: value for label, value in plan.facts.items() if label == "warning"}
        title, facts = f"{title}, with {nodes}", warning | plan.commands
    width = max(map(len, facts), default=0)
    return "\n".join([title, *(f"  {label:<{width}}  {value}" for label, value in facts.items())])


def print_report(report: Report, *, verbose: bool = False, strict: bool = False) -> None:
    out = console()
    print_measurements(out, report.measurements, every_size=verbose or report.command == "bench")
    problems = [finding for finding in summary.without_echoes(report.findings) if _is_news(finding, strict)]
    # What the locator could not have seen is part of its answer.
    others = [
        f for f in report.findings if not _is_news(f, strict) and (verbose or report.command == "locate")
    ]
    for findings in filter(None, (others, problems)):
        out.print()
        print_findings(out, findings)
    out.print()
    if pairs := typical_pair(report.evidence.locate):
        out.print(pairs, soft_wrap=True)
    scope = report.scope
    if len(report.host_verdicts) > 1:
        _print_hosts(out, report)
        named = summary.culprits(report)
        blame = f"; at fault: {listing(named, 4)}" if named else ""
        scope = f"{summary.safe_count(report)}{blame}. {scope[:1].upper()}{scope[1:]}"
    _print_actions(out, report)
    if report.directory:
        out.print(f"Saved in {report.directory}", soft_wrap=True)
    print_verdict(out, report.findings, scope)


def _is_news(finding: Finding, strict: bool) -> bool:
    if finding.id.startswith(("drain.", "need.")):  # they say what was changed, and why the status is 0
        return True
    return finding.level != "pass" and (finding.level != "skip" or strict)


def _print_hosts(out: Console, report: Report) -> None:
    unsafe = summary.unsafe_hosts(report)
    for row in unsafe[:_MOST_REASONS]:
        out.print(_unsafe_line(row), soft_wrap=True)
    if others := unsafe[_MOST_REASONS:]:
        hosts = ",".join(row.hostlist for row in others)
        out.print(Text.assemble(("Not safe either: ", "bold"), printable(hosts)), soft_wrap=True)
    heading_of_safe = f"Safe to use ({len(report.safe_hosts):,} of {len(report.host_verdicts):,} hosts): "
    safe = printable(compress(report.safe_hosts) or "none")
    out.print(Text.assemble((heading_of_safe, "bold"), safe), soft_wrap=True)
    for caveat in summary.safe_list_caveats(report):
        out.print(caveat, soft_wrap=True)


def _unsafe_line(row: summary.UnsafeHosts) -> Text:
    heading, subject, reason = "Failed" if row.verdict == "fail" else "Not proved", row.hostlist, row.reason
    if row.obstacle and row.verdict != "fail":
        heading, reason = "Not tested", row.obstacle
    elif reason.startswith(f"{subject}/") and ": " in reason:  # the part's name has the host's in it
        subject, _, reason = reason.partition(": ")
    reason = textwrap.shorten(printable(reason), _LONGEST_REASON, placeholder=" ...")
    return Text.assemble((f"{heading}: ", STYLES[row.verdict]), (printable(subject), "bold"), f": {reason}")


def _print_actions(out: Console, report: Report) -> None:
    """What `--drain` and `--put-back` did is the answer to the command, so it must not scroll away."""
    for heading, ids in _ACTIONS.items():
        subjects = (finding.subject for finding in report.findings if finding.id in ids)
        if hosts := [subject for subject in subjects if subject != "drain"]:
            out.print(Text.assemble((f"{heading}: ", "bold"), printable(listing(hosts))), soft_wrap=True)
