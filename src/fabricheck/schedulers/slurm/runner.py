"""The runner for Slurm. One job holds the nodes, and each start of the supervisors is a step in it."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fabricheck.agent.wire import TOKEN_VARIABLE
from fabricheck.formats.hostlist import compress
from fabricheck.formats.tools import ToolOutput, ToolTimeout
from fabricheck.model.files import write_atomically
from fabricheck.model.findings import Finding
from fabricheck.model.plan import Plan
from fabricheck.model.scheduling import AbsentNode, ExitProbe, SchedulerEvidence
from fabricheck.schedulers import base
from fabricheck.schedulers.base import Channel, Request, RunFault
from fabricheck.schedulers.slurm import causes, script
from fabricheck.schedulers.slurm.agents import Agents
from fabricheck.schedulers.slurm.allocation import Allocation
from fabricheck.schedulers.slurm.api import commands, jobs, nodes
from fabricheck.schedulers.slurm.losses import END_S, QUICK_S, Losses
from fabricheck.schedulers.slurm.options import SlurmOptions
from fabricheck.schedulers.slurm.planning import plan_run
from fabricheck.schedulers.slurm.steps import RollCall, side_step
from fabricheck.schedulers.slurm.submission import SubmittedJob
from fabricheck.schedulers.slurm.traces import Traces, redact_logs

_POLL_S = 10.0  # slurmctld serves a whole site, so a healthy job is asked about seldom
_PROBE_STATUS = 7


class SlurmRunner(base.Runner, base.Restarts, base.Queues, base.ProbesExitCodes, base.RunsMpi):
    def __init__(self, request: Request, options: SlurmOptions) -> None:
        self._request, self._options = request, options
        self._agents: Agents | None = None
        self._evidence = SchedulerEvidence()
        self._starts = 0
        self.left_queue_at = 0.0
        self._logs = Path()
        self._plan: Plan
        self._allocation: Allocation
        self._losses: Losses
        self._traces: Traces

    def plan(self) -> Plan:
        planned = plan_run(self._request, self._options)
        if planned.allocation:
            self._allocation = Allocation(planned.spec, planned.allocation, planned.plan.hosts)
        else:
            assert planned.demand
            self._allocation = SubmittedJob(planned.spec, planned.demand, self._request.progress)
        self._plan, self._traces = planned.plan, Traces(self._allocation)
        self._losses = Losses(self._allocation, submitted=not planned.allocation)
        self._evidence = SchedulerEvidence(
            planned.plan.facts["scheduler"],
            submitted=not planned.allocation,
            resume="scontrol update NodeName={} State=RESUME",
        )
        return planned.plan

    def start(self, logs: Path) -> Channel:
        self._logs = logs.absolute()
        write_atomically(logs / "slurm.sh", self._plan.submission)
        self._acquire()
        return self._launch(self.hosts())

    def restart(self, hosts: Sequence[str], logs: Path) -> Channel:
        self._end_agents()
        if self._losses.took_the_job(self._agents):
            self._request.progress(
                f"Job {self._allocation.job.id} ends with its lost node, so another follows"
            )
            self._acquire(hosts)
        return self._launch(hosts)

    def hosts(self) -> Sequence[str]:
        return self._allocation.hosts

    def still_starting(self) -> Collection[str]:
        return self._agents.startup.waiting if self._agents else ()

    def follow(self) -> Sequence[Finding]:
        assert self._agents
        if "error: " in self._agents.read_log() or time.monotonic() - self._losses.looked_at > _POLL_S:
            self._losses.look()
        self._agents.watch_start(self._request.target.start_timeout, self._request.progress)
        return self._losses.findings(self._agents)

    def explain(self, faults: Sequence[Finding]) -> Sequence[Finding]:
        return self._losses.explain(faults, self._agents)

    def probe(self, hosts: Sequence[str]) -> None:
        task = f'echo "$SLURMD_NODENAME is $(uname -n)"; exit {_PROBE_STATUS}'
        try:
            output = commands.attempt(*self._side_step(hosts, task))
            self._losses.absent += (dead := causes.launch_failures(output.stderr))
            if dead and (rest := self._losses.reachable(hosts)):  # they died a moment ago
                output = commands.attempt(*self._side_step(rest, task))
            names = dict(re.findall(r"^(\S+) is (\S+)$", output.stdout, re.MULTILINE))
            error = "" if output.status == _PROBE_STATUS else commands.complaint(output)
            probe = ExitProbe(_PROBE_STATUS, output.status, names, error)
        except ToolTimeout as timeout:
            probe = ExitProbe(_PROBE_STATUS, None, error=str(timeout))
        self._evidence = replace(self._evidence, probe=probe)

    def run_mpi(
        self,
        command: Sequence[str],
        *,
        hosts: Sequence[str],
        tasks_per_node: int,
        env: Mapping[str, str],
        timeout_s: float,
    ) -> ToolOutput:
        """What the user gave with --env wins."""
        spec, job_id = self._allocation.spec, self._allocation.job.id
        launcher = replace(spec.launcher, variables={**env, **spec.launcher.variables})
        srun = script.mpi_step(spec, job_id, hosts, tasks_per_node, self._mpi_plugin(hosts))
        try:
            program = script.program_script(launcher, command)
            return commands.attempt(*srun, "bash", "-c", program, timeout_s=timeout_s, env=launcher.hidden())
        except BaseException:
            jobs.cancel_steps(job_id, f"{spec.name}-mpi")  # a killed srun leaves its tasks running
            raise

    def collect(self, logs: Path) -> SchedulerEvidence | None:
        allocation = self._allocation
        if not allocation.job.id:
            return None
        self._leave_the_nodes()
        allocation.finish(QUICK_S if self._losses.has_lost_a_node else END_S)
        job, everywhere = allocation.job, nodes.list_nodes().values()
        members = [node for node in everywhere if set(job.partition.split(",")) & set(node.partitions)]
        absent = [node for node in members if not node.in_service]
        return replace(
            self._evidence,
            job=job.id,
            partition=job.partition,
            pending_reasons=tuple(allocation.pending_reasons),
            state=job.state,
            exit_code=job.exit_code,
            node_count=len(members),
            absent=tuple(AbsentNode(node.name, node.state, node.reason) for node in absent),
        )

    def clean(self) -> None:
        try:
            self._leave_the_nodes()
        finally:
            try:
                self._allocation.release(lost_a_node=self._losses.has_lost_a_node)
            finally:
                if self._starts:
                    redact_logs(self._logs, self._request)

    def _acquire(self, hosts: Sequence[str] = ()) -> None:
        allocation, began = self._allocation, time.monotonic()
        allocation.acquire(self._logs, began + self._plan.deadline_s, hosts)
        self.left_queue_at = time.monotonic()
        waited_s = round(self._evidence.waited_s + self.left_queue_at - began, 1)
        self._evidence = replace(self._evidence, hosts=allocation.hosts, waited_s=waited_s)
        if not allocation.hosts:
            raise RunFault(causes.early_end(allocation.job, "") or causes.job_failure(allocation.job, ""))
        self._request.progress(
            f"Job {allocation.job.id} runs on {compress(self._losses.reachable(hosts or self.hosts()))}"
        )

    def _launch(self, hosts: Sequence[str]) -> Channel:
        """The first of `hosts` must lead. If it cannot, the session chooses another."""
        allocation, spec = self._allocation, self._allocation.spec
        present = self._call_the_roll(hosts)
        if hosts[0] not in present or self._losses.took_the_job(self._agents):
            raise RunFault(*self._losses.findings(self._agents))
        self._traces.expect_on(present)
        self._starts += 1
        self._agents = Agents(spec, allocation.job.id, present, self._logs)
        secrets = {**spec.launcher.hidden(), TOKEN_VARIABLE: self._request.token}
        return self._agents.launch(hosts[0], self._starts, secrets)

    def _call_the_roll(self, hosts: Sequence[str]) -> list[str]:
        allocation, log = self._allocation, self._logs / "slurm-roll-call.log"
        self._losses.look()
        if allocation.job.ended or not (expected := self._losses.reachable(hosts)):
            return []
        patience_s = min(self._request.target.start_timeout, self._plan.deadline_s)
        job, progress = allocation.job, self._request.progress
        batch_host = job.batch_host if allocation.is_batch else ""
        call = RollCall(job.id, allocation.spec.name, log, patience_s, progress, batch_host)
        try:
            present, absent = call.take(expected)
        except RunFault as fault:
            self._losses.absent += [finding for finding in fault.findings if finding.hosts]
            self._losses.look()
            if allocation.job.state != "RUNNING":  # which says more
                return []
            if self._losses.reachable(hosts) != expected:
                return self._call_the_roll(hosts)
            raise
        self._losses.absent += absent
        if self._losses.absent:
            allocation.go_on_without_dead_nodes()
        return present

    def _side_step(self, hosts: Sequence[str], bash: str, *flags: str) -> list[str]:
        return side_step(self._allocation.job.id, self._allocation.spec.name, hosts, bash, *flags)

    def _mpi_plugin(self, hosts: Sequence[str]) -> str:
        if self._options.mpi:
            return self._options.mpi
        # Slurm lists pmix even where the library is missing, so only trying tells.
        return "pmi2" if commands.attempt(*self._side_step(hosts, "true", "--mpi=pmix")).status else "pmix"

    def _end_agents(self) -> None:
        """A container that was cut off while it was being unpacked must not be used again."""
        agents, self._agents = self._agents, None
        if agents:
            agents.end()
            if self._allocation.spec.launcher.runtime == "pyxis":
                self._traces.remove_from(self._losses.answering(agents.startup.waiting))

    def _leave_the_nodes(self) -> None:
        self._end_agents()
        if self._traces.hosts and self._allocation.refresh(QUICK_S).state == "RUNNING":
            self._traces.remove_from(self._losses.answering(sorted(self._traces.hosts)))
        self._traces.forget()
