"""Why a job waits, and why it ended. Pure."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fabricheck.model.findings import Finding, declare
from fabricheck.schedulers.slurm.api.jobs import Job
from fabricheck.schedulers.slurm.api.nodes import Node

_CANNOT_START = declare(
    "slurm.cannot-start",
    ["fail"],
    "The job was pending for a reason that no wait cures, or a node that it needs went out of service",
)
_NODE_FAILED = declare("slurm.node-failed", ["fail"], "Slurm took a node from the running job")
_UNREACHABLE = declare(
    "slurm.node-unreachable", ["fail"], "Slurm gave the job a node on which it then could not start a task"
)
_OUT_OF_MEMORY = declare("slurm.out-of-memory", ["fail"], "The job ran out of memory")
_TIME_LIMIT = declare("slurm.time-limit", ["unknown"], "Slurm ended the job at its time limit")
_JOB_CANCELLED = declare("slurm.cancelled", ["unknown"], "The job was cancelled from outside, or preempted")
_STEP_CANCELLED = declare(
    "slurm.step-cancelled", ["fail"], "The leading node's step was cancelled from outside. It is not drained"
)
_JOB_FAILED = declare(
    "slurm.job-failed", ["fail"], "The job or its step ended for another reason; the message quotes its log"
)

_PENDING = {
    "Resources": "it is next, and waits for nodes to become free",
    "Priority": "other jobs are ahead of it",
    "ReqNodeNotAvail": "a node that it needs is reserved, down or in use",
    "Reservation": "its reservation has not begun or is full",
    "BeginTime": "its start time has not come",
    "Dependency": "it waits for another job",
    "JobHeldUser": "it is held; scontrol release lets it go",
    "Licenses": "it waits for a licence",
}
# No waiting cures these. InvalidAccount is not one: without accounting, it may show for a while on any job.
_HOPELESS = {
    "Partition(Down|Inactive)": "Choose another --partition, or have this one brought up.",
    "PartitionTimeLimit|.*WallDurationPerJob.*": "Ask for less with --time.",
    "PartitionNodeLimit|PartitionConfig|BadConstraints": "Change --nodes, --constraint or --partition.",
    "MaxMemPerLimit|.*MaxMem(ory)?Per(Job|Node)": "Ask for less with --mem.",
    "(QOS|Assoc)Max.*Per(Job|Node)(Limit)?|QOSMin.*": "Fit the job to that limit, or choose another --qos.",
    "InvalidQOS|(QOS|Account)NotAllowed": "Choose another --account, --qos or --partition.",
    "DependencyNeverSatisfied|ReservationDeleted": "Run it again without that condition.",
    "JobHeldAdmin|launch_failed_requeued_held|user_env_retrieval.*": "Ask the administrator why it is held.",
}
ABORTED = "Job step aborted"
_LAUNCH_FAILED = re.compile(r"^srun: error: Task launch for \S+ failed on node (\S+): (.*)", re.MULTILINE)
_JOB_IS_OVER = re.compile(r"credential revoked|already completing or completed")
_OOM_KILL = re.compile(r"Detected [0-9]+ oom.kill event|: tasks? [-,0-9]+: Out Of Memory")
_CANCELLED = re.compile(r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT \S+(?: DUE [tT][oO] ([A-Z ]+))?")
_BY_HAND = re.compile(r"\*\*\* STEP (\S+) ON \S+ CANCELLED AT \S+ (?:DUE to SIGNAL \w+ )?\*\*\*")
_STATE_OF_CAUSE = {"TIME LIMIT": "TIMEOUT", "NODE FAILURE": "NODE_FAIL", "PREEMPTION": "PREEMPTED"}


def why_pending(job: Job) -> str:
    reason = job.reason.replace("_", " ") or "Slurm has not looked at it yet"
    kind = job.reason.partition(",")[0]  # details may follow
    meaning = f": {_PENDING[kind]}" if kind in _PENDING else ""
    estimate = f"; Slurm expects it to start at {job.start_time}" if job.start_time else ""
    return f"{reason}{meaning}{estimate}"


def never_starts(job: Job, shortage: str = "") -> Finding | None:
    """`shortage` says that nodes have gone out of service since the job was planned."""
    subject = f"job {job.id}"
    if shortage:
        fix = "Choose other nodes, or resume them with scontrol."
        return _CANNOT_START.fail(subject, f"can never start: {shortage}", fix)
    for reasons, fix in _HOPELESS.items():
        if re.fullmatch(reasons, job.reason):
            return _CANNOT_START.fail(subject, f"can never start: Slurm holds it for {job.reason}", fix)
    return None


def unreachable(host: str, reason: str) -> Finding:
    message = f"is in service for Slurm, but srun could not start a task there: {reason}"
    fix = "Check that it is up, that its slurmd runs, and that its prolog ends within a minute."
    return _UNREACHABLE.fail(host, message, fix).on(host)


def launch_failures(errors: str) -> list[Finding]:
    """Sound nodes too refuse a task of a job that has just ended, so that counts against none."""
    reasons = dict(_LAUNCH_FAILED.findall(errors))
    return [unreachable(host, reason) for host, reason in reasons.items() if not _JOB_IS_OVER.search(reason)]


def timed_out(errors: str) -> set[str]:
    """The nodes that did not confirm a launch in time: slurmd hangs, or still runs the job's prolog."""
    return {host for host, reason in _LAUNCH_FAILED.findall(errors) if "Socket timed out" in reason}


