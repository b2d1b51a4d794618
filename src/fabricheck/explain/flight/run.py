"""From dumps and RAS answers, with what the logs add, to the ranks behind a hang or a slow job."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fabricheck.explain.flight.files import Found
from fabricheck.explain.flight.model import DEFAULT_GROUP, Dump, Process, RasAnswer
from fabricheck.explain.flight.ras import LARGEST_ANSWER, read_answers
from fabricheck.explain.flight.reader import read_dumps
from fabricheck.explain.flight.rules.hang import judge_hang, snapshots
from fabricheck.explain.flight.rules.job import Blamed, Job, Witnesses
from fabricheck.explain.flight.rules.ras import UNRESPONSIVE, global_ranks, judge_answers
from fabricheck.explain.flight.rules.stragglers import judge_pace
from fabricheck.explain.flight.rules.waits import outdated
from fabricheck.explain.flight.rules.witnesses import absent_by_logs, from_logs, identify
from fabricheck.explain.rules.jobs import STARTED
from fabricheck.formats.text import read_text
from fabricheck.model.errors import InputError
from fabricheck.model.findings import Finding, Level, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.wording import count
from fabricheck.nccl.evidence import NcclProcess
from fabricheck.nccl.rules.blame import TIMEOUTS

_UNREADABLE = declare(
    "dump.unreadable",
    ["skip", "unknown"],
    "A dump or a RAS answer is cut off, damaged or refused. A skip if the culprit is known without it",
)
_INCOMPLETE = declare(
    "dump.incomplete",
    ["skip", "unknown"],
    "Ranks have no dump, or the dumps lack calls. A skip if the culprit is known without them",
)
SOUND = declare("dump.in-step", ["pass"], "Every rank finished the same calls, and none held the others up")

_MOST_LISTED = 3
_NAMELESS = "has no rank in its name, such as trace_7"
RECORD_IT = "Start the job with `fabricheck exec --flight-recorder DIR`, where DIR outlives it."


@dataclass(frozen=True)
class Inquiry:
    findings: tuple[Finding, ...] = ()
    culprits: tuple[int, ...] = ()
    dumps: int = 0  # how many were read
    answers: int = 0

    def before(self, from_logs: Sequence[Finding]) -> list[Finding]:
        """A time-out is logged by those who waited, so its subject gives way to the rank they waited for."""
        cause = next((f for f in self.findings if f.level == "fail"), None)
        echoes = [_echo(f, cause) if cause and f.id in TIMEOUTS else f for f in from_logs]
        # A good start is no news beside a rank that hangs or is slow.
        return [*self.findings, *(f for f in echoes if not (self.culprits and f.id == STARTED.id))]


def _echo(timeout: Finding, cause: Finding) -> Finding:
    headline_and_quote = "\n".join(timeout.message.split("\n")[:2])
    message = f"as a result, {headline_and_quote.removeprefix('first error: ')}"
    return timeout.but(subject=cause.subject, message=message, fix=f"See {cause.id}.")


def inquire(
    found: Found, processes: Sequence[NcclProcess], logged: Sequence[Finding], seen: Witnesses | None = None
) -> Inquiry:
    """`logged` is what the logs alone led to. `seen` is what a visit to the job's nodes showed."""
    if not found.paths:
        return Inquiry(culprits=tuple(absent_by_logs(processes, logged)))
    answers, unreadable = _read_answers(found)
    dumps = read_dumps({found.paths[name]: rank for name, rank in found.dumps.items()})
    dumps = [replace(dump, source=name) for dump, name in zip(dumps, found.dumps, strict=True)]
    nameless = [*found.nameless, *(dump.source for dump in dumps if _is_misnamed(dump))]
    dumps = [dump for dump in dumps if not _is_misnamed(dump)]
    unreadable += [(path, _NAMELESS) for path in nameless]
    unreadable += [(dump.source, dump.problem) for dump in dumps if dump.problem]
    ranks = _ranks_of_processes(answers, processes)
    witnesses = _combined(from_logs(processes), answers, ranks, seen or Witnesses())
    jobs = [Job(own, _sized(witnesses, own)) for own in _split(dumps)]
    blamed = [one for job in jobs for one in _judge(job)]
    if answers:
        blamed = _joined(blamed, list(judge_answers(answers, ranks, witnesses)))
    solved = any(one.culprits for one in blamed)
    findings = [one.finding for one in blamed]
    for path, problem in unreadable[:_MOST_LISTED]:
        more = f" ({count(len(unreadable), 'file')} cannot be used)" if len(unreadable) > _MOST_LISTED else ""
        fix = "Rename it." if problem == _NAMELESS else "Copy it again."
        findings.append(_UNREADABLE.at("skip" if solved else "unknown", path, problem + more, fix))
    culprits = sorted({rank for one in blamed for rank in one.culprits})
    if not any(finding.level == "fail" for finding in findings):
        culprits = culprits or absent_by_logs(processes, logged)
    return Inquiry(tuple(findings), tuple(culprits), len(dumps), len(answers))


def _is_misnamed(dump: Dump) -> bool:
    """The number in its name is beyond the ranks that it lists, so it is a job's id or a date."""
    listed = dump.members.get(DEFAULT_GROUP, "[]")
    return listed != "[]" and dump.rank > listed.count(",")


