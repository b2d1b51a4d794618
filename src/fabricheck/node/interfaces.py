"""IP interfaces, with their addresses and routes."""

from __future__ import annotations

import fcntl
import os
import socket
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from fabricheck.model.node import Interface, Port, is_link_local
from fabricheck.node import sysfs

_LOOPBACK_TYPE = 772
_IFF_UP = 0x1
_RTF_GATEWAY, _RTF_REJECT = 0x2, 0x200
_SIOCGIFADDR = 0x8915
_IFREQ_BYTES, _IFREQ_ADDRESS = 40, slice(20, 24)  # struct ifreq, and the IPv4 address in it
_AVOIDED_BY_NCCL = ("docker", "virbr")


@dataclass(frozen=True)
class Route:
    interface: str
    network: IPv4Network
    direct: bool  # to a subnet or a host, with no gateway between
    metric: int


def read_interfaces(root: str, ports: Sequence[Port] = ()) -> list[Interface]:
    folder = f"{root}/sys/class/net"
    routes = list(_ipv4_routes(root))
    names = [name for name in sysfs.names(folder) if os.path.isdir(f"{folder}/{name}")]
    names = names or sorted({route.interface for route in routes})
    names.sort(key=lambda name: sysfs.number(f"{folder}/{name}/ifindex") or sys.maxsize)
    pairs = [
        *(_ipv4_in_copy(root, routes, names) if root else _ipv4_from_kernel(names)),
        *_ipv6_addresses(root),
        *((gid.netdev, gid.address) for port in ports for gid in port.gids or ()),
    ]
    addresses: dict[str, list[str]] = defaultdict(list)
    for name, address in dict.fromkeys(pairs):
        addresses[name].append(address)
    defaults = _default_routes(root, routes, addresses)
    return [
        Interface(
            name,
            up=_is_up(f"{folder}/{name}"),
            addresses=tuple(addresses[name]),
            networks=_networks(name, routes),
            default_route=defaults.index(name) if name in defaults else None,
            host_only=name not in defaults and _is_host_only(folder, name),
            physical=os.path.exists(f"{folder}/{name}/device") or os.path.isdir(f"{folder}/{name}/bonding"),
            speed_gbit_s=max(sysfs.number(f"{folder}/{name}/speed") or 0, 0) / 1000,
        )
        for name in names
    ]


def _is_up(path: str) -> bool:
    flags = sysfs.number(f"{path}/flags")
    enabled = flags is None or bool(flags & _IFF_UP)
    return enabled and sysfs.text(f"{path}/operstate") not in ("down", "lowerlayerdown", "notpresent")


def _is_host_only(folder: str, name: str) -> bool:
    if name == "lo" or name.startswith(_AVOIDED_BY_NCCL):
        return True
    if os.path.isdir(f"{folder}/{name}/bridge"):
        members = [f"{folder}/{member}" for member in sysfs.entries(f"{folder}/{name}/brif")]
        return not any(map(_leads_outside, members))
    return sysfs.number(f"{folder}/{name}/type") == _LOOPBACK_TYPE


def _leads_outside(path: str) -> bool:
    """Hardware, or a bond or VLAN on top of something."""
    return any(entry == "device" or entry.startswith("lower_") for entry in sysfs.entries(path))


def _ipv4_routes(root: str) -> Iterator[Route]:
    for line in sysfs.lines(f"{root}/proc/net/route"):
        with suppress(ValueError, OverflowError):
            name, destination, _, flags, _, _, metric, mask = line.split()[:8]
            network = IPv4Network(f"{_route_address(destination)}/{_route_address(mask)}", strict=False)
            direct = network.prefixlen > 0 and not int(flags, 16) & _RTF_GATEWAY
            if not int(flags, 16) & _RTF_REJECT:
                yield Route(name, network, direct, int(metric))


def _route_address(digits: str) -> IPv4Address:
    """The table prints an address as a number in the machine's byte order."""
    return IPv4Address(int(digits, 16).to_bytes(4, sys.byteorder))


def _networks(name: str, routes: Sequence[Route]) -> tuple[str, ...]:
    direct = dict.fromkeys(route.network for route in routes if route.interface == name and route.direct)
    return tuple(str(subnet) for subnet in direct if subnet.num_addresses > 1 and not subnet.is_link_local)


def _default_routes(root: str, routes: Sequence[Route], addresses: dict[str, list[str]]) -> list[str]:
    """Interfaces with a default route and an address to use it from: IPv4 first, then by metric."""
    ranked = []
    for route in routes:
        ipv4 = [address for address in addresses.get(route.interface, ()) if ":" not in address]
        if route.network.prefixlen == 0 and not (ipv4 and all(map(is_link_local, ipv4))):
            ranked.append((4, route.metric, route.interface))
    for row in map(str.split, sysfs.lines(f"{root}/proc/net/ipv6_route")):
        with suppress(ValueError):
            _, prefix_length, _, _, _, metric, _, _, _, name = row
            if prefix_length == "00" and not all(map(is_link_local, addresses.get(name, ()))):
                ranked.append((6, sysfs.integer(metric, 16) or 0, name))
    return list(dict.fromkeys(name for _, _, name in sorted(ranked) if name != "lo"))


def _ipv4_from_kernel(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """No file says which interface holds an IPv4 address, so the running kernel is asked."""
    for name in names:
        with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            reply = fcntl.ioctl(handle, _SIOCGIFADDR, os.fsencode(name).ljust(_IFREQ_BYTES, b"\0"))
            yield name, socket.inet_ntoa(reply[_IFREQ_ADDRESS])


def _ipv4_in_copy(root: str, routes: Sequence[Route], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Local addresses, each given to the interface whose subnet holds it.

    A /32 has no route. It goes to the interface that is up without any, if there is just one.
    """
    yield "lo", "127.0.0.1"
    routed = {"lo", *(route.interface for route in routes)}
    bare = [name for name in names if name not in routed and _is_up(f"{root}/sys/class/net/{name}")]
    trie = sysfs.lines(f"{root}/proc/net/fib_trie")
    for leaf, kind in zip(trie, trie[1:]):
        if kind.endswith("host LOCAL"):
            with suppress(ValueError):
                address = IPv4Address(leaf.rpartition(" ")[2])
                owners = [route.interface for route in routes if route.direct and address in route.network]
                if not owners and len(bare) == 1 and not address.is_loopback:
                    owners = bare
                yield from ((owner, str(address)) for owner in owners)


def _ipv6_addresses(root: str) -> Iterator[tuple[str, str]]:
    for row in map(str.split, sysfs.lines(f"{root}/proc/net/if_inet6")):
        with suppress(IndexError, ValueError):
            yield row[5], socket.inet_ntop(socket.AF_INET6, bytes.fromhex(row[0]))
