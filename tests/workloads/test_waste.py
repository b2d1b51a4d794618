"""Jobs that waste the network, and their sound neighbours, which must not be warned."""

import json
import random

import pytest

from fabricheck.workloads.misspelling import meant_by
from tests.workloads.samples import (
    SHM,
    container,
    dump,
    env,
    levels,
    objects,
    pod_specs,
    shaped,
    sound,
    template,
    workload,
)

EFA, TYPE = "vpc.amazonaws.com/efa", "node.kubernetes.io/instance-type"
PYTHON = ["python", "train.py"]


def limits(gpus=8, **more):
    return {"limits": {"nvidia.com/gpu": gpus, **more}}


def setting(**values):
    return sound(env=env(**values))


def on_efa(devices=32, machine="p5.48xlarge", **values):
    spec = {"nodeSelector": {TYPE: machine}} if machine else {}
    return sound(spec=spec, resources=limits(**{EFA: devices}), env=env(**values), securityContext=None)


def without_rdma(kind="Job", command=PYTHON, gpus=8, spec=None, **outer):
    body = sound(kind, spec, command=command, resources=limits(gpus), securityContext=None)
    body["spec"] |= outer
    return body


def claiming(*templates, request=None, resources=None, **fields):
    spec = {
        "resourceClaims": [{"name": f"c{n}", "resourceClaimTemplateName": t} for n, t in enumerate(templates)]
    }
    uses = [{"name": claim["name"], "request": request} for claim in spec["resourceClaims"]]
    return sound(spec=spec, resources=(resources or {}) | {"claims": uses}, **fields)


def claim_template(name, **counts):
    classes = {"gpu": "gpu.nvidia.com", "nic": "dra.net", "cpu": "dra.cpu"}
    requests = [
        {"name": key, "exactly": {"deviceClassName": classes[key], "count": n}} for key, n in counts.items()
    ]
    spec = {"spec": {"devices": {"requests": requests}}}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": name},
        "spec": spec,
    }


def on_host(policy=None, kind="Job", **values):
    return sound(kind, {"hostNetwork": True, "dnsPolicy": policy}, env=env(**values))


def attached(networks, interface):
    body = setting(NCCL_SOCKET_IFNAME=interface)
    metadata = body["spec"]["template"].setdefault("metadata", {})
    metadata["annotations"] = {"k8s.v1.cni.cncf.io/networks": networks}
    return body


def mounting(file, text, command, path="/files", **fields):
    mount = {"name": "files", "mountPath": path, "subPath": None if path == "/files" else file}
    spec = {"volumes": [SHM, {"name": "files", "configMap": {"name": "files"}}]}
    mounts = [{"name": "shm", "mountPath": "/dev/shm"}, mount]
    files = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "files"}, "data": {file: text}}
    return [files, sound(spec=spec, args=[command], volumeMounts=mounts, **fields)]


def ray_job(variables):
    body = sound("RayJob")
    body["spec"]["runtimeEnvYAML"] = f"pip: [torch]\nenv_vars:\n  {variables}\n"
    return body


