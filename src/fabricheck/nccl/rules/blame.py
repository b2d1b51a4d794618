"""The host or adapter that a set of like errors has in common."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fabricheck.model.wording import count, listing, natural
from fabricheck.nccl.evidence import NcclProcess, Symptom, is_host_only, is_loopback

TIMEOUTS = ("torch.watchdog-timeout", "gloo.timeout")
# These come from a rank that is itself well, about one that is gone.
_ABOUT_THE_PEER = ("nccl.peer-lost", "gloo.peer-lost", "nccl.connect-refused", "job.node-failure")
# A host stands out by chance unless it is in this many failing pairs, and leads the next by this factor.
_LEAST_PAIRS, _CLEAR_LEAD = 3, 2
# Each group counts its own calls. Its ranks stop within a few of each other, having queued at most some
# hundreds more, so numbers that are further apart are of different groups.
_WIDEST_GAP = {"sequence": 32, "enqueued": 1024}
_DEEPEP_GPUS_PER_HOST = 8  # fixed in its kernels


class Sighted(NamedTuple):
    process: NcclProcess
    symptom: Symptom


class Blame(NamedTuple):
    subject: str
    reason: str = ""


class Addresses:
    """Who is behind the address, name or GID that an error gives for its peer."""

    def __init__(self, processes: Sequence[NcclProcess]) -> None:
        self._hosts: dict[str, set[str]] = {}
        self._adapters: dict[str, str] = {}
        for process in (process for process in processes if process.host):
            for name in (process.host, *process.addresses):
                self._hosts.setdefault(name, set()).add(process.host)
            for error in process.errors:
                if error.adapter and (gid := error.details.get("local_gid")):
                    self._adapters[gid] = error.adapter

    def peer_of(self, one: Sighted) -> str:
        peer = one.symptom.peer.removeprefix("::ffff:").partition("%")[0]
        if is_loopback(peer) or is_host_only(peer):
            return one.process.host
        hosts = self._hosts.get(peer) or self._hosts.get(peer.partition(".")[0], set())
        return next(iter(hosts)) if len(hosts) == 1 else peer

    def adapter(self, gid: str) -> str:
        return self._adapters.get(gid, "")


def blame(alike: list[Sighted], processes: Sequence[NcclProcess], addresses: Addresses) -> Blame:
    kind = alike[0].symptom.kind
    if kind in TIMEOUTS and (found := _straggler(alike, processes)):
        return found
    if kind == "deepep.timeout" and (found := _awaited_by_deepep(alike)):
        return found
    links = [ends for one in alike if (ends := _ends(one, addresses))]
    if kind in _ABOUT_THE_PEER and (found := _silent(alike, processes, addresses)):
        return found
    hosts = sorted({host for ends in links for host in ends}, key=natural)
    if alike[0].process.rank is None and "local_rank" in alike[0].symptom.details:
        return Blame(listing(dict.fromkeys(map(_as_torchrun_names_it, alike)), 3))
    one_writer = len({one.process.label for one in alike}) == 1
    if not hosts or (one_writer and kind.startswith("job.")):
        return Blame(listing(dict.fromkeys(one.symptom.adapter or one.process.label for one in alike), 3))
    common = [host for host in hosts if all(host in ends for ends in links)]
    if len(common) == 2:
        return Blame(
            " and ".join(_part(host, links) for host in common),
            f"Every such error is between {common[0]} and {common[1]}; either end may be at fault.",
        )
    if not common:
        return _most_involved(hosts, links)
    if one_writer and not any(one.process.host for one in alike):
        reason = f"{common[0]} is the peer; the host that logged this may be at fault instead."
        return Blame(common[0], reason)
    part, others = _part(common[0], links), len(hosts) - 1
    if not others:
        return Blame(part)
    return Blame(part, f"Every such error involves {part}, with {count(others, 'other host')}.")


def only_witnesses(kind: str, processes: Sequence[NcclProcess]) -> str:
    """A caution for an error that ranks log about another one, if that one's log may be missing."""
    if kind not in (*TIMEOUTS, "nccl.peer-lost", "gloo.peer-lost"):
        return ""
    logged = {rank for process in processes for rank in process.ranks or [process.rank] if rank is not None}
    world = max(process.nranks or 0 for process in processes)
    caution = "A rank logs this about another, so the fault is probably not its own."
    if len(logged) < world:
        return f"{caution} Only {len(logged):,} of {world:,} ranks are in these logs."
    return caution if not world and len(logged) <= 1 else ""


