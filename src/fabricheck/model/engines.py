"""Running other people's benchmarks in place of ours."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

NCCL_TESTS_PROGRAMS = {
    "all-reduce": "all_reduce_perf",
    "all-gather": "all_gather_perf",
    "reduce-scatter": "reduce_scatter_perf",
    "all-to-all": "alltoall_perf",
    "broadcast": "broadcast_perf",
    "send-recv": "sendrecv_perf",
}


@dataclass(frozen=True)
class PplxOrder:
    directory: str
    dp_size: int
    in_dtype: Literal["float8_e4m3fn", "bfloat16"]
    ranks_per_host: int


@dataclass(frozen=True)
class NcclTestsOrder:
    directory: str | None
    op: str
    min_bytes: int
    max_bytes: int
    step_factor: int
    iterations: int
    gpus_per_process: int

    def command(self) -> list[str]:
        program = (f"{self.directory}/" if self.directory else "") + NCCL_TESTS_PROGRAMS[self.op]
        sweep = ["-b", self.min_bytes, "-e", self.max_bytes, "-f", self.step_factor, "-n", self.iterations]
        # -a 3 reports the slowest rank, as our own benchmarks do.
        return [program, *map(str, sweep), "-g", str(self.gpus_per_process), "-c", "1", "-a", "3"]


@dataclass(frozen=True)
class EngineOrder:
    pplx: PplxOrder | None = None
    nccl_tests: NcclTestsOrder | None = None
