"""Samples of sysfs. They open no device and send no packet."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace

from fabricheck.model.node import Port, Wanted
from fabricheck.node import sysfs
from fabricheck.node.adapters import read_link, read_ports
from fabricheck.node.counters import read_counters
from fabricheck.node.gpus.inventory import read_gpus
from fabricheck.node.interfaces import read_interfaces
from fabricheck.node.selection import select
from fabricheck.watcher.model import MINUTE, Rail, Sample

# Telling rails from side ports reads thousands of files, so it waits for a change, or for this long.
_SURVEY_EVERY_S = 5 * MINUTE


class Sampler:
    def __init__(self, prefix: str, expect_hcas: int | None) -> None:
        self.gpus: tuple[str, ...] = ()
        self._prefix, self._wanted = prefix, Wanted(expect_hcas=expect_hcas)
        self._ports: list[Port] = []
        self._devices: list[str] = []
        self._surveyed_at = -math.inf

    def sample(self, now: float, known: Sequence[Rail]) -> Sample:
        prefix = self._prefix
        devices = sorted(sysfs.entries(f"{prefix}/sys/class/infiniband"))
        if devices != self._devices or time.monotonic() - self._surveyed_at > _SURVEY_EVERY_S:
            self._survey()
            self._devices = devices
        places = {place for rail in known for place in (rail.device, rail.pci) if place}
        watched = [port for port in self._ports if port.rail or {port.device, port.pci} & places]
        # Counters come first. A drop in between then shows in the state, which expects them to follow.
        counters = {port.name: read_counters(prefix, port) for port in watched}
        if any(read_link(prefix, port) != port for port in watched):
            self._survey()
        return Sample(
            time=now,
            host=sysfs.text(f"{prefix}/proc/sys/kernel/hostname") or os.uname().nodename,
            boot_id=sysfs.text(prefix + sysfs.BOOT_ID),
            uptime_s=_uptime(prefix),
            ports=tuple(self._ports),
            counters=counters,
            gpus=len(self.gpus),
            lent=_lent(prefix, known, self._ports),
        )

    def _survey(self) -> None:
        gpus = read_gpus(self._prefix)
        # Whether this process may open a device says nothing about its link.
        ports = [replace(port, open_error="") for port in read_ports(self._prefix, gpus)]
        self._ports = select(ports, read_interfaces(self._prefix, ports), self._wanted)
        self.gpus = tuple(gpu.address for gpu in gpus)
        self._surveyed_at = time.monotonic()


def _uptime(prefix: str) -> float | None:
    try:
        seconds = float(sysfs.text(f"{prefix}/proc/uptime").split()[0])
    except (ValueError, IndexError):
        return None
    return seconds if 0 <= seconds < math.inf else None


def _lent(prefix: str, known: Sequence[Rail], ports: Sequence[Port]) -> tuple[str, ...]:
    """In exclusive mode, an adapter that a pod has taken leaves the host's sysfs, but keeps its driver."""
    absent = {rail.pci for rail in known if rail.pci} - {port.pci for port in ports}
    if not absent or sysfs.text(f"{prefix}/sys/module/ib_core/parameters/netns_mode") != "N":
        return ()
    return tuple(
        pci for pci in sorted(absent) if sysfs.link_name(f"{prefix}/sys/bus/pci/devices/{pci}/driver")
    )
