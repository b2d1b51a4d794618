"""The environment variables that steer communication."""

from __future__ import annotations

import os
from collections.abc import Mapping

from fabricheck.model.redaction import Redactor
from fabricheck.model.steps import Task

_PREFIXES = ("NCCL_", "GLOO_", "TORCH_NCCL_", "UCX_", "NVSHMEM_", "FI_", "OFI_NCCL_")
_OTHERS = ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")


def is_communication_setting(name: str) -> bool:
    """Only these may be set by a step, so that a step cannot choose what code runs."""
    return name.startswith(_PREFIXES) or name in _OTHERS


def communication_settings() -> dict[str, str]:
    settings = {name: value for name, value in sorted(os.environ.items()) if is_communication_setting(name)}
    return dict(Redactor(os.environ).json(settings))


def task_environment(task: Task) -> dict[str, str]:
    for name in (*task.env, *task.env_defaults):
        if not is_communication_setting(name):
            raise ValueError(f"a step may not set {name}")
    environment = {**task.env_defaults, **os.environ, **task.env}
    return environment if task.gpu is None else {**environment, **nccl_logging(environment)}


def nccl_logging(environment: Mapping[str, str]) -> dict[str, str]:
    """The transport is read from NCCL's log, so it must be detailed enough and come to us."""
    extra = environment.get("NCCL_DEBUG_SUBSYS", "")
    return {
        "NCCL_DEBUG": "TRACE" if environment.get("NCCL_DEBUG", "").upper() == "TRACE" else "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,BOOTSTRAP,ENV,NET" + (f",{extra}" if extra[:1].isalpha() else ""),
        "NCCL_DEBUG_FILE": "",
    }
