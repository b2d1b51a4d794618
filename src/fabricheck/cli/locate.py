"""`fabricheck locate`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import click

from fabricheck.cli.common import (
    Command,
    build,
    format_option,
    is_typed,
    options_from,
    print_plan_json,
    progress,
    strict_option,
)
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
from fabricheck.formats.hostlist import expand, size
from fabricheck.locate.options import LocateOptions, SourceOptions
from fabricheck.model.criteria import Criteria
from fabricheck.model.errors import InputError
from fabricheck.run.options import DrainOptions
from fabricheck.suites.node.options import NodeOptions
from fabricheck.suites.options import CheckOptions

if TYPE_CHECKING:
    from fabricheck.report.model import Report

# Twice the adapters of the largest clusters. Two short host lists can multiply to more than memory holds.
_MOST_ADAPTERS = 2**19
_MOST_ADAPTERS_OF_A_HOST = 256
_COMMON = (
    "--on --nodes --image --topology --routes --quick --results --safe-hosts --drain --partition "
    "--namespace --out --format"
)


@click.command("locate", cls=Command, common=_COMMON.split())
@format_option("table", "json", "tap", "junit", "csv", "markdown")
@strict_option
@options_from(LocateOptions, "Probes")
@click.option("--quick", is_flag=True, help="Four to six rounds, which find lasting faults only.")
@options_from(SourceOptions, "Without a runner")
@options_from(DrainOptions, "Acting", without=["put_back"])
@options_from(Criteria, "Verdict", only=["warn_below", "fail_below", "ignore"])
@runner_options
@options_from(NodeOptions, "Adapters", only=["expect_rate", "socket_interface", "node_root", "state"])
def command(**values: Any) -> None:
    """Name the bad host, adapter, switch or cable, in a few rounds of probes between pairs.

    Hosts and adapters need no topology. Switches need --topology (the output of ibnetdiscover), and the
    cables between them also --routes (that of dump_fts). Routed Ethernet needs neither.

    \b
    Examples:
      fabricheck locate --on slurm --nodes 'gpu[01-64]' --topology fabric.txt --routes routes.txt
      fabricheck locate --probe-command ./measure-pairs --nodes 'gpu[01-16]' --adapters 'mlx5_[0-7]'
      fabricheck locate --results pairs.csv --on slurm --drain --dry-run
    """
    from fabricheck.report.repairs import REPAIR_LISTS

    options, source = check_options(values), build(SourceOptions, values)
    _refuse_contradictions(source, build(DrainOptions, values))
    acting = acting_options(options, values)
    if acting.undo:
        undo(options, values)
    report = _locate(options, source, before_acting(acting, values))
    show(acted_on(report, options, acting, values), values, REPAIR_LISTS.get(values["output_format"]))


def _refuse_contradictions(source: SourceOptions, acting: DrainOptions) -> None:
    given = {
        "--probe-command": source.probe_command,
        "--results": source.results,
        "--from-run": source.from_run,
        "--undo": acting.undo or None,
    }
    chosen = [flag for flag, value in given.items() if value is not None]
    if len(chosen) > 1:
        raise InputError(f"{chosen[0]} cannot go with {chosen[1]}")
    if source.column and source.results is None and is_typed("column"):
        raise InputError("--column is for --results")
    if source.adapters and source.probe_command is None:
        raise InputError("--adapters is for --probe-command; on a runner, set NCCL_IB_HCA with --env")


def _locate(options: CheckOptions, source: SourceOptions, values: dict[str, Any]) -> Report:
    from fabricheck.locate.driver import stand_ins
    from fabricheck.locate.standalone import CommandSearch, locate_in_results
    from fabricheck.report.directory import load_run
    from fabricheck.run.without_runner import RunRecord

    if source.from_run:
        if (report := load_run(source.from_run)).evidence.locate is None:
            raise InputError(f"the locator did not run in {source.from_run}")
        return report
    if source.results:
        found = locate_in_results(options, source.results, source.column, progress)
        # The file is the record, so a run directory is written only on request.
        record = RunRecord(options, "results", found.hosts, save=options.out is not None)
        return record.close(found)
    if source.probe_command is not None:
        _refuse_too_many(options.target.hostlist or "", source.adapters or "")
        search = CommandSearch(options, source.probe_command, expand(source.adapters or ""), progress)
        if values["dry_run"]:
            _print_first_round(search.first_round, values)
        record = RunRecord(options, "command", search.hosts)
        assert record.directory
        return record.close(search.execute(record.directory.logs))
    options, runner = stand_ins(options)
    return carry_out(options, values, command="locate", suites=["locate"], runner=runner)


def _refuse_too_many(hostlist: str, adapters: str) -> None:
    each = max(size(adapters), 1)
    if each > _MOST_ADAPTERS_OF_A_HOST:
        raise InputError(f"--adapters names {each:,} for each host; the limit is {_MOST_ADAPTERS_OF_A_HOST}")
    if (total := size(hostlist) * each) > _MOST_ADAPTERS:
        raise InputError(f"--nodes and --adapters make {total:,} adapters; the limit is {_MOST_ADAPTERS:,}")


def _print_first_round(pairs: list[tuple[str, str]], values: dict[str, Any]) -> NoReturn:
    from fabricheck.locate.probe_command import pairs_json

    if values["output_format"] == "json":
        print_plan_json({"first_round": [{"src": src, "dst": dst} for src, dst in pairs]})
    else:
        click.echo(pairs_json(pairs))
    raise click.exceptions.Exit(0)
