"""Starting pplx-kernels or nccl-tests on this host. Their output becomes the task's log."""

from __future__ import annotations

import os
import socket
import subprocess
import sys

from fabricheck.agent.context import TaskContext, TaskError
from fabricheck.agent.settings import nccl_logging
from fabricheck.model.engines import EngineOrder, PplxOrder


def run(context: TaskContext) -> None:
    order = context.params(EngineOrder)
    environment = {**os.environ, **nccl_logging(os.environ)}
    if order.pplx:
        _pplx(context, order.pplx, environment)
    elif order.nccl_tests:
        _call(context, order.nccl_tests.command(), environment, "give its folder with --nccl-tests-dir")


def _pplx(context: TaskContext, order: PplxOrder, environment: dict[str, str]) -> None:
    if not os.path.isfile(os.path.join(order.directory, "tests", "bench_all_to_all.py")):
        raise TaskError(
            f"{order.directory} has no tests/bench_all_to_all.py; give the checkout with --pplx-dir"
        )
    os.chdir(order.directory)
    environment.pop("MASTER_ADDR", None)  # its presence alone makes pplx-kernels wait for other nodes
    if context.task.world > 1:
        address, port = _meeting_point(context)
        environment.setdefault("NVSHMEM_IB_ENABLE_IBGDA", "1")
        environment.update(
            MASTER_ADDR=address,
            MASTER_PORT=str(port),
            WORLD_SIZE=str(context.task.world * order.ranks_per_host),
            WORLD_LOCAL_SIZE=str(order.ranks_per_host),
            NODE_RANK=str(context.task.rank),
        )
    options = ["--dp-size", str(order.dp_size), "--in-dtype", order.in_dtype]
    _call(context, [sys.executable, "-m", "tests.bench_all_to_all", *options], environment, "check --python")


def _meeting_point(context: TaskContext) -> tuple[str, int]:
    if context.task.rank == 0:
        family = socket.AF_INET6 if ":" in context.address else socket.AF_INET
        with socket.create_server((context.address, 0), family=family) as probe:
            context.publish("master", (context.address, probe.getsockname()[1]))
    address, port = context.receive("master")
    return address, port


def _call(context: TaskContext, command: list[str], environment: dict[str, str], cure: str) -> None:
    context.checkpoint(f"running {os.path.basename(command[0])}")
    try:
        status = subprocess.call(command, env=environment)  # the supervisor keeps the deadline
    except OSError as error:
        raise TaskError(f"cannot run {command[0]}: {error.strerror}; {cure}") from error
    if status:
        raise TaskError(f"`{' '.join(command)}` ended with status {status}")
