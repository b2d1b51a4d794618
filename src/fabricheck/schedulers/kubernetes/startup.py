"""Waiting for a run's pods, and knowing when to stop waiting for some of them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fabricheck.formats.hostlist import compress
from fabricheck.model.findings import Finding, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.wording import count, listing
from fabricheck.schedulers.base import Progress, RunFault
from fabricheck.schedulers.kubernetes.api.client import Client
from fabricheck.schedulers.kubernetes.faults import deadline_passed
from fabricheck.schedulers.kubernetes.monitor import Monitor
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.schedulers.kubernetes.planning import Planned
from fabricheck.schedulers.kubernetes.pod import AGENT_VOLUME
from fabricheck.schedulers.kubernetes.pod_state import PULLING, PodState
from fabricheck.schedulers.kubernetes.turns import Turns

_UNSCHEDULABLE = declare(
    "kubernetes.unschedulable", ["unknown"], "The scheduler has found no place for a pod for 8 s"
)
_KUBELET_SILENT = declare(
    "kubernetes.kubelet-silent", ["fail"], "The node's kubelet has not taken up its pod for 60 s"
)

_TICK_S = 0.5
_UNSCHEDULABLE_S = 8.0  # long enough for a pod that is ending to free its node
_SILENT_KUBELET_S = 60.0
_STRAGGLER_S = 60.0  # once most pods have started; or as long again as they took, if that is more
_PULL_SHARE = 1 / 3  # of --start-timeout, for a straggler that alone may have lacked the image
_REPORT_S = 3.0


class Startup:
    """It holds what it finds against the hosts, in the monitor. What concerns the whole run is raised."""

    def __init__(
        self, client: Client, monitor: Monitor, planned: Planned, options: KubernetesOptions, say: Progress
    ) -> None:
        self._monitor, self._plan, self._progress = monitor, planned.plan, say
        self._wait_s, self._queue = planned.wait_s, options.kueue_queue
        self._patience_s = min(self._plan.deadline_s, options.start_timeout)
        self._turns = Turns(client, self._plan.run_id, say)
        self._started = self._reported_at = time.monotonic()
        self._reported = ""
        self._since: dict[tuple[str, str], float] = {}
        self._shortage = ""  # the scheduler's last word on a pod without a node

    def await_first_node(self) -> None:
        """Until the master's pod has its node, or is given up."""
        self._until(lambda pods: self._place(pods, self._plan.hosts[:1]))

    def await_nodes(self) -> None:
        """Where the cluster chooses, for as long as the run may wait. The time to start counts from then."""
        self._until(self._has_its_nodes)
        self._started = time.monotonic()

    def await_pods(self) -> None:
        """Until each pod runs, or its node is given up."""
        self._until(self._have_started)

    def _until(self, done: Callable[[list[PodState]], bool]) -> None:
        while True:
            if faults := self._monitor.run_faults():
                raise RunFault(*faults)
            self._monitor.look_for_faults()
            if done(pods := self._monitor.pods()):
                return
            self._report(pods)
            self._monitor.wait(_TICK_S)
            time.sleep(0.05 + len(pods) / 2000)  # let a burst of changes gather

    def _has_its_nodes(self, pods: Sequence[PodState]) -> bool:
        placed = {pod.node for pod in pods if pod.node}
        is_late = time.monotonic() - self._started > self._wait_s
        is_out_of_pods = len(pods) >= self._plan.nodes and not any(pod.is_pending for pod in pods)
        if len(placed) >= self._plan.nodes:
            return True
        if not is_late and not is_out_of_pods:
            return False
        fix = "Raise --wait, or ask for fewer nodes or for others."
        if is_late:
            message = f"was still {self._summary(pods)} after {self._wait_s:g} s"
        else:
            message, fix = "has no pod left to place, since some have failed", "Run it again with --exclude."
        if not placed or not self._plan.hosts:
            hosts = compress(self._plan.hosts)
            whole = deadline_passed(hosts or "run", f"the run {message}" if hosts else message).but(fix=fix)
            raise RunFault(*self._monitor.host_faults.values(), whole)
        for host in self._empty(pods, self._plan.hosts):
            self._monitor.blame(deadline_passed(host, f"got no pod: the run {message}").but(fix=fix).on(host))
        return True

    def _have_started(self, pods: Sequence[PodState]) -> bool:
        are_placed = self._place(pods, self._plan.hosts)
        coming = [pod for pod in pods if pod.node and not pod.is_ready and not self._is_given_up(pod.node)]
        unplaced = self._empty(pods, self._plan.hosts)
        if 2 * (len(coming) + len(unplaced)) < self._plan.nodes:
            self._since.setdefault(("run", "mostly started"), time.monotonic())
        for pod in coming:
            for finding in self._too_slow(pod):
                self._monitor.blame(finding.on(pod.subject))
        return are_placed and not coming

    def _too_slow(self, pod: PodState) -> Iterator[Finding]:
        now, most_at = time.monotonic(), self._since.get(("run", "mostly started"))
        grace_s = self._patience_s * _PULL_SHARE if pod.activity == PULLING else 0
        if not pod.statuses and self._lasted_s(pod, "bound") > _SILENT_KUBELET_S:
            message = f"its kubelet has not taken up pod {pod.name} in {_SILENT_KUBELET_S:g} s"
            yield _KUBELET_SILENT.fail(
                pod.subject, message, "Check that the node is up and its kubelet runs."
            )
        elif now - self._started > self._patience_s:
            yield _late(pod, f"when the deadline of {self._patience_s:g} s passed")
        elif most_at and now - most_at > max(_STRAGGLER_S, grace_s, most_at - self._started) and pod.statuses:
            yield _late(pod, f"{now - most_at:.0f} s after most others had started")

    def _place(self, pods: Sequence[PodState], hosts: Sequence[str]) -> bool:
        """Whether each of these hosts has a pod, or is given up."""
        if not (empty := self._empty(pods, hosts)):
            return True
        role = "master" if len(hosts) == 1 else "worker"  # a master that was given up is still pending
        waiting = [pod for pod in pods if pod.is_pending and pod.role == role]
        self._shortage = next((pod.unschedulable for pod in waiting if pod.unschedulable), self._shortage)
        stuck = [
            pod for pod in waiting if pod.unschedulable and self._lasted_s(pod, "pending") > _UNSCHEDULABLE_S
        ]
        is_late = time.monotonic() - self._started > self._patience_s
        if stuck and not is_late and self._turns.is_waiting(self._shortage, empty, pods):
            self._since.update({(pod.name, "pending"): time.monotonic() for pod in stuck})
        elif len(stuck) == len(waiting) and len(pods) >= len(hosts):
            # The node of a pod that failed is free again, and may have taken another node's pod as well.
            message = f"no pod can be scheduled on it: {self._shortage or 'its pod was lost'}"
            fix = "Free the node, wait for it with --wait, or ask for less."
            for host in empty:
                self._monitor.blame(_UNSCHEDULABLE.unknown(host, message, fix).on(host))
        elif is_late:
            message = (
                f"the run was still {self._summary(pods)} when the deadline of {self._patience_s:g} s passed"
            )
            raise RunFault(*self._monitor.host_faults.values(), deadline_passed(compress(empty), message))
        return False

    def _is_given_up(self, host: str) -> bool:
        return host in self._monitor.host_faults

    def _empty(self, pods: Sequence[PodState], hosts: Sequence[str]) -> tuple[str, ...]:
        taken = {pod.node for pod in pods}
        return tuple(host for host in hosts if host not in taken and not self._is_given_up(host))

    def _lasted_s(self, pod: PodState, state: str) -> float:
        return time.monotonic() - self._since.setdefault((pod.name, state), time.monotonic())

    def _summary(self, pods: Sequence[PodState]) -> str:
        if self._monitor.is_suspended:
            return (
                f"waiting for queue {self._queue} to admit it" if self._queue else "suspended by the cluster"
            )
        pending = [pod for pod in pods if pod.is_pending]
        if why := next((pod.unschedulable for pod in pending if pod.unschedulable), None):
            return f"waiting for {len(pending)} of {count(self._plan.nodes, 'node')} ({why})"
        groups = grouped((pod.activity, pod.subject) for pod in pods if not self._is_given_up(pod.subject))
        parts = [f"{activity}: {listing(names, 4)}" for activity, names in groups.items()]
        return f"starting {count(self._plan.nodes, 'pod')}" + (f" ({'; '.join(parts)})" if parts else "")

    def _report(self, pods: Sequence[PodState]) -> None:
        is_due = time.monotonic() - self._reported_at > _REPORT_S
        if is_due and (summary := self._summary(pods)) != self._reported:
            self._reported, self._reported_at = summary, time.monotonic()
            self._progress(summary)


def _late(pod: PodState, when: str) -> Finding:
    # The agent's volume always fails at first, since its sources are made after the Jobs.
    events = [event for event in pod.events if f'"{AGENT_VOLUME}"' not in str(event.get("message"))]
    why = replace(pod, events=events).said(*(event.get("reason", "") for event in events))
    return deadline_passed(
        pod.subject, f"pod {pod.name} was still {pod.activity} {when}" + (why and f": {why}")
    )
