"""Hosts that lack a rail, or have a cable on the wrong leaf or rail."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from fabricheck.fabric.graph import Adapter
from fabricheck.fabric.rules.ends import host_cable, switch_end
from fabricheck.fabric.rules.peers import HostPeers
from fabricheck.formats.hostlist import compress
from fabricheck.model.findings import CableEnd, CableFault, Finding, Level, declare
from fabricheck.model.peers import usual
from fabricheck.model.wording import count, listing, natural

_MISSING_RAIL = declare(
    "cabling.missing-rail",
    ["warn", "unknown", "fail"],
    "A host or a whole torset has fewer adapters than its peers. A warning if an unnamed adapter is in "
    "its place, or if a whole torset has half or fewer; unknown if one may be, or if a switch was silent",
)
_WRONG_LEAF = declare("cabling.wrong-leaf", ["warn"], "An adapter is cabled outside its host's torset")
_WRONG_RAIL = declare("cabling.wrong-rail", ["warn"], "An adapter is cabled to the leaf of another rail")

_FIND_LINK = "Check the port with ibstat or ethtool on the host, then the cable and the switch port."
_NAME_IT = "List all its adapters in --guids, or have the host set their descriptions (rdma-ndd)."


def seat_faults(peers: HostPeers, *, whole: bool) -> Iterator[Finding]:
    """Without the `whole` fabric, a missing cable proves nothing."""
    hosts_of = peers.fabric.hosts
    of_kind = {kind: usual((len(hosts_of[h]) for h in hosts), int) for kind, hosts in peers.of_kind.items()}
    owners = {leaf: torset for torset, leaves in peers.topology.leaves.items() for leaf in leaves}
    spare_leaves = [
        leaf for leaf, level in peers.topology.levels.items() if level == 1 and leaf not in owners
    ]
    for torset, kind, hosts in peers.groups():
        plan = _Plan(peers, torset, hosts, of_kind[kind])
        if whole and plan.rails < of_kind[kind]:
            yield _all_lack_rails(plan, of_kind[kind])
        if len(hosts) == 1 and plan.rails == of_kind[kind]:
            yield from _misplaced_alone(plan, spare_leaves)
        for host in hosts:
            yield from _misplaced(plan, host, owners)
            if whole and len(hosts_of[host]) < plan.rails:
                yield _missing(plan, host)


class _Plan:
    """How the hosts of one torset are meant to be cabled, as most of them are."""

    def __init__(self, peers: HostPeers, torset: str, hosts: list[str], usual_rails: int) -> None:
        self.fabric, self.torset, self.hosts = peers.fabric, torset, hosts
        self.rail_of, self.leaves = peers.topology.rails, peers.topology.leaves[torset]
        sizes = [len(self.fabric.hosts[host]) for host in hosts]
        self.rails = usual(sizes, size=int)
        # However many hosts lack a rail, they lack it one by one if every leaf is there.
        if self.rails < usual_rails and (usual_rails in sizes or len(self.leaves) == usual_rails > 1):
            self.rails = usual_rails
        self.adapters = [adapter for host in hosts for adapter in self.fabric.hosts[host]]
        self.full_hosts = [cards for host in hosts if len(cards := self.fabric.hosts[host]) == self.rails]
        self.leaf_of_rail = self._vote()

    def _vote(self) -> dict[int, int]:
        """Where hosts are evenly split, the leaves are taken to be named in the order of their rails."""
        by_name = sorted(self.leaves, key=lambda leaf: natural(self.fabric.switches[leaf].description))
        votes: dict[int, Counter[int]] = {}
        for adapter in self.adapters:
            if adapter.device and adapter.switch in self.leaves:
                votes.setdefault(self.rail_of[adapter.guid], Counter())[adapter.switch] += 1
        chosen = {}
        for rail, leaves in votes.items():
            most = max(leaves.values())
            winners = [leaf for leaf, number in leaves.items() if number == most]
            if len(winners) > 1:
                winners = [leaf for leaf in winners if by_name.index(leaf) == rail]
            if winners and 2 * most >= leaves.total():
                chosen[rail] = winners[0]
        return chosen

    @cached_property
    def cables_per_leaf(self) -> Counter[int]:
        wirings = [Counter(adapter.switch for adapter in cards) for cards in self.full_hosts]
        wirings = wirings or [Counter(self.leaves)]
        return Counter({leaf: usual((wiring[leaf] for wiring in wirings), size=int) for leaf in self.leaves})

    def lacking_leaves(self, host: str) -> list[int]:
        own = Counter(adapter.switch for adapter in self.fabric.hosts[host])
        return sorted(
            (self.cables_per_leaf - own).elements(), key=lambda leaf: self.fabric.switch_names[leaf]
        )

    @cached_property
    def lacking_per_leaf(self) -> Counter[int]:
        return Counter(leaf for host in self.hosts for leaf in self.lacking_leaves(host))

    def unnamed_may_fill(self, leaf: int) -> bool:
        """Whether the leaf has an adapter without a host for every link that these hosts lack there."""
        return self.fabric.unnamed_per_leaf[leaf] >= self.lacking_per_leaf[leaf] > 0

    def seat(self, host: str, leaf: int) -> tuple[int, int]:
        """The port of `leaf` that is meant for this host, going by its other leaves; 0 if unclear."""
        ports = Counter(a.switch_port for a in self.fabric.hosts[host] if a.switch in self.leaves)
        port, uses = ports.most_common(1)[0] if ports else (0, 0)
        plugged = self.fabric.ports.get((leaf, port))
        is_free = plugged is None or (isinstance(plugged, Adapter) and not self._belongs(plugged))
        return leaf, port if is_free and 2 * uses > ports.total() else self._only_gap(leaf)

    def _belongs(self, adapter: Adapter) -> bool:
        if adapter.host not in self.hosts:
            return False
        return self.leaf_of_rail.get(self.rail_of[adapter.guid], adapter.switch) == adapter.switch

    def _only_gap(self, leaf: int) -> int:
        used = {adapter.switch_port for adapter in self.adapters}
        gaps = [port for port in used if (leaf, port) not in self.fabric.ports]
        return gaps[0] if len(gaps) == 1 else 0


def _misplaced(plan: _Plan, host: str, owners: dict[int, str]) -> Iterator[Finding]:
    fabric = plan.fabric
    for adapter in fabric.hosts[host]:
        meant = plan.leaf_of_rail.get(plan.rail_of[adapter.guid]) if adapter.device else None
        if adapter.switch == meant or (adapter.switch in plan.leaves and meant is None):
            continue
        lacking = plan.lacking_leaves(host)
        if adapter.switch not in plan.leaves and not lacking:
            continue  # an adapter beyond the rails, such as one for storage
        if len(fabric.hosts[host]) > plan.rails:
            continue  # with a further adapter, its place among the host's tells nothing
        where = fabric.port_name(adapter.switch, adapter.switch_port)
        target = fabric.port_name(*plan.seat(host, lacking[0] if meant is None else meant))
        fix = f"Move the cable from {where} to {target}."
        if adapter.switch in plan.leaves:
            message = f"is cabled to {where}, the leaf of another rail; it belongs on {target}"
            yield _WRONG_RAIL.warn(adapter.name, message, fix).about(host_cable(fabric, adapter))
        else:
            owner = owners.get(adapter.switch)
            theirs = f"a leaf of {owner}" if owner else "outside its torset"
            message = f"is cabled to {where}, {theirs}; it belongs on {target} in {plan.torset}"
            yield _WRONG_LEAF.warn(adapter.name, message, fix).about(host_cable(fabric, adapter))


def _misplaced_alone(plan: _Plan, spare_leaves: list[int]) -> Iterator[Finding]:
    """A host with no peer in its torset shows a stray cable only by the leaf that it left without hosts."""
    fabric = plan.fabric
    if not spare_leaves or plan.lacking_leaves(plan.hosts[0]):
        return
    for adapter in (adapter for adapter in plan.adapters if adapter.switch not in plan.leaves):
        where = fabric.port_name(adapter.switch, adapter.switch_port)
        spare = listing(sorted((fabric.switch_names[leaf] for leaf in spare_leaves), key=natural))
        message = f"is cabled to {where}, outside {plan.torset}, while no host is on {spare}"
        fix = f"Move the cable from {where} to the leaf of its rail in {plan.torset}."
        yield _WRONG_LEAF.warn(adapter.name, message, fix).about(host_cable(fabric, adapter))


def _missing(plan: _Plan, host: str) -> Finding:
    fabric, own = plan.fabric, plan.fabric.hosts[host]
    pattern = plan.full_hosts[0] if plan.full_hosts else plan.adapters
    devices = {plan.rail_of[adapter.guid]: adapter.device for adapter in pattern}
    rails = sorted(devices.keys() - {plan.rail_of[adapter.guid] for adapter in own})
    named_alike = {adapter.device for adapter in own} <= set(devices.values())
    if rails and named_alike and plan.leaf_of_rail.keys() >= set(rails):
        lost = [(devices[rail], plan.seat(host, plan.leaf_of_rail[rail])) for rail in rails]
    else:
        lost = [("", plan.seat(host, leaf)) for leaf in plan.lacking_leaves(host)]
    places = listing(fabric.port_name(*seat) + (f" for {device}" if device else "") for device, seat in lost)
    message = f"has {len(own)} of {plan.rails} rails" + (f"; no link of its own at {places}" if lost else "")
    problem = f"no link: the host has {len(own)} of {plan.rails} rails"
    cables = [CableFault(switch_end(fabric, *seat), CableEnd(host, device), problem) for device, seat in lost]
    occupants = [fabric.ports.get(seat) for _, seat in lost]
    if lost and all(isinstance(other, Adapter) and not other.host for other in occupants):
        message += ", where an unnamed adapter is that may be this host's"
        return _MISSING_RAIL.warn(host, message, _NAME_IT).about(*cables)
    if lost and all(not port and plan.unnamed_may_fill(leaf) for _, (leaf, port) in lost):
        message += ", unless an unnamed adapter on that switch is this host's"
        return _MISSING_RAIL.unknown(host, message, _NAME_IT).about(*cables)
    return _MISSING_RAIL.fail(host, message, _FIND_LINK).about(*cables)


def _all_lack_rails(plan: _Plan, usual_rails: int) -> Finding:
    """Half the rails may be another model of host; fewer missing is a leaf that is off or cut off."""
    present = listing(sorted((plan.fabric.switch_names[leaf] for leaf in plan.leaves), key=natural))
    level: Level = "fail" if 2 * plan.rails > usual_rails else "warn"
    rails = f"{plan.rails} of {usual_rails} rails, on {present}"
    cables = [CableFault(CableEnd(), CableEnd(host), f"the host has {rails}") for host in plan.hosts]
    if len(plan.hosts) == 1:
        return _MISSING_RAIL.at(level, plan.hosts[0], f"has {rails}", _FIND_LINK).about(*cables)
    hosts = f"{count(len(plan.hosts), 'host')} ({compress(plan.hosts):.200})"
    fix = "Check the power and the uplinks of the leaf that is not in this list."
    return _MISSING_RAIL.at(
        level, plan.torset, f"its {hosts} have {rails}; a whole leaf may be missing", fix
    ).about(*cables)
