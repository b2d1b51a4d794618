"""Whose turn it is."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from fabricheck.model.scheduling import MARK
from fabricheck.model.wording import natural
from fabricheck.patrol.memory import Record, Records

Reasons = Mapping[str, str | None]  # why each node is out of service; None if it is in

MOST_RELAPSES = 2
RELAPSE_WITHIN_DAYS = 7
FEWEST_PEERS = 2  # with fewer, a slow pair does not tell which end is at fault
# Hosts are judged against each other, so sound ones must stay the great majority of a test.
_PEERS_FOR_A_DOUBTFUL_HOST = 4
_CLOCKS_DIFFER_S = 3600  # rounds may run on any node


@dataclass(frozen=True)
class Batch:
    serving: tuple[str, ...]
    retests: tuple[str, ...]

    @property
    def hosts(self) -> tuple[str, ...]:
        """The first leads the run, so those that are out come last."""
        return (*self.serving, *self.retests)


def is_ours(reason: str | None) -> bool:
    return (reason or "").startswith(MARK)


def up_to_date(records: Records, reasons: Reasons, now: int) -> Records:
    """Hosts are also taken out by `check` and by health checks, returned by hand, and retired."""
    return {host: _seen(records.get(host, Record()), reason, now) for host, reason in reasons.items()}


def _seen(record: Record, reason: str | None, now: int) -> Record:
    # A time from a clock that was ahead would cost the host its turns.
    record = replace(record, tested=record.tested if record.tested <= now + _CLOCKS_DIFFER_S else 0)
    if is_ours(reason) and not record.out:
        is_relapse = abs(now - record.returned) < RELAPSE_WITHIN_DAYS * 86400
        relapses = record.relapses + 1 if is_relapse else 0
        return replace(record, out=True, suspect=False, passes=0, relapses=relapses)
    if reason is None and record.out:  # whoever returned it has given it a fresh start
        return Record()
    return record if is_ours(reason) else replace(record, passes=0)


def choose(
    testable: Collection[str],
    reasons: Reasons,
    records: Records,
    watcher_faults: Collection[str],
    *,
    size: int,
    retests: bool,
) -> Batch:
    """Hosts that are out, then suspects, then the longest untested."""
    by_turn = sorted((h for h in testable if h in records), key=lambda h: (records[h].tested, natural(h)))
    serving = [host for host in by_turn if reasons[host] is None]
    out = [
        host
        for host in by_turn
        if retests
        and is_ours(reasons[host])
        and records[host].relapses < MOST_RELAPSES
        and host not in watcher_faults
    ]
    if len(serving) < FEWEST_PEERS:  # a line rate can still prove them
        return Batch(tuple(serving), tuple(out[: size - len(serving)]))
    room = max(min(size, len(serving) + len(out)) // (_PEERS_FOR_A_DOUBTFUL_HOST + 1), 1)
    out = out[:room]
    suspects = [host for host in serving if records[host].suspect or host in watcher_faults][:room]
    others = [host for host in serving if host not in suspects]
    return Batch((*others[: size - len(out) - len(suspects)], *suspects), tuple(out))


def second_opinion(suspects: Sequence[str], passed: Sequence[str], others: Sequence[str]) -> list[str]:
    """The suspects, after peers that have just passed, or at least did not fail."""
    peers = [*passed, *others][: _PEERS_FOR_A_DOUBTFUL_HOST * len(suspects)]
    return [*peers, *suspects] if peers else []
