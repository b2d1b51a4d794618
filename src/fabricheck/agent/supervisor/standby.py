"""What a supervisor says of itself before it has a role, where no scheduler knows its address."""

from __future__ import annotations

import os
import socket
from ipaddress import ip_address

from fabricheck.agent.supervisor.link import listen
from fabricheck.agent.wire import Message
from fabricheck.node.interfaces import read_interfaces
from fabricheck.node.sysfs import BOOT_ID


def introduction(bind: str | None) -> Message:
    with listen(bind or "", [0]) as probe:
        free_port = probe.getsockname()[1]
    addresses = [bind] if bind else _addresses()
    return {"type": "ready", "addresses": addresses, "port": free_port, "machine": _machine()}


def _addresses() -> list[str]:
    """Best first. The one that ssh came in by is known to work, unless it is the end of a tunnel."""
    came_in_by = os.environ.get("SSH_CONNECTION", "").split()[2:3]
    interfaces = [interface for interface in read_interfaces("") if interface.routable]
    interfaces.sort(key=lambda interface: interface.default_route is None)
    others = [address for interface in interfaces for address in interface.addresses]
    usable = [address for address in dict.fromkeys([*came_in_by, *others]) if _leads_here(address)]
    return usable or [socket.gethostname()]


def _leads_here(address: str) -> bool:
    try:
        parsed = ip_address(address)
    except ValueError:
        return False
    return not (parsed.is_loopback or parsed.is_link_local)


def _machine() -> str:
    """The same for two names of one network stack, between which no network could be tested."""
    try:
        with open(BOOT_ID) as boot:
            return f"{boot.read().strip()} {os.readlink('/proc/self/ns/net')} {socket.gethostname()}"
    except OSError:
        return ""
