"""The locator's flags: how to search, where the readings come from, and what to do with bad hosts."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fabricheck.model.options import option
from fabricheck.model.units import parse_duration


@dataclass(frozen=True)
class LocateOptions:
    routes: tuple[Path, ...] = option(
        (), "Forwarding tables from dump_fts, to test and name each cable. Repeatable.", metavar="FILE"
    )
    probe: Literal["auto", "nccl", "tcp", "gloo", "perftest"] = option(
        "auto", "What measures a pair: by default NCCL where there are GPUs, and else TCP."
    )
    probe_timeout: float | None = option(
        None,
        "Give a pair up after this long.  [default: 60s; 20s with --quick; 10m a round for a probe command]",
        metavar="TIME",
        parse=parse_duration,
        minimum=1,
    )
    max_rounds: int = option(
        16,
        "Stop probing after this many rounds. The default grows to 48 for a suspect or a crowded fabric.",
        metavar="N",
        minimum=1,
        maximum=200,
    )
    min_slowdown: float | None = option(
        None,
        "Let parts pass that are within this percentage of their peers.  [default: 12; 67 over TCP]",
        metavar="PERCENT",
        minimum=1,
        maximum=95,
    )
    max_rounds_is_fixed: bool = False  # it was given, so it holds even if it equals the default


@dataclass(frozen=True)
class SourceOptions:
    probe_command: str | None = option(
        None,
        'Your own probe. Once a round it reads [{"src": "gpu01/mlx5_0", "dst": "gpu09/mlx5_0"}, ...] and '
        "prints a JSON list of GB/s in that order, null for a failed pair.",
        metavar="CMD",
    )
    adapters: str | None = option(
        None,
        "Each host's adapters for it, such as 'mlx5_[0-7]'.  [default: the topology's, else mlx5_0]",
        metavar="NAMES",
    )
    results: Path | None = option(None, "Judge a pairwise campaign in this CSV file.", metavar="FILE")
    from_run: Path | None = option(None, "Show or act on a saved run, and test nothing.", metavar="RUN")
    column: tuple[str, ...] = option(
        (),
        "Which column of --results is src, dst, pair, src_dev, dst_dev, speed, unit or status. Repeatable.  "
        "[default: by the headers]",
        metavar="ROLE=HEADER",
    )
