"""Telling dumps and RAS answers from logs, and a dump's rank from its name."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from fabricheck.formats.text import clean, from_json_object, sniff_encoding
from fabricheck.model.grouping import grouped

_HEAD = 4096
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_DUMP_KEY = re.compile(
    r"pg_config|pg_status|collective_seq_id|time_created_ns|profiling_name|comm_lib_version"
)
_RAS = re.compile(r'^\s*Job summary\s*\n\s*=====|"communicators(?:_count)?"\s*:', re.MULTILINE)
_NCCL_LOG = re.compile(r"NCCL (?:INFO|WARN)|ProcessGroupNCCL")
_ENDINGS = re.compile(r"(?:\.(?:gz|json|pkl|pickle|bin|dump|txt))+$")
_NAMED_RANK = re.compile(r"rank[-_.=]?(\d{1,7})(?!\d)", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,7})\D*$")
_LOCAL_RANK = re.compile(
    r"\d.*(?:[-_.]gpu|local[-_]?rank)[-_]?\d{1,2}$", re.IGNORECASE
)  # after a host's number
_MOST_RANKS = 10**7
_LEAST_FAMILY = 3  # two names with the same last number may be one rank's dumps from two jobs


@dataclass
class Found:
    """Files, by the names that the user knows. One from an archive lies elsewhere."""

    dumps: dict[str, int] = field(default_factory=dict)  # the rank of each
    nameless: list[str] = field(default_factory=list)  # dumps whose names give no rank
    answers: list[str] = field(default_factory=list)  # of RAS
    paths: dict[str, str] = field(default_factory=dict)  # where each of the above lies

    def among(self, names: Container[str]) -> Found:
        return Found(
            {name: rank for name, rank in self.dumps.items() if name in names},
            [name for name in self.nameless if name in names],
            [name for name in self.answers if name in names],
            {name: path for name, path in self.paths.items() if name in names},
        )


def sort_files(paths: Mapping[str, str]) -> Found:
    """`paths` is by name. Pipes are left to the log reader, since what is read from them is gone."""
    found, dumps, doubtful = Found(), [], []
    for name in (name for name, path in paths.items() if os.path.isfile(path)):
        head = head_of(paths[name])
        words = _words(head)
        if _is_dump(name, head, words):
            dumps.append(name)
        elif _is_answer(words):
            found.answers.append(name)
        elif not _NCCL_LOG.search(words):
            doubtful.append(name)
    # A dump that is empty or cut off early is known by the names of the others.
    families = set(map(_family, dumps))
    for name in doubtful:
        is_empty_trace = "trace" in os.path.basename(name) and not os.path.getsize(paths[name])
        if (is_empty_trace or _family(name) in families) and rank_of(name) is not None:
            dumps.append(name)
    for family in grouped((_family(name), name) for name in dumps).values():
        for name, rank in zip(family, _ranks_of(family), strict=True):
            if rank is None:
                found.nameless.append(name)
            else:
                found.dumps[name] = rank
    found.paths = {name: paths[name] for name in (*dumps, *found.answers)}
    return found


def is_recording(name: str, start: bytes) -> bool:
    """Whether a file that starts so is a dump or an answer of RAS."""
    words = _words(start[:_HEAD])
    return _is_dump(name, start, words) or _is_answer(words)


def _ranks_of(family: Sequence[str]) -> Sequence[int | None]:
    """Of names that differ only in their numbers. People append a host, a job or a date to the rank."""
    ranks = list(map(rank_of, family))
    if len(set(ranks)) == len(family):
        return ranks
    stems = [os.path.basename(name) for name in family]
    columns = zip(*(map(int, re.findall(r"\d+", stem)) for stem in stems), strict=True)
    telling = [column for column in columns if len(set(column)) == len(family) and max(column) < _MOST_RANKS]
    if _LOCAL_RANK.search(_ENDINGS.sub("", stems[0])):  # each host has a GPU 0
        return [None] * len(family)
    if len(telling) == 1 and len(family) >= _LEAST_FAMILY and not _NAMED_RANK.search(stems[0]):
        return telling[0]
    return ranks


def rank_of(path: str) -> int | None:
    """PyTorch appends the rank to a prefix, which may hold a host's name or a job's number."""
    name = _ENDINGS.sub("", os.path.basename(path))
    folder = os.path.basename(os.path.dirname(path))
    named = _NAMED_RANK.findall(name)
    if named:
        return int(named[-1])
    match = _LAST_NUMBER.search(name) or _NAMED_RANK.search(folder)
    return int(match[1]) if match else None


def _words(head: bytes) -> str:
    return head.decode("latin-1" if _PICKLE.match(head) else sniff_encoding(head), "replace")


def _is_answer(words: str) -> bool:
    return bool(_RAS.search(clean(words))) and not _NCCL_LOG.search(words)


def _is_dump(path: str, head: bytes, words: str) -> bool:
    if _PICKLE.match(head):
        # Checkpoints are pickles too. A dump with deep stacks may show only them at its start.
        stacks = all(key in words for key in ("frames", "filename", "line"))
        return bool(_DUMP_KEY.search(words)) or stacks or "trace" in os.path.basename(path)
    text = clean(words)
    rest = from_json_object(text)
    is_a_log = re.match(r'\{\s*"log"', rest) or _NCCL_LOG.search(text.removesuffix(rest))
    return bool(_DUMP_KEY.search(rest)) and not is_a_log


def _family(path: str) -> tuple[str, str]:
    return os.path.dirname(path), re.sub(r"\d+", "#", os.path.basename(path))


def head_of(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            if file.peek(2)[:2] == b"\x1f\x8b":
                return gzip.GzipFile(fileobj=file).read(_HEAD)
            return file.read(_HEAD)
    except (OSError, EOFError, zlib.error):
        return b""  # the log reader says what is wrong with it
