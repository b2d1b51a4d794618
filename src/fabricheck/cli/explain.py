"""`fabricheck explain`."""

from __future__ import annotations

import sys
from typing import Any

import click

from fabricheck.cli.common import (
    Command,
    build,
    finish,
    format_option,
    options_from,
    print_json,
    progress,
    silenced,
    strict_option,
)
from fabricheck.cli.help import works_on
from fabricheck.explain.job.options import JobOptions
from fabricheck.explain.model import ExplainOptions, Explanation
from fabricheck.model.criteria import Criteria

_COMMON = "--job --namespace --expect-rate --expect-nodes --require-rdma --ignore --format --strict"


@works_on("slurm", "kubernetes")
@click.command("explain", cls=Command, common=_COMMON.split())
@click.argument("files", nargs=-1, metavar="[FILE]...", type=click.Path(readable=False, allow_dash=True))
@options_from(JobOptions, "A job in a cluster")
@options_from(ExplainOptions, "What to expect")
@options_from(Criteria, "What to expect")
@format_option("table", "json")
@strict_option
def command(files: tuple[str, ...], output_format: str, strict: bool, **values: Any) -> None:
    """Say why a job failed, hung or is slow, from its logs and dumps or from the running job.

    Reads NCCL's and PyTorch's logs, flight-recorder dumps, saved RAS answers, benchmark output and kernel
    logs. A FILE may be a folder, gzip, tar or zip, or - for standard input.

    \b
    Examples:
      fabricheck explain slurm-4711.out
      fabricheck explain --job 4711
      fabricheck explain all_reduce.log --expect-rate 400 --require-rdma
      kubectl logs --prefix --tail=-1 -l job-name=train | fabricheck explain -
    """
    from fabricheck.explain.view import print_explanation

    options = build(ExplainOptions, values, criteria=build(Criteria, values))
    explanation = silenced(_explain(files, options, build(JobOptions, values)), values)
    if output_format == "json":
        print_json(explanation.to_json())
    else:
        print_explanation(explanation)
    finish(explanation.findings, strict=strict)


def _explain(files: tuple[str, ...], options: ExplainOptions, wanted: JobOptions) -> Explanation:
    if wanted.job is not None:
        from fabricheck.explain.job.run import explain_job
        from fabricheck.suites.node.rules.visited import judge_visited

        return explain_job(wanted, files, options, judge_visited, progress)
    from fabricheck.explain.run import explain

    if wanted.ras:
        raise click.UsageError("--ras needs --job; a saved answer of RAS is given as a FILE")
    if not files and sys.stdin.isatty():
        raise click.UsageError("name a log file, a folder or a --job, or pipe a log in")
    return explain(files or ("-",), options)
