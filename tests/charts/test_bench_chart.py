import json

import pytest
import yaml

from fabricheck.cli.main import load_command
from fabricheck.cli.running import check_options
from fabricheck.model.version import VERSION
from tests.schedulers.kubernetes.runs import HANGING, SMALL, leftovers, provide_hanging_torch
from tests.support import ROOT

pytestmark = pytest.mark.cluster

CHART = ROOT / "charts/fabricheck-bench"
IMAGES = {"image": "train:1", "controller": {"image": "fabricheck:1"}}


def options_for(cluster, values):
    """What the command line makes of the controller's arguments."""
    rendered = cluster.helm("template", "rel", CHART, "-f", "-", stdin=json.dumps({**IMAGES, **values}))
    (job,) = [one for one in yaml.safe_load_all(rendered) if one["kind"] == "Job"]
    name, *arguments = job["spec"]["template"]["spec"]["containers"][0]["args"]
    with load_command(name).make_context(name, arguments) as context:
        return check_options(context.params)


def install(cluster, controller_image, **values):
    images = {"image": cluster.torch_image, "controller": {"image": controller_image}}
    values = {**images, "selector": "bed/real", "distributed": {"backend": "gloo"}, **values}
    return cluster.helm("install", "rel", CHART, "-f", "-", stdin=json.dumps(values))


@pytest.fixture
def kubernetes(kubernetes):
    """A release has objects outside its namespace, which a failed test must not leave."""
    yield kubernetes
    kubernetes.helm("uninstall", "rel", "--ignore-not-found")


def controller_end(cluster, job="fabricheck-rel-1"):
    def ended():
        pods = cluster.get("pods", "-l", f"job-name={job}")
        return pods and pods[0]["status"].get("containerStatuses", [{}])[0].get("state", {}).get("terminated")

    return cluster.wait(ended, "the controller", 240)["exitCode"], cluster.kubectl("logs", f"job/{job}")


def uninstall(cluster):
    cluster.helm("uninstall", "rel")
    cluster.wait(lambda: not leftovers(cluster, "rel"), "everything to go")
    assert not cluster.get(
        "serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings", "-l", "test-id=rel"
    )


def test_the_defaults_pin_nothing(kubernetes_bed):
    options = options_for(kubernetes_bed, {})
    own = options.kubernetes
    assert (own.gid_index, own.traffic_class, own.ib, own.rdma_resource) == (None, None, None, ())
    assert (own.test_id, own.owner_job, options.target.env, options.target.gpus) == (
        "rel",
        "fabricheck-rel-1",
        (),
        None,
    )
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == VERSION


def test_values_in_the_form_of_the_pplx_kernels_chart(kubernetes_bed):
    nccl = {
        "debug": "INFO",
        "ibDisable": "0",
        "ibGidIndex": 0,
        "ibTc": "106",
        "socketIfname": "",
        "buffsize": 4194304,
    }
    nodes = [
        {"name": name, "gpus": 4, "rank": rank, "topologyBlock": "b1"} for name, rank in (("x", 1), ("y", 0))
    ]
    values = {
        "testId": 20301231,
        "namespace": "ml",
        "activeDeadlineSeconds": 300,
        "imagePullSecrets": [{"name": "one"}, "two"],
        "sriov": {"enabled": True},
        "resources": {"rdma": "rdma/roce_gdr", "rdmaQuantity": 1, "gpu": "amd.com/gpu", "limits": {"cpu": 8}},
        "distributed": {"backend": "nccl", "masterPort": 29501, "nccl": nccl},
        "benchmark": {"dpSize": 2, "waitForWorker": True, "workerWaitTimeout": 60, "pplxVersion": ""},
        "topology": {
            "nodes": nodes,
            "summary": {"gpusPerNode": 4},
            "rdmaType": "rdma/ib",
            "allSameBlock": True,
        },
        "env": {"NOTE": 'a: "b"\n- c'},
    }
    options = options_for(kubernetes_bed, values)
    target, own = options.target, options.kubernetes
    assert (target.nodes, target.gpus, target.port, target.timeout, options.moe.dp_size) == (
        "y,x",
        4,
        29501,
        300,
        2,
    )
    assert target.variables == {"NCCL_DEBUG": "INFO", "NCCL_BUFFSIZE": "4194304", **values["env"]}
    assert (own.test_id, own.namespace, own.ib, own.gid_index, own.traffic_class) == (
        "20301231",
        "ml",
        True,
        0,
        106,
    )
    assert (own.rdma_resource, own.rdma_count, own.gpu_resource) == (("rdma/roce_gdr",), 1, "amd.com/gpu")
    assert (own.pull_secret, own.network, own.limit) == (("one", "two"), ("multi-nic-compute",), ("cpu=8",))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": "train:1"}, "controller.image"),
        ({"controller": {"image": "fabricheck:1"}}, "set `image`"),
        ({**IMAGES, "benchmark": {"dpsize": 2}}, "dpsize"),
        ({**IMAGES, "testId": "Not_Valid"}, "testId"),
    ],
)
def test_bad_values_are_refused(kubernetes_bed, values, words):
    said = kubernetes_bed.helm("template", "rel", CHART, "-f", "-", stdin=json.dumps(values), check=False)
    assert said.startswith("Error")
    assert words in said


