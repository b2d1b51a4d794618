"""Finding the dumps of a job on the file systems that this machine sees."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from fabricheck.explain.flight.files import sort_files
from fabricheck.model.grouping import grouped
from fabricheck.node.recorder import ANNOUNCEMENT, PREFIXES, default_prefixes
from fabricheck.schedulers.visiting import FoundJob

_NAMED = re.compile(
    rf"""{ANNOUNCEMENT}(.+)|(?:{"|".join(PREFIXES)})=["']?([^\s"';]+)"""
    r"|(?:Finished writing|Wrote finished,) .{0,40}? to (\S+?)\d+\b(?!\S)"
)
_DUMP_NAME = re.compile(r"(?i)trace|rank|dump|flight|fr_")
_LOG_ENDS = 2**20  # bytes at each end of a log that may name the place
_DEEPEST, _MOST_ENTRIES = 3, 20_000  # of the working directory, which may hold a data set
_CLOCK_SLACK_S = 60.0  # PyTorch may still be dumping when Slurm marks the job as ended


def named_prefixes(job: FoundJob) -> list[str]:
    texts = [*map(_ends, job.log_files), *job.log_texts.values(), job.script]
    found = (next(filter(None, match.groups())) for text in texts for match in _NAMED.finditer(text))
    return list(dict.fromkeys(prefix.strip() for prefix in found))


def find_dumps(job: FoundJob) -> list[str]:
    """Where the job says, else in its working directory, else where PyTorch puts them by itself."""
    patterns = [re.sub(r"\$\{?\w+\}?", "*", glob.escape(prefix)) for prefix in named_prefixes(job)]
    if named := _of(job, [p for one in patterns for p in glob.glob(os.path.join(job.folder, one + "*"))]):
        return named
    if not job.folder or not job.began:  # nothing would tell its dumps from those of other jobs
        return []
    nearby = _of(
        job, [path for path in islice(_walk(job.folder, _DEEPEST), _MOST_ENTRIES) if _is_likely(path)]
    )
    number = job.name.split()[-1]
    if own := [path for path in nearby if number in re.split(r"[^0-9_]+|_(?![0-9])", os.path.dirname(path))]:
        return own
    if nearby:  # of several folders, other jobs may have written some
        return nearby if len(grouped((os.path.dirname(path), path) for path in nearby)) == 1 else []
    defaults = default_prefixes(os.environ)
    return _of(job, [path for prefix in defaults for path in glob.glob(glob.escape(prefix) + "*")])


def _is_likely(path: str) -> bool:
    return bool(_DUMP_NAME.search(os.path.basename(path)))


def _of(job: FoundJob, paths: list[str]) -> list[str]:
    """Those that are dumps, and were written while the job ran."""
    timely = []
    for path in dict.fromkeys(paths):
        with suppress(OSError):
            written = os.path.getmtime(path)
            if job.began <= written and (job.ended is None or written <= job.ended + _CLOCK_SLACK_S):
                timely.append(path)
    return list(sort_files({path: path for path in timely}).dumps)


def _walk(top: str, depth: int) -> Iterator[str]:
    """Breadth first, so that a large folder deep down does not use up the allowance."""
    folders = [top]
    for _ in range(depth):
        inner: list[str] = []
        for folder in folders:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                        inner.append(entry.path)
                    yield entry.path
        folders = inner


def _ends(path: str) -> str:
    try:
        with open(path, "rb") as file:
            start = file.read(_LOG_ENDS)
            file.seek(max(len(start), os.path.getsize(path) - _LOG_ENDS))
            return (start + file.read(_LOG_ENDS)).decode(errors="replace")
    except OSError:
        return ""
