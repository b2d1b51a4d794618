"""`patrol`: from options to a round on a scheduler, with runs that give way to real work."""

from __future__ import annotations

import re
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from fabricheck.formats.hostlist import compress, expand
from fabricheck.model.errors import InputError, NoFreeNodes
from fabricheck.patrol.options import PatrolOptions
from fabricheck.patrol.round import Outcome, Patrol
from fabricheck.patrol.rules.outcomes import GAVE_WAY
from fabricheck.patrol.rules.turns import FEWEST_PEERS
from fabricheck.report.directory import DEFAULT_PARENT
from fabricheck.report.model import Report
from fabricheck.run.check import PlannedRun
from fabricheck.schedulers.base import Progress, Request
from fabricheck.schedulers.kubernetes.service import TAINT
from fabricheck.schedulers.registry import SCHEDULERS
from fabricheck.schedulers.rounds import AnotherRound, Patrols, Round, Turn
from fabricheck.suites.options import CheckOptions

_USUAL_BATCH = 32
_WINDING_DOWN_S = 300.0
_LOWEST_PRIORITY = "--nice=2147483645"
_KEPT_RUNS = 2000
_OUR_RUN = re.compile(r"[0-9]{8}-[0-9]{6}-patrol-[0-9a-f]{4}")


def patrol(options: CheckOptions, own: PatrolOptions, *, dry_run: bool, progress: Progress) -> Outcome:
    scheduler, options = SCHEDULERS[options.target.on], _giving_way(options)
    if not isinstance(scheduler, Patrols):
        raise InputError("patrol needs --on slurm or --on kubernetes")
    if own.taint and not scheduler.can_taint:
        raise InputError("--taint needs --on kubernetes")
    target = options.target
    size = target.node_count or (len(expand(target.hostlist)) if target.hostlist else 0)
    if 0 < size <= FEWEST_PEERS:
        raise InputError("--nodes must give at least 3 hosts, or a slow one cannot be told from its peer")
    turn = Turn(own.memory, target.timeout + target.start_timeout + _WINDING_DOWN_S, own.taint)
    try:
        with scheduler.round(options, turn) as held:
            this_round, testable = Patrol(held, own, progress), _testable(held, options, progress)
            batch = this_round.choose(testable, size or (len(testable) if target.selection else _USUAL_BATCH))
            if dry_run:
                return Outcome((), f"would test {compress(batch.hosts) or 'no node'}.", batch.hosts)
            return this_round.carry_out(batch, lambda hosts: _quick_check(options, hosts, progress))
    except AnotherRound as error:
        scope = f"would test no node: {error}." if dry_run else "tested 0 nodes."
        return Outcome((GAVE_WAY.skip("round", str(error)),), scope)


def _giving_way(options: CheckOptions) -> CheckOptions:
    """`scrontab` runs the round inside a job of its own, which is not what it should test."""
    slurm, kubernetes = options.slurm, options.kubernetes
    return replace(
        options,
        quick=True,
        slurm=replace(slurm, new_job=True, sbatch_arg=(_LOWEST_PRIORITY, *slurm.sbatch_arg)),
        kubernetes=replace(kubernetes, toleration=(*kubernetes.toleration, TAINT)),
    )


def _testable(held: Round, options: CheckOptions, progress: Progress) -> Sequence[str]:
    target = replace(options.target, nodes=options.target.hostlist or "all")
    try:
        return held.testable(Request(secrets.token_hex(4), secrets.token_hex(24), target, progress))
    except NoFreeNodes as error:
        progress(str(error))
        return ()


def _quick_check(options: CheckOptions, hosts: Sequence[str], progress: Progress) -> Report:
    """`--out` is the folder of all the rounds' runs, so that `report` can draw their trend."""
    folder = Path(options.out or DEFAULT_PARENT)
    name = f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-patrol-{secrets.token_hex(2)}"
    target = replace(options.target, nodes=compress(hosts, keep_order=True))
    report = PlannedRun(replace(options, target=target, out=folder / name), progress=progress).execute()
    if any(finding.id == "run.interrupted" for finding in report.findings):
        raise KeyboardInterrupt
    for old in sorted(run for run in folder.iterdir() if _OUR_RUN.fullmatch(run.name))[:-_KEPT_RUNS]:
        shutil.rmtree(old, ignore_errors=True)
    return report