OFF, PYTHON_OFF = "export NCCL_IB_DISABLE=1\n", "os.environ['NCCL_IB_DISABLE'] = '1'\n"
DOMAIN = {
    "apiVersion": "resource.nvidia.com/v1beta1",
    "kind": "ComputeDomain",
    "spec": {"channel": {"resourceClaimTemplate": {"name": "rack"}}},
}
GB200 = {"nodeSelector": {"nvidia.com/gpu.product": "NVIDIA-GB200"}}
OCI = {"nodeSelector": {TYPE: "BM.GPU.H100.8"}}
CASES = [
    (setting(NCCL_NET="Socket"), "warn rdma-disabled"),
    (setting(NCCL_IB_HCA="eth0"), "warn rdma-disabled"),
    (setting(NCCL_IB_DISABLE="0", NCCL_NET="IB", NCCL_NET_PLUGIN="none"), ""),
    (setting(NCCL_IB_DISABLE="1", NCCL_NET="UCX"), ""),
    (setting(NCCL_IB_DISABLE="${OFF}"), ""),
    (sound(env=env(NCCL_IB_DISABLE="1"), args=["NCCL_IB_DISABLE=0 train"]), ""),
    (sound(args=["--backend", "gloo"]), "warn rdma-disabled"),
    (setting(NCCL_IB_HCA="^mlx5"), "warn rdma-disabled"),
    (setting(NCCL_IB_HCA="^mlx5_bond"), ""),
    (sound(resources=limits(**{"amd.com/nic": 8}), env=env(NCCL_IB_HCA="^mlx5")), ""),
    (sound(env=env(NCCL_NET="Socket"), args=["unset NCCL_ALGO NCCL_NET; train"]), ""),
    (sound(args=["export NCCL_IB_DISABLE=${NCCL_IB_DISABLE:-1}; train"]), "warn rdma-disabled"),
    (sound(args=['export NCCL_NET="${NCCL_NET:-Socket}"']), "warn rdma-disabled"),
    (sound(env=env(NCCL_NET="IB"), args=["export NCCL_NET=${NCCL_NET:-Socket}"]), ""),
    (sound(env=env(NCCL_NET="Socket"), args=["export NCCL_NET=${NCCL_NET:-IB}"]), "warn rdma-disabled"),
    (sound(args=["ulimit -l; train"], securityContext=None), "warn no-ipc-lock"),
    (sound(args=["ulimit -l unlimited; train"], securityContext=None), ""),
    (sound(args=["ulimit -l 64; train"]), "warn low-memlock"),
    (sound(args=["ulimit -l 67108864; train # ulimit -l 64"]), ""),
    (mounting("run.sh", OFF, "bash /files/run.sh"), "warn rdma-disabled"),
    (mounting("run.sh", OFF, "bash /files/other.sh"), ""),
    (mounting("run.sh", OFF, "[ -n $TCP ] && . /files/run.sh"), ""),
    (mounting("run.sh", f"tcp() {{\n  {OFF}}}\n", "bash /files/run.sh"), ""),
    (mounting("run.sh", f"f() {{\n  :\n}}\n{OFF}", "bash /files/run.sh"), "warn rdma-disabled"),
    (mounting("a.py", f"def main():\n  if a:\n    b()\n  {PYTHON_OFF}", "/files/a.py"), "warn rdma-disabled"),
    (mounting("a.py", f"if tcp:\n  with b:\n    {PYTHON_OFF}", "/files/a.py"), ""),
    (mounting("nccl.conf", "NCCL_NET=Socket", "train", "/etc/nccl.conf"), "warn rdma-disabled"),
    (mounting("nccl.conf", "NCCL_NET=Socket", "train", "/etc/nccl.conf", env=env(NCCL_NET="IB")), ""),
    (sound(args=[f"{OFF}if [ -d /dev/infiniband ]; then export NCCL_IB_DISABLE=0; fi"]), ""),
    (sound(args=[f"import os; {PYTHON_OFF}"]), "warn rdma-disabled"),
    (ray_job('NCCL_IB_DISABLE: "1"'), "warn rdma-disabled"),
    (sound(args=["dist.init_process_group(backend='gloo')"]), "warn rdma-disabled"),
    (sound(args=["--cpu-backend gloo --backend nccl"]), ""),
    (without_rdma("PyTorchJob", command=["dist.init_process_group('gloo')"]), ""),
    (without_rdma("PyTorchJob", spec={"nodeSelector": {"gpu.nvidia.com/model": "A40"}}), ""),
    (on_efa(FI_EFA_IFACE="rdmap79s0"), "warn throttled"),
    (sound(spec=OCI, env=env(NCCL_IB_HCA="=ibp12s0")), "warn throttled"),
    (sound(spec=OCI, env=env(UCX_NET_DEVICES="mlx5_0:1")), ""),
    (sound(spec=OCI, env=env(UCX_NET_DEVICES="mlx5_0:1"), args=["NixlConnector"]), "warn throttled"),
    (setting(NCCL_SOCKET_IFNAME="^eth"), "warn hardcoded-interfaces"),
    (attached("rdma-a", "^eth0"), ""),
    (sound(resources=limits(**{"nvidia.com/sriov_rdma_vf": 16}), env=env(NCCL_IB_GID_INDEX="3")), ""),
    (shaped(sound(resources=limits(), env=env(NCCL_IB_GID_INDEX="3")), "rdma"), ""),
    (
        sound(
            spec={"nodeSelector": {"eks.amazonaws.com/compute-type": "auto"}},
            env=env(NCCL_SOCKET_IFNAME="ens5"),
        ),
        "warn hardcoded-interfaces",
    ),
    (sound(resources={"limits": {"nvidia.com/a100": 8}}), "warn no-rdma-resource"),
    (
        [DOMAIN, claiming("rack", resources=limits(4), env=env(NCCL_MNNVL_ENABLE="0"))],
        "warn no-rdma-resource",
    ),
    (attached("rdma-a, rdma-b", "net2"), ""),
    (attached("rdma-a", "net2"), "warn hardcoded-interfaces"),
    (attached("rdma-a@rail0", "rail0"), ""),
    (attached("rdma-a@rail0", "net1"), "warn hardcoded-interfaces"),
    (attached('[{"name": "rdma-a", "namespace": "default"}]', "net1"), ""),
    (attached('[{"name": "rdma-a", "interface": "rail0"}]', "rail0"), ""),
    (setting(UCX_TLS="^ib"), "warn rdma-disabled"),
    (setting(UCX_NET_DEVICES="eth0"), "warn rdma-disabled"),
    (setting(UCX_TLS="rc_x,cuda_copy,tcp", FI_PROVIDER="verbs;ofi_rxm"), ""),
    (setting(UCX_TLS="^cuda_ipc"), ""),
    (setting(FI_PROVIDER="tcp;ofi_rxm"), "warn rdma-disabled"),
    (sound(command=["mpirun -x UCX_TLS=tcp -x UCX_NET_DEVICES=eth0 -x NCCL_DEBUG all_reduce_perf"]), ""),
    (sound(command=["mpirun -x UCX_TLS=tcp osu_bw"]), "warn rdma-disabled"),
    (on_efa(FI_PROVIDER="efa", NCCL_IB_DISABLE="1", FI_EFA_USE_DEVICE_RDMA="1"), ""),
    (on_efa(FI_PROVIDER="sockets"), "warn rdma-disabled"),
    (on_efa(FI_PROVIDER="^efa"), "warn rdma-disabled"),
    (on_efa(NCCL_NET_PLUGIN="none"), "warn rdma-disabled"),
    (on_efa(FI_EFA_USE_DEVICE_RDMA="0"), "warn throttled"),
    (on_efa(1, "g5.48xlarge", FI_EFA_USE_DEVICE_RDMA="0"), ""),
    (on_efa(16), "warn too-few-adapters"),
    (on_efa(16, "ml.p5en.48xlarge"), ""),
    (on_efa(4, None), ""),
    (on_efa("$EFA"), ""),
    (sound(resources=limits(**{"nvidia.com/mlnxnics": 1})), "warn too-few-adapters"),
    (sound(resources=limits(**{"amd.com/nic": 8})), ""),
    (setting(NCCL_P2P_LEVEL="LOC"), "warn throttled"),
    (setting(NCCL_MAX_NCHANNELS="2"), "warn throttled"),
    (setting(UCX_IB_GPU_DIRECT_RDMA="no"), "warn throttled"),
    (setting(NCCL_IB_HCA="=mlx5_0"), "warn hardcoded-adapters, warn throttled"),
    (setting(NCCL_P2P_DISABLE="0", NCCL_NET_GDR_LEVEL="PHB", NCCL_MAX_NCHANNELS="32"), ""),
    (sound(command=PYTHON, resources=limits(), env=env(NCCL_P2P_DISABLE="1")), ""),
    (setting(NCCL_SOCKET_IFNAME="lo"), "warn hardcoded-interfaces"),
    (sound(args=["export FI_PROVIDR=efa"]), "warn misspelt-variable"),
    (sound(env=env(NCCL_IB_HCAS="mlx5"), args=["NCCL_IB_HCA=$NCCL_IB_HCAS train"]), ""),
    # Only what spans nodes needs a network.
    (without_rdma(), ""),
    (without_rdma(command=["torchrun", "--nnodes=1", "a.py"]), ""),
    (without_rdma(command=["torchrun", "--nnodes", "1:4", "a.py"]), "warn no-rdma-resource"),
    (without_rdma(parallelism=4, completionMode="Indexed"), "warn no-rdma-resource"),
    (without_rdma(parallelism=4, gpus=1), ""),
    (without_rdma("Deployment", replicas=4), ""),
    (without_rdma("PyTorchJob"), "warn no-rdma-resource"),
    (
        without_rdma("PyTorchJob", spec={"nodeSelector": {"cloud.google.com/gke-accelerator": "nvidia-l4"}}),
        "",
    ),
    (without_rdma("RayCluster", gpus=1), ""),
    ([DOMAIN, claiming("rack", resources=limits(4), env=env(NCCL_MNNVL_ENABLE="1"))], ""),
    (without_rdma("PyTorchJob", spec=GB200), "warn no-compute-domain"),
    (sound(spec=GB200, env=env(NCCL_MNNVL_ENABLE="0")), ""),
    (sound(spec=GB200, command=PYTHON), ""),
    # Devices by claims.
    ([claim_template("a", gpu=8, nic=8), claiming("a")], ""),
    ([claim_template("a", gpu=8, nic=1), claiming("a")], "warn too-few-adapters"),
    ([claim_template("a", gpu=8), claiming("a")], "warn no-rdma-resource"),
    ([claim_template("gpu-helper", cpu=8), claiming("gpu-helper")], "skip no-gpus"),
    ([claim_template("a", gpu=8, cpu=8), claiming("a", request="cpu")], "warn not-checked"),
    (claiming("all-h100", "mrdma", env=env(NCCL_NET="Socket")), "warn rdma-disabled"),
    (claiming("a"), "warn not-checked"),
    (on_host(MASTER_ADDR="train-0.train"), "warn host-network-dns"),
    (on_host(kind="PyTorchJob"), "warn host-network-dns"),
    (on_host("ClusterFirstWithHostNet", MASTER_ADDR="train-0.train"), ""),
    (on_host(MASTER_ADDR="10.0.0.7"), ""),
    (on_host(MASTER_ADDR="gpu07"), ""),
    (on_host(MASTER_ADDR="$(HEAD)"), ""),
    (
        sound(
            spec={"nodeSelector": {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}},
            resources=limits(),
            securityContext={"privileged": True},
        ),
        "warn no-rdma-resource",
    ),
    (setting(NCCL_TOPO_FILE="/b200.xml", NCCL_IB_HCA="mlx5_1,mlx5_2"), ""),
    (sound(spec=OCI, env=env(NCCL_IB_HCA="mlx5_1,mlx5_12")), "warn ambiguous-prefix"),
    # A vendor's settings for its own machine.
    (
        sound(
            spec=OCI, env=env(NCCL_IB_HCA="=mlx5_0,mlx5_3", NCCL_IB_GID_INDEX="3", NCCL_SOCKET_IFNAME="ens3")
        ),
        "",
    ),
    (sound(spec={"nodeSelector": {"node.coreweave.cloud/type": "a"}}, securityContext=None), ""),
    (sound(command=["nvidia-smi"], resources=limits(), volumeMounts=None), ""),
    (sound(command=PYTHON, resources=limits(1), volumeMounts=None), ""),
]


