"""A report as TAP, one test a finding, for `prove` and BATS-style harnesses."""

from __future__ import annotations

from fabricheck.model.findings import SERIOUS, Finding, as_shown
from fabricheck.model.wording import printable
from fabricheck.report.model import Report


def tap(report: Report) -> str:
    lines = ["TAP version 13", f"1..{len(report.findings)}"]
    for number, finding in enumerate(as_shown(report.findings), 1):
        lines += _test(number, finding)
    return "\n".join([*lines, f"# {report.verdict}: {printable(report.scope)}", ""])


def _test(number: int, finding: Finding) -> list[str]:
    # An unescaped "#" in a host name could turn a failure into a TODO.
    name = printable(f"{finding.id} {finding.subject}").replace("\\", "\\\\").replace("#", "\\#")
    if finding.level == "skip":
        return [f"ok {number} - {name} # SKIP {printable(finding.message)}"]
    status = "not ok" if finding.level in SERIOUS else "ok"
    notes = f"{finding.level}: {finding.message}" + (f"\nfix: {finding.fix}" if finding.fix else "")
    return [f"{status} {number} - {name}", *(f"# {printable(line)}" for line in notes.split("\n"))]
