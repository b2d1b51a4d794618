"""Joining hosts and adapters to the topology and the routes, and saying where these do not fit each other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fabricheck.fabric.domains import Topology
from fabricheck.fabric.graph import Adapter, rate_gbit_s
from fabricheck.fabric.placement import match_names
from fabricheck.locate.evidence import Fault, Gap, LocateEvidence, Part, label
from fabricheck.locate.routes import Routes
from fabricheck.locate.search.atlas import Atlas
from fabricheck.locate.search.network import (
    Element,
    Endpoint,
    Network,
    describe_endpoint,
    describe_switch,
    sending,
)
from fabricheck.locate.search.pinned import PinnedPath
from fabricheck.model.errors import InputError
from fabricheck.model.wording import listing

USUAL_DEVICE = "mlx5_0"
_LEAST_ON_A_LEAF = 3  # fewer bad adapters may be chance, even if the leaf has no others
_MOST_STALE = 0.1  # of the adapters: tables that are wrong in more places cannot be trusted in the others
_ERROR_COUNTERS = ("Symbol", "LinkErrorRecovery", "LinkDowned", "PortRcvErrors", "LocalLinkIntegrity")


def described_endpoints(
    topology: Topology | None, hosts: Sequence[str] | None, devices: Sequence[str] = ()
) -> list[Endpoint]:
    """From files and options. `hosts` and `devices` narrow what a topology lists, or stand in for it."""
    cards = _cards_by_host(topology, hosts)
    endpoints = []
    for host in cards if hosts is None else hosts:
        named = {_device(card): card for card in cards.get(host, ()) if card.device or card.guid > 0}
        service = topology is not None and hosts is None and host in topology.service_hosts
        for device, card in named.items():
            if not devices or device in devices:
                endpoints.append(Endpoint(host, device, rate_gbit_s(card.rate), card.guid, card, service))
        if not named:
            seat = _only_seat(cards.get(host, ()))
            endpoints += [Endpoint(host, device, seat=seat) for device in devices or [USUAL_DEVICE]]
    return endpoints


def unnamed_adapters(topology: Topology | None) -> tuple[Gap, ...]:
    """No probe command could be told to use them."""
    if not topology or not (fabric := topology.fabric):
        return ()
    parts = [
        Part("adapter", one.name, one.name, plugged_into=fabric.port_name(one.switch, one.switch_port))
        for one in fabric.adapters
        if not one.host
    ]
    return (Gap("unnamed", tuple(parts)),) if parts else ()


def seated(endpoints: Iterable[Endpoint], topology: Topology | None) -> list[Endpoint]:
    """Join what the agents reported to the fabric: by port GUID, else by the names of host and device.

    LLDP knows an adapter by its interface.
    """
    endpoints = list(endpoints)
    if not topology or not topology.fabric:
        return [end._replace(seat=None) for end in endpoints]  # they may have had seats in another fabric
    by_guid = {card.guid: card for card in topology.fabric.adapters}
    claimed = {end.guid for end in endpoints}
    cards = _cards_by_host(topology, list(dict.fromkeys(end.host for end in endpoints)))

    def seat(end: Endpoint) -> Adapter | None:
        if end.guid and end.guid in by_guid:
            return by_guid[end.guid]
        own = cards.get(end.host, ())
        named = (
            card
            for card in own
            if card.guid not in claimed
            and (_device(card) == end.device or (end.interface and card.description == end.interface))
        )
        return next(named, None) or _only_seat(own)

    return [end._replace(seat=seat(end)) for end in endpoints]


def _cards_by_host(topology: Topology | None, hosts: Sequence[str] | None) -> dict[str, list[Adapter]]:
    if topology is None:
        return {}
    cards = topology.fabric.hosts if topology.fabric else {host: [] for host in topology.paths}
    if hosts is None:
        return cards
    return {ours: cards[theirs] for theirs, ours in match_names(topology, hosts).items()}


def _device(card: Adapter) -> str:
    return card.name.partition("/")[2]


def _only_seat(cards: Sequence[Adapter]) -> Adapter | None:
    """A scheduler's tree hangs a host on a switch and knows nothing of adapters."""
    return cards[0] if len(cards) == 1 and cards[0].guid < 0 and not cards[0].device else None


