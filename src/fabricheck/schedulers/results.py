"""What the controller gets back from a step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from fabricheck.agent.wire import unsqueeze
from fabricheck.model.codec import decode, decode_columns
from fabricheck.model.steps import StepOutcome, Task, TaskEnd
from fabricheck.schedulers.task_log import TaskLog

T = TypeVar("T")


@dataclass(slots=True)  # not frozen, which is slow to build for every probe of a large run
class TaskResult:
    task: Task
    end: TaskEnd
    emitted: tuple[tuple[str, Any], ...]  # each a name, and values that may be in columns and squeezed
    log: TaskLog

    @property
    def output(self) -> str:
        """Its standard output and error; in a large step, their digest."""
        return self.log.read()

    @property
    def ok(self) -> bool:
        return self.end.ending == "done"

    def records(self, name: str, kind: type[T]) -> list[T]:
        """What the task emitted under `name`, also if it failed later."""
        parts = (values for emitted, values in self.emitted if emitted == name)
        return [record for part in parts for record in _decoded(kind, unsqueeze(part))]

    def last_record(self, name: str, kind: type[T]) -> T | None:
        parts = [values for emitted, values in self.emitted if emitted == name]
        if not parts:
            return None
        values = unsqueeze(parts[-1])
        if isinstance(values, dict):
            return decode(kind, {key: column[-1] for key, column in values.items()})
        return decode(kind, values[-1])


@dataclass(frozen=True)
class StepResult:
    outcome: StepOutcome
    tasks: tuple[TaskResult, ...]  # in the step's order

    @property
    def ok(self) -> bool:
        return self.outcome.ok

    def records(self, name: str, kind: type[T]) -> list[T]:
        return list(self.each_record(name, kind))

    def each_record(self, name: str, kind: type[T]) -> Iterator[T]:
        """For millions, which need not all be held at once."""
        for task in self.tasks:
            yield from task.records(name, kind)


def _decoded(kind: type[T], values: Any) -> list[T]:
    if isinstance(values, dict):
        return decode_columns(kind, values)
    return [decode(kind, value) for value in values]
