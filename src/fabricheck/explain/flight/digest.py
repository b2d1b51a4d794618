"""From the plain data of a dump to the little that is kept of it."""

from __future__ import annotations

import sys
from array import array
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

from fabricheck.explain.flight import entries as read
from fabricheck.explain.flight.entries import Entry
from fabricheck.explain.flight.model import DEFAULT_GROUP, Call, Channel, Dump, Lane, Transfer
from fabricheck.explain.flight.rules.clocks import WATCHDOG_NS

_COMPARED = 32  # calls on each side of where a rank stands, which are compared with its peers'
_NEXT = "next_created_ns"  # our own addition to an entry
_LONGEST_MEMBERS = 2**23


class _Launch(NamedTuple):
    """One kernel. A batch is recorded as its parts, whose state never changes, and then as a whole."""

    entry: Entry
    transfers: list[Entry]


def digest(data: Any, rank: int, source: str, *, whole: bool) -> Dump:
    """Raises LookupError, TypeError and the like for data of another shape."""
    data = {"entries": data, "version": ""} if isinstance(data, list) else data  # PyTorch 2.2
    if not data.keys() & {"entries", "pg_config", "pg_status"}:
        raise KeyError("entries")
    entries: list[Entry] = data.get("entries") or []
    entries = entries if whole else [entry for entry in entries if "retired" in entry]
    dump = Dump(rank, source, cut=not whole)
    for name, config in (data.get("pg_config") or {}).items():
        ranks = config["ranks"] if isinstance(config, dict) else config
        printed = ranks if isinstance(ranks, str) else str(list(map(int, ranks)))
        dump.members[read.text(name)] = printed[:_LONGEST_MEMBERS]
    if entries:
        _read_entries(dump, entries)
    if not whole or not entries:
        _read_status(dump, data.get("pg_status") or {}, entries)
    return dump


def _read_entries(dump: Dump, entries: list[Entry]) -> None:
    dump.backend = read.word(entries[0].get("profiling_name", "nccl:")).partition(":")[0]
    dump.wrapped = bool(entries[0].get("record_id", 1))
    dump.first_ns, dump.last_ns = (int(entries[end]["time_created_ns"]) for end in (0, -1))
    if not entries[0].get("time_discovered_completed_ns"):
        for entry, following in pairwise(entries):
            entry[_NEXT] = following["time_created_ns"]
    waiting: list[_Launch] = []
    last: list[_Launch] = []
    transfers: list[Entry] = []
    for group, own in _by_group(entries).items():
        dump.titles[group] = read.text((own[0].get("process_group") or ["", ""])[1])
        collectives, batches = _sort_out(own)
        if collectives:
            lane, unfinished = _lane(collectives, beside_transfers=bool(batches))
            dump.lanes[group] = lane
            waiting += [_Launch(entry, []) for entry in unfinished[:1]]
            last.append(_Launch(collectives[-1], []))
        _count_transfers(dump, group, batches)
        waiting += [batch for batch in batches if not read.is_finished(batch.entry)]
        last += batches[-1:]
        transfers += [batch.entry for batch in batches]
        if dump.backend == "gloo" and own[-1].get("op_id", 0) > read.number_of(own[-1]):
            dump.hides_transfers = True
    dump.transfer_wait_ns = _time_spent_in(transfers)
    dump.last = _call(max(last, key=_created))
    if waiting:
        oldest = _blocking(waiting, entries)
        dump.waiting = _call(oldest)
        dump.out_of_turn = _is_out_of_turn((oldest.transfers or [oldest.entry])[0], entries)


def _by_group(entries: list[Entry]) -> dict[str, list[Entry]]:
    groups: dict[Any, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry["pg_id"] if "pg_id" in entry else read.group_of(entry), []).append(entry)
    named: dict[str, list[Entry]] = {}
    for own in groups.values():
        # One number is one group, unless the dump was put together by a program.
        if read.group_of(own[0]) == read.group_of(own[-1]):
            named[read.group_of(own[0])] = own
        else:
            for entry in own:
                named.setdefault(read.group_of(entry), []).append(entry)
    return named


def _sort_out(entries: list[Entry]) -> tuple[list[Entry], list[_Launch]]:
    """A group's collectives, one entry for each, and its send-recv calls."""
    names = {entry.get("profiling_name", "") for entry in entries}
    if not any("coalesced" in read.word(name) or " " in name for name in names):
        return entries, []
    collectives: list[Entry] = []
    batches: list[_Launch] = []
    for previous, entry in pairwise([{}, *entries]):
        operation = read.operation_of(entry)
        if read.direction_of(operation):
            batches.append(_Launch(entry, [entry]))
        elif operation == "coalesced" and read.direction_of(read.operation_of(previous)):
            batches.append(_Launch(entry, _take_parts(batches)))
        elif collectives and read.number_of(collectives[-1]) == read.number_of(entry):
            collectives[-1] = entry
        elif not entry.get("is_p2p") and (operation != "coalesced" or previous):
            collectives.append(entry)
    return collectives, batches


def _take_parts(batches: list[_Launch]) -> list[Entry]:
    """The last send-recv calls, as far back as they share their numbers."""
    parts = [batches.pop().entry]
    while batches and batches[-1].transfers[0] is batches[-1].entry:
        part = batches[-1].entry
        if any(part.get(key) != parts[0].get(key) for key in ("p2p_seq_id", "collective_seq_id", "seq_id")):
            break
        parts.append(batches.pop().entry)
    return parts[::-1]


