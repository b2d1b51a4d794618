"""`fabricheck check`."""

from __future__ import annotations

from typing import Any

import click

from fabricheck.cli.common import Command, format_option, options_from, strict_option
from fabricheck.cli.running import (
    acted_on,
    acting_options,
    before_acting,
    carry_out,
    check_options,
    runner_options,
    show,
    undo,
)
from fabricheck.locate.options import LocateOptions, SourceOptions
from fabricheck.model.criteria import Criteria
from fabricheck.run.options import DrainOptions
from fabricheck.suites.benchmarks.options import EngineOptions, MoeOptions, SweepOptions
from fabricheck.suites.environment.options import EnvironmentOptions
from fabricheck.suites.monitoring.options import MonitoringOptions
from fabricheck.suites.node.options import NodeOptions
from fabricheck.suites.options import CheckOptions
from fabricheck.suites.training.options import TrainingOptions

_COMMON = (
    "--on --nodes --image --python --cpu --quick --suite --require-rdma --topology --need --safe-hosts "
    "--drain --put-back --partition --namespace --out --format --dry-run"
)


@click.command("check", cls=Command, common=_COMMON.split())
@options_from(CheckOptions)
@format_option("table", "json", "tap", "junit")
@strict_option
@options_from(Criteria, "Verdict")
@runner_options
@options_from(DrainOptions, "Acting")
@options_from(SourceOptions, "Acting", only=["from_run"])
@options_from(EnvironmentOptions, "Suite environment")
@options_from(NodeOptions, "Suite node")
@options_from(SweepOptions, "Suite collectives")
@options_from(MoeOptions, "Suite moe")
@options_from(EngineOptions, "Engines")
@options_from(TrainingOptions, "Suite training")
@options_from(MonitoringOptions, "Suite monitoring")
@options_from(LocateOptions, "Locator")
def command(**values: Any) -> None:
    """Qualify nodes for distributed training and give a verdict.

    \b
    Examples:
      fabricheck check
      fabricheck check --quick --on slurm --nodes idle
      fabricheck check --on slurm --nodes 16 --image train.sif --require-rdma
      fabricheck check --on kubernetes --nodes 4 --image my/train:1 --suite node,collectives
    """
    from fabricheck.locate.driver import stand_ins
    from fabricheck.report.directory import load_run

    options = check_options(values)
    acting = acting_options(options, values)
    if acting.undo:
        undo(options, values)
    if values["from_run"]:
        report = load_run(values["from_run"])
    else:
        options, runner = stand_ins(options) if _rehearses(options) else (options, None)
        report = carry_out(options, before_acting(acting, values), command="check", runner=runner)
    show(acted_on(report, options, acting, values), values)


def _rehearses(options: CheckOptions) -> bool:
    """As with `locate`, a number of nodes on this machine gives stand-ins for them."""
    return options.quick and (options.target.node_count or 1) > 1
