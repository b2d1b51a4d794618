"""A trend in the terminal, as a page and as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timezone

from fabricheck.formats.console import console, print_findings, print_verdict, table
from fabricheck.model.codec import Json, document
from fabricheck.model.version import VERSION
from fabricheck.model.wording import count
from fabricheck.report.html.charts import Axis, Chart, line_chart
from fabricheck.report.html.pages import render
from fabricheck.trends import rows
from fabricheck.trends.model import History, Trend, Worsening

_MOST_ROWS = 40
_MOST_CHARTS = 12
_DAY_S = 86400
_HEADLINES = {"pass": "Nothing is getting worse", "unknown": "Too few runs for a trend"}


def print_trend(trend: Trend, *, verbose: bool) -> None:
    """In a large cluster, only the adapters that are getting worse have rows of their own."""
    groups, out = rows.groups(trend), console()
    shown = [row for group in groups for row in (group.whole, *group.adapters)]
    total = len(shown)
    if total > _MOST_ROWS and not verbose:
        shown = [
            row for group in groups for row in (group.whole, *(a for a in group.adapters if a.worse_since))
        ][:_MOST_ROWS]
    if shown:
        out.print(table(rows.HEADERS, shown, right=rows.NUMBERS))
        out.print(f"... and {total - len(shown):,} more; --verbose lists all\n" if total > len(shown) else "")
    print_findings(out, trend.findings)
    out.print()
    print_verdict(out, trend.findings, trend.scope)


def trend_page(trend: Trend) -> str:
    history, worse = trend.history, len({one.part for one in trend.worsening})
    charts = (_chart(history, one) for one in trend.worsening[:_MOST_CHARTS])
    headline = _HEADLINES.get(trend.verdict, "Some runs are damaged or misdated")
    if any(finding.id == "trend.failed" and not finding.ignored for finding in trend.findings):
        headline = f"{count(len(history.failed), 'host')} failed when last tested"
    return render(
        "trend",
        trend.findings,
        title="fabricheck trend",
        headline=f"{count(worse, 'part')} getting worse" if worse else headline,
        scope=trend.scope,
        facts={"Runs": f"{len(history.runs):,}", "From": history.runs[0].when, "To": history.runs[-1].when},
        version=VERSION,
        trend_charts=[chart for chart in charts if chart],
        headers=rows.HEADERS,
        numbers=rows.NUMBERS,
        groups=rows.groups(trend),
    )


def _chart(history: History, one: Worsening) -> Chart | None:
    is_speed, start = one.what in history.speeds, history.runs[0].time
    series = {**history.speeds, **{str(name): by for name, by in history.counts.items()}}[one.what][one.part]
    unit_s = _DAY_S if history.runs[-1].time - start > 3 * _DAY_S else 60
    points = [
        ((history.runs[run].time - start) / unit_s, value)
        for run, value in zip(series.runs, series.values, strict=True)
    ]
    chart = line_chart(
        f"{one.part.name}: {one.what}",
        {one.part.name: points},
        x=("UTC", "count"),
        y=("GB/s", "linear") if is_speed else ("a run", "count"),
        reference=(one.before, f"before {history.runs[one.since].when}") if is_speed else None,
    )
    if not chart:
        return None
    form, ticks = "%d %b" if unit_s == _DAY_S else "%d %b %H:%M", []
    for place, text in chart.x.ticks:
        time = start + float(text.replace(",", "")) * unit_s
        ticks.append((place, datetime.fromtimestamp(time, timezone.utc).strftime(form)))
    return replace(chart, x=Axis(chart.x.label, ticks))


def trend_json(trend: Trend) -> str:
    """A line for each series: as objects, all their readings would not fit in memory together."""
    history = trend.history
    runs = [
        {"run_id": run.run_id, "started": run.started, "directory": run.directory} for run in history.runs
    ]
    worsening = [
        {**one.part._asdict(), "what": one.what, "since": history.runs[one.since].started}
        | {"before": one.before, "now": one.now}
        for one in trend.worsening
    ]
    head = json.dumps(document(trend.findings, scope=trend.scope, runs=runs, worsening=worsening), indent=2)
    lines = ",\n".join(f"    {json.dumps(series)}" for series in _series(history))
    return head.removesuffix("\n}") + f',\n  "series": [\n{lines}\n  ]\n}}\n'


def _series(history: History) -> Iterator[Json]:
    for unit, kinds in (("GB/s", history.speeds.items()), ("count", history.counts.items())):
        for what, parts in kinds:
            for part, series in parts.items():
                readings = {"runs": series.runs.tolist(), "values": series.values.tolist()}
                yield {**part._asdict(), "what": what, "unit": unit, **readings}
