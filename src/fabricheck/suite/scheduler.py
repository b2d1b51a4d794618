"""The scheduler suite: the run's own job is the test of the scheduler."""

from __future__ import annotations

from fabricheck.diagnose.scheduler import judge_scheduler as judge
from fabricheck.suite.options import CheckOptions
from fabricheck.suite.run import Run

__all__ = ["applies", "collect", "judge"]


def applies(options: CheckOptions) -> bool:
    return options.target.on != "local"


def collect(run: Run) -> None:
    """The runner hands over its evidence once the job has ended."""
    if probe := getattr(run.runner, "probe", None):
        probe()
