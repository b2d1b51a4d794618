"""Aim, through its own client: its tracking protocol is private and changes with its version."""

from __future__ import annotations

import sys
from contextlib import closing
from typing import Any

from fabricheck.agent.monitoring.web import ServerError
from fabricheck.model.monitoring import Series, TrackerJob


class NoClient(Exception):
    pass


class Aim:
    def __init__(self, job: TrackerJob) -> None:
        self._job, self._hash = job, ""
        self._repo: Any = None

    def log(self) -> None:
        with closing(self._open()) as run:
            self._hash, run.name = run.hash, self._job.run
            for name, points in self._job.series.items():
                for step, value in points:
                    run.track(value, name=name, step=step)

    def read(self) -> Series:
        """Resumes the run: a read-only one sees just the index, which only `aim up` keeps up to date."""
        held: Series = {}
        with closing(self._open()) as run:
            for metric in run.metrics():
                steps, (values,) = metric.data.view("val").items_list()
                held[metric.name] = tuple(zip(map(int, steps), map(float, values)))
        return held

    def remove(self) -> None:
        if self._hash and not self._repo.delete_run(self._hash):
            raise ServerError(f"the server did not delete run {self._hash}")

    def _open(self) -> Any:
        """On a new connection, so that nothing can come from the client's memory."""
        try:
            import aim
        except ImportError as error:
            raise NoClient(f"{sys.executable} cannot import aim ({error})") from error
        self._repo = aim.Repo(self._job.url)
        return aim.Run(
            self._hash or None, repo=self._repo, system_tracking_interval=None, capture_terminal_logs=False
        )
