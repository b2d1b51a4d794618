"""A run in Prometheus' text format, for the node exporter's textfile collector."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone

from fabricheck.locate.rules import without_ignored
from fabricheck.model.exposition import Series, exposition
from fabricheck.model.findings import WORST_FIRST, as_shown
from fabricheck.nccl.rules.line_rate import large_message_peak
from fabricheck.report.model import Report
from fabricheck.suites.benchmarks.grids import sweeps

# Prometheus asks for base units: bytes and seconds.
# The label `host` is what the node exporter's `node_uname_info` calls `nodename`, so the two can be joined.
HELP = {
    "info": "Always 1; the labels describe the run.",
    "verdict": "1 for the run's verdict and 0 for the others.",
    "start_time_seconds": "When the run began, as Unix time.",
    "duration_seconds": "How long the run took.",
    "hosts": "Hosts in the run.",
    "safe_hosts": "Hosts that were tested and passed.",
    "host_safe": "1 for a host that was tested and passed, else 0.",
    "host_verdict": "1 for each host's verdict.",
    "ranks": "Ranks in the run.",
    "findings": "Findings at each level.",
    "finding": "Findings that are not a pass or a skip, by id and subject.",
    "bus_bandwidth_bytes_per_second": "Large-message bus bandwidth of a collective.",
    "algorithm_bandwidth_bytes_per_second": "Large-message algorithm bandwidth of a collective.",
    "expected_bus_bandwidth_bytes_per_second": "What all-reduce was held to.",
    "latency_seconds": "Time of a collective's smallest message.",
    "moe_seconds": "Time of one MoE dispatch or combine.",
    "training_samples_per_second": "Training throughput of all ranks together.",
    "training_accuracy_ratio": "Held-out accuracy after training.",
    "adapter_bandwidth_bytes_per_second": "What the locator measured through an adapter; 0 if it failed.",
    "adapter_latency_seconds": "Time of the smallest message between an adapter and its nearest partner.",
    "culprit": "1 for each part that the locator blamed.",
}


def prometheus(report: Report) -> str:
    return exposition("fabricheck_", HELP, (*_run(report), *_benchmarks(report), *_located(report)))


def _run(report: Report) -> Iterator[Series]:
    evidence = report.evidence
    about = {"command": report.command, "runner": evidence.plan.runner, "version": report.version}
    yield "info", {**about, "transport": report.transport or ""}, 1
    for verdict in ("pass", "warn", "unknown", "fail"):
        yield "verdict", {"verdict": verdict}, int(verdict == report.verdict)
    with suppress(ValueError, OverflowError):
        started = datetime.fromisoformat(report.started.replace("Z", "+00:00"))
        yield "start_time_seconds", {}, started.replace(tzinfo=started.tzinfo or timezone.utc).timestamp()
    yield "duration_seconds", {}, report.duration_s
    yield "hosts", {}, len(evidence.asked_hosts) or evidence.plan.nodes
    yield "safe_hosts", {}, len(report.safe_hosts)
    for host, own in report.host_verdicts.items():
        yield "host_safe", {"host": host}, int(own.is_safe)
        yield "host_verdict", {"host": host, "verdict": own.verdict}, 1
    yield "ranks", {}, len(evidence.layout)
    for level in WORST_FIRST:
        yield (
            "findings",
            {"level": level},
            sum(finding.level == level for finding in as_shown(report.findings)),
        )
    problems = Counter(
        (f.id, f.level, f.subject) for f in as_shown(report.findings) if f.level not in ("pass", "skip")
    )
    for key, number in problems.items():
        yield "finding", dict(zip(("id", "level", "subject"), key, strict=True)), number


def _benchmarks(report: Report) -> Iterator[Series]:
    for op, rows in sweeps(report.measurements).items():
        peak = large_message_peak(rows)
        yield "bus_bandwidth_bytes_per_second", {"op": op}, peak.busbw_gb_s * 1e9
        yield "algorithm_bandwidth_bytes_per_second", {"op": op}, peak.algbw_gb_s * 1e9
        yield "latency_seconds", {"op": op}, rows[0].time_us / 1e6
    if report.expected_busbw_gb_s:
        yield "expected_bus_bandwidth_bytes_per_second", {}, report.expected_busbw_gb_s * 1e9
    for row in report.measurements:
        if moe := row.moe:
            shape = {"experts": moe.experts, "top_k": moe.top_k, "hidden": moe.hidden, "tokens": moe.tokens}
            yield "moe_seconds", {"op": row.op, **shape}, row.time_us / 1e6
    if (training := report.evidence.training) and training.outcome:
        yield "training_samples_per_second", {}, training.samples_per_s
        yield "training_accuracy_ratio", {}, training.outcome.accuracy_percent / 100


def _located(report: Report) -> Iterator[Series]:
    if located := report.evidence.locate:
        for one in located.adapters:
            yield (
                "adapter_bandwidth_bytes_per_second",
                {"host": one.host, "device": one.device},
                (one.gb_s or 0) * 1e9,
            )
        for name, latency_us in located.latencies_us.items():
            host, _, device = name.partition("/")
            yield "adapter_latency_seconds", {"host": host, "device": device}, latency_us / 1e6
        for part in without_ignored(located, report.findings).culprits:
            yield "culprit", {"kind": part.kind, "name": part.name}, 1
