"""What `check`, `bench` and `locate` share: the options that choose the runner, and the run itself."""

from __future__ import annotations

import dataclasses
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

import click
from click.core import ParameterSource

from fabricheck.cli.common import (
    FieldOption,
    build,
    conclude,
    finish,
    is_typed,
    options_from,
    print_plan_json,
    progress,
    verbose_option,
)
from fabricheck.cli.progress import RunProgress
from fabricheck.model.codec import field_types
from fabricheck.model.errors import CannotTell, InputError
from fabricheck.model.grouping import grouped
from fabricheck.model.wording import count
from fabricheck.run.options import DrainOptions, HostListOptions
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.schedulers.slurm.options import SlurmOptions
from fabricheck.schedulers.ssh.options import CONTAINER_OPTIONS, CONTAINERS, SshOptions
from fabricheck.schedulers.target import Target
from fabricheck.suites.options import CheckOptions

if TYPE_CHECKING:
    from fabricheck.model.findings import Finding
    from fabricheck.model.plan import Plan
    from fabricheck.report.model import Report
    from fabricheck.schedulers.base import Request, Runner

F = TypeVar("F", bound=Callable[..., Any])


def runner_options(function: F) -> F:
    decorators = [
        click.option(
            "--out",
            type=click.Path(path_type=Path, file_okay=False),
            metavar="DIR",
            help="The run directory.  [default: a new one in ./fabricheck-runs]",
        ),
        click.option("--dry-run", is_flag=True, help="Print the plan, and start nothing."),
        verbose_option,
        options_from(HostListOptions, "Safe hosts"),
        options_from(Target, "Where to run"),
        options_from(SlurmOptions, "Slurm", without=CONTAINER_OPTIONS),
        options_from(SshOptions, "ssh", without=CONTAINER_OPTIONS),
        options_from(SshOptions, CONTAINERS, only=CONTAINER_OPTIONS),
        options_from(KubernetesOptions, "Kubernetes"),
    ]
    for decorate in reversed(decorators):
        function = decorate(function)
    return function


def check_options(values: Mapping[str, Any]) -> CheckOptions:
    """From a command's keyword arguments. What the command does not offer keeps its default."""
    kinds = field_types(CheckOptions).items()
    parts: dict[str, Any] = {
        name: build(cast(type, kind), values) for name, kind in kinds if dataclasses.is_dataclass(kind)
    }
    parts["target"] = parts["target"].with_files_read()
    if click.get_current_context().get_parameter_source("max_rounds") not in (None, ParameterSource.DEFAULT):
        parts["locate"] = dataclasses.replace(parts["locate"], max_rounds_is_fixed=True)
    return build(CheckOptions, values, out=values["out"], **parts)


def refuse_options_of_other_runners(on: str) -> None:
    """`--partition` without `--on slurm` would test the login node, and pass."""
    from fabricheck.schedulers.registry import SCHEDULERS

    takers = grouped(
        (heading, name)
        for name, scheduler in SCHEDULERS.items()
        for heading in (scheduler.title, *scheduler.shared_headings)
    )
    for option in click.get_current_context().command.params:
        typed = is_typed(str(option.name))
        if typed and isinstance(option, FieldOption) and on not in takers.get(option.section, [on]):
            raise InputError(f"{option.opts[0]} needs --on {' or '.join(takers[option.section])}")


def _refuse_all_nodes_of_nowhere(target: Target) -> None:
    """`--nodes all` without `--on` would test the login node, and pass."""
    is_default = click.get_current_context().get_parameter_source("on") is ParameterSource.DEFAULT
    if target.selection and is_default:
        raise InputError(f"--nodes {target.selection} needs a cluster: add --on slurm or --on kubernetes")


