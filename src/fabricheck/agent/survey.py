"""What this host can run: Python, PyTorch, GPUs and memory."""

from __future__ import annotations

import os
import platform
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fabricheck.agent.context import TaskContext, TaskError
from fabricheck.agent.native.cuda import Driver
from fabricheck.agent.native.nccl import Nccl, NcclError
from fabricheck.agent.settings import communication_settings
from fabricheck.model.hosts import Gpu, HostSurvey, SurveyRequest
from fabricheck.node import sysfs
from fabricheck.node.adapters import read_ports

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def run(context: TaskContext) -> None:
    survey = HostSurvey(
        name=context.task.host,
        hostname=socket.gethostname(),
        python=platform.python_version(),
        executable=sys.executable,
        cpus=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        free_memory_bytes=free_memory_bytes(),
        has_gpu_devices=has_gpu_devices(),
        has_amd_devices=Path("/dev/kfd").exists(),
        has_rdma=_has_rdma(),
        settings=communication_settings(),
        boot_id=sysfs.text(sysfs.BOOT_ID),
    )
    request = context.params(SurveyRequest)
    if request.torch:
        survey = _through_torch(survey)
    if survey.has_gpu_devices and request.gpus:
        survey = _through_libraries(survey)
        if survey.nccl_error and not request.torch and request.probes_with_nccl:
            survey = _through_torch(survey)
    context.emit("survey", survey)


def _through_torch(survey: HostSurvey) -> HostSurvey:
    try:
        survey = _with_torch(survey)
        return replace(survey, gpus=_gpus())
    except Exception as error:  # a broken installation or driver can raise anything
        return replace(survey, torch_error=f"{type(error).__name__}: {error}")


def _through_libraries(survey: HostSurvey) -> HostSurvey:
    """Whether a probe can do without PyTorch; and if that was not asked, the GPUs and NCCL's version."""
    asked_torch = bool(survey.torch or survey.torch_error)
    try:
        if not asked_torch:
            survey = replace(survey, gpus=Driver().gpus())
        version = Nccl().version()
    except (OSError, AttributeError, NcclError, TaskError) as error:
        return replace(survey, nccl_error=str(error))
    if asked_torch and version != survey.nccl:
        return replace(survey, nccl_error=f"libnccl is {version}, but PyTorch has {survey.nccl or 'none'}")
    return replace(survey, nccl=version)


def has_gpu_devices() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*")) or Path("/dev/kfd").exists()


def free_memory_bytes() -> int:
    """What the kernel could give, within the container's limit."""
    free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, IndexError, ValueError):
        free = int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024
    for limit in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()))
    return free


def _has_rdma() -> bool:
    return any(port.active and not port.software and not port.manages_nvswitch for port in read_ports(""))


def _with_torch(survey: HostSurvey) -> HostSurvey:
    import torch
    import torch.distributed as dist

    names = ("nccl", "gloo", "mpi") if dist.is_available() else ()
    backends = tuple(name for name in names if getattr(dist, f"is_{name}_available")())
    nccl = ".".join(map(str, torch.cuda.nccl.version()[:3])) if "nccl" in backends else None
    return replace(
        survey, torch=str(torch.__version__), cuda=torch.version.cuda, nccl=nccl, backends=backends
    )


def _gpus() -> tuple[Gpu, ...]:
    import torch

    built_for_gpus = torch.version.cuda or torch.version.hip
    if built_for_gpus and has_gpu_devices() and not torch.cuda.is_available():
        torch.cuda.current_device()  # raises the reason, such as a stopped fabric manager
    gpus = []
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        properties = torch.cuda.get_device_properties(index)
        free, total = torch.cuda.mem_get_info(index)
        gpus.append(
            Gpu(properties.name, str(getattr(properties, "uuid", "")), total, free, pci_address(properties))
        )
    return tuple(gpus)


def pci_address(properties: Any) -> str:
    if not hasattr(properties, "pci_bus_id"):
        return ""
    return f"{properties.pci_domain_id:04x}:{properties.pci_bus_id:02x}:{properties.pci_device_id:02x}.0"
