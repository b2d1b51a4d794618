"""The host that is unlike the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fabricheck.model.findings import Finding, FindingKind, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.hosts import HostSurvey, gpu_models
from fabricheck.model.peers import usual
from fabricheck.model.preflight import HostPreflight, Readiness
from fabricheck.model.wording import count, listing, natural
from fabricheck.node.rules.judge import judge_detection
from fabricheck.node.rules.ports import DEMANDS, RAIL_FAULTS
from fabricheck.node.selection import is_whole
from fabricheck.suites.node.evidence import PreflightEvidence
from fabricheck.suites.node.pcie import through_slots
from fabricheck.suites.node.rules.classes import keys_in_use
from fabricheck.suites.node.rules.gpudirect import gpudirect_method, needs_gpudirect

_NONE = declare("odd.none", ["pass"], "What the hosts have in common")
ADAPTER_COUNT = declare(
    "odd.adapter-count",
    ["fail", "warn"],
    "A host has another number of compute ports. A warning if it has more, or as many as most hosts or "
    "those with its GPUs",
)
LINK_LAYER = declare("odd.link-layer", ["fail"], "A host has another link layer")
RATE = declare(
    "odd.rate",
    ["fail", "warn"],
    "A host's ports run at another rate. A warning if it is higher, "
    "or that of most hosts or of those with its GPUs",
)
_PCIE_SLOTS = declare(
    "odd.pcie-slots",
    ["fail", "warn"],
    "A host's PCIe slots hold its adapters back more than the others' do. A warning if less, or as on most",
)
MTU = declare("odd.mtu", ["fail"], "A host has another RDMA MTU")
_PARTITION = declare("odd.partition", ["fail"], "NCCL would use another InfiniBand partition on a host")
_PARTITION_KEYS = declare("odd.partition-keys", ["warn"], "A host's rails have other partition keys")
_TRAFFIC_CLASS = declare("odd.traffic-class", ["warn"], "A host marks NCCL's packets with another DSCP")
_PRIORITY = declare("odd.priority", ["warn"], "A host gives NCCL's packets another priority or flow control")
_NCCL_VERSION = declare("odd.nccl-version", ["fail"], "A host has another NCCL")
_NCCL_PLUGIN = declare("odd.nccl-plugin", ["fail"], "An NCCL network plugin loads on some hosts only")
FIRMWARE = declare("odd.firmware", ["warn"], "A host has other adapter firmware")
_RDMA_DRIVER = declare("odd.rdma-driver", ["warn"], "A host has another RDMA driver")
_GPU_DRIVER = declare("odd.gpu-driver", ["warn"], "A host has another GPU driver")
GPUDIRECT = declare("odd.gpudirect", ["warn"], "GPUDirect RDMA is available on some hosts only")
GPU_COUNT = declare("odd.gpu-count", ["warn"], "A host has another number of GPUs")


_LINKS = "Run `fabricheck detect` there to see each port and the reason."
_TWO_MODELS = (
    "If these are two models of host, check each apart. If not, give --expect-hcas and --expect-rate."
)
_SLOTS = "Compare `lspci -vv` of its adapters' slots, and its firmware's PCIe settings, with another host's."
_SAME_IMAGE = "Run the same image on every host."
_SAME_PARTITIONS = "Have the subnet manager put every host's rails in the same partitions, in the same order."
_SAME_QOS = "Compare NCCL_IB_TC and `mlnx_qos -i NETDEV` there with another host's."
_SAME_VERSION = "Bring every host to one version."


@dataclass(frozen=True)
class _Trait:
    kind: FindingKind
    name: str
    fix: str
    size: Callable[[str], float] | None = None  # for what a fault only lowers


def _lowest_rate(rates: str) -> float:
    return min(float(rate) for rate in rates.split(" and "))


_TRAITS = (
    _Trait(ADAPTER_COUNT, "number of compute ports", _LINKS, size=int),
    _Trait(LINK_LAYER, "link layer", _LINKS),
    _Trait(RATE, "port rate in Gb/s", _LINKS, size=_lowest_rate),
    _Trait(_PCIE_SLOTS, "rough percentage of the ports' rate that PCIe can carry", _SLOTS, size=int),
    _Trait(MTU, "RDMA MTU", "Give every rail, and its switch port, the same MTU."),
    _Trait(_PARTITION, "partition key in use", _SAME_PARTITIONS),
    _Trait(_PARTITION_KEYS, "set of partition keys", _SAME_PARTITIONS),
    _Trait(_TRAFFIC_CLASS, "DSCP", _SAME_QOS),
    _Trait(_PRIORITY, "RoCE priority", _SAME_QOS),
    _Trait(FIRMWARE, "adapter firmware", _SAME_VERSION),
    _Trait(_RDMA_DRIVER, "RDMA driver", _SAME_VERSION),
    _Trait(_GPU_DRIVER, "GPU driver", _SAME_VERSION),
    _Trait(GPUDIRECT, "GPUDirect RDMA", "Load nvidia-peermem on every host."),
    _Trait(_NCCL_VERSION, "NCCL version", _SAME_IMAGE),
    _Trait(_NCCL_PLUGIN, "NCCL network plugin", _SAME_IMAGE),
    _Trait(GPU_COUNT, "number of GPUs", "Compare `nvidia-smi -L` with `lspci` there.", size=int),
)
_BY_BUILD = (ADAPTER_COUNT, RATE, _PCIE_SLOTS)  # in these, two sound models of host may differ
_Readings = dict[FindingKind, dict[str, str]]  # each host's value, where it applies and is known


def judge_outliers(preflight: PreflightEvidence, surveys: Sequence[HostSurvey]) -> list[Finding]:
    if len(preflight.hosts) < 2:
        return []
    readings = _readings(preflight, surveys)
    compared = ", ".join(trait.name for trait in _TRAITS if len(readings[trait.kind]) > 1)
    alike = _NONE.ok(count(len(preflight.hosts), "host"), f"alike in {compared}")
    return odd_ones(preflight, surveys) or [alike]


def odd_ones(preflight: PreflightEvidence, surveys: Sequence[HostSurvey]) -> list[Finding]:
    """Hosts with sound rails set the norm for ports, however many others share a fault."""
    readings = _readings(preflight, surveys)
    sound = {name for name, host in preflight.hosts.items() if _has_sound_rails(host)}
    findings = []
    for trait in _TRAITS:
        if not (values := readings[trait.kind]):
            continue
        trusted = sound & values.keys() if trait.kind in _BY_BUILD else set()
        norm = usual((values[host] for host in trusted or values), trait.size)
        of_trusted = {host: values[host] for host in trusted}
        other_models = _other_models(list(of_trusted.values()), norm, trait)
        built_otherwise = _built_around_other_gpus(of_trusted, gpu_models(surveys), norm, trait)
        holders = listing((host for host, value in values.items() if value == norm), 3)
        for host, value in values.items():
            message = f"{trait.name} is {value}, but {norm} on {holders}"
            if host in built_otherwise or (host in trusted and value in other_models):
                findings.append(trait.kind.warn(host, message, _TWO_MODELS))
            elif value != norm:
                findings.append(trait.kind.at(trait.kind.levels[0], host, message, trait.fix))
    return findings


def _other_models(of_sound_hosts: Sequence[str], norm: str, trait: _Trait) -> set[str]:
    """Values that need be no fault: those above the norm, and one that most sound hosts have."""
    size = trait.size or len
    return {
        value
        for value, holders in Counter(of_sound_hosts).items()
        if value != norm and (size(value) > size(norm) or 2 * holders > len(of_sound_hosts))
    }


def _built_around_other_gpus(
    values: Mapping[str, str], models: Mapping[str, str], norm: str, trait: _Trait
) -> set[str]:
    """In a mixed fleet: the hosts that differ from the norm, but not from the others with their GPUs."""
    hosts: set[str] = set()
    for alike in grouped((models[host], host) for host in values if host in models).values():
        own_norm = usual((values[host] for host in alike), trait.size)
        lacks_a_rail = trait.kind is ADAPTER_COUNT and not (int(own_norm) and is_whole(int(own_norm)))
        if own_norm != norm and not lacks_a_rail:
            hosts.update(host for host in alike if values[host] == own_norm)
    return hosts


def unremarked(hosts: Collection[str], odd: Iterable[Finding], kinds: Iterable[FindingKind]) -> list[str]:
    """The hosts without such a finding, or else all. Reports hold the rest to them, and so name the same."""
    ids = {kind.id for kind in kinds}
    named = {finding.subject for finding in odd if finding.id in ids}
    return [host for host in hosts if host not in named] or list(hosts)


def _has_sound_rails(host: HostPreflight) -> bool:
    return not any(finding.id in DEMANDS + RAIL_FAULTS for finding in judge_detection(host.detection))


def _readings(preflight: PreflightEvidence, surveys: Sequence[HostSurvey]) -> _Readings:
    readings: _Readings = {trait.kind: {} for trait in _TRAITS}
    for name, host in preflight.hosts.items():
        for kind, value in _read(host):
            if value:
                readings[kind][name] = value
    readings[GPU_COUNT] = {survey.name: str(len(survey.gpus)) for survey in surveys}
    return readings


def _read(host: HostPreflight) -> Iterator[tuple[FindingKind, str | None]]:
    node, ready = host.detection, host.readiness or Readiness()
    ports = node.selected
    opened_mtus = ready.verbs.mtus if ready.verbs else {}
    yield ADAPTER_COUNT, str(len(ports))
    yield LINK_LAYER, _distinct(port.link_layer for port in ports)
    yield RATE, _distinct(f"{port.rate_gbit_s:g}" for port in ports if port.rate_gbit_s)
    yield _PCIE_SLOTS, _percent_through_slots(host) if ready.links else None
    yield MTU, _distinct(opened_mtus.values() or (port.roce_mtu for port in ports))
    yield _PARTITION, _distinct(f"{key:#06x}" for key in keys_in_use(node, ready).values())
    tables = ready.partition_keys.values()
    yield _PARTITION_KEYS, _distinct(f"{key:#06x}" for keys in tables for key in keys if key)
    classes = ready.traffic_classes.values()
    yield _TRAFFIC_CLASS, _distinct(str(one.value >> 2) for one in classes)
    yield (
        _PRIORITY,
        _distinct(
            f"{one.priority} ({'lossless' if one.priority in one.lossless else 'lossy'})"
            for one in classes
            if one.priority is not None
        ),
    )
    yield FIRMWARE, _distinct(port.firmware for port in ports)
    yield _RDMA_DRIVER, ready.rdma_driver
    yield _GPU_DRIVER, ready.gpu_driver
    yield _NCCL_VERSION, node.nccl_version
    if needs_gpudirect(node, ready):
        yield GPUDIRECT, "on" if gpudirect_method(node, ready) else "off"
    if ready.net_plugin is not None:
        yield _NCCL_PLUGIN, "present" if ready.net_plugin else "absent"


def _percent_through_slots(host: HostPreflight) -> str | None:
    """Of the adapter that its slot holds back most, to the nearest ten. Half of a port is meant to be."""
    rates, carried = host.detection.rates_gbit_s, through_slots(host)
    whole = (port.adapter for port in host.detection.selected if port.adapter in rates and not port.twin)
    shares = [carried[adapter] / rates[adapter] for adapter in whole]
    return str(10 * round(10 * min(shares))) if shares else None


def _distinct(values: Iterable[object]) -> str:
    return " and ".join(sorted({str(value) for value in values if value}, key=natural))
