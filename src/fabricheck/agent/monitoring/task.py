"""One directory or one tracker for each process, so that one that hangs holds up no other."""

from __future__ import annotations

from fabricheck.agent.context import TaskContext
from fabricheck.agent.monitoring.directories import examine
from fabricheck.agent.monitoring.round_trip import round_trip
from fabricheck.model.monitoring import MonitoringJob


def run(context: TaskContext) -> None:
    job, host = context.params(MonitoringJob), context.task.host
    if job.directory:
        context.emit("directory", examine(job.directory, host))
    if job.tracker:
        for result in round_trip(job.tracker, host):
            context.emit("tracker", result)
