"""Each failure is named with its cause and node, and leaves nothing. They all start together."""

import json
import signal
from contextlib import closing

import pytest

from tests.schedulers.kubernetes.runs import HANGING, Run, Tunnel, leftovers, provide_hanging_torch

pytestmark = pytest.mark.cluster

# Far below the default deadlines, so a run that ends sooner did not just wait them out.
PROMPT_S = 150
NOWHERE = {"matchExpressions": [{"key": "no-such-label", "operator": "Exists"}]}


def sidecar(image):
    return {
        "name": "daemon",
        "image": image,
        "restartPolicy": "Always",
        "command": ["sh", "-c", "echo no device; trap exit TERM; sleep 300 & wait"],
        "startupProbe": {
            "exec": {"command": ["cat", "/run/health-check"]},
            "periodSeconds": 1,
            "failureThreshold": 2,
        },
    }


@pytest.fixture(scope="module")
def runs(kubernetes_bed, tmp_path_factory):
    folder, busybox = tmp_path_factory.mktemp("runs"), kubernetes_bed.busybox_image
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [NOWHERE]}}
    }
    cases = {
        "image": (["--image=bed.invalid/absent:1"], None),
        "no-python": ([f"--image={busybox}", "--nodes=node1"], None),
        "homeless": ([], {"affinity": affinity}),
        "oom": (["--limit=memory=100Mi", "--nodes=node2"], None),
        "sidecar": (["--nodes=node1"], {"initContainers": [sidecar(busybox)]}),
        "late": (
            ["--timeout=5", "--nodes=node2"],
            {"initContainers": [{"name": "slow", "image": busybox, "command": ["sleep", "300"]}]},
        ),
        "queued": (["--kueue-queue=never", "--timeout=2", "--nodes=node1"], None),
        "deleted": (["--nodes=node2"], HANGING),
        "expired": ([], HANGING),
        "interrupted": ([], HANGING),
        "cut": ([f"--kubeconfig={folder}/tunnel"], HANGING),
        "killed": (["--ttl=1"], HANGING),
    }
    with kubernetes_bed.fresh_namespace() as cluster, closing(Tunnel(cluster, folder / "tunnel")) as tunnel:
        provide_hanging_torch(cluster)
        started = {
            name: Run(cluster, folder, name, *arguments, patch=patch)
            for name, (arguments, patch) in cases.items()
        }
        try:
            started["killed"].wait_until_under_way().process.kill()
            started["interrupted"].wait_until_under_way().process.send_signal(signal.SIGINT)
            started["cut"].wait_until_under_way()
            tunnel.cut()
            started["deleted"].wait_until_under_way()
            cluster.kubectl("delete", "pod", "-l", "test-id=deleted", "--wait=false")
            started["expired"].wait_until_under_way()
            cluster.kubectl(
                "patch", "job/fabricheck-worker-expired", "-p", '{"spec": {"activeDeadlineSeconds": 1}}'
            )
            yield started
        finally:
            for run in started.values():
                run.process.kill()
                run.process.wait()


@pytest.mark.parametrize(
    ("name", "status", "finding", "node", "words"),
    [
        ("image", 1, "kubernetes.image-pull", "node[1-2]", "bed.invalid/absent:1"),
        ("no-python", 1, "kubernetes.cannot-start", "node1", "python3"),
        ("homeless", 3, "kubernetes.unschedulable", "node[1-2]", "affinity"),
        ("oom", 1, "kubernetes.oom-killed", "node2", "100Mi"),
        ("sidecar", 1, "kubernetes.sidecar-failed", "node1", "/run/health-check"),
        ("late", 3, "kubernetes.deadline", "node2", "deadline of 5 s"),
        ("queued", 3, "kubernetes.deadline", "node1", "waiting for queue never"),
        ("deleted", 1, "kubernetes.pod-deleted", "node2", "master pod"),
        ("expired", 3, "kubernetes.deadline", "node2", "activeDeadlineSeconds"),
        ("cut", 3, "kubernetes.exec", "node1", "was cut"),
        ("interrupted", 3, "run.interrupted", "run", "interrupted"),
    ],
)
def test_the_cause_alone_is_named_and_nothing_is_left(runs, name, status, finding, node, words):
    run = runs[name]
    assert list(run.problems()) == [(finding, node)]
    assert words in run.problems()[finding, node]
    assert run.status == status
    assert run.report["duration_s"] < PROMPT_S
    assert not leftovers(run.cluster, name)


def test_a_failed_pod_leaves_its_status_and_logs_in_the_run_directory(runs):
    assert runs["sidecar"].status
    folder = runs["sidecar"].directory / "logs/kubernetes/node1"
    assert "no device" in "".join(path.read_text() for path in folder.glob("daemon*.log"))
    assert json.loads((folder / "pod.json").read_text())["status"]["phase"] == "Pending"


def test_the_ttl_clears_up_after_a_controller_that_was_killed(runs):
    cluster = runs["killed"].cluster
    cluster.wait(lambda: not leftovers(cluster, "killed"), "the TTL", 150)
