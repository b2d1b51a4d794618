"""The environment variables that steer communication."""

from __future__ import annotations

import os

from fabricheck.model.redaction import Redactor

_PREFIXES = ("NCCL_", "GLOO_", "TORCH_NCCL_", "UCX_", "NVSHMEM_", "FI_", "OFI_NCCL_")
_OTHERS = ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")


def is_communication_setting(name: str) -> bool:
    """Only these may be set by a step, so that a step cannot choose what code runs."""
    return name.startswith(_PREFIXES) or name in _OTHERS


def communication_settings() -> dict[str, str]:
    settings = {name: value for name, value in sorted(os.environ.items()) if is_communication_setting(name)}
    return dict(Redactor(os.environ).json(settings))
