"""`fabricheck patrol`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from fabricheck.cli.common import (
    Command,
    build,
    finish,
    format_option,
    options_from,
    print_json,
    silenced,
    strict_option,
)
from fabricheck.cli.help import works_on
from fabricheck.cli.progress import RunProgress
from fabricheck.cli.running import check_options, refuse_options_of_other_runners
from fabricheck.locate.options import LocateOptions
from fabricheck.model.codec import document
from fabricheck.model.criteria import Criteria
from fabricheck.patrol.options import PatrolOptions, RoundTarget
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.schedulers.slurm.options import SlurmOptions
from fabricheck.schedulers.target import Target
from fabricheck.suites.node.options import NodeOptions

_COMMON = (
    "--on --nodes --image --cpu --drain --max-drain --passes --partition --namespace "
    "--selector --out --dry-run"
)


@works_on("slurm", "kubernetes", help="Which cluster.  [required]")
@click.command("patrol", cls=Command, common=_COMMON.split())
@click.option(
    "--nodes",
    metavar="N|HOSTS",
    help="How many idle nodes to test in a round, or all those of a host list, or all.  [default: 32]",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="The folder for the rounds' runs, of which the last 2,000 stay.  [default: ./fabricheck-runs]",
)
@click.option("--dry-run", is_flag=True, help="Say whose turn it is, and test nothing.")
@format_option("table", "json")
@strict_option
@options_from(PatrolOptions, "Acting")
@options_from(Criteria, "Verdict", without=["min_busbw"])
@options_from(Target, "Where to run", without=["nodes", "keep", "ranks_per_node", "ranks_per_gpu", "timeout"])
@options_from(RoundTarget, "Where to run")
@options_from(SlurmOptions, "Slurm", without=["new_job", "mpi"])
@options_from(KubernetesOptions, "Kubernetes", without=["wait"])
@options_from(NodeOptions, "Node checks")
@options_from(LocateOptions, "Pair probes")
def command(**values: Any) -> None:
    """Test the idle nodes that have gone longest untested. Run it on a schedule.

    A host that fails the quick check is tested again at once. With --drain it is then taken out, tested in
    later rounds, and returned once it has passed several.

    \b
    Examples:
      fabricheck patrol --on slurm
      fabricheck patrol --on slurm --drain --max-drain 2 --out /var/log/fabricheck
      fabricheck patrol --on kubernetes --image my/train:1 --namespace ml --drain
    """
    from fabricheck.formats.console import console, print_findings, print_verdict
    from fabricheck.patrol.run import patrol

    options, dry_run = check_options(values), values["dry_run"]
    refuse_options_of_other_runners(options.target.on)
    progress = RunProgress(verbose=False)
    try:
        outcome = patrol(options, build(PatrolOptions, values), dry_run=dry_run, progress=progress)
    finally:
        progress.erase_detail()
    outcome = silenced(outcome, values)
    if values["output_format"] == "json":
        content = document(outcome.findings, scope=outcome.scope, tested=outcome.tested, runs=outcome.runs)
        print_json(content if outcome.runs else {**content, "verdict": "unknown"})
    elif dry_run:
        click.echo(f"This round {outcome.scope}")
    else:
        print_findings(console(), outcome.findings)
        if outcome.runs:
            print_verdict(console(), outcome.findings, outcome.scope)
    finish(outcome.findings, strict=values["strict"])
