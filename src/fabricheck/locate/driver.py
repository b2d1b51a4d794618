"""A search from its input files to its evidence, whatever carries out the probes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from fabricheck.fabric.domains import Topology
from fabricheck.formats.hostlist import expand
from fabricheck.locate.evidence import LocateEvidence
from fabricheck.locate.options import LocateOptions
from fabricheck.locate.routes import Routes, read_routes
from fabricheck.locate.search.inventory import chart, doubts_about, port_errors
from fabricheck.locate.search.locator import LEAST_SLOWDOWN, Locator, Prober
from fabricheck.locate.search.network import Endpoint
from fabricheck.locate.search.pinned import PinnedPath
from fabricheck.model.criteria import Criteria
from fabricheck.model.errors import InputError
from fabricheck.model.wording import count
from fabricheck.schedulers.base import Progress, Request, Runner
from fabricheck.schedulers.local import LocalRunner
from fabricheck.schedulers.registry import SCHEDULERS
from fabricheck.suites.options import CheckOptions

SOCKET_SLOWDOWN = 0.67  # the kernel's network stack competes for the CPUs, so healthy pairs vary threefold

_MOST_ERRORS = 20
_MOST_STAND_INS = 8


def check_files(topology: Sequence[Path], routes: Sequence[Path]) -> None:
    """What can be refused without reading them, and so before a wait in the queue."""
    if routes and not topology:
        raise InputError("--routes needs --topology with the output of ibnetdiscover, which shows the cables")
    for path in (*topology, *routes):
        if str(path) != "-" and not path.exists():
            raise InputError(f"cannot read {path}: No such file or directory")


def routes_for(options: CheckOptions) -> Routes | None:
    check_files(options.target.topology, options.locate.routes)
    return read_routes(options.locate.routes) if options.locate.routes else None


def stand_ins(options: CheckOptions) -> tuple[CheckOptions, Callable[[Request], Runner] | None]:
    """On one machine, several supervisors stand in for hosts, which lets a site try a probe out."""
    target = options.target
    hosts = target.node_count or (len(set(expand(target.hostlist))) if target.hostlist else None)
    if SCHEDULERS[target.on].is_cluster:
        if hosts == 1:
            raise InputError("a pair needs two hosts, and three can tell which of a bad pair is at fault")
        return options, None
    hosts = hosts or target.ranks_per_gpu
    if target.hostlist or not 2 <= hosts <= _MOST_STAND_INS:
        raise InputError(
            "locate needs hosts to probe: give --on slurm, kubernetes or ssh, or --probe-command, "
            f"or --results. To try it on this machine, give --nodes a number from 2 to {_MOST_STAND_INS}."
        )
    names = [f"local{number + 1}" for number in range(hosts)]
    return replace(options, target=replace(target, nodes=hosts)), lambda request: LocalRunner(request, names)


class FabricSearch:
    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        topology: Topology | None,
        routes: Routes | None,
        options: LocateOptions,
        progress: Progress,
        *,
        quick: bool = False,
        criteria: Criteria | None = None,
        paths: Sequence[PinnedPath] | None = None,
    ) -> None:
        """A `quick` search takes four to six rounds, and finds lasting faults only."""
        self._topology, self._progress, self._criteria = topology, progress, criteria
        least = LEAST_SLOWDOWN if options.min_slowdown is None else options.min_slowdown / 100
        is_fixed = options.max_rounds_is_fixed or options.max_rounds != LocateOptions().max_rounds
        limit = options.max_rounds if is_fixed else None
        self.locator = Locator(
            chart(endpoints, topology, routes, paths), least_slowdown=least, max_rounds=limit, quick=quick
        )
        self._notes = doubts_about(self.locator.atlas, topology)

    def run(self, prober: Prober) -> None:
        while pairs := self.locator.pairs:
            number = self.locator.log.rounds + 1
            self._progress(f"Round {number}: {count(len(pairs), 'probe')}")
            self.locator.record(prober(number, pairs))

    def evidence(self, probe: str, errors: Sequence[str] = ()) -> LocateEvidence:
        counters = port_errors(self.locator.atlas.network, self._topology)
        found = self.locator.evidence(counters, self._criteria)
        return replace(
            found,
            probe=probe,
            notes=self._notes,
            errors=tuple(dict.fromkeys(errors))[:_MOST_ERRORS],
            has_counters=bool(self._topology and self._topology.error_reports),
        )
