"""The YAML emitter. Text goes without quotes only if YAML 1.1 and 1.2 both read it as text."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from fabricheck.formats.yaml_reader import Bare

_SURELY_TEXT = re.compile(r"(?:[A-Za-z_/]|--?[a-z])[\w./+=@-]*(?::[\w./+=@-]+)*", re.ASCII)
_YAML_WORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
_SAFE_IN_FLOW = re.compile(r"(?:\$\{[^}]*\}|[^,\[\]{}:?\n])+")
_BACKSLASH_OR_PAIR = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)
_FITS_A_LITERAL = re.compile(r"[!-~][ -~]*\n(?:[ -~]+\n)*")


def to_yaml(*documents: Any) -> str:
    return "---\n".join(Layout(dash_step=2).document(value) for value in documents)


@dataclass(frozen=True)
class Layout:
    """`step` indents a mapping below its key, and `dash_step` a list. `literals` allows `|` scalars."""

    newline: str = "\n"
    step: int = 2
    dash_step: int = 0
    after_dash: int = 2
    is_json: bool = False
    literals: bool = True

    def document(self, value: Any) -> str:
        return "".join(line + self.newline for line in self._block(value))

    def value(self, value: Any) -> tuple[str, list[str]]:
        """What follows a key's colon on its line, and the lines below."""
        if isinstance(value, dict) and value:
            return "", indented(self._block(value), self.step)
        if isinstance(value, list) and value:
            return "", indented(self._block(value), self.dash_step)
        if self.literals and isinstance(value, str) and _FITS_A_LITERAL.fullmatch(value):
            return " |", indented(value.splitlines(), self.step)
        return "" if value is None else " " + self.inline(value, in_flow=False), []

    def item(self, value: Any) -> list[str]:
        first, *rest = [self.inline(value)] if isinstance(value, list) else self._block(value)
        return ["-".ljust(self.after_dash) + first, *indented(rest, self.after_dash)]

    def inline(self, value: Any, *, in_flow: bool = True) -> str:
        if isinstance(value, dict):
            entries = (f"{self.inline(key)}: {self.inline(item)}" for key, item in value.items())
            return "{" + ", ".join(entries) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(self.inline, value)) + "]"
        if isinstance(value, Bare) and (_SAFE_IN_FLOW.fullmatch(value) if in_flow else "\n" not in value):
            return value
        if not isinstance(value, str) or self.is_json:
            return json.dumps(value)
        if _SURELY_TEXT.fullmatch(value) and value.lower() not in _YAML_WORDS:
            return value
        if value.isprintable() and "'" not in value and ('"' in value or "\\" in value):
            return f"'{value}'"
        return _join_surrogates(json.dumps(value, ensure_ascii=not value.isprintable()))

    def spread(self, value: Any, unit: str) -> list[str]:
        """A value for a flow collection that has an entry on each line."""
        if not self.is_json or not unit or not value or not isinstance(value, (dict, list)):
            return [self.inline(value)]
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        lines = []
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            first, *rest = self.spread(item, unit)
            lines += [f"{self.inline(key)}: {first}" if isinstance(value, dict) else first, *rest]
            lines[-1] += ","
        lines[-1] = lines[-1].removesuffix(",")
        return [opening, *(unit + line for line in lines), closing]

    def _block(self, value: Any) -> list[str]:
        """Its lines, not yet indented."""
        if not value or not isinstance(value, (dict, list)):
            return [self.inline(value, in_flow=False)]
        if isinstance(value, list):
            return [line for item in value for line in self.item(item)]
        lines = []
        for key, item in value.items():
            head, body = self.value(item)
            lines += [f"{self.inline(key)}:{head}", *body]
        return lines


def _join_surrogates(text: str) -> str:
    """JSON escapes a character such as an emoji in two halves, which YAML does not allow."""
    return _BACKSLASH_OR_PAIR.sub(lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text)


def indented(lines: list[str], columns: int) -> list[str]:
    return [" " * columns + line if line else line for line in lines]
