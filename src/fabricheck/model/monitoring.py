"""Options and evidence of the monitoring suite."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class MonitoringOptions:
    pass


@dataclass(frozen=True)
class MonitoringEvidence:
    pass
