"""Reading shell and Python text for the variables that it sets. Patterns stand in for their parsers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_NAME = r"(?:N[CL]{2,4}|TORCH_NCCL|GLOO|UCX|NVSHMEM|FI|MASTER)_[A-Z0-9_]+"
_VALUE = r""""[^"\n]*"|'[^'\n]*'|[$`][^\n;]*|[^\s;&|"']*"""
_ASSIGNMENT = re.compile(rf"(?<![\w${{])({_NAME})=({_VALUE})")
_MPI_ASSIGNMENT = re.compile(rf"-g?env +({_NAME}) +({_VALUE})")
_UNSET = re.compile(r"\bunset((?:[ \t]+[\w-]+)+)")
_PRINTS = re.compile(r"\b(?:echo|printf|grep)\b[^;&|]*$")
_INTO_SETTINGS = re.compile(
    r"[^;&\n]*(?:>|\btee(?: -a)?) *[^\s>]*(?:conf|env|\.sh|rc|profile)", re.IGNORECASE
)
# A function's body counts as a branch, since nothing may call it.
_BRANCH = re.compile(r"(?:^|[;&|(])[ \t]*(?:(if|case)|fi|esac)\b|(\{)[ \t]*$|^[ \t]*\}", re.MULTILINE)
_PYTHON_ASSIGNMENT = re.compile(
    rf"""environ\[["']({_NAME})["']\] *= *["']([^"'\n]*)["'][ \t]*(?=[;#\n"']|$)"""
)
_PYTHON_BRANCH = re.compile(r"(?:if(?! __name__)|elif|else|except|case)\b")
_LOOK_BACK = 4000  # characters: more than a function, and a long file is not read again for each line
_AFTER_A_TEST = re.compile(r"\|\||\] *&&|\bthen\b")


class Assignment(NamedTuple):
    name: str
    value: str
    end: int
    is_conditional: bool


def assignments(script: str) -> list[Assignment]:
    """One that a later branch may overrule is as uncertain as that branch."""
    found: list[Assignment] = []
    later: dict[str, set[str]] = {}
    for one in reversed([*_shell_assignments(script), *python_assignments(script)]):
        if one.is_conditional:
            later.setdefault(one.name, set()).add(one.value)
        may_change = bool(later.get(one.name, set()) - {one.value})
        found.append(one._replace(is_conditional=one.is_conditional or may_change))
    return found[::-1]


def python_assignments(script: str) -> Iterator[Assignment]:
    for match in uncommented(_PYTHON_ASSIGNMENT, script):
        above = script[max(0, match.end() - _LOOK_BACK) : match.end()]
        yield Assignment(match[1], match[2], match.end(), _is_in_python_branch(above))


def _is_in_python_branch(text: str) -> bool:
    """Whether its last line is, going by the lines above that are indented less."""
    depth = len(text)
    for line in reversed(text.splitlines()):
        code = line.lstrip()
        if code and (indent := len(line) - len(code)) < depth:
            if _PYTHON_BRANCH.match(code):
                return True
            depth = indent
    return False


def _shell_assignments(script: str) -> Iterator[Assignment]:
    """Those that it makes, and those that it writes to a file of settings; not those that it only prints."""
    open_branches = done = 0
    for match in uncommented(_ASSIGNMENT, script):
        name, value, before = match[1], match[2], _line_before(match)
        if _PRINTS.search(before) and not _INTO_SETTINGS.match(script, match.start()):
            continue
        if value.startswith(("'", '"')) and before.count(value[0]) % 2:
            continue  # that quote ends a string, and the value is joined to it
        marks = _BRANCH.finditer(script, done, match.start())
        open_branches += sum(1 if mark[1] or mark[2] else -1 for mark in marks)
        done = match.start()
        is_conditional = open_branches > 0 or bool(_AFTER_A_TEST.search(before))
        yield Assignment(name, value.strip("\"'"), match.end(), is_conditional)
    for match in uncommented(_MPI_ASSIGNMENT, script):
        yield Assignment(match[1], match[2].strip("\"'"), match.end(), False)


def has_branches(script: str) -> bool:
    return re.search(r"\b(?:if|case)\s|\] *&&", script) is not None


def unset_names(script: str) -> set[str]:
    return {name for match in uncommented(_UNSET, script) for name in match[1].split()}


def own_default(name: str, value: str) -> str | None:
    """The 1 of `NAME=${NAME:-1}`."""
    match = re.fullmatch(rf"""["']?\$\{{{re.escape(name)}:?[-=]([^$`{{}}]*)\}}["']?(?:\s.*)?""", value)
    return match[1].strip("\"'") if match else None


def uncommented(pattern: re.Pattern[str], script: str) -> Iterator[re.Match[str]]:
    return (match for match in pattern.finditer(script) if not re.search(r"(?:^|\s)#", _line_before(match)))


def _line_before(match: re.Match[str]) -> str:
    return match.string[match.string.rfind("\n", 0, match.start()) + 1 : match.start()]