def test_a_release_passes_and_keeps_its_last_runs(kubernetes, controller_image, fabricheck, tmp_path):
    placed = fabricheck(
        "place", "--on=kubernetes", "--nodes=2", "--selector=bed/real", "--format=helm-values"
    )
    topology = yaml.safe_load(placed.stdout)
    notes = install(
        kubernetes,
        controller_image,
        **topology,
        benchmark={"suites": ["collectives", "moe"]},
        extraArgs=SMALL,
    )
    status, log = controller_end(kubernetes)
    assert status == 0, log
    assert "PASS: 2 of 2 hosts are safe" in log
    assert (
        kubernetes.get("job/fabricheck-rel-1")["spec"]["template"]["spec"]["serviceAccountName"]
        == "fabricheck-rel"
    )

    kubernetes.kubectl("delete", "pods", "--all")
    (command,) = [
        line.split()[1:] for line in notes.splitlines() if line.strip().startswith("fabricheck report")
    ]
    fetched = fabricheck(*command, "--out", tmp_path / "run", "--format=json")
    assert json.loads(fetched.stdout)["verdict"] == "pass"
    assert (tmp_path / "run/plan.json").exists()
    assert list((tmp_path / "run/logs/moe").iterdir())

    def stored():
        result = fabricheck(*command, "--all", "--out", tmp_path / next(copies), "--format=json")
        return [run["started"] for run in json.loads(result.stdout)["runs"]]

    copies, values = iter("abc"), {"benchmark": {"suites": []}, "extraArgs": ["--quick"], "keepRuns": 2}
    values["schedule"] = "0 0 29 2 *"
    kubernetes.helm("upgrade", "rel", CHART, "--reuse-values", "-f", "-", stdin=json.dumps(values))
    history = []
    for job in ("monday", "tuesday"):
        kubernetes.kubectl("create", "job", job, "--from=cronjob/fabricheck-rel")
        assert "stored; fetch it" in controller_end(kubernetes, job)[1]
        history.append(stored())
    assert history[0][0] == json.loads(fetched.stdout)["started"]  # it has outlasted the upgrade
    assert (len(history[1]), history[1][0]) == (2, history[0][1])
    uninstall(kubernetes)


def test_a_failure_is_the_controllers_exit_status_and_uninstall_ends_a_run(kubernetes, controller_image):
    provide_hanging_torch(kubernetes)
    install(kubernetes, controller_image, image=kubernetes.busybox_image)
    status, log = controller_end(kubernetes)
    assert (status, "kubernetes.cannot-start" in log) == (1, True), log

    values = json.dumps({"image": kubernetes.torch_image, "podPatch": HANGING})
    kubernetes.helm("upgrade", "rel", CHART, "--reuse-values", "-f", "-", stdin=values)
    kubernetes.wait(
        lambda: "Surveying" in kubernetes.kubectl("logs", "job/fabricheck-rel-2", check=False), "the run"
    )
    made = kubernetes.get("jobs,services,configmaps,secrets", "-l", "app.kubernetes.io/component=run")
    assert [[owner["name"] for owner in one["metadata"]["ownerReferences"]] for one in made] == [
        ["fabricheck-rel-2"]
    ] * 5
    uninstall(kubernetes)
