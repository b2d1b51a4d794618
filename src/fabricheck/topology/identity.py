"""Giving adapters to hosts: by GUID where a map has it, and otherwise by description."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from fabricheck.model.fabric import Adapter, Fabric

_DEVICE = re.compile(r"\b(?:mlx\d_\w+|HCA-\d+|ib\w*\d)\s*$")
_MOST_ADAPTERS_PER_HOST = 32


def named_by_guid(fabric: Fabric, guids: Mapping[int, str]) -> Fabric:
    """An adapter that the map omits follows those described like it, so that no host gets two names."""
    mapped = [guids.get(adapter.guid) or guids.get(adapter.node_guid) for adapter in fabric.adapters]
    aliases: dict[str, set[str]] = {}
    for adapter, host in zip(fabric.adapters, mapped, strict=True):
        if host and adapter.host:
            aliases.setdefault(adapter.host, set()).add(host)
    renamed = {old: min(hosts) if len(hosts) == 1 else "" for old, hosts in aliases.items()}
    adapters = [
        _given_to(adapter, host or renamed.get(adapter.host, adapter.host))
        for adapter, host in zip(fabric.adapters, mapped, strict=True)
    ]
    return replace(fabric, adapters=adapters)


def _given_to(adapter: Adapter, host: str) -> Adapter:
    device = adapter.device or (found[0].strip() if (found := _DEVICE.search(adapter.description)) else "")
    return Adapter(adapter.guid, host, device, *adapter[3:])


def without_cloned_names(fabric: Fabric, guids: Mapping[int, str]) -> Fabric:
    """Machines that all kept the name of their image are not one host with hundreds of adapters."""
    cloned = {host for host, adapters in fabric.hosts.items() if len(adapters) > 2 and _is_cloned(adapters)}
    cloned.difference_update(guids.values())
    if not cloned:
        return fabric
    return replace(fabric, adapters=[a._replace(host="") if a.host in cloned else a for a in fabric.adapters])


def _is_cloned(adapters: list[Adapter]) -> bool:
    if len({adapter.description for adapter in adapters}) * 3 > len(adapters):
        return False
    copies = Counter((a.device, a.port) for a in adapters if _DEVICE.search(a.device))
    described = all(adapter.description for adapter in adapters)
    return max(copies.values(), default=0) > 2 or (described and len(adapters) > _MOST_ADAPTERS_PER_HOST)
