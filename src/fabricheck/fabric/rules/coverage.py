"""How far the topology can be trusted: what is missing from it, and what was left out on purpose."""

from __future__ import annotations

from collections.abc import Iterator

from fabricheck.fabric.domains import Topology
from fabricheck.fabric.graph import Cable, Fabric
from fabricheck.fabric.rules.ends import cable_at, host_cable
from fabricheck.formats.hostlist import compress
from fabricheck.model.findings import Finding, declare
from fabricheck.model.wording import count, listing, natural

TORSETS = declare(
    "topology.torsets", ["pass"], "How many compute hosts were grouped, and into how many torsets"
)
_TRUNCATED = declare(
    "topology.truncated", ["unknown"], "A file refers to parts that it does not hold, or ends in mid-record"
)
_SILENT_SWITCH = declare(
    "topology.silent-switch",
    ["unknown"],
    "The device behind the named ports did not answer; with `--against`, it is named too",
)
_INCOMPLETE = declare("topology.incomplete", ["unknown"], "The discovery tool complained in another way")
_NO_HOSTS = declare("topology.no-hosts", ["unknown"], "No adapter could be given to a host")
_UNNAMED_ADAPTERS = declare("topology.unnamed-adapters", ["warn"], "Adapters that belong to no host")
_UNPLACED_HOSTS = declare(
    "topology.unplaced-hosts",
    ["warn"],
    "Hosts of the GUID map that are not on the fabric, or nodes without a topology label",
)
_LISTED_TWICE = declare(
    "topology.listed-twice", ["warn"], "Slurm's topology lists a host under a switch outside its torset too"
)
_ISLANDS = declare("topology.islands", ["warn"], "Sets of hosts with no switch between them")
_SERVICE_HOSTS = declare(
    "topology.service-hosts", ["pass"], "The hosts taken for login, storage or management"
)
_REPEATED_FABRIC = declare(
    "topology.repeated-fabric", ["skip"], "Two inputs show one fabric, and the fuller was used"
)
_OTHER_FABRIC = declare("topology.other-fabric", ["skip"], "A second fabric of the same hosts was kept apart")


def gaps(topology: Topology, before: Topology | None = None) -> Iterator[Finding]:
    for source, reason in topology.truncations.items():
        message = f"is truncated: {reason}. Hosts and cables may be missing from what follows"
        fix = "Save the tool's output again, straight to a file, and give all of it."
        yield _TRUNCATED.unknown(source, message, fix)
    for fabric in topology.fabrics:
        if fabric.complaints:
            yield _incomplete(fabric, before.fabric if before else None)


def _incomplete(fabric: Fabric, before: Fabric | None) -> Finding:
    message = f"the discovery is incomplete, with {count(len(fabric.complaints), 'complaint')}"
    first = f"\n{fabric.complaints[0]:.300}"
    if not fabric.silent_ports:
        fix = "Remove the cause of the complaint and discover again."
        return _INCOMPLETE.unknown(fabric.source, message + first, fix)
    ports = sorted((fabric.port_name(*port) for port in fabric.silent_ports), key=natural)
    formerly = {_far_end(before, port) for port in fabric.silent_ports} - {""} if before else set()
    message = f"no answer from the switch or adapter behind {listing(ports, 16)}; {message}{first}"
    fix = "Follow those cables, and restart the device at their far end if it stays silent."
    problem = "the device behind this port does not answer"
    cables = (
        cable_at(before if before and port in before.ports else fabric, port, problem)
        for port in sorted(fabric.silent_ports)
    )
    return _SILENT_SWITCH.unknown(listing(sorted(formerly)) or fabric.source, message, fix).about(*cables)


def _far_end(fabric: Fabric, port: tuple[int, int]) -> str:
    plugged = fabric.ports.get(port)
    if isinstance(plugged, Cable):
        return fabric.switch_names[plugged.far_end(port)[0]]
    return plugged.name if plugged else ""


