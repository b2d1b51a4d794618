"""The runner for this machine."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from fabricheck.agent.bundle import agent_zip
from fabricheck.agent.survey import free_memory_bytes, has_gpu_devices
from fabricheck.agent.wire import TOKEN_VARIABLE
from fabricheck.model.errors import InputError
from fabricheck.model.files import write_atomically
from fabricheck.model.findings import Finding
from fabricheck.model.plan import Plan
from fabricheck.schedulers.base import RUN_INCOMPLETE, Channel, Request, Restarts, Runner
from fabricheck.schedulers.capabilities import RunnerOptions, Scheduler
from fabricheck.schedulers.pipe import PipeChannel
from fabricheck.schedulers.roster import HOST_LOST

_LOOPBACK = "127.0.0.1"
_PORT_SPAN = 16
_EXIT_S = 7.0


class ThisMachine(Scheduler):
    title, is_cluster, has_jobs = "This machine", False, False

    def runner(self, request: Request, options: RunnerOptions) -> Runner:
        return LocalRunner(request)


class LocalRunner(Runner, Restarts):
    """Several `hosts` are several supervisors on this machine, which exercises the relay."""

    def __init__(self, request: Request, hosts: Sequence[str] = ()) -> None:
        self._request, self._target = request, request.target
        self._hosts = tuple(hosts) or (socket.gethostname(),)
        self._folder: Path | None = None
        self._logs = Path()
        self._supervisors: list[subprocess.Popen[bytes]] = []

    def plan(self) -> Plan:
        target = self._target
        if (
            target.nodes is not None
            and target.node_count != len(self._hosts)
            and not target.selection
            and target.hostlist not in self._hosts
        ):
            raise InputError(f"--nodes {target.nodes} needs a cluster: add --on slurm, kubernetes or ssh")
        if target.image:
            raise InputError(
                "--image needs --on slurm, kubernetes or ssh; here, run fabricheck inside the container"
            )
        if target.python and not shutil.which(target.python):
            raise InputError(f"--python {target.python} is not a program that can be run")
        on_cpu = target.cpu or not (has_gpu_devices() or os.path.exists("/dev/dxg"))
        if on_cpu and (target.gpus or target.ranks_per_gpu > 1):
            raise InputError("--gpus and --ranks-per-gpu need a GPU, and this machine has none")
        return Plan(
            run_id=self._request.run_id,
            runner="local",
            nodes=len(self._hosts),
            deadline_s=target.timeout,
            hosts=self._hosts,
            gpus_per_node=0 if on_cpu else target.gpus,
            memory_bytes=free_memory_bytes() // len(self._hosts),
            one_machine=True,
            ignored_nodes=0 if target.node_count or target.hostlist else _other_allocated_nodes(),
        )

    def start(self, logs: Path) -> Channel:
        self._logs, self._folder = logs, Path(tempfile.mkdtemp(prefix="fabricheck-"))
        write_atomically(self._folder / "agent.zip", agent_zip())
        return self.restart(self._hosts, logs)

    def restart(self, hosts: Sequence[str], logs: Path) -> Channel:
        self._end_supervisors()
        port = self._target.port
        ports = ["--port", str(port or _free_port()), "--port-span", str(1 if port else _PORT_SPAN)]
        leader, *members = hosts
        self._spawn(["--name", leader, *ports, "--bind", _LOOPBACK, "--stdio"], subprocess.PIPE)
        for name in members:
            self._spawn(["--name", name, *ports, "--join", _LOOPBACK], subprocess.DEVNULL)
        return PipeChannel(self._supervisors[0])

    def hosts(self) -> Sequence[str]:
        return self._hosts

    def follow(self) -> Sequence[Finding]:
        return ()  # a supervisor that ends closes its connection, which the session sees

    def explain(self, faults: Sequence[Finding]) -> Sequence[Finding]:
        """This machine is not lost just because the agent gave up, as it does under too old a Python."""
        log = self._logs / "supervisor.log"
        said = log.read_text(errors="replace").strip().splitlines() if log.is_file() else []
        if not said or [fault.id for fault in faults] != [HOST_LOST.id] or len(self._hosts) > 1:
            return faults
        message, fix = f"the agent ended: {said[-1]}", "Check --python; logs/supervisor.log has the rest."
        return [RUN_INCOMPLETE.unknown(faults[0].subject, message, fix)]

    def collect(self, logs: Path) -> None:
        return None

    def clean(self) -> None:
        self._end_supervisors()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _end_supervisors(self) -> None:
        for supervisor in self._supervisors:
            supervisor.terminate()
        for supervisor in self._supervisors:
            try:
                supervisor.wait(_EXIT_S)
            except subprocess.TimeoutExpired:
                supervisor.kill()
                supervisor.wait(_EXIT_S)
        self._supervisors = []

    def _spawn(self, arguments: list[str], streams: int) -> None:
        python, lifetime = self._target.python or sys.executable, self._target.timeout + 60
        command = [python, f"{self._folder}/agent.zip", "supervise", "--nodes", str(len(self._hosts))]
        with _log_or_nothing(self._logs / "supervisor.log") as log:
            supervisor = subprocess.Popen(
                [*command, "--lifetime", str(lifetime), *arguments],
                stdin=streams,
                stdout=streams,
                stderr=log,
                bufsize=0,
                env={**os.environ, **self._target.variables, TOKEN_VARIABLE: self._request.token},
                start_new_session=True,  # Ctrl-C is for the controller, which then ends the run in order
            )
        self._supervisors.append(supervisor)


def _log_or_nothing(path: Path) -> BinaryIO:
    """A disk that takes no more files must not keep a run from its verdict."""
    try:
        return path.open("ab")
    except OSError:
        return open(os.devnull, "ab")


def _other_allocated_nodes() -> int:
    """None are ignored by a prolog, or by a step that runs fabricheck on each of its nodes."""
    nodes = os.environ.get("SLURM_JOB_NUM_NODES", "")
    on_each_node = "SLURM_SCRIPT_CONTEXT" in os.environ or os.environ.get("SLURM_STEP_NUM_NODES", "1") != "1"
    return max(int(nodes) - 1, 0) if nodes.isdecimal() and not on_each_node else 0


def _free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])
