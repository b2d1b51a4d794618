"""Findings as they apply to this run's platform. The rules speak of NVIDIA's GPUs beside RDMA adapters."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from fabricheck.model.findings import Finding
from fabricheck.model.gpus import AMD, has_gpu_mesh, is_superchip, lacks_gpudirect, vendor_of
from fabricheck.model.node import EFA, GKE_LAYERS, NEAR
from fabricheck.model.preflight import HostPreflight
from fabricheck.suites.evidence import Evidence

_GPUDIRECT_OFF, _SOCKET_FALLBACK = "nccl.gpudirect-off", "nccl.socket-fallback"
# In this order. The last two take whatever a rule may come to say.
_FOR_AMD = (
    (r"`nvidia-smi nvlink --status`( and the fabric manager)?", "`amd-smi xgmi`"),
    (r"nvidia-smi -L", "amd-smi list"),
    (r"nvidia-smi -q -d ECC", "amd-smi metric --ecc"),
    (r"nvidia-smi topo -m", "amd-smi topology"),
    (r"`dcgmi diag[^`]*`", "the ROCm Validation Suite (`rvs`)"),
    (r"`lsmod \| grep peermem`; `modprobe nvidia-peermem`", "`ls /sys/kernel/mm/memory_peers/amdkfd`"),
    (r"grep -i xid", "grep amdgpu"),
    (r"Xid lines", "amdgpu's lines"),
    (r"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
    (r"PyTorch for CUDA", "PyTorch for ROCm"),
    (r"`nvidia-smi[^`]*`", "`amd-smi`"),
    (r"nvidia-smi", "amd-smi"),
)


def for_this_platform(findings: Iterable[Finding], evidence: Evidence) -> Iterator[Finding]:
    models = {gpu.name for host in evidence.hosts for gpu in host.gpus}
    hosts = list(evidence.preflight.hosts.values()) if evidence.preflight else []
    on_amd, never_direct = _is_amd(evidence, hosts, models), _is_never_direct(hosts, models)
    on_gke = {port.link_layer for host in hosts for port in host.detection.selected}.intersection(GKE_LAYERS)
    for finding in findings:
        if finding.id == _SOCKET_FALLBACK and on_gke:
            yield finding.but(fix=f"Google's plugin did not load. Give --gpudirect {min(on_gke).lower()}.")
        elif not (never_direct and finding.id == _GPUDIRECT_OFF):
            yield finding.but(fix=_for_amd(finding.fix)) if on_amd else finding


def _is_never_direct(hosts: Sequence[HostPreflight], models: set[str]) -> bool:
    """Whether NCCL is right to copy through host memory."""
    if models and all(map(lacks_gpudirect, models)):
        return True
    if not hosts or any(map(is_superchip, models)):
        return False
    on_boards = any(map(has_gpu_mesh, models))
    return all(_has_only_far_adapters(host, on_a_board=on_boards) for host in hosts)


def _has_only_far_adapters(host: HostPreflight, *, on_a_board: bool) -> bool:
    """NCCL goes direct only within a PCIe switch. A virtual machine may hide one."""
    distances = [port.gpu_distance for port in host.detection.selected]
    on_efa = all(port.link_layer == EFA for port in host.detection.selected)
    # AWS hides a switch only on its boards of eight GPUs.
    may_hide = not on_efa or (on_a_board and len(host.detection.gpus) > 1)
    sees_the_bus = bool(host.readiness and not (host.readiness.virtual_machine and may_hide))
    by_default = "NCCL_NET_GDR_LEVEL" not in host.detection.user
    all_far = bool(distances) and all(one and one not in NEAR for one in distances)
    return sees_the_bus and by_default and all_far


def _is_amd(evidence: Evidence, hosts: Sequence[HostPreflight], models: set[str]) -> bool:
    """Advice matters most where PyTorch sees no GPU, so the bus and PyTorch's build count too."""
    on_the_bus = {host.detection.gpu_vendor for host in hosts} - {""}
    if vendors := on_the_bus or set(map(vendor_of, models)):
        return vendors == {AMD}
    return any("rocm" in (host.torch or "") or host.has_amd_devices for host in evidence.hosts)


def _for_amd(advice: str) -> str:
    for pattern, replacement in _FOR_AMD if advice else ():
        advice = re.sub(pattern, replacement, advice)
    return advice
