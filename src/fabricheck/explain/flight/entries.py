"""Single entries of a dump. Their values are untrusted, so none is walked or printed unchecked."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from math import prod
from typing import Any

from fabricheck.model.stacks import Frame, users_line

Entry = dict[str, Any]

_TRANSFER = re.compile(r"(send|recv) \d{1,9}(?:->|<-)(\d{1,9})")
# Every rank gives these the same amount. All-to-all, gather and scatter may differ by rank.
_EVEN = {
    *("all_reduce", "allreduce_coalesced", "broadcast", "reduce", "all_gather", "_all_gather_base"),
    *("all_gather_single", "_reduce_scatter_base", "reduce_scatter_single"),
}
# PyTorch's other types have one capital, at the start.
_DTYPES = {
    name.lower(): name
    for name in (
        *("BFloat16", "UInt16", "UInt32", "UInt64", "QInt8", "QInt32", "QUInt8"),
        *("ComplexHalf", "ComplexFloat", "ComplexDouble"),
    )
}
_MOST_TENSORS, _MOST_DIMENSIONS, _MOST_FRAMES, _LONGEST_TEXT = 1000, 16, 200, 300


def text(value: Any) -> str:
    if not isinstance(value, (str, int)):
        raise TypeError
    return str(value)[:_LONGEST_TEXT]


def word(value: Any) -> str:
    """One of PyTorch's own names. Retyped in another case or with a stray stop, it is still that name."""
    return _plain(text(value))


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip(" .").lower()


def group_of(entry: Entry) -> str:
    """Before PyTorch 2.4 an entry has only the rank's own number for its group."""
    group = entry.get("process_group")
    return text(group[0] if group else entry["pg_id"])


def number_of(entry: Entry) -> int:
    return int(entry["collective_seq_id"] if "collective_seq_id" in entry else entry["seq_id"])


def operation_of(entry: Entry) -> str:
    return word(entry.get("profiling_name", "collective")).rpartition(":")[2]


@lru_cache(maxsize=4096)
def direction_of(operation: str) -> tuple[bool, int] | None:
    """Whether it sends, and the peer: `send 0->1` and `recv 0<-1` both put the peer last."""
    match = _TRANSFER.fullmatch(operation)
    return (match[1] == "send", int(match[2])) if match else None


def state_of(entry: Entry) -> str:
    return word(entry.get("state") or "")


def is_finished(entry: Entry) -> bool:
    """NCCL retires a call a little after it completes, or after it fails. gloo only ever retires it."""
    if state_of(entry) == "completed":
        return True
    return bool(entry.get("retired")) and word(entry.get("profiling_name", "")).startswith("gloo:")


def amount_of(entry: Entry) -> str:
    shapes = (entry.get("input_sizes") or entry.get("output_sizes") or [])[:_MOST_TENSORS]
    return f"{sum(prod(map(int, shape[:_MOST_DIMENSIONS])) for shape in shapes):,} {_dtype_of(entry)}"


def _dtype_of(entry: Entry) -> str:
    kinds = entry.get("input_dtypes") or entry.get("output_dtypes")
    if not kinds:
        return "values"
    kind = word(kinds[0])
    return _DTYPES.get(kind, kind.capitalize())


def what_of(entry: Entry) -> str:
    """The words that must be the same on every rank of a collective."""
    operation = operation_of(entry)
    return f"{operation} of {amount_of(entry)}" if operation in _EVEN else operation


def code_of(entry: Entry) -> str:
    frames: Iterable[Entry] = (entry.get("frames") or [])[:_MOST_FRAMES]
    return users_line([Frame(text(one["filename"]), int(one["line"]), text(one["name"])) for one in frames])
