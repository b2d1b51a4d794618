"""`fabricheck place`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from fabricheck.cli.common import (
    Command,
    build,
    emit,
    finish,
    format_option,
    ignore_option,
    options_from,
    output_option,
    progress,
    silenced,
    strict_option,
)
from fabricheck.cli.help import works_on
from fabricheck.fabric.options import DiscoveryOptions, SourceOptions
from fabricheck.formats.hostlist import compress
from fabricheck.place.options import PlaceOptions
from fabricheck.schedulers.kubernetes.api.access import ClusterAccess

if TYPE_CHECKING:
    from fabricheck.place.run import Choice

_COMMON = "--nodes --on --free --exclude --healthy --partition --selector --format --output"


@works_on(
    "slurm", "kubernetes", help="Ask this scheduler for the free hosts and, with no file, for the topology."
)
@click.command("place", cls=Command, common=_COMMON.split())
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(allow_dash=True, readable=False))
@click.option("--nodes", type=click.IntRange(min=1), required=True, metavar="N", help="How many hosts.")
@format_option("hostlist", "hostfile", "affinity", "helm-values", "table", "json")
@output_option
@strict_option
@ignore_option
@options_from(PlaceOptions, "Hosts")
@options_from(ClusterAccess, "Hosts")
@click.option("--topology", multiple=True, metavar="FILE", help="The same as a FILE argument. Repeatable.")
@options_from(SourceOptions, "Topology")
@options_from(DiscoveryOptions, "Topology")
def command(nodes: int, output_format: str, output: str | None, strict: bool, **values: Any) -> None:
    """Choose the closest free nodes, in rank order.

    That is the smallest torset that fits, else the fewest domains in each tier. A FILE is any source that
    `fabricheck topology` reads.

    \b
    Examples:
      fabricheck place fabric.txt --nodes 16 --free 'gpu[001-120]'
      sbatch --nodelist "$(fabricheck place --on slurm --nodes 16)" train.sh
      fabricheck place --on kubernetes --nodes 4 --format affinity
    """
    from fabricheck.fabric.view import as_text, print_placement
    from fabricheck.formats.console import console, print_findings
    from fabricheck.place.run import choose_hosts

    files = values["files"] or values["topology"]
    source = build(
        SourceOptions, values, files=files, discovery=build(DiscoveryOptions, values), tell=progress
    )
    options = build(PlaceOptions, values, count=nodes)
    choice = silenced(choose_hosts(source, options, build(ClusterAccess, values)), values)

    def draw(out: Any) -> None:
        print_placement(out, choice.placement, choice.topology, choice.findings)

    if output_format == "table" and output is None:
        draw(console())
    else:
        emit(as_text(draw) if output_format == "table" else _render(choice, output_format, options), output)
    if output_format not in ("table", "json"):
        print_findings(console(stderr=True), choice.findings, passes=False)
    finish(choice.findings, strict=strict)


def _render(choice: Choice, output_format: str, options: PlaceOptions) -> str:
    from fabricheck.fabric.exports import require_plain_names
    from fabricheck.place import view

    hosts = choice.placement.hosts
    if output_format == "json":
        return json.dumps(choice.as_json(), indent=2) + "\n"
    require_plain_names(hosts)
    if output_format == "hostfile":
        return view.hostfile(hosts, options.gpus)
    if output_format == "affinity":
        return view.node_affinity(hosts, choice.nodes)
    if output_format == "helm-values":
        return view.helm_values(hosts, choice.topology, choice.nodes, options.gpus)
    return compress(hosts, keep_order=True) + "\n"
