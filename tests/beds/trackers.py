"""Real TensorBoard, Aim and MLflow servers on the Slurm bed's login host, which has no route out."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.beds._tools import TOOLS

ADDRESS = "10.88.0.254"
_BIN = TOOLS / "trackers/bin"
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "PATH": f"{_BIN}:{os.environ['PATH']}",
}
_FETCH = """\
import sys, time, urllib.request
deadline = time.monotonic() + 200
while True:
    try:
        sys.exit(print(urllib.request.urlopen(sys.argv[1], timeout=20).read().decode()))
    except OSError:
        assert time.monotonic() < deadline
        time.sleep(0.3)
"""


class Trackers:
    urls = {  # noqa: RUF012
        "TensorBoard": f"http://{ADDRESS}:6006",
        "Aim": f"aim://{ADDRESS}:53800",
        "MLflow": f"http://{ADDRESS}:5000",
    }

    def __init__(self, slurm):
        self._slurm, self._servers = slurm, {}
        self.folder = slurm.directory / "trackers"
        self.logdir = slurm.home / "tensor board"

    @property
    def arguments(self):
        """The nodes' Python finds Aim's client beside the servers."""
        client = next((TOOLS / "trackers/lib").glob("python3*/site-packages"))
        urls = [f"--{name.lower()}-url={url}" for name, url in self.urls.items()]
        return [*urls, "--tensorboard-dir", self.logdir, "--env", f"PYTHONPATH={client}"]

    def start(self):
        self.folder.mkdir(exist_ok=True)
        self._slurm.run("mkdir", "-p", self.logdir, user="tester")
        self._slurm.run("chmod", "1777", self.logdir)
        commands = {
            "MLflow": ["mlflow", "server", "--workers=1", "--backend-store-uri=sqlite:///mlflow.db"],
            "Aim": ["aim", "server", "--repo=.", "--yes"],
            "TensorBoard": ["tensorboard", "--port=6006", "--reload_interval=1", "--logdir", self.logdir],
        }
        for name, command in commands.items():
            with (self.folder / f"{name}.log").open("w") as log:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                self._servers[name] = self._slurm.start(
                    *command, "--host", ADDRESS, env=_QUIET, cwd=self.folder, **streams
                )
        for port, path in ((6006, "data/environment"), (53800, "status/"), (5000, "health")):
            self._fetch(f"http://{ADDRESS}:{port}/{path}")

    def stop(self, name):
        server = self._servers.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait(30)

    def close(self):
        for name in list(self._servers):
            self.stop(name)

    def runs(self):
        """What each server holds, asked without fabricheck's help."""
        search = "api/2.0/mlflow/experiments/search?max_results=100"
        experiments = json.loads(self._fetch(f"{self.urls['MLflow']}/{search}"))["experiments"]
        return {
            "TensorBoard": [path.name for path in self.logdir.iterdir()],
            "Aim": [path.name for path in self.folder.glob(".aim/seqs/chunks/*")],
            "MLflow": [one["name"] for one in experiments if one["name"] != "Default"],
        }

    def _fetch(self, url):
        return self._slurm.run(_BIN / "python", "-c", _FETCH, url, env={"no_proxy": "*"}, timeout=240).stdout


@contextmanager
def tracker_bed(slurm):
    bed = Trackers(slurm)
    try:
        bed.start()
        yield bed
    finally:
        bed.close()


@pytest.fixture(scope="module")
def trackers(slurm):
    """For one module only, since the servers take a gigabyte and keep a core busy."""
    with tracker_bed(slurm) as bed:
        yield bed
