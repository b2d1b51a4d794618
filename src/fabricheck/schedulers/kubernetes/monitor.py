"""Following a run's Jobs and pods."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from fabricheck.model.codec import Json
from fabricheck.model.errors import CannotTell
from fabricheck.model.findings import Finding, declare
from fabricheck.model.wording import listing
from fabricheck.schedulers.kubernetes.admission import policy_fix
from fabricheck.schedulers.kubernetes.api import marks
from fabricheck.schedulers.kubernetes.api.client import Client
from fabricheck.schedulers.kubernetes.api.kinds import EVENTS, JOBS, PODS
from fabricheck.schedulers.kubernetes.api.transport import ApiError
from fabricheck.schedulers.kubernetes.api.watch import Watch
from fabricheck.schedulers.kubernetes.faults import deadline_passed, pod_fault
from fabricheck.schedulers.kubernetes.pod_state import PodState, lasted_s
from fabricheck.workloads.pods import items

_POD_REFUSED = declare(
    "kubernetes.pod-refused", ["unknown"], "A policy or a quota keeps the Job from creating its pods"
)
_SUSPENDED = declare("kubernetes.suspended", ["unknown"], "A queue or a person took the run's nodes back")

_REFUSAL_PATIENCE_S = 6  # a new namespace gets its service account and quota a moment late


class Monitor:
    def __init__(self, client: Client, test_id: str) -> None:
        self.attached = False
        self._namespace = client.namespace
        self._changed = threading.Event()
        self.host_faults: dict[str, Finding] = {}  # the first cause stands: what follows is its echo
        self._job_uids: set[str] = set()
        self._withdrawn: set[str] = set()
        self._events: Watch | None = None
        ours = marks.selector("run", test_id)
        with ExitStack() as stack:
            watch = partial(Watch, client, changed=self._changed)
            self._pods = stack.enter_context(watch(PODS, ours, keep_deleted=True))
            self._jobs = stack.enter_context(watch(JOBS, ours))
            with suppress(ApiError):  # events only add detail
                self._events = stack.enter_context(watch(EVENTS, fields="type=Warning"))
            self._watches = stack.pop_all()

    def adopt(self, job: Json) -> None:
        """Only its pods count: an earlier run of the same id may still be ending."""
        self._job_uids.add(job["metadata"]["uid"])

    def wait(self, timeout_s: float) -> None:
        self._pods.wait(timeout_s)

    def close(self) -> None:
        self._watches.close()

    def pods(self) -> list[PodState]:
        """The master first; those that were deleted too."""
        present, events = self._pods.objects(), self._events_by_uid()
        gone = self._pods.deleted()
        states = [
            PodState(pod, events[pod["metadata"]["uid"]], gone=name in gone)
            for name, pod in {**present, **gone}.items()
            if any(owner["uid"] in self._job_uids for owner in items(pod, "metadata", "ownerReferences"))
        ]
        # A queue may take back a run that it has admitted. The Job then makes new pods when its turn comes.
        if self.is_suspended and not self.attached:
            self._withdrawn.update(pod.uid for pod in states if pod.deleted)
        kept = (pod for pod in states if pod.uid not in self._withdrawn)
        return sorted(kept, key=lambda pod: (pod.role, pod.name))

    @property
    def is_suspended(self) -> bool:
        return any(job["spec"].get("suspend") for job in self._own_jobs())

    def blame(self, finding: Finding) -> None:
        self.host_faults.setdefault(finding.hosts[0], finding)

    def look_for_faults(self) -> None:
        for pod in self.pods():
            if pod.node and (finding := pod_fault(pod, attached=self.attached)):
                self.blame(finding.on(pod.node))

    def run_faults(self) -> list[Finding]:
        """Those of the Jobs. A Job that ends deletes its pods, which then only echo the cause."""
        pods, events = self.pods(), self._events_by_uid()
        faults: list[Finding] = []
        for job in self._own_jobs():
            own_events = events[job["metadata"]["uid"]]
            faults += job_faults(job, pods, own_events, self._namespace, attached=self.attached)
        return faults

    def _own_jobs(self) -> list[Json]:
        return [job for job in self._jobs.objects().values() if job["metadata"]["uid"] in self._job_uids]

    def _events_by_uid(self) -> dict[str, list[Json]]:
        events: dict[str, list[Json]] = defaultdict(list)
        with suppress(CannotTell):
            for event in self._events.objects().values() if self._events else ():
                events[event["involvedObject"].get("uid")].append(event)
        return events


def job_faults(
    job: Json, pods: Sequence[PodState], events: Sequence[Json], namespace: str, *, attached: bool
) -> Iterator[Finding]:
    name, role = job["metadata"]["name"], job["metadata"]["labels"].get(marks.ROLE)
    nodes = listing(pod.node for pod in pods if pod.role == role and pod.node)
    if any(one.get("reason") == "DeadlineExceeded" for one in items(job, "status", "conditions")):
        yield deadline_passed(nodes or name, f"Job {name} passed its activeDeadlineSeconds")
    if job["spec"].get("suspend") and attached:
        message = f"Job {name} was suspended during the run, as when a queue preempts it"
        yield _SUSPENDED.unknown(nodes or name, message, "Run it again, or give it a higher priority.")
    refusals = [event for event in events if event.get("reason") == "FailedCreate"]
    lacking = sum(pod.role == role for pod in pods) < job["spec"].get("parallelism", 1)
    if lacking and lasted_s(refusals) >= _REFUSAL_PATIENCE_S:
        detail = str(refusals[-1].get("message"))
        fix = policy_fix(detail, namespace)
        yield _POD_REFUSED.unknown(name, f"the cluster refuses its pods: {detail}", fix)
