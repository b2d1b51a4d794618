"""The few figures of a stored run that a trend needs. Decoding all of each run would take far longer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from fabricheck.model.codec import Json
from fabricheck.model.errors import InputError
from fabricheck.model.measurements import COLLECTIVES
from fabricheck.model.units import format_size
from fabricheck.model.wording import count
from fabricheck.report.bulk import every_entry
from fabricheck.report.directory import read_document
from fabricheck.trends.model import LINK_RATE, PROBES, Counted, Moment, Part
from fabricheck.watcher.rules.links import ERROR_COUNTERS

# Healthy readings drift apart this far from day to day, as shares of the speed.
_HARDWARE_DRIFT, _PROCESSOR_DRIFT = 0.05, 0.35
_ON_PROCESSORS = ("tcp", "gloo")
_LARGEST_FIGURE = 2.0**70  # above any sum of 64-bit counters


@dataclass
class Digest:
    moment: Moment
    speeds: dict[str, dict[Part, float]] = field(default_factory=dict)
    floors: dict[str, float] = field(default_factory=dict)
    totals: dict[Counted, dict[Part, tuple[float, float]]] = field(default_factory=dict)  # at start and end
    failures: dict[str, str | None] = field(default_factory=dict)  # why, by tested host; None if it passed


def read_digest(file: Path) -> Digest:
    content = read_document(file)
    try:
        evidence = content["evidence"]
        started = datetime.fromisoformat(content["started"].replace("Z", "+00:00"))
        started = started.replace(tzinfo=started.tzinfo or timezone.utc).astimezone(timezone.utc)
        run_id = _text(evidence["plan"]["run_id"])
        digest = Digest(Moment(started.timestamp(), started.isoformat(), run_id, str(file.parent)))
        _add_probes(digest, evidence.get("locate") or {})
        _add_nodes(digest, content)
        _add_benchmarks(digest, content)
        digest.failures = dict(_failures(content))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{file} is damaged: {cause}") from error
    return digest


def _failures(content: Json) -> Iterator[tuple[str, str | None]]:
    """Release 0.1 stored only the locator's word on hosts."""
    if "host_verdicts" in content:
        for host, one in content["host_verdicts"].items():
            if one["verdict"] != "unknown":
                yield host, _text(one["reason"]) if one["verdict"] == "fail" else None
        return
    yield from ((_text(host), None) for host in content.get("safe_hosts", ()))
    for one in content.get("culprits", ()):
        if one["kind"] in ("host", "adapter"):
            yield _text(one["name"]).partition("/")[0], _text(one["evidence"])


def _add_probes(digest: Digest, located: Json) -> None:
    if adapters := located.get("adapters"):
        probe = _text(located["probe"])
        measure = f"{probe} {PROBES}"
        digest.speeds[measure] = {
            Part(_text(one["host"]), _text(one["device"])): _figure(one["gb_s"] or 0) for one in adapters
        }
        digest.floors[measure] = _PROCESSOR_DRIFT if probe in _ON_PROCESSORS else _HARDWARE_DRIFT


def _add_nodes(digest: Digest, content: Json) -> None:
    rates, errors, drops = {}, {}, {}
    later = {host: _counters(after) for host, after in every_entry(content, "preflight", "after")}
    for host, before in every_entry(content, "preflight", "hosts"):
        at_start, at_end = _counters(before), later.get(host, {})
        for name, adapter, port in _rails(before):
            part = Part(host, adapter)
            rates[part] = _figure(port["rate_gbit_s"] or 0) / 8 if port["state"] == "ACTIVE" else 0
            if first := at_start.get(name):
                last = at_end.get(name) or first
                errors[part], drops[part] = (_errors(first), _errors(last)), (_drops(first), _drops(last))
    digest.totals = {"errors": errors, "link drops": drops}
    rings = {
        Part(_text(one["host"]), "GPUs"): _figure(one["all_reduce_busbw_gb_s"])
        for one in every_entry(content, "preflight", "baselines")
        if one.get("all_reduce_busbw_gb_s")
    }
    for measure, speeds in ((LINK_RATE, rates), ("all-reduce within a host", rings)):
        if speeds:
            digest.speeds[measure], digest.floors[measure] = speeds, _HARDWARE_DRIFT


def _rails(host: Json) -> Iterator[tuple[str, str, Json]]:
    """With the name of the port's counters, and that of its adapter in findings."""
    for port in host["detection"]["ports"]:
        if port["selected"] or port.get("rail"):
            device = _text(port["device"])
            name = f"{device}:{port['port']}"
            yield name, device if port["port"] == 1 else name, port


def _counters(host: Json) -> Json:
    return dict((host.get("health") or {}).get("counters", {}))


def _errors(counters: Json) -> float:
    return _figure(sum(counters.get(name, 0) for name in ERROR_COUNTERS))


def _drops(counters: Json) -> float:
    """On RoCE both count the same drop."""
    return _figure(counters.get("carrier_down_count", counters.get("link_downed", 0)))


def _add_benchmarks(digest: Digest, content: Json) -> None:
    """Each at its largest size. Runs of another shape make a series of their own."""
    evidence, largest = content["evidence"], dict[str, Json]()
    for row in content.get("measurements") or ():
        if row["op"] in COLLECTIVES and row["busbw_gb_s"]:
            largest[row["op"]] = max(row, largest.get(row["op"], row), key=lambda one: one["bytes"])
    tasks = evidence.get("layout", ())
    hosts, on_gpu = {task["host"] for task in tasks}, any(task["gpu"] is not None for task in tasks)
    has_own_gpus = on_gpu and evidence.get("ranks_per_gpu", 1) == 1
    for op, row in largest.items():
        ranks = count(row["ranks"], "GPU rank" if on_gpu else "CPU rank")
        measure = f"{format_size(_figure(row['bytes']))}, {ranks} on {count(len(hosts), 'host')}"
        digest.speeds.setdefault(measure, {})[Part("", op)] = _figure(row["busbw_gb_s"])
        digest.floors[measure] = _HARDWARE_DRIFT if has_own_gpus else _PROCESSOR_DRIFT


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.60} is not a name")
    return value


def _figure(value: Any) -> float:
    if not (math.isfinite(value) and 0 <= value < _LARGEST_FIGURE):
        raise ValueError(f"{value!r:.60} is not a reading")
    return float(value)