def grouping(topology: Topology) -> Iterator[Finding]:
    source = topology.fabric.source if topology.fabric else listing(topology.sources)
    if not topology.paths:
        fix = "Give --guids a map of this fabric's port GUIDs, or have the hosts describe their adapters."
        yield _NO_HOSTS.unknown(source, "no adapter could be given to a host, so there are no torsets", fix)
        return
    yield TORSETS.ok(source, topology.shape)
    islands = [hosts for hosts in topology.tiers[-1].values() if hosts[0] not in topology.service_hosts]
    if len(islands) > 1 and not topology.gaps:
        message = f"no switch joins these {len(islands)} sets of hosts: {listing(map(_hosts, islands), 4)}"
        fix = "Keep each job within one of them, or look for the switches that should join them."
        yield _ISLANDS.warn(source, message, fix)
    if unplaced := topology.unplaced_hosts:
        why = "not on this fabric" if topology.fabric else "no topology label"
        fix = "If they are meant for training, check that they are up and cabled. --hosts leaves them out."
        yield _UNPLACED_HOSTS.warn(count(len(unplaced), "host"), f"{why}: {_hosts(unplaced)}", fix)


def listed_twice(topology: Topology) -> Iterator[Finding]:
    """A file may list every host under the leaf of each rail. It is odd only beyond the torset's leaves."""
    fabric = topology.fabric
    if not fabric or not fabric.stated_levels:
        return
    for host, (torset, *_) in topology.paths.items():
        leaves, own = {adapter.switch for adapter in fabric.hosts[host]}, set(topology.leaves[torset])
        if len(leaves) > 1 and not leaves <= own:
            listed = " and ".join(sorted((fabric.switch_names[leaf] for leaf in leaves), key=natural))
            taken = listing(sorted((fabric.switch_names[leaf] for leaf in leaves & own), key=natural))
            message = f"is listed under {listed}; it was taken to be under {taken}, in {torset}"
            yield _LISTED_TWICE.warn(host, message, f"Check where it is cabled, and correct {fabric.source}.")


def left_out(topology: Topology, fabric: Fabric) -> Iterator[Finding]:
    if unnamed := [adapter for adapter in fabric.adapters if not adapter.host]:
        seats = {fabric.port_name(adapter.switch, adapter.switch_port) for adapter in unnamed}
        described = unnamed[0].description
        why = "a factory or default name" if described else "no name and no entry in the GUID map"
        message = f"with {why}, and so in no host or torset, at {listing(sorted(seats, key=natural))}"
        fix = "List them in --guids, or have each host put its name in its adapters' descriptions (rdma-ndd)."
        fix = "Name the host and run lldpd on it, or add its own list." if fabric.port_names else fix
        cables = (
            host_cable(fabric, adapter, f"an adapter with {why}, and so in no host") for adapter in unnamed
        )
        yield _UNNAMED_ADAPTERS.warn(count(len(unnamed), "adapter"), message, fix).about(*cables)
    if service := topology.service_hosts:
        message = f"not judged, as login, storage or management: {_hosts(service)}"
        yield _SERVICE_HOSTS.ok(count(len(service), "host"), message)
    for source in topology.sources:
        if not any(f" + {source} + " in f" + {kept.source} + " for kept in topology.fabrics):
            message = "shows the same switches as another input, so its links were not judged"
            fix = "To see what differs between the two, give one of them to --against."
            yield _REPEATED_FABRIC.skip(source, message, fix)
    for other in topology.other_fabrics:
        size = count(len(other.switches), "switch", "switches")
        message = f"a second fabric of these hosts, such as for storage ({size}); "
        message += "kept apart from the torsets, and its cabling is not judged"
        yield _OTHER_FABRIC.skip(other.source, message, "Give it alone to judge it.")


def _hosts(hosts: tuple[str, ...] | frozenset[str]) -> str:
    text = compress(hosts)
    return text if len(text) <= 300 else listing(sorted(hosts, key=natural))
