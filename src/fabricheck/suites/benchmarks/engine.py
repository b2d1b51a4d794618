"""The engine suite: pplx-kernels or nccl-tests, read into the same report as our own benchmarks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from os.path import basename

from fabricheck.agent.settings import nccl_logging
from fabricheck.model.codec import encode
from fabricheck.model.engines import EngineOrder, NcclTestsOrder, PplxOrder
from fabricheck.model.errors import InputError
from fabricheck.model.grouping import grouped
from fabricheck.model.steps import Step, StepOutcome, Task, TaskEnd
from fabricheck.nccl.algorithms import RING, ring_override
from fabricheck.nccl.benchmark_logs import BenchmarkLog
from fabricheck.nccl.evidence import NcclProcess
from fabricheck.nccl.log import LogReader
from fabricheck.nccl.pplx import failure_reason, read_pplx
from fabricheck.nccl.tests import read_nccl_tests
from fabricheck.schedulers.base import RunsMpi
from fabricheck.schedulers.results import TaskResult
from fabricheck.suites.benchmarks.collectives import COLLECTIVES
from fabricheck.suites.benchmarks.hosts import (
    NVLINK_OFF,
    measure_domains,
    measure_rings_if_short,
    nvlink_override,
)
from fabricheck.suites.benchmarks.moe import MOE
from fabricheck.suites.benchmarks.rules.engines import judge_engine
from fabricheck.suites.run import Run
from fabricheck.suites.suite import Suite

REPLACES = {"pplx": MOE, "nccl-tests": COLLECTIVES}

# These programs pass no checkpoints, so a hang shows only as a long silence.
_SHORTEST_PATIENCE_S = 600.0
# nccl-tests holds a send, a receive and an expected buffer, and a fourth share is left for NCCL.
_LARGEST_BYTES, _BUFFERS = 8 * 2**30, 4


def refuse(run: Run) -> None:
    options, shape = run.options, run.shape
    dp_size = options.moe.dp_size
    if options.engines.engine == "pplx" and (shape.ranks % dp_size or shape.ranks < 2 * dp_size):
        raise InputError(
            f"pplx-kernels needs {shape.ranks} ranks to form two groups or more of --dp-size {dp_size}"
        )
    if options.target.ranks_per_gpu > 1:
        raise InputError("--engine cannot go with --ranks-per-gpu")
    across_hosts = shape.ranks > shape.ranks_per_host
    if options.engines.engine == "nccl-tests" and across_hosts and not isinstance(run.runner, RunsMpi):
        raise InputError(
            "nccl-tests needs MPI to cross nodes, which only --on slurm has; use the built-in engine"
        )


def collect(run: Run) -> None:
    if run.options.engines.engine == "pplx":
        _pplx(run)
        return
    measure_domains(run)  # through PyTorch, since MPI cannot be started on a part of the hosts
    if all(_nccl_tests(run, op) for op in run.options.sweep.ops) and "all-reduce" in run.options.sweep.ops:
        measure_rings_if_short(run)


def _pplx(run: Run) -> None:
    options = run.options
    order = PplxOrder(
        options.engines.pplx_dir,
        options.moe.dp_size,
        "bfloat16" if options.moe.in_dtype == "bf16" else "float8_e4m3fn",
        run.shape.ranks_per_host,
    )
    first = _on_each_host(run, "pplx", EngineOrder(pplx=order))
    _record(run, read_pplx(first.output, first.end.log))
    measure_rings_if_short(run)


def _nccl_tests(run: Run, op: str) -> bool:
    sweep, alone = run.options.sweep, len(run.hosts) == 1
    fitting = min(_LARGEST_BYTES, (run.shape.memory_per_rank_bytes or 0) // _BUFFERS)
    order = NcclTestsOrder(
        run.options.engines.nccl_tests_dir,
        op,
        sweep.min_bytes or 8,
        sweep.max_bytes or fitting,
        sweep.step_factor or 4,
        sweep.iterations or 20,
        run.shape.ranks_per_host if alone else 1,
    )
    name = f"nccl-tests-{op}"
    done = _on_each_host(run, name, EngineOrder(nccl_tests=order)) if alone else _under_mpi(run, name, order)
    _record(run, read_nccl_tests(done.output, done.end.log))
    return done.ok


def _on_each_host(run: Run, name: str, order: EngineOrder) -> TaskResult:
    defaults = NVLINK_OFF | {"NVSHMEM_DISABLE_MNNVL": "1"} if len(run.hosts) > 1 else {}
    tasks = tuple(
        Task(host, rank, len(run.hosts), env=nvlink_override(run), env_defaults=defaults)
        for rank, host in enumerate(run.hosts)
    )
    result = run.step(Step("engine", name, tasks, encode(order), stall_s=_patience_s(run)))
    with_reasons = replace(result.outcome, ends=tuple(map(_with_reason, result.tasks)))
    run.record(steps=tuple(with_reasons if step is result.outcome else step for step in run.evidence.steps))
    processes = [replace(p, host=done.task.host) for done in result.tasks for p in _nccl_processes(done)]
    _record_nccl(run, result.outcome.name, processes)
    return result.tasks[0]


def _under_mpi(run: Run, name: str, order: NcclTestsOrder) -> TaskResult:
    run.session.raise_if_over()
    name += f"-{run.repeat + 1}" if run.repeat else ""
    assert isinstance(run.runner, RunsMpi)  # or the run was refused
    output = run.runner.run_mpi(
        order.command(),
        hosts=run.evidence.rank_hosts,
        tasks_per_node=run.shape.ranks_per_host,
        env=_mpi_environment(run),
        timeout_s=min(_patience_s(run), run.session.remaining_s),
    )
    log = run.session.save_log(name, output.stdout + output.stderr)
    detail = f"`{' '.join(order.command())}` ended with status {output.status}" if output.status else ""
    end = TaskEnd(
        "srun",
        0,
        "",
        "error" if detail else "done",
        detail,
        phase="under MPI",
        log=f"logs/{basename(log.path)}",
    )
    done = TaskResult(Task("srun"), end, (), log)
    run.record(steps=(*run.evidence.steps, StepOutcome(name, "engine", 0.0, (_with_reason(done),))))
    _record_nccl(run, name, _by_node(run, _nccl_processes(done)))
    return done


def _by_node(run: Run, processes: Sequence[NcclProcess]) -> list[NcclProcess]:
    """NCCL logs the start of a host's own name, and the scheduler may call the node something else."""
    nodes = grouped((host.hostname.partition(".")[0], host.name) for host in run.evidence.hosts)
    planned = {place.rank: place.host for place in run.evidence.layout}

    def node_of(process: NcclProcess) -> str:
        named = nodes.get(process.host.partition(".")[0], [])
        if len(named) == 1:
            return named[0]
        return process.host if process.rank is None else planned.get(process.rank, process.host)

    return [replace(process, host=node_of(process)) for process in processes]


