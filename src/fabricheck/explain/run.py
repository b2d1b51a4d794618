"""`explain`: from files, folders and standard input to findings."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from fabricheck.explain.flight.files import sort_files
from fabricheck.explain.flight.rules.job import Witnesses
from fabricheck.explain.flight.run import inquire
from fabricheck.explain.logs import Logs
from fabricheck.explain.model import ExplainOptions, Explanation, LoggedError
from fabricheck.explain.perftest import TOOL as PERFTEST
from fabricheck.explain.rules.adapters import judge_adapters
from fabricheck.explain.rules.bandwidth import host_count, judge_logged_bandwidth
from fabricheck.explain.rules.jobs import (
    hang_advice,
    host_uses,
    judge_size,
    judge_start,
    split_jobs,
    without_outlived_signs,
)
from fabricheck.explain.rules.perftest import BANDWIDTH, judge_perftest
from fabricheck.formats.text import source_name, stream_text
from fabricheck.model.errors import InputError
from fabricheck.model.findings import SERIOUS, Finding, counted, declare, ignoring, worst_first
from fabricheck.model.options import validate
from fabricheck.model.wording import count, listing, natural
from fabricheck.nccl.benchmark_logs import BenchmarkLog
from fabricheck.nccl.evidence import NcclProcess
from fabricheck.nccl.rules.cautions import KERNEL_QUIET, kernel_logs
from fabricheck.nccl.rules.first_error import chronicle
from fabricheck.nccl.rules.line_rate import LINE_RATE, MINIMUM, judge_no_figure
from fabricheck.nccl.rules.processes import judge_processes
from fabricheck.nccl.rules.sockets import PLUGIN_FAILED, VERBS_MISMATCH
from fabricheck.nccl.rules.tables import judge_collapse, judge_completion, judge_copies, judge_hosts
from fabricheck.nccl.symptoms.endings import UNEXPLAINED, UNFAMILIAR

_UNRECOGNISED = declare(
    "log.unrecognised",
    ["skip", "unknown"],
    "Nothing recognisable is in the file or folder. A skip for files that lie in a folder beside logs",
)
_UNREADABLE = declare(
    "log.unreadable", ["unknown"], "A file could not be read to its end. What came before is explained"
)
_INCONCLUSIVE = declare(
    "log.inconclusive", ["unknown"], "The logs show no known error, and no sign of success"
)

_MAYBE_HARMLESS = (UNFAMILIAR.id, PLUGIN_FAILED.id, VERBS_MISMATCH.id, "nccl.host-setting")
# These lie beside logs, and hold the words of errors that they could print.
_PROGRAMS = (".py", ".sh", ".sbatch", ".slurm", ".c", ".cc", ".cpp", ".cu", ".h")
_MOST_FILES = 200_000
_MOST_UNDECODABLE = 0.05  # of the characters of a file that is still taken for text
_WHAT_IS_READ = (
    "Give a job's whole output, best with NCCL's INFO lines, or that of nccl-tests, pplx-kernels, perftest "
    "or dmesg, as text or gzip."
)


def explain(
    paths: Sequence[str | Path], options: ExplainOptions | None = None, *, seen: Witnesses | None = None
) -> Explanation:
    options = options or ExplainOptions()
    validate(options)
    logs, files = Logs(), _expand(paths)
    recorded = sort_files(files)
    not_logs = set(recorded.paths)
    findings = [
        f for path, listed in files.items() if path not in not_logs for f in _read(logs, path, listed)
    ]
    findings += _unrecognised(paths, files, logs.recognised | not_logs)
    processes = logs.processes()
    tables: dict[str, list[BenchmarkLog]] = {}
    for log in logs.benchmarks:
        tables.setdefault(log.start.source, []).append(log)
    jobs = [without_outlived_signs(job, _tables_of(job, tables)) for job in split_jobs(processes)]
    findings += chain.from_iterable(_judge_job(job, _tables_of(job, tables), options) for job in jobs)
    findings += _judge_benchmarks(logs.benchmarks, jobs, options)
    inquiry = inquire(recorded, processes, findings, seen)
    findings = inquiry.before(findings)
    findings += _gaps(counted(ignoring(findings, options.criteria.ignore)), processes, logs, options)
    return Explanation(
        findings=tuple(worst_first(dict.fromkeys(findings))),
        scope=inquiry.widen(_scope(logs, jobs, findings)),
        files=tuple(name for name in map(source_name, files) if name in logs.recognised or name in not_logs),
        hosts=tuple(host_uses(processes)),
        errors=tuple(error for job in jobs for error in _errors(job)),
        benchmarks=tuple(logs.benchmarks),
        culprit_ranks=inquiry.culprits,
    )


def _expand(paths: Sequence[str | Path]) -> dict[str, bool]:
    """Each file once, with whether it was named or only found in a folder."""
    files: dict[str, tuple[str, bool]] = {}
    for path in map(str, paths):
        if path != "-" and not os.path.exists(path):
            raise InputError(f"cannot read {path}: No such file or directory")
        is_folder = path != "-" and os.path.isdir(path)
        for file in _files_in(path) if is_folder else [path]:
            files.setdefault(os.path.realpath(file), (file, not is_folder))
            if len(files) > _MOST_FILES:
                raise InputError(
                    f"{path} holds more than {_MOST_FILES:,} files; name the logs or their folder"
                )
    return dict(files.values())


def _files_in(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted((name for name in folders if not name.startswith(".")), key=natural)
        if "plan.json" in names and "logs" in folders:  # a run directory, whose reports quote its logs
            folders[:], names = ["logs"], []
        paths = (os.path.join(folder, name) for name in sorted(names, key=natural))
        yield from filter(os.path.isfile, paths)


def _read(logs: Logs, path: str, listed: bool) -> Iterator[Finding]:
    name = source_name(path)
    if not listed and path.endswith(_PROGRAMS):
        return
    try:
        logs.read(stream_text(path) if listed else _unless_binary(stream_text(path)), name)
    except InputError as error:
        if listed and name not in logs.recognised:
            raise
        yield _UNREADABLE.unknown(name, f"was not read to its end: {error}", "Copy it again.")


def _unless_binary(blocks: Iterator[str]) -> Iterator[str]:
    """Checkpoints and core dumps lie beside logs, and are large."""
    first = next(blocks, "")
    if first.count("\ufffd") <= _MOST_UNDECODABLE * len(first):
        yield first
        yield from blocks


def _unrecognised(
    paths: Sequence[str | Path], files: dict[str, bool], recognised: set[str]
) -> Iterator[Finding]:
    barren = [
        source_name(path) for path, listed in files.items() if listed and source_name(path) not in recognised
    ]
    homes = {parent for name in recognised for parent in Path(name).resolve().parents}
    barren += [str(path) for path in paths if os.path.isdir(path) and Path(path).resolve() not in homes]
    for name in barren:
        message = "holds nothing from NCCL, PyTorch, a benchmark or the kernel that can be judged"
        yield _UNRECOGNISED.unknown(name, message, _WHAT_IS_READ)
    passed_over = [path for path, listed in files.items() if not listed and path not in recognised]
    if passed_over and recognised:
        message = f"nothing recognisable in {listing(passed_over, 4)}"
        yield _UNRECOGNISED.skip(count(len(passed_over), "file"), message)


def _tables_of(job: Sequence[NcclProcess], by_source: dict[str, list[BenchmarkLog]]) -> list[BenchmarkLog]:
    return [log for source in {process.source for process in job} for log in by_source.get(source, ())]


def _judge_job(
    job: Sequence[NcclProcess], tables: list[BenchmarkLog], options: ExplainOptions
) -> Iterator[Finding]:
    finished = bool(tables) and all(log.complete for log in tables)
    # A test that failed is reported as such; its own bare report of that adds nothing.
    known = any(log.failure for log in tables) and all(
        error.kind in ("nccl.failed", UNEXPLAINED.id) for process in job for error in process.errors
    )
    required = options.criteria.require_rdma
    yield from judge_processes(
        job, require_rdma=required, rdma_hosts=None, rdma_disabled=False, cause_known=known, finished=finished
    )
    yield from judge_adapters(job)
    if not tables:
        yield from judge_size(job, options.expect_nodes)
    erred = any(error.kind != UNFAMILIAR.id for process in job for error in process.errors)
    if not erred and not finished:
        yield from judge_start(job)


def _judge_benchmarks(
    logs: Sequence[BenchmarkLog], jobs: list[list[NcclProcess]], options: ExplainOptions
) -> Iterator[Finding]:
    yield from judge_copies(logs)
    by_source: dict[str, list[NcclProcess]] = {}
    for job in jobs:
        for source in {process.source for process in job}:
            by_source.setdefault(source, []).extend(job)
    last_start = {log.start.source: log.start.line for log in logs}
    for log in logs:
        if log.tool == PERFTEST:
            yield from judge_perftest(log, options)
            continue
        # NCCL_DEBUG_FILE puts NCCL's lines into other files than the table.
        nearby = by_source.get(log.start.source) or (jobs[0] if len(jobs) == 1 else [])
        own = [
            process
            for process in nearby
            if log.snipped or not process.host or process.host in (log.hosts or [process.host])
        ]
        followed = log.start.line < last_start[log.start.source] and not log.concurrent
        yield from judge_completion(
            log,
            followed=followed,
            if_hung="" if log.complete else hang_advice(log, own),
            verbose=any(process.verbose for process in own),
        )
        yield from judge_hosts(log, host_count(log, own), options.expect_nodes)
        yield from judge_collapse(log)
        yield from judge_logged_bandwidth(log, own, options)


def _gaps(
    findings: Sequence[Finding], processes: Sequence[NcclProcess], logs: Logs, options: ExplainOptions
) -> list[Finding]:
    """What was asked, or would be assumed of a pass, and the logs do not show."""
    gaps: list[Finding] = []
    if any(log.tool != PERFTEST for log in logs.benchmarks) and not processes:
        gaps += judge_processes(
            (), require_rdma=options.criteria.require_rdma, rdma_hosts=None, rdma_disabled=False
        )
    if not any(log.measurements for log in logs.benchmarks):
        gaps += judge_no_figure(options.criteria, _WHAT_IS_READ)
    # An unfamiliar warning is harmless only if the job is seen to get past it.
    in_doubt = (
        any(finding.id in _MAYBE_HARMLESS for finding in findings)
        and not any(finding.level in SERIOUS for finding in findings)
        and not (logs.benchmarks or any(process.initialised for process in processes))
    )
    # A quiet kernel says nothing of a job's log beside it.
    of_a_job = bool(logs.recognised - kernel_logs(processes)) or any(one.verbose for one in processes)
    telling = [f for f in findings if f.level != "skip" and not (of_a_job and f.id == KERNEL_QUIET.id)]
    if not gaps and (in_doubt or not (telling or any(log.excerpt for log in logs.benchmarks))):
        message = "show no known error, but neither that NCCL started nor that a test finished"
        gaps.append(_INCONCLUSIVE.unknown("the logs", message, _WHAT_IS_READ))
    return gaps


def _errors(job: Sequence[NcclProcess]) -> Iterator[LoggedError]:
    story = chronicle(job)
    for first, errors in ((True, story.first), (False, story.followed)):
        for process, symptom in errors:
            yield LoggedError(symptom.kind, first, process.host, process.rank, symptom.count, symptom.quote)


def _scope(logs: Logs, jobs: list[list[NcclProcess]], findings: Sequence[Finding]) -> str:
    hosts = {process.host for job in jobs for process in job if process.host}
    hosts |= {host for log in logs.benchmarks for host in log.hosts or ()}
    parts = [
        count(len(jobs), "job") if len(jobs) > 1 else "",
        count(len(hosts), "host") if hosts else "",
        count(len(logs.benchmarks), "benchmark") if logs.benchmarks else "",
    ]
    found = ", ".join(filter(None, parts))
    judged = any(
        f.id in (LINE_RATE.id, MINIMUM.id, BANDWIDTH.id) and f.level not in ("unknown", "skip")
        for f in findings
    )
    read = f"explained {count(len(logs.recognised), 'log')}" + (f" ({found})" if found else "")
    if logs.recognised and not judged:
        return f"{read}. The network's speed was not judged."
    return f"{read}."
