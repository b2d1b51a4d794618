"""Reading a folder of runs, one run at a time."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from fabricheck.model.errors import InputError
from fabricheck.model.wording import count
from fabricheck.trends.digest import Digest, read_digest
from fabricheck.trends.model import LINK_RATE, PROBES, Counted, History, Part, Series

_DEPTH = 4  # enough for YEAR/MONTH/DAY/RUN; a wrong folder, such as /, is not searched for long
_RUNS_BETWEEN_WORDS = 100
_FAR_AHEAD_S = 30 * 86400  # time zones and drift explain less


def run_files(folder: Path) -> list[Path]:
    """Each `report.json` below it. None if it is a run itself, or no folder."""
    is_run = any((folder / name).exists() for name in ("report.json", "plan.json"))
    found = [] if is_run else sorted(_search(folder, _DEPTH), key=lambda file: -len(file.parts))
    return sorted({file.resolve(): file for file in found}.values())  # links lead to some more than once


def _search(folder: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):
        if (folder / "report.json").is_file():
            yield folder / "report.json"
            yield from (folder / "earlier").glob("*/report.json")
        elif depth:
            for inner in folder.iterdir():
                yield from _search(inner, depth - 1)


def read_history(files: list[Path], progress: Callable[[str], None] = lambda _: None) -> History:
    """A run that cannot be read is noted and passed over. A copy of a run counts once."""
    reader, seen = _Reader(), set()
    for number, file in enumerate(files, 1):
        try:
            digest = read_digest(file)
        except InputError as error:
            reader.history.unreadable[str(file)] = str(error)
            continue
        if (key := (digest.moment.time, digest.moment.run_id)) not in seen:
            seen.add(key)
            reader.add(digest)
        if number % _RUNS_BETWEEN_WORDS == 0:
            progress(f"Read {number:,} of {count(len(files), 'run')}")
    if not reader.history.runs:
        raise InputError(f"none of the runs can be read: {next(iter(reader.history.unreadable.values()))}")
    return reader.finish()


class _Reader:
    """Names of folders need not sort by time, so the order is settled at the end."""

    def __init__(self) -> None:
        self.history = History()
        self._totals: dict[Counted, dict[Part, tuple[Series, Series]]] = {}
        self._last_tested: dict[str, float] = {}

    def add(self, digest: Digest) -> None:
        history, run = self.history, len(self.history.runs)
        history.runs.append(digest.moment)
        history.floors |= digest.floors
        for host, why in digest.failures.items():
            if digest.moment.time >= self._last_tested.get(host, -math.inf):
                self._last_tested[host] = digest.moment.time
                if why is None:
                    history.failed.pop(host, None)
                else:
                    history.failed[host] = digest.moment, why
        for measure, speeds in digest.speeds.items():
            known = history.speeds.setdefault(measure, {})
            for part, gb_s in speeds.items():
                (known.get(part) or known.setdefault(part, Series())).add(run, gb_s)
        for counted, totals in digest.totals.items():
            pairs = self._totals.setdefault(counted, {})
            for part, (first, last) in totals.items():
                at_start, at_end = pairs.get(part) or pairs.setdefault(part, (Series(), Series()))
                at_start.add(run, first)
                at_end.add(run, last)

    def finish(self) -> History:
        history = self.history
        by_time = sorted(range(len(history.runs)), key=lambda run: history.runs[run].time)
        places = {run: place for place, run in enumerate(by_time)}
        history.runs = [history.runs[run] for run in by_time]
        if history.runs[0].time <= (limit := time.time() + _FAR_AHEAD_S):
            history.misdated = [run for run in history.runs if run.time > limit]
        _drop_plain_link_rates(history)
        for speeds in history.speeds.values():
            for part, series in speeds.items():
                speeds[part] = _in_order(series, places)
        for counted, pairs in self._totals.items():
            counts = history.counts[counted] = {}
            while pairs:
                part, (at_start, at_end) = pairs.popitem()
                counts[part] = _rises(_in_order(at_start, places), _in_order(at_end, places))
        return history


def _drop_plain_link_rates(history: History) -> None:
    """Beside a host's probes, a link rate says something only if it has changed."""
    probed = {
        part.host for measure, parts in history.speeds.items() if measure.endswith(PROBES) for part in parts
    }
    rates = history.speeds.pop(LINK_RATE, {})
    telling = {
        part: series
        for part, series in rates.items()
        if part.host not in probed or len(set(series.values)) > 1
    }
    if telling:
        history.speeds[LINK_RATE] = telling


def _in_order(series: Series, places: dict[int, int]) -> Series:
    runs, values = zip(*sorted(zip(map(places.get, series.runs), series.values, strict=True)), strict=True)
    ordered = Series()
    ordered.runs.extend(runs)
    ordered.values.extend(values)
    return ordered


def _rises(at_start: Series, at_end: Series) -> Series:
    """What was counted before the first run, or up to a run after a reset, is of unknown age."""
    rises, previous = Series(), at_start.values[0]
    for run, first, last in zip(at_start.runs, at_start.values, at_end.values, strict=True):
        rises.add(run, max(first - previous, 0) + max(last - first, 0))
        previous = last
    return rises
