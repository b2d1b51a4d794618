"""The path between an adapter and a GPU: PCIe links, ACS, the IOMMU, and NCCL's picture of it."""

from __future__ import annotations

from collections.abc import Iterator

from fabricheck.model.findings import Finding, declare
from fabricheck.model.gpus import AMD, is_superchip
from fabricheck.model.node import INFINIBAND, NEAR, Detection, Port
from fabricheck.model.preflight import PcieLink, Readiness
from fabricheck.model.wording import count, listing

_ACS = declare("node.acs", ["pass", "skip", "warn"], "ACS redirection between GPUs and their adapters")
_PCIE_LINK = declare(
    "node.pcie-link",
    ["pass", "skip", "warn", "fail"],
    "A PCIe link is narrow or too slow for its port. It fails if both hold, and its slot has more lanes. "
    "A skip if it has all its lanes, and is as fast as card and slot allow",
)
_IOMMU = declare(
    "node.iommu",
    ["pass", "skip", "warn"],
    "The IOMMU translates for GPUs and adapters. A skip in a virtual machine and on Grace, which need it",
)
_NUMA_BALANCING = declare(
    "node.numa-balancing", ["warn"], "Automatic NUMA balancing is on beside AMD GPUs, which slows RCCL"
)
_TOPOLOGY_FILE = declare(
    "node.topology-file",
    ["pass", "warn"],
    "`NCCL_TOPO_FILE` cannot be read in the container, or an Azure machine that hides its PCIe tree has none",
)

_RESEAT = "Reseat the card, and check its slot and riser."


def judge_bus(node: Detection, ready: Readiness) -> Iterator[Finding]:
    yield from judge_pcie_links(node, ready)
    if ready.acs:
        yield _acs(node.host, ready)
    if ready.iommu and node.gpus:
        yield _iommu(node, ready)
    if ready.numa_balancing and node.gpu_vendor == AMD:
        message = "automatic NUMA balancing is on, and stalls AMD GPUs whenever it moves their pages"
        yield _NUMA_BALANCING.warn(node.host, message, "Run `sysctl kernel.numa_balancing=0` on the host.")
    yield from _topology_file(node, ready)


def _acs(host: str, ready: Readiness) -> Finding:
    if ready.virtual_machine:
        return _ACS.skip(host, "in a virtual machine, ACS is the host's affair")
    if redirecting := [bridge for bridge, redirects in ready.acs.items() if redirects]:
        message = f"ACS sends traffic between GPUs and adapters through the CPU, at {listing(redirecting)}"
        fix = "Turn ACS off in the firmware, or run `setpci -s BRIDGE ECAP_ACS+6.w=0` for each bridge."
        return _ACS.warn(host, message, fix)
    if None in ready.acs.values():
        return _ACS.skip(host, "only root on the host can read the ACS settings")
    return _ACS.ok(host, f"ACS is off on {count(len(ready.acs), 'bridge')}")


def _iommu(node: Detection, ready: Readiness) -> Finding:
    if ready.iommu != "translating":
        return _IOMMU.ok(node.host, f"the IOMMU's mode is {ready.iommu}")
    if ready.virtual_machine or is_superchip(node.gpu_model):
        return _IOMMU.skip(node.host, "the IOMMU translates, as it should on this kind of machine")
    if len(node.gpus) == 1 and not node.selected:
        return _IOMMU.skip(node.host, "the IOMMU translates, but no device here talks to another")
    message = "the IOMMU translates addresses, which slows or hangs transfers between GPUs and adapters"
    return _IOMMU.warn(node.host, message, "Add iommu=pt to the kernel's command line, and reboot.")


def _topology_file(node: Detection, ready: Readiness) -> Iterator[Finding]:
    if ready.topology_file:
        yield _TOPOLOGY_FILE.ok(node.host, f"NCCL will load the PCIe tree from {ready.topology_file}")
    elif named := node.user.get("NCCL_TOPO_FILE"):
        message = f"NCCL_TOPO_FILE={named} cannot be read here, and NCCL goes on without it"
        yield _TOPOLOGY_FILE.warn(node.host, message, "Mount the file into the container.")
    elif _hides_its_tree(node, ready):
        message = "this Azure machine hides which adapter is beside which GPU, and NCCL has no topology file"
        fix = "Mount /opt/microsoft from the host, and set NCCL_TOPO_FILE as the host's /etc/nccl.conf does."
        yield _TOPOLOGY_FILE.warn(node.host, message, fix)


def _hides_its_tree(node: Detection, ready: Readiness) -> bool:
    rails = [port for port in node.selected if port.link_layer == INFINIBAND]
    flat = len(rails) > 1 and len(node.gpus) > 1 and not any(port.gpu_distance in NEAR for port in rails)
    return flat and ready.machine_vendor.startswith("Microsoft") and not is_superchip(node.gpu_model)


def judge_pcie_links(node: Detection, ready: Readiness) -> Iterator[Finding]:
    on_c2c = is_superchip(node.gpu_model)
    links = [link for link in ready.links if not (on_c2c and link.owner.startswith("GPU "))]
    faults = [fault for link in links if (fault := _pcie_fault(node, link))]
    yield from faults
    if links and not faults:
        message = f"{count(len(links), 'PCIe link')}, none narrower than it needs to be"
        yield _PCIE_LINK.ok(node.host, message)


def _pcie_fault(node: Detection, link: PcieLink) -> Finding | None:
    """An idle GPU lowers its link's speed, so only its width tells."""
    subject = f"{node.host}/{link.owner}"
    actual = f"its PCIe link is x{link.width} at {link.speed_gt_s:g} GT/s"
    possible = f"x{link.max_width} at {link.max_speed_gt_s:g} GT/s"
    rate = max((_rate_to_carry(node, port) for port in node.selected if port.device == link.owner), default=0)
    narrow = link.width < link.max_width
    if 0 < link.capacity_gbit_s < rate:
        message = f"{actual}, which carries {link.capacity_gbit_s:.0f} of the port's {rate:g} Gb/s"
        if link.capacity_gbit_s >= link.at_best().capacity_gbit_s and not narrow:
            return _PCIE_LINK.skip(subject, f"{message}; its card or slot can do no more")
        if narrow and link.width == link.slot_width:
            fix = f"The card can do {possible}, but its slot has {link.width} lanes. Move it to a wider one."
            return _PCIE_LINK.warn(subject, message, fix)
        fix = f"The card can do {possible}. {_RESEAT}"
        return _PCIE_LINK.at("fail" if narrow else "warn", subject, message, fix)
    if narrow and link.width != link.slot_width and not (rate and link.capacity_gbit_s):
        message = f"its PCIe link is x{link.width}; it can do x{link.max_width}"
        return _PCIE_LINK.warn(subject, message, _RESEAT)
    return None


def _rate_to_carry(node: Detection, port: Port) -> float:
    shares_it = any(other.device == port.twin for other in node.selected)
    return port.rate_gbit_s / 2 if shares_it else port.rate_gbit_s
