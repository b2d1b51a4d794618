"""Everything that a run gathered. Findings are a pure function of this."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypedDict

from fabricheck.fabric.evidence import FabricSketch
from fabricheck.locate.evidence import LocateEvidence
from fabricheck.model.criteria import Criteria
from fabricheck.model.findings import Finding
from fabricheck.model.hosts import HostSurvey, RankInfo
from fabricheck.model.measurements import Measurement
from fabricheck.model.plan import Plan
from fabricheck.model.scheduling import SchedulerEvidence
from fabricheck.model.steps import StepOutcome, Task
from fabricheck.nccl.benchmark_logs import BenchmarkLog
from fabricheck.nccl.evidence import NcclProcess
from fabricheck.suites.environment.evidence import EnvironmentEvidence
from fabricheck.suites.monitoring.evidence import MonitoringEvidence
from fabricheck.suites.node.evidence import PreflightEvidence
from fabricheck.suites.training.evidence import TrainingEvidence


@dataclass(frozen=True)
class Evidence:
    plan: Plan
    criteria: Criteria = field(default_factory=Criteria)
    suites: tuple[str, ...] = ()  # those asked for
    begun: tuple[str, ...] = ()
    finished: tuple[str, ...] = ()  # those that ran to their end
    cpu_requested: bool = False
    ranks_per_gpu: int = 1
    faults: tuple[Finding, ...] = ()  # what the runner or the agents reported about the run itself
    hosts: tuple[HostSurvey, ...] = ()
    fabric: FabricSketch | None = None
    layout: tuple[Task, ...] = ()  # the planned ranks
    steps: tuple[StepOutcome, ...] = ()
    ranks: tuple[RankInfo, ...] = ()
    nccl: dict[str, tuple[NcclProcess, ...]] = field(default_factory=dict)  # by step name
    measurements: tuple[Measurement, ...] = ()
    engine_logs: tuple[BenchmarkLog, ...] = ()
    preflight: PreflightEvidence | None = None
    environment: EnvironmentEvidence | None = None
    scheduler: SchedulerEvidence | None = None
    training: TrainingEvidence | None = None
    monitoring: MonitoringEvidence | None = None
    locate: LocateEvidence | None = None
    quick: bool = False
    command_line: str = ""  # empty for a run from Python
    given_hosts: tuple[str, ...] = ()  # all that the runner gave the run, in rank order
    set_aside: tuple[str, ...] = ()  # those that left it before its end
    # What nothing else here shows: why the runner lost hosts, and why a benchmark began again.
    host_faults: tuple[Finding, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)  # suites that did not fit the hosts left, and why
    reference: tuple[Measurement, ...] = ()  # the dense all-to-all that the MoE benchmark is held to

    @property
    def asked_hosts(self) -> tuple[str, ...]:
        """Every host that is owed a verdict."""
        surveyed = (host.name for host in self.hosts)
        probed = self.locate.hosts if self.locate else ()
        return tuple(
            dict.fromkeys([*self.given_hosts, *self.plan.hosts, *surveyed, *probed, *self.plan.unavailable])
        )

    @property
    def unfinished(self) -> list[str]:
        return [suite for suite in self.suites if suite not in self.finished and suite not in self.left_out]

    @property
    def pairs_were_probed(self) -> bool:
        return bool(self.locate and self.locate.readings)

    @property
    def peers_were_compared(self) -> bool:
        """Two hosts make one pair, which has nothing to be compared with."""
        return bool(self.locate and self.locate.typical_gb_s and len(self.locate.hosts) > 2)

    @property
    def on_gpu(self) -> bool:
        return any(task.gpu is not None for task in self.layout)

    @property
    def rank_hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(task.host for task in self.layout))


class Recorded(TypedDict, total=False):
    """The fields of `Evidence` that a run fills in as it goes. mypy holds the two to the same types."""

    plan: Plan
    suites: tuple[str, ...]
    begun: tuple[str, ...]
    finished: tuple[str, ...]
    faults: tuple[Finding, ...]
    hosts: tuple[HostSurvey, ...]
    fabric: FabricSketch | None
    layout: tuple[Task, ...]
    steps: tuple[StepOutcome, ...]
    ranks: tuple[RankInfo, ...]
    nccl: dict[str, tuple[NcclProcess, ...]]
    measurements: tuple[Measurement, ...]
    engine_logs: tuple[BenchmarkLog, ...]
    preflight: PreflightEvidence | None
    environment: EnvironmentEvidence | None
    scheduler: SchedulerEvidence | None
    training: TrainingEvidence | None
    monitoring: MonitoringEvidence | None
    locate: LocateEvidence | None
    given_hosts: tuple[str, ...]
    set_aside: tuple[str, ...]
    host_faults: tuple[Finding, ...]
    left_out: dict[str, str]
    reference: tuple[Measurement, ...]
