"""A command's help: `-h` fits one screen, and `--help` has every option under its heading."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from fabricheck.model.options import OptionSpec
from fabricheck.model.units import parse_duration

_DURATION_UNITS = (("h", 3600), ("m", 60))
# The schedulers' own words for what these flags do. A likeness of spelling would suggest others.
_MEANT = {
    "--cordon": ("--drain",),
    "--uncordon": ("--put-back", "--undo"),
    "--undrain": ("--put-back", "--undo"),
    "--resume": ("--put-back", "--undo"),
}
# For whoever gives one of these flags to a command that lacks it.
_ONLY_ELSEWHERE = {
    "--put-back": "A host is returned once its node checks pass too: use `fabricheck check --put-back`.",
    "--drain": "Use `fabricheck check --drain`; with --from-run it acts on a saved run.",
    "--undo": "`fabricheck check --undo` returns hosts without a test.",
}


class HelpfulCommand(click.Command):
    def __init__(self, *args: Any, common: Sequence[str] = (), **kwargs: Any) -> None:
        """`-h` shows the `common` flags, in that order. A command with few options needs no such list."""
        super().__init__(*args, **kwargs)
        self.common = common

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            own = {flag for param in self.params for flag in param.opts}
            meant = " or ".join(repr(flag) for flag in _MEANT.get(error.option_name, ()) if flag in own)
            if hint := f"Did you mean {meant}?" if meant else _ONLY_ELSEWHERE.get(error.option_name):
                message = f"No such option {error.option_name!r}. {hint}"
                raise click.NoSuchOption(error.option_name, message, ctx=ctx) from None
            raise

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[click.Parameter]] = {"Options": []}
        for param in self.get_params(ctx):
            sections.setdefault(getattr(param, "section", "Options"), []).append(param)
        for title, params in sections.items():
            _write_section(ctx, formatter, title, params)

    def get_short_page(self, ctx: click.Context) -> str:
        if not self.common:
            return self.get_help(ctx)
        by_flag = {flag: param for param in self.params for flag in param.opts}
        formatter = ctx.make_formatter()
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        _write_section(ctx, formatter, "Common options", [by_flag[flag] for flag in self.common])
        formatter.write_paragraph()
        formatter.write_text(f"`{ctx.command_path} --help` lists every option.")
        return formatter.getvalue().rstrip("\n")


class _FewerChoices(click.Choice[str]):
    """Shows some values, and still takes the others, which a script or a shared key of the file may give."""

    def __init__(self, shown: Sequence[str], taken: Sequence[str]) -> None:
        super().__init__(taken)
        self._shown = click.Choice(shown)

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str | None:
        return self._shown.get_metavar(param, ctx)

    def get_invalid_choice_message(self, value: Any, ctx: click.Context | None) -> str:
        return self._shown.get_invalid_choice_message(value, ctx)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[Any]:
        return self._shown.shell_complete(ctx, param, incomplete)


def works_on(*schedulers: str, help: str | None = None) -> Callable[[click.Command], click.Command]:
    """Above a command: its `--on` offers only these."""

    def decorate(command: click.Command) -> click.Command:
        [option] = (param for param in command.params if "--on" in param.opts)
        assert isinstance(option, click.Option) and isinstance(option.type, click.Choice)
        option.type, option.help = _FewerChoices(schedulers, option.type.choices), help or option.help
        return command

    return decorate


def _write_section(
    ctx: click.Context, formatter: click.HelpFormatter, title: str, params: Iterable[click.Parameter]
) -> None:
    rows = [param.get_help_record(ctx) for param in params if isinstance(param, click.Option)]
    with formatter.section(title):
        formatter.write_dl([row for row in rows if row], col_max=24)


def short_help_option() -> click.Option:
    return click.Option(
        ["-h"],
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_show_short_page,
        help="Show examples and the common options.",
    )


def _show_short_page(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not ctx.resilient_parsing:
        assert isinstance(ctx.command, HelpfulCommand)
        click.echo(ctx.command.get_short_page(ctx))
        ctx.exit()


def help_with_default(spec: OptionSpec, default: object) -> str:
    return f"{spec.help}  [default: {_as_typed(spec, default)}]" if default else spec.help


def _as_typed(spec: OptionSpec, value: object) -> str:
    if value is True:
        return "on"
    if isinstance(value, tuple):
        return ",".join(_as_typed(spec, item) for item in value)
    if not isinstance(value, (int, float)):
        return str(value)
    if spec.parse is not parse_duration:
        return str(value).removesuffix(".0")
    unit, length = next((pair for pair in _DURATION_UNITS if value % pair[1] == 0), ("s", 1))
    return f"{value / length:g}{unit}"
