"""The record of a `locate` that has no runner, and whose evidence comes from elsewhere."""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from datetime import datetime, timezone

from fabricheck.locate.evidence import LocateEvidence
from fabricheck.model.plan import Plan
from fabricheck.report.directory import RunDirectory
from fabricheck.report.model import Report
from fabricheck.run.verdict import judge
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.options import CheckOptions


class RunRecord:
    def __init__(
        self, options: CheckOptions, runner: str, hosts: Sequence[str], *, save: bool = True
    ) -> None:
        self._options, self._started, self._clock = options, datetime.now(timezone.utc), time.monotonic()
        self._plan = Plan(secrets.token_hex(4), runner, len(hosts), options.target.timeout, tuple(hosts))
        self.directory = RunDirectory.create(options.out, self._started, self._plan.run_id) if save else None

    def close(self, found: LocateEvidence) -> Report:
        suites = ("locate",)
        evidence = Evidence(
            self._plan, self._options.criteria, suites, begun=suites, finished=suites, locate=found
        )
        when, duration_s = self._started.isoformat(timespec="seconds"), time.monotonic() - self._clock
        report = judge(evidence, command="locate", started=when, duration_s=duration_s)
        if not self.directory:
            return report
        try:
            return self.directory.save(report)
        finally:
            self.directory.release()
