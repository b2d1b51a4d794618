"""What a reading of the GPUs changes in the memory, and the findings about them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from fabricheck.model.findings import Finding, declare
from fabricheck.model.preflight import Health
from fabricheck.model.units import format_duration
from fabricheck.model.wording import count
from fabricheck.model.xids import HARDWARE_XIDS
from fabricheck.node.rules.gpus import DIAGNOSE, judge_gpu_state
from fabricheck.watcher.model import Event, Gpus, Memory, Xid
from fabricheck.watcher.rules.rails import CLEAR

_GONE = declare(
    "watch.gpu-gone", ["fail"], "The bus has fewer GPUs than it had, or `nvidia-smi` has lost one"
)
_XID = declare("watch.gpu-xid", ["fail"], "A new Xid error that means a hardware fault, until the next boot")
_TOOL = declare("watch.gpu-tool", ["warn"], "`nvidia-smi` or `amd-smi` failed or hung")

_MOST_XIDS_KEPT = 32
# A GPU that falls off the bus stays in sysfs until the next boot.
_LOST = ("GPU is lost", "Unable to determine the device handle")


def with_health(memory: Memory, health: Health) -> tuple[Gpus, list[Event]]:
    gpus, now = memory.gpus, memory.time
    gpus = replace(gpus, read_at=now, tool_error=health.gpu_error)
    events = []
    if not health.gpu_error:  # a failing tool does not mend the faults that it showed before
        old_ecc = dict(gpus.old_ecc)
        earlier = {gpu.pci: gpu.uncorrected_ecc or 0 for gpu in gpus.health}
        for gpu in health.gpus or ():
            if (errors := gpu.uncorrected_ecc) is not None:
                old_ecc[gpu.pci] = errors if memory.is_settling else min(old_ecc.get(gpu.pci, errors), errors)
                if errors > max(old_ecc[gpu.pci], earlier.get(gpu.pci, 0)):
                    events.append(
                        Event(now, f"GPU {gpu.pci}", f"has {count(errors, 'uncorrected ECC error')}")
                    )
        answered = tuple(replace(xid, unanswered=False) for xid in gpus.xids)
        gpus = replace(gpus, health=health.gpus or (), old_ecc=old_ecc, xids=answered)
    if health.xids is None:
        return gpus, events
    logged = Counter(entry for entry in health.xids if _hardware_fault(entry))
    fresh = Counter[str]() if gpus.logged is None or memory.is_settling else logged - Counter(gpus.logged)
    xids = {(xid.gpu, xid.number): xid for xid in gpus.xids}
    for address, number in map(str.split, fresh):
        xids[address, int(number)] = Xid(now, address, int(number), bool(health.gpu_error))
        events.append(Event(now, f"GPU {address}", f"logged Xid {number}"))
    return replace(gpus, logged=dict(logged), xids=tuple(xids.values())[-_MOST_XIDS_KEPT:]), events


def judge_gpus(memory: Memory, *, with_readings: bool) -> Iterator[Finding]:
    gpus = memory.gpus
    if gpus.missing:
        fix = f"Look for it in `lspci` and `dmesg`. If it was taken out on purpose, run {CLEAR}."
        yield _GONE.fail(memory.host, f"has {count(gpus.present, 'GPU')}; it had {gpus.most}", fix)
    if not with_readings:
        return
    if gpus.tool_error and gpus.most and not memory.is_settling:
        if any(words in gpus.tool_error for words in _LOST):
            yield _GONE.fail(memory.host, f"has lost a GPU: {gpus.tool_error}", "Reboot the node.")
        else:
            yield _TOOL.warn(memory.host, f"cannot read its GPUs: {gpus.tool_error}", DIAGNOSE)
    for gpu in gpus.health:
        is_old = (gpu.uncorrected_ecc or 0) <= gpus.old_ecc.get(gpu.pci, 0)
        yield from judge_gpu_state(memory.host, replace(gpu, uncorrected_ecc=None) if is_old else gpu)


def judge_xids(memory: Memory, now: float) -> Iterator[Finding]:
    """A GPU that has not answered since has not been clean."""
    for xid in memory.gpus.xids:
        if now - xid.time < memory.policy.clean_s or xid.unanswered:
            message = f"logged Xid {xid.number} ({HARDWARE_XIDS.get(xid.number, 'a hardware fault')}) "
            message += f"{format_duration(now - xid.time)} ago"
            yield _XID.fail(
                f"{memory.host}/GPU {xid.gpu}", message, f"{DIAGNOSE} Then reboot, or run {CLEAR}."
            )


def _hardware_fault(entry: str) -> bool:
    _, number, *nonfatal = entry.split()
    return not nonfatal and int(number) in HARDWARE_XIDS
