"""The YAML reader: trees that know where each part is in the text, and plain values.

YAML 1.1 and 1.2 agree on `true`, `false`, `null` and decimal integers. Every other scalar without quotes
stays text, so a host may be called `0123` or `no`, unless the caller asks for `as_kubernetes_reads`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

import yaml

from fabricheck.formats.text import captured_document, is_prompt_or_fence
from fabricheck.model.errors import InputError

MOST_LEVELS = 100
MOST_VALUES = 2_000_000
_CHARACTERS_PER_VALUE = 32
# What aliases may make of a text. In proportion to it, so that many small documents cannot add up to a bomb.
_VALUES_PER_CHARACTER = 50
_LEAST_VALUES = 1_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONSTANTS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"], None),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
# Text that libyaml would refuse is swapped for as many other characters, so that positions stay true.
_PLACEHOLDER = re.compile(r"\$\{([A-Za-z_][^{}\s\"'\\]*)\}")
_BACKSLASH_OR_HALF = re.compile(r"(\\\\)|\\(?=u[dD][89a-fA-F][0-9a-fA-F]{2})")
_MASKED_HALVES = re.compile("(?:\ufdd2u[0-9a-fA-F]{4})+")
_UNMASK = {0xFDD0: "{", 0xFDD1: "}", 0xFDD2: "\\"}
_FOREIGN_COMMENT = re.compile(r"\s*//")


class YamlError(InputError):
    """`advice` is the end of the reason. Unlike the rest, it never quotes the text."""

    def __init__(self, file: str, line: int, problem: str, advice: str = "") -> None:
        self.line, self.advice = line, advice
        self.reason = f"{problem}; {advice}" if advice else problem
        super().__init__(f"{file}:{line}: {self.reason}")


class YamlTooLarge(YamlError):
    """It may well be valid."""


class Bare(str):
    """A scalar that was written without quotes. `0644` and `${UID}` mean something else with them."""


@dataclass(eq=False, slots=True)
class Node:
    """`value` has aliases and merges resolved. A mapping's `children` are its values, beside `keys`."""

    kind: Literal["scalar", "mapping", "sequence", "alias"]
    start: int
    end: int
    line: int
    value: Any = None
    flow: bool = False
    literal: bool = False
    keys: list[Node] = field(default_factory=list)
    children: list[Node] = field(default_factory=list)
    target: Node | None = None
    size: int = 1
    levels: int = 1

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def is_merge_key(self) -> bool:
        return isinstance(self.value, Bare) and self.value == "<<"

    @property
    def merged(self) -> list[Node]:
        """What a mapping inherits with `<<`, the strongest last."""
        parents: list[Node] = []
        for key, child in zip(self.keys, self.children, strict=True):
            if key.is_merge_key:
                parents += reversed(child.children) if child.kind == "sequence" else [child]
        return parents


def read_tree(text: str, file: str, first_line: int = 1) -> Node | None:
    """One document, for editing; None if it has only comments. Of a repeated key the last counts."""
    roots = _Composer(text, file, first_line, most_values=_most_values(text)).compose()
    return _only(roots, file, "a second document must start with --- on a line of its own")


def read_yaml(text: str, file: str, unquoted: Callable[[str], Any] = str) -> Any:
    """One document, which may stand between prompts or in a code fence."""
    root = _only(_value_trees(captured_document(text), file, 1, unquoted), file, "it has a second document")
    return root.value if root else None


def read_yaml_stream(text: str, file: str, first_line: int = 1) -> list[Any]:
    """Each document that is not empty."""
    return [root.value for root in _value_trees(text, file, first_line, str) if root.value]


def as_kubernetes_reads(text: str) -> Any:
    """`yes` is true, `0644` is octal and `1e3` is a number, while dates and `1:30` are text."""
    if re.fullmatch("y|Y|yes|Yes|YES|on|On|ON", text):
        return True
    if re.fullmatch("n|N|no|No|NO|off|Off|OFF", text):
        return False
    if not re.match("[-+.0-9]", text):
        return text
    digits = text.replace("_", "")
    with suppress(ValueError):
        return int(digits, 8 if re.fullmatch("[-+]?0[0-7]+", digits) else 0)
    return float(digits) if _FLOAT.fullmatch(digits) else text


def _masked(text: str) -> str:
    text = _BACKSLASH_OR_HALF.sub(lambda found: found[1] or "\ufdd2", text)
    return _PLACEHOLDER.sub("$\ufdd0\\1\ufdd1", text)


def _unmasked(value: str, style: str | None) -> str:
    if style == '"':  # the only style with escapes
        value = _MASKED_HALVES.sub(_joined_halves, value)
    return value.translate(_UNMASK)


def _joined_halves(halves: re.Match[str]) -> str:
    """A half that stands alone becomes the replacement character, as in Kubernetes."""
    return bytes.fromhex(halves[0].replace("\ufdd2u", "")).decode("utf-16-be", "replace")


def _value_trees(text: str, file: str, first_line: int, unquoted: Callable[[str], Any]) -> list[Node]:
    # Only aliases give a text more values than characters, so a long list of nodes is within the limit.
    most_values = max(_most_values(text), len(text))
    return _Composer(text, file, first_line, unquoted, most_values, keys_may_repeat=False).compose()


def _most_values(text: str) -> int:
    return min(MOST_VALUES, _LEAST_VALUES + _VALUES_PER_CHARACTER * len(text))


def _only(roots: list[Node], file: str, reason: str) -> Node | None:
    if len(roots) > 1:
        raise YamlError(file, roots[1].line, reason)
    return roots[0] if roots and roots[0].value is not None else None


