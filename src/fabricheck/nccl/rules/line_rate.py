"""The one judge of a bandwidth figure. `check`, `bench` and `explain` only gather what it needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from fabricheck.model.criteria import Criteria
from fabricheck.model.findings import Finding, declare
from fabricheck.model.measurements import Measurement
from fabricheck.model.units import format_size
from fabricheck.model.wording import RUN_LOCATE

LINE_RATE = declare(
    "bandwidth.line-rate",
    ["pass", "warn", "unknown", "fail"],
    "The bus bandwidth across hosts against the summed rate of a node's adapters, or in a run against "
    "PCIe links or the ring within a host if that is narrower. Unknown if the messages were too small to "
    "tell, or the result is more than its algorithm can reach",
)
MINIMUM = declare(
    "bandwidth.minimum", ["pass", "unknown", "fail"], "Large-message bus bandwidth against `--min-busbw`"
)
_UNJUDGED = declare(
    "bandwidth.unjudged",
    ["skip", "unknown"],
    "There was nothing to judge the bandwidth against. Unknown for GPUs on several hosts",
)
_ABOVE_THE_WIRE = declare(
    "benchmark.above-the-wire",
    ["warn"],
    "The bus bandwidth is more than the adapters can carry, so it does not measure them",
)

_RINGS = ("all-reduce", "all-gather", "reduce-scatter", "broadcast", "reduce")
# A ring's bus bandwidth is the rate on each of its links, so only an error of timing can exceed the line.
_RING_MOST_PERCENT = 102
# Adapters' rates are nominal and clocks are coarse, but not by this much.
_KNOWN_RING_IMPOSSIBLE_PERCENT = 110
# A ring sends the data out of each host nearly twice. No algorithm can do with less than once.
_ANY_ALGORITHM_MOST_PERCENT = 200
# A message shows the bandwidth once it takes this long at line rate, and gives each rank this much.
_SATURATING_S = 0.002
_SATURATING_BYTES_PER_RANK = 4 * 2**20
# More than the start-up cost of any healthy ring.
_LATENCY_US, _LATENCY_PER_RANK_US = 1000.0, 25.0


@dataclass(frozen=True)
class Bottleneck:
    """Something on a ring's way that carries less than the adapters. Its figure is no hard limit."""

    name: str
    gb_s: float


@dataclass(frozen=True)
class LineRate:
    rates_gbit_s: tuple[float, ...]  # of the adapters that one node's ranks use
    ranks_per_host: int = 0  # 0: not known
    origin: str = ""  # where the rates come from, if the user may have to correct them
    ring_is_known: bool = False  # the run chose the algorithm itself; a log seldom says which one ran
    bottleneck: Bottleneck | None = None

    @property
    def gb_s(self) -> float:
        return sum(self.rates_gbit_s) / 8

    @property
    def expected_gb_s(self) -> float:
        return self.bottleneck.gb_s if self.bottleneck else self.gb_s

    def __str__(self) -> str:
        terms = [f"{self.rates_gbit_s.count(rate)} x {rate:g}" for rate in sorted(set(self.rates_gbit_s))]
        return f"{' + '.join(terms)} Gb/s = {self.gb_s:g} GB/s"

    def limit(self, peak: Measurement) -> tuple[float, str] | None:
        """The operation's bus bandwidth when the adapters are full, and why, unless that is the line rate."""
        ranks, local = peak.ranks, self.ranks_per_host
        if peak.op in _RINGS:
            return self.gb_s, ""
        if peak.op == "send-recv":
            return self.rates_gbit_s[0] / 8, "one rank of each host sends to the next, through one adapter"
        if peak.op == "all-to-all" and 0 < local < ranks:
            formula = f"{self.gb_s:g} x {ranks - 1} / ({local} x {ranks - local})"
            reason = f"{formula}, since each of a host's ranks sends only its remote parts over them"
            return self.gb_s * (ranks - 1) / (local * (ranks - local)), reason
        return None


@dataclass(frozen=True)
class NoLine:
    """Why there is no line rate to hold a figure to."""

    reason: str
    fix: str = ""
    missed: bool = False  # the run was meant to prove a network, so it cannot pass unjudged


def large_message_peak(sweep: Sequence[Measurement]) -> Measurement:
    """The best of the sizes from a quarter of the largest up. The sweep's average says nothing."""
    largest = max(measurement.bytes for measurement in sweep)
    return max((m for m in sweep if m.bytes * 4 >= largest), key=lambda m: m.busbw_gb_s)


def figure(peak: Measurement) -> str:
    return f"{peak.busbw_gb_s:.4g} GB/s at {format_size(peak.bytes)}"


def level_of_share(share: float, criteria: Criteria) -> Literal["pass", "warn", "fail"]:
    """Of a figure that reaches this share of its line rate, where 1 is all of it."""
    if 100 * share < criteria.fail_below:
        return "fail"
    return "warn" if 100 * share < criteria.warn_below else "pass"


