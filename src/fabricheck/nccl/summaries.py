"""torchrun ends with a few lines on each failed rank. Without NCCL's log, only they give its host."""

from __future__ import annotations

import re
from typing import NamedTuple

from fabricheck.nccl.evidence import is_loopback
from fabricheck.nccl.launchers import Origin

SUMMARY = re.compile(
    r" host {6}: (?P<host>[\w.-]+)\s*$| rank {6}: (?P<rank>\d{1,9}) \(local_rank"
    r"| exitcode  : -?\d+ \(pid: (?P<pid>\d{1,9})\)"
)
_IPV4 = re.compile(r"\d+(?:\.\d+){3}")


class _Seat(NamedTuple):
    host: str
    rank: int


class Summaries:
    """In containers all hosts have the same process ids, and a merged log interleaves their summaries."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[str, str], dict[str, str]] = {}  # by source and writer
        # By source and `pid 7` or `rank 3`, and then by writer.
        self._seats: dict[tuple[str, str], dict[str, set[_Seat]]] = {}

    def read(self, match: re.Match[str], source: str, origin: Origin) -> None:
        writer = _writer(origin)
        told = self._unfinished.setdefault((source, writer), {})
        told.update((name, value) for name, value in match.groupdict().items() if value)
        if not match["pid"]:
            return
        del self._unfinished[source, writer]
        if "host" in told and "rank" in told:
            seat = _Seat(_as_nccl_names(told["host"]), int(told["rank"]))
            for name in ("pid", "rank"):
                by_writer = self._seats.setdefault((source, f"{name} {told[name]}"), {})
                by_writer.setdefault(writer, set()).add(seat)

    def completed(self, source: str, origin: Origin) -> Origin:
        """With the host and rank of its process, if exactly one summary fits."""
        writer = _writer(origin)
        for name in (f"pid {origin.pid}", f"rank {origin.rank}"):
            by_writer = self._seats.get((source, name), {})
            seats = by_writer.get(writer) or by_writer.get("", set())
            if len(seats) == 1:
                [(host, rank)] = seats
                return origin._replace(host=origin.host or host, rank=rank)
        return origin


def _writer(origin: Origin) -> str:
    """Which torchrun a line is from, as far as its prefix tells."""
    return origin.task or origin.host


def _as_nccl_names(host: str) -> str:
    """torchrun prints what the resolver makes of the host's name, which may be no name at all."""
    if is_loopback(host) or host.endswith(".arpa"):
        return ""
    return host if _IPV4.fullmatch(host) else host.partition(".")[0]
