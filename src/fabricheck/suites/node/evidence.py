"""Evidence of the node suite."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from fabricheck.model.measurements import Measurement
from fabricheck.model.node import Detection, Port
from fabricheck.model.preflight import Baseline, HostPreflight
from fabricheck.model.steps import StepOutcome
from fabricheck.watcher.model import History


@dataclass(frozen=True)
class NodeThresholds:
    least_memlock_bytes: int = 1 << 30
    least_shm_bytes: int = 1 << 30
    baseline_warn_below: float = 0.85  # of the median of the same model
    baseline_fail_below: float = 0.6
    retransmitted_share: float = 1e-4  # of the packets sent
    congested_share: float = 0.05


@dataclass(frozen=True)
class DomainResult:
    """An all-reduce among the hosts that NVLink joins."""

    hosts: tuple[str, ...]
    peak: Measurement | None = None  # None if it did not finish
    over_adapters: tuple[str, ...] = ()  # hosts that sent over the network all the same


@dataclass(frozen=True)
class PreflightEvidence:
    hosts: dict[str, HostPreflight] = field(default_factory=dict)  # before the benchmarks
    after: dict[str, HostPreflight] = field(default_factory=dict)
    baselines: tuple[Baseline, ...] = ()
    baseline_step: StepOutcome | None = None
    expect_gpus: int | None = None
    thresholds: NodeThresholds = field(default_factory=NodeThresholds)
    domains: tuple[DomainResult, ...] = ()
    domain_step: StepOutcome | None = None
    histories: dict[str, History] = field(default_factory=dict)  # of the hosts that have a watcher

    def detection(self, host: str) -> Detection | None:
        return self.hosts[host].detection if host in self.hosts else None

    def selected_ports(self, host: str) -> tuple[Port, ...]:
        """The ports that NCCL uses on a host; none if the host gave no answer."""
        return self.hosts[host].detection.selected if host in self.hosts else ()

    def rings_gb_s(self, hosts: Collection[str]) -> list[float]:
        """The bus bandwidth among each of these hosts' own GPUs, where it was measured."""
        rings = {one.host: one.all_reduce_busbw_gb_s for one in self.baselines if one.all_reduce_busbw_gb_s}
        return [rings[host] for host in hosts if host in rings]

    def rates_gbit_s(self, host: str) -> dict[str, float]:
        """By adapter. Where sysfs shows no port, what the user said to expect stands in."""
        if not (node := self.detection(host)):
            return {}
        hcas, rate = node.wanted.expect_hcas, node.wanted.expect_rate
        if not node.ports and hcas and rate:
            return {f"expected{index}": rate for index in range(hcas)}
        return node.rates_gbit_s
