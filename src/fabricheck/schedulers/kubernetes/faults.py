"""Pure rules: from the status of a run's pods to the reason why a node cannot take part."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fabricheck.model.codec import Json
from fabricheck.model.findings import Finding, declare
from fabricheck.schedulers.kubernetes.pod import CONTAINER
from fabricheck.schedulers.kubernetes.pod_state import PodState, lasted_s, one_line
from fabricheck.workloads.pods import dig, items

_IMAGE_PULL = declare(
    "kubernetes.image-pull",
    ["fail"],
    "The node cannot pull an image. Rate limits and cut connections are waited out",
)
_CANNOT_START = declare(
    "kubernetes.cannot-start",
    ["fail"],
    "A container cannot start: no Python in the image, a missing Secret, a runtime error",
)
_DEADLINE = declare(
    "kubernetes.deadline",
    ["unknown"],
    "A pod got no node or had not started in time, or a pod or Job passed its `activeDeadlineSeconds`",
)
_POD_SETUP = declare(
    "kubernetes.pod-setup",
    ["fail"],
    "A pod's volumes or network have failed to come up for 30 s, or its claimed devices for 3 minutes",
)
_SIDECAR_FAILED = declare(
    "kubernetes.sidecar-failed",
    ["fail"],
    "A sidecar failed its startup probe, keeps crashing, or was restarted during the run",
)
_CONTAINER_FAILED = declare("kubernetes.container-failed", ["fail"], "A container exited with an error")
_OOM_KILLED = declare("kubernetes.oom-killed", ["fail"], "A process in the pod was killed for lack of memory")
_POD_EVICTED = declare(
    "kubernetes.pod-evicted", ["fail"], "The pod was evicted or preempted, or the kubelet turned it away"
)
POD_DELETED = declare("kubernetes.pod-deleted", ["fail"], "The pod was deleted during the run")

_PULL_ERRORS = (
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
)
# Many nodes that pull at once meet these, and the kubelet's next try usually works.
_PASSING_PULL = re.compile(
    r"QPS exceeded|toomanyrequests|Too Many Requests|reset by peer|unexpected EOF|context canceled"
)
_START_ERRORS = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_ENDED_AT_START = ("StartError", "ContainerCannotRun")
_SETUP_FIXES = {
    "FailedMount": "Make sure that the volumes of --pod-patch or --gpudirect exist for this node.",
    "FailedAttachVolume": "Make sure that the volumes of --pod-patch can be attached to this node.",
    "FailedPrepareDynamicResources": "Check the DRA driver on this node.",
    "FailedCreatePodSandBox": "Check the node's network plugins, and the networks that the pod asks for.",
}
_SETUP_PATIENCE_S = 30
_CLAIM_PATIENCE_S = 180  # a ComputeDomain fails its pods until the node's IMEX daemon is up


def pod_fault(pod: PodState, *, attached: bool) -> Finding | None:
    """The most telling one. Once the controller is `attached`, a sidecar may no longer restart."""
    rules = (_out_of_memory(pod), _taken_away(pod), _image(pod), _containers(pod, attached), _setup(pod))
    return next((finding for rule in rules for finding in rule), None)


def _out_of_memory(pod: PodState) -> Iterator[Finding]:
    for status in pod.statuses:
        if "OOMKilled" in (dig(status, state, "terminated", "reason") for state in ("state", "lastState")):
            limit = dig(pod.container(status["name"]), "resources", "limits", "memory")
            yield _OOM_KILLED.fail(
                pod.subject,
                f"container {status['name']} of pod {pod.name} ran out of memory (OOMKilled) "
                + (f"at its limit of {limit}" if limit else "although it has no limit"),
                "Raise --limit memory=..., which also counts /dev/shm, or run smaller sizes.",
            )


def _taken_away(pod: PodState) -> Iterator[Finding]:
    status, disruption = pod.manifest.get("status", {}), pod.condition("DisruptionTarget")
    if status.get("reason") == "DeadlineExceeded":
        yield deadline_passed(pod.subject, f"pod {pod.name} passed its activeDeadlineSeconds")
    elif disruption.get("status") == "True" or (status.get("phase") == "Failed" and status.get("reason")):
        source = status if status.get("reason") else disruption
        yield _POD_EVICTED.fail(
            pod.subject,
            f"pod {pod.name} was evicted or turned away ({source.get('reason')}): "
            f"{one_line(source.get('message'))}",
            f"Look at `kubectl describe node {pod.node}`, and run again once the node is settled.",
        )
    elif pod.deleted:
        yield POD_DELETED.fail(
            pod.subject,
            f"{pod.role} pod {pod.name} was deleted during the run",
            "Find out who deleted it (a person, an autoscaler, a queue), and run again.",
        )


def _image(pod: PodState) -> Iterator[Finding]:
    for status in pod.statuses:
        waiting = dig(status, "state", "waiting") or {}
        if waiting.get("reason") not in _PULL_ERRORS:
            continue
        # Before Kubernetes 1.32 only an event keeps the cause once the kubelet backs off.
        messages = [one_line(event.get("message")) for event in pod.events]
        causes = [message for message in messages if message.startswith("Failed to pull")]
        cause = causes[-1] if causes else one_line(waiting.get("message"))
        if not _PASSING_PULL.search(cause):
            image = pod.container(status["name"]).get("image")
            yield _IMAGE_PULL.fail(
                pod.subject,
                f"cannot pull {image} ({waiting['reason']}): {cause}",
                f"Check the image's name and tag ({image}), the way to its registry, and --pull-secret.",
            )


def _containers(pod: PodState, attached: bool) -> Iterator[Finding]:
    for status in pod.statuses:
        name, waiting = status["name"], dig(status, "state", "waiting") or {}
        ended = dig(status, "state", "terminated") or {}
        if waiting.get("reason") in _START_ERRORS or ended.get("reason") in _ENDED_AT_START:
            yield _cannot_start(pod, name, one_line((waiting or ended).get("message")))
        elif pod.is_sidecar(status):
            yield from _sidecar(pod, status, attached)
        elif code := ended.get("exitCode"):
            last_words = one_line(ended.get("message"))[-600:]
            yield _CONTAINER_FAILED.fail(
                pod.subject,
                f"container {name} of pod {pod.name} exited with status {code}"
                + (f": {last_words}" if last_words else ""),
                "Its log is in the run directory, under logs/kubernetes.",
            )


def _cannot_start(pod: PodState, container: str, cause: str) -> Finding:
    if container == CONTAINER and (missing := re.search(r"exec: (.*(?:not found|no such file).*)", cause)):
        fix = "Use an image with python3 and PyTorch, or give its Python with --python."
        return _CANNOT_START.fail(pod.subject, f"pod {pod.name} cannot start: {missing[1]}", fix)
    fix = "Check --pod-patch, and the node's container runtime and device plugins."
    return _CANNOT_START.fail(
        pod.subject, f"container {container} of pod {pod.name} cannot start: {cause}", fix
    )


def _sidecar(pod: PodState, status: Json, attached: bool) -> Iterator[Finding]:
    """The kubelet restarts a sidecar for ever, and the pod stays Pending."""
    if pod.ended or not status.get("restartCount"):
        return
    running_since = dig(status, "state", "running", "startedAt") or ""
    if attached:
        has_recovered = running_since <= (dig(pod.agent, "running", "startedAt") or "")
    else:
        has_recovered = status.get("started") or "startupProbe" not in pod.container(status["name"])
    if running_since and has_recovered:
        return
    last = dig(status, "state", "terminated") or dig(status, "lastState", "terminated") or {}
    cause = f"it exited with status {last.get('exitCode')}"
    if not attached and (probe := items(pod.container(status["name"]), "startupProbe", "exec", "command")):
        cause += f" before its startup probe `{one_line(' '.join(probe))}` passed"
    cause = pod.said("Unhealthy") or cause  # a busy kubelet's events come late
    yield _SIDECAR_FAILED.fail(
        pod.subject,
        f"sidecar {status['name']} of pod {pod.name} "
        f"{'was restarted during the run' if attached else 'never started up'}: {cause}",
        "Its log is in the run directory, under logs/kubernetes. If it is slow, lengthen its probe.",
    )


def _setup(pod: PodState) -> Iterator[Finding]:
    """The kubelet tries these again for ever too. They are faults once they have lasted."""
    if any(set(status.get("state", {})) - {"waiting"} for status in pod.statuses):
        return
    for reason, fix in _SETUP_FIXES.items():
        patience_s = _CLAIM_PATIENCE_S if reason == "FailedPrepareDynamicResources" else _SETUP_PATIENCE_S
        if lasted_s([event for event in pod.events if event.get("reason") == reason]) >= patience_s:
            message = f"pod {pod.name} cannot be set up ({reason}): {pod.said(reason)}"
            yield _POD_SETUP.fail(pod.subject, message, fix)


def deadline_passed(subject: str, message: str) -> Finding:
    fix = "If it is only slow, raise --timeout, and --start-timeout for a large image."
    return _DEADLINE.unknown(subject, message, fix)
