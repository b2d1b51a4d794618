"""A node's status in Prometheus' text format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fabricheck.model.counters import CONGESTION, LOSSES, PACKETS
from fabricheck.model.exposition import Series, exposition
from fabricheck.model.findings import as_shown, verdict_of
from fabricheck.watcher.model import Gpus, Rail
from fabricheck.watcher.rules.links import DROP_COUNTERS, ERROR_COUNTERS, GONE, is_full
from fabricheck.watcher.watcher import Status

HELP = {
    "verdict": "1 for the node's verdict and 0 for the others.",
    "finding": "1 for each finding that is not a pass or a skip.",
    "last_sample_time_seconds": "When the node was last sampled, as Unix time.",
    "rail_up": "1 for a rail that is active, else 0.",
    "rail_rate_bytes_per_second": "A rail's line rate; 0 while it is down.",
    "rail_best_rate_bytes_per_second": "The highest line rate that a rail has had.",
    "rail_drops_total": "Drops of a rail's link, leaving out those of a boot.",
    "rail_errors_total": "A rail's counters of damaged symbols and packets.",
    "rail_losses_total": "A rail's counters of lost and repeated packets.",
    "rail_congestion_total": "A rail's counters of pauses, waits and congestion marks.",
    "rail_packets_total": "A rail's counters of packets.",
    "rail_bit_error_ratio": "mlxlink's bit error rate, raw or after correction, since it was last cleared.",
    "rail_rx_power_dbm": "The light that each lane receives.",
    "rail_module_temperature_celsius": "The temperature of a rail's transceiver.",
    "gpus": "GPUs on the bus.",
    "gpu_throttled": "1 for a GPU whose clocks are held down by heat or a power brake, else 0.",
    "gpu_uncorrected_errors_total": "A GPU's uncorrected ECC errors since its driver was loaded.",
}
_FAMILIES = {
    **dict.fromkeys(ERROR_COUNTERS, "rail_errors_total"),
    **dict.fromkeys(LOSSES, "rail_losses_total"),
    **dict.fromkeys((*CONGESTION, "port_xmit_wait"), "rail_congestion_total"),
    **dict.fromkeys(PACKETS, "rail_packets_total"),
}
_BYTES_A_GIGABIT = 1e9 / 8


def metrics(status: Status) -> str:
    memory = status.memory
    rails = (one for rail in memory.rails for one in _rail(rail, _device(rail, memory.rails)))
    series = [*_verdict(status), *rails, *_gpus(memory.gpus)]
    return exposition(
        "fabricheck_watch_",
        HELP,
        ((name, {"host": memory.host, **labels}, value) for name, labels, value in series),
    )


def _verdict(status: Status) -> Iterator[Series]:
    for verdict in ("pass", "warn", "unknown", "fail"):
        yield "verdict", {"verdict": verdict}, int(verdict == verdict_of(status.findings))
    for finding in as_shown(status.findings):
        if finding.level not in ("pass", "skip"):
            yield "finding", {"id": finding.id, "level": finding.level, "subject": finding.subject}, 1
    yield "last_sample_time_seconds", {}, status.memory.time


def _device(rail: Rail, rails: Sequence[Rail]) -> str:
    """Another rail may have inherited the name of one that is gone, and no two series may be alike."""
    is_shared = any(other is not rail and other.name == rail.name for other in rails)
    return f"{rail.adapter}@{rail.pci}" if is_shared and rail.state == GONE else rail.adapter


def _rail(rail: Rail, device: str) -> Iterator[Series]:
    labels: dict[str, object] = {"device": device}
    yield "rail_up", labels, int(rail.is_up)
    yield "rail_rate_bytes_per_second", labels, rail.rate_gbit_s * _BYTES_A_GIGABIT
    yield "rail_best_rate_bytes_per_second", labels, rail.best_rate_gbit_s * _BYTES_A_GIGABIT
    yield "rail_drops_total", labels, rail.drops_total
    for name, value in rail.counters.items():
        if name not in DROP_COUNTERS and not is_full(name, value):
            yield _FAMILIES.get(name, "rail_errors_total"), {**labels, "counter": name}, value
    if rail.signal:
        optics = rail.signal.optics
        yield "rail_bit_error_ratio", {**labels, "stage": "raw"}, optics.raw_ber
        yield "rail_bit_error_ratio", {**labels, "stage": "corrected"}, optics.effective_ber
        for lane, dbm in enumerate(optics.rx_dbm.values):
            yield "rail_rx_power_dbm", {**labels, "lane": lane}, dbm
        yield "rail_module_temperature_celsius", labels, max(optics.celsius.values, default=None)


def _gpus(gpus: Gpus) -> Iterator[Series]:
    yield "gpus", {}, gpus.present
    for gpu in gpus.health:
        yield "gpu_throttled", {"gpu": gpu.pci}, int(bool(gpu.throttling))
        yield "gpu_uncorrected_errors_total", {"gpu": gpu.pci}, gpu.uncorrected_ecc
