"""From the waits to the ranks that nobody else is holding up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from fabricheck.explain.flight.rules.job import Blamed, Job
from fabricheck.explain.flight.rules.mismatch import find_mismatches
from fabricheck.explain.flight.rules.waits import Wait, circles, find_waits, outdated
from fabricheck.formats.hostlist import compress
from fabricheck.model.findings import FindingKind, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.wording import count, listing

NEVER_CAME = declare(
    "hang.never-came",
    ["unknown", "fail"],
    "Others wait for a rank that is in no call itself. Unknown if one look cannot show that it lasts",
)
OTHER_CALL = declare(
    "hang.other-call", ["fail"], "A rank called another operation, size or group than its peers"
)
_NO_DUMP = declare(
    "hang.no-dump",
    ["unknown", "fail"],
    "Others wait for a rank that left no dump. Unknown if too many dumps are missing to tell",
)
_GPU_STUCK = declare("hang.gpu-stuck", ["fail"], "A rank queued the call, and its GPU never began it")
ALL_ENTERED = declare(
    "hang.all-entered",
    ["unknown", "fail"],
    "Every rank entered the call and it did not finish, which points at the network or a GPU",
)
_SNAPSHOTS = declare(
    "hang.outdated-dumps", ["unknown"], "The dumps were written at different moments of a job that advanced"
)

LOOK_THERE = (
    "Read that rank's log, and take its stack with `py-spy dump --pid PID`: "
    "usual causes are a data loader, storage, a lock, and a branch that only some ranks take."
)
SAME_CALLS = (
    "Make every rank issue the same calls in the same order; TORCH_DISTRIBUTED_DEBUG=DETAIL checks it."
)
FIND_THE_DEAD = "Read the end of its log and `dmesg` on its host for a kill, a crash or a GPU fault."
_DUMP_AGAIN = "Collect the dumps of all ranks, from all hosts, and from the same attempt."
_MOST_OUTDATED = 0.25  # of the dumps. A few may be left from an earlier attempt; more mean that the job ran


def judge_hang(job: Job) -> list[Blamed]:
    # A rank that called something else can finish what the others never entered.
    old = set() if find_mismatches(job, ()) else outdated(job)
    waits = find_waits(job, old)
    if old and not job.witnesses.stalled and len(old) >= _MOST_OUTDATED * len(job.dumps):
        return [snapshots(job, old)] if waits else []
    mismatches = find_mismatches(job, waits)
    blamed = [_blame(job, OTHER_CALL, one.odd, one.story, SAME_CALLS) for one in mismatches]
    spoilt = {mismatch.group for mismatch in mismatches}
    # Once calls are mismatched, a rank may run on, finish or fail, and its absence means nothing.
    excused = {rank for group in spoilt for rank in group.members}
    held_up = {rank for wait in waits for rank in wait.ranks}
    waits = [wait for wait in waits if wait.group not in spoilt]
    blamed += _never_came(job, waits, held_up, excused)
    blamed += _deadlocks(job, waits)
    named = {rank for one in blamed for rank in one.culprits}
    blamed += _silent(job, waits, named, old)
    blamed += _stalls(job, waits, held_up)
    return blamed


def locate_command(hosts: Sequence[str]) -> str:
    return f"`fabricheck locate --nodes '{compress(hosts)}'`" if len(hosts) > 1 else "`fabricheck locate`"


def _blame(job: Job, kind: FindingKind, ranks: Sequence[int], story: str, fix: str, *more: str) -> Blamed:
    lines = [story, *more, *_whereabouts(job, ranks)]
    finding = kind.fail(job.witnesses.labels(ranks), "\n".join(filter(None, lines)), fix)
    return Blamed(finding.on(*job.witnesses.hosts_of(ranks)), ranks)


def _whereabouts(job: Job, ranks: Sequence[int]) -> Iterator[str]:
    for rank in ranks[:2]:
        dump = job.dumps.get(rank)
        call = dump and (dump.waiting or dump.last)
        if dump and call:
            place = f" at {call.code}" if call.code else ""
            verb = "stands in" if dump.waiting else "last called"
            yield f"{dump.source}: rank {rank} {verb} {call.what or 'a collective'}{place}."
        if rank in job.damaged:
            yield f"{job.damaged[rank].source} {job.damaged[rank].problem}."
        yield job.witnesses.notes.get(rank, "")


def _waiters(waits: Sequence[Wait]) -> str:
    wait = max(waits, key=lambda wait: len(wait.ranks))
    who = f"rank {wait.ranks[0]} waits" if len(wait.ranks) == 1 else f"{len(wait.ranks):,} ranks wait"
    return f"{who} in {wait}" + (f" at {wait.call.code}" if wait.call.code else "")


def _never_came(job: Job, waits: Sequence[Wait], held_up: set[int], excused: set[int]) -> Iterator[Blamed]:
    awaited = grouped((rank, wait) for wait in waits for rank in wait.absent - held_up - excused)
    # gloo records no send-recv, so a rank that waits in one looks idle.
    idle = _narrowed(
        list(awaited), awaited.keys() - job.witnesses.waiting, awaited.keys() - job.witnesses.bereft
    )
    for wait, ranks in grouped((awaited[rank][0], rank) for rank in sorted(idle)).items():
        further = len(held_up) - len(wait.ranks)
        hidden = len(ranks) > 1 and any(job.dumps[rank].hides_transfers for rank in ranks)
        yield _blame(
            job,
            NEVER_CAME,
            ranks,
            f"never came: {_waiters([wait])}",
            LOOK_THERE,
            f"Other calls hold up {count(further, 'more rank')}." if further else "",
            "gloo records no send-recv, so some of these may be waiting for the others." if hidden else "",
        )


def _deadlocks(job: Job, waits: list[Wait]) -> Iterator[Blamed]:
    for circle in circles(waits):
        doubts = {wait: _doubt(job, wait) for wait in circle}
        odd = [wait for wait in circle if doubts[wait] == max(doubts.values())]
        rest = [wait for wait in circle if wait not in odd] or odd[1:]
        ranks = sorted(rank for wait in odd for rank in wait.ranks)
        story = f"is in a deadlock: {_waiters(odd[:1])}, while {_waiters(rest)}"
        yield _blame(job, OTHER_CALL, ranks, story, SAME_CALLS)


def _doubt(job: Job, wait: Wait) -> tuple[bool, bool, int]:
    """In a circle, the fault is likeliest with those who broke their habit, and then with the fewest."""
    broke_habit = all(job.dumps[rank].out_of_turn for rank in wait.ranks)
    return broke_habit, len(wait.absent) > len(wait.ranks), -len(wait.ranks)


def _silent(job: Job, waits: Sequence[Wait], named: set[int], old: set[int]) -> Iterator[Blamed]:
    """A dump may be missing for dull reasons, so a rank is blamed for it only if nothing else explains."""
    gone = job.witnesses.gone
    awaited = grouped(
        (rank, wait) for wait in waits for rank in (wait.silent & gone if wait.absent else wait.silent)
    )
    if not awaited:
        return
    held_up = _maybe_held_up(job, waits, named) - gone
    suspects = sorted(rank for rank in awaited if rank not in held_up)
    # A rank that wrote its dump to the end was alive, whatever has become of the file since.
    unread = {rank for rank, dump in job.damaged.items() if not dump.cut} - gone
    silent = set(suspects)
    suspects = _narrowed(
        suspects, gone, silent - job.witnesses.waiting, silent - {*job.damaged}, silent - unread
    )
    if not suspects or (named and len(suspects) > len(job.dumps)):
        return
    waiters = _waiters(awaited[suspects[0]])
    if old.issuperset(suspects) and not job.witnesses.stalled:
        yield snapshots(job, old)
    elif len(suspects) > len(job.dumps) or unread.union(job.witnesses.waiting).issuperset(suspects):
        message = f"{waiters}. For whom is unknown without the dumps of {job.witnesses.labels(suspects)}"
        yield Blamed(_NO_DUMP.unknown(count(len(suspects), "rank"), message, _DUMP_AGAIN))
    else:
        story = f"left no usable dump, which points at a dead or frozen process: {waiters}"
        doubt = "" if gone.issuperset(suspects) else " If its dump was only left out, add it."
        yield _blame(job, _NO_DUMP, suspects, story, FIND_THE_DEAD + doubt)


def _narrowed(ranks: list[int], *likelier: Iterable[int]) -> list[int]:
    for some in map(set, likelier):
        ranks = [rank for rank in ranks if rank in some] or ranks
    return ranks


def _maybe_held_up(job: Job, waits: Sequence[Wait], named: set[int]) -> set[int]:
    """Ranks with no dump that share a group with a culprit, where all other members wait."""
    standing = {rank: wait.group for wait in waits for rank in wait.ranks}
    ranks: set[int] = set()
    for group in job.groups:
        rest = (dump.rank for dump in job.dumps_in(group) if dump.rank not in named)
        if named.intersection(group.members) and all(standing.get(rank) is group for rank in rest):
            ranks.update(group.members if group.listed else job.missing if job.may_lack_dumps(group) else ())
    for dump in (job.dumps[rank] for rank in named if rank in job.dumps):
        for transfer in dump.channels:
            ranks.update(job.group(dump, transfer.group).members[transfer.peer : transfer.peer + 1])
    return ranks


def snapshots(job: Job, old: set[int]) -> Blamed:
    message = f"end before calls that other ranks finished with them: {job.witnesses.labels(old)}"
    fix = "If the job hangs now, dump all ranks again. Remove dumps that an earlier attempt left."
    return Blamed(_SNAPSHOTS.unknown(count(len(old), "dump"), message, fix))


def _stalls(job: Job, waits: Sequence[Wait], held_up: set[int]) -> Iterator[Blamed]:
    open_ends = {rank for wait in waits if wait.absent or wait.silent for rank in wait.ranks}
    stalled = [wait for wait in waits if not (wait.absent or wait.silent or wait.partners & open_ends)]
    in_network = []
    for wait in stalled:
        involved = [job.dumps[rank] for rank in sorted({*wait.ranks, *wait.partners} & held_up)]
        begun = {dump.rank for dump in involved if dump.waiting and dump.waiting.started}
        queued = [rank for rank in wait.ranks if rank not in begun and not job.dumps[rank].cut]
        if begun and queued:
            story = f"queued the call, but its GPU is stuck in earlier work: {_waiters([wait])}"
            yield _blame(job, _GPU_STUCK, queued, story, "Look for Xid errors in `dmesg` on that host.")
        elif not begun or not wait.call.transfers or begun >= wait.partners & held_up:
            in_network.append(wait)
    if in_network:
        yield _all_entered(job, in_network, others_wait=bool(open_ends))


def _all_entered(job: Job, waits: Sequence[Wait], *, others_wait: bool) -> Blamed:
    stuck = sorted({rank for wait in waits for rank in wait.ranks})
    involved = {rank for w in waits for rank in (w.partners if w.call.transfers else w.group.members)}
    hosts = job.witnesses.hosts_of(involved.union(stuck)) or job.witnesses.nodes
    lines = [f"all ranks entered, and the call did not finish: {_waiters(waits)}"]
    if len(involved) > len(stuck):
        lines.append(f"It finished on the others, but not on {job.witnesses.labels(stuck)}.")
    if not any(dump.members.get(waits[0].group.name) for dump in job.dumps.values()):
        lines.append(f"The dumps do not give the job's size: a rank above {job.size - 1} would not show.")
    fix = f"Test the network with {locate_command(hosts)}, and look for Xid errors in `dmesg`."
    subject = listing(hosts, 4) or f"ranks {listing(sorted(involved.union(stuck)), 4)}"
    # A call that some have finished, and that nobody waits behind, may just have been ending.
    is_sure = job.witnesses.stalled or others_wait or involved.issubset(stuck)
    return Blamed(ALL_ENTERED.at("fail" if is_sure else "unknown", subject, "\n".join(lines), fix))
