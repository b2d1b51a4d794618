"""`fabricheck bench`."""

from __future__ import annotations

from typing import Any

import click

from fabricheck.cli.common import Command, format_option, options_from, strict_option
from fabricheck.cli.running import carry_out, check_options, runner_options, show
from fabricheck.locate.options import LocateOptions
from fabricheck.model.criteria import Criteria
from fabricheck.model.measurements import COLLECTIVES
from fabricheck.suites.benchmarks.options import EngineOptions, MoeOptions, SweepOptions
from fabricheck.suites.node.options import NodeOptions
from fabricheck.suites.options import CheckOptions, for_benchmark

_COMMON = (
    "--on --nodes --image --python --gpus --min-bytes --max-bytes --min-busbw --require-rdma --engine "
    "--partition --namespace --out --format"
)


@click.command("bench", cls=Command, common=_COMMON.split())
@click.argument("op", metavar="OP", type=click.Choice([*COLLECTIVES, "moe"]))
@options_from(CheckOptions, only=["duration", "auto_locate"])
@format_option("table", "json", "tap", "junit")
@strict_option
@options_from(Criteria, "Verdict")
@runner_options
@options_from(NodeOptions, "Adapters")
@options_from(SweepOptions, "Collectives", without=["ops"])
@options_from(MoeOptions, "MoE")
@options_from(EngineOptions, "Engines")
@options_from(LocateOptions, "Locator")
def command(op: str, **values: Any) -> None:
    """Run one benchmark and judge it.

    OP is all-reduce, all-gather, reduce-scatter, all-to-all, broadcast, send-recv or moe.

    \b
    Examples:
      fabricheck bench all-reduce --on slurm --nodes 2 --min-busbw 300
      fabricheck bench moe --experts 256 --top-k 8 --hidden 7168 --tokens 128
    """
    show(carry_out(for_benchmark(check_options(values), op), values, command="bench"), values)
