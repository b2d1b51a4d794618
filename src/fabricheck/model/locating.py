"""Options and evidence of the fault locator."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class LocateOptions:
    pass


@dataclass(frozen=True)
class LocateEvidence:
    pass
