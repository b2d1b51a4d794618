"""What lies between GPUs and adapters: PCIe links, ACS on the bridges, and the IOMMU."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from fabricheck.model.node import NEAR, Detection
from fabricheck.model.preflight import PcieLink
from fabricheck.node import sysfs
from fabricheck.node.pci import Function

_EXTENDED_CAPABILITIES, _ACS_CAPABILITY = 0x100, 0x000D
_ACS_REDIRECTS = 0b1100  # of peer-to-peer requests and completions
_WIDEST_LINK = 32  # no real slot has so many lanes, but QEMU's claim to, at the speed of PCIe 4
_DATA_DIRECT = ("0x15b3", "0x2100")  # vendor and device


def read_acs(root: str, node: Detection) -> dict[str, bool | None]:
    return {os.path.basename(bridge): _redirects(bridge) for bridge in _peer_bridges(root, node)}


def read_iommu(root: str, node: Detection) -> str:
    """Each device's group tells from Linux 5.11. Before, only the kernel's command line does."""
    addresses = [*node.gpus, *(port.pci for port in node.selected if port.pci)]
    domains = {sysfs.text(f"{root}/sys/bus/pci/devices/{one}/iommu_group/type") for one in addresses}
    if domains & {"DMA", "DMA-FQ"}:
        return "translating"
    words = set(sysfs.text(f"{root}/proc/cmdline").split())
    if "identity" in domains or words & {"iommu=pt", "iommu.passthrough=1"}:
        return "passthrough"
    units = f"{root}/sys/class/iommu"
    if words & {"iommu=off", "intel_iommu=off", "amd_iommu=off"}:
        return "off"
    if os.path.isdir(units) and not sysfs.entries(units):
        return "off"
    return "translating" if words & {"intel_iommu=on", "amd_iommu=on"} else ""


def _peer_bridges(root: str, node: Detection) -> list[str]:
    """The downstream ports through which an adapter and its GPUs reach the switch that they share."""
    bridges = set()
    for port in node.selected:
        adapter = Function(f"{root}/sys/class/infiniband/{port.device}/device")
        for address in port.nearest_gpus if port.gpu_distance in NEAR else ():
            gpu = Function(f"{root}/sys/bus/pci/devices/{address}")
            for end in (adapter, gpu):
                steps_up = range(1, len(end.chain) - adapter.shared_depth(gpu))
                bridges |= {end.path.rsplit("/", steps)[0] for steps in steps_up}
    return sorted(bridges)


def _redirects(bridge: str) -> bool | None:
    """None where only the first bytes of the configuration space show, as they do without root."""
    config = sysfs.content(f"{bridge}/config")
    if len(config) <= _EXTENDED_CAPABILITIES:
        return None
    offset, seen = _EXTENDED_CAPABILITIES, set()
    while offset and offset not in seen:
        seen.add(offset)
        header = int.from_bytes(config[offset : offset + 4], "little")
        if header & 0xFFFF == _ACS_CAPABILITY:
            return bool(int.from_bytes(config[offset + 6 : offset + 8], "little") & _ACS_REDIRECTS)
        offset = (header >> 20) & 0xFFC  # the top 12 bits point to the next capability
    return False


def read_links(root: str, node: Detection) -> Iterator[PcieLink]:
    owners = {f"GPU {address}": f"{root}/sys/bus/pci/devices/{address}" for address in node.gpus}
    adapters = () if _has_data_direct(root) else node.selected
    for port in adapters:  # a virtual function has no link of its own
        function = "device/physfn" if port.parent_pci else "device"
        owners[port.device] = f"{root}/sys/class/infiniband/{port.device}/{function}"
    for owner, path in owners.items():
        width, widest = (sysfs.number(f"{path}/{name}_link_width") or 0 for name in ("current", "max"))
        if 0 < width <= widest <= _WIDEST_LINK:
            speed, fastest = _speed(f"{path}/current_link_speed"), _speed(f"{path}/max_link_speed")
            yield PcieLink(owner, width, widest, speed, fastest, *_slot_of(path))


def _has_data_direct(root: str) -> bool:
    """On GB300, each ConnectX-8 reaches its GPU over a second, faster link than the one that it shows."""
    devices = f"{root}/sys/bus/pci/devices"
    return any(
        (sysfs.text(f"{devices}/{name}/vendor"), sysfs.text(f"{devices}/{name}/device")) == _DATA_DIRECT
        for name in sysfs.entries(devices)
    )


def _slot_of(function: str) -> tuple[int, float]:
    """Its most lanes and its highest speed; zeros where they are not known."""
    slot = os.path.dirname(os.path.realpath(function))
    width = sysfs.number(f"{slot}/max_link_width") or 0
    return (width, _speed(f"{slot}/max_link_speed")) if width < _WIDEST_LINK else (0, 0.0)


def _speed(path: str) -> float:
    match = re.match(r"\d{1,3}(\.\d+)?", sysfs.text(path))
    return float(match[0]) if match else 0.0
