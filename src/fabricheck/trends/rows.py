"""A trend as rows of a table, which the terminal and the page share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from fabricheck.model.grouping import grouped
from fabricheck.model.units import figure
from fabricheck.model.wording import natural
from fabricheck.trends.model import LINK_RATE, Part, Series, Trend

HEADERS = ("part", "measure", "runs", "bandwidth", "first GB/s", "last GB/s", "errors", "sum", "worse since")
NUMBERS = (2, 4, 5, 7)
_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 20


class Row(NamedTuple):
    part: str
    measure: str
    runs: str
    bandwidth: str
    first: str
    last: str
    errors: str
    error_sum: str
    worse_since: str


class Group(NamedTuple):
    """A benchmark, or a host: its slowest adapter of each run, and the errors of all."""

    whole: Row
    adapters: list[Row]


def groups(trend: Trend) -> list[Group]:
    """What is getting worse comes first, then the hosts that failed."""

    def place(group: Group) -> tuple[object, ...]:
        name = group.whole.part
        return not group.whole.worse_since, name not in trend.history.failed, natural(name)

    return sorted(_Table(trend).groups(), key=place)


class _Table:
    def __init__(self, trend: Trend) -> None:
        self._history = trend.history
        self._since = {(one.part, one.what): one.since for one in trend.worsening}
        # The parts of one measure share a scale, so that a slow one looks slow.
        self._tops = {
            measure: max((max(series.values) for series in parts.values()), default=0)
            for measure, parts in trend.history.speeds.items()
        }

    def groups(self) -> Iterator[Group]:
        speeds = self._history.speeds
        measured = {part for parts in speeds.values() for part in parts}
        counted = {part for parts in self._history.counts.values() for part in parts}
        for measure, parts in [*speeds.items(), ("", counted - measured)]:
            for name, own in grouped((part.host or part.device, part) for part in parts).items():
                own = sorted(own, key=lambda part: natural(part.device))
                has_adapters = own[0].host and own[0].device
                adapters = [self._row(part.name, measure, [part]) for part in own if has_adapters]
                yield Group(self._row(name, measure, own), adapters)

    def _row(self, name: str, measure: str, parts: Sequence[Part]) -> Row:
        history = self._history
        speeds = _merged((history.speeds[measure][part] for part in parts if measure), min)
        counts = _merged((by[part] for by in history.counts.values() for part in parts if part in by), sum)
        keys = [(part, what) for part in parts for what in (measure, *history.counts)]
        since = min((self._since[key] for key in keys if key in self._since), default=None)
        is_known = speeds and (measure != LINK_RATE or any(speeds))
        return Row(
            name,
            measure,
            f"{len(speeds or counts):,}",
            _sparkline(speeds, median, self._tops[measure]) if is_known else "",
            figure(speeds[0]) if is_known else "",
            figure(speeds[-1]) if is_known else "",
            _sparkline(counts, max) if any(counts) else "",
            f"{sum(counts):,.0f}" if counts else "",
            "" if since is None else history.runs[since].when,
        )


def _merged(several: Iterable[Series], combine: Callable[[list[float]], float]) -> Sequence[float]:
    several = list(several)
    if len(several) == 1:
        return several[0].values
    if several and all(series.runs == several[0].runs for series in several):
        return [combine(list(values)) for values in zip(*(series.values for series in several), strict=True)]
    by_run = grouped(pair for series in several for pair in zip(series.runs, series.values, strict=True))
    return [combine(by_run[run]) for run in sorted(by_run)]


def _sparkline(values: Sequence[float], combine: Callable[[Sequence[float]], float], top: float = 0) -> str:
    """From zero, so that a small difference does not look like a large one."""
    width = min(_WIDTH, len(values))
    edges = [len(values) * index // width for index in range(width + 1)]
    heights = [combine(values[edges[index] : edges[index + 1]]) for index in range(width)]
    top = max(top, *heights) or 1
    return "".join(_BARS[round(height / top * (len(_BARS) - 1))] for height in heights)
