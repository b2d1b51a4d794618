"""What every command shares: its class, options made from dataclasses, and how it ends."""

from __future__ import annotations

import dataclasses
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Protocol, TypeVar, Union, get_args, get_origin

import click

from fabricheck.catalogue import require_known
from fabricheck.cli import config
from fabricheck.cli.help import HelpfulCommand, help_with_default, short_help_option
from fabricheck.model.codec import document, field_types
from fabricheck.model.criteria import Criteria
from fabricheck.model.files import write_atomically
from fabricheck.model.findings import Finding, exit_status, ignoring, worst_first
from fabricheck.model.options import OptionSpec, flag_of, literal_choices, validate
from fabricheck.model.wording import printable

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Judged(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def findings(self) -> Sequence[Finding]: ...


J = TypeVar("J", bound=Judged)


class Command(HelpfulCommand):
    """Options also come from `FABRICHECK_*` and `fabricheck.toml`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(config.config_option())
        for param in self.params:
            if isinstance(param, click.Option):
                param.envvar = "FABRICHECK_" + config.key_of(param).replace("-", "_").upper()
        self.params.append(short_help_option())

    def invoke(self, ctx: click.Context) -> Any:
        require_known(ctx.params.get("ignore", ()))
        return super().invoke(ctx)


# Reports list these among the suites.
_ASKED_FOR_OTHERWISE = {
    ("--suite", "locate"): "the pair probes run by themselves before the benchmarks. For them alone use "
    "`fabricheck locate`, and with the node checks `fabricheck check --quick`.",
    ("--suite", "engine"): "it runs when --engine names another program for collectives or moe.",
}


class FieldOption(click.Option):
    def __init__(self, *args: Any, section: str, commas: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section, self.commas = section, commas

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        if self.commas and isinstance(value, (list, tuple)):
            value = [part.strip() for item in value for part in str(item).split(",") if part.strip()]
            for part in value:
                if way := _ASKED_FOR_OTHERWISE.get((self.opts[0], part)):
                    raise click.BadParameter(way, ctx, self)
        return super().type_cast_value(ctx, value)


def options_from(
    kind: type, section: str = "Options", *, only: Sequence[str] = (), without: Sequence[str] = ()
) -> Callable[[F], F]:
    """Add an option for each `option(...)` field of a dataclass; `build` reads them back."""

    def decorate(function: F) -> F:
        for field in reversed(dataclasses.fields(kind)):
            spec = field.metadata.get("option")
            if spec and field.name not in without and (field.name in only or not only):
                function = _click_option(field, field_types(kind)[field.name], spec, section)(function)
        return function

    return decorate


def build(kind: type[T], values: Mapping[str, Any], **others: Any) -> T:
    """The dataclass that `options_from(kind)` asked for, from the command's keyword arguments."""
    given = {
        field.name: values[_parameter_name(field.name, field.metadata["option"])]
        for field in dataclasses.fields(kind)  # type: ignore[arg-type]
        if "option" in field.metadata and _parameter_name(field.name, field.metadata["option"]) in values
    }
    options = kind(**{**given, **others})
    validate(options)
    return options


def _parameter_name(name: str, spec: OptionSpec) -> str:
    return flag_of(name, spec).lstrip("-").replace("-", "_")


def _click_option(field: Any, kind: Any, spec: OptionSpec, section: str) -> Callable[[F], F]:
    flag, repeated = flag_of(field.name, spec), get_origin(kind) is tuple
    single = get_args(kind)[0] if repeated or get_origin(kind) is Union else kind
    settings: dict[str, Any] = {"default": field.default, "multiple": repeated, "metavar": spec.metavar}
    if single is bool:
        settings["is_flag"] = True
        flag = flag if field.default is False else f"{flag}/--no-{flag[2:]}"
    else:
        settings["type"] = _click_type(single, spec)
    return click.option(
        *filter(None, [spec.short, flag]),
        _parameter_name(field.name, spec),
        cls=FieldOption,
        section=section,
        commas=spec.commas,
        help=help_with_default(spec, field.default),
        **settings,
    )


def _click_type(kind: Any, spec: OptionSpec) -> Any:
    if parse := spec.parse:
        return lambda value: parse(str(value))
    if choices := literal_choices(kind):
        return click.Choice(choices)
    return click.Path(path_type=Path, readable=False) if kind is Path else kind


def format_option(*formats: str) -> Callable[[F], F]:
    """`--format`, passed as `output_format`; the first is the default."""
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(formats),
        default=formats[0],
        show_default=True,
        help="What to print.",
    )


strict_option = click.option("--strict", is_flag=True, help="Exit 1 on warnings and skips too.")
verbose_option = click.option("-v", "--verbose", is_flag=True, help="Also show what passed or was skipped.")
ignore_option = options_from(Criteria, only=["ignore"])
output_option = click.option(
    "-o", "--output", metavar="FILE", help="Write to this file, not to standard output."
)


def files_or_stdin(files: tuple[str, ...]) -> tuple[str, ...]:
    if not files and sys.stdin.isatty():
        raise click.UsageError("name a file or a folder, or pipe manifests in")
    return files or ("-",)


def is_typed(name: str) -> bool:
    """A variable or a shared key of the file may be meant for another command."""
    return click.get_current_context().get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE


def silenced(result: J, values: Mapping[str, Any]) -> J:
    """A command's result, with `--ignore` applied to its findings."""
    return dataclasses.replace(result, findings=worst_first(ignoring(result.findings, values["ignore"])))


def progress(message: str) -> None:
    """A line for the person who waits. Standard output is kept for the result."""
    click.echo("\n".join(map(printable, message.split("\n"))), err=True)


def print_json(document: Mapping[str, Any]) -> None:
    click.echo(json.dumps(document, indent=2))


def print_plan_json(plan: Any) -> None:
    """A dry run has proved nothing."""
    print_json({**document([], plan=plan), "verdict": "unknown"})


def emit(content: str | bytes, output: str | None) -> None:
    """To the file of `--output`, or to standard output."""
    if output is None or output == "-":
        click.echo(content, nl=False)
    else:
        write_atomically(output, content)


def finish(findings: Iterable[Finding], *, strict: bool = False) -> NoReturn:
    raise click.exceptions.Exit(exit_status(findings, strict=strict))


def conclude(findings: Sequence[Finding], scope: str, values: Mapping[str, Any]) -> NoReturn:
    """The end of a command that has nothing to show but findings."""
    from fabricheck.formats.console import console, print_findings, print_verdict

    findings = ignoring(findings, values["ignore"])
    if values["output_format"] == "json":
        print_json(document(findings))
    else:
        print_findings(console(), findings)
        print_verdict(console(), findings, scope)
    finish(findings, strict=values.get("strict", False))
