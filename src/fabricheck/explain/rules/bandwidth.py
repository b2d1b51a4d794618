"""Is this number normal? A table from a log, held to the wire that the log or the user describes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fabricheck.explain.model import ExplainOptions
from fabricheck.model.findings import Finding, declare
from fabricheck.model.measurements import Measurement
from fabricheck.model.units import format_size
from fabricheck.nccl.benchmark_logs import BenchmarkLog
from fabricheck.nccl.evidence import NcclProcess, is_socket_network
from fabricheck.nccl.rules.advice import common_settings
from fabricheck.nccl.rules.line_rate import (
    Bottleneck,
    LineRate,
    NoLine,
    figure,
    judge_figure,
    judge_minimum,
    large_message_peak,
)
from fabricheck.nccl.rules.tables import subject_of

_ONE_HOST = declare(
    "benchmark.one-host",
    ["skip", "unknown", "fail"],
    "The test crossed no network. Unknown with `--expect-rate`, and a failure with `--require-rdma`",
)
_MULTI_NODE_NVLINK = declare(
    "benchmark.multi-node-nvlink",
    ["skip"],
    "The test ran over the NVLink that joins the hosts of a rack, so it does not measure their adapters",
)
_SLOWER_THAN_DENSE = declare(
    "benchmark.slower-than-dense",
    ["warn"],
    "A pplx kernel took longer than NCCL's much larger dense all-to-all in the same row",
)

_MOE = NoLine("MoE kernels are bound by latency, so they are not held to a line rate")
_RACK_GPUS = ("GB200", "GB300")
_FASTEST_ADAPTER_GBIT_S = 800  # of those racks, one for each GPU
_SPARK_GBIT_S = 200  # what its two PCIe links carry together, through either port or both
# The bridges of NVL cards and of the A40 join only two or four of a host's GPUs.
_PCIE_GPUS = r"PCI[eE]|RTX|\b(?:L40|L20|H[12]00 NVL|(?:A40|A30|A10G?|L4|T4)\b)"
_NARROW_WAYS = {
    _PCIE_GPUS: Bottleneck("a ring over PCIe between such GPUs", 20),
    r"H800|A800": Bottleneck("a ring over the reduced NVLink of such GPUs", 180),
}
_MUCH_LARGER = 2  # times the bytes: a dense exchange this large should never be the quicker one


def host_count(log: BenchmarkLog, processes: Sequence[NcclProcess]) -> int:
    """0 if not known. Containers on different machines can share a host name, which NCCL sees through."""
    named = len(log.hosts or ())
    if log.snipped:
        named = log.ranks // log.ranks_per_host if log.ranks_per_host else 0
    if any(process.multi_node_nvlink for process in processes):  # NCCL counts a rack as one node
        return named
    counted = {process.nnodes for process in processes if process.nnodes and process.nranks == log.ranks}
    return counted.pop() if named < 2 and len(counted) == 1 else named


def judge_logged_bandwidth(
    log: BenchmarkLog, processes: Sequence[NcclProcess], options: ExplainOptions
) -> Iterator[Finding]:
    if not log.measurements:
        return
    peak, hosts = large_message_peak((*log.measurements, *log.in_place)), host_count(log, processes)
    subject, criteria = subject_of(log), options.criteria
    if log.tool != "nccl-tests":
        yield from judge_figure(subject, peak, _MOE, criteria)
        if criteria.min_busbw is None:
            yield from _against_baseline(log)
    elif _over_multi_node_nvlink(log, peak, processes, options):
        yield from judge_minimum(subject, peak, criteria)
        yield _MULTI_NODE_NVLINK.skip(
            subject,
            f"ran over multi-node NVLink, so {figure(peak)} does not measure the adapters",
            "To test them, rerun with NCCL_MNNVL_ENABLE=0. No choice of algorithm leaves NVLink.",
        )
    elif hosts == 1:
        yield from judge_minimum(subject, peak, criteria)
        yield _one_host(log, peak, options)
    else:
        line = _line_rate(log.ranks // hosts if hosts else 0, processes, options)
        if line and (log.gpu.endswith("GB10") or any(process.is_spark for process in processes)):
            origin = "A DGX Spark shows each port as two devices, which are halves of it."
            line = replace(line, rates_gbit_s=(min(line.rates_gbit_s[0], _SPARK_GBIT_S),), origin=origin)
        if (
            line
            and log.op == "all-reduce"
            and common_settings(processes).get("NCCL_ALGO", "").lower() == "ring"
        ):
            line = replace(line, ring_is_known=True)
        if line and line.ranks_per_host > 1:
            line = replace(line, bottleneck=_way_between_gpus(log.gpu, line))
        if line and line.limit(peak):
            yield from judge_figure(subject, peak, line, criteria)
        else:
            yield from judge_figure(subject, peak, _no_line(log, hosts, processes, options), criteria)


def _way_between_gpus(gpu: str, line: LineRate) -> Bottleneck | None:
    """A ring also goes from GPU to GPU. A log does not measure that way, but the model tells its kind."""
    ways = (way for models, way in _NARROW_WAYS.items() if re.search(models, gpu))
    return next((way for way in ways if way.gb_s < line.gb_s), None)


def _over_multi_node_nvlink(
    log: BenchmarkLog, peak: Measurement, processes: Sequence[NcclProcess], options: ExplainOptions
) -> bool:
    """NCCL's log says so. Without it, a rack's GPUs and more than their adapters can carry do."""
    if any(process.nnodes for process in processes):
        return any(process.multi_node_nvlink for process in processes)
    hosts = host_count(log, ())
    if hosts < 2 or not any(model in log.gpu for model in _RACK_GPUS):
        return False
    if common_settings(processes).get("NCCL_MNNVL_ENABLE") == "0":
        return False
    adapters = options.expect_hcas or log.ranks // hosts
    return peak.busbw_gb_s > adapters * (options.expect_rate or _FASTEST_ADAPTER_GBIT_S) / 8


def _one_host(log: BenchmarkLog, peak: Measurement, options: ExplainOptions) -> Finding:
    message = f"ran on one host, so {figure(peak)} measures NVLink or PCIe and says nothing about the network"
    fix = "Run it on two hosts or more, with nccl-tests built with MPI=1."
    if options.criteria.require_rdma:
        return _ONE_HOST.fail(subject_of(log), message, fix)
    if options.expect_rate:
        return _ONE_HOST.unknown(subject_of(log), message, fix)
    return _ONE_HOST.skip(subject_of(log), message)


def _line_rate(ranks: int, processes: Sequence[NcclProcess], options: ExplainOptions) -> LineRate | None:
    """Of a typical host with that many ranks."""
    used, logged = _adapters([process for process in processes if not is_socket_network(process.network)])
    number, reason = _adapter_count(options.expect_hcas, ranks, len(used), len(logged))
    known = (rate for name, rate in logged.items() if not used or name in used)
    rate = options.expect_rate or max(known, default=0)
    if not rate or not number:
        return None
    origin = "--expect-rate" if options.expect_rate else "the log"
    return LineRate((rate,) * number, ranks, f"The rate is from {origin}. The adapters are {reason}.")


def _adapter_count(expected: int | None, ranks: int, used: int, offered: int) -> tuple[int, str]:
    """A rank sends through one adapter, unless NCCL is seen to use more."""
    available = expected or offered
    within_reach = min(available, max(ranks, used) if ranks else available)
    # Far fewer in use than there could be is the fault itself, and must not lower the bar.
    if used and not expected and 2 * used > within_reach:
        return used, "those that NCCL's channels used"
    if not available:
        return ranks, "one for each rank of a host (--expect-hcas corrects that)"
    if within_reach < available:
        return within_reach, "one for each rank of a host"
    return available, "those of --expect-hcas" if expected else "those that NCCL listed"


def _adapters(processes: Sequence[NcclProcess]) -> tuple[set[str], dict[str, float]]:
    """Of the median host: the adapters that carried channels, and all adapters with their rate or 0."""
    hosts: dict[str, tuple[set[str], dict[str, float]]] = {}
    for process in (process for process in processes if process.adapters or process.used_adapters):
        used, rates = hosts.setdefault(process.host, (set(), {}))
        used.update(process.used_adapters)
        rates.update({name: process.rates_gbit_s.get(name, rates.get(name, 0)) for name in process.adapters})
    ordered = sorted(hosts.values(), key=lambda host: (len(host[0]), sum(host[1].values())))
    return ordered[len(ordered) // 2] if ordered else (set(), {})


def _no_line(
    log: BenchmarkLog, hosts: int, processes: Sequence[NcclProcess], options: ExplainOptions
) -> NoLine:
    reason = "the log does not show what the adapters can carry"
    if options.expect_rate:
        fix = "Give the whole output with its Rank lines, or --expect-hcas, or --min-busbw."
        return NoLine(reason, fix, missed=True)
    fix = "Give the rate of one adapter with --expect-rate (such as 400), or --min-busbw."
    on_sockets = any(is_socket_network(process.network) for process in processes)
    return NoLine(reason, fix, missed=log.op == "all-reduce" and hosts > 1 and not on_sockets)


def _against_baseline(log: BenchmarkLog) -> Iterator[Finding]:
    """pplx-kernels has no threshold, but it times NCCL's dense all-to-all beside its own kernels."""
    if len(log.baseline) != len(log.measurements):
        return
    row, dense = max(zip(log.measurements, log.baseline, strict=True), key=lambda pair: pair[0].bytes)
    if row.time_us > dense.time_us and dense.bytes > _MUCH_LARGER * row.bytes:
        yield _SLOWER_THAN_DENSE.warn(
            subject_of(log),
            f"takes {row.time_us:g} us for {format_size(row.bytes)} ({row.algbw_gb_s:g} GB/s), "
            f"longer than NCCL's {dense.time_us:g} us for {format_size(dense.bytes)}",
            "NVSHMEM may be off IBGDA: rerun with NVSHMEM_IB_ENABLE_IBGDA=1 and NVSHMEM_DEBUG=INFO.",
        )
