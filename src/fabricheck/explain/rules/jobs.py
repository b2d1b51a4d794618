"""Sorting a pile of processes into jobs, and what only whole logs can show about a job."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse

from fabricheck.explain.model import HostUse
from fabricheck.model.findings import Finding, declare
from fabricheck.model.wording import count, listing, natural
from fabricheck.nccl.benchmark_logs import BenchmarkLog
from fabricheck.nccl.evidence import NcclProcess, Symptom, is_amd_gpu, is_rdma_network
from fabricheck.nccl.rules.advice import advise, on_one_host
from fabricheck.nccl.rules.blame import rank_labels
from fabricheck.nccl.rules.clues import one_host_hang
from fabricheck.nccl.rules.hosts import crosses_hosts, named_hosts
from fabricheck.nccl.symptoms import ERRORS, causes
from fabricheck.nccl.symptoms.endings import UNEXPLAINED
from fabricheck.nccl.symptoms.entry import Cause

STARTED = declare("nccl.started", ["pass"], "The ranks finished NCCL's start-up and logged no error")
_INIT_UNFINISHED = declare(
    "nccl.init-unfinished",
    ["unknown"],
    "Ranks began start-up and never finished it. The subject is the rank that logged nothing, if there is "
    "one",
)
_TOO_FEW_HOSTS = declare("nccl.too-few-hosts", ["fail"], "NCCL joined fewer hosts than `--expect-nodes`")

_NEVER_STARTED = Cause(
    "A rank never started, or is held up before NCCL", "`py-spy dump --pid <pid>` shows where a rank waits"
)


def split_jobs(processes: Sequence[NcclProcess]) -> list[list[NcclProcess]]:
    """Processes are taken for one job, unless two communicators that share nobody both have some rank."""
    jobs: list[list[NcclProcess]] = []
    taken: list[set[int]] = []
    for group in by_communicator(processes):
        ranks = {rank for process in group for rank in process.ranks}
        if taken and not ranks & taken[-1]:
            jobs[-1] += group
            taken[-1] |= ranks
        else:
            jobs.append(group)
            taken.append(ranks)
    return jobs


def by_communicator(processes: Sequence[NcclProcess]) -> list[list[NcclProcess]]:
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while (parent := parents.setdefault(name, name)) != name:
            parents[name] = parents[parent]
            name = parents[parent]
        return name

    for process in processes:
        for name in process.communicators[1:]:
            parents[root(name)] = root(process.communicators[0])
    # A process that logged no communicator goes with others of its file.
    homes = {process.source: root(process.communicators[0]) for process in processes if process.communicators}
    groups: dict[str, list[NcclProcess]] = {}
    for process in processes:
        own = root(process.communicators[0]) if process.communicators else ""
        groups.setdefault(own or homes.get(process.source, process.source), []).append(process)
    return list(groups.values())


def host_uses(processes: Sequence[NcclProcess]) -> list[HostUse]:
    by_host: dict[str, list[NcclProcess]] = {}
    for process in processes:
        if process.version or process.network or process.adapters or process.ranks:
            by_host.setdefault(process.host or process.source, []).append(process)
    return [
        HostUse(
            host=host,
            ranks=tuple(sorted({rank for process in own for rank in process.ranks})),
            versions=_distinct(process.version for process in own),
            transports=_distinct(process.network for process in own),
            adapters=_distinct(name for process in own for name in process.adapters),
            used_adapters=_distinct(name for process in own for name in process.used_adapters),
            gpudirect=max((p.gpudirect for p in own if p.gpudirect is not None), default=None),
        )
        for host, own in sorted(by_host.items(), key=lambda item: natural(item[0]))
    ]


def _distinct(values: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(sorted({value for value in values if value}, key=natural))


def without_outlived_signs(job: Sequence[NcclProcess], tables: Sequence[BenchmarkLog]) -> list[NcclProcess]:
    """Programs print exceptions that they caught, and NCCL what it tried in vain, before all goes well."""
    started = {rank for process in job if process.initialised for rank in process.ranks}
    starts: dict[str, int] = {}
    if started and len(started) == max(process.nranks or 0 for process in job):
        quotes = (process.quotes["communicator"] for process in job if process.initialised)
        starts = {quote.source: quote.line for quote in sorted(quotes, key=lambda quote: -quote.line)}
    finished = bool(tables) and all(log.complete for log in tables)
    if finished:
        starts.update((log.start.source, log.start.line) for log in reversed(tables))

    ends = {log.start.source: log.last_line for log in tables}

    def outlived(error: Symptom) -> bool:
        if error.kind == UNEXPLAINED.id:
            return error.quote.line < starts.get(error.quote.source, 0)
        return (
            finished and ERRORS[error.kind].survivable and error.quote.line < ends.get(error.quote.source, 0)
        )

    return [replace(process, errors=tuple(filterfalse(outlived, process.errors))) for process in job]


def hang_advice(log: BenchmarkLog, job: Sequence[NcclProcess]) -> str:
    """For a table that stops."""
    one_host = len(log.hosts or ()) == 1 and log.ranks > 1 and not log.snipped
    one_host = on_one_host(job) or (one_host and not crosses_hosts(job))
    if one_host:
        likely = [causes.GPU_FAULT] if log.measurements else one_host_hang(job)
    elif not any(process.verbose for process in job):
        return ""
    elif log.measurements:
        likely = [causes.MTU, causes.CONGESTION, causes.LINK]
    else:
        over_rdma = any(is_rdma_network(process.network) for process in job)
        likely = [
            causes.WRONG_INTERFACE,
            *([causes.ACS, causes.WRONG_GID] if over_rdma else [causes.FIREWALL]),
        ]
    job = job or [NcclProcess("", amd=is_amd_gpu(log.gpu))]
    return f"If that is the whole output, it hung. {advise(likely, job)}"


def judge_start(processes: Sequence[NcclProcess]) -> Iterator[Finding]:
    """For a job that logged no error: a hang in start-up leaves only a start without an end."""
    waiting = [process for process in processes if process.initialised is False]
    started = [process for process in processes if process.initialised]
    seen = {rank for process in processes for rank in process.ranks}
    world = max((process.nranks or 0 for process in processes), default=0)
    absent = [rank for rank in range(min(world, 2**20)) if rank not in seen]
    if waiting:
        never = f"; nothing was logged by rank {listing(absent)} of {world}" if absent else ""
        retries = (
            notice for process in waiting for notice in process.notices if notice.kind == "nccl.retrying"
        )
        retry = next(retries, None)
        quote = retry.quote if retry else waiting[0].quotes["communicator"]
        likely = [causes.WRONG_INTERFACE, causes.FIREWALL]
        if on_one_host(processes):
            likely = one_host_hang(processes)
        elif retry and "ibv_" in retry.quote.text:
            likely = [causes.WRONG_GID, causes.RAILS, causes.LINK]
        elif absent and not retry:
            likely.insert(0, _NEVER_STARTED)
        yield _INIT_UNFINISHED.unknown(
            listing(rank_labels(absent, processes), 3) if absent else named_hosts(waiting),
            f"{count(len(waiting), 'process', 'processes')} began NCCL's start-up and never ended it"
            f"{never}. The job hung there, or the log is cut short\n{quote}",
            advise(likely, processes),
        )
    elif started:
        part = f"{len(seen):,} of {count(world, 'rank')} (the others' logs are not here)" if absent else ""
        yield STARTED.ok(
            named_hosts(started),
            f"{part or count(len(seen), 'rank')} finished NCCL's start-up and logged no error; "
            "a slow rank, or a hang that has not timed out, shows only in flight-recorder dumps",
        )


def judge_size(processes: Sequence[NcclProcess], expected_hosts: int | None) -> Iterator[Finding]:
    hosts = max((process.nnodes or 0 for process in processes), default=0)
    if not hosts and crosses_hosts(processes) is False:
        hosts = 1
    if any(process.multi_node_nvlink for process in processes):  # NCCL counts a rack as one node
        whole = len({rank for p in processes for rank in p.ranks}) == max(p.nranks or 0 for p in processes)
        hosts = len({process.host for process in processes if process.host}) if whole else 0
    if expected_hosts and 0 < hosts < expected_hosts:
        yield _TOO_FEW_HOSTS.fail(
            named_hosts(processes),
            f"NCCL joined {count(hosts, 'host')}, not the {expected_hosts} expected",
            "Check the launcher's node count; all hosts need the same MASTER_ADDR and WORLD_SIZE.",
        )
