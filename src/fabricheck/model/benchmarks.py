"""Options of the collective and MoE benchmarks."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class SweepOptions:
    pass


@dataclass(frozen=True)
class MoeOptions:
    pass
