"""Aim, through its own client: its tracking protocol is private and changes with its version."""

from __future__ import annotations

import sys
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
        try:
            import aim
        except ImportError as error:
            raise NoClient(f"{sys.executable} cannot import aim ({error})") from error
        self._repo = aim.Repo.from_path(self._job.url)
        run = aim.Run(repo=self._repo, system_tracking_interval=None, capture_terminal_logs=False)
        self._hash = run.hash
        try:
            run.name = self._job.run
            for name, points in self._job.series.items():
                for step, value in points:
                    run.track(value, name=name, step=step)
        finally:
            run.close()

    def read(self) -> Series:
        import aim

        run, held = aim.Run(self._hash, repo=self._repo, read_only=True), {}
        for metric in run.metrics():
            steps, (values, *_) = metric.data.view("val").items_list()
            held[metric.name] = tuple(sorted(zip(map(int, steps), map(float, values))))
        return held

    def remove(self) -> None:
        if self._hash and not self._repo.delete_run(self._hash):
            raise ServerError(f"the server did not delete run {self._hash}")
