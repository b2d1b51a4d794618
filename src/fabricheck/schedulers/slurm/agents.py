"""One start of the supervisors: their job step, its log, and the step that carries the channel."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fabricheck.formats.hostlist import compress
from fabricheck.model.errors import CannotTell
from fabricheck.model.findings import Finding
from fabricheck.schedulers.base import Progress
from fabricheck.schedulers.pipe import PipeChannel
from fabricheck.schedulers.slurm import script
from fabricheck.schedulers.slurm.api import jobs
from fabricheck.schedulers.slurm.api.commands import end_process, outside_any_job
from fabricheck.schedulers.slurm.script import JobSpec
from fabricheck.schedulers.slurm.startup import Startup
from fabricheck.schedulers.slurm.steps import side_step

# Once half of the nodes have started, the others get twice as long again, and at least this.
_PYTHON_STRAGGLER_S = 30.0
_CONTAINER_STRAGGLER_S = 300.0  # the first may have had the image in their caches
_ATTACH_LOG = "slurm-attach.log"
_FIRST_REMINDER_S = 10.0
_REMINDER_S = 60.0
_LAST_WORDS_S = 5.0  # srun may tell of a task's end before it has passed on what the task wrote
_MOST_ERRORS = 2**20  # characters that are kept for finding causes


class _Channel(PipeChannel):
    spoke = False

    def read(self) -> bytes:
        data = super().read()
        self.spoke |= b"{" in data
        return data


class Agents:
    def __init__(self, spec: JobSpec, job_id: str, hosts: Sequence[str], logs: Path) -> None:
        """`hosts` are in the order of the step's tasks."""
        self.hosts, self.startup = hosts, Startup(hosts)
        self.errors = ""  # the end of what this start wrote to its standard error
        self.channel: _Channel | None = None
        self.leader = ""
        self._spec, self._job_id, self._logs = spec, job_id, logs
        self._processes: list[subprocess.Popen[bytes]] = []
        self._offset = 0
        self._began = time.monotonic()
        self._remind_at = self._began + _FIRST_REMINDER_S
        self._half_started_s: float | None = None
        self._overdue: list[Finding] = []

    @property
    def status(self) -> int | None:
        """Of the supervisors' step; None while it runs."""
        return self._processes[0].poll()

    def launch(self, leader: str, number: int, secrets: Mapping[str, str]) -> _Channel:
        """Both have sessions of their own: Ctrl-C is for the controller, which then ends the run in order."""
        self.leader = leader
        arguments = [self._job_id, compress(self.hosts), str(len(self.hosts)), leader, str(number)]
        out, err = self._logs / "slurm.out", self._logs / "slurm.err"
        with tempfile.TemporaryFile() as file, out.open("ab") as output, err.open("ab") as errors:
            file.write(script.with_agent(script.job_script(self._spec)).encode())
            file.flush()
            self._offset = errors.tell()
            supervisors = subprocess.Popen(
                outside_any_job("bash", f"/dev/fd/{file.fileno()}", *arguments),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                pass_fds=[file.fileno()],
                env={**os.environ, **secrets},
                start_new_session=True,
            )
        self._processes.append(supervisors)
        step = side_step(self._job_id, self._spec.name, [leader], script.attach_script(self._spec, number))
        with (self._logs / _ATTACH_LOG).open("wb") as log:
            attach = subprocess.Popen(
                outside_any_job(*step),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        self._processes.append(attach)
        self.channel = _Channel(attach)
        return self.channel

    def read_log(self) -> str:
        """Returns the lines that are new. If they tell of a failed start, it waits for the cause."""
        known = self.startup.unexplained
        news = self._read_new_lines()
        give_up = time.monotonic() + _LAST_WORDS_S
        while self.startup.unexplained - known and time.monotonic() < give_up:
            time.sleep(0.05)
            news += self._read_new_lines()
        return news

    def _read_new_lines(self) -> str:
        data = b""
        with suppress(OSError), (self._logs / "slurm.err").open("rb") as log:
            log.seek(self._offset)
            data = log.read()
        whole_lines = data[: data.rfind(b"\n") + 1]
        self._offset += len(whole_lines)
        news = whole_lines.decode(errors="replace")
        for line in news.split("\n"):
            self.startup.take(line)
        self.errors = (self.errors + news)[-_MOST_ERRORS:]
        return news

    def attach_log(self) -> str:
        return (self._logs / _ATTACH_LOG).read_text(errors="replace")

    def start_faults(self) -> list[Finding]:
        """A node that was given up keeps that reason when its task is then ended."""
        return [*self._overdue, *self.startup.failures()]

    def watch_start(self, timeout_s: float, progress: Progress) -> None:
        """Give up the nodes that are overdue, and say what the run is waiting for."""
        now, startup = time.monotonic(), self.startup
        waited_s, image = now - self._began, self._spec.launcher.image
        what = "the container" if image else "Python"
        if self._half_started_s is None and 2 * len(startup.started) >= len(self.hosts):
            self._half_started_s = waited_s
        patience_s = timeout_s
        if (half_s := self._half_started_s) is not None:
            least_s = _CONTAINER_STRAGGLER_S if image else _PYTHON_STRAGGLER_S
            patience_s = min(timeout_s, half_s + max(least_s, 2 * half_s))
        given_up = {host for finding in self._overdue for host in finding.hosts}
        waiting = [host for host in startup.waiting if host not in given_up]
        late = [
            host for host in waiting if waited_s > (timeout_s if startup.is_importing(host) else patience_s)
        ]
        self._overdue += startup.overdue(late, what, waited_s)
        if waiting and not late and now > self._remind_at:
            self._remind_at = now + _REMINDER_S
            words = startup.last_words(waiting[0])
            state = f"{waited_s:.0f} s of at most {timeout_s:g}" + (f"; {words}" if words else "")
            progress(f"Waiting for {what} to start on {compress(waiting)} ({state})")

    def await_end(self, patience_s: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._processes[0].wait(patience_s)
        self.read_log()

    def end(self) -> None:
        """A task that is asked first removes its folder. One whose srun is ended is killed outright."""
        if self._processes and self.status is None:
            with suppress(CannotTell):
                jobs.cancel_steps(self._job_id, self._spec.name, "--signal=TERM")
            self.await_end(1.0)
        for process in self._processes:
            end_process(process)
