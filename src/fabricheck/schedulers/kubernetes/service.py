"""Kubernetes nodes in and out of service, by a cordon or by our taint."""

from __future__ import annotations

from fabricheck.model.codec import Json
from fabricheck.model.errors import CannotTell
from fabricheck.schedulers.kubernetes.api.client import Client
from fabricheck.schedulers.kubernetes.api.kinds import NODES
from fabricheck.schedulers.kubernetes.api.nodes import REASON_ANNOTATION, cordon_reason
from fabricheck.workloads.pods import dig, items

TAINT = "fabricheck/unhealthy"


class NodeService:
    name = "Kubernetes"

    def __init__(self, client: Client, *, taints: bool = False) -> None:
        self.verb = "tainted" if taints else "cordoned"
        self._client, self._taints = client, taints
        self._tainted: set[str] = set()

    def cluster(self) -> str:
        return self._client.cluster_name

    def nodes(self) -> dict[str, str | None]:
        nodes = {node["metadata"]["name"]: node for node in self._client.list(NODES)}
        self._tainted = {name for name, node in nodes.items() if _is_tainted(node)}
        return {name: _why_out(node) for name, node in nodes.items()}

    def take_out(self, host: str, reason: str) -> None:
        if self._taints:
            self._set_taint(host, reason)
        else:
            self._set_cordon(host, reason)

    def put_back(self, host: str) -> None:
        if host in self._tainted:
            self._set_taint(host, None)
        else:
            self._set_cordon(host, None)

    def _set_cordon(self, host: str, reason: str | None) -> None:
        annotations, spec = {REASON_ANNOTATION: reason}, {"unschedulable": True if reason else None}
        self._client.patch(NODES, host, {"metadata": {"annotations": annotations}, "spec": spec})

    def _set_taint(self, host: str, reason: str | None) -> None:
        """A patch replaces all taints, so it holds only for the version that was read."""

        def patch_for(node: Json) -> Json:
            taints = [taint for taint in items(node, "spec", "taints") if taint["key"] != TAINT]
            taints += [{"key": TAINT, "effect": "NoSchedule"}] if reason else []
            version = node["metadata"]["resourceVersion"]
            metadata = {"resourceVersion": version, "annotations": {REASON_ANNOTATION: reason}}
            return {"metadata": metadata, "spec": {"taints": taints}}

        if not (node := self._client.get(NODES, host)):
            raise CannotTell(f"the node {host} is gone")
        self._client.patch(NODES, host, patch_for(node), revise=patch_for)


def _is_tainted(node: Json) -> bool:
    return any(taint["key"] == TAINT for taint in items(node, "spec", "taints"))


def _why_out(node: Json) -> str | None:
    return cordon_reason(node) if dig(node, "spec", "unschedulable") or _is_tainted(node) else None
