"""Which ports are the remembered rails. When an adapter fails to start, the others' names move up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fabricheck.model.node import Port
from fabricheck.node.faults import fault_of
from fabricheck.watcher.model import Rail

Pair = tuple[Rail, "Port | None"]
SidePorts = Mapping[str, float]  # the best rate of each that was seen at work, by its place


def paired(rails: Sequence[Rail], ports: Sequence[Port], side_ports: SidePorts) -> list[Pair]:
    """The GUID counts before the slot, and the slot before the name."""
    candidates = [
        (likeness, index, port)
        for index, rail in enumerate(rails)
        for port in ports
        if port.port == rail.port and any(likeness := _likeness(rail, port, side_ports))
    ]
    found: dict[int, Port] = {}
    taken = set()
    for _, index, port in sorted(candidates, key=lambda candidate: candidate[0], reverse=True):
        if index not in found and port.name not in taken:
            found[index] = port
            taken.add(port.name)
    return [(rail, found.get(index)) for index, rail in enumerate(rails)]


def are_well(pairs: Sequence[Pair]) -> bool:
    return all(
        port is not None and _works(port) and port.rate_gbit_s >= rail.best_rate_gbit_s
        for rail, port in pairs
        if rail.has_worked
    )


def as_detected(pairs: Sequence[Pair], ports: Sequence[Port], side_ports: SidePorts) -> list[Pair]:
    known = {port.name: rail for rail, port in pairs if port}
    chosen = [port for port in ports if port.rail]
    if not chosen:  # with none at work, detection names no rail
        chosen = [port for port in ports if not (port.active or port.manages_nvswitch or port.parent_pci)]
    # A side port that ails looks like an ailing rail. Only one that has become faster may have been a rail.
    chosen = [
        port
        for port in chosen
        if port.name in known
        or _place(port) not in side_ports
        or (port.active and port.rate_gbit_s > side_ports[_place(port)])
    ]
    if not chosen:
        return list(pairs)
    return [
        (known.get(port.name) or Rail(port.device, port.port, netdev=port.netdev), port) for port in chosen
    ]


def side_ports_of(pairs: Sequence[Pair], ports: Sequence[Port], old: SidePorts) -> dict[str, float]:
    rails = {port.name for _, port in pairs if port}
    return {
        _place(port): max(old.get(_place(port), 0), port.rate_gbit_s if port.active else 0)
        for port in ports
        if port.name not in rails and (_place(port) in old or _works(port))
    }


def _likeness(rail: Rail, port: Port, side_ports: SidePorts) -> tuple[bool, bool, bool]:
    same_guid, same_slot = port.guid == rail.guid != "", port.pci == rail.pci != ""
    # A port in another slot may only have inherited the name of a rail that is gone.
    could_be_it = not (rail.pci and port.pci) or (
        port.rail and _works(port) and _place(port) not in side_ports
    )
    return same_guid, same_slot, port.device == rail.device and (same_slot or could_be_it)


def _place(port: Port) -> str:
    return f"{port.pci or port.device}:{port.port}"


def _works(port: Port) -> bool:
    return not fault_of(port) and port.gids != ()