def _with_reason(done: TaskResult) -> TaskEnd:
    """An exit status alone says nothing."""
    reason = failure_reason(done.output) if done.end.ending == "error" else ""
    if not reason or "ended with status" not in done.end.detail:
        return done.end
    return replace(done.end, detail=f"{done.end.detail}: {reason}")


def _mpi_environment(run: Run) -> dict[str, str]:
    """One environment serves all hosts, so it takes the detected settings on which they agree."""
    first, *others = (run.detected.get(host, {}) for host in run.hosts)
    agreed = {name: value for name, value in first.items() if all(one.get(name) == value for one in others)}
    users = run.evidence.hosts[0].settings
    override = ring_override(run.evidence.hosts) | nvlink_override(run)
    return {**RING, **NVLINK_OFF, **agreed, **users, **override, **nccl_logging(users)}


def _patience_s(run: Run) -> float:
    return max(run.options.target.stall_timeout, _SHORTEST_PATIENCE_S)


def _nccl_processes(done: TaskResult) -> list[NcclProcess]:
    reader = LogReader()
    for number, line in enumerate(done.output.split("\n"), 1):
        if "NCCL " in line:
            reader.feed(line, done.end.log, number)
    return reader.processes()


def _record_nccl(run: Run, step: str, processes: Sequence[NcclProcess]) -> None:
    if processes:
        run.record(nccl={**run.evidence.nccl, step: tuple(processes)})


def _record(run: Run, logs: Sequence[BenchmarkLog]) -> None:
    rows = [
        replace(
            row,
            repeat=run.repeat,
            last=log.complete and row.bytes == max(m.bytes for m in log.measurements if m.op == row.op),
        )
        for log in logs
        for row in log.measurements
    ]
    run.record(
        engine_logs=(*run.evidence.engine_logs, *logs), measurements=(*run.evidence.measurements, *rows)
    )


ENGINE = Suite(
    "engine", collect, judge_engine, refuse=refuse, facts=MOE.facts, needs_ranks=True, is_benchmark=True
)
