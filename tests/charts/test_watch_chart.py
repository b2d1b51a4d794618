"""The chart on three kubelets: a slow node goes out and comes back, and no watcher can alter another node."""

import json
import os
import shutil

import pytest
import yaml

from fabricheck.schedulers.kubernetes.api.access import ClusterAccess
from fabricheck.schedulers.kubernetes.api.client import connect
from fabricheck.schedulers.kubernetes.api.transport import ApiError
from fabricheck.schedulers.kubernetes.service import NodeService
from tests.beds.kubernetes import bed_of
from tests.support import ROOT
from tests.watcher.nodes import Node

pytestmark = pytest.mark.cluster

CHART = ROOT / "charts/fabricheck-watch"
NODES = ("node1", "node2", "node3")
WATCHER, PATROL = "fabricheck-rel-watcher", "fabricheck-rel-patrol"


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    with bed_of(len(NODES), tmp_path_factory, "BED_KUBERNETES_3") as bed:
        yield bed


@pytest.fixture(scope="module")
def rails(bed):
    """The adapters that the watchers see are stand-ins, in each node's state folder."""
    for name in NODES:
        shutil.rmtree(bed.var_lib(name) / "fabricheck", ignore_errors=True)  # the bed may be reused
    return {name: Node(bed.var_lib(name) / "fabricheck") for name in NODES}


@pytest.fixture(scope="module")
def cluster(bed, rails):
    with bed.fresh_namespace() as cluster:
        values = {
            "image": cluster.torch_image,
            "controller": {
                "image": cluster.torch_image,
                "env": [{"name": "PYTHONPATH", "value": f"/lent{ROOT}/src"}],  # the checkout may lie in /tmp
            },
            "nodeLabels": {"bed/real": True},
            "watcher": {"interval": 1, "extraArgs": ["--root=/state/root", "--no-tools"]},
            "patrol": {
                "suspend": True,
                "action": "cordon",
                "passes": 1,
                "nodeSelector": {"kubernetes.io/hostname": "node1"},
                "podPatch": {"containers": [{"name": "agent", "env": [{"name": "OWN", "value": "1"}]}]},
                "extraArgs": ["--cpu"],
            },
        }
        try:
            cluster.helm("install", "rel", CHART, "-f", "-", stdin=json.dumps(values))
            cluster.wait(
                lambda: all(health(cluster, node) == ("pass", "True") for node in NODES), "the watchers"
            )
            yield cluster
        finally:
            cluster.helm("uninstall", "rel", "--ignore-not-found")


def health(cluster, name):
    node = cluster.get(f"node/{name}")
    statuses = {condition["type"]: condition["status"] for condition in node["status"]["conditions"]}
    return node["metadata"]["labels"].get("fabricheck/health"), statuses.get("FabricHealthy")


def out(cluster):
    """Each node's cordon and taints."""
    return {
        node["metadata"]["name"]: [t["key"] for t in taints]
        for node in cluster.get("nodes")
        if (taints := node["spec"].get("taints"))
    }


def events(cluster, node):
    found = cluster.get(
        "events", "-n", "default", f"--field-selector=source=fabricheck,involvedObject.name={node}"
    )
    return {event["reason"] for event in found}


def start_round(cluster):
    job = f"round-{os.urandom(3).hex()}"
    cluster.kubectl("create", "job", job, f"--from=cronjob/{PATROL}")
    return job


def log_of(cluster, job):
    def has_ended():
        return any(
            pod["status"]["phase"] in ("Succeeded", "Failed")
            for pod in cluster.get("pods", "-l", f"job-name={job}")
        )

    cluster.wait(has_ended, "the round", 280)
    return cluster.kubectl("logs", f"job/{job}")


def test_a_watcher_can_change_only_its_own_condition_and_label(cluster, tmp_path):
    (pod,) = cluster.get(
        "pods", "-l", "app.kubernetes.io/component=watcher", "--field-selector=spec.nodeName=node1"
    )
    bound = ("--bound-object-kind=Pod", f"--bound-object-name={pod['metadata']['name']}")
    config = json.loads(cluster.kubeconfig_for(WATCHER, tmp_path / "unbound").read_text())
    config["users"][0]["user"] = {"token": cluster.kubectl("create", "token", WATCHER, *bound).strip()}
    (tmp_path / "node1").write_text(json.dumps(config))

    def as_watcher(*arguments, stdin=None, config="node1"):
        return cluster.kubectl(f"--kubeconfig={tmp_path / config}", *arguments, stdin=stdin, check=False)

    def patch(node, change, config="node1"):
        """kubectl would first read the node, which a watcher may not."""
        with connect(ClusterAccess(tmp_path / config)) as client:
            headers = {"Content-Type": "application/strategic-merge-patch+json"}
            try:
                client.transport.send(
                    "PATCH",
                    f"/api/v1/nodes/{node}/status?dryRun=All",
                    content=json.dumps(change),
                    headers=headers,
                )
            except ApiError as error:
                return error.detail
        return "allowed"

    def label(name, value="fail"):
        return {"metadata": {"labels": {name: value}}}

    def condition(kind):
        return {"status": {"conditions": [{"type": kind, "status": "False"}]}}

    for change in (label("fabricheck/health"), condition("FabricHealthy")):
        assert patch("node1", change) == "allowed"
        assert "only of its own node" in patch("node2", change)
        assert "only of its own node" in patch("node1", change, "unbound")
    for change in (
        label("other"),
        label("bed/real", None),
        condition("Ready"),
        {"metadata": {"annotations": {"fabricheck/cordon-reason": "x"}}},
        {"status": {"capacity": {"nvidia.com/gpu": "8"}}},
    ):
        assert "may change only" in patch("node1", change), change
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "x", "namespace": "default"}}
    event["involvedObject"] = {"kind": "Node", "name": "node2"}
    assert "only of its own node" in as_watcher("-n", "default", "create", "-f", "-", stdin=json.dumps(event))
    for verb, resource in (("patch", "nodes"), ("get", "nodes"), ("list", "pods")):
        assert as_watcher("auth", "can-i", verb, resource).startswith("no")


