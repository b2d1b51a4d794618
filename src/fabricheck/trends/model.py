"""Readings over time. They are packed in arrays, since a year of a large cluster has millions."""

from __future__ import annotations

from array import array
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fabricheck.model.findings import Finding, Verdict, verdict_of

Counted = Literal["errors", "link drops"]
PROBES = "probes"  # ends the name of each measure of pairs
LINK_RATE = "link rate"  # also of a host that failed too early in a run to be probed


@dataclass(frozen=True)
class Moment:
    """One run."""

    time: float
    started: str  # ISO 8601, UTC
    run_id: str
    directory: str

    @property
    def when(self) -> str:
        return self.started[:16].replace("T", " ")


@dataclass
class Series:
    """Oldest first."""

    runs: array[int] = field(default_factory=lambda: array("I"))  # indexes of `History.runs`
    values: array[float] = field(default_factory=lambda: array("d"))

    def add(self, run: int, value: float) -> None:
        self.runs.append(run)
        self.values.append(value)


class Part(NamedTuple):
    host: str  # empty for a benchmark
    device: str  # empty where hosts were probed as a whole

    @property
    def name(self) -> str:
        return "/".join(filter(None, self))


@dataclass
class History:
    runs: list[Moment] = field(default_factory=list)  # oldest first
    # In GB/s, by what measured it, since only like readings may be compared.
    speeds: dict[str, dict[Part, Series]] = field(default_factory=dict)
    floors: dict[str, float] = field(default_factory=dict)  # by measure: the least loss that counts
    counts: dict[Counted, dict[Part, Series]] = field(default_factory=dict)  # new since the reading before
    unreadable: dict[str, str] = field(default_factory=dict)  # why, by file
    failed: dict[str, tuple[Moment, str]] = field(default_factory=dict)  # hosts, in their last test, and why
    misdated: list[Moment] = field(default_factory=list)  # far in the future, unlike the others


@dataclass(frozen=True)
class Worsening:
    part: Part
    what: str  # a measure of speed, or what was counted
    since: int  # the first run that shows it
    before: float
    now: float


@dataclass(frozen=True)
class Trend:
    history: History
    worsening: tuple[Worsening, ...]  # the worst first
    findings: tuple[Finding, ...]
    scope: str

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)
