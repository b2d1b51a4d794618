"""The real command against real faults: each names its cause, keeps its results and leaves nothing."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import wait_until

QUICK = ("--suite", "collectives", "--max-bytes", "1K", "--iterations", "2", "--timeout", "240")


class Check:
    def __init__(self, folder, *arguments, sabotage=None):
        self.folder, self.mark = folder, folder / "mark"
        environment = {**os.environ, "MARK_OF_THIS_RUN": str(folder)}
        if sabotage is not None:
            shutil.copy(Path(__file__).with_name("saboteur.py"), folder / "sitecustomize.py")
            variables = {"PYTHONPATH": folder, "SABOTAGE": sabotage, "SABOTAGE_MARK": self.mark}
            arguments += tuple(f"--env={name}={value}" for name, value in variables.items())
        self.process = subprocess.Popen(
            [sys.executable, "-m", "fabricheck", "check", *QUICK, "--out", folder / "run", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=environment,
            start_new_session=True,
        )

    def finish(self, status):
        _, errors = self.process.communicate(timeout=280)
        assert "Traceback" not in errors
        assert self.process.returncode == status, errors
        assert self.processes() == []
        self.report = json.loads((self.folder / "run/report.json").read_text())
        return [(f["id"], f["subject"]) for f in self.report["findings"] if f["level"] == "fail"]

    def processes(self):
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            try:
                found += [path] * (f"MARK_OF_THIS_RUN={self.folder}\0".encode() in path.read_bytes())
            except OSError:
                continue
        return found

    def kept(self):
        return {measurement["op"] for measurement in self.report["measurements"]}


@pytest.mark.parametrize(
    "ranks",
    [
        ("--cpu", "--ranks-per-node", "3"),
        pytest.param(("--gpus", "1", "--ranks-per-gpu", "3"), marks=pytest.mark.gpu),
    ],
    ids=["gloo", "nccl"],
)
@pytest.mark.parametrize(
    ("sabotage", "cause"), [("SIGKILL", "rank.crashed"), ("SIGSTOP", "rank.frozen"), ("", "rank.stuck")]
)
@pytest.mark.cluster
def test_the_rank_at_fault_is_named_and_not_those_that_waited(tmp_path, ranks, sabotage, cause):
    check = Check(tmp_path, *ranks, "--stall-timeout", "10", sabotage=sabotage)
    assert check.finish(1) == [(cause, f"{socket.gethostname()} rank 1")]
    assert "all-reduce" in check.kept()
    assert "collectives" in check.report["not_tested"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_blames_nobody(tmp_path, number):
    check = Check(tmp_path, "--cpu", sabotage="")
    wait_until(check.mark.exists, "the broadcast")
    os.killpg(check.process.pid, number)
    assert check.finish(3) == []
    assert "run.interrupted" in [finding["id"] for finding in check.report["findings"]]
    assert "all-reduce" in check.kept()


def test_nothing_outlives_a_killed_controller(tmp_path):
    check = Check(tmp_path, "--cpu", sabotage="SIGSTOP")
    wait_until(check.mark.exists, "the broadcast")
    check.process.kill()
    check.process.communicate()
    wait_until(lambda: not check.processes(), "the agent to end", 20)


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        check = Check(tmp_path, "--port", str(port))
        assert check.finish(1) == [("run.port-taken", f"{socket.gethostname()} rank 0")]
    assert f"port {port}: Address already in use" in check.report["findings"][0]["message"]
