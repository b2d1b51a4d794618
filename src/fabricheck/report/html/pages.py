"""Filling the templates. Autoescaping keeps host names and log text from becoming markup."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fabricheck.model.findings import WORST_FIRST, Finding, verdict_of
from fabricheck.model.report import Report
from fabricheck.model.wording import count, printable
from fabricheck.report import summary
from fabricheck.report.html import charts, curves


def run_page(report: Report) -> str:
    return _render(
        "run.html",
        report.findings,
        title=f"fabricheck {report.command} {report.evidence.plan.run_id}",
        headline=summary.HEADLINES[report.verdict],
        scope=report.scope,
        facts=summary.facts(report),
        version=report.version,
        report=report,
        sweep_charts=curves.sweep_charts(report),
        peaks=summary.peak_grid(report.measurements),
        sweeps=summary.sweep_grid(report.measurements),
        moe=summary.moe_grid(report.measurements),
    )


def _render(template: str, findings: Sequence[Finding], **context: Any) -> str:
    levels = Counter(finding.level for finding in findings)
    page = _environment().get_template(template)
    return page.render(
        verdict=verdict_of(findings),
        tally={level: levels[level] for level in WORST_FIRST if levels[level]},
        problems=summary.actions(findings, "fail", "unknown", "warn"),
        others=summary.actions(findings, "skip", "pass"),
        **context,
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fabricheck.report.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(count=count, figure=summary.figure, with_code=_with_code)
    environment.globals["frame"] = charts
    return environment


def _with_code(text: str) -> Markup:
    """Commands between backquotes become <code>."""
    parts = re.split(r"`([^`]+)`", printable(text))
    return Markup().join(
        Markup("<code>%s</code>") % part if index % 2 else part for index, part in enumerate(parts)
    )
