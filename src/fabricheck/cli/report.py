"""`fabricheck report`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from fabricheck.cli.common import (
    Command,
    build,
    finish,
    ignore_option,
    is_typed,
    options_from,
    progress,
    silenced,
    strict_option,
    verbose_option,
)
from fabricheck.cli.help import works_on
from fabricheck.model.errors import InputError
from fabricheck.model.files import write_atomically
from fabricheck.model.findings import Finding
from fabricheck.run.options import HostListOptions
from fabricheck.schedulers.kubernetes.api.access import NamespaceAccess
from fabricheck.schedulers.target import SchedulerName

if TYPE_CHECKING:
    from fabricheck.report.model import Report

_SUFFIXES = {".json": "json", ".md": "markdown", ".prom": "prometheus", ".tap": "tap", ".xml": "junit"}


@works_on("kubernetes")
@click.command("report", cls=Command)
@click.argument("run", type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--format",
    "output_format",
    type=click.Choice(("table", "json", "html", "markdown", "prometheus", "tap", "junit")),
    help="What to print.  [default: table; with -o, by the file's suffix, else html]",
)
@click.option("-o", "--output", metavar="FILE", type=click.Path(readable=False), help="Write to this file.")
@click.option(
    "--on",
    type=click.Choice(get_args(SchedulerName)),
    help="With kubernetes, RUN may be the test id of a Helm chart's run, which is fetched from the cluster.",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path, readable=False),
    metavar="DIR",
    help="Where to keep a fetched run.  [default: ./fabricheck-runs/RUN]",
)
@click.option(
    "--all", "every", is_flag=True, help="Fetch every run that the cluster keeps, and draw their trend."
)
@options_from(HostListOptions, "Safe hosts (not from a variable or a file)")
@options_from(NamespaceAccess, "Kubernetes")
@strict_option
@verbose_option
@ignore_option
def command(run: str, output_format: str | None, output: str | None, strict: bool, **values: Any) -> None:
    """Draw a saved run: in the terminal, as an HTML page, as a ticket or as metrics.

    RUN is a run directory, or its report.json. The exit status is that of the run's verdict. For a folder
    of runs, it shows bandwidth and errors over time, and names what is getting worse.

    \b
    Examples:
      fabricheck report runs/monday -o acceptance.html
      fabricheck report runs/monday --format markdown
      fabricheck report runs/monday -o /var/lib/node_exporter/fabricheck.prom
      fabricheck report runs -o trend.html
    """
    from fabricheck.report.directory import load_run
    from fabricheck.report.writers import WRITERS
    from fabricheck.run.host_lists import refuse_lists, with_need, write_lists
    from fabricheck.run.verdict import with_ignored
    from fabricheck.trends.folder import run_files

    output = None if output == "-" else output
    chosen = output_format or (_SUFFIXES.get(Path(output).suffix.lower(), "html") if output else "table")
    if output and chosen == "table":
        raise InputError(
            "--format table is for the terminal; with -o choose markdown, html or another format"
        )
    # `safe-hosts` in a configuration file is for new runs: a look at an old one must not replace that list.
    lists = build(HostListOptions, {name: value for name, value in values.items() if is_typed(name)})
    refuse_lists(lists)
    source = _fetched(run, values)
    if source == run and is_typed("out"):
        _note_at_the_end("--out was not used: it is for a run that is fetched. To write a file, give -o.")
    if output and not output_format and chosen == "html":
        _note_if_not_named_html(Path(output))
    if run != "-" and (files := run_files(Path(source))):
        if lists != HostListOptions():
            raise InputError(f"--need, --safe-hosts and --bad-hosts take one run, such as {files[-1].parent}")
        finish(_draw_trend(files, chosen, output, values), strict=strict)
    report, deciding = with_need(with_ignored(load_run(source), values["ignore"]), lists.need)
    if chosen == "table":
        _show(report, from_disk=run != "-", verbose=values["verbose"], strict=strict)
    else:
        _deliver(WRITERS[chosen](report), output)
    write_lists(report, lists)
    finish(deciding, strict=strict)


def _note_at_the_end(words: str) -> None:
    """Where a long table does not push it off the screen."""
    click.get_current_context().call_on_close(lambda: progress(words))


def _note_if_not_named_html(output: Path) -> None:
    if output.suffix.lower() not in (".html", ".htm"):
        progress(
            f"{output} will hold HTML; --format chooses another format. "
            "For a PDF, write a .html file and print that from a browser."
        )


def _deliver(text: str, output: str | None) -> None:
    if output:
        write_atomically(output, text)
        progress(f"Wrote {output}")
    else:
        click.echo(text.encode(errors="backslashreplace"), nl=False)


def _draw_trend(
    files: list[Path], form: str, output: str | None, values: dict[str, Any]
) -> Sequence[Finding]:
    from fabricheck.trends.folder import read_history
    from fabricheck.trends.rules.judge import judge_trend
    from fabricheck.trends.view import print_trend, trend_json, trend_page

    writers = {"html": trend_page, "json": trend_json}
    if form != "table" and form not in writers:
        example = files[-1].parent
        raise InputError(f"a trend is a table, html or json; for {form} name one run, such as {example}")
    trend = silenced(judge_trend(read_history(files, progress)), values)
    if form == "table":
        print_trend(trend, verbose=values["verbose"])
    else:
        _deliver(writers[form](trend), output)
    return trend.findings


def _fetched(run: str, values: dict[str, Any]) -> str | Path:
    """`on = "kubernetes"` in a configuration file must not keep a directory from being drawn."""
    from fabricheck.report.directory import DEFAULT_PARENT
    from fabricheck.schedulers.capabilities import KeepsRuns
    from fabricheck.schedulers.registry import SCHEDULERS

    scheduler = SCHEDULERS.get(values["on"])
    if not isinstance(scheduler, KeepsRuns) or run == "-" or "/" in run or Path(run).exists():
        return run
    if values["out"] and values["out"].is_file():
        raise InputError(f"--out takes a folder, and {values['out']} is a file; -o writes a report to a file")
    destination = values["out"] or DEFAULT_PARENT / (f"{run}-all" if values["every"] else run)
    return scheduler.fetch(build(NamespaceAccess, values), run, destination, every=values["every"])


def _show(report: Report, *, from_disk: bool, verbose: bool, strict: bool) -> None:
    """The page is also drawn into a run directory that lacks it."""
    from fabricheck.report.html import run_page
    from fabricheck.report.terminal import print_report

    folder = Path(report.directory or "")
    if from_disk and (folder / "plan.json").exists() and not (folder / "report.html").exists():
        try:
            write_atomically(folder / "report.html", run_page(report))
        except InputError as error:
            progress(str(error))
    print_report(report, verbose=verbose, strict=strict)
