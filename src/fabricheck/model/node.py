"""One node's adapters, interfaces and GPUs, and what detection made of them."""

from __future__ import annotations

from dataclasses import dataclass, field

INFINIBAND, ETHERNET, EFA = "InfiniBand", "Ethernet", "EFA"
GKE_LAYERS = ("TCPX", "TCPXO")  # Google's GPUDirect, over adapters that are no RDMA devices
PLUGIN_LAYERS = (EFA, *GKE_LAYERS)  # NCCL reaches these through a plugin, which ignores NCCL_IB_HCA
DISTANCES = ("PIX", "PXB", "PHB", "NODE", "SYS")  # nearest first, as nvidia-smi names them
NEAR = DISTANCES[:2]  # below one PCIe switch


def is_link_local(address: str) -> bool:
    return address.startswith(("fe80:", "169.254."))


@dataclass(frozen=True)
class Gid:
    """One used slot of a port's address table."""

    index: int
    address: str  # dotted if it is an IPv4 address
    roce_version: int | None = None
    netdev: str = ""

    @property
    def ipv4(self) -> bool:
        return ":" not in self.address

    @property
    def routable(self) -> bool:
        return not is_link_local(self.address)


class PortNames:
    """For what stands for one port of an adapter."""

    device: str
    port: int

    @property
    def name(self) -> str:
        return f"{self.device}:{self.port}"

    @property
    def adapter(self) -> str:
        """As findings and NCCL's log reader name it: `mlx5_0`, or `mlx5_0:2` for a second port."""
        return self.device if self.port == 1 else self.name


@dataclass(frozen=True)
class Port(PortNames):
    """One port of an RDMA device, or one of Google's GPUDirect interfaces."""

    device: str
    port: int
    selected: bool = False  # NCCL will use it
    reason: str = ""
    rail: bool = False  # part of the compute fabric, whether or not it works
    state: str = ""  # ACTIVE, DOWN, INIT, ...
    physical_state: str = ""
    rate_gbit_s: float = 0.0  # 0 if unknown; for a bond, of its working members together
    link_layer: str = ""  # InfiniBand, Ethernet, EFA, TCPX, TCPXO, iWARP or Unknown
    guid: str | None = None  # 0x and 16 digits
    lid: int | None = None
    sm_lid: int | None = None
    netdev: str = ""
    mtu: int | None = None  # of the netdev
    gids: tuple[Gid, ...] | None = None  # the slots in use; None where there is no table
    model: str = ""
    board: str = ""
    firmware: str = ""
    driver: str = ""
    software: bool = False  # Soft-RoCE
    card: str = ""  # equal for the ports of one card
    pci: str = ""
    parent_pci: str = ""  # set for an SR-IOV virtual function
    bond_members: dict[str, float] = field(default_factory=dict)  # Gb/s of each; 0 for one that is down
    gpu_distances: dict[str, str] = field(default_factory=dict)  # by the GPU's PCI address
    uverbs: str = ""
    open_error: str = ""  # why this container cannot open the device
    twin: str = ""  # the device that reaches the same physical port over another PCIe link
    manages_nvswitch: bool = False  # it leads to the NVSwitches of an HGX B200 or B300 board, and no further
    back_to_back: bool = False  # cabled straight to its peer, so that an IPv4 link-local address will do

    @property
    def wire(self) -> tuple[str, int]:
        """Equal for the devices that share one physical port: virtual functions, and PCIe halves."""
        return self.parent_pci or min(self.device, self.twin or self.device), self.port

    @property
    def active(self) -> bool:
        return self.state == "ACTIVE"

    @property
    def gpu_distance(self) -> str | None:
        """To the nearest GPU."""
        return min(self.gpu_distances.values(), key=DISTANCES.index, default=None)

    @property
    def nearest_gpus(self) -> tuple[str, ...]:
        nearest = self.gpu_distance
        return tuple(gpu for gpu, distance in self.gpu_distances.items() if distance == nearest)

    @property
    def roce_mtu(self) -> int | None:
        """The largest RDMA MTU that fits the netdev's, after the 96 bytes that the kernel sets aside."""
        if self.link_layer != ETHERNET or not self.mtu:
            return None
        return next((size for size in (4096, 2048, 1024, 512, 256) if size <= self.mtu - 96), None)


@dataclass(frozen=True)
class Interface:
    """An IP interface."""

    name: str
    up: bool = True
    addresses: tuple[str, ...] = ()
    networks: tuple[str, ...] = ()  # IPv4 subnets that it reaches directly, link-local ones aside
    default_route: int | None = None  # 0 for the best default route, 1 for the next, ...
    host_only: bool = False  # loopback, or a bridge for containers or virtual machines
    physical: bool = False
    speed_gbit_s: float = 0.0  # 0 if unknown, as on some virtual adapters

    @property
    def addressed(self) -> bool:
        return bool(self.addresses or self.networks) or self.default_route is not None

    @property
    def routable(self) -> bool:
        """Peers can reach it, as far as this node can tell."""
        on_a_network = bool(self.networks) or not all(map(is_link_local, self.addresses))
        return self.up and not self.host_only and (on_a_network or self.default_route is not None)


@dataclass(frozen=True)
class Wanted:
    """What the user asks of detection."""

    require_rdma: bool = False
    expect_hcas: int | None = None
    expect_rate: float | None = None  # Gb/s
    socket_interface: str = "routable"  # or rdma
    nccl_version: str | None = None  # None: that of the library found here, if any


@dataclass(frozen=True)
class Detection:
    """All that the rules need to know about one node's ports and settings."""

    host: str
    wanted: Wanted = Wanted()
    ports: tuple[Port, ...] = ()
    interfaces: tuple[Interface, ...] = ()  # in the kernel's order
    gpus: tuple[str, ...] = ()  # PCI addresses, in order
    nccl_version: str | None = None
    user: dict[str, str] = field(default_factory=dict)  # from the environment and NCCL's files
    misspelt: tuple[str, ...] = ()  # names in NCCL's files, on lines that NCCL cannot read
    env: dict[str, str] = field(default_factory=dict)  # what to run with; the user's values where set
    gpu_vendor: str = ""  # NVIDIA or AMD
    gpu_model: str = ""  # where the driver or the PCI id tells

    @property
    def selected(self) -> tuple[Port, ...]:
        return tuple(port for port in self.ports if port.selected)

    @property
    def compute_ports(self) -> tuple[Port, ...]:
        """Those in use, and the rails that are not."""
        return tuple(port for port in self.ports if port.selected or port.rail)

    @property
    def network_ports(self) -> tuple[Port, ...]:
        """Those that can lead to another host."""
        return tuple(port for port in self.ports if not port.manages_nvswitch)

    @property
    def knows_routes(self) -> bool:
        """False for a copied tree without /proc, where addresses may not show."""
        return any(one.networks or one.default_route is not None for one in self.interfaces)

    @property
    def detected(self) -> dict[str, str]:
        """The settings that the user left open."""
        return {name: value for name, value in self.env.items() if name not in self.user}

    @property
    def rates_gbit_s(self) -> dict[str, float]:
        """Of each selected port that shows its rate. The devices of one wire share it."""
        ports = [port for port in self.selected if port.rate_gbit_s]
        wires = [port.wire for port in ports]
        return {port.adapter: port.rate_gbit_s / wires.count(wire) for port, wire in zip(ports, wires)}
