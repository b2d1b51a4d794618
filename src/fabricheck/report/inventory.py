"""What each host of a run had installed and set, in a form that can be tallied and compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fabricheck.model.grouping import grouped
from fabricheck.model.peers import usual
from fabricheck.model.preflight import HostPreflight
from fabricheck.model.wording import natural
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.node.evidence import PreflightEvidence
from fabricheck.suites.node.rules import outliers

AREAS = ("hardware", "firmware", "versions", "settings")
NOT_SET = "not set"
# These differ from host to host or from run to run by design.
_PER_PROCESS = ("NCCL_HOSTID", "NCCL_COMM_ID", "NCCL_DEBUG_FILE", "CUDA_VISIBLE_DEVICES")
# The findings that say which hosts are odd in a fact. The table must not name others.
_JUDGED_BY = {
    "GPUs": (outliers.GPU_COUNT,),
    "Compute ports": (outliers.ADAPTER_COUNT, outliers.RATE, outliers.LINK_LAYER),
    "RoCE MTU": (outliers.MTU,),
    "Adapter firmware": (outliers.FIRMWARE,),
    "Peer-memory module": (outliers.GPUDIRECT,),
}


class Fact(NamedTuple):
    area: str
    name: str


Facts = dict[Fact, str]
_Stated = Iterator[tuple[str, str, str, object]]  # host, area, name, value


@dataclass(frozen=True)
class Tally:
    fact: Fact
    groups: list[tuple[str, list[str]]]  # each value with its hosts, the usual one first


def host_facts(evidence: Evidence) -> dict[str, Facts]:
    """A fact that a host was not asked for is absent; a later source corrects an earlier one."""
    hosts: dict[str, Facts] = {}
    for source in (_surveyed, _software, _probed, _as_run):
        for host, area, name, value in source(evidence):
            if (value or area == "settings") and name not in _PER_PROCESS:
                hosts.setdefault(host, {})[Fact(area, name)] = str(value)
    return dict(sorted(hosts.items(), key=lambda item: natural(item[0])))


def tally(evidence: Evidence) -> list[Tally]:
    hosts = host_facts(evidence)
    odd = outliers.odd_ones(evidence.preflight or PreflightEvidence(), evidence.hosts)
    surveyed, probed = ({name for _, _, name, _ in source(evidence)} for source in (_surveyed, _probed))
    left = set(evidence.set_aside)
    left_before_probing = left.difference(evidence.preflight.hosts if evidence.preflight else ())
    tallies = []
    for fact in in_order(fact for facts in hosts.values() for fact in facts):
        values = {
            host: value for host, facts in hosts.items() if (value := value_of(facts, fact)) is not None
        }
        if fact.name not in surveyed:  # a host may have left before the node checks or the ranks showed it
            unasked = left_before_probing if fact.name in probed else left
            values = {
                host: value for host, value in values.items() if host not in unasked or fact in hosts[host]
            }
        norm = usual(values[host] for host in outliers.unremarked(values, odd, _JUDGED_BY.get(fact.name, ())))
        holders = grouped((value, host) for host, value in values.items())
        first = norm, holders.pop(norm)
        tallies.append(Tally(fact, [first, *sorted(holders.items(), key=lambda group: -len(group[1]))]))
    return tallies


def value_of(facts: Facts, fact: Fact) -> str | None:
    return facts.get(fact, NOT_SET if fact.area == "settings" else None)


def in_order(facts: Iterable[Fact]) -> list[Fact]:
    """By area. Settings are sorted by name, and the others stay as they were stated."""
    by_area = grouped((fact.area, fact) for fact in dict.fromkeys(facts))
    by_area.get("settings", []).sort()
    return [fact for area in AREAS for fact in by_area.get(area, ())]


def _counted(values: Iterable[str]) -> str:
    """`7 x 400 Gb/s, 1 x 200 Gb/s`."""
    counts = sorted(Counter(filter(None, values)).items(), key=lambda item: (-item[1], item[0]))
    return ", ".join(f"{number} x {value}" for value, number in counts)


def _distinct(values: Iterable[object]) -> str:
    return ", ".join(sorted({str(value) for value in values if value}))


def _with_exceptions(values: dict[str, str]) -> str:
    """`28.39.1002, but 28.36.1010 on mlx5_3`."""
    known = {name: value for name, value in values.items() if value}
    norm = usual(known.values()) if known else ""
    others = ", ".join(f"{value} on {name}" for name, value in known.items() if value != norm)
    return f"{norm}, but {others}" if others else norm


def _surveyed(evidence: Evidence) -> _Stated:
    for host in evidence.hosts:
        yield host.name, "hardware", "GPUs", _counted(gpu.name for gpu in host.gpus) or "none"
        yield host.name, "hardware", "CPUs", host.cpus
        versions = {"Python": host.python, "PyTorch": host.torch, "CUDA": host.cuda, "NCCL": host.nccl}
        yield from ((host.name, "versions", *item) for item in versions.items())
        yield from ((host.name, "settings", *item) for item in host.settings.items())


def _software(evidence: Evidence) -> _Stated:
    asked_for = evidence.environment.image if evidence.environment else None
    for host in evidence.environment.hosts if evidence.environment else ():
        versions = {
            "Image": asked_for or host.image,
            "System": host.system,
            "GPU driver": host.driver,
            "MPI": host.mpi,
        }
        yield from ((host.host, "versions", *item) for item in versions.items())


def _probed(evidence: Evidence) -> _Stated:
    for host, found in evidence.preflight.hosts.items() if evidence.preflight else ():
        yield from ((host, *row) for row in _node_facts(found))


def _node_facts(found: HostPreflight) -> Iterator[tuple[str, str, object]]:
    ports = found.detection.compute_ports
    links = (f"{p.rate_gbit_s:g} Gb/s {p.link_layer}" if p.active else p.state.lower() for p in ports)
    yield "hardware", "Compute ports", _counted(links) or "none"
    yield "hardware", "Adapter model", _distinct(port.model for port in ports)
    yield "hardware", "RoCE MTU", _distinct(port.roce_mtu for port in ports)
    yield "firmware", "Adapter firmware", _with_exceptions({port.adapter: port.firmware for port in ports})
    yield from (("settings", *item) for item in found.detection.env.items())
    if ready := found.readiness:
        yield "versions", "Kernel", ready.kernel
        yield "versions", "GPU driver", ready.gpu_driver
        yield "versions", "RDMA driver", ready.rdma_driver
        if ports and found.detection.gpus:
            yield "versions", "Peer-memory module", _distinct(ready.peer_memory) or "not loaded"


def _as_run(evidence: Evidence) -> _Stated:
    first_step = evidence.ranks[0].step if evidence.ranks else ""
    for rank in (rank for rank in reversed(evidence.ranks) if rank.step == first_step):
        yield from ((rank.host, "settings", *item) for item in rank.settings.items())
    for processes in evidence.nccl.values():
        for process in processes:
            yield process.host, "versions", "NCCL", process.version
            yield process.host, "versions", "NCCL transport", process.network
