"""Removing a run's objects, and finding those that earlier runs left."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from fabricheck.model.codec import Json
from fabricheck.model.errors import CannotTell, InputError
from fabricheck.model.wording import listing
from fabricheck.schedulers.capabilities import Leftover, Leftovers
from fabricheck.schedulers.kubernetes.api import marks
from fabricheck.schedulers.kubernetes.api.client import Client
from fabricheck.schedulers.kubernetes.api.kinds import (
    CONFIG_MAPS,
    JOBS,
    NAMESPACES,
    PODS,
    SECRETS,
    SERVICES,
    Kind,
)
from fabricheck.schedulers.kubernetes.api.nodes import has_condition
from fabricheck.schedulers.kubernetes.api.transport import ApiError
from fabricheck.schedulers.kubernetes.objects import shared_name
from fabricheck.schedulers.kubernetes.pod_state import PodState

_FORCE_AFTER_S = 10.0
_GIVE_UP_S = 60.0


def remove(
    client: Client, test_id: str, objects: Sequence[tuple[Kind, str]], lost: Collection[str] = ()
) -> None:
    """Returns once the pods are gone too, so that their GPUs are free for whatever comes next."""
    failures = []
    for kind, name in objects:
        try:
            client.delete(kind, name)
        except ApiError as error:
            if error.status in (0, 401):
                raise
            failures.append(f"cannot delete {kind.name} {name}: {error.detail}")
    if failures:
        raise CannotTell("; ".join(failures))
    _see_pods_off(client, test_id, lost)


def _see_pods_off(client: Client, test_id: str, lost: Collection[str]) -> None:
    """Patience runs from the last pod that went, since a large run goes slowly."""
    fewest, started = 0, time.monotonic()
    while pods := list(map(PodState, client.list(PODS, marks.selector("run", test_id)))):
        if not fewest or len(pods) < fewest:
            fewest, started = len(pods), time.monotonic()
        if time.monotonic() - started > _GIVE_UP_S:
            left = listing(f"{pod.name} on {pod.node}" for pod in pods)
            raise CannotTell(f"pods are still terminating, so their nodes may be down or stuck: {left}")
        # A dead kubelet never confirms. A pod that may still hold its GPUs is not hidden, though,
        # unless the run has already reported its node as lost.
        is_overdue = time.monotonic() - started > _FORCE_AFTER_S
        for pod in pods:
            may_run = any("running" in status.get("state", {}) for status in pod.statuses)
            if is_overdue and (pod.node in lost or not may_run):
                with suppress(ApiError):
                    client.delete(PODS, pod.name, grace_s=0)
        time.sleep(0.3 + len(pods) / 200)  # a long list is asked for less often


def find_leftovers(client: Client) -> Leftovers:
    """One for each run in the client's namespace, or in all of them. Stored results belong to their owner."""
    runs: dict[tuple[str, str], list[tuple[Kind, Json]]] = {}
    for kind in (JOBS, SERVICES, CONFIG_MAPS, SECRETS, PODS):
        for item in _list(client, kind):
            if test_id := item["metadata"]["labels"].get(marks.TEST_ID):
                runs.setdefault((item["metadata"]["namespace"], test_id), []).append((kind, item))
    place = f"namespace {client.namespace}" if client.namespace else "every namespace"
    place += f" of cluster {client.cluster_name}" if client.cluster_name else ""
    if client.namespace and not runs and _lacks_namespace(client):
        raise InputError(f"there is no {place}; give --namespace, or --all-namespaces to look in every one")
    leftovers = [
        _leftover(client.within(namespace), test_id, found)
        for (namespace, test_id), found in sorted(runs.items())
    ]
    return Leftovers(place, leftovers)


def _lacks_namespace(client: Client) -> bool:
    """Its lists are merely empty then. Not every user may ask."""
    try:
        return client.get(NAMESPACES, client.namespace) is None
    except ApiError as error:
        if error.status != 403:
            raise
        return False


def _list(client: Client, kind: Kind) -> list[Json]:
    try:
        return client.list(kind, marks.selector("run"), metadata_only=kind is not JOBS)
    except ApiError as error:
        if kind is SECRETS and error.status == 403:
            return []  # it is removed by name
        raise


def _leftover(client: Client, test_id: str, found: list[tuple[Kind, Json]]) -> Leftover:
    named = [(kind, item["metadata"]["name"]) for kind, item in found]
    jobs = [item for kind, item in found if kind is JOBS]
    what = listing((f"{kind.name.lower()}/{name}" for kind, name in named), 3)
    objects = list(dict.fromkeys([*named, (SECRETS, shared_name(test_id))]))
    return Leftover(
        test_id,
        f"{what} in namespace {client.namespace}",
        active=any(not has_condition(job, "Complete", "Failed") for job in jobs),
        remove=partial(remove, client, test_id, objects),
    )
