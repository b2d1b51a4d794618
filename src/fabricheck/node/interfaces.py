"""IP interfaces, with their addresses and routes."""

from __future__ import annotations

import fcntl
import os
import sys
from _socket import AF_INET, AF_INET6, SOCK_DGRAM, inet_aton, inet_ntoa, inet_ntop, socket
from collections.abc import Iterator, Sequence

from fabricheck.model.node import Interface, Port, is_link_local
from fabricheck.node import sysfs

_LOOPBACK_TYPE = 772
_IFF_UP = 0x1
_RTF_GATEWAY, _RTF_REJECT = 0x2, 0x200
_SIOCGIFADDR = 0x8915
_AVOIDED_BY_NCCL = ("docker", "virbr")

Route = tuple[str, int, int, bool, int]  # interface, network, mask, has a gateway, metric


def read_interfaces(root: str, ports: Sequence[Port] = ()) -> list[Interface]:
    folder = f"{root}/sys/class/net"
    routes = list(_ipv4_routes(root))
    names = [name for name in sysfs.names(folder) if os.path.isdir(f"{folder}/{name}")]
    names = names or sorted({route[0] for route in routes})
    names.sort(key=lambda name: sysfs.number(f"{folder}/{name}/ifindex") or sys.maxsize)
    pairs = [
        *(_ipv4_in_copy(root, routes) if root else _ipv4_from_kernel(names)),
        *_ipv6_addresses(root),
        *((gid.netdev, gid.address) for port in ports for gid in port.gids or ()),
    ]
    addresses: dict[str, tuple[str, ...]] = dict.fromkeys(names, ())
    for name, address in dict.fromkeys(pairs):
        addresses[name] = (*addresses.get(name, ()), address)
    defaults = _default_routes(root, routes, addresses)
    return [
        Interface(
            name,
            up=_is_up(f"{folder}/{name}"),
            addresses=addresses[name],
            networks=_networks(name, routes),
            default_route=defaults.index(name) if name in defaults else None,
            host_only=name not in defaults and _is_host_only(folder, name),
            physical=os.path.exists(f"{folder}/{name}/device") or os.path.isdir(f"{folder}/{name}/bonding"),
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
        try:
            name, network, _, flags, _, _, metric, mask = line.split()[:8]
            if not int(flags, 16) & _RTF_REJECT:
                yield (
                    name,
                    _swapped(network),
                    _swapped(mask),
                    bool(int(flags, 16) & _RTF_GATEWAY),
                    int(metric),
                )
        except (ValueError, OverflowError):
            continue


def _swapped(digits: str) -> int:
    return int.from_bytes(int(digits, 16).to_bytes(4, sys.byteorder), "big")


def _networks(name: str, routes: Sequence[Route]) -> tuple[str, ...]:
    direct = (
        f"{inet_ntoa(network.to_bytes(4, 'big'))}/{bin(mask).count('1')}"
        for owner, network, mask, gateway, _ in routes
        if owner == name and not gateway and 0 < mask < 0xFFFFFFFF
    )
    return tuple(dict.fromkeys(network for network in direct if not is_link_local(network)))


def _default_routes(root: str, routes: Sequence[Route], addresses: dict[str, tuple[str, ...]]) -> list[str]:
    """Interfaces with a default route and an address to use it from, the best first."""
    ranked = []
    for name, _, mask, _, metric in routes:
        ipv4 = [address for address in addresses.get(name, ()) if ":" not in address]
        if mask == 0 and not (ipv4 and all(map(is_link_local, ipv4))):
            ranked.append((4, metric, name))
    for row in map(str.split, sysfs.lines(f"{root}/proc/net/ipv6_route")):
        if len(row) == 10 and row[1] == "00" and not all(map(is_link_local, addresses.get(row[9], ()))):
            ranked.append((6, sysfs.integer(row[5], 16) or 0, row[9]))
    return list(dict.fromkeys(name for _, _, name in sorted(ranked) if name != "lo"))


def _ipv4_from_kernel(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """No file says which interface holds an IPv4 address, so the running kernel is asked."""
    try:
        handle = socket(AF_INET, SOCK_DGRAM)
    except OSError:
        return
    for name in names:
        try:
            reply = fcntl.ioctl(handle.fileno(), _SIOCGIFADDR, os.fsencode(name).ljust(40, b"\0"))
        except OSError:
            continue
        yield name, inet_ntoa(reply[20:24])
    handle.close()


def _ipv4_in_copy(root: str, routes: Sequence[Route]) -> Iterator[tuple[str, str]]:
    """Local addresses, each given to the interface whose subnet holds it."""
    yield "lo", "127.0.0.1"
    trie = sysfs.lines(f"{root}/proc/net/fib_trie")
    for leaf, kind in zip(trie, trie[1:]):
        if kind.endswith("host LOCAL"):
            address = leaf.rpartition(" ")[2]
            try:
                value = int.from_bytes(inet_aton(address), "big")
            except (OSError, ValueError):
                continue
            for name, network, mask, gateway, _ in routes:
                if mask and not gateway and value & mask == network:
                    yield name, address


def _ipv6_addresses(root: str) -> Iterator[tuple[str, str]]:
    for row in map(str.split, sysfs.lines(f"{root}/proc/net/if_inet6")):
        try:
            yield row[5], inet_ntop(AF_INET6, bytes.fromhex(row[0]))
        except (IndexError, ValueError):
            continue
