"""How much of the adapters' rate can move over PCIe."""

from __future__ import annotations

from dataclasses import replace

from fabricheck.model.gpus import is_superchip
from fabricheck.model.grouping import grouped
from fabricheck.model.preflight import HostPreflight, PcieLink, Readiness

# Packet headers and flow control take the rest: PCIe 5 x4 signals 126 Gb/s, and carries about 107.
_PAYLOAD_SHARE = 0.85
# A virtual machine may show a link that is made up. No real one is built this far below its port.
_LEAST_LINK_SHARE = 0.5
# PCIe 3. A GPU that claims to do less is saving power.
_SLOWEST_GPU_GT_S = 8

Rates = dict[str, float]  # Gb/s by adapter


def through_pcie(host: HostPreflight, rates: Rates) -> Rates:
    """With all these adapters at work. The ports of one card share its link."""
    ready, ports = host.readiness, {port.adapter: port for port in host.detection.selected}
    if not ready or not rates.keys() <= ports.keys():
        return rates
    links = {link.owner: link for link in ready.links}
    carried: Rates = {}
    for on_card in grouped((ports[name].card or name, name) for name in rates).values():
        wanted = sum(rates[name] for name in on_card)
        share = _carried(ready, links.get(ports[on_card[0]].device), wanted) / wanted
        carried |= {name: rates[name] * share for name in on_card}
    return carried


def through_slots(host: HostPreflight) -> Rates:
    """Were all links as they are built. One that trained lower is a fault, which a probe must still see."""
    if host.readiness:
        links = tuple(link.at_best() for link in host.readiness.links)
        host = replace(host, readiness=replace(host.readiness, links=links))
    return through_pcie(host, host.detection.rates_gbit_s)


def through_gpu_link(host: HostPreflight, gpu_model: str, gbit_s: float) -> float:
    """How much of this rate one GPU can send. An idle GPU slows its link, so that is taken as built."""
    if not host.readiness or is_superchip(gpu_model):
        return gbit_s
    of_gpus = [link.at_best() for link in host.readiness.links if link.owner.startswith("GPU ")]
    credible = (link for link in of_gpus if link.speed_gt_s >= _SLOWEST_GPU_GT_S)
    widest = max(credible, key=lambda link: link.capacity_gbit_s, default=None)
    return _carried(host.readiness, widest, gbit_s)


def from_one_gpu(host: HostPreflight, gpu_model: str) -> Rates:
    """What a lone GPU can send through each adapter."""
    return {name: through_gpu_link(host, gpu_model, rate) for name, rate in through_slots(host).items()}


def _carried(ready: Readiness, link: PcieLink | None, wanted: float) -> float:
    capacity = link.capacity_gbit_s if link else 0
    made_up = ready.virtual_machine and capacity < wanted * _LEAST_LINK_SHARE
    return min(wanted, capacity * _PAYLOAD_SHARE) if capacity and not made_up else wanted
