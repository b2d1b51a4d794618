"""Evidence of the environment and scheduler suites."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class EnvironmentOptions:
    pass


@dataclass(frozen=True)
class EnvironmentEvidence:
    pass


@dataclass(frozen=True)
class SchedulerEvidence:
    pass
