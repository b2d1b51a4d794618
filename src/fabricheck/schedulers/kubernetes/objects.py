"""The Kubernetes objects of one run."""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

from fabricheck.agent.bundle import agent_zip
from fabricheck.formats.yaml_text import to_yaml
from fabricheck.model.codec import Json
from fabricheck.model.errors import InputError
from fabricheck.model.redaction import REDACTED, Redactor
from fabricheck.model.units import format_size
from fabricheck.schedulers.base import Request
from fabricheck.schedulers.kubernetes import pod
from fabricheck.schedulers.kubernetes.api import marks
from fabricheck.schedulers.kubernetes.claims import Claim
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.schedulers.kubernetes.seats import Seats
from fabricheck.workloads.pods import QUEUE_LABEL, REQUIRED, ensure, keep_apart

# The controller's deadline comes first, since it keeps the results. The cluster's is for when it has died.
_DEADLINE_MARGIN_S = 60
_FIRST_MINOR_WITH_LIMIT_PER_INDEX = 29


@dataclass(frozen=True)
class RunObjects:
    jobs: tuple[Json, ...]  # the master's first
    shared: tuple[Json, ...]  # the ConfigMap, the Secret, the Service and what makes claims

    def as_yaml(self) -> str:
        """For people: no secret, and not the agent's bytes."""
        shown = Redactor().json([*self.shared, *self.jobs])
        for manifest in shown:
            if "stringData" in manifest:
                manifest["stringData"] = dict.fromkeys(manifest["stringData"], REDACTED)
            if "binaryData" in manifest:
                manifest["binaryData"] = dict.fromkeys(manifest["binaryData"], "")
        left_out = f"The Secret's values and {pod.AGENT_KEY} ({format_size(len(agent_zip()))}) are left out."
        return f"# {left_out}\n---\n{to_yaml(*shown)}"


def shared_name(test_id: str) -> str:
    return f"fabricheck-agent-{test_id}"


def job_name(role: str, test_id: str) -> str:
    return f"fabricheck-{role}-{test_id}"


@dataclass(frozen=True)
class Blueprint:
    test_id: str
    namespace: str
    request: Request
    options: KubernetesOptions
    owners: list[Json]
    minor_version: int
    wait_s: float

    def build(self, template: Json, seats: Sequence[Seats], claims: Sequence[Claim]) -> RunObjects:
        sources = [
            self._object(claim.kind.api_version, claim.kind.name, claim.template, spec=claim.source["spec"])
            for claim in claims
        ]
        service = [self._service()] if seats[0].role == "master" else []
        jobs = tuple(self._job(template, own) for own in seats)
        return RunObjects(jobs, (self._config_map(), self._secret(), *service, *sources))

    def _object(
        self, api_version: str, kind: str, name: str, role: str | None = None, **fields: object
    ) -> Json:
        metadata: Json = {"name": name, "namespace": self.namespace, "labels": self._labels(role)}
        if self.owners:
            metadata["ownerReferences"] = self.owners
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    def _labels(self, role: str | None) -> dict[str, str]:
        return marks.labels("run", self.test_id) | ({marks.ROLE: role} if role else {})

    def _config_map(self) -> Json:
        agent = {pod.AGENT_KEY: base64.b64encode(agent_zip()).decode()}
        return self._object("v1", "ConfigMap", shared_name(self.test_id), immutable=True, binaryData=agent)

    def _secret(self) -> Json:
        variables = self.request.target.variables
        values = {name: value for name, value in variables.items() if pod.is_secret(name, value)}
        values[pod.TOKEN_KEY] = self.request.token
        return self._object("v1", "Secret", shared_name(self.test_id), immutable=True, stringData=values)

    def _service(self) -> Json:
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": self._labels("master"),
            "ports": [{"name": "rendezvous", "port": self.request.target.port or pod.DEFAULT_PORT}],
        }
        return self._object("v1", "Service", job_name("master", self.test_id), "master", spec=spec)

    def _job(self, template: Json, seats: Seats) -> Json:
        role = seats.role
        deadline_s = math.ceil(self.wait_s + self.request.target.timeout) + _DEADLINE_MARGIN_S
        spec: Json = {
            "activeDeadlineSeconds": deadline_s,
            "ttlSecondsAfterFinished": math.ceil(self.options.ttl),
        }
        if role == "worker":
            spec |= {"completionMode": "Indexed", "completions": seats.pods, "parallelism": seats.pods}
        # Under a limit for the whole Job, one lost worker gets the others deleted, which hides the cause.
        is_per_index = role == "worker" and self.minor_version >= _FIRST_MINOR_WITH_LIMIT_PER_INDEX
        spec["backoffLimitPerIndex" if is_per_index else "backoffLimit"] = 0

        spec["template"] = template = deepcopy(template)
        ensure(ensure(template, "metadata", {}), "labels", {}).update(self._labels(role))
        arguments = ["--peer", "--name-from", pod.NODE_VARIABLE, "--lifetime", str(deadline_s)]
        pod.agent_of(template)["args"] = arguments
        self._confine(template["spec"], seats.requirements)

        job = self._object("batch/v1", "Job", job_name(role, self.test_id), role, spec=spec)
        if self.options.kueue_queue:
            job["metadata"]["labels"][QUEUE_LABEL] = self.options.kueue_queue
            spec["suspend"] = True  # until Kueue admits it
        return job

    def _confine(self, spec: Json, requirements: Sequence[Json]) -> None:
        try:
            required = ensure(ensure(ensure(spec, "affinity", {}), "nodeAffinity", {}), REQUIRED, {})
            for term in ensure(required, "nodeSelectorTerms", [{}]):
                ensure(term, "matchExpressions", []).extend(requirements)
            keep_apart(spec, self._labels(None))
        except (TypeError, AttributeError) as error:
            raise InputError("--pod-patch: `affinity` does not have the shape of a pod's affinity") from error


def owner_reference(job: Json) -> Json:
    """Not as its controller: Kueue would take a controlled Job for a part of another workload."""
    metadata = job["metadata"]
    return {"apiVersion": "batch/v1", "kind": "Job", "name": metadata["name"], "uid": metadata["uid"]}
