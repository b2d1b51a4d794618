"""One benchmark result: an operation at one size, over all ranks."""

from __future__ import annotations

from dataclasses import dataclass

COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast", "send-recv")


@dataclass(frozen=True)
class Measurement:
    op: str  # one of COLLECTIVES, moe-dispatch or moe-combine
    ranks: int
    bytes: int
    time_us: float  # of the slowest rank
    algbw_gb_s: float
    busbw_gb_s: float
    spread_us: float = 0.0  # standard deviation of that rank's samples
    rank_times_us: tuple[float, ...] = ()
    method: str = ""  # how it was timed
    verified: bool = False  # the data was checked
    wrong_ranks: tuple[int, ...] = ()  # those that held wrong data
    repeat: int = 0  # counts the passes under --duration