@dataclass
class _Composer:
    text: str
    file: str
    first_line: int
    unquoted: Callable[[str], Any] = Bare
    most_values: int = MOST_VALUES
    keys_may_repeat: bool = True
    anchors: dict[str, Node] = field(default_factory=dict)

    def compose(self) -> list[Node]:
        self.events: Iterator[Any] = yaml.parse(_masked(self.text), _LOADER)
        try:
            return list(self._documents())
        except yaml.MarkedYAMLError as error:
            self._refuse_syntax(error)
        except yaml.YAMLError:
            found = yaml.reader.Reader.NON_PRINTABLE.search(self.text)
            line = self._line_at(found.start() if found else 0)
            self._refuse(line, "not valid YAML: it has control characters")

    def _documents(self) -> Iterator[Node]:
        total = 0
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                root = self._node(event, 1)
                total += root.size
                self._refuse_past_limit(total, root.line)
                yield root

    def _refuse_past_limit(self, values: int, line: int) -> None:
        if values > self.most_values:
            reason = f"with aliases expanded it has more than {self.most_values:,} values"
            raise YamlTooLarge(self.file, line, reason)

    def _node(self, event: Any, depth: int) -> Node:
        start = event.start_mark
        node = Node("scalar", start.index, event.end_mark.index, self.first_line + start.line)
        if isinstance(event, yaml.AliasEvent):
            target = self.anchors.get(str(event.anchor))
            if target is None:
                self._refuse(node.line, f"the alias *{event.anchor} has no anchor before it")
            node.kind, node.target, node.value = "alias", target, target.value
            node.size, node.levels = target.size, target.levels
        elif isinstance(event, yaml.ScalarEvent):
            node.value, node.literal = self._scalar(event), event.style in ("|", ">")
            node.size += len(event.value) // _CHARACTERS_PER_VALUE
        elif depth <= MOST_LEVELS:
            self._fill(node, event, depth)
        if depth + node.levels > MOST_LEVELS:
            self._refuse(node.line, f"it nests more than {MOST_LEVELS} levels deep")
        if event.anchor and node.kind != "alias":
            self.anchors[event.anchor] = node
        return node

    def _scalar(self, event: yaml.ScalarEvent) -> Any:
        text = event.value if event.value.isascii() else _unmasked(event.value, event.style)
        if event.style or event.tag:
            return text
        if text in _CONSTANTS:
            return _CONSTANTS[text]
        if _INTEGER.fullmatch(text):
            return int(text)
        return Bare(text) if text == "<<" else self.unquoted(text)

    def _fill(self, node: Node, opening: Any, depth: int) -> None:
        children = []
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            child = self._node(event, depth + 1)
            children.append(child)
            node.size += child.size
            node.levels = max(node.levels, child.levels + 1)
            self._refuse_past_limit(node.size, child.line)
        node.flow = bool(opening.flow_style)
        node.end = event.end_mark.index if node.flow else children[-1].end  # type: ignore[union-attr]
        if isinstance(opening, yaml.SequenceStartEvent):
            node.kind, node.children, node.value = "sequence", children, [one.value for one in children]
        else:
            node.kind, node.keys, node.children = "mapping", children[::2], children[1::2]
            node.value = self._mapping(node)

    def _mapping(self, node: Node) -> dict[Any, Any]:
        inherited: dict[Any, Any] = {}
        for parent in node.merged:
            if not isinstance(parent.value, dict):
                self._refuse(parent.line, "<< can merge only mappings")
            inherited |= parent.value
        own: dict[Any, Any] = {}
        for key, child in zip(node.keys, node.children, strict=True):
            if isinstance(key.value, (dict, list)):
                self._refuse(key.line, "a key must be plain text")
            if key.value in own and not self.keys_may_repeat:
                self._refuse(key.line, f"the key {key.value!r:.80} is there twice")
            if not key.is_merge_key:
                own[key.value] = child.value
        return inherited | own

    def _refuse_syntax(self, error: yaml.MarkedYAMLError) -> NoReturn:
        mark, context = error.problem_mark or error.context_mark, error.context_mark
        line = self.first_line + (mark.line if mark else 0)
        reason, advice = f"not valid YAML: {error.problem}", ""
        if context and mark and context.line != mark.line:
            reason += f" ({error.context} that starts on line {self.first_line + context.line})"
        if mark and self.text[mark.index : mark.index + 1] == "\t":
            advice = "indent with spaces, not tabs"
        elif comment := _FOREIGN_COMMENT.match(self.text):
            line = self._line_at(comment.end())
            reason, advice = "not valid YAML", "it starts with '//', so remove that line"
        elif stray := self._prompt_or_fence_near(line):
            line = stray
            reason, advice = "not valid YAML", "it is a shell's prompt or a code fence, so remove that line"
        elif (first := self.text.find("\xa0")) >= 0:
            advice = f"line {self._line_at(first)} has a no-break space, as text from a web page may"
        raise YamlError(self.file, min(line, self._line_at(len(self.text) - 1)), reason, advice)

    def _prompt_or_fence_near(self, line: int) -> int | None:
        """The parser may stumble only on the next line."""
        near = range(max(line - 1, self.first_line), line + 1)
        lines = self.text.split("\n")[near.start - self.first_line : near.stop - self.first_line]
        return next((at for at, words in zip(near, lines, strict=False) if is_prompt_or_fence(words)), None)

    def _line_at(self, position: int) -> int:
        return self.first_line + self.text.count("\n", 0, position)

    def _refuse(self, line: int, reason: str) -> NoReturn:
        raise YamlError(self.file, line, reason)
