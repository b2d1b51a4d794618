"""Why a step failed: the ranks that were the cause, apart from those that only waited for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fabricheck.model.findings import Finding, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.steps import RUN_DEADLINE, StepOutcome, TaskEnd
from fabricheck.model.wording import RUN_LOCATE, count, listing
from fabricheck.suites.attribution import are_the_few, if_few, said_once

_CRASHED = declare("rank.crashed", ["fail"], "A rank was killed by a signal, or exited without a word")
_ERROR = declare("rank.error", ["fail"], "A rank raised an error of its own")
_FROZEN = declare(
    "rank.frozen", ["fail"], "A rank's process stopped running: it was suspended, or is stuck in the kernel"
)
_STUCK = declare(
    "rank.stuck",
    ["fail"],
    "A rank never entered the collective in which the others waited, or one host did not finish what the "
    "others did",
)
_HANG = declare(
    "rank.hang", ["fail"], "The ranks wait and no one host is behind, which points to the network"
)
_UNREACHABLE = declare("rank.unreachable", ["fail"], "Ranks lost contact although no process died")

# Ranks that were still moving when time ran out are slow, not stuck.
_HUNG_S = 3.0
_MOST_STUCK_HOSTS = 2


def blame(step: StepOutcome, *, run_failed: bool = False) -> Iterator[Finding]:
    """`run_failed`: a lost host or the scheduler already explains why ranks were killed or cut off."""
    findings: list[Finding] = []
    for ends in grouped((end.group, end) for end in step.ends).values():
        if run_failed:
            findings += _errors(step, ends)
        elif any(end.ending != "done" for end in ends):
            findings += _blame_group(step, ends)
    return said_once(findings, {end.host for end in step.ends if end.ending != "lost"})


def _blame_group(step: StepOutcome, ends: Sequence[TaskEnd]) -> Iterator[Finding]:
    direct = [*_crashes(step, ends), *_errors(step, ends)]
    if direct or step.interrupted or any(end.ending == "lost" for end in ends):
        yield from direct  # a lost host or an interruption is reported once, for the whole run
        return
    stopped = [end for end in ends if end.ending == "stopped"]
    frozen = [end for end in stopped if end.frozen]
    if frozen and (len(frozen) < len(ends) or len(ends) == 1):
        yield from (_frozen(step, end, ends) for end in frozen)
    elif cut_off := [end for end in ends if end.ending == "peer-error"]:
        yield _cut_off(step, cut_off, ends)
    elif len(ends) == 1 and step.idle_s >= _HUNG_S and any(end.ending == "done" for end in step.ends):
        yield _STUCK.fail(
            ends[0].host,
            f"did not finish {_during(step, ends[0])} in {step.duration_s:.0f} s, as other hosts did",
            f"See {ends[0].log}, and look there for a hung GPU driver or file system (`dmesg`).",
        ).on(ends[0].host)
    elif step.idle_s >= _HUNG_S and any(end.checkpoint for end in ends):
        yield _hang(step, stopped, ends)
    else:
        yield RUN_DEADLINE.unknown(
            _name(stopped, ends),
            f"ran out of time after {step.duration_s:.0f} s of {_during(step, stopped[0])}",
            "Raise --timeout, or run fewer suites or sizes.",
        )


def _crashes(step: StepOutcome, ends: Sequence[TaskEnd]) -> Iterator[Finding]:
    crashed = [end for end in ends if end.ending == "crashed"]
    are_few = are_the_few({end.host for end in crashed}, _hosts(ends))
    for end in crashed:
        hint = "SIGKILL usually means that memory ran out: see `dmesg`. " if "SIGKILL" in end.detail else ""
        finding = _CRASHED.fail(
            _name([end], ends),
            f"{end.detail} during {_during(step, end)}",
            f"{hint}Its last output is in {end.log}.",
        )
        yield finding.on(end.host) if are_few else finding


def _errors(step: StepOutcome, ends: Sequence[TaskEnd]) -> Iterator[Finding]:
    failed = [end for end in ends if end.ending == "error"]
    are_few = are_the_few(_hosts(failed), _hosts(ends))
    for detail, alike in grouped((end.detail, end) for end in failed).items():
        finding = _ERROR.fail(
            _name(alike, ends),
            f"failed during {_during(step, alike[0])}: {detail}",
            f"The whole error is in {alike[0].log}.",
        )
        yield finding.on(*_hosts(alike)) if are_few else finding


def _frozen(step: StepOutcome, end: TaskEnd, ends: Sequence[TaskEnd]) -> Finding:
    return _FROZEN.fail(
        _name([end], ends),
        f"stopped running during {_during(step, end)}",
        f"Find what suspended it on {end.host}; `dmesg` shows a hung driver or file system.",
    ).on(end.host)


def _cut_off(step: StepOutcome, cut_off: Sequence[TaskEnd], ends: Sequence[TaskEnd]) -> Finding:
    first = min(cut_off, key=_position)
    return _UNREACHABLE.fail(
        _name(cut_off, ends),
        f"lost contact during {_during(step, first)}, though no process died: {first.detail}",
        f"Check the firewall and NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME. {RUN_LOCATE}",
    )


def _hang(step: StepOutcome, stopped: Sequence[TaskEnd], ends: Sequence[TaskEnd]) -> Finding:
    last = min(map(_position, stopped))
    behind = [end for end in stopped if _position(end) == last]
    stuck = f"no progress for {step.idle_s:.0f} s during {_during(step, behind[0])}"
    # Some ranks run ahead of a dead link in a broadcast, so a crowd that is behind is waiting too.
    if len(behind) < len(ends) and len({end.host for end in behind}) <= _MOST_STUCK_HOSTS:
        finding = _STUCK.fail(
            _name(behind, ends),
            f"made {stuck}, and kept {count(len(ends) - len(behind), 'other rank')} waiting",
            f"See {behind[0].log}, and `dmesg` and `nvidia-smi` on {behind[0].host}.",
        )
        return if_few(finding, _hosts(behind), _hosts(ends))
    return _HANG.fail(
        _name(ends, ends),
        f"made {stuck}, and no one host is behind the others",
        f"No traffic gets through. {RUN_LOCATE} If it is just slow, raise --stall-timeout.",
    )


def _hosts(ends: Sequence[TaskEnd]) -> list[str]:
    return list(dict.fromkeys(end.host for end in ends))


def _position(end: TaskEnd) -> tuple[int, int]:
    return end.checkpoint, end.collectives


def _during(step: StepOutcome, end: TaskEnd) -> str:
    return f"{step.name} ({end.phase})"


def _name(some: Sequence[TaskEnd], ends: Sequence[TaskEnd]) -> str:
    if len(ends) == 1:
        return ends[0].host
    if len(some) == len(ends):
        return f"all {len(ends)} ranks"
    return listing(f"{end.host} rank {end.rank}" for end in some)
