"""The host-by-rail map: measured speeds where the locator ran, else link rates."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from fabricheck.fabric.evidence import FabricSketch
from fabricheck.fabric.rules.peers import kinds_of, peers_by_kind
from fabricheck.locate.evidence import LocateEvidence
from fabricheck.model.grouping import grouped
from fabricheck.model.node import Port
from fabricheck.model.peers import usual
from fabricheck.model.units import figure
from fabricheck.model.wording import natural
from fabricheck.report.html.marks import Marks
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.node.rules import outliers

_MOST_AS_TABLE = 32
_HOSTS_PER_STRIP = 128
_MOST_RAILS = 32
_GOOD = 0.88  # of the usual speed; the locator passes a part within 12% of its peers
_POOR = 0.6  # a link that fell to half its lanes, or to an earlier generation, is below this
_MOST_NAMES_PER_RAIL = 1.5  # with more, the hosts name their adapters differently
_LINK_RATES = "Link rate by host and rail (Gb/s)"


@dataclass(frozen=True)
class Cell:
    device: str
    text: str
    grade: str  # good, low, poor, dead or absent

    @property
    def sign(self) -> str:
        return {"low": "▽", "poor": "▼", "dead": "✕"}.get(self.grade, "")


@dataclass(frozen=True)
class Row:
    host: str
    cells: list[Cell]
    marked: bool

    @property
    def odd(self) -> bool:
        return self.marked or any(cell.sign for cell in self.cells)


@dataclass(frozen=True)
class HeatMap:
    title: str
    note: str
    rails: list[str]
    rows: list[Row]

    @property
    def strips(self) -> list[list[Row]]:
        """A large map is drawn small, with hosts along the page; only the odd ones get a table row."""
        if len(self.rows) <= _MOST_AS_TABLE:
            return []
        size = math.ceil(len(self.rows) / math.ceil(len(self.rows) / _HOSTS_PER_STRIP))
        return [self.rows[start : start + size] for start in range(0, len(self.rows), size)]

    @property
    def typical(self) -> str:
        good = [cell.text for row in self.rows for cell in row.cells if cell.grade == "good"]
        return sorted(good, key=natural)[len(good) // 2] if good else "-"

    @property
    def listed(self) -> list[Row]:
        if len(self.rows) <= _MOST_AS_TABLE:
            return self.rows
        odd = [row for row in self.rows if row.odd]
        return sorted(odd, key=lambda row: not any(cell.grade in ("poor", "dead") for cell in row.cells))


_ABSENT = Cell("", "-", "absent")
_MISSING = Cell("", "missing", "dead")
Cells = dict[str, dict[str, Cell]]  # by host, then by rail


def run_map(evidence: Evidence, marks: Marks) -> HeatMap | None:
    if evidence.locate and evidence.locate.adapters:
        return _speed_map(evidence.locate, marks)
    if not evidence.preflight or not evidence.preflight.hosts:
        return None
    ports = {host: found.detection.compute_ports for host, found in evidence.preflight.hosts.items()}
    odd = outliers.odd_ones(evidence.preflight, evidence.hosts)
    peers = outliers.unremarked(ports, odd, (outliers.ADAPTER_COUNT, outliers.RATE))
    rates = [port.rate_gbit_s for host in peers for port in ports[host] if port.active]
    usual_rate = usual(rates, size=float) if rates else 0
    cells = {
        host: {port.adapter: _port_cell(port, usual_rate) for port in own} for host, own in ports.items()
    }
    expected = dict.fromkeys(cells, _usual_count(cells, peers))
    note = "These are the rates that the ports negotiated. `fabricheck locate` measures each adapter."
    return _map(_LINK_RATES, note, cells, expected, marks)


def _speed_map(located: LocateEvidence, marks: Marks) -> HeatMap | None:
    cells: Cells = {}
    for adapter in located.adapters:
        if adapter.gb_s is None:
            cell = Cell(adapter.device, "failed", "dead")
        else:
            # Over TCP, healthy hosts differ by more than the scale's steps.
            grade = "good" if adapter.share is None or marks.is_safe(adapter.host) else _grade(adapter.share)
            cell = Cell(adapter.device, figure(adapter.gb_s), grade)
        cells.setdefault(adapter.host, {})[adapter.device or "whole host"] = cell
    expected = dict.fromkeys(cells, _usual_count(cells, cells))
    note = "Each cell is the slower of an adapter's best send and best receive, held to its peers."
    return _map("Measured speed by host and rail (GB/s)", note, cells, expected, marks)


def cabling_map(sketch: FabricSketch, marks: Marks) -> HeatMap | None:
    """As in the cabling findings, a host is held to those of its kind."""
    service = set(sketch.service_hosts)
    rated = [link for link in sketch.links if link.host and link.host not in service and link.rate_gbit_s]
    links = grouped((link.host, link) for link in rated)
    kinds = kinds_of(links)
    peers = peers_by_kind(kinds)
    rates = {
        kind: usual((link.rate_gbit_s for host in hosts for link in links[host]), size=float)
        for kind, hosts in peers.items()
    }
    cells: Cells = {}
    for link in rated:
        device = link.near.partition("/")[2]
        rail = device if link.rail is None else f"rail {link.rail}"
        own = cells.setdefault(link.host, {})
        own[device if rail in own else rail] = _rate_cell(device, link.rate_gbit_s, rates[kinds[link.host]])
    counts = {kind: _usual_count(cells, hosts) for kind, hosts in peers.items()}
    note = "These are the rates that the fabric reports for each host's cables."
    return _map(_LINK_RATES, note, cells, {host: counts[kind] for host, kind in kinds.items()}, marks)


def _usual_count(cells: Cells, hosts: Iterable[str]) -> int:
    return usual((len(cells[host]) for host in hosts), size=int)


def _port_cell(port: Port, norm: float) -> Cell:
    if not port.active:
        return Cell(port.adapter, "down", "dead")
    return _rate_cell(port.adapter, port.rate_gbit_s, norm)


def _rate_cell(device: str, rate: float, norm: float) -> Cell:
    return Cell(device, f"{rate:g}", _grade(rate / norm)) if rate and norm else Cell(device, "?", "absent")


def _grade(share: float) -> str:
    if share >= _GOOD:
        return "good"
    if share >= _POOR:
        return "low"
    return "poor" if share > 0 else "dead"


def _map(title: str, note: str, cells: Cells, expected: dict[str, int], marks: Marks) -> HeatMap | None:
    """A host with fewer rails than `expected` is missing the commonest of those that it lacks."""
    if not any(cells.values()):
        return None
    if len(set().union(*cells.values())) > _MOST_NAMES_PER_RAIL * max(map(len, cells.values())):
        cells = {
            host: {f"rail {index}": own[name] for index, name in enumerate(sorted(own, key=natural))}
            for host, own in cells.items()
        }
    holders = Counter(rail for own in cells.values() for rail in own)
    rails = sorted(holders, key=natural)[:_MOST_RAILS]
    rows = []
    for host in sorted(cells, key=natural):
        own = dict(cells[host])
        for rail, _ in holders.most_common():
            if len(own) < expected[host]:
                own.setdefault(rail, _MISSING)
        rows.append(Row(host, [own.get(rail, _ABSENT) for rail in rails], marks.worst(host) == "fail"))
    return HeatMap(title, note, rails, rows)
