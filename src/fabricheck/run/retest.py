"""The command that returns a mended host: the run that blamed it, again, on it and two healthy hosts."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from fabricheck.formats.hostlist import compress
from fabricheck.report.model import Report

_PEERS = 2  # one is no standard: each of its pairs is as slow as the host at the other end
# These choose the hosts, or say what becomes of the result. All others decide what is tested, and how.
_SWITCHES_TO_DROP = {"--drain", "--put-back", "--dry-run", "--strict"}
_VALUES_TO_DROP = {
    "--on",
    "--nodes",
    "--exclude",
    "--need",
    "--safe-hosts",
    "--bad-hosts",
    "--max-drain",
    "--out",
    "--format",
    "--test-id",
}


def how_to_retest(report: Report, host: str, on: str, healthy: Sequence[str]) -> str:
    """What follows "run". Without the run's `--python`, `--image` or `--cpu`, a sound host would not pass."""
    peers = healthy[:_PEERS]
    has_peers = len(peers) == _PEERS
    nodes = compress([host, *peers]) if has_peers else f"{host},A,B"
    words = ["fabricheck", "check", *_test_options(report, on), "--on", on, "--nodes", nodes, "--put-back"]
    return f"`{shlex.join(words)}`" + ("" if has_peers else ", where A and B are healthy hosts")


def only_probed(report: Report) -> bool:
    """A quick check or a `locate`, whose nodes may have no PyTorch."""
    return report.evidence.quick or report.command == "locate"


def _test_options(report: Report, on: str) -> list[str]:
    evidence = report.evidence
    options = list(_kept(_arguments(evidence.command_line))) if evidence.plan.runner == on else []
    if evidence.cpu_requested and "--cpu" not in options:
        options.insert(0, "--cpu")
    if only_probed(report) and "--quick" not in options:
        options.insert(0, "--quick")
    return options


def _arguments(command_line: str) -> list[str]:
    """Empty unless `check` takes them all."""
    try:
        words = shlex.split(command_line)
    except ValueError:
        return []
    return words[2:] if words[1:2] in (["check"], ["locate"]) else []


def _kept(arguments: Sequence[str]) -> Iterator[str]:
    words = iter(arguments)
    for word in words:
        if word in _VALUES_TO_DROP:
            next(words, None)
        elif word not in _SWITCHES_TO_DROP and word.partition("=")[0] not in _VALUES_TO_DROP:
            yield word
