"""The three local steps of an MoE exchange, and the choice between Triton and plain torch for them.

A slot is the number of a row in a buffer, or -1 for none. No step waits for the GPU, so all can be graphed.
"""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass
from typing import Protocol

import torch

from fabricheck.agent.moe import torch_kernels


class Steps(Protocol):
    def route(
        self,
        experts: torch.Tensor,
        slots: torch.Tensor,
        counts: torch.Tensor,
        among: range,
        *,
        once: bool = False,
        capacity: int = 0,
    ) -> None:
        """Give a slot to each of `experts` that is in `among`, which is divided evenly into buckets.

        `counts` receives the size of each bucket. Buckets follow each other closely, or start every
        `capacity` slots. With `once`, only a row's first choice in each bucket gets a slot.
        """

    def pack(
        self,
        rows: torch.Tensor,
        slots: torch.Tensor,
        target: torch.Tensor,
        labels: torch.Tensor | None = None,
    ) -> None:
        """Copy each row to each of its slots, followed by that choice's labels."""

    def combine(
        self, rows: torch.Tensor, slots: torch.Tensor, weights: torch.Tensor | None, target: torch.Tensor
    ) -> None:
        """Sum the rows at each line of `slots`, weighted, in float32. A line without any is undefined."""


@dataclass(frozen=True)
class Kernels:
    name: str
    steps: Steps
    fallback: str = ""  # why a GPU runs without Triton


TORCH = Kernels("torch", torch_kernels)


def choose_kernels(device: torch.device) -> Kernels:
    if device.type != "cuda":
        return TORCH
    _ensure_writable_cache()
    try:
        from fabricheck.agent.moe import triton_kernels

        triton_kernels.try_out(device)
    except Exception as error:  # Triton has no common class for a missing compiler, header or driver
        reason = (str(error).strip().splitlines() or [""])[0][:200]
        return Kernels(TORCH.name, TORCH.steps, f"{type(error).__name__}: {reason}")
    return Kernels("triton", triton_kernels)


def _ensure_writable_cache() -> None:
    """Containers often have no home directory to write to."""
    if "TRITON_CACHE_DIR" not in os.environ and not os.access(os.path.expanduser("~"), os.W_OK):
        os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(prefix="fabricheck-triton-")
