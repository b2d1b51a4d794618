"""The locator on a runner's nodes. One allocation serves all its rounds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from fabricheck.fabric.domains import Topology
from fabricheck.locate.agents import AgentProber, HostLeft
from fabricheck.locate.driver import SOCKET_SLOWDOWN, FabricSearch, routes_for
from fabricheck.locate.evidence import LocateEvidence
from fabricheck.locate.flows.paths import Paths, search_paths, with_paths
from fabricheck.locate.rules import judge_located
from fabricheck.locate.rules.standard import NO_STANDARD
from fabricheck.locate.search.pinned import PinnedPath
from fabricheck.model.findings import Finding, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.units import figure
from fabricheck.model.wording import count, listing
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.run import Run
from fabricheck.suites.suite import Suite

_REHEARSAL = declare("locate.rehearsal", ["skip"], "The hosts were stand-ins on one machine")
_LATENCY = declare(
    "locate.latency", ["pass"], "The typical and the worst latency of a pair. It is not judged"
)
_THROUGH_TORCH = declare("locate.through-torch", ["skip"], "The probes fell back on PyTorch to reach NCCL")
_STARVED = declare(
    "locate.starved", ["warn"], "A host that the probes did not clear waited for a processor in all of them"
)

_OF_TOO_FEW_ROUNDS = ("locate.cannot-probe", "locate.not-covered")
_MOST_FRESH_STARTS = 3  # where hosts keep leaving, a search must still end


def collect(run: Run) -> None:
    """The probes of a lost host would read as a bad path or a flapping link, so the search begins again."""
    earlier = run.evidence.locate
    for _ in range(_MOST_FRESH_STARTS):
        try:
            _search(run, AgentProber(run, stops_at_a_loss=True), earlier)
            return
        except HostLeft:
            run.progress(f"The probes begin again on {count(len(run.hosts), 'host')}")
    _search(run, AgentProber(run), earlier)


def _search(run: Run, prober: AgentProber, earlier: LocateEvidence | None) -> None:
    options = run.options.locate
    if obstacle := prober.obstacle():
        found = LocateEvidence(prober.kind, hosts=run.hosts, obstacle=obstacle)
        run.record(locate=replace(earlier, obstacle=obstacle) if earlier else found)
        return
    routes = routes_for(run.options)
    is_quick_check = run.options.quick and run.evidence.suites != (LOCATE.name,)
    paths = None if is_quick_check or run.evidence.plan.one_machine else search_paths(run, prober)
    topology, pinned = _ground(run.topology, paths, prober)
    endpoints = prober.seat(topology)
    if not any(end.device or end.seat for end in endpoints):
        topology = routes = None  # TCP does not cross the fabric that they describe
    if options.min_slowdown is None and not prober.on_hardware:
        options = replace(options, min_slowdown=100 * SOCKET_SLOWDOWN)
    search = FabricSearch(
        endpoints,
        topology,
        routes,
        options,
        lambda words: run.progress(f"  {words}"),
        quick=run.options.quick,
        criteria=run.options.criteria,
        paths=pinned,
    )
    try:
        search.run(lambda number, pairs: prober(number, pairs, search.locator.ports))
    finally:  # a run that ends early keeps the rounds that it finished
        found = search.evidence(prober.kind, prober.errors)
        found = replace(found, notes=(*found.notes, *prober.notes))
        latencies_us = {end.name: round(value, 1) for end, value in prober.latencies_us.items()}
        found = replace(found, latencies_us=latencies_us, fallback=prober.fallback)
        found = replace(found, starved_hosts=prober.starved_hosts, link_gbit_s=prober.link_gbit_s)
        if found.is_below_floor:
            found = replace(found, safe_hosts=(), cleared={})
        found = with_paths(found, paths) if paths else found
        run.record(locate=_after(earlier, found) if earlier else found)


def _ground(
    given: Topology | None, paths: Paths | None, prober: AgentProber
) -> tuple[Topology | None, tuple[PinnedPath, ...] | None]:
    """The fabric for the probes, and the only paths between its leaves that they may take; None for any."""
    if not paths or not paths.topology:
        return given, None
    ends = prober.seat(paths.topology)
    leaves = grouped((end.seat.switch, end.host) for end in ends if end.seat)
    if not leaves:
        return given, None
    # Even a pinned flow's acknowledgements may cross the fault, and each such pair costs a time-out.
    if paths.is_broken and all(len(set(hosts)) > 1 for hosts in leaves.values()):
        return paths.topology, ()
    if paths.is_broken or not paths.labelled:
        return paths.topology if paths.is_broken or any(end.device for end in ends) else None, None
    return paths.topology, paths.labelled


def _after(earlier: LocateEvidence, found: LocateEvidence) -> LocateEvidence:
    """A second search has only the hosts that the first left in, so what that said of the others stands."""
    gone = set(earlier.hosts) - set(found.hosts)
    known = {fault.parts for fault in found.faults}
    readings = (replace(reading, round=earlier.rounds + reading.round) for reading in found.readings)
    return replace(
        found,
        rounds=earlier.rounds + found.rounds,
        hosts=earlier.hosts,
        faults=(*(fault for fault in earlier.faults if fault.parts not in known), *found.faults),
        unconfirmed=(*(part for part in earlier.unconfirmed if part.host in gone), *found.unconfirmed),
        errors=tuple(dict.fromkeys((*earlier.errors, *found.errors))),
        adapters=(*(speed for speed in earlier.adapters if speed.host in gone), *found.adapters),
        readings=(*earlier.readings, *readings),
        starved_hosts=(*(host for host in earlier.starved_hosts if host in gone), *found.starved_hosts),
    )


def judge(evidence: Evidence) -> Iterator[Finding]:
    if evidence.locate is None:
        return
    was_cut_short = bool(evidence.faults) and LOCATE.name not in evidence.finished
    for finding in judge_located(evidence.locate, evidence.criteria):
        if was_cut_short and finding.id in _OF_TOO_FEW_ROUNDS and finding.level == "unknown":
            continue  # what ended the run says why, and their advice would mislead
        # On EFA and TCPX a pair has no line rate, but a benchmark has, and says so itself if it has not.
        is_settled = finding.id == NO_STANDARD.id and evidence.measurements
        yield finding.but(level="skip") if is_settled else finding
    safe = set(evidence.locate.safe_hosts)
    if starved := [host for host in evidence.locate.starved_hosts if host not in safe]:
        message = "waited for a processor in every probe, so the cause may be load and not the network"
        fix = "Look for other processes there, or give the job more CPUs, and run this again."
        yield _STARVED.warn(listing(starved), message, fix).on(*starved)
    if latencies_us := evidence.locate.latencies_us:
        worst = max(latencies_us, key=latencies_us.__getitem__)
        message = f"the smallest message takes {figure(median(latencies_us.values()))} µs"
        yield _LATENCY.ok("pairs", f"{message}; most on {worst}, {figure(latencies_us[worst])} µs")
    if evidence.locate.fallback:
        message = f"libnccl could not be driven directly ({evidence.locate.fallback}), so PyTorch was used"
        yield _THROUGH_TORCH.skip(
            "probes", message, "They start sooner with libnccl.so.2 on the library path."
        )
    if evidence.plan.one_machine and evidence.hosts:
        yield _REHEARSAL.skip(
            "locate",
            "the hosts were stand-ins on one machine, so no network was tested",
            "Add --on slurm, kubernetes or ssh.",
        )


LOCATE = Suite("locate", collect, judge, needs_ports=True)
