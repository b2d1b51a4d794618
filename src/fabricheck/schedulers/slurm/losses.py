"""The nodes that a job has lost, and what Slurm knows about why a run broke off."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fabricheck.model.errors import CannotTell
from fabricheck.model.findings import Finding
from fabricheck.schedulers.roster import is_bare
from fabricheck.schedulers.slurm import causes
from fabricheck.schedulers.slurm.agents import Agents
from fabricheck.schedulers.slurm.allocation import Allocation
from fabricheck.schedulers.slurm.api import nodes
from fabricheck.schedulers.slurm.steps import no_step

QUICK_S = 3.0  # for an answer from Slurm, and for a step that may be waiting for a dead node
END_S = 15.0  # for a step or job to end in order


class Losses:
    """`agents` are those of the present start, if there is one."""

    def __init__(self, allocation: Allocation, *, submitted: bool) -> None:
        self.absent: list[Finding] = []  # on the nodes that Slurm cannot reach, or has taken away
        self.looked_at = 0.0
        self._allocation, self._submitted = allocation, submitted
        self._silent: set[str] = set()  # those that a step might wait for in vain

    @property
    def has_lost_a_node(self) -> bool:
        return bool(self.absent or self._silent)

    def reachable(self, hosts: Sequence[str]) -> list[str]:
        gone = {host for finding in self._gone() for host in finding.hosts}
        return [host for host in hosts if host not in gone]

    def answering(self, hosts: Sequence[str]) -> list[str]:
        return [host for host in self.reachable(hosts) if host not in self._silent]

    def look(self) -> None:
        """Ask about the job. Slurm takes a node that it sets down out of the job's list."""
        self.looked_at = time.monotonic()
        job = self._allocation.refresh(QUICK_S)
        ours = self.reachable(self._allocation.hosts)
        if job.state != "RUNNING" or not set(job.hosts).issuperset(ours):
            with suppress(CannotTell):
                now = nodes.list_nodes()
                self.absent += causes.failed_nodes(job, [now[host] for host in ours if host in now])

    def took_the_job(self, agents: Agents | None) -> bool:
        """A batch job ends with its first node, sooner or later, and any job may while it is starting."""
        allocation = self._allocation
        gone = self._silent.union(host for finding in self.absent for host in finding.hosts)
        doomed = allocation.is_batch and allocation.job.batch_host in gone and not agents
        failed = allocation.job.state in ("NODE_FAIL", "BOOT_FAIL") and bool(self.absent)
        return self._submitted and (doomed or failed)

    def findings(self, agents: Agents | None) -> list[Finding]:
        job, on_hosts = self._allocation.job, self._gone()
        errors = agents.errors if agents else ""
        if self.took_the_job(agents):
            return on_hosts
        if ending := causes.early_end(job, errors):
            return [*on_hosts, ending]
        if job.ended:
            return [*on_hosts, causes.job_failure(job, errors)]
        if not agents:
            return on_hosts
        if unreached := causes.launch_failures(errors):  # srun then ends the tasks that it did start
            return [*on_hosts, *unreached]
        if agents.status and not agents.startup.started and not agents.start_faults():
            never_ran = replace(job, state="FAILED", exit_code=str(agents.status))
            return [*on_hosts, causes.job_failure(never_ran, errors)]
        return [*on_hosts, *agents.start_faults()]

    def explain(self, faults: Sequence[Finding], agents: Agents | None) -> list[Finding]:
        """A connection closes for many reasons. No host is to blame if Slurm knows a better one."""
        if not agents or not agents.channel:
            return [*faults, *self._gone()]
        lost = [fault for fault in faults if is_bare(fault)]
        self._silent.update(host for fault in lost for host in fault.hosts)
        agents.await_end(QUICK_S if faults or self._silent else END_S)
        if not faults:  # all the work was done, but the kernel may have killed a rank
            return list(causes.out_of_memory(self._allocation.job, agents.errors))
        self.look()
        found = [*causes.out_of_memory(self._allocation.job, agents.errors), *self.findings(agents)]
        if lost and not agents.channel.spoke and not agents.start_faults():
            found += self._why_silent(agents.attach_log())
        if all(finding.hosts for finding in found) and any(agents.leader in one.hosts for one in lost):
            found += causes.cancelled_step(agents.leader, agents.errors + agents.attach_log())
        whole_step_ended = causes.ABORTED in agents.errors or self.took_the_job(agents)
        if whole_step_ended or any(not finding.hosts for finding in found):
            self._silent.difference_update(host for fault in lost for host in fault.hosts)
            faults = [fault for fault in faults if fault not in lost]
        return [*faults, *found]

    def _gone(self) -> list[Finding]:
        return [*self._allocation.withdrawn, *self.absent]

    def _why_silent(self, said: str) -> list[Finding]:
        """The leading supervisor never said a word."""
        if self._allocation.job.state != "RUNNING" or "Unable to create step" not in said:
            return causes.launch_failures(said)
        return [no_step(re.findall(r"Unable to create step.*", said)[0])]