@pytest.mark.parametrize(("bodies", "expected"), CASES, ids=[case[1] or "clean" for case in CASES])
def test_waste_is_found_and_nothing_else(lint, bodies, expected):
    assert levels(lint(*(bodies if isinstance(bodies, list) else [bodies]))) == expected


def test_a_pod_with_claimed_gpus_is_injected_and_detects_with_the_same_claims(inject):
    job = claiming("a")
    assert "may or may not hold GPUs" in inject(job)[1]
    (spec,) = pod_specs(inject([claim_template("a", gpu=8, nic=8), job])[0])
    assert spec["initContainers"][0]["resources"] == spec["containers"][0]["resources"]


@pytest.mark.parametrize(
    "bodies", [[ray_job("NCCL_IB_DISABLE: 1")], mounting("run.sh", OFF, "bash /files/run.sh")]
)
def test_inject_sees_what_turns_rdma_off_as_lint_does(inject, bodies):
    assert "sets NCCL_IB_DISABLE" in inject(bodies)[1]


def with_sidecar(**fields):
    """The GPUs are a native sidecar's, and the ordinary container has none."""
    job = sound(**fields)
    (spec,) = pod_specs(job)
    spec["initContainers"] = [spec["containers"][0] | {"restartPolicy": "Always"}]
    spec["containers"] = [{"name": "client", "image": "curl"}]
    return job


