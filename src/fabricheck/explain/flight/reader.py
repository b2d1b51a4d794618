"""Reading dump files.

Python's own unpickler is some forty times faster than `plain_pickle`, and is safe from running code once
every class is refused. A crafted file can still make it take all memory or never end. So it runs only in
worker processes with limits on both, and a file that kills its worker is left to `plain_pickle`.
"""

from __future__ import annotations

import gc
import io
import json
import os
import pickle
import re
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from fabricheck.explain.flight.digest import digest
from fabricheck.explain.flight.model import Dump
from fabricheck.explain.flight.plain_pickle import Refused, load_plain
from fabricheck.formats.text import clean, is_unfinished_json, load_captured_json, read_bytes, sniff_encoding
from fabricheck.model.errors import InputError

LARGEST_DUMP = 128 * 2**20  # 2,000 entries take about 1 MiB
_WORTH_A_WORKER = 2**19  # bytes in all
_MOST_WORKERS, _BATCH = 8, 128
_WORKER_BYTES, _BYTES_PER_BYTE = 400 * 2**20, 24  # a real dump grows about twelvefold
_WORKER_S, _SECONDS_PER_BYTE = 2.0, 4e-6  # of processor time; enough for `plain_pickle`
_BATCH_S = 1800
# The oldest protocol opens a mapping with `(d`, but `(base) $` is a prompt.
_PICKLE_START = re.compile(rb"\x80|\((?![\w.-]+\) )")
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); from fabricheck.explain.flight.reader import work; work()"
)

_Files = list[tuple[str, int]]
_Loader = Callable[[bytes], tuple[Any, bool]]


class _CutOff(Refused):
    """As a rank leaves its dump when it dies while writing."""


def read_dumps(ranks: Mapping[str, int]) -> list[Dump]:
    """`ranks` is by path."""
    files = list(ranks.items())
    if sum(map(os.path.getsize, ranks)) < _WORTH_A_WORKER:
        return [read_dump(path, rank) for path, rank in files]
    workers = min(_MOST_WORKERS, os.cpu_count() or 1)
    size = min(_BATCH, -(-len(files) // workers))
    pool = ThreadPoolExecutor(workers)
    try:
        batches = pool.map(_read_apart, (files[start : start + size] for start in range(0, len(files), size)))
        return [dump for batch in batches for dump in batch]
    finally:
        pool.shutdown(cancel_futures=True)


def read_dump(path: str, rank: int, load: _Loader = load_plain) -> Dump:
    whole = True
    try:
        data = read_bytes(path, limit=LARGEST_DUMP)
        if not data.strip(b"\0"):
            raise _CutOff("is empty")
        value, whole = load(data) if _PICKLE_START.match(data) else (_load_json(data), True)
        if not whole and not value:
            raise _CutOff("is cut off at its start")
        return digest(value, rank, path, whole=whole)
    except _CutOff as error:
        return Dump(rank, path, problem=str(error), cut=True)
    except Refused as error:
        return Dump(rank, path, problem=str(error))
    except InputError as error:
        return Dump(rank, path, problem=f"was not read: {error}")
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        return Dump(rank, path, problem="does not have the fields of a flight-recorder dump", cut=not whole)


def _load_json(data: bytes) -> Any:
    text = clean(data.decode(sniff_encoding(data[:400]), "replace"))
    try:
        return load_captured_json(text, _whole_if_it_is)
    except RecursionError:
        raise Refused("is nested too deep") from None
    except ValueError:
        if is_unfinished_json(text):
            raise _CutOff("is cut off") from None
        raise Refused("is neither a pickle nor valid JSON") from None


def _whole_if_it_is(spelling: str) -> float:
    """A tool that keeps all numbers as floats, such as an older jq, writes a time as 1.8e+18."""
    number = float(spelling)
    return int(number) if number.is_integer() else number


def _read_apart(files: _Files) -> list[Dump]:
    dumps: list[Dump] = []
    command = [sys.executable, "-I", "-c", _START, str(Path(__file__).parents[3])]
    while rest := files[len(dumps) :]:
        try:
            output = subprocess.run(
                command, input=json.dumps(rest).encode(), capture_output=True, timeout=_BATCH_S
            ).stdout
        except (OSError, subprocess.TimeoutExpired):
            output = b""
        stream = io.BytesIO(output)
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                dumps.append(_shared(_OnlyDigests(stream).load()))
        if len(dumps) < len(files):
            dumps.append(read_dump(*files[len(dumps)]))
    return dumps


def _shared(dump: Dump) -> Dump:
    """Every rank lists all ranks, which would take memory with their square."""
    dump.members = {group: sys.intern(ranks) for group, ranks in dump.members.items()}
    for lane in dump.lanes.values():
        lane.calls = {number: sys.intern(what) for number, what in lane.calls.items()}
    return dump


class _OnlyDigests(pickle.Unpickler):
    """For what our own worker wrote."""

    def find_class(self, module: str, name: str) -> Any:
        if module not in (Dump.__module__, "array"):
            raise pickle.UnpicklingError(name)
        return super().find_class(module, name)


class _NoClasses(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(name)


def work() -> None:
    """A worker: files on standard input, and their digests on standard output."""
    gc.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for path, rank in json.load(sys.stdin):
        pickle.dump(read_dump(path, rank, _load_within_limits), sys.stdout.buffer)
        sys.stdout.buffer.flush()
        signal.setitimer(signal.ITIMER_PROF, 0)


def _load_within_limits(data: bytes) -> tuple[Any, bool]:
    signal.setitimer(signal.ITIMER_PROF, _WORKER_S + _SECONDS_PER_BYTE * len(data))  # its signal kills
    with suppress(ValueError, OSError):  # a lower limit is in force already
        most = _WORKER_BYTES + _BYTES_PER_BYTE * len(data)
        resource.setrlimit(resource.RLIMIT_AS, (most, resource.getrlimit(resource.RLIMIT_AS)[1]))
    try:
        return _NoClasses(io.BufferedReader(io.BytesIO(data), len(data))).load(), True
    except Exception:  # whatever is wrong with it, the careful reader says what
        return load_plain(data)