def cancelled_step(leader: str, errors: str) -> list[Finding]:
    """srun itself cancels a step that it could not start everywhere."""
    if not (step := _BY_HAND.search(errors)) or _LAUNCH_FAILED.search(errors):
        return []
    message = f"left the run when step {step[1]} was cancelled from outside"
    return [_STEP_CANCELLED.fail(leader, message, "Find out who cancelled it, and run again.").on(leader)]


def failed_nodes(job: Job, given: Sequence[Node]) -> list[Finding]:
    """Of the nodes that the job was given, those that Slurm has since given up."""
    fix = "Look at the node's console and its slurmd log."
    # A batch job whose script cannot be launched just ends, before its node is set down.
    suspects = [job.batch_host] if job.state != "RUNNING" else []
    if job.state == "NODE_FAIL":
        suspects = [node.name for node in given]
    return [
        _NODE_FAILED.fail(node.name, f"failed under job {job.id}: {node.describe()}", fix).on(node.name)
        for node in given
        if "DOWN" in node.states or (node.name in suspects and "NOT_RESPONDING" in node.states)
    ]


def out_of_memory(job: Job, errors: str) -> list[Finding]:
    if job.state != "OUT_OF_MEMORY" and not _OOM_KILL.search(errors):
        return []
    fix = "Ask for more with --mem, or run smaller sizes."
    return [_OUT_OF_MEMORY.fail(f"job {job.id}", "ran out of memory", fix)]


def early_end(job: Job, errors: str) -> Finding | None:
    """What the scheduler did to the whole job. Its log tells sooner than the state, which waits for nodes."""
    state, subject = job.state, f"job {job.id}"
    if job.reason == "TimeLimit":
        state = "TIMEOUT"
    elif not job.ended:
        state = "CANCELLED" if state == "COMPLETING" else state  # we have not ended it yet
        for cause in _CANCELLED.findall(errors):
            state = _STATE_OF_CAUSE.get(cause.strip(), state)
    if state in ("TIMEOUT", "DEADLINE"):
        message = f"was ended by Slurm at its time limit of {job.time_limit}"
        fix = "Ask for more with --time, or run fewer suites."
        return _TIME_LIMIT.unknown(subject, message, fix)
    if state in ("CANCELLED", "PREEMPTED"):
        how = "preempted by another job" if state == "PREEMPTED" else "cancelled from outside the run"
        fix = "Run it again; a --reservation or another --qos protects it from preemption."
        return _JOB_CANCELLED.unknown(subject, f"was {how}", fix)
    return out_of_memory(job, "")[0] if state == "OUT_OF_MEMORY" else None


def job_failure(job: Job, errors: str) -> Finding:
    """For a job that ended for no reason that is understood better."""
    said = [" ".join(line.split()) for line in errors.split("\n") if line.strip()]
    telling = [line for line in said if "Exited with exit code" not in line] or said
    reason = f" ({job.reason})" if job.reason else ""
    log = f"; its log ends: {' | '.join(telling[-3:])[:600]}" if said else ""
    return _JOB_FAILED.fail(
        f"job {job.id}",
        f"ended as {job.state}{reason} with exit code {job.exit_code or 'unknown'}{log}",
        "Read logs/slurm.err in the run directory.",
    )
