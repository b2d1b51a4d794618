"""The small job steps that run beside the supervisors, outside the container."""

from __future__ import annotations

import re
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fabricheck.formats.hostlist import compress
from fabricheck.model.findings import Finding, declare
from fabricheck.model.wording import count
from fabricheck.schedulers.base import Progress, RunFault
from fabricheck.schedulers.slurm import causes
from fabricheck.schedulers.slurm.api.commands import end_process, outside_any_job

_NO_STEP = declare(
    "slurm.no-step", ["unknown"], "The job ran, but srun could not reach into it from this host"
)

_STRAGGLER_S = 60.0  # once half have answered; srun itself needs 10 s to give up on a dead node
_REMINDER_S = 30.0
_MOST_CALLS = 8  # srun stops at the first nodes that it cannot reach, and may hide others


def side_step(job_id: str, name: str, hosts: Sequence[str], bash: str, *flags: str) -> list[str]:
    """One task on each of `hosts`."""
    shape = [f"--nodelist={compress(hosts)}", f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}"]
    plain = [
        "--ntasks-per-node=1",
        "--overlap",
        "--mpi=none",
        "--kill-on-bad-exit=0",
        "--wait=0",
        "--chdir=/",
    ]
    return [
        "srun",
        f"--jobid={job_id}",
        f"--job-name={name}",
        *shape,
        *plain,
        *flags,
        "/bin/bash",
        "-c",
        bash,
    ]


def no_step(complaint: str) -> Finding:
    fix = "Where srun does not work from a login node, submit fabricheck itself with sbatch."
    return _NO_STEP.unknown("srun", f"cannot reach into the job: {complaint}", fix)


@dataclass(frozen=True)
class RollCall:
    """srun aborts a whole step for one node that it cannot start a task on, so those are found first."""

    job_id: str
    name: str
    log: Path
    patience_s: float  # a site's prolog runs before a node's first step
    progress: Progress
    batch_host: str = ""  # the node that the job ends with, if there is one

    def take(self, hosts: Sequence[str]) -> tuple[list[str], list[Finding]]:
        """Those that answer, in the order of a step's tasks, and findings on the others. Raises RunFault."""
        absent: list[Finding] = []
        late: list[Finding] = []
        silent_before: list[str] = []
        grace_s, spent_s = min(_STRAGGLER_S, self.patience_s), 0.0
        for _ in range(_MOST_CALLS):
            answered, said, waited_s = self._call(hosts)
            if len(answered) == len(hosts):
                return answered, absent
            spent_s += waited_s
            silent = [host for host in hosts if host not in answered]
            refused = [one for one in causes.launch_failures(said) if one.hosts[0] in silent]
            if not refused and not answered:  # the job is over, as it soon is when its batch host hangs
                absent += [one for one in late if self.batch_host in one.hosts]
                break
            # srun waits only 20 s for a prolog, unless the site has set more.
            excused = causes.timed_out(said) if spent_s < grace_s else set()
            late = [one for one in refused if one.hosts[0] in excused]
            if refused:
                found = [one for one in refused if one not in late]
            elif waited_s < grace_s and silent != silent_before:
                # srun ended by itself, so the job's end may have cut their tasks short.
                silent_before, found = silent, []
            else:
                found = [causes.unreachable(host, f"no answer in {waited_s:.0f} s") for host in silent]
            failed = {host for finding in found for host in finding.hosts}
            # When no node at all can be reached, the fault is on this side.
            if failed.issuperset(hosts) and len(hosts) > 1:
                break
            absent += found
            if not (hosts := [host for host in hosts if host not in failed]):
                return [], absent
        complaints = re.findall(r"error: (.*)", said) or [f"no node answered in {waited_s:.0f} s"]
        raise RunFault(*absent, no_step(complaints[0]))

    def _call(self, hosts: Sequence[str]) -> tuple[list[str], str, float]:
        step = side_step(self.job_id, self.name, hosts, 'echo "$SLURMD_NODENAME is here"', "--label")
        with self.log.open("ab") as log:
            offset = log.tell()
            srun = subprocess.Popen(
                outside_any_job(*step),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        began = told = time.monotonic()
        give_up = began + self.patience_s
        try:
            while True:
                has_ended, now = srun.poll() is not None, time.monotonic()
                said = self.log.read_bytes()[offset:].decode(errors="replace")
                tasks = re.findall(r"^ *([0-9]+): (\S+) is here$", said, re.MULTILINE)
                answered = [host for _, host in sorted(tasks, key=lambda task: int(task[0]))]
                if 2 * len(answered) >= len(hosts):
                    give_up = min(give_up, now + max(_STRAGGLER_S, now - began))
                if has_ended or now > give_up:
                    return answered, said, now - began
                if now - told > _REMINDER_S:
                    told, awaited = now, set(hosts).difference(answered)
                    self.progress(f"Waiting for Slurm to start a task on {count(len(awaited), 'node')}")
                time.sleep(0.05)
        finally:
            end_process(srun)
