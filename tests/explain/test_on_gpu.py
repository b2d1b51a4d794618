"""Real NCCL, made to fail in the usual ways."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from fabricheck.explain.run import explain
from tests.logs import REAL_LOGS

pytestmark = pytest.mark.gpu

JOB = """
import datetime, os, signal, sys, time
rank, case = int(os.environ["RANK"]), sys.argv[1]
if case != "same-gpu":
    os.environ["NCCL_HOSTID"] = f"node{rank}"
import torch, torch.distributed as dist
torch.cuda.set_device(0)
dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=60))
data = torch.ones(2**20, device="cuda")
dist.all_reduce(data)
torch.cuda.synchronize()
dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=6))
if rank == 1 and case.startswith("killed"):
    os.kill(os.getpid(), signal.SIGKILL)
if rank == 1 and case == "stalled":
    time.sleep(15)
    os._exit(0)
for _ in range(3):
    dist.all_reduce(data)
    torch.cuda.synchronize()
dist.destroy_process_group()
"""
SETTINGS = {"no-adapter": {"NCCL_NET": "IB"}, "bad-interface": {"NCCL_SOCKET_IFNAME": "nosuch0"}}


def launch(case, folder, log):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    ranks = 3 if case in ("killed-no-launcher", "stalled") else 2
    env = {**os.environ, "NCCL_DEBUG": "INFO", "NCCL_SOCKET_IFNAME": "lo", **SETTINGS.get(case, {})}
    env |= {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "100", "TORCH_FR_BUFFER_SIZE": "0", "OMP_NUM_THREADS": "1"}
    job = [str(folder / "job.py"), case]
    if ranks == 3:
        env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "3"}
        commands = [(job, {"RANK": str(rank)}) for rank in range(ranks)]
    else:
        torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        commands = [([*torchrun, f"--master-port={port}", *job], {})]
    return [
        subprocess.Popen(
            [sys.executable, *words], env=env | own, stdout=log, stderr=log, start_new_session=True
        )
        for words, own in commands
    ]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder, children = tmp_path_factory.mktemp("nccl"), []
    (folder / "job.py").write_text(JOB)
    try:
        for case in REAL_LOGS:
            with open(folder / f"{case}.log", "ab") as log:
                children += launch(case, folder, log)
        give_up = time.monotonic() + 100
        for child in children:
            # A rank may outlive its peers for good, as real ones do.
            with suppress(subprocess.TimeoutExpired):
                child.wait(timeout=max(give_up - time.monotonic(), 0))
    finally:
        for child in children:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL if child.poll() is None else 0)
    return folder


@pytest.mark.parametrize("case", REAL_LOGS)
def test_a_real_log_is_explained(logs, case):
    REAL_LOGS[case].check(explain([logs / f"{case}.log"]))
