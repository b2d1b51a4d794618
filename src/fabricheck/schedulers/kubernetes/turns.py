"""Runs that are planned at the same moment choose the same nodes, and the later one waits."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from fabricheck.model.wording import listing
from fabricheck.schedulers.base import Progress
from fabricheck.schedulers.kubernetes.api import marks
from fabricheck.schedulers.kubernetes.api.client import Client
from fabricheck.schedulers.kubernetes.api.kinds import PODS
from fabricheck.schedulers.kubernetes.api.nodes import NOT_FINISHED
from fabricheck.schedulers.kubernetes.api.transport import ApiError
from fabricheck.schedulers.kubernetes.pod_state import PodState

_CROWDED = re.compile("Insufficient|free ports|anti-affinity|cannot allocate all claims")


class Turns:
    def __init__(self, client: Client, test_id: str, progress: Progress) -> None:
        self._client, self._test_id, self._progress = client, test_id, progress
        self._ahead: list[str] = []

    def is_waiting(self, shortage: str, wanted: Sequence[str], own: Sequence[PodState]) -> bool:
        """`shortage` is why the scheduler places no pod on the `wanted` nodes."""
        before = self._ahead
        self._ahead = self._runs_ahead(set(wanted), own) if _CROWDED.search(shortage) else []
        if self._ahead and self._ahead != before:
            self._progress(f"waiting for run {listing(self._ahead)} to free {listing(wanted)}")
        return bool(self._ahead or before)  # the scheduler takes a moment to notice

    def _runs_ahead(self, wanted: set[str], own: Sequence[PodState]) -> list[str]:
        query = partial(Client.list, kind=PODS, selector=marks.selector("run"), fields=NOT_FINISHED)
        try:
            everyones = query(self._client.within(""))
        except ApiError:
            everyones = query(self._client)
        uids = {pod.uid for pod in own}
        others = [pod for pod in map(PodState, everyones) if pod.uid not in uids]
        holders = {pod.test_id for pod in others if pod.node in wanted}
        # If each holds a node that the other waits for, one of them has to give up.
        waiting = {pod.test_id for pod in others if not pod.node} if any(pod.node for pod in own) else set()
        return sorted(run for run in holders if run not in waiting or run > self._test_id)