def test_a_round_takes_a_slow_node_out_and_returns_it_once_its_watcher_agrees(
    cluster, rails, fabricheck, tmp_path
):
    with cluster.slow("node3"):
        first, second = start_round(cluster), start_round(cluster)
        logs = sorted((log_of(cluster, job) for job in (first, second)), key=len)
    assert "holds the ConfigMap" in logs[0], logs
    assert "[patrol.confirmed]" in logs[1], logs
    assert out(cluster) == {"node3": ["node.kubernetes.io/unschedulable"]}, logs

    rails["node3"].link("mlx5_1", "DOWN")
    cluster.wait(lambda: health(cluster, "node3") == ("fail", "False"), "the watcher's fail")
    cluster.helm("upgrade", "rel", CHART, "--reuse-values", "--set=patrol.action=taint")
    assert '"out":true' in cluster.get(f"configmap/{PATROL}")["data"]["memory.json"]
    log = log_of(cluster, start_round(cluster))
    assert ("[patrol.watcher-fails]" in log, list(out(cluster))) == (True, ["node3"]), log

    rails["node3"].link("mlx5_1")
    cluster.wait(lambda: health(cluster, "node3") == ("warn", "True"), "the watcher to forgive one drop")
    for _ in range(3):  # a round whose probes were disturbed changes nothing, and the schedule brings another
        log = log_of(cluster, start_round(cluster))
        if "[patrol.undecided]" not in log or not out(cluster):
            break
    assert "node3: is back in service" in log, log
    cluster.wait(lambda: not out(cluster), "the cordon's taint to go")
    assert events(cluster, "node3") >= {"FabricTakenOut", "FabricFault", "FabricWarning", "FabricReturned"}

    where = ("--on=kubernetes", "--kubeconfig", cluster.kubeconfig, "-n", cluster.namespace)
    trend = json.loads(
        fabricheck("report", *where, "rel-patrol", "--all", "--out", tmp_path, "--format=json").stdout
    )
    assert len(trend["runs"]) >= 4


def test_a_taint_leaves_other_taints_alone(bed):
    bed.kubectl("taint", "node", "node2", "theirs=1:PreferNoSchedule")
    with connect(ClusterAccess(bed.kubeconfig)) as client:
        NodeService(client, taints=True).take_out("node2", "fabricheck: slow")
        assert out(bed)["node2"] == ["theirs", "fabricheck/unhealthy"]
        service = NodeService(client)
        assert service.nodes()["node2"] == "fabricheck: slow"
        bed.kubectl("cordon", "node2")
        assert service.nodes()["node2"] == ""  # somebody else's now
        bed.kubectl("uncordon", "node2")
        service.put_back("node2")
    bed.wait(lambda: out(bed)["node2"] == ["theirs"], "only their taint to stay")
    bed.kubectl("taint", "node", "node2", "theirs-")


def test_by_default_a_round_has_no_right_to_change_a_node(bed):
    rendered = list(
        yaml.safe_load_all(bed.helm("template", "rel", CHART, "--set=controller.image=a,image=b"))
    )
    rules = [rule for one in rendered if one["kind"] == "ClusterRole" for rule in one["rules"]]
    assert [rule["resources"] for rule in rules if rule["verbs"] != ["list"]] == [["nodes/status"]]
    names = [(one["kind"], one["metadata"]["name"]) for one in rendered]
    assert len(set(names)) == len(names)
    assert "patrol.action" in bed.helm(
        "template", "rel", CHART, "--set=patrol.action=x", check=False
    ).replace("/", ".")


def test_the_images_are_named_as_in_the_bench_chart(bed):
    values = "--set=controller.image=ours,image=theirs,imagePullSecrets[0].name=one,imagePullSecrets[1]=two"
    rendered = {one["kind"]: one for one in yaml.safe_load_all(bed.helm("template", "rel", CHART, values))}
    watcher = rendered["DaemonSet"]["spec"]["template"]["spec"]
    patrol = rendered["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    assert {one["image"] for one in (*watcher["containers"], *patrol["containers"])} == {"ours"}
    assert {"--image=theirs", "--pull-secret=one"} < set(patrol["containers"][0]["args"])
    assert watcher["imagePullSecrets"] == [{"name": "one"}, {"name": "two"}]
