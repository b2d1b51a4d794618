"""`fabricheck clean`."""

from __future__ import annotations

from typing import Any

import click

from fabricheck.cli.common import (
    Command,
    build,
    conclude,
    format_option,
    ignore_option,
    options_from,
)
from fabricheck.cli.help import works_on
from fabricheck.model.wording import count
from fabricheck.schedulers.clean_options import CleanOptions


@works_on("slurm", "kubernetes")
@click.command("clean", cls=Command)
@click.argument("run_ids", nargs=-1, metavar="[RUN_ID]...")
@options_from(CleanOptions)
@format_option("table", "json")
@ignore_option
def command(run_ids: tuple[str, ...], **values: Any) -> None:
    """Remove what runs left in a cluster: all that have ended, or those that are named.

    \b
    Examples:
      fabricheck clean --on kubernetes --namespace ml --dry-run
      fabricheck clean --on slurm 5f3a9c1e
    """
    from fabricheck.schedulers.cleaning import clean

    options = build(CleanOptions, values)
    done = clean(options, run_ids)
    runs = count(sum(finding.level == "pass" for finding in done.findings), "run")
    where = (
        f"Looked in {' and in '.join(done.places)}."
        if done.places
        else f"A run with --on {options.on} leaves nothing to clean."
    )
    conclude(done.findings, f"{'would remove' if options.dry_run else 'removed'} {runs}. {where}", values)