def placed(found: LocateEvidence, topology: Topology) -> LocateEvidence:
    """A campaign's culprits with their ports, and a leaf in place of its adapters if all of them are bad."""
    if not (fabric := topology.fabric):
        return found
    ends = seated((Endpoint(one.host, one.device) for one in found.adapters), topology)
    fault_of = {fault.culprit.name: fault for fault in found.faults if fault.culprit}
    leaves: dict[int, list[Fault | None]] = {}
    for end in ends:
        fault = fault_of.get(end.name) or fault_of.get(end.host)
        if fault and end.seat and end.device and end.name in fault_of:
            part = describe_endpoint(end._replace(guid=end.seat.guid), fabric)
            fault = fault_of[end.name] = replace(fault, culprit=part)
        if end.seat:
            leaves.setdefault(end.seat.switch, []).append(fault)
    faults = list(fault_of.values())
    folded: set[Fault | None] = set()
    for leaf, own in leaves.items():
        if len(own) >= _LEAST_ON_A_LEAF and all(own) and (first := own[0]):
            evidence = f"all {len(own)} ends on it are bad; one of them: {first.evidence}"
            folded.update(own)
            faults.append(replace(first, culprit=describe_switch(leaf, fabric), evidence=evidence))
    return replace(found, faults=tuple(fault for fault in faults if fault not in folded))


def chart(
    endpoints: Sequence[Endpoint],
    topology: Topology | None,
    routes: Routes | None,
    paths: Sequence[PinnedPath] | None = None,
) -> Atlas:
    fabric = topology.fabric if topology else None
    if routes and fabric and routes.tables.keys().isdisjoint(fabric.switches):
        raise InputError(
            f"none of the switches in --routes is in {fabric.source}; "
            "take both files from one fabric, with ibnetdiscover and dump_fts"
        )
    atlas = Atlas(Network(endpoints, fabric), routes, paths)
    if atlas.tables and len(atlas.tables.stale) > _MOST_STALE * len(endpoints):
        raise InputError(
            f"the routes do not fit the topology: traffic for {len(atlas.tables.stale):,} adapters "
            "goes to another port. Take both files again, one right after the other."
        )
    return atlas


def doubts_about(atlas: Atlas, topology: Topology | None) -> tuple[str, ...]:
    """Where the topology and the routes fall short of describing the endpoints."""
    network, notes = atlas.network, list(topology.gaps if topology else ())
    if topology and topology.fabric and (lost := [end.name for end in network.endpoints if not end.seat]):
        notes.append(f"the topology has no place for {listing(lost)}")
    if (forwarding := atlas.tables) and forwarding.missing:
        names = [label(network.describe(switch)) for switch in forwarding.missing]
        notes.append(f"the routes have no table for {listing(names)}")
    if forwarding and forwarding.stale:
        names = [network.endpoints[index].name for index in forwarding.stale]
        notes.append(f"the routes do not lead to the switch port of {listing(names)}")
    return tuple(notes)


def port_errors(network: Network, topology: Topology | None) -> dict[Element, str]:
    """The physical errors that `ibqueryerrors` found, by wire. Discards and waits only show congestion."""
    if not topology or not network.fabric or not topology.error_reports:
        return {}
    wires = _wires_by_port(network)
    found = {}
    for port in (port for report in topology.error_reports for port in report.ports):
        wire = wires.get((port.guid, port.port), wires.get((port.guid, 0)))
        errors = [f"{name} {n:,}" for name, n in port.counters.items() if name.startswith(_ERROR_COUNTERS)]
        if wire is not None and errors:
            found[wire] = f"its port counts {', '.join(errors)}"
    return found


def _wires_by_port(network: Network) -> dict[tuple[int, int], Element]:
    """By GUID and port. An adapter's GUID names its port already, and goes with port 0."""
    wires = {}
    for index, end in enumerate(network.endpoints):
        if end.seat:
            wires[end.seat.guid, 0] = sending(index)
            if end.seat.switch_port:
                wires[end.seat.switch, end.seat.switch_port] = sending(index)
    for link in network.cable_links:
        if port := network.port_of(link):
            wires[network.switch_guid[network.tail[link]], port] = network.part_of(link)
    return wires
