"""Whether the bandwidth is good: against the user's figure, the line rate, or like operations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from fabricheck.model.findings import Finding, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.measurements import MOE_OPS, Measurement
from fabricheck.model.wording import count, listing
from fabricheck.nccl.algorithms import allows_ring
from fabricheck.nccl.rules.line_rate import (
    LINE_RATE,
    MINIMUM,
    LineRate,
    NoLine,
    judge_figure,
    judge_minimum,
    judge_no_figure,
    large_message_peak,
)
from fabricheck.run.rules.expected import crosses_rdma, line_rate, used_adapters
from fabricheck.run.rules.moe import MOE_BANDWIDTH, judge_moe_speed
from fabricheck.run.rules.transport import transport_of
from fabricheck.suites.evidence import Evidence

_BEHIND_PEERS = declare(
    "bandwidth.behind-peers", ["warn"], "An operation is far slower than others that cross the same links"
)
_UNSTEADY = declare(
    "bandwidth.unsteady", ["warn"], "Under `--duration`, one pass reached less than 70% of the best"
)
_IDLE_ADAPTERS = declare(
    "bandwidth.idle-adapters",
    ["warn"],
    "A host's ranks left compute adapters unused that they could have used",
)

# Operations that cross the same links in the same pattern, and the share of the best that each should reach.
_PEERS = (
    (("all-reduce", "all-gather", "reduce-scatter", "broadcast"), 0.5),
    (("all-to-all", "send-recv"), 0.2),
)
_PEER_BYTES = 64 * 2**20  # smaller messages show latency, which differs between operations
_PEER_SIZE_FACTOR = 4  # a peer with messages larger than this many times ours has an unfair lead
_STEADY_SHARE = 0.7  # passes of a healthy network differ by far less

Peaks = dict[str, list[Measurement]]  # by operation: the large-message peak of each pass, worst first


def judge_bandwidth(evidence: Evidence) -> Iterator[Finding]:
    peaks = _peaks(evidence)
    if not peaks:
        yield from judge_no_figure(evidence.criteria, "Run a benchmark to its end.")
    on_moe = list(judge_moe_speed(evidence, is_the_proof="all-reduce" not in peaks))
    yield from on_moe
    if "all-reduce" in peaks:
        yield from _judge_all_reduce(evidence, peaks)
    else:
        for op, (worst, *_) in peaks.items():
            if op in MOE_OPS and any(finding.id == MOE_BANDWIDTH.id for finding in on_moe):
                yield from judge_minimum(op, worst, evidence.criteria)
            else:
                yield from judge_figure(op, worst, _no_line(evidence, op), evidence.criteria)
    if evidence.on_gpu and evidence.ranks_per_gpu == 1 and len(evidence.layout) > 1:
        yield from _against_peers(peaks)
        yield from _unsteady(peaks)
        yield from _idle_adapters(evidence)


def expected_busbw_gb_s(evidence: Evidence) -> float | None:
    line = _ring_line(evidence)
    return line.expected_gb_s if line else evidence.criteria.min_busbw


def falls_short(evidence: Evidence) -> bool:
    """Whether a benchmark across hosts was slow or stuck in a way that the locator could explain."""
    if len(evidence.rank_hosts) < 2:
        return False
    stuck = any(
        step.kind in ("collectives", "moe")
        and not step.ok
        and all(end.ending in ("peer-error", "stopped") and not end.frozen for end in step.ends)
        for step in evidence.steps
    )
    return stuck or any(
        f.id in (LINE_RATE.id, MINIMUM.id, MOE_BANDWIDTH.id) and f.level in ("warn", "fail")
        for f in judge_bandwidth(evidence)
    )


def _peaks(evidence: Evidence) -> Peaks:
    """Of whole sweeps only: one that was cut short never reached its large messages."""
    sweeps = grouped(((row.op, row.repeat), row) for row in evidence.measurements)
    peaks: Peaks = {}
    for (op, _), sweep in sweeps.items():
        if any(measurement.last for measurement in sweep):
            peaks.setdefault(op, []).append(large_message_peak(sweep))
    return {op: sorted(passes, key=lambda peak: peak.busbw_gb_s) for op, passes in peaks.items()}


def _judge_all_reduce(evidence: Evidence, peaks: Peaks) -> Iterator[Finding]:
    line, criteria, peak = _ring_line(evidence), evidence.criteria, peaks["all-reduce"][0]
    if line and not line.ring_is_known and "all-gather" in peaks:
        # NCCL was free to reduce along a tree, but it has none for gathering.
        yield from judge_minimum("all-reduce", peak, criteria)
        ring, only_the_line = replace(line, ring_is_known=True), replace(criteria, min_busbw=None)
        yield from judge_figure("all-gather", peaks["all-gather"][0], ring, only_the_line)
    else:
        yield from judge_figure("all-reduce", peak, line or _no_line(evidence, "all-reduce"), criteria)


def _ring_line(evidence: Evidence) -> LineRate | None:
    return line_rate(evidence) if _allows_ring(evidence) else None


def _allows_ring(evidence: Evidence) -> bool:
    return all(allows_ring(host.settings) for host in evidence.hosts)


def _idle_adapters(evidence: Evidence) -> Iterator[Finding]:
    """The line rate counts only adapters in use, so the unused ones must not go unnoticed."""
    if not crosses_rdma(evidence) or not evidence.preflight or not all(step.ok for step in evidence.steps):
        return
    ranks_on = Counter(task.host for task in evidence.layout)
    for host, used in used_adapters(evidence).items():
        selected = evidence.preflight.rates_gbit_s(host)
        ranks = ranks_on[host]
        if used and used.keys() <= selected.keys() and len(used) < min(len(selected), ranks):
            yield _IDLE_ADAPTERS.warn(
                host,
                f"its {count(ranks, 'rank')} used {len(used)} of {len(selected)} compute adapters; "
                f"idle: {listing(adapter for adapter in selected if adapter not in used)}",
                "Check NCCL_IB_HCA, and the PCI distance from each GPU in `fabricheck detect`.",
            ).on(host)


def _no_line(evidence: Evidence, op: str) -> NoLine:
    if not evidence.on_gpu or len(evidence.rank_hosts) < 2:
        return NoLine("there is no line rate here, and no --min-busbw was given")
    if op not in ("all-reduce", *MOE_OPS) or not _allows_ring(evidence):
        reason = "only a ring all-reduce is held to the line rate"
    else:
        reason = f"the line rate of {transport_of(evidence) or 'the network'} is not known"
    return NoLine(reason, "State what to expect with --min-busbw.", missed=not evidence.peers_were_compared)


def _against_peers(peaks: Peaks) -> Iterator[Finding]:
    for ops, share in _PEERS:
        alike = [peaks[op][-1] for op in ops if op in peaks and peaks[op][-1].bytes >= _PEER_BYTES]
        for peak in alike:
            best = max(
                (other for other in alike if other.bytes <= _PEER_SIZE_FACTOR * peak.bytes),
                key=lambda m: m.busbw_gb_s,
            )
            if peak.busbw_gb_s < share * best.busbw_gb_s:
                yield _BEHIND_PEERS.warn(
                    peak.op,
                    f"reaches {peak.busbw_gb_s:.1f} GB/s, and {best.op} {best.busbw_gb_s:.1f}",
                    "Look for congestion, and for NCCL_ALGO, NCCL_PROTO or channel settings.",
                )


def _unsteady(peaks: Peaks) -> Iterator[Finding]:
    for op, passes in peaks.items():
        worst, best = passes[0], passes[-1]
        if worst.bytes >= _PEER_BYTES and worst.busbw_gb_s < _STEADY_SHARE * best.busbw_gb_s:
            yield _UNSTEADY.warn(
                op,
                f"fell from {best.busbw_gb_s:.1f} to {worst.busbw_gb_s:.1f} GB/s "
                f"in pass {worst.repeat + 1} of {len(passes)}",
                "Look for a link that flaps in the port counters, or another job on the same switches.",
            )
