"""Removing what runs left in a cluster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from fabricheck.model.errors import CannotTell, InputError
from fabricheck.model.findings import Finding, declare
from fabricheck.model.wording import listing
from fabricheck.schedulers.capabilities import Cleans, Leftover, Leftovers
from fabricheck.schedulers.clean_options import CleanOptions
from fabricheck.schedulers.registry import SCHEDULERS

_REMOVED = declare("clean.removed", ["pass"], "What the run had left is gone")
_WOULD_REMOVE = declare("clean.would-remove", ["pass"], "With `--dry-run`: what would be removed")
_RUNNING = declare(
    "clean.running", ["skip"], "The run is still going on, and was neither named nor covered by `--all`"
)
_NOT_FOUND = declare("clean.not-found", ["skip"], "A run that was named has left nothing")
_LEFT = declare("clean.left", ["fail"], "Something could not be removed")


@dataclass(frozen=True)
class Cleaned:
    findings: list[Finding]
    places: list[str]  # where it looked


def clean(options: CleanOptions, run_ids: Sequence[str] = ()) -> Cleaned:
    """A run that is still going on may be a colleague's, so it goes only if it is named, or with all."""
    with _leftovers(options) as searches:
        found = [leftover for search in searches for leftover in search.found]
        known = dict.fromkeys(leftover.run_id for leftover in found)
        findings = [
            _NOT_FOUND.skip(run_id, f"has left nothing (found: {listing(known) or 'no run'})")
            for run_id in run_ids
            if run_id not in known
        ]
        for leftover in found:
            if leftover.run_id in run_ids or not run_ids:
                findings.append(_remove(leftover, bool(run_ids) or options.running_too, options.dry_run))
    return Cleaned(findings, [search.place for search in searches])


def _remove(leftover: Leftover, even_if_active: bool, dry_run: bool) -> Finding:
    run, what = leftover.run_id, leftover.what
    if leftover.active and not even_if_active:
        fix = "To end it, name it or pass --all."
        return _RUNNING.skip(run, f"is still going on: {what}", fix)
    if dry_run:
        return _WOULD_REMOVE.ok(run, f"would remove {what}")
    try:
        leftover.remove()
    except CannotTell as error:
        fix = "Run `fabricheck clean` again once that is mended."
        return _LEFT.fail(run, str(error), fix)
    return _REMOVED.ok(run, f"removed {what}")


@contextmanager
def _leftovers(options: CleanOptions) -> Iterator[list[Leftovers]]:
    cleaners = [
        scheduler
        for name, scheduler in SCHEDULERS.items()
        if isinstance(scheduler, Cleans)
        and (name == options.on if options.on else scheduler.is_configured(options))
    ]
    if options.on is None and not cleaners:
        raise InputError(
            "found neither Slurm's commands nor a kubeconfig; a local run leaves nothing to clean"
        )
    with ExitStack() as connections:
        yield [connections.enter_context(one.leftovers(options, options.all_namespaces)) for one in cleaners]
