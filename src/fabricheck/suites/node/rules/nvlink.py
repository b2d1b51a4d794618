"""NVSwitches: each GPU's registration with them, and the domains in which they join hosts, as in NVL72."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from fabricheck.model.findings import Finding, declare
from fabricheck.model.gpus import GpuFabric, is_superchip
from fabricheck.model.grouping import grouped
from fabricheck.model.hosts import gpu_models
from fabricheck.model.preflight import HostPreflight
from fabricheck.model.wording import count, listing
from fabricheck.node.nccl_lists import nccl_integer
from fabricheck.suites.evidence import Evidence

_FABRIC = declare(
    "nvlink.fabric",
    ["pass", "warn", "fail"],
    "Whether the fabric manager has joined each GPU to the NVSwitches. Degraded bandwidth warns",
)
_CLIQUE = declare(
    "nvlink.clique",
    ["pass", "warn", "fail"],
    "The hosts that NVLink joins. A host that is in no clique, or in several, fails; one that is alone in "
    "its clique while its rack shares another warns",
)
_IMEX = declare(
    "nvlink.imex",
    ["pass", "skip", "fail"],
    "The container has an IMEX channel, without which NCCL will not start in an NVLink domain",
)

_NOT_INITIALISED = "Error 802"  # CUDA's answer while no fabric manager runs; an A100 shows nothing else
_START_IT = (
    "Start nvidia-fabricmanager, of the driver's own version; in an NVL72 rack it runs on a switch tray. "
    "Then reset the GPUs. The network is not at fault."
)

Clique = tuple[str, str]  # the cluster's UUID and the clique's id, which recurs from rack to rack


def judge_fabric(host: HostPreflight, after: HostPreflight | None, torch_error: str) -> Iterator[Finding]:
    name = host.detection.host
    fabrics = [*_fabrics(host).items(), *(_fabrics(after).items() if after else ())]
    if len(_fabrics(host)) == 1:
        fabrics = []  # a cloud's lone GPU is cut off from the NVSwitches, and needs none
    by_flaw = grouped((flaw, gpu) for gpu, fabric in fabrics if (flaw := _flaw(fabric)))
    degraded = dict.fromkeys(gpu for gpu, fabric in fabrics if _is_degraded(fabric))
    for flaw, gpus in by_flaw.items():
        yield _FABRIC.fail(name, f"the NVLink fabric's {flaw} on GPU {listing(sorted(set(gpus)))}", _START_IT)
    if by_flaw:
        return
    if _NOT_INITIALISED in torch_error:
        yield _FABRIC.fail(name, "CUDA waits for the fabric manager (error 802)", _START_IT)
    elif degraded:
        fix = "Look for inactive links in `nvidia-smi nvlink --status`, and check the switch trays."
        yield _FABRIC.warn(name, f"the NVLink fabric's bandwidth is degraded on GPU {listing(degraded)}", fix)
    elif fabrics:
        yield _FABRIC.ok(name, f"{count(len(_fabrics(host)), 'GPU')} joined the NVLink fabric")


def _flaw(fabric: GpuFabric) -> str:
    if fabric.state != "Completed":
        return f"state is {fabric.state}"
    if fabric.status not in ("", "Success"):
        return f"status is {fabric.status}"
    return "health is Unhealthy" if fabric.health == "Unhealthy" else ""


def _is_degraded(fabric: GpuFabric) -> bool:
    return fabric.bandwidth == "Degraded" or fabric.health == "Limited Capacity"


def _fabrics(host: HostPreflight) -> dict[str, GpuFabric]:
    gpus = host.health.gpus if host.health else None
    return {gpu.pci: gpu.fabric for gpu in gpus or () if gpu.fabric}


def _cliques(evidence: Evidence) -> dict[str, list[Clique]]:
    """Of each host that is built for NVLink between hosts. An H100 can report ids that mean nothing."""
    models = gpu_models(evidence.hosts)
    cliques = {}
    for name, host in evidence.preflight.hosts.items() if evidence.preflight else ():
        has_channel = bool(host.readiness and host.readiness.imex_channel)
        if host.health and host.health.gpus and (has_channel or is_superchip(models.get(name, ""))):
            fabrics = _fabrics(host).values()
            cliques[name] = sorted({(one.cluster, one.clique) for one in fabrics if one.cluster})
    return cliques


def nvlink_domains(evidence: Evidence, hosts: Collection[str]) -> dict[Clique, list[str]]:
    """The groups of two or more of these hosts that NVLink joins."""
    wanted = set(hosts)
    whole = ((own[0], host) for host, own in _cliques(evidence).items() if len(own) == 1 and host in wanted)
    return {clique: members for clique, members in grouped(whole).items() if len(members) > 1}


def judge_cliques(evidence: Evidence) -> Iterator[Finding]:
    cliques = _cliques(evidence)
    domains = nvlink_domains(evidence, cliques)
    hosts = evidence.preflight.hosts if evidence.preflight else {}
    for (cluster, clique), members in domains.items():
        gpus = sum(len(_fabrics(hosts[host])) for host in members)
        message = f"NVLink joins {count(gpus, 'GPU')} on {count(len(members), 'host')}"
        yield _CLIQUE.ok(f"{cluster}.{clique}", f"{message}: {listing(members, 4)}")
    racks = {cluster: members for (cluster, _), members in domains.items()}
    fix = "Check the rack's NVLink partitions, and `nvidia-smi -q` under Fabric. Reset the host's GPUs."
    for host, own in cliques.items():
        if any(map(_flaw, _fabrics(hosts[host]).values())):
            continue  # nvlink.fabric gives the cause
        if len(own) > 1:
            message = f"its GPUs are in different NVLink cliques: {listing(map('.'.join, own))}"
            yield _CLIQUE.fail(host, message, fix).on(host)
        elif not own and domains:
            yield _CLIQUE.fail(host, "is in no NVLink clique, as the other hosts are", fix).on(host)
        elif own and own[0] not in domains and own[0][0] in racks:
            message = f"is alone in clique {own[0][1]}, apart from {listing(racks[own[0][0]], 3)} of its rack"
            yield _CLIQUE.warn(host, message, fix).on(host)


def is_turned_off(host: HostPreflight) -> bool:
    return nccl_integer(host.detection.user.get("NCCL_MNNVL_ENABLE")) == 0


def judge_imex(host: HostPreflight) -> Iterator[Finding]:
    """For a host of an NVLink domain."""
    name = host.detection.host
    if is_turned_off(host):
        yield _IMEX.skip(name, "NCCL_MNNVL_ENABLE=0 turns NVLink between hosts off, so it is not tested")
    elif host.readiness and host.readiness.imex_channel:
        yield _IMEX.ok(name, "the container has an IMEX channel")
    elif host.readiness:
        yield _IMEX.fail(
            name,
            "has no channel in /dev/nvidia-caps-imex-channels, so NCCL will not start in its NVLink domain",
            "On Kubernetes, claim a ComputeDomain's channel. On Slurm, use SwitchType=switch/nvidia_imex, "
            "and give the container that folder. To test the adapters alone, set NCCL_MNNVL_ENABLE=0.",
        )
