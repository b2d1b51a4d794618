"""Findings, and the verdict that follows from them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from fabricheck.model.records import Record

Verdict = Literal["pass", "warn", "unknown", "fail"]
Level = Literal["pass", "skip", "warn", "unknown", "fail"]

WORST_FIRST: tuple[Level, ...] = ("fail", "unknown", "warn", "skip", "pass")
_SPOILERS: tuple[Verdict, ...] = ("fail", "unknown", "warn")


class Finding(Record):
    """One statement about one subject: `message` gives the evidence and `fix` what to do."""

    id: str
    level: Level
    subject: str
    message: str
    fix: str = ""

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


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    """The worst level among the findings; a skip spoils nothing."""
    levels = {finding.level for finding in findings}
    return next((level for level in _SPOILERS if level in levels), "pass")


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: WORST_FIRST.index(finding.level))


def exit_status(findings: Iterable[Finding], *, strict: bool = False) -> int:
    """0 for pass or warn, 1 for fail, 3 for unknown. `strict` makes warnings and skips 1."""
    levels = {finding.level for finding in findings}
    if "fail" in levels:
        return 1
    if "unknown" in levels:
        return 3
    return 1 if strict and levels & {"warn", "skip"} else 0