def rank_labels(ranks: Sequence[int], processes: Sequence[NcclProcess]) -> list[str]:
    """Each rank with its host. Launchers number a host's ranks in a row, so neighbours place a silent one."""
    hosts = {rank: p.host for p in processes for rank in p.ranks or [p.rank] if p.host and rank is not None}
    per_host = max(Counter(hosts.values()).values(), default=1)
    blocks = {rank // per_host: host for rank, host in hosts.items()}
    in_rows = per_host > 1 and all(blocks[rank // per_host] == host for rank, host in hosts.items())

    def label(rank: int) -> str:
        if rank in hosts:
            return f"rank {rank} on {hosts[rank]}"
        between = hosts.get(rank - 1) if hosts.get(rank - 1) == hosts.get(rank + 1) else None
        likely = between or (blocks.get(rank // per_host) if in_rows else None)
        return f"rank {rank} (probably on {likely})" if likely else f"rank {rank}"

    return [label(rank) for rank in ranks]


def _awaited_by_deepep(alike: list[Sighted]) -> Blame | None:
    ranks, nodes = set(), set()
    for details in (one.symptom.details for one in alike):
        if "awaited_rank" in details:
            ranks.add(int(details["awaited_rank"]))
        elif "awaited_gpu" in details:
            ranks.add(int(details["awaited_host"]) * _DEEPEP_GPUS_PER_HOST + int(details["awaited_gpu"]))
        elif "awaited_host" in details:
            nodes.add(int(details["awaited_host"]))
    # The group may be a part of the job, so its numbers need not be the job's.
    if ranks:
        names = listing(sorted(ranks))
        return Blame(f"DeepEP rank {names}", f"Nothing came from rank {names} of DeepEP's group.")
    if nodes:
        names = listing(sorted(nodes))
        return Blame(f"DeepEP node {names}", f"It waited for node (RDMA rank) {names} of DeepEP's group.")
    return None


def _as_torchrun_names_it(one: Sighted) -> str:
    return f"local rank {one.symptom.details.get('local_rank', '?')} of {one.process.label}"


def _ends(one: Sighted, addresses: Addresses) -> dict[str, str]:
    """The hosts at the two ends of a failed connection, each with its adapter where that is known."""
    symptom = one.symptom
    ends = {addresses.peer_of(one): addresses.adapter(symptom.details.get("remote_gid", ""))}
    ends[one.process.host] = symptom.adapter
    ends.pop("", None)
    return ends


def _part(host: str, links: list[dict[str, str]]) -> str:
    adapters = {ends[host] for ends in links if ends.get(host)}
    return f"{host}/{adapters.pop()}" if len(adapters) == 1 else host


def _most_involved(hosts: list[str], links: list[dict[str, str]]) -> Blame:
    pairs = {frozenset(ends) for ends in links if len(ends) == 2}
    if pairs:
        (host, most), (_, next_most) = Counter(host for pair in pairs for host in pair).most_common(2)
        if most >= max(_LEAST_PAIRS, _CLEAR_LEAD * next_most) and most > len(pairs) / 2:
            part = _part(host, links)
            return Blame(part, f"{part} is one end of {most} of the {len(pairs)} failing host pairs.")
    adapters = {adapter for ends in links for adapter in ends.values() if adapter}
    if len(adapters) == 1:
        reason = f"No one host is common to them, but all are on {adapters.pop()}: look at that rail."
    elif not pairs:
        reason = "Each of these hosts logs it: look for an image or a setting that they share."
    else:
        reason = "No one host is common to them: look for a setting or a switch that they share."
    return Blame(listing(hosts, 3), reason)


def _silent(alike: list[Sighted], processes: Sequence[NcclProcess], addresses: Addresses) -> Blame | None:
    """A rank that dies says nothing; those that lose it then fail, and are lost by others in turn."""
    peers = list(dict.fromkeys(addresses.peer_of(one) for one in alike if one.symptom.peer))
    peers = [peer for peer in peers if peer]
    quiet = [
        process for process in processes if process.ranks and process.host in peers and _is_quiet(process)
    ]
    if len(quiet) == 1:
        return Blame(quiet[0].label, f"Others lost {quiet[0].label}, which logged no error of its own.")
    reporters = {one.process.host for one in alike}
    if silent := [peer for peer in peers if peer not in reporters]:
        return Blame(listing(silent, 3), f"Others lost {listing(silent)}, which reported no such error.")
    return None


def _is_quiet(process: NcclProcess) -> bool:
    return all(error.kind.startswith("job.rank-") for error in process.errors)


def _straggler(alike: list[Sighted], processes: Sequence[NcclProcess]) -> Blame | None:
    """The ranks that time out are those that arrived. The fault is with one that did not."""
    waiting = {rank for one in alike for rank in one.process.ranks or [one.process.rank] if rank is not None}
    logged = {rank for process in processes for rank in process.ranks}
    world = max([process.nranks or 0 for process in processes] + [max(waiting, default=-1) + 1])
    absent = [rank for rank in range(world) if rank not in waiting] if world <= 2 * len(waiting) else []
    names = rank_labels(absent, processes)
    silent = Blame(
        listing(names, 3), f"{count(len(waiting), 'rank')} waited; {listing(names)} did not report it."
    )
    if absent and all(rank in logged for rank in absent):
        return silent
    # A rank that shows nowhere may only lack its log, so other evidence comes first.
    return (
        _behind(processes, "sequence", "was at an earlier collective")
        or _odd_call(alike)
        or _behind(processes, "enqueued", "had begun fewer collectives")
        or (silent if absent else None)
    )


def _behind(processes: Sequence[NcclProcess], detail: str, words: str) -> Blame | None:
    numbers = ((p.label, int(e.details.get(detail, -1))) for p in processes for e in p.errors[::-1])
    reached = {label: number for label, number in numbers if number >= 0}  # -1 is of a group never used
    least, most = min(reached.values(), default=0), max(reached.values(), default=0)
    behind = [label for label, number in reached.items() if number == least]
    if not behind or 2 * len(behind) > len(reached) or most - least > _WIDEST_GAP[detail]:
        return None
    return Blame(listing(behind, 3), f"{listing(behind)} {words} ({least}) than the others ({most}).")


def _odd_call(alike: list[Sighted]) -> Blame | None:
    calls: dict[str, list[str]] = {}
    for one in alike:
        if operation := one.symptom.details.get("operation"):
            calls.setdefault(operation, []).append(one.process.label)
    if len(calls) < 2:
        return None
    (odd, few), *_, (usual, _) = sorted(calls.items(), key=lambda item: len(item[1]))
    return Blame(listing(few, 3), f"{listing(few)} called {odd} while others called {usual}.")
