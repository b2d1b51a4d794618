"""Once a run has ended: what really ended it, and what the cluster knows of its pods."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fabricheck.model.files import write_atomically
from fabricheck.model.findings import Finding
from fabricheck.model.redaction import Redactor
from fabricheck.model.steps import RUN_DEADLINE
from fabricheck.model.wording import listing
from fabricheck.schedulers.kubernetes.api.client import Client, concurrently
from fabricheck.schedulers.kubernetes.faults import POD_DELETED
from fabricheck.schedulers.kubernetes.pod_state import PodState
from fabricheck.schedulers.roster import is_bare
from fabricheck.schedulers.task_log import file_name

_LOGS_S = 30.0


def reconcile(faults: Sequence[Finding], causes: Sequence[Finding], hosts: Sequence[str]) -> list[Finding]:
    """The session's `faults`, with the `causes` that the cluster gives in place of a bare loss of a host."""
    # A host that stayed to the end may have lost its pod to a short TTL.
    lost = {host for fault in faults for host in fault.hosts}
    causes = [one for one in causes if one.id != POD_DELETED.id or not lost.isdisjoint(one.hosts)]
    explained = {host for cause in causes for host in cause.hosts}
    if any(not cause.hosts for cause in causes):  # the end of a Job, which took all its pods along
        faults = [fault for fault in faults if not is_bare(fault) and fault.id != POD_DELETED.id]
        causes = [cause for cause in causes if not cause.hosts]
    kept = [fault for fault in faults if not (is_bare(fault) and explained.intersection(fault.hosts))]
    said = {(cause.id, cause.subject) for cause in causes}
    kept = [fault for fault in kept if (fault.id, fault.subject) not in said]
    where = listing(hosts) or "run"
    named = (replace(one, subject=where) if one.id == RUN_DEADLINE.id else one for one in kept)
    return [*causes, *named]


def save_pods(client: Client, pods: Sequence[PodState], folder: Path, redactor: Redactor) -> None:
    """Each pod's status, warnings and containers' output. Ranks' logs came over the channel."""
    give_up = time.monotonic() + _LOGS_S

    def save(pod: PodState) -> None:
        own = folder / file_name(pod.subject)
        own.mkdir(parents=True, exist_ok=True)
        warnings = [f"{event.get('reason')}: {event.get('message')}" for event in pod.events]
        status = pod.manifest.get("status")
        record = {"pod": pod.name, "node": pod.node, "status": status, "warnings": warnings}
        write_atomically(own / "pod.json", json.dumps(redactor.json(record), indent=2) + "\n")
        for name, (container, previous) in _logs_of(pod).items():
            if time.monotonic() < give_up and (text := client.logs(pod.name, container, previous=previous)):
                write_atomically(own / name, redactor.text(text))

    concurrently(save, pods)


def _logs_of(pod: PodState) -> dict[str, tuple[str, bool]]:
    statuses = () if pod.gone else pod.statuses
    restarted = [status["name"] for status in statuses if status.get("restartCount")]
    current = {f"{status['name']}.log": (status["name"], False) for status in statuses}
    return current | {f"{name}.previous.log": (name, True) for name in restarted}
