"""What a ring across the hosts should reach: the narrowest of its adapters, PCIe and a host."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil
from statistics import median_high

from fabricheck.model.gpus import PCIE_RING_MOST_GB_S
from fabricheck.model.grouping import grouped
from fabricheck.model.hosts import gpu_models
from fabricheck.nccl.algorithms import can_pin_ring, is_only_ring
from fabricheck.nccl.evidence import is_rdma_network
from fabricheck.nccl.rules.line_rate import Bottleneck, LineRate
from fabricheck.run.rules.transport import processes_of, transport_of
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.node.evidence import PreflightEvidence
from fabricheck.suites.node.pcie import Rates, through_gpu_link, through_pcie
from fabricheck.suites.node.rules.gpus import bypasses_mesh

# TCPX still runs the kernel's TCP. Google's own health check passes it from 60% of the line rate.
_TCPX_SHARE = 0.75


def crosses_rdma(evidence: Evidence) -> bool:
    return (
        len(evidence.rank_hosts) > 1
        and evidence.ranks_per_gpu == 1
        and is_rdma_network(transport_of(evidence))
    )


def line_rate(evidence: Evidence, *, of_a_ring: bool = True) -> LineRate | None:
    """A ring sends all of a host's traffic through each GPU's NVLink, but an all-to-all spreads it."""
    if not crosses_rdma(evidence):
        return None
    preflight, used = evidence.preflight or PreflightEvidence(), used_adapters(evidence)
    ranks = Counter(task.host for task in evidence.layout)
    gpus = {survey.name: len(survey.gpus) for survey in evidence.hosts}
    lines = {
        host: rates
        for host, number in ranks.items()
        if (rates := _rates(preflight, host, used.get(host, {}), number / max(gpus.get(host, 0), number)))
    }
    if not lines:
        return None
    totals = {host: sum(rates.values()) for host, rates in lines.items()}
    typical = _typical(evidence, totals)
    host = next(host for host, total in totals.items() if total == typical)
    line = LineRate(tuple(lines[host].values()), ranks[host], ring_is_known=_ring_was_pinned(evidence))
    parts = [*_ways_out(evidence, preflight, lines, line), *_within_hosts(evidence, preflight, of_a_ring)]
    narrowest = min(parts, key=lambda one: one.gb_s, default=None)
    return replace(line, bottleneck=narrowest) if narrowest and narrowest.gb_s < line.gb_s else line


def used_adapters(evidence: Evidence) -> dict[str, dict[str, float | None]]:
    """By host: the adapters that NCCL connected channels through, with their rate where it logged one."""
    used: dict[str, dict[str, float | None]] = {}
    for process in processes_of(evidence):
        used.setdefault(process.host, {}).update(
            {a: process.rates_gbit_s.get(a) for a in process.used_adapters}
        )
    return used


def _ring_was_pinned(evidence: Evidence) -> bool:
    """Other algorithms send less across the network, and can seem faster than the wire."""
    sweeps = {step.name for step in evidence.steps if step.kind == "collectives"}
    told = [rank.settings for rank in evidence.ranks if rank.step in sweeps and "NCCL_ALGO" in rank.settings]
    if told:
        return all(map(is_only_ring, told))
    return all(can_pin_ring(host.settings) for host in evidence.hosts)


def _rates(preflight: PreflightEvidence, host: str, used: Mapping[str, float | None], share: float) -> Rates:
    """`share` is that of the host's GPUs which have a rank."""
    selected = preflight.rates_gbit_s(host)
    if node := preflight.detection(host):  # of the devices that share a wire, only those in use do
        in_use = replace(node, ports=tuple(port for port in node.ports if port.adapter in used))
        selected |= in_use.rates_gbit_s
    known = {adapter: selected.get(adapter) or logged or 0 for adapter, logged in used.items()}
    if known and all(known.values()):
        return known
    # A plugin's devices have other names, and each may bundle several adapters: take the ranks' share.
    fastest_first = sorted(selected.items(), key=lambda item: -item[1])
    return dict(fastest_first[: ceil(len(selected) * share)])


def _typical(evidence: Evidence, figures: Mapping[str, float]) -> float:
    """The median host's, so that a faulty one does not lower the bar; of a mixed fleet's slowest model."""
    models = gpu_models(evidence.hosts)
    by_model = grouped((models.get(host, ""), figure) for host, figure in figures.items())
    return min(map(median_high, by_model.values()))


def _ways_out(
    evidence: Evidence, preflight: PreflightEvidence, lines: Mapping[str, Rates], line: LineRate
) -> Iterator[Bottleneck]:
    known = {host: preflight.hosts[host] for host in lines if host in preflight.hosts}
    if not known:
        return
    carried = {host: sum(through_pcie(found, lines[host]).values()) for host, found in known.items()}
    yield Bottleneck("the adapters' PCIe links", _typical(evidence, carried) / 8)
    models, share = gpu_models(evidence.hosts), sum(line.rates_gbit_s) / line.ranks_per_host
    sent = {host: through_gpu_link(found, models.get(host, ""), share) for host, found in known.items()}
    if (each := _typical(evidence, sent)) < share:
        yield Bottleneck("the GPUs' PCIe links", each * line.ranks_per_host / 8)
    if any(port.link_layer == "TCPX" for found in known.values() for port in found.detection.selected):
        yield Bottleneck("GPUDirect-TCPX's TCP stack", line.gb_s * _TCPX_SHARE)


def _within_hosts(evidence: Evidence, preflight: PreflightEvidence, of_a_ring: bool) -> Iterator[Bottleneck]:
    for model, gpus in grouped((gpu.model, gpu) for gpu in preflight.baselines).items():
        if rings := preflight.rings_gb_s({gpu.host for gpu in gpus}.intersection(evidence.rank_hosts)):
            ring = median_high(rings)
            is_a_fault = bypasses_mesh(model, gpus[0].peers, ring)  # which must not lower the bar
            if not is_a_fault and (of_a_ring or ring <= PCIE_RING_MOST_GB_S):
                yield Bottleneck("the ring within a host", ring)
