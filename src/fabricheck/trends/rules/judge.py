"""What is getting worse in a history of runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from statistics import median

from fabricheck.model.findings import Finding, declare, worst_first
from fabricheck.model.units import figure
from fabricheck.model.wording import count, listing, natural
from fabricheck.trends.model import LINK_RATE, Counted, History, Part, Series, Trend, Worsening
from fabricheck.trends.rules.changes import FEWEST_READINGS, ends_low, growth, noise_of, slowdown

_SLOWER = declare(
    "trend.slower", ["warn"], "A host, an adapter or a benchmark has become slower and stays so"
)
_ALL_SLOWER = declare("trend.all-slower", ["warn"], "Most hosts have become slower alike")
_ERRORS = declare("trend.errors", ["warn"], "An adapter's errors or link drops keep rising")
_FAILED = declare("trend.failed", ["warn"], "A host failed in the last run that tested it")
_DIP = declare("trend.dip", ["skip"], "The last reading was low, but too few were for a trend")
_STEADY = declare("trend.steady", ["pass"], "Nothing is getting worse beyond the noise")
_TOO_FEW = declare("trend.too-few", ["unknown"], "Nothing was measured in three runs")
_UNREADABLE = declare("trend.unreadable", ["warn"], "A run is damaged or too new, and was left out")
_MISDATED = declare("trend.misdated", ["warn"], "A run is dated far in the future, and so can hide a trend")

# In the latest readings together. Healthy links have a stray error, and drop when a switch restarts.
_LEAST: dict[Counted, int] = {"errors": 10, "link drops": 3}
_FEWEST_ALIKE = 3
_CABLE = "Clean, reseat or replace the cable and its transceivers, then check the switch port."
_COMPARE = "`fabricheck compare` on that run and the one before it shows what changed."


def judge_trend(history: History) -> Trend:
    worsening: list[Worsening] = []
    findings = [
        _UNREADABLE.warn(file, why.removeprefix(f"{file} "), "Move it out of the folder.")
        for file, why in history.unreadable.items()
    ]
    for run in history.misdated:
        message = f"is dated {run.when}, so it counts as later than today's runs and can hide a trend"
        findings.append(_MISDATED.warn(run.directory, message, "Move it out of the folder."))
    for host in sorted(history.failed, key=natural):
        run, why = history.failed[host]
        message = f"failed its last test, on {run.when}, run {run.run_id}: {why}"
        findings.append(_FAILED.warn(host, message, "Mend it, and test it again.").on(host))
    for measure, speeds in history.speeds.items():
        slower, dips = _slowdowns(measure, speeds, history.floors[measure])
        worsening += slower
        findings += _judge_speeds(history, measure, slower)
        if dips:
            findings.append(
                _DIP.skip(listing(dips), f"was low only of late ({measure}), which is no trend yet")
            )
    for counted, counts in history.counts.items():
        rising = sorted(_growths(history, counted, counts), key=lambda one: -one.now)
        worsening += rising
        findings += (_rising(history, one, counts[one.part]) for one in rising)
    every = [*history.speeds.values(), *history.counts.values()]
    if not (judged := sum(map(_judged, every))):
        message = f"hold no figure that was measured {FEWEST_READINGS} times"
        findings.append(_TOO_FEW.unknown("the runs", message, "For two runs, use `fabricheck compare`."))
    elif not worsening:
        findings.append(_STEADY.ok("trend", f"none of {count(judged, 'series', 'series')} is getting worse"))
    hosts = {part.host for parts in every for part in parts if part.host}
    span = f"from {history.runs[0].when} to {history.runs[-1].when} UTC"
    worse = count(len({one.part for one in worsening}), "part")
    scope = f"{count(len(history.runs), 'run')} {span}, with readings of {count(len(hosts), 'host')}"
    scope += f"; {worse} getting worse."
    scope += f" {count(len(history.failed), 'host')} failed when last tested." if history.failed else ""
    return Trend(history, tuple(worsening), tuple(worst_first(findings)), scope)


def _judged(parts: Mapping[Part, Series]) -> int:
    return sum(len(series.runs) >= FEWEST_READINGS for series in parts.values())


def _slowdowns(
    measure: str, speeds: Mapping[Part, Series], floor: float
) -> tuple[list[Worsening], list[str]]:
    """A short series can look calm by chance, so none is taken for calmer than its peers."""
    noises = {part: noise_of(series.values) for part, series in speeds.items()}
    known = [noises[part] for part, series in speeds.items() if len(series.runs) > FEWEST_READINGS]
    usual, slower, dips = median(known or [0]), [], []
    for part, series in speeds.items():
        noise = max(noises[part], usual)
        if change := slowdown(series.values, floor, noise):
            slower.append(Worsening(part, measure, series.runs[change.start], change.before, change.now))
        elif ends_low(series.values, floor, noise):
            dips.append(part.name)
    return sorted(slower, key=_share), dips


def _share(one: Worsening) -> float:
    return one.now / one.before if one.before else 1


def _judge_speeds(history: History, measure: str, slower: list[Worsening]) -> Iterator[Finding]:
    """What most hosts have lost alike is no fault of each. One that lost more is still named."""
    speeds, floor = history.speeds[measure], history.floors[measure]
    hosts = {one.part.host for one in slower}
    # The link rates that have never changed are not kept, so the other series tell how many parts there are.
    peers = [*history.speeds.values(), *history.counts.values()] if measure == LINK_RATE else [speeds]
    if len(hosts) >= _FEWEST_ALIKE and 2 * len(slower) > max(map(_judged, peers)):
        share = median(map(_share, slower))
        since = history.runs[sorted(one.since for one in slower)[len(slower) // 2]]
        message = f"have lost {1 - share:.0%} ({slower[0].what}) since {since.when}, run {since.run_id}"
        yield _ALL_SLOWER.warn(count(len(hosts), "host"), message, _COMPARE)
        slower = [one for one in slower if _share(one) < share * (1 - 2 * floor)]
    for one in slower:
        fall = f"fell from {figure(one.before)} to {figure(one.now)} GB/s ({one.what})"
        fix = "Run `fabricheck locate` on this host and two others." if one.part.host else _COMPARE
        finding = _SLOWER.warn(one.part.name, f"{fall} {_since(history, one, speeds[one.part])}", fix)
        yield finding.on(one.part.host) if one.part.host else finding


def _growths(history: History, counted: Counted, counts: Mapping[Part, Series]) -> Iterator[Worsening]:
    for part, series in counts.items():
        if series.values[-1]:
            times = [history.runs[run].time for run in series.runs]
            if change := growth(series.values, times, _LEAST[counted]):
                yield Worsening(part, counted, series.runs[change.start], change.before, change.now)


def _rising(history: History, one: Worsening, series: Series) -> Finding:
    rise = f"{one.what} rose from {one.before:,.0f} to {one.now:,.0f} a run"
    return _ERRORS.warn(one.part.name, f"{rise} {_since(history, one, series)}", _CABLE).on(one.part.host)


def _since(history: History, one: Worsening, series: Series) -> str:
    first, last = history.runs[one.since], history.runs[series.runs[-1]]
    until = "" if last is history.runs[-1] else f"; it was last read on {last.when}"
    return f"since {first.when}, run {first.run_id}{until}"
