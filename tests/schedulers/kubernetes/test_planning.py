"""Planning against a scripted API server, for the platforms and hardware that the bed lacks."""

import json

import pytest
import yaml

from fabricheck.model.errors import CannotTell, InputError
from fabricheck.schedulers.base import Request
from fabricheck.schedulers.kubernetes.api.kinds import CLAIMS, DEVICE_CLASSES, SLICES
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.schedulers.kubernetes.runner import create
from fabricheck.schedulers.target import Target
from tests.schedulers.kubernetes import dra
from tests.schedulers.kubernetes.api.stand_in import api_server

GPU, TOKEN = "nvidia.com/gpu", "the-runs-own-token"
UNSCHEDULABLE = "node.kubernetes.io/unschedulable"
EQUIPPED = {GPU: 8, "rdma/ib": 8}


def node(name, offered=EQUIPPED, labels=None, ready="True", **spec):
    status = {
        "allocatable": {"cpu": "96", "memory": "1000Gi", **offered},
        "conditions": [{"type": "Ready", "status": ready}],
    }
    return {"metadata": {"name": name, "labels": labels or {}}, "spec": spec, "status": status}


def training_on(name):
    spec = {"nodeName": name, "containers": [{"resources": {"limits": {GPU: "1"}}}]}
    return {"metadata": {"name": "train", "namespace": "ml"}, "spec": spec}


@pytest.fixture
def plan(tmp_path):
    def make(cluster=None, *, busy=(), version="v1.34.0", patch=None, options=None, **target):
        """`refusal` is the answer to a pod, or a function of its spec. `devices` are DRA's objects."""
        refusal, devices = target.pop("refusal", None), target.pop("devices", ())
        nodes, require_rdma = cluster or [node("a"), node("b")], target.pop("require_rdma", False)
        lists = {"/api/v1/nodes": nodes, "/api/v1/pods": [*map(training_on, busy)]}
        served = sorted({one["apiVersion"] for one in devices})
        for kind in (DEVICE_CLASSES, SLICES, CLAIMS) if served else ():
            lists[f"/apis/{served[-1]}/{kind.plural}"] = [one for one in devices if one["kind"] == kind.name]

        def answer(asked):
            if asked.path in lists:
                return 200, {"metadata": {}, "items": lists[asked.path]}
            if asked.path == "/apis/resource.k8s.io":
                return 200, {"versions": [{"groupVersion": one} for one in served[-1:]]}
            assert asked.method == "GET" or "dryRun" in asked.query or "review" in asked.path
            is_tried = refusal and asked.path.endswith("/pods")
            if is_tried and (message := refusal(asked.body["spec"]) if callable(refusal) else refusal):
                return 403, {"message": message}
            return 200, {"gitVersion": version, "status": {"allowed": True}}

        (tmp_path / "patch").write_text(json.dumps(patch or {}))
        with api_server(tmp_path, answer) as path:
            request = Request(
                "id1", TOKEN, Target(on="kubernetes", image="train:1", **target), print, require_rdma
            )
            return create(
                request, KubernetesOptions(path, pod_patch=tmp_path / "patch", **options or {})
            ).plan()

    return make


def objects(plan):
    return {f"{one['kind']}/{one['metadata']['name']}": one for one in yaml.safe_load_all(plan.submission)}


def template(plan, role="master"):
    return objects(plan)[f"Job/fabricheck-{role}-id1"]["spec"]["template"]


def test_the_objects_of_a_run(plan):
    made = plan([node(name) for name in "abc"], nodes=3, timeout=100)
    assert made.cluster == "test"
    found = objects(made)
    service, workers = (
        found["Service/fabricheck-master-id1"]["spec"],
        found["Job/fabricheck-worker-id1"]["spec"],
    )
    assert (service["clusterIP"], service["ports"][0]["port"]) == ("None", 29500)
    assert (workers["completionMode"], workers["completions"], workers["activeDeadlineSeconds"]) == (
        "Indexed",
        2,
        160,
    )
    assert {one["metadata"]["labels"]["test-id"] for one in found.values()} == {"id1"}
    assert workers["template"]["metadata"]["labels"]["role"] == "worker"
    (agent,) = workers["template"]["spec"]["containers"]
    assert agent["resources"]["limits"] == {GPU: "8", "rdma/ib": "8"}
    assert agent["securityContext"] == {"capabilities": {"add": ["IPC_LOCK"]}}
    assert not [one for one in agent["env"] if one["name"].startswith("NCCL")]
    assert (made.hosts, made.gpus_per_node, made.facts["roles"]) == (
        ("a", "b", "c"),
        8,
        "master a; worker b, c",
    )
    assert (made.facts["GPUs"][:2], made.facts["RDMA"]) == ("24", "InfiniBand (rdma/ib=8)")