def carry_out(
    options: CheckOptions,
    values: Mapping[str, Any],
    *,
    command: str,
    suites: Sequence[str] | None = None,
    runner: Callable[[Request], Runner] | None = None,
) -> Report:
    """Print the plan and run it. With `--dry-run`, exits after the plan."""
    from fabricheck.report.terminal import plan_text
    from fabricheck.run.check import PlannedRun
    from fabricheck.run.host_lists import refuse_lists, withdraw_safe_list

    lists = build(HostListOptions, values)
    refuse_lists(lists)
    refuse_options_of_other_runners(options.target.on)
    _refuse_all_nodes_of_nowhere(options.target)
    run_progress, typed = RunProgress(verbose=values["verbose"]), shlex.join(["fabricheck", *sys.argv[1:]])
    try:
        planned = PlannedRun(
            options, command=command, command_line=typed, suites=suites, progress=run_progress, runner=runner
        )
    except CannotTell:
        if not values["dry_run"]:
            withdraw_safe_list(lists)
        raise
    if lists.need and lists.need > planned.plan.nodes + len(planned.plan.unavailable):
        raise InputError(
            f"--need {lists.need} is more than the run's {count(planned.plan.nodes, 'host')}; "
            "raise --nodes, here or in the batch script"
        )
    if values["dry_run"]:
        _end_with_plan(planned.plan, values["output_format"])
    progress(plan_text(planned.plan, whole=values["verbose"]))
    withdraw_safe_list(lists)
    try:
        return planned.execute()
    finally:
        run_progress.erase_detail()


def _end_with_plan(plan: Plan, output_format: str) -> NoReturn:
    from fabricheck.report.terminal import plan_text

    if output_format == "json":
        print_plan_json(plan)
    else:
        progress(plan_text(plan, whole=True))
        if plan.submission:
            click.echo(plan.submission.rstrip("\n"))
    raise click.exceptions.Exit(0)


def acting_options(options: CheckOptions, values: Mapping[str, Any]) -> DrainOptions:
    """Refuses before the run what could not be done after it."""
    from fabricheck.schedulers.capabilities import Drains
    from fabricheck.schedulers.registry import SCHEDULERS

    acting = build(DrainOptions, values)
    flags = {"--undo": acting.undo, "--drain": acting.drain, "--put-back": acting.put_back}
    if any(flags.values()) and not isinstance(SCHEDULERS[options.target.on], Drains):
        flag = next(flag for flag, given in flags.items() if given)
        raise InputError(f"{flag} needs --on slurm or --on kubernetes")
    if acting.undo:
        for flag, given in {**flags, "--from-run": values["from_run"]}.items():
            if given and flag != "--undo":
                raise InputError(f"--undo cannot go with {flag}")
    if acting.put_back and values["from_run"]:
        raise InputError("--put-back needs a new test, so it cannot go with --from-run")
    if acting.put_back and not (options.target.hostlist or options.target.selection == "all"):
        raise InputError("--put-back needs --nodes: all, or the mended hosts and two that are in service")
    return acting


def undo(options: CheckOptions, values: Mapping[str, Any]) -> NoReturn:
    from fabricheck.run.drain import undo_drain

    findings = undo_drain(options, dry_run=values["dry_run"])
    hosts = count(sum(finding.id in ("drain.undone", "drain.planned") for finding in findings), "host")
    conclude(findings, f"{'would return' if values['dry_run'] else 'returned'} {hosts}, untested.", values)


def before_acting(acting: DrainOptions, values: Mapping[str, Any]) -> dict[str, Any]:
    """A dry run is then one of the acting, which the tests must come before."""
    return {**values, "dry_run": values["dry_run"] and not (acting.drain or acting.put_back)}


def acted_on(
    report: Report, options: CheckOptions, acting: DrainOptions, values: Mapping[str, Any]
) -> Report:
    from fabricheck.run.drain import act_on
    from fabricheck.run.verdict import with_ignored

    if not (acting.drain or acting.put_back):
        return report
    report = with_ignored(report, values["ignore"])
    done = act_on(report, options, acting, dry_run=values["dry_run"])
    return dataclasses.replace(report, findings=(*report.findings, *done))


def show(
    report: Report, values: Mapping[str, Any], lister: Callable[[Sequence[Finding]], str] | None = None
) -> NoReturn:
    from fabricheck.report.terminal import print_report
    from fabricheck.report.writers import WRITERS
    from fabricheck.run.host_lists import with_need, write_lists
    from fabricheck.run.verdict import with_ignored

    lists = build(HostListOptions, values)
    report, deciding = with_need(with_ignored(report, values["ignore"]), lists.need)
    if report.not_saved:
        progress(f"Not saved: {'; '.join(report.not_saved)}")
    try:
        if lister:
            click.echo(lister(report.findings), nl=False)
        elif writer := WRITERS.get(values["output_format"]):
            click.echo(writer(report), nl=False)
        else:
            print_report(report, verbose=values["verbose"], strict=values["strict"])
    except OSError as error:
        progress(
            f"The result could not be printed ({error.strerror}).\n{report.verdict.upper()}: {report.scope}"
        )
    write_lists(report, lists)
    finish(deciding, strict=values["strict"])
