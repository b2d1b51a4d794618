"""`fabricheck demo`."""

from __future__ import annotations

from pathlib import Path

import click

from fabricheck.cli.common import Command, finish, format_option, progress


@click.command("demo", cls=Command)
@click.option(
    "--seed", type=int, default=1, show_default=True, metavar="N", help="Where the faults are planted."
)
@format_option("table", "json")
def command(seed: int, output_format: str) -> None:
    """Watch faults being found in a simulated fabric. It needs no cluster, GPU, root or download.

    The fabric and its measurements are made up; the locator and the report are the real ones. The run is
    saved in ./fabricheck-demo. As for any run that finds a fault, the exit status is 1.

    \b
    Examples:
      fabricheck demo
      fabricheck demo --seed 7
    """
    from fabricheck.demo.run import run_demo
    from fabricheck.report.terminal import print_report
    from fabricheck.report.writers import WRITERS

    report = run_demo(Path("fabricheck-demo"), seed, progress)
    if output_format == "json":
        click.echo(WRITERS["json"](report), nl=False)
    else:
        print_report(report)
    finish(report.findings)
