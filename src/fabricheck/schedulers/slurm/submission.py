"""A job of the run's own, from the queue to its end."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fabricheck.formats.hostlist import compress
from fabricheck.model.errors import CannotTell
from fabricheck.model.findings import declare
from fabricheck.model.grouping import grouped
from fabricheck.schedulers.base import Progress, RunFault
from fabricheck.schedulers.slurm import availability, causes
from fabricheck.schedulers.slurm.allocation import Allocation
from fabricheck.schedulers.slurm.api import jobs, nodes
from fabricheck.schedulers.slurm.api.commands import TIMEOUT_S, end_process
from fabricheck.schedulers.slurm.api.jobs import JOB_PREFIX, Job
from fabricheck.schedulers.slurm.demand import Demand
from fabricheck.schedulers.slurm.keeper import Command, Keeper
from fabricheck.schedulers.slurm.retest import Retest
from fabricheck.schedulers.slurm.script import JobSpec, job_script

_REJECTED = declare("slurm.rejected", ["fail"], "Neither salloc nor sbatch took the job")
_STILL_PENDING = declare("slurm.still-pending", ["unknown"], "The job had not started at `--timeout`")
_WITHDRAWN = declare(
    "slurm.node-withdrawn",
    ["unknown"],
    "The job went ahead without a node that was drained or taken while it waited, or could not be retested",
)

_LONGEST_POLL_S = 10.0
_REMINDER_S = 120.0
_BUSY_S = 30.0  # how long a job waits for a node that was free when it was planned


class SubmittedJob(Allocation):
    """salloc's job has no batch host, so it outlives any node. sbatch serves where salloc is refused."""

    def __init__(self, spec: JobSpec, demand: Demand, progress: Progress) -> None:
        super().__init__(spec, Job("", "PENDING", partition=demand.partition), demand.hosts)
        self._demand, self._progress = demand, progress
        self._retest = Retest(spec.name, demand.retests)
        self._salloc: subprocess.Popen[bytes] | None = None
        self._salloc_log = Path()
        self._lease: tuple[int, ...] = ()  # a pipe; salloc's job ends when it has a line, or no writer

    def acquire(self, logs: Path, deadline: float, hosts: Sequence[str] = ()) -> None:
        if self._keeper:
            self._cancel(patience_s=0)
            self._retest.close()
            self._retest = Retest(self.spec.name, _among(self._demand.retests, hosts))
        else:
            self._lease = os.pipe()
            self._keeper = Keeper(inherited=self._lease[1:])
        self._entrust()
        self._salloc_log = logs / "slurm-salloc.log"
        wanted = self._open_retest(list(hosts or self._demand.hosts))
        self._submit(wanted)
        while gone := self._wait(wanted, deadline):
            wanted = self._withdraw(gone, wanted)
            self._cancel(patience_s=0)
            self._submit(wanted)
        self._hold_on()

    def go_on_without_dead_nodes(self) -> None:
        """Under PrologFlags=Alloc, salloc waits for a dead node's prolog and then gives the whole job up.

        A killed salloc leaves its job running.
        """
        if self._salloc and not self.is_batch:
            said = self._salloc_log.read_text("latin-1")
            if "Waiting for resource" in said and "ready for job" not in said:
                self._salloc.kill()
                self._salloc.wait()
                self._salloc = None

    def finish(self, patience_s: float) -> None:
        if self.refresh().state != "RUNNING" or not (self.is_batch or self._salloc):
            return
        if self.is_batch:
            jobs.signal_script(self.job.id)
        else:
            os.write(self._lease[1], b"\n")
        give_up = time.monotonic() + patience_s
        while not self.refresh().ended and time.monotonic() < give_up:
            time.sleep(0.2)

    def release(self, *, lost_a_node: bool) -> None:
        """If this fails, the keeper tries once more."""
        if not self._keeper:
            return
        try:
            with suppress(CannotTell):
                self._retest.drain_again()
            for job in self._cancel(patience_s=0 if lost_a_node else jobs.CANCEL_S):
                self._progress(f"Job {job.id} leaves the queue once its nodes have answered or are set down.")
            self._retest.close()
            self._keeper.entrust([])
        finally:
            self._keeper.dismiss()
            for descriptor in self._lease:
                os.close(descriptor)
            self._keeper, self._lease = None, ()

    def _undoing(self) -> list[Command]:
        cancel = ["scancel", f"--user={os.getuid()}", f"--name={self.spec.name}"]
        return [*self._retest.drains, *self._sweep, cancel, *self._retest.deletion]

    def _open_retest(self, wanted: list[str]) -> list[str]:
        try:
            self._retest.open()
        except CannotTell as error:
            refused, reason = self._retest.hosts, f"it is drained, and could not be reserved: {error}"
            self._retest.close()
            self._retest = Retest(self.spec.name, {})
            self._entrust()
            return self._withdraw(dict.fromkeys(refused, reason), wanted)
        if hosts := self._retest.hosts:
            self._progress(f"Reserved {compress(hosts)} for this run, and undrained until its job starts")
        return wanted

    def _hold_on(self) -> None:
        self._retest.drain_again()
        self._entrust()
        self._retest.expire_after(self._demand.minutes)

    def _withdraw(self, reasons: Mapping[str, str], wanted: Sequence[str]) -> list[str]:
        """Returns the hosts that are left."""
        for reason, hosts in grouped((why, host) for host, why in reasons.items()).items():
            fix = "Test it when it is free and in service."
            finding = _WITHDRAWN.unknown(compress(hosts), f"was not tested: {reason}", fix)
            self.withdrawn.append(finding.on(*hosts))
        if left := [host for host in wanted if host not in reasons]:
            return left
        raise RunFault(*self.withdrawn)

    def _submit(self, hosts: Sequence[str]) -> None:
        changes = {"--nodes": str(len(hosts)), "--nodelist": compress(hosts)} if hosts else {}
        if self._retest.hosts:
            changes["--reservation"] = self._retest.name
        kept = [word for word in self.spec.directives if word.partition("=")[0] not in changes]
        arguments = [*kept, *(f"{name}={value}" for name, value in changes.items())]
        job_id = "" if self.is_batch else self._allocate(arguments, self._salloc_log)
        if not job_id:
            self.is_batch = True
            try:
                # The directives are repeated as arguments because SBATCH_* variables would win over them.
                job_id = jobs.submit(arguments, job_script(replace(self.spec, directives=tuple(arguments))))
            except CannotTell as error:
                fix = "Correct what it names; --dry-run prints the script."
                raise RunFault(_REJECTED.fail("sbatch", f"did not take the job: {error}", fix)) from error
        self.job = Job(job_id, "PENDING", partition=self._demand.partition)
        self._progress(f"Submitted job {job_id}")

    def _allocate(self, arguments: Sequence[str], log: Path) -> str:
        """The job's id; empty if salloc would not take it."""
        self._salloc = jobs.allocate(arguments, self._lease[0], log)
        give_up = time.monotonic() + TIMEOUT_S
        while time.monotonic() < give_up:
            has_ended = self._salloc.poll() is not None
            if ids := re.findall(r"(?:Pending|Granted) job allocation ([0-9]+)", log.read_text("latin-1")):
                return str(ids[0])
            if has_ended:
                break
            time.sleep(0.05)
        end_process(self._salloc)
        return ""

    def _cancel(self, patience_s: float) -> list[jobs.QueuedJob]:
        """By name, since Ctrl-C may have come between Slurm's work and its answer."""
        try:
            return jobs.remove(jobs.leftovers(self.spec.name.removeprefix(JOB_PREFIX)), patience_s=patience_s)
        finally:
            if self._salloc:
                end_process(self._salloc)

    def _wait(self, hosts: Sequence[str], deadline: float) -> dict[str, str]:
        """Until the job has left the queue, or some of `hosts` are no longer worth waiting for."""
        submitted = told = time.monotonic()
        while True:
            job, now = self.refresh(), time.monotonic()
            self.hosts = self.hosts or job.hosts
            if job.state not in ("PENDING", "CONFIGURING"):
                return {}
            news = bool(job.reason) and job.reason not in self.pending_reasons[-1:]
            if news:
                self.pending_reasons.append(job.reason)
            if (news and not self._awaits_undrained(job)) or now - told > _REMINDER_S:
                told = now
                self._progress(f"Job {job.id} is {job.state.lower()} ({causes.why_pending(job)})")
            if job.state == "PENDING" and job.reason and (gone := self._look_again(hosts, now - submitted)):
                return gone
            if hopeless := causes.never_starts(job):
                raise RunFault(hopeless)
            if now > deadline:
                message = f"was still pending at the run's deadline ({causes.why_pending(job)})"
                fix = "Raise --timeout, or ask for nodes that are free."
                raise RunFault(_STILL_PENDING.unknown(f"job {job.id}", message, fix))
            time.sleep(min(0.2 + (now - submitted) / 10, _LONGEST_POLL_S, max(deadline - now, 0.1)))

    def _awaits_undrained(self, job: Job) -> bool:
        """Slurm calls a node unavailable until it has heard from it again, which is no cause for alarm."""
        return bool(self._retest.hosts) and job.reason.startswith("ReqNodeNotAvail")

    def _look_again(self, hosts: Sequence[str], waited_s: float) -> dict[str, str]:
        """A node may be drained, or given to another job, while this one waits for it."""
        try:
            now = nodes.list_nodes()
        except CannotTell:
            return {}
        if not hosts:
            candidates = [now[node.name] for node in self._demand.candidates if node.name in now]
            shortage = availability.shortage(candidates, self._demand.nodes)
            if hopeless := causes.never_starts(self.job, shortage):
                raise RunFault(hopeless)
        is_late, reasons = waited_s > _BUSY_S, {}
        for node in (now[host] for host in hosts if host in now):
            # One that was just undrained counts as not responding until Slurm has heard from it.
            reason = availability.why_out(node) if is_late or not node.in_service else ""
            if is_late and not self._demand.queues and node.name not in self._retest.hosts:
                reason = reason or availability.why_taken(node, self._demand.options)
            if reason:
                reasons[node.name] = reason
        return reasons


def _among(reasons: Mapping[str, str], hosts: Sequence[str]) -> dict[str, str]:
    return {host: reason for host, reason in reasons.items() if host in hosts}
