"""The lists of safe and bad hosts that a batch script takes from a run."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fabricheck.model.errors import InputError
from fabricheck.model.files import write_atomically
from fabricheck.model.findings import Finding, declare
from fabricheck.model.wording import count, natural
from fabricheck.report.model import Report
from fabricheck.run.options import HostListOptions

_NEED = declare("need.hosts", ["pass", "fail"], "Whether as many hosts are safe as `--need` asks for")


def refuse_lists(options: HostListOptions) -> None:
    """Before the run, so that no allocation is spent on it."""
    files = [path for path in (options.safe_hosts, options.bad_hosts) if path]
    for path in files:
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"cannot write a list of hosts to {path}")
    if len({path.resolve() for path in files}) < len(files):
        raise InputError("--safe-hosts and --bad-hosts name the same file")


def withdraw_safe_list(options: HostListOptions) -> None:
    """A run that ends without a report must not leave an earlier run's list to be trained on."""
    if options.safe_hosts:
        _empty(options.safe_hosts)


def write_lists(report: Report, options: HostListOptions) -> None:
    """An empty list is written too, so that none from an earlier run is taken for this one's.

    A list that cannot be written is an error whatever the verdict, since scripts use it after a failure too.
    """
    bad = sorted((host for host, verdict in report.host_verdicts.items() if not verdict.is_safe), key=natural)
    problems = []
    for path, hosts in ((options.safe_hosts, report.safe_hosts), (options.bad_hosts, bad)):
        if path is None:
            continue
        try:
            write_atomically(path, _lines(hosts))
        except InputError as error:
            problems.append(str(error))
            with suppress(InputError):
                _empty(path)
    if problems:
        raise InputError(f"{'; '.join(problems)}. Do not use that list; the verdict was {report.verdict}.")


def _empty(path: Path) -> None:
    if not path.is_file():
        return
    try:
        write_atomically(path, "")
    except InputError:
        with suppress(OSError):
            os.truncate(path, 0)  # needs no room on the disk
        if path.stat().st_size:
            raise


def with_need(report: Report, need: int | None) -> tuple[Report, tuple[Finding, ...]]:
    """The report with the answer to `--need` first, and the findings that then decide the exit status."""
    if not need:
        return report, report.findings
    answer = judge_need(report, need)
    return replace(report, findings=(answer, *report.findings)), (answer,)


def judge_need(report: Report, need: int) -> Finding:
    safe = count(len(report.safe_hosts), "host is", "hosts are")
    if len(report.safe_hosts) >= need:
        return _NEED.ok(f"--need {need}", f"{safe} safe")
    return _NEED.fail(f"--need {need}", f"only {safe} safe", "Mend the bad hosts, or ask for more spares.")


def _lines(hosts: Iterable[str]) -> str:
    return "".join(f"{host}\n" for host in hosts)
