"""The demonstration. The locator is given the fabric's two files and the readings, and never the faults."""

from __future__ import annotations

import os
from pathlib import Path

from fabricheck.demo.fabric import HOSTS, RAILS, dump_fts, ibnetdiscover, rail_optimised_fabric
from fabricheck.demo.simulation import Simulation
from fabricheck.fabric.sources import load_topology
from fabricheck.locate.driver import FabricSearch
from fabricheck.locate.evidence import SIMULATED
from fabricheck.locate.routes import read_routes
from fabricheck.locate.search.inventory import described_endpoints
from fabricheck.model.errors import InputError
from fabricheck.model.files import write_atomically
from fabricheck.report.model import Report
from fabricheck.run.without_runner import RunRecord
from fabricheck.schedulers.base import Progress
from fabricheck.suites.options import CheckOptions


def run_demo(out: Path, seed: int, progress: Progress) -> Report:
    _require_writable(out)
    fabric, options = rail_optimised_fabric(), CheckOptions(out=out)
    simulation = Simulation(fabric, seed)
    hosts = list(dict.fromkeys(adapter.host for adapter in fabric.adapters))
    record = RunRecord(options, SIMULATED, hosts)
    progress(
        f"This is a simulation of {HOSTS} hosts with {RAILS} InfiniBand adapters each. No network is tested."
    )
    progress("\n  ".join(["Two faults are planted, and the locator is not told:", *simulation.planted()]))

    fabric_file, routes_file = out / "fabric.txt", out / "routes.txt"
    write_atomically(fabric_file, ibnetdiscover(fabric))
    write_atomically(routes_file, dump_fts(fabric))
    topology, routes = load_topology([fabric_file]), read_routes([routes_file])

    search = FabricSearch(
        described_endpoints(topology, hosts), topology, routes, options.locate, lambda _: None
    )
    search.run(simulation.measure)
    return record.close(search.evidence(SIMULATED))


def _require_writable(out: Path) -> None:
    """The usual error would advise --out, which the demo lacks so that it never displaces a real run."""
    folder = out if out.exists() else out.parent
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write to {out.absolute()}; run the demo in another folder")