def test_settings_reach_the_pod_and_secrets_stay_out_of_the_plan(plan):
    options = {
        "ib": True,
        "gid_index": 0,
        "traffic_class": 106,
        "pull_secret": ("reg",),
        "network": ("a", "b"),
    }
    made = plan(
        options=options, env=("HF_TOKEN=abc", "PROXY=http://me:hunter22@proxy.invalid", "RAW=$(HOME)")
    )
    pod = template(made)
    env = {one["name"]: one.get("value", "by reference") for one in pod["spec"]["containers"][0]["env"]}
    assert env.items() >= {"NCCL_IB_DISABLE": "0", "NCCL_IB_GID_INDEX": "0", "NCCL_IB_TC": "106"}.items()
    assert (env["HF_TOKEN"], env["PROXY"], env["RAW"]) == ("by reference", "by reference", "$$(HOME)")
    assert pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "a,b"
    assert pod["spec"]["imagePullSecrets"] == [{"name": "reg"}]
    assert not [secret for secret in (TOKEN, "abc", "hunter22") if secret in repr(made)]


def test_free_nodes_of_one_torset_are_chosen(plan):
    torsets = {"a": "00", "b": "00", "c": "01", "d": "01", "e": "01", "f": "02"}
    cluster = [node(name, labels={"ib/torset": f"torset-{number}"}) for name, number in torsets.items()]
    made = plan([node("cpu", {}), *cluster], busy=["a", "d"])
    assert (made.hosts, made.facts["same block"]) == (("c", "e"), "yes (torset-01)")
    named = plan(cluster, nodes="f,a")
    assert (named.hosts, named.facts["same block"]) == (("f", "a"), "no (torset-02, torset-00)")


def test_every_reason_why_nodes_do_not_fit_is_given(plan):
    cluster = [
        *map(node, ("free", "busy")),
        node("down", ready="Unknown"),
        node("closed", unschedulable=True),
        node("kept", taints=[{"key": "team", "value": "x", "effect": "NoSchedule"}]),
        node("short", {**EQUIPPED, GPU: 7}),
        node("plain1", {GPU: 8}),
        node("plain2", {GPU: 8}),
    ]
    with pytest.raises(CannotTell) as error:
        plan(cluster, busy=["busy"])
    for words in (
        "1 of 8",
        "in use (busy)",
        "ml/train",
        "not Ready (down)",
        "cordoned (closed)",
        "tainted team (kept)",
        *("--wait TIME", "--toleration KEY", "--gpus N", "--rdma-resource"),
    ):
        assert words in str(error.value)
    assert f"only 7 of 8 {GPU} (short)" in str(error.value)
    assert "no rdma/ib (plain1, plain2)" in str(error.value)
    assert plan(cluster, busy=["busy"], options={"toleration": ("team=x",)}).hosts == ("free", "kept")


def test_a_named_node_that_lost_a_gpu_is_not_passed_over(plan):
    cluster = [node("a", {**EQUIPPED, GPU: 7}), node("b"), node("c", {**EQUIPPED, GPU: 7})]
    assert plan(cluster, nodes="a,b").unavailable == {"a": f"only 7 of 8 {GPU}"}
    assert plan(cluster, nodes="a,b", gpus=4).gpus_per_node == 4