def _lane(entries: list[Entry], *, beside_transfers: bool) -> tuple[Lane, list[Entry]]:
    """Also the unfinished calls. A group's collectives finish in order, whatever older entries say."""
    done = len(entries)
    while done and not read.is_finished(entries[done - 1]):
        done -= 1
    key = "collective_seq_id" if "collective_seq_id" in entries[0] else "seq_id"
    numbers = array("q", map(itemgetter(key), entries))
    completed = [entry.get("time_discovered_completed_ns") for entry in entries[:done]]
    timed = done and entries[0].get("duration_ms") is not None
    near = entries[max(0, done - _COMPARED) : done + _COMPARED]
    lane = Lane(
        numbers=numbers,
        created_ns=array("q", map(itemgetter("time_created_ns"), entries)),
        completed_ns=array("q", completed if all(completed) else []),  # type: ignore[arg-type]
        left_ns=array("q", [] if all(completed) else [e[_NEXT] for e in entries if _NEXT in e]),
        gpu_ns=array("q", _gpu_times(entries) if timed else []),
        calls={read.number_of(entry): sys.intern(read.what_of(entry)) for entry in near},
        entered=numbers[-1],
        finished=numbers[done - 1] if done else numbers[0] - 1,
        timeout_ms=int(entries[-1].get("timeout_ms") or 0),
        comparable=not beside_transfers or numbers[-1] - numbers[0] == len(numbers) - 1 > 0,
    )
    return lane, entries[done:]


def _gpu_times(entries: list[Entry]) -> list[int]:
    times = [entry.get("duration_ms") for entry in entries]
    known = times[: times.index(None)] if None in times else times
    return [int(float(time or 0) * 1e6) for time in known]


def _count_transfers(dump: Dump, group: str, batches: list[_Launch]) -> None:
    for batch in batches:
        finished = read.is_finished(batch.entry)
        for part in batch.transfers:
            transfer = _transfer(group, part)
            channel = dump.channels.get(transfer) or dump.channels.setdefault(transfer, Channel())
            channel.posted += 1
            if finished:
                channel.done += 1
                channel.last_number = int(part.get("p2p_seq_id", -1))
                channel.last_created_ns = int(part["time_created_ns"])
                channel.last_completed_ns = int(batch.entry.get("time_discovered_completed_ns") or 0)


def _transfer(group: str, entry: Entry) -> Transfer:
    sends, peer = read.direction_of(read.operation_of(entry)) or (False, -1)
    return Transfer(group, sends, peer)


def _time_spent_in(entries: list[Entry]) -> int:
    """Waits that are too long to be the watchdog's own delay. Those that overlap count once."""
    total = reached = 0
    spans = ((int(e["time_created_ns"]), int(e.get("time_discovered_completed_ns") or 0)) for e in entries)
    for start, seen in sorted(spans):
        if seen - start > WATCHDOG_NS:
            end = seen - WATCHDOG_NS // 2
            total += max(0, end - max(start, reached))
            reached = max(reached, end)
    return total


def _created(launch: _Launch) -> int:
    return int(launch.entry["time_created_ns"])


def _blocking(waiting: list[_Launch], entries: list[Entry]) -> _Launch:
    """The oldest, but not a receive that was posted in advance and that later calls have overtaken."""
    finished = next((int(e["time_created_ns"]) for e in reversed(entries) if read.is_finished(e)), 0)
    current = [launch for launch in waiting if not launch.transfers or _created(launch) >= finished]
    return min(current or waiting, key=_created)


def _call(launch: _Launch) -> Call:
    entry, group = launch.entry, read.group_of(launch.entry)
    transfers = {_transfer(group, part): read.amount_of(part) for part in launch.transfers}
    return Call(
        group=group,
        number=int(entry.get("p2p_seq_id", 0)) if transfers else read.number_of(entry),
        what="send-recv" if transfers else read.what_of(entry),
        transfers=transfers,
        started=read.state_of(entry) == "started",
        code=read.code_of(entry),
    )


def _is_out_of_turn(call: Entry, entries: list[Entry]) -> bool:
    place = next(index for index in reversed(range(len(entries))) if entries[index] is call)
    recent = entries[max(0, place - 8 * _COMPARED) : place + 1]
    steps = [(read.group_of(entry), read.operation_of(entry)) for entry in recent]
    followers = [steps[index + 1] for index in range(len(steps) - 2) if steps[index] == steps[-2]]
    return bool(followers) and steps[-1] not in followers


def _read_status(dump: Dump, statuses: dict[Any, Any], entries: list[Entry]) -> None:
    """The counters of each group come before the entries in a pickle, and so survive its loss of them."""
    groups = {read.text(entry.get("pg_id", "")): read.group_of(entry) for entry in entries}
    if len(statuses) == 1 and len(dump.members) == 1 and not groups:
        groups = {read.text(next(iter(statuses))): next(iter(dump.members)) or DEFAULT_GROUP}
    counters = {groups.get(read.text(own_id), ""): status for own_id, status in statuses.items()}
    if not counters or "" in counters or dump.channels or dump.hides_transfers:
        dump.problem = "is cut off before it says where the rank stands" if dump.cut else ""
        return
    dump.waiting = dump.last = None
    for group, status in counters.items():
        entered, finished = (int(status[f"last_{stage}_collective"]) for stage in ("enqueued", "completed"))
        lane = dump.lanes.get(group) or Lane(
            array("q"), array("q"), array("q"), array("q"), array("q"), {}, 0, 0
        )
        dump.lanes[group] = replace(lane, entered=entered, finished=max(finished, 0))
        if entered > max(finished, 0) and not dump.waiting:
            dump.waiting = Call(group, max(finished, 0) + 1, "")
