"""What a pod's manifest and events say about it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from fabricheck.model.codec import Json
from fabricheck.schedulers.kubernetes.api import marks
from fabricheck.schedulers.kubernetes.pod import CONTAINER
from fabricheck.workloads.pods import all_containers, dig, items

PULLING = "pulling its image or starting"


@dataclass(frozen=True)
class PodState:
    """A pod as it was last seen, with the warnings that the cluster recorded for it."""

    manifest: Json
    events: Sequence[Json] = ()
    gone: bool = False

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.manifest["metadata"]["uid"])

    @property
    def role(self) -> str:
        return str(dig(self.manifest, "metadata", "labels", marks.ROLE))

    @property
    def test_id(self) -> str:
        return str(dig(self.manifest, "metadata", "labels", marks.TEST_ID))

    @property
    def node(self) -> str | None:
        return self.manifest["spec"].get("nodeName") or None

    @property
    def address(self) -> str:
        return str(dig(self.manifest, "status", "podIP") or "")

    @property
    def is_pending(self) -> bool:
        return not self.node and not self.deleted

    @property
    def is_ready(self) -> bool:
        return "running" in self.agent and bool(self.address)

    @property
    def subject(self) -> str:
        return self.node or self.name

    @property
    def deleted(self) -> bool:
        return self.gone or "deletionTimestamp" in self.manifest["metadata"]

    @property
    def statuses(self) -> list[Json]:
        status = self.manifest.get("status")
        return items(status, "initContainerStatuses") + items(status, "containerStatuses")

    @property
    def agent(self) -> Json:
        """The state of our own container: `waiting`, `running` or `terminated`."""
        return next((one.get("state", {}) for one in self.statuses if one["name"] == CONTAINER), {})

    @property
    def ended(self) -> bool:
        return self.gone or "terminated" in self.agent or dig(self.manifest, "status", "phase") == "Failed"

    @property
    def unschedulable(self) -> str | None:
        condition = self.condition("PodScheduled")
        is_unschedulable = condition.get("reason") == "Unschedulable"
        why = re.split(r"(?<=\.) (?:[\w ]+, )?preemption:", condition.get("message", "no node fits"))[0]
        return why.rstrip(".") if is_unschedulable else None

    def condition(self, kind: str) -> Json:
        return next((one for one in items(self.manifest, "status", "conditions") if one["type"] == kind), {})

    def container(self, name: str) -> Json:
        return next((one for one in all_containers(self.manifest["spec"]) if one["name"] == name), {})

    def is_sidecar(self, status: Json) -> bool:
        return self.container(status["name"]).get("restartPolicy") == "Always"

    def said(self, *reasons: str) -> str:
        """The latest warning with one of these reasons."""
        matching = [event for event in self.events if event.get("reason") in reasons]
        return one_line(max(matching, key=_last_seen).get("message")) if matching else ""

    @property
    def activity(self) -> str:
        """What it is doing or waiting for, in words."""
        if "running" in self.agent:
            return "running"
        if not self.node:
            is_gated = self.manifest["spec"].get("schedulingGates")
            return "held by a scheduling gate" if is_gated else "waiting for a node"
        for status in items(self.manifest, "status", "initContainerStatuses"):
            is_ready_sidecar = status.get("started") and self.is_sidecar(status)
            if "running" in status.get("state", {}) and not is_ready_sidecar:
                return f"waiting for container {status['name']}"
        return PULLING if self.statuses else "waiting for the node's kubelet"


def lasted_s(events: Sequence[Json]) -> float:
    """From the first of the events to the last, by the cluster's own clock."""
    if not events:
        return 0.0
    first = min(_moment(event, "firstTimestamp") for event in events)
    return (max(map(_last_seen, events)) - first).total_seconds()


def _last_seen(event: Json) -> datetime:
    return _moment(event, "lastTimestamp")


def _moment(event: Json, field: str) -> datetime:
    text = event.get(field) or event["metadata"]["creationTimestamp"]
    return datetime.fromisoformat(text[: len("2000-01-01T00:00:00")])


def one_line(message: object) -> str:
    return " ".join(str(message or "").split())
