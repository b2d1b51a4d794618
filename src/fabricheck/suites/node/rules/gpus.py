"""GPUs that are missing, sick or slow, so that the network is not blamed for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median_high

from fabricheck.model.findings import Finding, Level, declare
from fabricheck.model.gpus import AMD, NVIDIA, PCIE_RING_MOST_GB_S, GpuHealth, has_gpu_mesh
from fabricheck.model.grouping import grouped
from fabricheck.model.preflight import Baseline, Health
from fabricheck.model.wording import count
from fabricheck.model.xids import HARDWARE_XIDS
from fabricheck.node.rules.gpus import DIAGNOSE, judge_gpu_state
from fabricheck.suites.node.evidence import NodeThresholds

_COUNT = declare("gpu.count", ["pass", "fail"], "Usable GPUs against `--expect-gpus`")
_HEALTH = declare(
    "gpu.health",
    ["pass", "skip", "warn"],
    "`nvidia-smi` or `amd-smi` failed, is missing, or shows nothing wrong",
)
_XID = declare(
    "gpu.xid",
    ["warn", "fail"],
    "An Xid error. One that means a hardware fault fails if it came during the run. "
    "NVLink's non-fatal ones do not count",
)
_BASELINE = declare("gpu.baseline", ["pass"], "The GPUs gave right results at like speeds")
_WRONG_RESULT = declare("gpu.wrong-result", ["fail"], "A GPU gave a wrong result with no network involved")
_SLOW = declare("gpu.slow", ["warn", "fail"], "A GPU is slower than the others of its model")
_SLOW_INTERCONNECT = declare(
    "gpu.slow-interconnect",
    ["warn", "fail"],
    "All-reduce within a host is slower than within the others, or no faster than PCIe despite NVLink",
)

_TOOLS = {NVIDIA: "nvidia-smi", AMD: "amd-smi"}
_FEWEST_IN_A_MESH = 4  # fewer of AMD's GPUs have too few links between them to outrun PCIe


def judge_gpu_count(host: str, usable: int, expected: int | None) -> Iterator[Finding]:
    if expected:
        message = f"{count(usable, 'GPU')} can be used; {expected} expected"
        fix = "Compare `nvidia-smi -L` with `lspci` on the host, and check what the job was given."
        yield _COUNT.fail(host, message, fix) if usable < expected else _COUNT.ok(host, message)


def judge_gpu_health(host: str, before: Health, after: Health | None, vendor: str) -> Iterator[Finding]:
    readings = [health for health in (before, after) if health]
    gpus = [gpu for health in readings for gpu in health.gpus or ()]
    faults = list(dict.fromkeys(fault for gpu in gpus for fault in judge_gpu_state(host, gpu)))
    faults += _xids(host, before, after, gpus)
    yield from faults
    if error := before.gpu_error or (after.gpu_error if after else ""):
        yield _HEALTH.warn(host, f"{_TOOLS[vendor]} failed: {error}", DIAGNOSE)
    elif not gpus:
        yield _HEALTH.skip(host, f"without {_TOOLS[vendor]}, throttling and ECC go unread")
    elif not faults:
        ecc = any(gpu.uncorrected_ecc is not None for gpu in gpus)
        seen = {"throttling": True, "ECC errors": ecc}
        if vendor == NVIDIA:
            seen["Xid errors"] = before.xids is not None
        message = "no " + " or ".join(name for name, visible in seen.items() if visible)
        hidden = " and ".join(name for name, visible in seen.items() if not visible)
        yield _HEALTH.ok(host, f"{message}; {hidden} do not show here" if hidden else message)


def _xids(host: str, before: Health, after: Health | None, gpus: Sequence[GpuHealth]) -> Iterator[Finding]:
    old = Counter(before.xids)
    new = Counter(after.xids if after else None) - old
    for entry in {**old, **new}:
        address, number, *nonfatal = entry.split()
        if nonfatal:
            continue  # NVIDIA's catalogue says to ignore it, unless an Xid 154 follows
        meaning = HARDWARE_XIDS.get(int(number))
        ours = not gpus or any(gpu.pci.startswith(address) for gpu in gpus)
        if meaning or (ours and entry in new):
            when = "during the run" if entry in new else "before the run"
            xid = f"Xid {number} ({meaning})" if meaning else f"Xid {number}"
            level: Level = "fail" if meaning and ours and entry in new else "warn"
            yield _XID.at(level, f"{host}/GPU {address}", f"the driver logged {xid} {when}", DIAGNOSE)


def judge_baselines(baselines: Sequence[Baseline], limits: NodeThresholds) -> Iterator[Finding]:
    """Each GPU is held to the median of its model: measured figures are never quite equal."""
    for model, alike in grouped((gpu.model, gpu) for gpu in baselines).items():
        faults = [*_wrong_results(alike), *_slow_gpus(alike, limits), *_slow_hosts(alike, limits)]
        yield from faults
        if not faults:
            tflop_s = median_high(gpu.matmul_tflop_s for gpu in alike)
            copy = median_high(gpu.copy_gb_s for gpu in alike)
            upload = median_high(gpu.host_copy_gb_s for gpu in alike)
            peers = "alike" if len(alike) > 1 else "with no other GPU to compare"
            message = f"right results at {tflop_s:.0f} TFLOP/s; copies at {copy:.0f} GB/s, from the host at "
            message += f"{upload:.0f}; {peers}"
            yield _BASELINE.ok(f"{len(alike)} x {model}", message)


def _wrong_results(gpus: Sequence[Baseline]) -> Iterator[Finding]:
    for gpu in gpus:
        if not gpu.correct:
            yield _WRONG_RESULT.fail(_name(gpu), "gave a wrong result with no network involved", DIAGNOSE)


def _slow_gpus(gpus: Sequence[Baseline], limits: NodeThresholds) -> Iterator[Finding]:
    shares = limits.baseline_warn_below, limits.baseline_fail_below
    # Copies from the host vary with the NUMA node of the buffer, so they can only warn, and later.
    lenient = limits.baseline_fail_below, 0.0
    for verb, unit, values, (warn_below, fail_below) in (
        ("multiplies matrices at", "TFLOP/s", [gpu.matmul_tflop_s for gpu in gpus], shares),
        ("copies at", "GB/s", [gpu.copy_gb_s for gpu in gpus], shares),
        ("copies from the host at", "GB/s", [gpu.host_copy_gb_s for gpu in gpus], lenient),
    ):
        median = median_high(values)
        for gpu, value in zip(gpus, values, strict=True):
            if value < median * warn_below:
                level: Level = "fail" if value < median * fail_below else "warn"
                message = f"{verb} {value:.0f} {unit}; the usual figure for its model here is {median:.0f}"
                yield _SLOW.at(level, _name(gpu), message, f"Check that nothing else runs on it. {DIAGNOSE}")


def _slow_hosts(gpus: Sequence[Baseline], limits: NodeThresholds) -> Iterator[Finding]:
    fix = "Check `nvidia-smi nvlink --status` and the fabric manager; the network is not at fault."
    for peers, alike in grouped((gpu.peers, gpu) for gpu in gpus).items():
        hosts = {gpu.host: gpu.all_reduce_busbw_gb_s for gpu in alike if gpu.all_reduce_busbw_gb_s}
        median = median_high(hosts.values()) if hosts else 0
        for host, busbw in hosts.items():
            if bypasses_mesh(alike[0].model, peers, busbw):
                message = f"its own {peers} GPUs all-reduce at {busbw:.0f} GB/s, the speed of PCIe"
                yield _SLOW_INTERCONNECT.fail(host, message, f"Unset NCCL_P2P_DISABLE if it is set. {fix}")
            elif busbw < median * limits.baseline_warn_below:
                level: Level = "fail" if busbw < median * limits.baseline_fail_below else "warn"
                message = f"its own {peers} GPUs all-reduce at {busbw:.0f} GB/s; other hosts' at {median:.0f}"
                yield _SLOW_INTERCONNECT.at(level, host, message, fix)


def bypasses_mesh(model: str, gpus: int, busbw_gb_s: float) -> bool:
    """Peers cannot show this fault if they all have it."""
    return has_gpu_mesh(model) and gpus >= _FEWEST_IN_A_MESH and busbw_gb_s <= PCIE_RING_MOST_GB_S


def _name(gpu: Baseline) -> str:
    return f"{gpu.host}/GPU {gpu.gpu}"
