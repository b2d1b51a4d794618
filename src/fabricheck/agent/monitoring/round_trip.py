"""Log metrics to a tracker, read them back from its server, and remove the run."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Callable, Protocol

from fabricheck.agent.monitoring.aim import Aim, NoClient
from fabricheck.agent.monitoring.mlflow import Mlflow
from fabricheck.agent.monitoring.tensorboard import TensorBoard
from fabricheck.agent.monitoring.web import without_credentials
from fabricheck.model.monitoring import Series, TrackerJob, TrackerResult
from fabricheck.model.redaction import Redactor

_RETRY_S = 0.5


class Tracker(Protocol):
    def log(self) -> None: ...

    def read(self) -> Series:
        """What the server holds so far."""

    def remove(self) -> None:
        """Whatever `log` made, however far it got."""


_TRACKERS: dict[str, Callable[[TrackerJob], Tracker]] = {
    "TensorBoard": TensorBoard,
    "Aim": Aim,
    "MLflow": Mlflow,
}


def round_trip(job: TrackerJob, host: str) -> Iterator[TrackerResult]:
    """Yields before removing the run as well as after, in case the removal hangs."""
    for name, value in job.settings.items():
        os.environ.setdefault(name, value)
    tracker = _TRACKERS[job.tracker](job)
    result = TrackerResult(
        job.tracker, without_credentials(job.url), host, job.run, job.series, kept=job.keep
    )
    try:
        tracker.log()
        result = replace(result, returned=_await_all(tracker, job))
    except Exception as error:  # a client library can raise anything
        result = replace(result, error=_describe(error), no_client=isinstance(error, NoClient))
    if not job.keep:
        yield replace(result, left_behind="the server did not answer in time")
        try:
            tracker.remove()
        except Exception as error:
            result = replace(result, left_behind=_describe(error))
    yield result


def _await_all(tracker: Tracker, job: TrackerJob) -> Series:
    give_up = time.monotonic() + job.patience_s
    while True:
        held = tracker.read()
        whole = all(len(held.get(name, ())) >= len(points) for name, points in job.series.items())
        if whole or time.monotonic() > give_up:
            return held
        time.sleep(_RETRY_S)


def _describe(error: Exception) -> str:
    return " ".join(Redactor(os.environ).text(str(error) or type(error).__name__).split())[:400]