def test_a_sidecar_that_holds_the_gpus_is_linted_and_injected(lint, inject, fabricheck):
    assert levels(lint(with_sidecar(env=env(NCCL_NET="Socket")))) == "warn rdma-disabled"
    text = dump(with_sidecar(volumeMounts=None))
    injected = fabricheck("inject", stdin=text).stdout
    assert [one["name"] for one in pod_specs(objects(injected))[0]["initContainers"]] == [
        "detect-rdma",
        "main",
    ]
    assert fabricheck("inject", stdin=injected).stdout == injected
    assert fabricheck("inject", "--remove", stdin=injected).stdout == text
    (job,), _ = inject(with_sidecar(resources=limits()), "--gpudirect=tcpxo")
    assert [one["name"] for one in pod_specs(job)[0]["initContainers"]] == ["tcpxo-daemon", "main"]
    assert not lint(job)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (sound(spec={"initContainers": [container()]}, resources={}), "only its init container main"),
        (sound(spec={"resourceClaims": [{"name": "gpus"}]}, resources={}), "no running container takes"),
        (sound(resources={"limits": {"${GPU_KEY}": 8}}), "may stand for GPUs"),
        (sound(resources={"limits": {"rdma/ib": 1}}, env=env(NCCL_DEBUG="INFO")), "has RDMA and NCCL"),
        (
            workload(
                pod=template(container(resources=None))
                | {"metadata": {"annotations": {"gpu-fraction": "0.5"}}}
            ),
            "a share of a GPU",
        ),
    ],
)
def test_gpus_that_cannot_be_followed_are_not_passed_over_in_silence(lint, inject, body, reason):
    assert reason in lint(body)["workload.not-checked"]["message"]
    assert reason in inject(body)[1]


