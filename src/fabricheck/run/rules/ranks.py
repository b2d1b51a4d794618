"""Whether the ranks that ran were the ones that were planned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from fabricheck.formats.hostlist import compress
from fabricheck.model.findings import Finding, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.hosts import HostSurvey, RankInfo
from fabricheck.model.peers import usual
from fabricheck.model.units import format_size
from fabricheck.model.wording import count, listing
from fabricheck.suites.attribution import by_subject, said_once
from fabricheck.suites.evidence import Evidence

_NO_TORCH = declare(
    "run.no-torch",
    ["unknown", "fail"],
    "A node's Python cannot import PyTorch. Unknown if no node's can, so that no benchmark ran",
)
_MISSING_GPUS = declare(
    "run.missing-gpus",
    ["fail"],
    "PyTorch sees fewer GPUs on a node than planned, than the other nodes have, or than its device files "
    "show",
)
_BUSY_GPU = declare("run.busy-gpu", ["warn"], "Under 70% of a GPU's memory was free before the run began")
_FEW_CPUS = declare(
    "run.few-cpus",
    ["warn"],
    "A node's ranks may use fewer CPUs than they need: two a GPU rank, one a CPU rank",
)
_JOINED = declare("rank.joined", ["pass"], "Every planned rank took part, on its planned host")
_MISSING = declare("rank.missing", ["fail"], "A planned rank did not take part")
_SHARED_GPU = declare("rank.shared-gpu", ["fail"], "Ranks that should each have a GPU ran on the same one")

INSTALL_TORCH = "pip install 'torch>=2.4'"
_CPUS_PER_GPU_RANK = 2  # the rank's own thread and NCCL's network proxy both spin
_LEAST_FREE_SHARE = 0.7  # the driver and an idle context take far less than the rest


def judge_hosts(evidence: Evidence) -> Iterator[Finding]:
    """What stands in the way of starting ranks at all."""
    hosts = {host.name for host in evidence.hosts}
    yield from said_once(_without_torch(evidence), hosts)
    yield from _few_cpus(evidence)
    if not evidence.cpu_requested and evidence.plan.gpus_per_node != 0:
        able = {host.name for host in evidence.hosts if host.torch or host.nccl or _has_no_gpu(host)}
        yield from said_once(by_subject(_missing_gpus(evidence), hosts), able)
        yield from by_subject(_busy_gpus(evidence), hosts)


def _without_torch(evidence: Evidence) -> Iterator[Finding]:
    others_have_it = any(not host.lacks_torch for host in evidence.hosts)
    by_error = grouped((host.torch_error, host) for host in evidence.hosts if host.lacks_torch)
    for error, hosts in by_error.items():
        yield _NO_TORCH.at(
            "fail" if others_have_it else "unknown",
            listing(host.name for host in hosts),
            f"the benchmarks need PyTorch, which {hosts[0].executable} cannot import ({error})",
            f"Name a --python or --image that has it, or run `{hosts[0].executable} -m {INSTALL_TORCH}`.",
        ).on(*(host.name for host in hosts))


def _few_cpus(evidence: Evidence) -> Iterator[Finding]:
    """Ranks that take turns on a core look like a slow network."""
    if evidence.plan.one_machine:
        return
    ranks = Counter(task.host for task in evidence.layout)
    each = _CPUS_PER_GPU_RANK if evidence.on_gpu else 1
    short = [host for host in evidence.hosts if host.cpus < each * ranks[host.name]]
    alike = grouped(((host.cpus, ranks[host.name]), host.name) for host in short)
    for (cpus, sharing), hosts in alike.items():
        message = (
            f"has {count(cpus, 'CPU')} for {count(sharing, 'rank')}, so low figures may not be the network's"
        )
        fix = f"Give the job or pod at least {each * sharing} CPUs on each node, and bind no task to a core."
        yield _FEW_CPUS.warn(compress(hosts), message, fix).on(*hosts)


def _busy_gpus(evidence: Evidence) -> Iterator[Finding]:
    """Another job's work slows every rank, and its memory shrinks everyone's sweep."""
    for host in evidence.hosts:
        for index, gpu in enumerate(host.gpus[: evidence.plan.gpus_per_node]):
            if gpu.free_bytes < _LEAST_FREE_SHARE * gpu.memory_bytes:
                yield _BUSY_GPU.warn(
                    f"{host.name} GPU {index}",
                    f"has {format_size(gpu.free_bytes)} of {format_size(gpu.memory_bytes)} free, "
                    "so something else is using it",
                    "Find the process with `nvidia-smi`, and run again when it has ended.",
                )


def _has_no_gpu(host: HostSurvey) -> bool:
    """A quick survey asks neither PyTorch nor CUDA where there is no device file."""
    return not (host.torch or host.nccl or host.torch_error or host.gpus or host.has_gpu_devices)


def _missing_gpus(evidence: Evidence) -> Iterator[Finding]:
    wanted = evidence.plan.gpus_per_node or usual(
        [len(host.gpus) for host in evidence.hosts if host.gpus] or [0], size=int
    )
    for host in evidence.hosts:
        none_seen = host.has_gpu_devices and not host.gpus
        if wanted and _has_no_gpu(host):
            yield _MISSING_GPUS.fail(
                host.name,
                f"shows no GPU device, and the run needs {count(wanted, 'GPU')} on each host",
                "Check the driver with `nvidia-smi`, or give --cpu to test the network without GPUs.",
            )
        elif (host.torch or host.nccl) and (len(host.gpus) < wanted or none_seen):
            build = f"CUDA {host.cuda}" if host.cuda else "a CPU-only build"
            seer = f"PyTorch {host.torch} ({build})" if host.torch else "CUDA"
            yield _MISSING_GPUS.fail(
                host.name,
                f"{seer} sees {count(len(host.gpus), 'GPU')}, "
                + (f"not {wanted}" if wanted else "though the node has GPU devices")
                + (f": {host.torch_error}" if host.torch_error else ""),
                "Check `nvidia-smi`, CUDA_VISIBLE_DEVICES and the PyTorch build, or give --cpu.",
            )


def judge_ranks(evidence: Evidence) -> Iterator[Finding]:
    joined = grouped((rank.step, rank) for rank in evidence.ranks)
    whole = [step.name for step in evidence.steps if step.ok and step.name in joined and evidence.layout]
    faults = [fault for name in whole for fault in _against_the_plan(evidence, name, joined[name])]
    yield from faults
    if whole and not faults:
        ranks, hosts = count(len(evidence.layout), "rank"), count(len(evidence.rank_hosts), "host")
        yield _JOINED.ok("ranks", f"{ranks} joined on {hosts}, as planned")


def _against_the_plan(evidence: Evidence, step: str, ranks: list[RankInfo]) -> Iterator[Finding]:
    planned = {(task.host, task.rank, task.world) for task in evidence.layout}
    if absent := sorted(planned - {(rank.host, rank.rank, rank.world) for rank in ranks}):
        yield _MISSING.fail(
            listing(f"{host} rank {rank}" for host, rank, _ in absent),
            f"did not take part in {step}, which was planned with {len(planned)} ranks",
            f"See the logs in logs/{step}.",
        )
    # One physical GPU seen from two hosts means that they are one machine.
    sharing = Counter(rank.gpu_uuid for rank in ranks if rank.gpu_uuid)
    crowded = [rank for rank in ranks if rank.gpu_uuid and sharing[rank.gpu_uuid] > evidence.ranks_per_gpu]
    if crowded:
        yield _SHARED_GPU.fail(
            listing(f"{rank.host} rank {rank.rank}" for rank in crowded),
            f"ran {step} on the same physical GPU, so there were fewer GPUs or hosts than planned",
            "Make sure that the nodes are distinct machines and that GPUs are not shared.",
        )
