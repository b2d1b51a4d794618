"""Every rule about a topology, in the order in which its findings are shown."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fabricheck.fabric.domains import Topology
from fabricheck.fabric.graph import Fabric, rate_gbit_s
from fabricheck.fabric.rules import coverage
from fabricheck.fabric.rules.changes import changes
from fabricheck.fabric.rules.counters import error_counters
from fabricheck.fabric.rules.peers import HostPeers
from fabricheck.fabric.rules.seats import seat_faults
from fabricheck.fabric.rules.speeds import inactive_links, slow_crosslinks, slow_host_links, slow_uplinks
from fabricheck.fabric.rules.uplinks import loops, uplink_faults
from fabricheck.fabric.trunks import Trunks
from fabricheck.model.findings import Finding, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.wording import count, listing

_NOT_CHECKED = declare("cabling.not-checked", ["skip"], "The source shows no cables or no rates")
_REGULAR = declare("cabling.regular", ["pass"], "No cabling rule found a fault")


def judge_topology(topology: Topology, before: Topology | None = None) -> list[Finding]:
    """`before` is a saved topology to compare with."""
    findings = list(coverage.gaps(topology, before))
    if topology.fabric:
        findings += _cabling(topology, topology.fabric)
    else:
        findings.append(_no_cables(listing(topology.sources), "no cables"))
    for report in topology.error_reports:
        findings += error_counters(topology, report)
    if before and not topology.truncations:
        findings += changes(before, topology)
    findings += coverage.listed_twice(topology)
    findings += coverage.grouping(topology)
    if topology.fabric:
        findings += coverage.left_out(topology, topology.fabric)
    by_id = grouped((finding.id, finding) for finding in findings)
    return [finding for alike in by_id.values() for finding in alike]


def faulty_hosts(topology: Topology) -> set[str]:
    """The hosts with a link that is missing or slow, or may be."""
    if not topology.fabric:
        return set()
    peers = HostPeers(topology, topology.fabric)
    findings = (*slow_host_links(peers), *seat_faults(peers, whole=not topology.gaps))
    subjects = {one.subject.partition("/")[0] for one in findings if one.level in ("fail", "unknown")}
    return {host for host, path in topology.paths.items() if host in subjects or path[0] in subjects}


def _cabling(topology: Topology, fabric: Fabric) -> Iterator[Finding]:
    if fabric.stated_levels:
        yield _no_cables(fabric.source, "no cables")
        return
    peers, whole = HostPeers(topology, fabric), not topology.truncations
    faults = list(_unsure_if_silent(fabric, seat_faults(peers, whole=whole)))
    has_rates = any(rate_gbit_s(adapter.rate) for adapter in fabric.adapters)
    if fabric.port_names:
        yield from _ethernet(peers, faults, has_rates)
        return
    if has_rates:
        trunks = Trunks(topology, fabric)
        faults += (*slow_host_links(peers), *slow_uplinks(trunks), *slow_crosslinks(trunks))
        faults += (*inactive_links(peers), *loops(fabric))
        if not topology.gaps:
            faults += uplink_faults(trunks)
    else:
        yield _no_cables(fabric.source, "no link rates and not every uplink")
    yield from faults
    if not faults and not topology.gaps and topology.paths:
        links = sum(len(fabric.hosts[host]) for host in peers.kind)
        checked = f"{count(links, 'host link')} on the right leaves"
        if has_rates:
            checked += f"; they and {count(len(fabric.cables), 'switch cable')} match their peers"
        yield _REGULAR.ok(fabric.source, checked)


def _ethernet(peers: HostPeers, seats: list[Finding], has_rates: bool) -> Iterator[Finding]:
    """LLDP gives no rates, though hosts that are asked know their own. Only switches see the uplinks."""
    topology, fabric = peers.topology, peers.fabric
    faults = [*seats, *slow_host_links(peers), *loops(fabric)]
    if fabric.cables and not topology.truncations:
        faults += uplink_faults(Trunks(topology, fabric))
    yield from faults
    if not has_rates:
        fix = "`fabricheck topology --on ...` asks the hosts for theirs."
        yield _NOT_CHECKED.skip(fabric.source, "shows no link rates, so those were not checked", fix)
    if not fabric.cables and len(fabric.switches) > 1:
        message = "does not show the uplinks of every leaf, so uplinks and the tiers above are not known"
        yield _NOT_CHECKED.skip(
            fabric.source, message, "Add the output of `lldpcli show neighbors` on each leaf."
        )
    if not faults and not topology.gaps and topology.paths:
        links = sum(len(fabric.hosts[host]) for host in peers.kind)
        uplinks = f"; {count(len(fabric.cables), 'switch cable')} match their peers" if fabric.cables else ""
        yield _REGULAR.ok(fabric.source, f"{count(links, 'host link')} on the right leaves{uplinks}")


def _unsure_if_silent(fabric: Fabric, findings: Iterable[Finding]) -> Iterator[Finding]:
    """A rail that seems missing may be behind a switch that only failed to answer."""
    for finding in findings:
        yield replace(finding, level="unknown") if fabric.complaints and finding.level == "fail" else finding


def _no_cables(source: str, lack: str) -> Finding:
    message = f"this kind of source shows {lack}, so link speeds and uplinks were not checked"
    return _NOT_CHECKED.skip(source, message, "Give the output of ibnetdiscover or iblinkinfo for that.")
