"""`explain`: from files, folders and standard input to findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from fabricheck.explain.flight.files import sort_files
from fabricheck.explain.flight.rules.job import Witnesses
from fabricheck.explain.flight.run import inquire
from fabricheck.explain.inputs import Input, Inputs, is_run_directory
from fabricheck.explain.logs import Logs
from fabricheck.explain.model import ExplainOptions, Explanation, LoggedError
from fabricheck.explain.perftest import TOOL as PERFTEST
from fabricheck.explain.rules.adapters import judge_adapters
from fabricheck.explain.rules.bandwidth import host_count, judge_logged_bandwidth
from fabricheck.explain.rules.folders import job_folders
from fabricheck.explain.rules.jobs import (
    hang_advice,
    host_uses,
    judge_size,
    judge_start,
    split_jobs,
    without_outlived_signs,
)
from fabricheck.explain.rules.perftest import BANDWIDTH, judge_perftest
from fabricheck.model.errors import InputError
from fabricheck.model.findings import SERIOUS, Finding, counted, declare, ignoring, worst_first
from fabricheck.model.grouping import grouped
from fabricheck.model.options import validate
from fabricheck.model.wording import count, listing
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
_WHAT_IS_READ = (
    "Give a job's whole output, best with NCCL's INFO lines, or that of nccl-tests, pplx-kernels, perftest "
    "or dmesg, as text, gzip, tar or zip."
)


def explain(
    paths: Sequence[str | Path], options: ExplainOptions | None = None, *, seen: Witnesses | None = None
) -> Explanation:
    options = options or ExplainOptions()
    validate(options)
    with ExitStack() as stack:
        return _explain(Inputs(paths, stack), options, seen)


def _explain(inputs: Inputs, options: ExplainOptions, seen: Witnesses | None) -> Explanation:
    logs = Logs()
    recorded = sort_files({file.name: file.path for file in inputs.files if not file.begun})
    findings = [f for file in inputs.files if file.name not in recorded.paths for f in _read(logs, file)]
    recognised = logs.recognised | recorded.paths.keys()
    names = [file.name for file in inputs.files if file.name in recognised]
    findings += _unrecognised(inputs, recognised)
    processes = logs.processes()
    tables = grouped((log.start.source, log) for log in logs.benchmarks)
    jobs: list[list[NcclProcess]] = []
    culprits: set[int] = set()
    dumps = answers = 0
    for folder, own in ({"": names} if seen else job_folders(names, processes, recorded.dumps)).items():
        files = set(own)
        present = [process for process in processes if not folder or process.source in files]
        found = [without_outlived_signs(job, _tables_of(job, tables)) for job in split_jobs(present)]
        logged = [f for job in found for f in _judge_job(job, _tables_of(job, tables), options)]
        inquiry = inquire(recorded.among(files), present, logged, seen)
        findings += (_in_folder(finding, folder) for finding in inquiry.before(logged))
        jobs += found
        culprits.update(inquiry.culprits)
        dumps, answers = dumps + inquiry.dumps, answers + inquiry.answers
    findings += _judge_benchmarks(logs.benchmarks, jobs, options)
    findings += _gaps(counted(ignoring(findings, options.criteria.ignore)), processes, logs, options)
    return Explanation(
        findings=tuple(worst_first(dict.fromkeys(findings))),
        scope=_scope(logs, jobs, findings, dumps, answers),
        files=tuple(names),
        hosts=tuple(host_uses(processes)),
        errors=tuple(error for job in jobs for error in _errors(job)),
        benchmarks=tuple(logs.benchmarks),
        culprit_ranks=tuple(sorted(culprits)),
    )


def _in_folder(finding: Finding, folder: str) -> Finding:
    """Of several jobs, each has a rank 1."""
    return (
        finding if finding.subject.startswith(folder) else finding.but(subject=f"{folder}: {finding.subject}")
    )


def _read(logs: Logs, file: Input) -> Iterator[Finding]:
    try:
        logs.read(file.text(), file.name)
    except InputError as error:
        if file.listed and file.name not in logs.recognised:
            raise
        reason = str(error).replace(file.path, file.name) if file.path != "-" else error
        yield _UNREADABLE.unknown(file.name, f"was not read to its end: {reason}", "Copy it again.")


def _unrecognised(inputs: Inputs, recognised: set[str]) -> Iterator[Finding]:
    for name, reason in inputs.broken.items():
        fix = "Copy it again, or unpack it yourself."
        yield _UNREADABLE.unknown(name, f"was not unpacked to its end: {reason}", fix)
    barren = [file.name for file in inputs.files if file.listed and file.name not in recognised]
    homes = {parent for name in recognised for parent in Path(name).resolve().parents}
    barren += [name for name in inputs.containers if Path(name).resolve() not in homes]
    for name in (name for name in barren if name not in inputs.broken):
        message = "holds nothing from NCCL, PyTorch, a benchmark or the kernel that can be judged"
        fix = (
            "It is a saved run, which `fabricheck report` shows." if is_run_directory(name) else _WHAT_IS_READ
        )
        yield _UNRECOGNISED.unknown(name, message, fix)
    passed_over = [file.name for file in inputs.files if not file.listed and file.name not in recognised]
    if passed_over and recognised:
        message = f"not taken for a job's output: {listing(passed_over, 4)}"
        yield _UNRECOGNISED.skip(count(len(passed_over), "file"), message)
    if inputs.left_packed:
        message = f"too large or nested too deep to be unpacked unasked: {listing(inputs.left_packed, 4)}"
        yield _UNRECOGNISED.skip(
            count(len(inputs.left_packed), "archive"), message, "Name any that holds logs."
        )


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


def _scope(
    logs: Logs, jobs: list[list[NcclProcess]], findings: Sequence[Finding], dumps: int, answers: int
) -> str:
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
    kinds = ((dumps, "flight-recorder dump"), (answers, "RAS answer"), (len(logs.recognised), "log"))
    files = [count(number, noun) for number, noun in kinds if number] or ["0 logs"]
    read = "explained " + " and ".join(filter(None, (", ".join(files[:-1]), files[-1])))
    read += f" ({found})" if found else ""
    if logs.recognised and not judged:
        return f"{read}. The network's speed was not judged."
    return f"{read}."
