"""Locating with no runner: through a site's own probe command, or from a finished campaign."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fabricheck.fabric.domains import Topology
from fabricheck.fabric.placement import place
from fabricheck.fabric.sources import load_topology
from fabricheck.formats.hostlist import expand
from fabricheck.formats.text import read_text, source_name
from fabricheck.locate.driver import FabricSearch, routes_for
from fabricheck.locate.evidence import LocateEvidence
from fabricheck.locate.pairwise import read_pairwise
from fabricheck.locate.probe_command import ProbeCommand
from fabricheck.locate.search.campaign import judge_campaign
from fabricheck.locate.search.inventory import described_endpoints, placed, unnamed_adapters
from fabricheck.locate.search.locator import LEAST_SLOWDOWN, Pair
from fabricheck.locate.search.network import Endpoint
from fabricheck.model.errors import CannotTell, InputError
from fabricheck.model.files import write_atomically
from fabricheck.model.wording import count
from fabricheck.schedulers.base import Progress
from fabricheck.schedulers.target import Target
from fabricheck.suites.options import CheckOptions

_ROUND_TIMEOUT_S = 600.0


def locate_in_results(
    options: CheckOptions, source: Path, columns: Sequence[str] = (), progress: Progress = lambda _: None
) -> LocateEvidence:
    readings, peaks_only = read_pairwise(read_text(source), source_name(source), columns, progress)
    if hostlist := options.target.hostlist:
        hosts = set(expand(hostlist))
        readings = [one for one in readings if hosts >= {end.partition("/")[0] for end in (one.src, one.dst)}]
        if not readings:
            raise InputError(f"{source_name(source)} has no pair within --nodes {hostlist}")
    least = options.locate.min_slowdown
    found = judge_campaign(readings, LEAST_SLOWDOWN if least is None else least / 100)
    found = replace(found, peaks_only=peaks_only)
    if options.target.topology:
        found = placed(found, load_topology(options.target.topology))
    if (rate := options.node.expect_rate) and found.typical_gb_s:
        found = replace(found, line_rates=((rate / 8, found.typical_gb_s * 8 / rate),))
    return found


class CommandSearch:
    """Making one reads the files and runs nothing."""

    def __init__(
        self, options: CheckOptions, command: str, devices: Sequence[str], progress: Progress
    ) -> None:
        self._command = ProbeCommand(command, options.locate.probe_timeout or _ROUND_TIMEOUT_S)
        routes = routes_for(options)
        topology = load_topology(options.target.topology) if options.target.topology else None
        hosts = _hosts(options.target, topology)
        endpoints = _at_rate(described_endpoints(topology, hosts, devices), options.node.expect_rate)
        if len(probed := {end.host for end in endpoints}) < 2:
            having = f" with {', '.join(devices)}" if devices else ""
            raise InputError(f"a pair needs two hosts, and there is {count(len(probed), 'host')}{having}")
        self._unnamed = unnamed_adapters(topology) if hosts is None and not devices else ()
        self._search = FabricSearch(
            endpoints,
            topology,
            routes,
            options.locate,
            progress,
            quick=options.quick,
            criteria=options.criteria,
        )
        self.hosts = self._search.locator.atlas.network.hosts

    @property
    def first_round(self) -> list[tuple[str, str]]:
        return _names(self._search.locator.pairs)

    def execute(self, logs: Path) -> LocateEvidence:
        obstacle = ""

        def prober(number: int, pairs: Sequence[Pair]) -> list[float | None]:
            try:
                return self._command.measure(number, _names(pairs))
            finally:
                if self._command.stderr:
                    write_atomically(logs / f"locate-round{number}.log", self._command.stderr)

        try:
            self._search.run(prober)
        except CannotTell as error:
            obstacle = str(error)
        except KeyboardInterrupt:
            obstacle = "the search was interrupted"
        found = self._search.evidence("command")
        del self._search  # on a large fabric, the report needs the memory that its log holds
        return replace(found, obstacle=obstacle, gaps=(*found.gaps, *self._unnamed))


def _hosts(target: Target, topology: Topology | None) -> list[str] | None:
    if target.hostlist:
        return list(dict.fromkeys(expand(target.hostlist)))
    if topology is None:
        raise InputError("--probe-command needs the hosts' names: give --nodes HOSTLIST or --topology FILE")
    return list(place(topology, target.node_count).hosts) if target.node_count else None


def _at_rate(endpoints: list[Endpoint], gbit_s: float | None) -> list[Endpoint]:
    return [end._replace(gbit_s=gbit_s) for end in endpoints] if gbit_s else endpoints


def _names(pairs: Sequence[Pair]) -> list[tuple[str, str]]:
    return [(src.name, dst.name) for src, dst in pairs]
