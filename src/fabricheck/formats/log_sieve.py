"""Picking out the few lines of a huge log that the readers need, at a fraction of their cost per line."""

from __future__ import annotations

import re
from functools import lru_cache

from fabricheck.formats.nccl_log import LONGEST_LINE, says_something

_INFO = "NCCL INFO "
# How the INFO lines that the readers use begin. Per-collective lines, the bulk of a large log, do not.
_OPENINGS = frozenset(
    ("NET/", "Usin", "Boot", "comm", "nccl", "NCCL", "RCCL", "Call", "Fail", "GPU ", "OFI_", "FI_P")
)
_CHANNEL_OPENINGS = frozenset(("Chan", "Ring", "Coll"))
# Every error that a program prints holds one of these. Only pasted excerpts lack them, and those are short.
_TROUBLE = ("CCL", "rror", "ail", "imeout", "imed out", "signal", "Exception", "peermem", "OOMK", "y domains")
_TABLE_STARTS = ("nThread", "Collective test", "-tests version", "_perf", "E/tok", "EP=")
_TABLE_LINE = re.compile(
    r"0\s+0+\s+[a-z]|0\s+[0.]+\s+[0.]+\s+[0N]|GB/s|E/tok|EP=|\.tsv|_perf|Test \w+|Collective test|tests version"
    r"|nThread|Rank .*Pid|count\s+type|Out of bounds|Avg bus"
)
_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_MOST_REMEMBERED = 200_000
_MOST_REMEMBERED_LENGTH = 16 * 2**20

Numbered = list[tuple[int, str]]


class Sieve:
    """Takes the blocks of one file in order."""

    def __init__(self) -> None:
        self._number = 1
        self._known: set[object] = set()
        self._known_length = 0

    def sift(self, block: str, *, in_table: bool) -> tuple[Numbered, Numbered]:
        """The lines for the NCCL log reader and those for the table readers, with their numbers."""
        first, is_start = self._number, self._number == 1
        if _holds(block, _INFO):
            lines = block.split("\n")
            self._number += len(lines) - 1
            logged, padded, others = self._sift_info(lines, first)
            text = "\n".join([line for _, line in others])
        else:
            self._number += _count_lines(block)
            logged, padded, others, text = [], [], [], block
        words = [word for word in _TROUBLE if _holds(text, word)]
        in_table = in_table or is_start or any(_holds(text, word) for word in _TABLE_STARTS)
        if not words and not in_table:
            return logged, []
        others = others or list(enumerate(text.split("\n"), first))
        troubled = others if is_start else {one for word in words for one in others if word in one[1]}
        logged += [one for one in troubled if _is_trouble(_shape(one[1]))]
        tabled = [one for one in (*padded, *others) if _is_tabular(_shape(one[1]))] if in_table else []
        return sorted(logged), sorted(tabled)

    def _sift_info(self, lines: list[str], first: int) -> tuple[Numbered, Numbered, Numbered]:
        """New INFO lines; those that may end a half-printed table row; and all other lines."""
        logged, padded, others, known = [], [], [], self._known
        for number, line in enumerate(lines, first):
            writer, is_info, text = line.partition(_INFO)
            if not is_info:
                others.append((number, line))
                continue
            if "    " in writer:
                padded.append((number, line))
            if "W" in line and "NCCL WARN" in line:  # two writers in one line
                logged.append((number, line))
            elif (opening := text[:4]) in _CHANNEL_OPENINGS:
                _, over_network, device = text.partition("via NET/")
                if over_network and (writer, device) not in known and self._is_new_channel(writer, device):
                    logged.append((number, line))
            elif opening in _OPENINGS and line not in known and self._is_new_fact(line, writer, text):
                logged.append((number, line))
        return logged, padded, others

    def _is_new_channel(self, writer: str, device: str) -> bool:
        """A launcher's timestamp makes every line's writer new, so NCCL's own part of it is tried too."""
        own = _own_part(writer)
        return self._remember((own, device), len(device)) & (
            own == writer or self._remember((writer, device), 0)
        )

    def _is_new_fact(self, line: str, writer: str, text: str) -> bool:
        if " mtu " in text:  # one line for each queue pair
            return self._remember((_own_part(writer), text.partition(" mtu ")[2][:2], "(80FE/" in text), 0)
        self._remember(line, len(line))
        return _is_fact(_shape(text))

    def _remember(self, key: object, length: int) -> bool:
        if key in self._known:
            return False
        self._known_length += length
        if len(self._known) > _MOST_REMEMBERED or self._known_length > _MOST_REMEMBERED_LENGTH:
            self._known.clear()
            self._known_length = 0
        self._known.add(key)
        return True


def _own_part(writer: str) -> str:
    """`host:pid:thread [gpu] ` without what stands before it."""
    return writer[writer.rfind(" ", 0, writer.rfind(" [")) + 1 :]


def _holds(text: str, word: str) -> bool:
    # Looking for one character is thirty times as fast as looking for several.
    return all(map(text.__contains__, word)) and word in text


def _count_lines(block: str) -> int:
    data = block.encode(errors="replace")
    return len(data) - len(data.replace(b"\n", b""))  # three times as fast as count()


def _shape(line: str) -> bytes:
    """Lines that differ only in their digits need to be looked at only once."""
    return line[:LONGEST_LINE].encode(errors="replace").translate(_TO_ZEROS)


@lru_cache(maxsize=8192)
def _is_trouble(shape: bytes) -> bool:
    return says_something(shape.decode())


@lru_cache(maxsize=8192)
def _is_fact(shape: bytes) -> bool:
    return says_something(_INFO + shape.decode())


@lru_cache(maxsize=8192)
def _is_tabular(shape: bytes) -> bool:
    return _TABLE_LINE.search(shape.decode()) is not None
