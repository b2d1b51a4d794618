"""`fabricheck topology`."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from fabricheck.cli.common import (
    Command,
    build,
    emit,
    finish,
    format_option,
    ignore_option,
    is_typed,
    options_from,
    output_option,
    progress,
    silenced,
    strict_option,
)
from fabricheck.cli.help import works_on
from fabricheck.fabric.options import DiscoveryOptions, ExportOptions, SourceOptions, SurveyOptions
from fabricheck.model.errors import CannotTell, InputError
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.schedulers.slurm.options import SlurmOptions
from fabricheck.schedulers.ssh.options import CONTAINER_OPTIONS, SshOptions
from fabricheck.schedulers.target import Target

if TYPE_CHECKING:
    from fabricheck.fabric.survey import Asked, Survey

EXPORT_FORMATS = ("hostlists", "slurm-tree", "slurm-block", "slurm-yaml", "kueue", "dot")
_WHERE = ("on", "nodes", "exclude", "image", "python", "port")
_ON_SLURM = ("partition", "account", "qos", "reservation", "constraint", "new_job", "sbatch_arg")
_ON_KUBERNETES = ("kubeconfig", "context", "namespace", "selector", "pull_secret", "toleration", "pod_patch")
_COMMON = "--format --output --against --guids --hosts --on --nodes --strict"


@works_on("local", "slurm", "kubernetes", "ssh", help="Ask the hosts of this runner.  [default: ask none]")
@click.command("topology", cls=Command, common=_COMMON.split())
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(allow_dash=True, readable=False))
@format_option("table", "json", "html", "csv", "markdown", *EXPORT_FORMATS)
@output_option
@options_from(SourceOptions)
@options_from(SurveyOptions, only=["against"])
@strict_option
@ignore_option
@options_from(DiscoveryOptions, "Live discovery")
@options_from(SurveyOptions, "Live discovery", only=["counters"])
@options_from(Target, "Asking hosts for their LLDP neighbours", only=_WHERE)
@options_from(SlurmOptions, "Slurm", only=_ON_SLURM)
@options_from(SshOptions, "ssh", without=CONTAINER_OPTIONS)
@options_from(KubernetesOptions, "Kubernetes", only=_ON_KUBERNETES)
@options_from(ExportOptions, "Exports")
def command(
    files: tuple[str, ...], output_format: str, output: str | None, strict: bool, **values: Any
) -> None:
    """Discover or read a fabric: torsets, cabling faults, exports.

    A FILE is the output of ibnetdiscover, iblinkinfo, ibqueryerrors, sharp_cmd topology or lldpcli, Slurm's
    topology.conf or topology.yaml, a Kubernetes node list, or this command's JSON. With no FILE, InfiniBand
    is discovered from this host. With --on, the hosts of an Ethernet fabric are asked; by default all.

    \b
    Examples:
      fabricheck topology
      fabricheck topology fabric.txt --against last-week.json
      fabricheck topology --on ssh --nodes 'gpu[01-64]' leaf*.txt
      fabricheck topology fabric.txt --format csv -o repairs.csv
      fabricheck topology sharp.txt --guids guids.txt --format slurm-tree -o topology.conf
      kubectl get nodes -o json | fabricheck topology - --format kueue
    """
    from fabricheck.fabric.survey import survey

    source = build(
        SourceOptions, values, files=files, discovery=build(DiscoveryOptions, values), tell=progress
    )
    export = build(ExportOptions, values)
    ask_hosts = _asker(source, values)
    if not files and not ask_hosts:
        progress("Discovering the fabric from this host ...")
    found = silenced(survey(source, build(SurveyOptions, values), ask_hosts), values)
    if output_format == "table":
        _print_table(found, output)
    else:
        emit(_render(found, output_format, source, export), output)
    if output_format not in ("table", "json") or output not in (None, "-"):
        _print_problems(found)
    finish(found.findings, strict=strict)


def _asker(source: SourceOptions, values: dict[str, Any]) -> Callable[[], Asked] | None:
    """`on = "slurm"` in a configuration file is meant for `check`, and must not start a job here."""
    names = (*_WHERE, *_ON_SLURM, *_ON_KUBERNETES, "ssh_arg")
    typed = [name for name in names if is_typed(name)]
    if "on" not in typed:
        if typed:
            raise InputError(f"--{typed[0].replace('_', '-')} needs --on slurm, kubernetes or ssh")
        return None
    from fabricheck.cli.running import refuse_options_of_other_runners
    from fabricheck.run.lldp import ask_hosts
    from fabricheck.schedulers.registry import SCHEDULERS
    from fabricheck.suites.options import CheckOptions

    refuse_options_of_other_runners(values["on"])
    # The number of nodes that a file gives is a benchmark's.
    is_a_number = build(Target, values).node_count and "nodes" not in typed
    every_node = SCHEDULERS[values["on"]].has_jobs and (is_a_number or not values["nodes"])
    options = CheckOptions(
        target=build(Target, values, nodes="all" if every_node else values["nodes"]),
        slurm=build(SlurmOptions, values),
        kubernetes=build(KubernetesOptions, values),
        ssh=build(SshOptions, values),
    )
    return partial(ask_hosts, options, source.interfaces, progress)


def _render(found: Survey, output_format: str, source: SourceOptions, options: ExportOptions) -> str:
    from fabricheck.fabric.exports import EXPORTS
    from fabricheck.fabric.survey import require_whole
    from fabricheck.fabric.view import scope
    from fabricheck.report.html import topology_page
    from fabricheck.report.repairs import REPAIR_LISTS

    if output_format in REPAIR_LISTS:
        return REPAIR_LISTS[output_format](found.findings)
    if output_format == "json":
        return json.dumps(found.as_json(), indent=2) + "\n"
    if output_format == "html":
        return topology_page(found.topology, found.findings, scope(found.topology))
    if output_format != "dot":  # a drawing of a part helps to see what is missing
        require_whole(found.topology, source)
        if not found.topology.paths:
            raise CannotTell(
                "no adapter could be given to a host, so there is nothing to export; see --guids"
            )
    return EXPORTS[output_format](found.topology, options)


def _print_table(found: Survey, output: str | None) -> None:
    from fabricheck.fabric.view import as_text, print_topology
    from fabricheck.formats.console import console

    def draw(out: Any) -> None:
        print_topology(out, found.topology, found.findings, found.oversubscription)

    if output is None or output == "-":
        draw(console())
    else:
        emit(as_text(draw), output)


def _print_problems(found: Survey) -> None:
    """The exit status follows the findings, so whoever exports must see them."""
    from fabricheck.fabric.view import scope
    from fabricheck.formats.console import console, print_findings, print_verdict

    out = console(stderr=True)
    print_findings(out, found.findings, passes=False)
    print_verdict(out, found.findings, scope(found.topology))
