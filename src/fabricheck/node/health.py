"""What changes while a node works: port counters, the GPUs' state, and Xid errors."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from fabricheck.model.gpus import NVIDIA, GpuHealth
from fabricheck.model.node import Detection
from fabricheck.model.preflight import Health
from fabricheck.node.counters import read_counters
from fabricheck.node.gpus.inventory import vendor_at
from fabricheck.node.gpus.vendor import ToolFailed

# NVLink's Xids say whether they are fatal, after the name of the unit.
_XID = re.compile(rb"NVRM: Xid \((?:PCI:)?([0-9a-fA-F:.]+)\): (\d{1,4})(,[^\n]{0,120}? Nonfatal )?")
_MOST_LOG_READS = 500_000


def read_health(root: str, node: Detection, uuids: Sequence[str], *, every_gpu: bool = False) -> Health:
    """`uuids` are the GPUs that the ranks can use; other jobs' GPUs are none of our business.

    Without any, no GPU is read, or with `every_gpu` all that the vendor's tool sees.
    """
    counters = {port.name: read_counters(root, port) for port in node.compute_ports}
    if not uuids and not every_gpu:
        return Health(counters)
    vendor = vendor_at(root, node.gpus)
    xids = read_xids(root) if vendor.name == NVIDIA else None
    try:
        return Health(counters, _ours(vendor.health(), uuids), xids=xids)
    except FileNotFoundError:
        return Health(counters, xids=xids)
    except ToolFailed as error:
        return Health(counters, gpu_error=str(error), xids=xids)


def _ours(gpus: Sequence[GpuHealth], uuids: Sequence[str]) -> tuple[GpuHealth, ...]:
    """All, if none matches: PyTorch gives other UUIDs to a MIG instance and to AMD's GPUs."""
    wanted = {uuid.removeprefix("GPU-") for uuid in uuids}
    return tuple(gpu for gpu in gpus if gpu.uuid.removeprefix("GPU-") in wanted) or tuple(gpus)


def read_xids(root: str) -> tuple[str, ...] | None:
    try:
        log = os.open(f"{root}/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        found = _XID.findall(b"".join(_records(log)))
    finally:
        os.close(log)
    return tuple(
        f"{address.decode().lower()} {int(number)}" + (" nonfatal" if nonfatal else "")
        for address, number, nonfatal in found
    )


def _records(log: int) -> Iterator[bytes]:
    for _ in range(_MOST_LOG_READS):
        try:
            record = os.read(log, 8192)
        except BrokenPipeError:  # the kernel overwrote the next record
            continue
        except OSError:
            return
        if not record:
            return
        yield record
