"""The level of each switch, and the parts of a fabric that have no cable between them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator

from fabricheck.model.fabric import Fabric

_ALIKE_SHARE = 0.8


def components(fabric: Fabric) -> list[set[int]]:
    found: list[set[int]] = []
    seen: set[int] = set()
    for switch in sorted(fabric.switches):
        if switch not in seen:
            found.append(set().union(*_rings(fabric, {switch})))
            seen |= found[-1]
    return found


def switch_levels(fabric: Fabric, compute_leaves: Container[int]) -> dict[int, int]:
    """1 for a leaf, 2 for a spine and so on, counted from the leaves of the compute hosts."""
    if fabric.stated_levels:
        return fabric.stated_levels
    load = Counter(adapter.switch for adapter in fabric.adapters if adapter.switch in compute_leaves)
    leaves = {switch for switch in load if not _is_spine_with_hosts(fabric, switch, load)}
    levels: dict[int, int] = {}
    below: list[set[int]] = []  # the switches of each level that carry traffic upwards
    for ring in _rings(fabric, leaves):
        upper = {switch for switch in ring if _is_upper(fabric, switch, below)}
        for switch in ring - upper:  # an idle leaf, or a branch that holds only service hosts
            nearer = (levels[other] for other in (levels.keys() & fabric.neighbours[switch]) - ring)
            levels[switch] = max(1, min(nearer) - 1)
        below.append(upper)
        levels.update(dict.fromkeys(upper, len(below)))
    return {switch: levels.get(switch, 1) for switch in fabric.switches}


def _rings(fabric: Fabric, start: Iterable[int]) -> Iterator[set[int]]:
    """The switches at each distance from `start`."""
    ring, seen = set(start), set(start)
    while ring:
        yield ring
        ring = set().union(*map(fabric.neighbours.__getitem__, ring)) - seen
        seen |= ring


def _is_spine_with_hosts(fabric: Fabric, switch: int, load: Counter[int]) -> bool:
    busier = [other for other in load.keys() & fabric.neighbours[switch] if load[other] >= 2 * load[switch]]
    return len(busier) > 1


def _is_upper(fabric: Fabric, switch: int, below: list[set[int]]) -> bool:
    """An idle leaf hangs on the same spines as a busy one; a core joins spines that no leaf joins."""
    if len(below) < 2:
        return True
    lower = below[-1].intersection(fabric.neighbours[switch])
    if not lower:
        return False
    peers = sorted(below[-2].intersection(fabric.neighbours[min(lower)]))[:3]
    shared = [len(lower.intersection(fabric.neighbours[peer])) for peer in peers]
    return 2 * sum(spines >= _ALIKE_SHARE * len(lower) for spines in shared) <= len(peers)
