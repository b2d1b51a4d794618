"""`fabricheck.toml`: a top-level key serves every command that has the option, a table one command."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from fabricheck.model.errors import InputError

DEFAULT_FILE = Path("fabricheck.toml")
_LIMIT = 2**20
_MOST_KEY_PARTS = 16  # three are of use; the parser's time and memory grow with their square
_STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^\\])*?(?:"{3,5}|\Z)|"(?:\\.|[^"\\\n])*"?|' r"'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?|#[^\n]*",
    re.DOTALL,
)


def config_option() -> click.Option:
    return click.Option(
        ["--config"],
        metavar="FILE",
        is_eager=True,
        expose_value=False,
        callback=_apply,
        help=f"Read options from this file.  [default: ./{DEFAULT_FILE}]",
    )


def key_of(option: click.Option) -> str:
    return max(option.opts, key=len).lstrip("-")


def _apply(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
    if ctx.resilient_parsing or (value is None and not DEFAULT_FILE.exists()):
        return
    path = Path(value) if value else DEFAULT_FILE
    from fabricheck.cli.main import COMMANDS, load_command

    known = {name: _options_of(load_command(name)) for name in COMMANDS}
    shared, tables = _split(path, _read(path), known)
    own = _options_of(ctx.command)
    # `topology = "fabric.txt"` is meant for check, and must not stop inject, whose --topology is a choice.
    meant = {
        key: item
        for key, item in shared.items()
        if key in own
        and (
            _fits(own[key], item, ctx)
            or not any(_fits(options[key], item, ctx) for options in known.values() if key in options)
        )
    }
    settings = {**meant, **tables.get(ctx.command.name or "", {})}
    ctx.default_map = {
        str(own[key].name): _convert(path, own[key], item, ctx) for key, item in settings.items()
    }


def _fits(option: click.Option, item: Any, ctx: click.Context) -> bool:
    try:
        _convert(DEFAULT_FILE, option, item, ctx)
    except InputError:
        return False
    return True


def _read(path: Path) -> dict[str, Any]:
    from fabricheck.formats.text import captured_document, read_text

    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    text = captured_document(read_text(path, limit=_LIMIT))
    if any(key.count(".") >= _MOST_KEY_PARTS for key in re.split("[=,\n]", _STRING_OR_COMMENT.sub("", text))):
        raise InputError(f"{path} has a dotted key of more than {_MOST_KEY_PARTS} parts")
    try:
        return dict(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def _split(
    path: Path, content: dict[str, Any], known: dict[str, dict[str, click.Option]]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The shared keys and the commands' tables, with every key known."""
    every_key = {key for options in known.values() for key in options}
    shared, tables = {}, {}
    for name, item in content.items():
        if isinstance(item, dict) and name in known:
            tables[name] = {_known(path, key, known[name], f" in [{name}]"): one for key, one in item.items()}
        else:
            shared[_known(path, name, every_key | set(known if isinstance(item, dict) else ()), "")] = item
    return shared, tables


def _options_of(command: click.Command) -> dict[str, click.Option]:
    return {key_of(p): p for p in command.params if isinstance(p, click.Option) and p.expose_value}


def _known(path: Path, spelled: str, keys: Iterable[str], where: str) -> str:
    key, choices = spelled.replace("_", "-"), sorted(keys)
    if key in choices:
        return key
    from difflib import get_close_matches

    close = get_close_matches(key.lower(), choices, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "Keys are the long options, without the dashes."
    raise InputError(f"{path}: unknown key {spelled!r}{where}. {hint}")


def _convert(path: Path, option: click.Option, item: Any, ctx: click.Context) -> Any:
    """The value as it would be typed, tried now so that an error names the file."""
    if isinstance(item, dict):
        item = [f"{name}={one}" for name, one in item.items()]
    if isinstance(item, list) and not option.multiple:
        raise InputError(f"{path}: {key_of(option)} takes one value, not several")
    words = [str(one) for one in (item if isinstance(item, list) else [item])]
    typed = words if option.multiple else words[0]
    try:
        converted = option.type_cast_value(ctx, typed)
    except click.BadParameter as error:
        raise InputError(f"{path}: {key_of(option)}: {error.message}") from error
    return converted if option.is_flag else typed