def affinity(plan, role="worker"):
    required = template(plan, role)["spec"]["affinity"]["nodeAffinity"]
    (term,) = required["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return [(one["key"], one["operator"], *one.get("values", ())) for one in term["matchExpressions"]]


def tolerated(plan):
    return {one["key"] for one in template(plan, "worker")["spec"]["tolerations"]}


def cordoned(name, reason):
    made = node(name, unschedulable=True, taints=[{"key": UNSCHEDULABLE, "effect": "NoSchedule"}])
    made["metadata"]["annotations"] = {"fabricheck/cordon-reason": reason}
    return made


MIXED = [
    *map(node, ("a", "b", "busy")),
    node("cpu", {}),
    node("down", ready="Unknown"),
    node("emptied", {GPU: 0}),
    cordoned("ours", "fabricheck: slow"),
    cordoned("theirs", "new fan"),
]


def test_all_accounts_for_every_gpu_node_and_retests_those_that_we_cordoned(plan):
    made = plan(MIXED, busy=["busy"], nodes="all", exclude="b,typo")
    assert (made.hosts, made.nodes, made.facts["still cordoned"]) == (("a", "ours"), 2, "ours")
    assert made.unavailable == {
        "busy": f"{GPU} in use by ml/train",
        "down": "not Ready",
        "emptied": f"no {GPU}",
        "theirs": "cordoned",
    }
    assert UNSCHEDULABLE in tolerated(made)
    assert "--exclude names typo" in made.facts["warning"]
    assert plan(MIXED, nodes="ours,theirs,a").hosts == ("ours", "a")


def test_our_old_reason_does_not_make_an_operators_cordon_ours(plan):
    reason = {"f:metadata": {"f:annotations": {"f:fabricheck/cordon-reason": {}}}}
    cordon = {"f:spec": {"f:unschedulable": {}}}
    ours, again = cordoned("ours", "fabricheck: slow"), cordoned("again", "fabricheck: slow")
    ours["metadata"]["managedFields"] = [{"fieldsV1": reason | cordon}]
    again["metadata"]["managedFields"] = [{"fieldsV1": reason}, {"fieldsV1": cordon}]
    assert plan([ours, again], nodes="all").unavailable == {"again": "cordoned"}


def test_idle_and_a_number_take_only_what_is_in_service(plan):
    for made in (plan(MIXED, busy=["busy"], nodes="idle", gpus=4), plan(MIXED, exclude="busy")):
        assert (made.hosts, made.unavailable) == (("a", "b"), {})
        assert UNSCHEDULABLE not in tolerated(made)
    with pytest.raises(CannotTell, match="0 of 2 nodes can take its pod"):
        plan(MIXED, nodes="down,theirs")


@pytest.mark.parametrize(
    "how",
    [
        {"options": {"kueue_queue": "ml"}},
        {"options": {"wait": 1800}},
        {"patch": {"schedulerName": "volcano"}},
    ],
)
def test_a_run_that_waits_is_one_job_and_leaves_the_choice_open(plan, how):
    made = plan(busy=["a", "b"], nodes=3, **how)
    (job,) = [one for one in objects(made).values() if one["kind"] == "Job"]
    assert (made.hosts, job["spec"]["parallelism"], job["spec"]["activeDeadlineSeconds"]) == ((), 3, 3660)
    queue = how.get("options", {}).get("kueue_queue")
    assert job["metadata"]["labels"].get("kueue.x-k8s.io/queue-name") == queue
    assert job["spec"].get("suspend", False) == bool(queue)
    assert affinity(made) == [("kubernetes.io/os", "NotIn", "windows")]


def test_a_pool_at_zero(plan):
    options = {"wait": 600, "selector": "pool in (a3, a4),!spot, zone!=c,gpu,size>2"}
    with pytest.raises(InputError, match="--gpus"):
        plan([node("system", {})], options=options)
    made = plan([node("system", {})], options=options, gpus=8, exclude="old7")
    assert template(made, "worker")["spec"]["containers"][0]["resources"]["limits"] == {GPU: "8"}
    assert "ask for no adapter" in made.facts["warning"]
    uncounted = plan([node("system", {})], options=options | {"rdma_resource": ("rdma/ib",)}, gpus=8)
    assert "--rdma-count" in uncounted.facts["warning"]
    assert affinity(made) == [
        ("pool", "In", "a3", "a4"),
        ("spot", "DoesNotExist"),
        ("zone", "NotIn", "c"),
        ("gpu", "Exists"),
        ("size", "Gt", "2"),
        ("kubernetes.io/hostname", "NotIn", "old7"),
    ]
    named = plan(busy=["a"], nodes="a,new", options={"wait": 600})
    assert (named.hosts, affinity(named)) == (("a", "new"), [("kubernetes.io/hostname", "In", "a", "new")])


def test_adapters_under_known_and_unknown_names(plan):
    def facts(offered, **more):
        return plan([node(name, {GPU: 8, **offered}) for name in "ab"], **more).facts

    assert "nvidia.com/mlnxnics=8" in facts({"nvidia.com/mlnxnics": 8})["RDMA"]
    assert "example.com/fastnet" in facts({"example.com/fastnet": 8})["warning"]
    assert "warning" not in facts({"example.com/fastnet": 8}, options={"rdma_resource": ("none",)}) | facts(
        {}
    )
    assert "--require-rdma" in facts({}, require_rdma=True)["warning"]
    assert "example.com/gpu-net" in facts({"example.com/gpu-net": 8})["warning"]
    assert "example.com/fastnet" in facts({"example.com/fastnet": 8, "rdma/storage": 1})["note"]
    assert "rail0=1" in facts({f"nvidia.com/rail{n}": 8 for n in range(8)})["RDMA"]
    functions = {"nvidia.com/sriov-rdma-vf": 16}
    assert "--network" in facts(functions)["warning"]
    assert "warning" not in facts(functions, options={"network": ("sriov",)})


def test_gpus_that_are_sliced_or_renamed(plan):
    sliced = {"nvidia.com/gpu.replicas": "4", "nvidia.com/gpu.count": "8"}
    assert plan([node(name, {GPU: 32}, sliced) for name in "ab"]).gpus_per_node == 8
    with pytest.raises(InputError, match=r"They do offer nvidia\.com/a100"):
        plan([node(name, {"nvidia.com/a100": 8}) for name in "ab"])


def test_a_queue_learns_from_nodes_whose_taint_it_will_tolerate(plan):
    taints = [{"key": "cloud.google.com/gke-queued", "effect": "NoSchedule"}]
    cluster = [node("a", labels={"cloud.google.com/gke-nodepool": "a3"}, taints=taints)]
    assert plan(cluster, options={"kueue_queue": "ml"}).facts["platform"].startswith("GKE")


def requests(plan, name):
    return objects(plan)[f"ResourceClaimTemplate/fabricheck-{name}-id1"]["spec"]["spec"]["devices"][
        "requests"
    ]


def test_devices_are_claimed_and_a_claimed_node_is_busy(plan):
    result = {"driver": dra.GPU_DRIVER, "pool": "a", "device": "gpu-1"}
    held = {
        "metadata": {"name": "train", "namespace": "ml"},
        "status": {"allocation": {"devices": {"results": [result]}}},
    }
    stale = dra.resource_slice(
        "b", dra.GPU_DRIVER, [{"name": "old", "attributes": {"type": {"string": "gpu"}}}], 0
    )
    devices = [
        *dra.CLASSES,
        *dra.slices("a"),
        *dra.slices("b"),
        *dra.slices("c"),
        *dra.slices("d", gpus=1),
        stale,
    ]
    devices.append({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", **held})
    made = plan([node(name, {}) for name in "abcd"], devices=devices, nodes="all")
    assert (made.hosts, made.gpus_per_node) == (("b", "c"), 2)
    assert made.unavailable == {
        "a": "gpu.nvidia.com in use by claim ml/train",
        "d": "only 1 of 2 gpu.nvidia.com",
    }
    assert requests(made, "gpu") == [
        {"name": "gpu-0", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}
    ]
    (adapters,) = requests(made, "rdma")
    assert (adapters["exactly"]["count"], "rdma" in str(adapters["exactly"]["selectors"])) == (2, True)
    resources = template(made)["spec"]["containers"][0]["resources"]
    assert (resources["claims"], resources["limits"]) == ([{"name": "gpu"}, {"name": "rdma"}], {})


def test_an_older_api_and_a_class_that_we_cannot_read(plan):
    rule = (
        f"device.driver == '{dra.GPU_DRIVER}' && device.capacity['x'].memory.isGreaterThan(quantity('1Gi'))"
    )
    devices = [dra.device_class("big-gpu", rule, version="v1beta1"), dra.slices("a")[0], dra.slices("b")[0]]
    made = plan([node(name, {}) for name in "ab"], devices=devices)
    assert requests(made, "gpu") == [{"name": "gpu-0", "deviceClassName": "big-gpu", "allocationMode": "All"}]
    with pytest.raises(InputError, match="device classes: big-gpu"):
        plan([node(name, {}) for name in "ab"], devices=devices, options={"rdma_resource": ("nic",)})


def test_a4x_gets_its_four_networks_and_a_compute_domain(plan):
    offered = {GPU: 4, **{f"networking.gke.io.networks/rdma-{n}": 1 for n in range(4)}}
    arm = [{"key": "kubernetes.io/arch", "value": "arm64", "effect": "NoSchedule"}]
    cluster = [node(name, offered, {"nvidia.com/gpu.clique": "uuid.1"}, taints=arm) for name in "ab"]
    channel = dra.device_class("compute-domain-default-channel.nvidia.com", "device.driver == 'imex'")
    made = plan(cluster, devices=[channel])
    name = objects(made)["ComputeDomain/fabricheck-compute-domain-id1"]["spec"]["channel"][
        "resourceClaimTemplate"
    ]
    pod = template(made)
    assert pod["spec"]["resourceClaims"] == [
        {"name": "compute-domain", "resourceClaimTemplateName": name["name"]}
    ]
    assert pod["metadata"]["annotations"]["networking.gke.io/interfaces"].count("rdma-") == 4
    assert not {"note", "warning"} & made.facts.keys()
    assert "IMEX" in plan(cluster).facts["warning"]


def test_the_pods_are_fitted_to_the_level_that_refuses_them(plan):
    def restricted(spec):
        return "securityContext" not in spec and 'violates PodSecurity "restricted:latest": runAsNonRoot'

    made = plan(
        refusal=restricted,
        patch={"containers": [{"name": "agent", "env": [{"name": "HOME", "value": "/h"}]}]},
    )
    spec = template(made)["spec"]
    assert (
        spec["securityContext"]["runAsNonRoot"]
        and {"name": "HOME", "value": "/h"} in spec["containers"][0]["env"]
    )
    assert spec["containers"][0]["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert "without root or IPC_LOCK" in made.facts["warning"]


def test_gpudirect(plan):
    offered = {GPU: 8, **{f"networking.gke.io.networks/mega-{n}": 1 for n in range(3, 11)}}
    cluster = [
        node(name, offered, {"cloud.google.com/gke-accelerator": "nvidia-h100-mega-80gb"}) for name in "ab"
    ]
    assert all("--gpudirect tcpxo" in plan(cluster).facts[label] for label in ("GPUDirect", "warning"))
    made = plan(cluster, options={"gpudirect": "tcpxo"})
    joined = json.loads(template(made)["metadata"]["annotations"]["networking.gke.io/interfaces"])
    assert (joined[-1]["network"], made.facts.get("warning")) == ("mega-10", None)
    (daemon,) = template(made, "worker")["spec"]["initContainers"]
    assert (daemon["name"], daemon["restartPolicy"]) == ("tcpxo-daemon", "Always")
    with pytest.raises(InputError, match=r"1\.29"):
        plan(cluster, version="v1.28.3-gke.1", options={"gpudirect": "tcpxo"})

    networks = {f"networking.gke.io.networks/rdma-net{n}": 1 for n in range(8)}
    pod = template(plan([node(name, {GPU: 8, **networks}) for name in "ab"]))
    assert '"rdma-net7"' in pod["metadata"]["annotations"]["networking.gke.io/interfaces"]


def test_efa_comes_with_whole_huge_pages(plan):
    offered = {GPU: 8, "vpc.amazonaws.com/efa": 32, "hugepages-2Mi": "10562Mi"}
    (agent,) = template(plan([node(name, offered) for name in "ab"]))["spec"]["containers"]
    assert agent["resources"]["limits"] == {
        GPU: "8",
        "vpc.amazonaws.com/efa": "32",
        "hugepages-2Mi": "5280Mi",
    }


def test_a_patch_steers_the_choice_of_nodes(plan):
    cluster = [node("a"), node("b", labels={"zone": "2"}), node("c", labels={"zone": "2"})]
    assert plan(cluster, patch={"nodeSelector": {"zone": "2"}}).hosts == ("b", "c")


@pytest.mark.parametrize(
    ("refusal", "fix"),
    [
        ('violates PodSecurity "restricted:latest": runAsNonRoot != true', "enforce=baseline"),
        ("unable to validate against any security context constraint", "add-scc-to-user"),
        ("exceeded quota: gpus", "--request"),
    ],
)
def test_a_refusal_names_the_policy(plan, refusal, fix):
    with pytest.raises(CannotTell, match=fix):
        plan(refusal=refusal)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"nodes": 3}, "needs 3 nodes, but the cluster has 2"),
        ({"nodes": "a", "exclude": "a"}, "leaves none"),
        ({"exclude": "a"}, "besides those of --exclude"),
        ({"options": {"wait": 60, "selector": "a b"}}, "bad selector"),
        ({"nodes": "a,z"}, "no node called z"),
        ({"cluster": [node("a", {}), node("b", {})]}, "--cpu"),
        ({"options": {"test_id": "Bad_Id"}}, "not a test id"),
        ({"options": {"namespace": "a/b"}}, "not the name of a namespace"),
        ({"options": {"limit": ("memory=lots",)}}, "--limit"),
        ({"options": {"request": ("4",)}}, "NAME=AMOUNT"),
        ({"options": {"toleration": ("a:Never",)}}, "--toleration"),
        ({"options": {"daemon_version": "v1"}}, "need --gpudirect"),
        ({"patch": {"containers": [{"name": "main"}]}}, "the run's own is `agent`"),
        ({"patch": {"containers": {"name": "agent"}}}, "must be a list"),
        ({"patch": {"volumes": [{"emptyDir": {}}]}}, "needs a `name`"),
        ({"patch": {"affinity": "near"}}, "affinity"),
        ({"patch": {"nodeName": "a"}}, "--nodes"),
    ],
)
def test_impossible_requests(plan, arguments, words):
    with pytest.raises(InputError, match=words):
        plan(**arguments)
