"""A run in progress, as a suite sees it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fabricheck.model.codec import encode
from fabricheck.model.hosts import RankInfo
from fabricheck.model.plan import Shape
from fabricheck.model.steps import Step, Task
from fabricheck.nccl.evidence import NcclProcess
from fabricheck.nccl.log import read_rank_log
from fabricheck.schedulers.base import Request, Runner
from fabricheck.schedulers.results import StepResult
from fabricheck.schedulers.session import Session
from fabricheck.suites.evidence import Evidence, Recorded
from fabricheck.suites.options import CheckOptions
from fabricheck.suites.thinning import is_a_repetition, is_large

if TYPE_CHECKING:
    from typing_extensions import Unpack  # `typing` has it from Python 3.11


class Run:
    def __init__(self, options: CheckOptions, runner: Runner, evidence: Evidence, request: Request) -> None:
        self.options = options
        self.runner = runner
        self.evidence = evidence
        self.progress = request.progress
        self.topology = request.topology
        self.repeat = 0  # counts the passes under --duration
        self.detected: dict[str, dict[str, str]] = {}  # by host: settings for every later task
        self.session: Session
        self.shape: Shape

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.session.hosts

    def record(self, **fields: Unpack[Recorded]) -> None:
        """Replace fields of the evidence."""
        self.evidence = replace(self.evidence, **fields)

    def on_ranks(
        self,
        kind: str,
        params: Any,
        *,
        name: str = "",
        env: dict[str, str] | None = None,
        env_defaults: dict[str, str] | None = None,
    ) -> StepResult:
        """One group of all the planned ranks. `params` is a dataclass. `env` beats the user's settings."""
        tasks = tuple(
            replace(task, env=task.env | (env or {}), env_defaults=task.env_defaults | (env_defaults or {}))
            for task in self.evidence.layout
        )
        return self.step(Step(kind, name or kind, tasks, encode(params)))

    def on_hosts(
        self, kind: str, params: Any = None, *, name: str = "", needs_torch: bool = False
    ) -> StepResult:
        """One task on each host, each in a group of its own."""
        tasks = tuple(Task(host, group=host) for host in self.hosts)
        step = Step(
            kind, name or kind, tasks, encode(params or {}), needs_torch=needs_torch, reads_logs=False
        )
        return self.step(step)

    def step(self, step: Step, *, judged: bool = True) -> StepResult:
        """Run a step and return what it gave, also if it failed or was interrupted.

        A failed task of a `judged` step becomes a finding without the suite's help. Raises RunFault if
        the run was already over: interrupted, out of time or without hosts.
        """
        tasks = tuple(map(self.with_detected, step.tasks))
        result = self.session.run(replace(step, tasks=tasks))
        if judged:
            self._record_step(result)
        return result

    def with_detected(self, task: Task) -> Task:
        """With the settings that were detected on its host, where it has none of its own."""
        detected = self.detected.get(task.host, {})
        if detected.keys() <= task.env_defaults.keys():
            return task
        return replace(task, env_defaults=detected | task.env_defaults)

    def _record_step(self, result: StepResult) -> None:
        evidence, outcome = self.evidence, result.outcome
        ranks, processes = result.records("rank", RankInfo), _nccl_processes(result)
        if self.repeat and is_large(evidence) and is_a_repetition(evidence, outcome, ranks, processes):
            self.record(steps=(*evidence.steps, replace(outcome, ends=())))
            return
        self.record(
            steps=(*evidence.steps, outcome),
            ranks=(*evidence.ranks, *ranks),
            nccl={**evidence.nccl, outcome.name: processes} if processes else evidence.nccl,
        )


def _nccl_processes(result: StepResult) -> tuple[NcclProcess, ...]:
    read = (
        read_rank_log(done.output, host=done.task.host, rank=done.task.rank, source=done.end.log)
        for done in result.tasks
        if done.task.gpu is not None
    )
    return tuple(process for process in read if process)