def test_the_last_line_under_strict_agrees_with_the_exit_status(fabricheck):
    def outcome(bodies, *flags):
        result = fabricheck("lint", "--strict", *flags, stdin=dump(*bodies))
        return result.stdout.splitlines()[-1][:4], result.exit_code

    other = {"apiVersion": "example.com/v1", "kind": "Alert", "spec": {"text": "hot"}}
    holder = other | {"spec": {"manifest": dump(sound())}}
    assert outcome([sound(resources=None)]) == outcome([sound(), holder]) == ("WARN", 1)
    assert outcome([sound(resources=None)], "--ignore=workload.no-gpus") == ("PASS", 0)
    assert outcome([sound(), other]) == ("PASS", 0)


def removable_parts(body):
    """Each annotation, mount, variable, capability and command, as its holder and its key there."""
    pod = body["spec"]["template"]
    yield from ((pod["metadata"]["annotations"], key) for key in pod["metadata"]["annotations"])
    for one in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]:
        for items in (one["volumeMounts"], one["env"], one["securityContext"]["capabilities"]["add"]):
            yield from ((items, index) for index in range(len(items)))
    yield pod["spec"]["containers"][0], "command"
    if "initContainers" in pod["spec"]:
        yield pod["spec"], "initContainers"


@pytest.mark.parametrize("mode", ["tcpx", "tcpxo", "rdma"])
def test_every_part_of_a_gpudirect_shape_is_missed(lint, mode):
    whole = shaped(sound(resources=limits()), mode)
    assert not lint(whole)
    unnoticed = []
    for number in range(len(list(removable_parts(whole)))):
        body = json.loads(json.dumps(whole))
        holder, key = list(removable_parts(body))[number]
        part = holder.pop(key)
        name = (
            key
            if isinstance(key, str)
            else part
            if isinstance(part, str)
            else part.get("mountPath") or part["name"]
        )
        is_tuning = mode == "tcpx" and name.startswith("NCCL_") and not name.endswith("TCPX_SOCKET_IFNAME")
        if not is_tuning and not lint(body):
            unnoticed.append(name)
    # Google's own manifests do without these; the device plugin mounts /usr/local/nvidia by itself.
    spare = {"fabricheck/gpudirect-plugin", "IPC_LOCK", "NET_BIND_SERVICE"}
    spare |= {
        "tcpx": {"LD_LIBRARY_PATH", "command"},
        "tcpxo": {"LD_LIBRARY_PATH"},
        "rdma": {"/usr/local/nvidia"},
    }[mode]
    assert set(unnoticed) <= spare and unnoticed.count("LD_LIBRARY_PATH") <= 1


