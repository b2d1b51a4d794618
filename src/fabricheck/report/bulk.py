"""The evidence that grows with the hosts and ranks. Of a large run it is stored compressed, and none is lost.

Plain, it takes over 100 kB a node. In its place stay the entries of a few hosts, for people to read.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any, Union, get_args, get_origin

from fabricheck.agent.wire import compress, unsqueeze
from fabricheck.model.codec import DecodeError, Json, decode, encode, field_names, field_types, json_text
from fabricheck.model.redaction import Redactor
from fabricheck.suites.evidence import Evidence

MOST_PLAIN_HOSTS = 256
_ITEMS_A_PIECE = 128  # each is opened alone, so that memory stays small
_LEVEL = 3  # of zlib; higher ones take twice the time to save a tenth
_ALWAYS_PLAIN = {("hosts",), ("measurements",), ("faults",), ("host_faults",), ("locate", "adapters")}
_NAMES_AND_NUMBERS = {("locate", "readings")}  # with no text that could hold a secret

_Path = tuple[str | int, ...]  # field names, keys and indices, from the evidence down
_Change = Callable[[_Path, Any], Any]


def pack(evidence: Evidence, shown_hosts: Collection[str]) -> tuple[Evidence, list[Json]]:
    """The evidence with only these hosts in its long lists, and those lists compressed."""
    packed: list[Json] = []

    def take_out(path: _Path, items: Any) -> Any:
        if path in _ALWAYS_PLAIN:
            return items
        pieces = [compress(json_text(piece), _LEVEL) for piece in _pieces(items)]
        packed.append({"path": list(path), "pieces": pieces})
        if isinstance(items, dict):
            return {host: item for host, item in items.items() if host in shown_hosts}
        return tuple(item for item in items if _host_of(item) in shown_hosts)

    return _with_long_lists(evidence, take_out), packed


def unpack(evidence: Evidence, packed: Any) -> Evidence:
    """Raises DecodeError. A part that only a later release knows is passed over."""
    try:
        for part in packed:
            if kind := _kind_at(Evidence, part["path"]):
                items = _joined([decode(kind, unsqueeze(piece)) for piece in part["pieces"]])
                evidence = _put(evidence, part["path"], items)
    except (LookupError, TypeError, AttributeError, ValueError, zlib.error) as error:
        raise DecodeError(f"packed_evidence cannot be opened ({error})") from error
    return evidence


def every_entry(content: Json, *path: str) -> Iterator[Any]:
    """Of one list in a report's JSON, packed or not, without decoding the rest. A mapping gives pairs."""
    plain: Any = content["evidence"]
    for name in path:
        plain = (plain or {}).get(name)
    packed = [part["pieces"] for part in content.get("packed_evidence", ()) if part["path"] == list(path)]
    try:
        for piece in map(unsqueeze, packed[0]) if packed else [plain or ()]:
            yield from piece.items() if isinstance(piece, dict) else piece
    except zlib.error as error:
        raise DecodeError(f"packed_evidence cannot be opened ({error})") from error


def redacted(evidence: Evidence, redactor: Redactor) -> Evidence:
    """The long lists go piece by piece, since nearly all of them have nothing to hide."""
    long_lists: dict[_Path, Any] = {}

    def take_out(path: _Path, items: Any) -> Any:
        long_lists[path] = items
        return type(items)()

    evidence = decode(Evidence, redactor.json(encode(_with_long_lists(evidence, take_out))))
    for path, items in long_lists.items():
        kind, pieces = _kind_at(Evidence, path), list(_pieces(items))
        for index, piece in enumerate(pieces):
            if path not in _NAMES_AND_NUMBERS and redactor.may_change(json_text(piece)):
                pieces[index] = decode(kind, redactor.json(encode(piece)))
        evidence = _put(evidence, path, _joined(pieces))
    return evidence


def _with_long_lists(value: Any, change: _Change, path: _Path = ()) -> Any:
    if names := field_names(value.__class__):
        changes = {name: _with_long_lists(getattr(value, name), change, (*path, name)) for name in names}
        return replace(value, **changes)
    if not _holds_records(value):
        return value
    if len(value) > MOST_PLAIN_HOSTS:
        return change(path, value)
    if isinstance(value, dict):
        return {key: _with_long_lists(item, change, (*path, key)) for key, item in value.items()}
    return tuple(_with_long_lists(item, change, (*path, index)) for index, item in enumerate(value))


def _holds_records(value: Any) -> bool:
    if not (isinstance(value, (tuple, dict)) and value):
        return False
    first = next(iter(value.values() if isinstance(value, dict) else value))
    return bool(field_names(first.__class__)) or _holds_records(first)


def _host_of(item: Any) -> str:
    return str(getattr(item, "host", None) or getattr(item, "src", "").partition("/")[0])


def _pieces(items: Any) -> Iterator[Any]:
    listed = list(items.items()) if isinstance(items, dict) else items
    for start in range(0, len(listed), _ITEMS_A_PIECE):
        yield type(items)(listed[start : start + _ITEMS_A_PIECE])


def _joined(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], dict):
        return {key: item for piece in pieces for key, item in piece.items()}
    return tuple(item for piece in pieces for item in piece)


def _kind_at(kind: Any, path: Collection[str | int]) -> Any:
    for step in path:
        if get_origin(kind) is Union:
            kind = get_args(kind)[0]
        if get_origin(kind) is tuple:
            kind = get_args(kind)[0]
        elif get_origin(kind) is dict:
            kind = get_args(kind)[1]
        elif (kind := field_types(kind).get(str(step))) is None:
            return None
    return kind


def _put(value: Any, path: Any, items: Any) -> Any:
    if not path:
        return items
    step, *rest = path
    if isinstance(value, dict):
        return {**value, step: _put(value[step], rest, items)}
    if isinstance(value, tuple):
        return (*value[:step], _put(value[step], rest, items), *value[step + 1 :])
    return replace(value, **{step: _put(getattr(value, step), rest, items)})
