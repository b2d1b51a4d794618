"""States that the bed cannot show, or that must not raise an alarm."""

import pytest

from fabricheck.model.findings import Finding
from fabricheck.schedulers.kubernetes.aftermath import reconcile
from fabricheck.schedulers.kubernetes.faults import pod_fault
from fabricheck.schedulers.kubernetes.pod_state import PodState

CREATING = {"waiting": {"reason": "ContainerCreating"}}


def pod(state=CREATING, *, sidecar=None, events=(), **status):
    spec = {
        "nodeName": "gpu7",
        "containers": [{"name": "agent", "image": "train:1"}],
        "initContainers": [{"name": "daemon", "restartPolicy": "Always"}],
    }
    status["containerStatuses"] = [{"name": "agent", "state": state}]
    status["initContainerStatuses"] = [{"name": "daemon", **sidecar}] if sidecar else []
    return PodState(
        {"metadata": {"name": "p", "labels": {"role": "worker"}}, "spec": spec, "status": status}, events
    )


def event(reason, message, lasted_s=0):
    times = {"firstTimestamp": "2030-01-01T00:00:00Z", "lastTimestamp": f"2030-01-01T00:00:{lasted_s:02}Z"}
    return {"reason": reason, "message": message, **times}


def restarted_at(second):
    return {"restartCount": 1, "state": {"running": {"startedAt": f"2030-01-01T00:00:{second}Z"}}}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


@pytest.mark.parametrize(
    ("state", "kind", "words"),
    [
        (
            pod(waiting("ImagePullBackOff"), events=[event("Failed", "Failed to pull: 401")]),
            "image-pull",
            "401",
        ),
        (pod(waiting("CreateContainerConfigError", "secret x not found")), "cannot-start", "secret x"),
        (pod({"terminated": {"exitCode": 0, "reason": "OOMKilled"}}), "oom-killed", "no limit"),
        (pod({"terminated": {"exitCode": 139}}), "container-failed", "139"),
        (
            pod(phase="Failed", reason="UnexpectedAdmissionError", message="no healthy GPU"),
            "pod-evicted",
            "healthy",
        ),
        (
            pod(
                conditions=[{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]
            ),
            "pod-evicted",
            "Preemption",
        ),
        (pod(phase="Failed", reason="DeadlineExceeded"), "deadline", "activeDeadlineSeconds"),
        (pod(events=[event("FailedCreatePodSandBox", "no network net1", 40)]), "pod-setup", "net1"),
        (
            pod(sidecar={"restartCount": 1, "state": {"terminated": {"exitCode": 7}}}),
            "sidecar-failed",
            "status 7",
        ),
    ],
)
def test_faults_name_the_cause_and_the_node(state, kind, words):
    finding = pod_fault(state, attached=False)
    assert (finding.id, finding.subject) == (f"kubernetes.{kind}", "gpu7")
    assert words in finding.message


@pytest.mark.parametrize(
    "state",
    [
        pod(),
        pod(waiting("ErrImagePull", "pull QPS exceeded")),
        pod(events=[event("FailedMount", "secret not found", 2)]),
        pod({"running": {}}, events=[event("FailedCreatePodSandBox", "no address yet", 50)]),
        pod(sidecar=restarted_at("00")),
        pod({"terminated": {"exitCode": 0}}, sidecar={"state": {"terminated": {"exitCode": 137}}}),
    ],
)
def test_what_passes_by_itself_is_no_fault(state):
    assert pod_fault(state, attached=False) is None


def test_a_sidecars_probe_is_named_even_before_its_event_comes():
    state = pod(sidecar={"restartCount": 1, "state": {"terminated": {"exitCode": 143}}})
    state.container("daemon")["startupProbe"] = {"exec": {"command": ["cat", "/run/health"]}}
    assert "startup probe `cat /run/health`" in pod_fault(state, attached=False).message


def test_a_sidecar_counts_only_if_it_restarted_under_the_agent():
    agent = {"running": {"startedAt": "2030-01-01T00:00:30Z"}}
    assert pod_fault(pod(agent, sidecar=restarted_at("20")), attached=True) is None
    assert "during the run" in pod_fault(pod(agent, sidecar=restarted_at("40")), attached=True).message


def test_causes_replace_bare_losses():
    def finding(id, subject):
        return Finding.fail(id, subject=subject, message="", fix="")

    deleted = finding("kubernetes.pod-deleted", "a").on("a")
    faults = [finding("run.host-lost", host).on(host) for host in "ab"]
    assert reconcile(faults, [deleted], "ab") == [deleted, faults[1]]
    assert reconcile([], [deleted], "ab") == []
    assert reconcile([finding("run.deadline", "run")], [], "ab") == [finding("run.deadline", "a, b")]
    expired = finding("kubernetes.deadline", "a, b")
    assert reconcile([*faults, deleted, expired], [expired, deleted], "ab") == [expired]
