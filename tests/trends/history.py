"""Folders of made-up runs, as `check --quick` stores them."""

import json
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from fabricheck.agent.wire import compress, unsqueeze
from fabricheck.locate.evidence import AdapterSpeed, LocateEvidence
from fabricheck.model.counters import CONGESTION, ERRORS, FLAPS, LOSSES
from fabricheck.model.preflight import Health
from tests import runs

FIRST_DAY = datetime(2026, 1, 1, 3, tzinfo=timezone.utc)


def quick_run(hosts):
    """The JSON of a run in which every adapter is sound."""
    found = runs.evidence(hosts, measurements=(), layout=(), ranks=(), nccl={}, quick=True)
    counters = dict.fromkeys((*ERRORS, *FLAPS, *LOSSES[:6], *CONGESTION), 0)
    health = Health({f"{adapter}:1": counters for adapter in runs.ADAPTERS})
    nodes = {host: replace(node, health=health) for host, node in found.preflight.hosts.items()}
    speeds = tuple(AdapterSpeed(host, adapter, 48, 1) for host in nodes for adapter in runs.ADAPTERS)
    located = LocateEvidence(
        "nccl", 3, tuple(nodes), safe_hosts=tuple(nodes), typical_gb_s=48, adapters=speeds
    )
    found = replace(found, preflight=replace(found.preflight, hosts=nodes, after=nodes), locate=located)
    return runs.judged(found).to_json()


def store(folder, run, day, speed=lambda name: 48, errors=None, name=None):
    """Changes `run`. `errors` has totals of symbol errors, by adapter of the first 128 hosts."""
    evidence = run["evidence"]
    run["started"], evidence["plan"]["run_id"] = (FIRST_DAY + timedelta(day)).isoformat(), f"day{day}"
    for one in evidence["locate"]["adapters"]:
        one["gb_s"] = speed(f"{one['host']}/{one['device']}")
    for moment in ("hosts", "after") if errors else ():
        packed = [part for part in run.get("packed_evidence", ()) if part["path"] == ["preflight", moment]]
        hosts = unsqueeze(packed[0]["pieces"][0]) if packed else evidence["preflight"][moment]
        for adapter, total in errors.items():
            host, device = adapter.split("/")
            hosts[host]["health"]["counters"][f"{device}:1"]["symbol_error"] = total
        if packed:
            packed[0]["pieces"][0] = compress(json.dumps(hosts), 1)
    directory = folder / (name or f"day{day}")
    directory.mkdir(parents=True)
    (directory / "report.json").write_text(json.dumps(run))
    return directory
