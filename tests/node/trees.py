"""Stand-in /sys, /proc and /dev trees, laid out as the kernel lays them out.

tree = Tree(tmp_path / "gpu01")
tree.interface("eth0", "192.168.0.5/24", default=True)
tree.infiniband("mlx5_0")
tree.roce("mlx5_1", "net1", "10.1.0.5/24", rate=100)
detect(tree.root)
"""

import ipaddress
import os
import zlib
from pathlib import Path

STATES = {"DOWN": "1: DOWN", "INIT": "2: INIT", "ACTIVE": "4: ACTIVE"}
EMPTY_GID = ":".join(["0000"] * 8)
ROUTE_HEADER = "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT"


class Tree:
    """All links are relative, so a tree can be moved or mounted elsewhere."""

    def __init__(self, root, host="node"):
        self.root = Path(root)
        self.host = host
        self._interfaces = 0
        self._devices = 0
        self._buses = 0
        self.write("proc/sys/kernel/hostname", host)
        self.write("proc/net/route", ROUTE_HEADER)
        (self.root / "dev").mkdir(exist_ok=True)
        self.interface("lo", "127.0.0.1/8", type=772)

    def write(self, path, value, mode="w"):
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(target, mode) as file:
            file.write(f"{value}\n")

    def files(self, folder, /, **values):
        for name, value in values.items():
            if value is not None:
                self.write(f"{folder}/{name}", value)

    def link(self, path, target):
        source = self.root / path
        source.parent.mkdir(parents=True, exist_ok=True)
        (self.root / target).mkdir(parents=True, exist_ok=True)
        source.symlink_to(os.path.relpath(self.root / target, source.parent.resolve()))

    def interface(self, name, *addresses, default=False, metric=0, up=True, mtu=1500, type=1, **more):
        self._interfaces += 1
        state = {"operstate": "up" if up else "down", "flags": "0x1003" if up else "0x1002"}
        self.files(f"sys/class/net/{name}", ifindex=self._interfaces, mtu=mtu, type=type, **state, **more)
        for address in map(ipaddress.ip_interface, addresses):
            if address.version == 6:
                self.write("proc/net/if_inet6", f"{address.ip.packed.hex()} 02 40 00 80 {name}", "a")
                continue
            self.write("proc/net/fib_trie", f"   |-- {address.ip}\n      /32 host LOCAL", "a")
            if name != "lo" and up and address.network.prefixlen < 32:
                self._route(name, address.network, 1, metric)
        if default:
            self._route(name, ipaddress.ip_network("0.0.0.0/0"), 3, metric)

    def _route(self, name, network, flags, metric):
        destination, mask = (a.packed[::-1].hex().upper() for a in (network.network_address, network.netmask))
        gateway = "0100000A" if flags & 2 else "00000000"
        row = f"{name}\t{destination}\t{gateway}\t{flags:04}\t0\t0\t{metric}\t{mask}\t0\t0\t0"
        self.write("proc/net/route", row, "a")

    def switch(self, numa=0):
        """A PCIe switch under a root complex of its own. Returns what `under=` takes."""
        bus = self._bus()
        port = f"sys/devices/pci0000:{bus}/0000:{bus}:01.0"
        upstream = f"{port}/0000:{self._bus()}:00.0"
        self.files(upstream, numa_node=numa)
        return upstream

    def function(self, under=None, *, beside=None, **values):
        """A PCI function below a switch, `beside` another on its card, or else on a root port."""
        if beside:
            path = beside[:-1] + str(len(list((self.root / beside).parent.glob("0000:*"))))
        else:
            bus = self._bus()
            path = f"{under or f'sys/devices/pci0000:{bus}'}/0000:{bus}:01.0/0000:{self._bus()}:00.0"
        numa = (self.root / under / "numa_node").read_text().strip() if under else 0
        widths = {"current_link_width": 16, "max_link_width": 16}
        speeds = {"current_link_speed": "32.0 GT/s PCIe", "max_link_speed": "32.0 GT/s PCIe"}
        self.files(path, **{"numa_node": numa, **widths, **speeds, **values})
        self.link(f"sys/bus/pci/devices/{Path(path).name}", path)
        return path

    def _bus(self):
        self._buses += 1
        return f"{self._buses:02x}"

    def gpu(self, under=None):
        return self.function(under, vendor="0x10de", **{"class": "0x030200"})

    def adapter(self, name, *, model="MT4129", board=None, firmware="28.41.1000", pci=None, opens=True):
        """A device with no port yet. `pci` is a path from `function`."""
        folder = f"sys/class/infiniband/{name}"
        self.files(folder, hca_type=model, board_id=board, fw_ver=firmware, node_type="1: CA")
        self.files(folder, node_guid=self.guid(name))
        if pci:
            self.link(f"{folder}/device", pci)
        uverbs = f"uverbs{self._devices}"
        self._devices += 1
        self.write(f"sys/class/infiniband_verbs/{uverbs}/ibdev", name)
        if opens:
            self.write(f"dev/infiniband/{uverbs}", "")

    def guid(self, device, port=1):
        """Different on every host, device and port."""
        digits = f"a088c2{zlib.crc32(f'{self.host}/{device}'.encode()):08x}{port:02x}"
        return ":".join(digits[start : start + 4] for start in range(0, 16, 4))

    def port(self, device, layer, *, port=1, rate=400, state="ACTIVE", sm_lid=0, slots=8, **adapter):
        if not (self.root / "sys/class/infiniband" / device).exists():
            self.adapter(device, **adapter)
        folder = f"sys/class/infiniband/{device}/ports/{port}"
        physical = "2: Polling" if state == "DOWN" else "5: LinkUp"
        self.files(folder, state=STATES[state], phys_state=physical, link_layer=layer, sm_lid=hex(sm_lid))
        self.files(folder, rate=f"{rate} Gb/sec (4X NDR)")
        self.files(f"{folder}/gids", **{str(slot): EMPTY_GID for slot in range(slots)})
        return folder

    def infiniband(self, device, *, guid=None, sm_lid=1, **settings):
        """`guid` is an integer. Other settings are those of `port` and `adapter`."""
        folder = self.port(device, "InfiniBand", sm_lid=sm_lid, **settings)
        low = guid or int(self.guid(device, settings.get("port", 1)).replace(":", ""), 16)
        self.write(f"{folder}/gids/0", ipaddress.IPv6Address((0xFE80 << 112) + low).exploded)
        return folder

    def roce(self, device, netdev, *addresses, first_slot=0, mtu=9000, default=False, **settings):
        """As mlx5 fills the table: link-local first, then each address, each as RoCE v1 and then v2."""
        folder = self.port(device, "Ethernet", **settings)
        link_local = f"fe80::{self.guid(device)}/64"
        up = settings.get("state", "ACTIVE") == "ACTIVE"
        self.interface(netdev, link_local, *addresses, mtu=mtu, up=up, default=default)
        for position, address in enumerate((link_local, *addresses)):
            for offset, kind in enumerate(("IB/RoCE v1", "RoCE v2")):
                self.gid(folder, first_slot + 2 * position + offset, address.split("/")[0], kind, netdev)
        return folder

    def gid(self, port_folder, slot, address, kind, netdev):
        value = int(ipaddress.IPv6Address(address if ":" in address else f"::ffff:{address}"))
        digits = f"{value:032x}"
        self.write(f"{port_folder}/gids/{slot}", ":".join(digits[at : at + 4] for at in range(0, 32, 4)))
        self.write(f"{port_folder}/gid_attrs/types/{slot}", kind)
        self.write(f"{port_folder}/gid_attrs/ndevs/{slot}", netdev)


def infiniband_node(root, host="node", rails=8, *, gpus=False, **settings):
    """A healthy node: eth0, and `rails` ports from mlx5_0 up, each with a GPU beside it if `gpus`."""
    tree = Tree(root, host)
    tree.interface("eth0", "192.168.0.5/24", default=True)
    for rail in range(rails):
        switch = tree.switch(numa=2 * rail // rails) if gpus else None
        if gpus:
            tree.gpu(switch)
        tree.infiniband(f"mlx5_{rail}", pci=tree.function(switch), **settings)
    return tree


def roce_node(root, host="node", rails=2, *, number=5, **settings):
    """A healthy node: eth0, and `rails` ports from mlx5_0 up, on net1 (10.1.0.`number`) and so on."""
    tree = Tree(root, host)
    tree.interface("eth0", f"192.168.0.{number}/24", default=True)
    for rail in range(rails):
        tree.roce(f"mlx5_{rail}", f"net{rail + 1}", f"10.{rail + 1}.0.{number}/24", **settings)
    return tree