def _read_answers(found: Found) -> tuple[list[RasAnswer], list[tuple[str, str]]]:
    answers, unreadable = [], []
    for name in found.answers:
        try:
            answers += read_answers(read_text(found.paths[name], limit=LARGEST_ANSWER), name)
        except InputError as error:
            unreadable.append((name, f"cannot be read as an answer of RAS: {error}"))
    return answers, unreadable


def _ranks_of_processes(answers: Sequence[RasAnswer], processes: Sequence[NcclProcess]) -> dict[Process, int]:
    logged = {
        Process(address, process.pid): rank
        for rank, process in identify(processes)
        for address in (process.host, *process.addresses)
        if process.pid is not None
    }
    return {**global_ranks(answers), **logged}


def _combined(
    logged: Witnesses, answers: Sequence[RasAnswer], ranks: dict[Process, int], seen: Witnesses
) -> Witnesses:
    silent = {ranks[process] for answer in answers[-1:] for process in answer.silent if process in ranks}
    named = {**{rank: process.address for process, rank in ranks.items()}, **logged.hosts}
    return Witnesses(
        hosts={**{rank: seen.aliases.get(host, host) for rank, host in named.items()}, **seen.hosts},
        nodes=seen.nodes,
        size=max(logged.size, seen.size),
        waiting=logged.waiting | seen.waiting,
        bereft=logged.bereft,
        gone=seen.gone | silent,
        notes=seen.notes,
        stalled=logged.stalled or seen.stalled,
        moving=seen.moving,
    )


def _sized(witnesses: Witnesses, dumps: Sequence[Dump]) -> Witnesses:
    """The dumps' own word on the job's size beats that of logs, which may be of several jobs."""
    listed = any(dump.members.get(DEFAULT_GROUP, "[]") != "[]" for dump in dumps)
    return replace(witnesses, size=0) if listed else witnesses


def _split(dumps: Sequence[Dump]) -> list[list[Dump]]:
    """One set for each job and back end. Folders are of one job, as hosts' are, until a rank repeats."""
    sets: list[dict[int, Dump]] = []
    for backend in sorted({dump.backend for dump in dumps} - {""}) or [""]:
        own = (dump for dump in dumps if dump.backend in (backend, ""))
        sets.append({})
        for folder in grouped((os.path.dirname(dump.source), dump) for dump in own).values():
            best = {dump.rank: dump for dump in sorted(folder, key=_merit)}
            earlier = sets[-1]
            if any(dump.last_ns != earlier[rank].last_ns for rank, dump in best.items() if rank in earlier):
                sets.append(earlier := {})
            earlier.update({r: max(dump, earlier.get(r, dump), key=_merit) for r, dump in best.items()})
    return [list(ranks.values()) for ranks in sets if ranks]


def _merit(dump: Dump) -> tuple[bool, int, bool]:
    """Of one rank's dumps: the newest that is whole, and a pickle before JSON, which has no stacks."""
    return not dump.problem, dump.last_ns, bool(dump.last and dump.last.code)


def _judge(job: Job) -> Iterator[Blamed]:
    if not job.dumps:
        return
    if not any(dump.lanes or dump.channels for dump in job.dumps.values()):
        message = "hold no call: the recorder was off, or the job stopped before its first collective"
        yield Blamed(_INCOMPLETE.unknown(count(len(job.dumps), "dump"), message, RECORD_IT))
        return
    blamed = [] if job.witnesses.moving else judge_hang(job)
    if not any(one.finding.level == "fail" for one in blamed):
        blamed += judge_pace(job)
    yield from blamed
    culprits = {rank for one in blamed for rank in one.culprits}
    if lacking := [rank for rank in job.missing if rank not in culprits]:
        message = f"left no usable dump; the job has {count(job.size, 'rank')}"
        fix = "Each host writes only its own ranks' dumps: collect them all."
        level: Level = "skip" if culprits or job.witnesses.moving else "unknown"
        yield Blamed(_INCOMPLETE.at(level, job.witnesses.labels(lacking), message, fix))
    elif job.size == 1:
        yield Blamed(_INCOMPLETE.unknown("1 dump", "has no other to be compared with", RECORD_IT))
    elif not blamed and any(dump.hides_transfers for dump in job.dumps.values()):
        message = "made the same collectives, but gloo does not record who waits in their send-recv calls"
        yield Blamed(_INCOMPLETE.unknown(count(job.size, "rank"), message, "Use --job while the job runs."))
    elif all(one.finding.level == "skip" for one in blamed):
        message = "made the same calls, and none is left waiting" + ("" if blamed else " or sets the pace")
        old = set() if job.witnesses.moving else outdated(job)
        yield snapshots(job, old) if old else Blamed(SOUND.ok(count(job.size, "rank"), message))


def _joined(by_dumps: list[Blamed], by_ras: list[Blamed]) -> list[Blamed]:
    """Dumps say more, so once they show a hang RAS adds only ranks that it knows to be dead."""
    if not any(one.finding.level == "fail" for one in by_dumps):
        return [*by_dumps, *by_ras]
    named = {rank for one in by_dumps for rank in one.culprits}
    news = [one for one in by_ras if one.finding.id == UNRESPONSIVE.id and not named >= set(one.culprits)]
    return [*by_dumps, *news]