def test_gpudirect_on_part_of_a_node_or_too_few_networks(lint):
    assert levels(lint(shaped(sound(resources=limits(4)), "tcpxo"))) == "warn part-of-a-node"
    a4x = shaped(sound(resources=limits(4)), "rdma")
    assert "rdma-3" in dump(a4x) and "rdma-4" not in dump(a4x) and not lint(a4x)
    pod_specs(a4x)[0]["containers"][0]["resources"] = limits(8)
    assert "joins 4 GPU networks of the 8" in lint(a4x)["gpudirect.no-networks"]["message"]


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("NCCL_DISABLE_IB", "NCCL_IB_DISABLE"),
        ("NCLL_DEBUG", "NCCL_DEBUG"),
        ("nccl_debug", "NCCL_DEBUG"),
        ("NCCL_SOCKET_IF_NAME", "NCCL_SOCKET_IFNAME"),
        ("NCCL_IB_RETRY_COUNT", "NCCL_IB_RETRY_CNT"),
        ("NCCL_PROTOCOL", "NCCL_PROTO"),
        ("UCX_NET_DEVICE", "UCX_NET_DEVICES"),
        *((name, None) for name in ("NCCL_IB_TC", "NCCL_IB_MERGE_VFS", "UCX_RC_GID_INDEX", "NCCL_VERSION")),
        *(
            (name, None)
            for name in ("HCCL_SOCKET_IFNAME", "RCCL_DEBUG", "TP_SOCKET_IFNAME", "AI_PROVIDER", "")
        ),
    ],
)
def test_misspellings(name, meant):
    assert meant_by(name) == meant


def test_any_one_slip_in_a_long_name_is_noticed():
    rng = random.Random(1)
    for _ in range(200):
        name = rng.choice(["NCCL_SOCKET_IFNAME", "FI_EFA_USE_DEVICE_RDMA", "NCCL_IB_QPS_PER_CONNECTION"])
        at = rng.randrange(5, len(name))
        slipped = name[:at] + rng.choice(["", "Z", "Z" + name[at]]) + name[at + 1 :]
        assert meant_by(slipped) == name, slipped


def test_one_workload_silences_one_rule(fabricheck):
    def outcome(text):
        findings = json.loads(fabricheck("lint", "--format=json", stdin=text).stdout)["findings"]
        return [
            (one["id"].partition(".")[2], one.get("ignored", False))
            for one in sorted(findings, key=lambda one: one["line"])
        ]

    body = setting(NCCL_IB_GID_INDEX="3", NCCL_P2P_DISABLE="1")
    loud, quiet = [("pinned-gid", False), ("throttled", False)], [("pinned-gid", True), ("throttled", False)]
    comment, text = "# fabricheck: ignore workload.pinned-gid because the slot is fixed\n", dump(body)
    assert outcome(f"{comment}{text}---\n{text}") == quiet + loud
    listed = dump({"apiVersion": "v1", "kind": "List", "items": [body, body]})
    first, mark, second = listed.rpartition("- apiVersion")
    assert outcome(first + comment + mark + second) == loud + quiet
    body["metadata"]["annotations"] = {"fabricheck/ignore": "pinned-gid"}
    assert outcome(dump(body)) == quiet
    body["spec"]["template"]["metadata"]["annotations"] = {"fabricheck/ignore": "small-shm, throttled"}
    assert fabricheck("lint", "--strict", stdin=dump(body)).exit_code == 0
    result = fabricheck("lint", stdin=text + "# fabricheck: ignore pined-gid\n")
    assert result.exit_code == 2 and "Did you mean workload.pinned-gid?" in result.stderr
