"""Findings, their declarations, and the verdict that follows from them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from fabricheck.model.errors import InputError
from fabricheck.model.wording import count

Verdict = Literal["pass", "warn", "unknown", "fail"]
Level = Literal["pass", "skip", "warn", "unknown", "fail"]

WORST_FIRST: tuple[Level, ...] = ("fail", "unknown", "warn", "skip", "pass")
SERIOUS: tuple[Level, ...] = ("fail", "unknown")  # with one of these, nothing has passed
_SPOILERS: tuple[Verdict, ...] = ("fail", "unknown", "warn")


@dataclass(frozen=True)
class CableEnd:
    """What is not known is empty."""

    device: str = ""  # a switch or a host
    port: str = ""  # on a host, the adapter
    guid: str = ""


@dataclass(frozen=True)
class CableFault:
    """One cable that a finding is about. Where `problem` or `fix` is empty, the finding's own words hold."""

    switch: CableEnd
    peer: CableEnd
    problem: str = ""
    fix: str = ""


@dataclass(frozen=True)
class Finding:
    """One statement about one subject: `message` gives the evidence and `fix` what to do.

    Rules make theirs through a `FindingKind`. The constructors here are for programs that use the API.
    """

    id: str
    level: Level
    subject: str
    message: str
    fix: str = ""
    ignored: bool = False  # by `--ignore`: it is still reported, and does not count
    hosts: tuple[str, ...] = ()  # in a run, the hosts whose own verdict it decides
    cables: tuple[CableFault, ...] = ()  # all of them, where the message may name only the first

    @classmethod
    def fail(cls, id: str, *, subject: str, message: str, fix: str) -> Finding:
        return cls(id, "fail", subject, message, fix)

    @classmethod
    def unknown(cls, id: str, *, subject: str, message: str, fix: str) -> Finding:
        return cls(id, "unknown", subject, message, fix)

    @classmethod
    def warn(cls, id: str, *, subject: str, message: str, fix: str) -> Finding:
        return cls(id, "warn", subject, message, fix)

    @classmethod
    def skip(cls, id: str, *, subject: str, message: str, fix: str = "") -> Finding:
        return cls(id, "skip", subject, message, fix)

    @classmethod
    def ok(cls, id: str, *, subject: str, message: str) -> Finding:
        return cls(id, "pass", subject, message)

    def on(self, *hosts: str) -> Finding:
        """A copy that is held against these hosts, and no others."""
        return replace(self, hosts=tuple(dict.fromkeys(hosts)))

    def about(self, *cables: CableFault) -> Finding:
        return replace(self, cables=cables)

    def but(self, /, **changes: Any) -> Finding:
        """A copy with these fields changed."""
        return replace(self, **changes)


@dataclass(frozen=True)
class FindingKind:
    """What the reference says of an id. It makes findings at the declared levels only."""

    id: str
    levels: tuple[Level, ...]
    meaning: str

    def at(self, level: Level, subject: str, message: str, fix: str = "") -> Finding:
        if level not in self.levels:
            raise ValueError(f"{self.id} is not declared at the level {level}")
        return Finding(self.id, level, subject, message, fix)

    def fail(self, subject: str, message: str, fix: str) -> Finding:
        return self.at("fail", subject, message, fix)

    def unknown(self, subject: str, message: str, fix: str) -> Finding:
        return self.at("unknown", subject, message, fix)

    def warn(self, subject: str, message: str, fix: str) -> Finding:
        return self.at("warn", subject, message, fix)

    def skip(self, subject: str, message: str, fix: str = "") -> Finding:
        return self.at("skip", subject, message, fix)

    def ok(self, subject: str, message: str) -> Finding:
        return self.at("pass", subject, message)


DECLARED: dict[str, FindingKind] = {}  # by the modules imported so far; `catalogue` imports them all


def declare(id: str, levels: Sequence[Level], meaning: str) -> FindingKind:
    kind = FindingKind(id, tuple(levels), meaning)
    if DECLARED.setdefault(id, kind) is not kind:
        raise ValueError(f"{id} is declared twice")
    return kind


def refuse_unknown_ids(ids: Iterable[str], known: Collection[str]) -> None:
    for id in ids:
        if id not in known:
            from difflib import get_close_matches  # `exec` starts every job, and seldom needs it

            close = get_close_matches(id.lower(), known, n=1) or [one for one in known if id.lower() in one]
            hint = f"Did you mean {close[0]!r}?" if close else "An id stands in brackets after its finding."
            raise InputError(f"--ignore: no finding has the id {id!r}. {hint}")


def ignoring(findings: Iterable[Finding], ids: Collection[str]) -> tuple[Finding, ...]:
    """Marks the findings that have these ids. A pass has nothing to silence."""
    return tuple(
        replace(finding, ignored=True) if finding.id in ids and finding.level != "pass" else finding
        for finding in findings
    )


def counted(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if not finding.ignored]


def but_for_ignored(findings: Iterable[Finding]) -> str:
    """What a verdict must add when it leaves findings out."""
    number = sum(finding.ignored for finding in findings)
    return f" ({count(number, 'finding')} ignored)" if number else ""


def as_shown(findings: Iterable[Finding]) -> list[Finding]:
    """For formats that know only levels: an ignored finding is a skip that says what it was."""
    return [
        replace(finding, level="skip", message=f"ignored {finding.level}: {finding.message}", fix="")
        if finding.ignored
        else finding
        for finding in findings
    ]


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    """The worst level among the findings; a skip spoils nothing."""
    levels = {finding.level for finding in counted(findings)}
    return next((level for level in _SPOILERS if level in levels), "pass")


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (finding.ignored, WORST_FIRST.index(finding.level)))


def exit_status(findings: Iterable[Finding], *, strict: bool = False) -> int:
    """0 for pass or warn, 1 for fail, 3 for unknown. `strict` makes warnings and skips 1."""
    levels = {finding.level for finding in counted(findings)}
    if "fail" in levels:
        return 1
    if "unknown" in levels:
        return 3
    return 1 if strict and levels & {"warn", "skip"} else 0
