"""What hosts and ranks say about themselves."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    memory_bytes: int
    free_bytes: int
    pci: str = ""  # empty where PyTorch is too old to tell


@dataclass(frozen=True)
class HostSurvey:
    """The first thing that every run asks of a host, inside the workload's container."""

    name: str  # the scheduler's name for it
    hostname: str
    python: str
    executable: str
    cpus: int
    free_memory_bytes: int
    torch: str | None = None
    torch_error: str = ""
    cuda: str | None = None
    nccl: str | None = None
    backends: tuple[str, ...] = ()  # of nccl, gloo and mpi
    gpus: tuple[Gpu, ...] = ()
    has_gpu_devices: bool = False  # device nodes exist, whether or not torch can use them
    has_rdma: bool = False  # an active hardware RDMA port shows in sysfs
    settings: dict[str, str] = field(default_factory=dict)  # NCCL_* and the like, as the user set them
    has_amd_devices: bool = False
    nccl_error: str = ""  # why libnccl cannot be driven without PyTorch
    boot_id: str = ""  # the same for hosts that share a kernel, and so its processors

    @property
    def lacks_torch(self) -> bool:
        """It was asked for PyTorch, and has none."""
        return self.torch is None and bool(self.torch_error)


def gpu_models(surveys: Iterable[HostSurvey]) -> dict[str, str]:
    """By host, of those that have a GPU."""
    return {survey.name: survey.gpus[0].name for survey in surveys if survey.gpus}


@dataclass(frozen=True)
class SurveyRequest:
    torch: bool = True  # without it, `torch` and `torch_error` both stay empty
    gpus: bool = True
    probes_with_nccl: bool = False  # so PyTorch is asked after all if libnccl does not load


@dataclass(frozen=True)
class RankInfo:
    """Sent by a rank once it has joined its process group."""

    step: str
    rank: int
    world: int
    host: str
    pid: int
    backend: str
    gpu_uuid: str | None = None
    settings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class HostSoftware:
    """What the survey leaves out."""

    host: str
    container: str = ""  # the runtime that the agent finds itself in
    image: str = ""  # as that runtime names it
    system: str = ""  # the distribution inside it
    driver: str | None = None  # NVIDIA's
    mpi: str | None = None  # name and version
    mpi_error: str = ""  # why an MPI that is installed does not run
