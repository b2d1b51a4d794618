"""What one process's NCCL log says."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class NcclProcess:
    pass
