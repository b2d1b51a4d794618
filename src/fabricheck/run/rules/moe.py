"""The MoE benchmark's speed across hosts.

Its own messages are too small to fill a link. So a dense all-to-all of the same run is held to the links,
and dispatch and combine are held to that.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fabricheck.model.findings import Finding, declare
from fabricheck.model.measurements import MOE_OPS, Measurement, bus_factor
from fabricheck.model.units import format_size
from fabricheck.nccl.rules.line_rate import LineRate, level_of_share
from fabricheck.run.rules.expected import line_rate
from fabricheck.suites.evidence import Evidence

MOE_BANDWIDTH = declare(
    "moe.bandwidth",
    ["pass", "warn", "unknown", "fail"],
    "In a run without an all-reduce: the MoE benchmark's reference all-to-all against what the links allow. "
    "Unknown if it is faster than they are",
)
_BEHIND_REFERENCE = declare(
    "moe.behind-reference",
    ["warn"],
    "Dispatch or combine takes longer than a dense all-to-all of several times its bytes",
)

# The dense all-to-all that pplx-kernels publishes reaches 75% to 91% of eight 400 Gb/s adapters' limit.
_ATTAINABLE_SHARE = 0.85
_IMPOSSIBLE_SHARE = 1.25  # of the adapters' limit: rates are nominal, but not by this much
_FILLING_BYTES = 64 * 2**20  # a smaller reference shows latency
# An exchange is behind if a reference of this many times its bytes is quicker. pplx-kernels times its routing
# and packing too, and is built for latency: its published times match references 6 times as large.
_OWN_FACTOR, _PPLX_FACTOR = 4, 16


def judge_moe_speed(evidence: Evidence, *, is_the_proof: bool) -> Iterator[Finding]:
    """`is_the_proof`: nothing else in the run is held to the links."""
    measured = [row for row in evidence.measurements if row.op in MOE_OPS]
    reference = _reference(evidence)
    if not any(row.last for row in measured) or not reference:
        return
    if not (line := line_rate(evidence, of_a_ring=False)):
        return
    if is_the_proof and reference[-1].ranks > line.ranks_per_host:
        yield _against_links(evidence, reference[-1], line)
    for op in MOE_OPS:
        if rows := [row for row in measured if row.op == op]:
            yield from _against_reference(max(rows, key=lambda row: (row.bytes, row.time_us)), reference)


def _reference(evidence: Evidence) -> list[Measurement]:
    """Its large sizes, ending with the largest, and that with its slowest pass."""
    of_pplx = (row for log in evidence.engine_logs for row in log.baseline)
    of_the_sweep = (row for row in evidence.measurements if row.op == "all-to-all")
    rows = list(of_pplx) or list(evidence.reference) or list(of_the_sweep)
    large = (row for row in rows if row.bytes >= _FILLING_BYTES and row.time_us > 0)
    return sorted(large, key=lambda row: (row.bytes, row.time_us))


def _against_links(evidence: Evidence, dense: Measurement, line: LineRate) -> Finding:
    ranks, local = dense.ranks, line.ranks_per_host
    busbw = dense.bytes * bus_factor("all-to-all", ranks) / dense.time_us / 1e3
    per_rank = (ranks - 1) / (local * (ranks - local))  # only a rank's remote parts use the host's way out
    expected = line.expected_gb_s * per_rank * _ATTAINABLE_SHARE
    message = (
        f"the reference all-to-all reaches {busbw:.4g} GB/s at {format_size(dense.bytes)}, which is "
        f"{busbw / expected:.0%} of the {expected:.4g} GB/s to expect of these links ({line})"
    )
    if busbw > line.gb_s * per_rank * _IMPOSSIBLE_SHARE:
        fix = "Check NCCL_MNNVL_ENABLE, and the adapters and their rates in `fabricheck detect`."
        return MOE_BANDWIDTH.unknown("moe", f"{message}, so the data took another path", fix)
    level = level_of_share(busbw / expected, evidence.criteria)
    fix = "Run `fabricheck locate` to find the slow part; if none is, look for congestion between the rails."
    return MOE_BANDWIDTH.at(level, "moe", message, "" if level == "pass" else fix)


def _against_reference(row: Measurement, reference: Sequence[Measurement]) -> Iterator[Finding]:
    own = row.moe if row.moe and row.moe.has_parts else None
    if own and own.routing == "skewed":
        return  # one rank then receives many times what any sends
    time_us, size = (own.communication_us, own.wire_bytes) if own else (row.time_us, row.bytes)
    least = size * (_OWN_FACTOR if own else _PPLX_FACTOR)
    dense = next((one for one in reference if one.bytes >= least), None)
    if dense and time_us > dense.time_us:
        message = f"takes {time_us:,.0f} us for {format_size(size)}, longer than the reference all-to-all's "
        message += f"{dense.time_us:,.0f} us for {format_size(dense.bytes)}"
        fix = (
            "The links are faster than that: look for ranks that are short of CPU time."
            if own
            else "NVSHMEM may be off IBGDA: run again with --env NVSHMEM_DEBUG=INFO."
        )
        yield _BEHIND_REFERENCE.warn(row.op, message, fix)
