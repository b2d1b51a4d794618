"""Dataclasses to JSON values and back, checked against their annotations."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import json
import math
import os
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Callable, Literal, TypeVar, Union, cast, get_args, get_origin

from fabricheck.model.findings import Finding, verdict_of, worst_first

SCHEMA = 1

T = TypeVar("T")
Json = dict[str, Any]
_Decoder = Callable[[Any], Any]

_PLAIN = frozenset({str, int, bool, type(None)})


class DecodeError(ValueError):
    """A JSON value does not have the shape of its dataclass; the message gives the path."""

    def within(self, place: str) -> DecodeError:
        return DecodeError(f"{place}{self}")


def encode(value: Any) -> Any:
    """Plain JSON values. NaN and infinity, which JSON cannot hold, become null."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if (names := field_names(value.__class__)) is not None:
        return {
            name: item if type(item := getattr(value, name)) in _PLAIN else encode(item) for name in names
        }
    if isinstance(value, (dict, Mapping)):
        return {str(key): item if type(item) in _PLAIN else encode(item) for key, item in value.items()}
    if isinstance(value, (str, int)):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return [encode(item) for item in (sorted(value) if isinstance(value, (set, frozenset)) else value)]


def json_text(value: Any) -> str:
    """`encode` as compact text. It makes no copy on the way, which counts for thousands of ranks."""

    def one_level(item: Any) -> Any:
        names = field_names(item.__class__)
        if names is None:
            return encode(item)
        return {name: getattr(item, name) for name in names}

    try:
        return json.dumps(
            value, default=one_level, separators=(",", ":"), allow_nan=False, check_circular=False
        )
    except (ValueError, TypeError):
        return json.dumps(encode(value), separators=(",", ":"))


def decode(kind: type[T], value: Any) -> T:
    """Unknown keys are ignored and absent ones take their default, so that fields can be added."""
    try:
        return cast(T, _decoder(cast(Any, kind))(value))
    except DecodeError as error:
        raise error.within(kind.__name__) from None


def decode_columns(kind: type[T], columns: Mapping[str, list[Any]]) -> list[T]:
    """As `decode`, for many objects that are given as a list for each key."""
    record: Any = kind
    if field_names(record) != tuple(columns):
        return [decode(kind, dict(zip(columns, row))) for row in zip(*columns.values())]
    decoded = []
    for name, as_it_is, decoder, _ in _field_decoders(record):
        column = columns[name]
        try:
            decoded.append(column if set(map(type, column)) == {as_it_is} else list(map(decoder, column)))
        except DecodeError as error:
            raise error.within(f"{kind.__name__}.{name}") from None
    return list(map(kind, *decoded))