def judge_figure(
    subject: str, peak: Measurement, line: LineRate | NoLine, criteria: Criteria
) -> Iterator[Finding]:
    yield from judge_minimum(subject, peak, criteria)
    if isinstance(line, LineRate):
        yield _against_line(subject, peak, line, criteria)
    elif criteria.min_busbw is None:
        message = f"{figure(peak)} was measured but not judged: {line.reason}"
        yield _UNJUDGED.at("unknown" if line.missed else "skip", subject, message, line.fix)


def judge_minimum(subject: str, peak: Measurement, criteria: Criteria) -> Iterator[Finding]:
    minimum = criteria.min_busbw
    if minimum is None:
        return
    if peak.busbw_gb_s >= minimum:
        yield MINIMUM.ok(subject, f"{figure(peak)} meets --min-busbw {minimum:g}")
    else:
        alone = peak.ranks == 1
        fix = "Run two ranks or more." if alone else RUN_LOCATE
        yield MINIMUM.fail(subject, f"{figure(peak)} is under --min-busbw {minimum:g}", fix)


def judge_no_figure(criteria: Criteria, fix: str) -> Iterator[Finding]:
    if criteria.min_busbw is not None:
        message = f"--min-busbw {criteria.min_busbw:g} was given, but no benchmark has a result"
        yield MINIMUM.unknown("bandwidth", message, fix)


def _against_line(subject: str, peak: Measurement, line: LineRate, criteria: Criteria) -> Finding:
    limit_gb_s, why = line.limit(peak) or (line.gb_s, "")
    share = peak.busbw_gb_s / limit_gb_s
    limit = f"the {limit_gb_s:.1f} GB/s that the adapters allow" if why else "the line rate"
    message = f"{figure(peak)} is {share:.0%} of {limit} ({line})"
    notes = f"\nThe limit: {why}." if why else ""
    notes += f"\n{line.origin}" if line.origin else ""
    if 100 * share >= (_KNOWN_RING_IMPOSSIBLE_PERCENT if line.ring_is_known else _ANY_ALGORITHM_MOST_PERCENT):
        algorithm = "ring" if line.ring_is_known else "algorithm"
        message += f", which no {algorithm} explains: the data took another path, or the rates are wrong"
        fix = "Check NCCL_MNNVL_ENABLE, and the adapters and their rates in `fabricheck detect`."
        return LINE_RATE.unknown(subject, message + notes, fix)
    if 100 * share > _RING_MOST_PERCENT and line.ring_is_known:
        message += ", which is more than a ring can send through them"
        return _ABOVE_THE_WIRE.warn(subject, message + notes, "Check their rates in `fabricheck detect`.")
    if 100 * share > _RING_MOST_PERCENT:
        message += ", so it does not measure the adapters: tree, NVLS and SHARP send less across the network"
        fix = "Rerun with NCCL_ALGO=Ring. If it was a ring, the rate or the adapter count is too low."
        return _ABOVE_THE_WIRE.warn(subject, message + notes, fix)
    if line.bottleneck and not why:
        limit_gb_s, share = line.bottleneck.gb_s, peak.busbw_gb_s / line.bottleneck.gb_s
        message = f"{figure(peak)} is {share:.0%} of the {limit_gb_s:.4g} GB/s of {line.bottleneck.name}, "
        message += f"the narrowest part of its way (the adapters: {line})"
    level = level_of_share(share, criteria)
    if level == "pass":
        return LINE_RATE.ok(subject, message + notes)
    enough = max(limit_gb_s * 1e9 * _SATURATING_S, peak.ranks * _SATURATING_BYTES_PER_RANK)
    if peak.bytes < enough and not _fails_even_without_latency(peak, share, criteria):
        message += ", but messages this small cannot fill the links"
        fix = f"Run the sweep up to {format_size(2 ** int(enough).bit_length())} or more."
        return LINE_RATE.unknown(subject, message + notes, fix)
    fix = f"{RUN_LOCATE} If all are slow, check GPUDirect RDMA and PCIe ACS."
    if level == "fail" and peak.op != "all-reduce" and not line.ring_is_known:
        # Software limits the other operations too often for one of them to condemn a network.
        level, fix = "warn", f"Confirm it with all_reduce_perf and NCCL_ALGO=Ring. {fix}"
    return LINE_RATE.at(level, subject, message + notes, fix)


def _fails_even_without_latency(peak: Measurement, share: float, criteria: Criteria) -> bool:
    transfer_us = peak.time_us - _LATENCY_US - _LATENCY_PER_RANK_US * peak.ranks
    return transfer_us > 0 and level_of_share(share * peak.time_us / transfer_us, criteria) == "fail"
