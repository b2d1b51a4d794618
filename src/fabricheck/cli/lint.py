"""`fabricheck lint`."""

from __future__ import annotations

from typing import Any

import click

from fabricheck.cli.common import (
    Command,
    files_or_stdin,
    finish,
    format_option,
    ignore_option,
    print_json,
    progress,
    silenced,
)


@click.command("lint", cls=Command)
@click.argument("files", nargs=-1, metavar="[FILE]...", type=click.Path(allow_dash=True, readable=False))
@format_option("table", "json")
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too, and if no pod has GPUs.")
@ignore_option
@click.option(
    "--skip-unknown", is_flag=True, help="Pass over objects of unknown kinds that may hold GPU pods."
)
def command(
    files: tuple[str, ...], output_format: str, strict: bool, skip_unknown: bool, **values: Any
) -> None:
    """Find what in the GPU pods of Kubernetes manifests will waste a run.

    Takes files, folders or standard input, and needs no cluster.

    \b
    Examples:
      fabricheck lint job.yaml
      helm template train ./chart | fabricheck lint --strict -
    """
    from fabricheck.formats.console import console, print_findings, print_verdict
    from fabricheck.workloads.lint_files import lint

    found = lint(files_or_stdin(files), skip_unknown=skip_unknown)
    for name in found.captures:
        progress(f"Note: {name}: kubectl refuses its prompt or code fence, so remove that first.")
    result = silenced(found.strictly() if strict else found, values)
    if output_format == "json":
        print_json(result.as_json())
    else:
        out = console()
        print_findings(out, result.findings)
        print_verdict(out, result.findings, result.scope)
    finish([finding for finding in result.findings if finding.level != "skip"], strict=strict)
