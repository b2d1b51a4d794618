"""What the `node` and `baseline` tasks are sent, and what they send back."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from fabricheck.model.gpus import GpuHealth
from fabricheck.model.node import Detection, Wanted

Counters = dict[str, dict[str, int]]  # by port name, then by counter


@dataclass(frozen=True)
class PreflightRequest:
    """The parameters of a `node` task."""

    root: str = "/"
    wanted: Wanted = field(default_factory=Wanted)
    readiness: bool = False
    health: bool = False
    gpus: tuple[str, ...] = ()  # UUIDs of those whose health matters
    every_gpu: bool = False  # read them all where `gpus` is empty: PyTorch sees none on a sick host
    history: bool = False  # also read the watcher's
    state: str = ""  # where that is; by default, in its usual place below `root`


@dataclass(frozen=True)
class PcieLink:
    owner: str  # an adapter's name, or `GPU` and its address
    width: int
    max_width: int
    speed_gt_s: float = 0.0
    max_speed_gt_s: float = 0.0
    slot_width: int = 0  # the most that the other end can do; 0 if unknown
    slot_speed_gt_s: float = 0.0

    def at_best(self) -> PcieLink:
        """As wide and as fast as its card and its slot allow."""
        widest = min(self.max_width, self.slot_width or self.max_width)
        fastest = min(self.max_speed_gt_s, self.slot_speed_gt_s or self.max_speed_gt_s)
        if (widest, fastest) == (self.width, self.speed_gt_s):
            return self
        return replace(self, width=widest, speed_gt_s=fastest)

    @property
    def capacity_gbit_s(self) -> float:
        payload = 8 / 10 if self.speed_gt_s < 8 else 128 / 130  # the line code changed with PCIe 3, at 8 GT/s
        return self.width * self.speed_gt_s * payload


@dataclass(frozen=True)
class Verbs:
    """What libibverbs says in this container."""

    error: str = ""  # why the library does not load
    mtus: dict[str, int] = field(default_factory=dict)  # the active MTU of each port that it can open


@dataclass(frozen=True)
class TrafficClass:
    """How a RoCE port marks and queues NCCL's packets."""

    value: int  # the DSCP times four, plus the ECN bits
    priority: int | None = None  # None where the adapter's tables cannot be read
    lossless: tuple[int, ...] = ()  # the priorities that have flow control


@dataclass(frozen=True)
class Readiness:
    """What RDMA and GPUDirect need beside a working port. None: it could not be read."""

    memlock_bytes: int | None = None  # -1: unlimited
    ipc_lock: bool = False
    shm_bytes: int | None = None
    shm_free_bytes: int | None = None
    verbs: Verbs | None = None
    net_plugin: bool | None = None  # an NCCL network plugin is installed
    peer_memory: tuple[str, ...] = ()  # of nvidia_peermem, nv_mem, nv_mem_nc and amdkfd
    kernel: str = ""
    gpu_driver: str = ""
    open_gpu_driver: bool = False  # NVIDIA's open kernel modules, which DMA-BUF needs
    gpu_driver_options: dict[str, str] | None = None
    rdma_driver: str = ""
    virtual_machine: bool = False
    acs: dict[str, bool | None] = field(default_factory=dict)  # by bridge: it redirects peer traffic
    links: tuple[PcieLink, ...] = ()
    arp_ignore: dict[str, int] = field(default_factory=dict)  # by RoCE netdev
    hostname_addresses: tuple[str, ...] | None = None
    partition_keys: dict[str, tuple[int, ...]] = field(default_factory=dict)  # each InfiniBand port's table
    traffic_classes: dict[str, TrafficClass] = field(default_factory=dict)  # by RoCE port
    iommu: str = ""  # off, passthrough or translating
    numa_balancing: bool = False
    gdrcopy: bool = False  # /dev/gdrdrv is here
    imex_channel: bool = False
    machine_vendor: str = ""  # as the firmware names it
    topology_file: str = ""  # the one that NCCL will load


@dataclass(frozen=True)
class Health:
    """What changes while a node works, read before and after the benchmarks."""

    counters: Counters = field(default_factory=dict)
    gpus: tuple[GpuHealth, ...] | None = None  # None without the vendor's tool
    gpu_error: str = ""  # what that tool said when it failed
    xids: tuple[str, ...] | None = None  # `PCI-ADDRESS NUMBER [nonfatal]` for each one; None if unreadable


@dataclass(frozen=True)
class HostPreflight:
    detection: Detection
    readiness: Readiness | None = None
    health: Health | None = None


@dataclass(frozen=True)
class Baseline:
    """One GPU on its own, and with the others of its host."""

    host: str
    gpu: int
    model: str
    matmul_tflop_s: float
    copy_gb_s: float  # within the GPU's memory
    host_copy_gb_s: float  # from pinned host memory, over PCIe
    correct: bool = True
    peers: int = 1  # GPUs in the all-reduce
    all_reduce_busbw_gb_s: float | None = None
