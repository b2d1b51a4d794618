"""What the watcher sees, and what it remembers. Times are Unix times in seconds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from fabricheck.model.gpus import GpuHealth
from fabricheck.model.node import Port, PortNames
from fabricheck.model.optics import Optics
from fabricheck.model.preflight import Counters, Health

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
SETTLING_S = 10 * MINUTE  # drivers load, firmware resets and links train more than once after a boot

Fault = Literal["", "down", "slower", "gone"]


@dataclass(frozen=True)
class Policy:
    window_s: float = 6 * HOUR
    clean_s: float = DAY  # so that last night's drop is still named today
    expect_hcas: int | None = None


@dataclass(frozen=True)
class Sample:
    """One look at sysfs."""

    time: float
    host: str
    boot_id: str = ""
    uptime_s: float | None = None
    ports: tuple[Port, ...] = ()
    counters: Counters = field(default_factory=dict)
    gpus: int = 0  # on the bus
    lent: tuple[str, ...] = ()  # PCI addresses of adapters that another network namespace holds


@dataclass(frozen=True)
class ToolSample:
    """What the vendors' programs said. They are slow, so each is asked now and then."""

    health: Health | None = None
    optics: dict[str, Optics] = field(default_factory=dict)  # by port name


@dataclass(frozen=True)
class Event:
    time: float
    subject: str  # an adapter, a GPU, or empty for the node
    what: str


@dataclass(frozen=True)
class Tally:
    """How far some counters have risen since a time."""

    time: float = 0.0
    rises: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Signal:
    """A rail's latest reading from mlxlink, and how it differs from earlier ones."""

    time: float
    optics: Optics
    best_rx_dbm: tuple[float, ...] = ()  # of each lane, with this module
    new_errors: int = 0  # those that error correction missed since the reading before
    new_error_rate: float = 0.0  # per bit


@dataclass(frozen=True)
class Rail(PortNames):
    device: str
    port: int = 1
    pci: str = ""
    guid: str = ""
    netdev: str = ""
    link_layer: str = ""
    state: str = ""  # as last read
    readable: bool = True
    rate_gbit_s: float = 0.0
    best_rate_gbit_s: float = 0.0
    has_worked: bool = False  # if not, it only looks like a rail, and may never have been cabled
    fault: Fault = ""
    counters: dict[str, int] = field(default_factory=dict)
    drops: tuple[float, ...] = ()  # when, for the recent ones
    drops_total: int = 0
    drop_uncounted: bool = False  # its state showed a drop that its counters may yet show
    troubled_at: float = 0.0  # when it was last seen to drop or to be down
    flapping_since: float | None = None
    errors: Tally = field(default_factory=Tally)  # since the start of the present hour of counting
    burst: Tally | None = None  # the last such hour that had too many
    signal: Signal | None = None

    @property
    def is_up(self) -> bool:
        return self.state == "ACTIVE"


@dataclass(frozen=True)
class Xid:
    time: float
    gpu: str
    number: int
    unanswered: bool = False  # the vendor's program has failed ever since


@dataclass(frozen=True)
class Gpus:
    present: int = 0
    most: int = 0
    missing: bool = False
    read_at: float = 0.0
    health: tuple[GpuHealth, ...] = ()
    tool_error: str = ""
    old_ecc: dict[str, int] = field(default_factory=dict)  # by GPU: the errors that it had when first seen
    logged: dict[str, int] | None = None  # how often the kernel's log holds each Xid
    xids: tuple[Xid, ...] = ()  # the hardware faults that came while we watched


@dataclass(frozen=True)
class Memory:
    """All that a verdict needs. It is stored, so a new field needs a default."""

    time: float = 0.0  # of the last sample
    host: str = ""
    boot_id: str = ""
    uptime_s: float | None = None
    policy: Policy = field(default_factory=Policy)
    rails: tuple[Rail, ...] = ()
    gpus: Gpus = field(default_factory=Gpus)
    side_ports: dict[str, float] = field(default_factory=dict)  # those seen at work, with their best rates
    incomplete: bool = False  # the rails are too few, or some have never been as fast as the others

    @property
    def is_settling(self) -> bool:
        return self.uptime_s is not None and self.uptime_s < SETTLING_S


@dataclass(frozen=True)
class History:
    """A node's memory as a reader found it, with that node's own clock."""

    host: str
    now: float
    memory: Memory | None = None
    error: str = ""  # why it could not be read
