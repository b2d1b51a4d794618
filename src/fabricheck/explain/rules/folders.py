"""Telling the folders of unrelated jobs from the folders of one job's hosts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from fabricheck.explain.rules.jobs import by_communicator
from fabricheck.model.grouping import grouped
from fabricheck.nccl.evidence import NcclProcess


def job_folders(
    names: Sequence[str], processes: Sequence[NcclProcess], dump_ranks: Mapping[str, int]
) -> dict[str, list[str]]:
    """The files by the folder of their job; all under "" unless the folders are seen to be of several jobs.

    They are, if two folders that share no communicator both have some rank.
    """
    together = {"": list(names)}
    folders = _outermost_folders(names)
    for job in by_communicator(processes):
        shared = {folders[process.source] for process in job if process.source in folders}
        if len(shared) > 1:
            first = min(shared)
            folders = {name: first if folder in shared else folder for name, folder in folders.items()}
    known = (process for process in processes if process.communicators and process.source in folders)
    logged = [(folders[process.source], rank) for process in known for rank in process.ranks]
    dumped = [(folders[name], rank) for name, rank in dump_ranks.items()]
    # NCCL's ranks may be those of a group within each host. A dump's rank is the job's.
    dumps_fit_together = len({folder for folder, _ in dumped}) > 1 and not _clash(dumped)
    if dumps_fit_together or not _clash(logged):
        return together
    return dict(grouped((folder, name) for name, folder in folders.items()))


def _outermost_folders(names: Sequence[str]) -> dict[str, str]:
    """For each file, its folder just below the one that holds them all."""
    parents = {name: name.removeprefix("./").split("/")[:-1] for name in names}
    levels = zip(*parents.values(), strict=False)
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    return {name: "/".join(parts[: depth + 1]) or "." for name, parts in parents.items()}


def _clash(claims: Iterable[tuple[str, int]]) -> bool:
    ranks = [rank for _, rank in set(claims)]
    return len(ranks) > len(set(ranks))