@cache
def field_names(kind: type) -> tuple[str, ...] | None:
    """None for anything but a dataclass."""
    return tuple(field.name for field in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else None


def document(findings: Iterable[Finding], **fields: Any) -> Json:
    """The object that every command prints for `--format json`."""
    ordered = worst_first(findings)
    return {"schema": SCHEMA, "verdict": verdict_of(ordered), "findings": encode(ordered), **encode(fields)}


@cache
def field_types(kind: type) -> dict[str, Any]:
    """Like `typing.get_type_hints`, but `A | B` also works on Python 3.9."""
    types = {}
    for owner in reversed(kind.__mro__):
        scope = {**vars(builtins), **vars(sys.modules[owner.__module__])}
        for name, annotation in getattr(owner, "__annotations__", {}).items():
            types[name] = _resolve(annotation, scope) if isinstance(annotation, str) else annotation
    return types


def _resolve(annotation: str, scope: dict[str, Any]) -> Any:
    def visit(node: ast.expr) -> Any:
        if isinstance(node, ast.BinOp):
            return cast(Any, Union)[visit(node.left), visit(node.right)]
        if isinstance(node, ast.Subscript):
            return visit(node.value)[visit(node.slice)]
        if isinstance(node, ast.Tuple):
            return tuple(visit(item) for item in node.elts)
        if isinstance(node, ast.Name):
            return scope[node.id]
        return ast.literal_eval(node)

    return visit(ast.parse(annotation, mode="eval").body)


@cache
def _decoder(kind: Any) -> _Decoder:
    """An annotation is looked at once, since a large run decodes millions of values."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda value: value
    if origin is Union:
        return _union_decoder(arguments)
    if origin is Literal:
        choices = " or ".join(map(repr, arguments))
        return lambda value: _expect(value in arguments, value, choices)
    if origin in (tuple, list, frozenset):
        return _items_decoder(origin, arguments)
    if origin in (dict, Mapping):
        return _mapping_decoder(*arguments)
    if dataclasses.is_dataclass(kind):
        return _dataclass_decoder(kind)
    return _scalar_decoder(kind)


def _scalar_decoder(kind: Any) -> _Decoder:
    if kind is str:  # thousands of hosts say the same words
        return lambda value: sys.intern(value) if type(value) is str else _expect(False, value, "str")
    if kind is float:
        return lambda value: (
            math.nan if value is None else _expect(type(value) in (int, float), value, "a number")
        )
    if issubclass(kind, os.PathLike):
        return lambda value: kind(_expect(isinstance(value, str), value, "a path"))
    return lambda value: value if type(value) is kind else _expect(False, value, kind.__name__)


def _union_decoder(choices: tuple[Any, ...]) -> _Decoder:
    decoders, is_optional = [_decoder(choice) for choice in choices], type(None) in choices

    def decode_union(value: Any) -> Any:
        if value is None and is_optional:
            return None
        errors = []
        for decoder in decoders:
            try:
                return decoder(value)
            except DecodeError as error:
                errors.append(error)
        raise errors[0]

    return decode_union


def _items_decoder(origin: type, arguments: tuple[Any, ...]) -> _Decoder:
    is_fixed = origin is tuple and arguments[-1] is not Ellipsis
    decoders = [_decoder(kind) for kind in (arguments if is_fixed else arguments[:1])]

    def decode_items(value: Any) -> Any:
        _expect(isinstance(value, list), value, "a list")
        if is_fixed:
            _expect(len(value) == len(arguments), value, f"{len(arguments)} items")
        items: list[Any] = []
        try:
            for item in value:
                items.append(decoders[len(items) if is_fixed else 0](item))
        except DecodeError as error:
            raise error.within(f"[{len(items)}]") from None
        return origin(items)

    return decode_items


def _mapping_decoder(key_kind: Any, item_kind: Any) -> _Decoder:
    decode_key, decode_item = _integer_key if key_kind is int else sys.intern, _decoder(item_kind)

    def decode_mapping(value: Any) -> Any:
        items = {}
        for key, item in _expect(isinstance(value, dict), value, "an object").items():
            decoded_key = decode_key(key)
            try:
                items[decoded_key] = decode_item(item)
            except DecodeError as error:
                raise error.within(f".{key}") from None
        return items

    return decode_mapping


def _integer_key(key: str) -> int:
    return int(_expect(key.lstrip("-").isdecimal(), key, "integer keys"))


def _dataclass_decoder(kind: Any) -> _Decoder:
    def decode_dataclass(value: Any) -> Any:
        fields = _field_decoders(kind)  # only now, since a class may hold itself
        _expect(isinstance(value, dict), value, "an object")
        arguments = {}
        try:
            for name, as_it_is, decoder, is_required in fields:
                if name in value:
                    item = value[name]
                    arguments[name] = item if type(item) is as_it_is else decoder(item)
                elif is_required:
                    raise DecodeError(" is missing")
        except DecodeError as error:
            raise error.within(f".{name}") from None
        return kind(**arguments)

    return decode_dataclass


@cache
def _field_decoders(kind: Any) -> list[tuple[str, Any, _Decoder, bool]]:
    return [_field_decoder(kind, field) for field in dataclasses.fields(kind)]


def _field_decoder(owner: type, field: dataclasses.Field[Any]) -> tuple[str, Any, _Decoder, bool]:
    """Its name, the type of value that needs no decoding, its decoder, and whether it must be there."""
    kind = field_types(owner)[field.name]
    is_optional = get_origin(kind) is Union and type(None) in get_args(kind)
    as_it_is = kind if kind in (int, float, bool) else type(None) if is_optional else None
    is_required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
    return field.name, as_it_is, _decoder(kind), is_required


def _expect(holds: bool, value: Any, wanted: str) -> Any:
    if not holds:
        raise DecodeError(f" should be {wanted}, not {value!r:.60}")
    return value
