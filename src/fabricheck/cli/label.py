"""`fabricheck label`."""

from __future__ import annotations

import json
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from fabricheck.cli.common import (
    Command,
    build,
    finish,
    format_option,
    ignore_option,
    options_from,
    progress,
    silenced,
    strict_option,
)
from fabricheck.fabric.options import DiscoveryOptions, SourceOptions
from fabricheck.label.options import AnnotateOptions, LabelOptions
from fabricheck.schedulers.kubernetes.api.access import ClusterAccess

if TYPE_CHECKING:
    from fabricheck.label.labeler import Labelling

_COMMON = "--selector --dry-run --guids --watch --remove --annotate --allow-partial --context"


@click.command("label", cls=Command, common=_COMMON.split())
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(allow_dash=True, readable=False))
@options_from(LabelOptions)
@options_from(SourceOptions, only=["guids", "guid_column"])
@format_option("table", "json")
@strict_option
@ignore_option
@options_from(ClusterAccess, "Kubernetes")
@options_from(DiscoveryOptions, "Live discovery")
@options_from(AnnotateOptions, "On each node")
def command(files: tuple[str, ...], output_format: str, strict: bool, **values: Any) -> None:
    """Put ib/torset, and a label for each tier above it, on Kubernetes nodes.

    A FILE is anything that `topology` reads. With no FILE, the fabric is discovered from this host. Nodes are
    found in it by the GUIDs in their annotation ib/hca-guids, or by name.

    \b
    Examples:
      fabricheck label fabric.txt --selector agentpool=gpu --dry-run
      fabricheck label --selector agentpool=gpu --tool sharp_cmd --watch
      fabricheck label --annotate --node gpu01
    """
    from fabricheck.label.labeler import Labeler, annotate
    from fabricheck.label.watch import follow_labels, repeat
    from fabricheck.schedulers.kubernetes.api.client import connect

    options, where = build(LabelOptions, values), build(AnnotateOptions, values)
    source = build(
        SourceOptions, values, files=files, discovery=build(DiscoveryOptions, values), tell=progress
    )
    if options.watch and (options.remove or "-" in (*files, str(source.guids))):
        raise click.UsageError("--watch goes with neither --remove nor standard input")
    if where.annotate and files:
        raise click.UsageError("--annotate reads this node's adapters, and takes no FILE")
    if where.node and not where.annotate:
        raise click.UsageError("--node goes with --annotate; choose the nodes to label with --selector")
    with connect(build(ClusterAccess, values)) as client:
        labeler = Labeler(client, source, options, progress)
        run = partial(annotate, client, where, options) if where.annotate else labeler.run
        if not options.watch:
            result = silenced(run(), values)
            _show(result, output_format, indent=2)
            finish(result.findings, strict=strict)
        for result in repeat(run, options.interval, progress) if where.annotate else follow_labels(labeler):
            _show(silenced(result, values), output_format, indent=None)


def _show(result: Labelling, output_format: str, indent: int | None) -> None:
    from fabricheck.label.view import print_labelling

    if output_format == "json":
        click.echo(json.dumps(result.as_json(), indent=indent))
    else:
        print_labelling(result.changes, result.torsets, result.findings, result.scope)
