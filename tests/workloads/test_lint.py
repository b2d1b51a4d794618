import pytest

from tests.workloads.samples import (
    DAEMON,
    DATA,
    PLUGIN,
    SHM,
    container,
    dump,
    env,
    pod_specs,
    shaped,
    sound,
    template,
    workload,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def daemon(version="v1.0.21", **fields):
    probe = {"exec": {"command": ["cat", "/run/ok"]}, "failureThreshold": 20}
    good = {"restartPolicy": "Always", "env": env(HEALTH_CHECK_LOG_FILE="/run/ok"), "startupProbe": probe}
    return {"name": "rxdm", "image": f"{DAEMON}:{version}"} | good | fields


def with_daemon(one, kind="Job", place="initContainers", **fields):
    """A whole TCPXO pod, whose daemon has these fields."""
    body = shaped(sound(kind, spec={"initContainers": [daemon()]}), "tcpxo")
    spec, annotations = pod_specs(body)[0], body["spec"].get("template", body)["metadata"]["annotations"]
    del annotations["fabricheck/gpudirect-plugin"]
    whole = spec["initContainers"].pop()
    spec[place].append({key: whole[key] for key in ("volumeMounts", "securityContext")} | one)
    spec["containers"][0] |= fields | {"env": spec["containers"][0]["env"] + fields.get("env", [])}
    return body


def with_sidecar(kind):
    return with_daemon(daemon(restartPolicy=None), kind, "containers")


def with_affinity(selector, key="ib/torset"):
    return sound(
        spec={"affinity": {"podAffinity": {REQUIRED: [{"labelSelector": selector, "topologyKey": key}]}}}
    )


def probe(file, **timing):
    return {"exec": {"command": ["cat", file]}, "failureThreshold": 20} | timing


def limits(name):
    return {"limits": {"nvidia.com/gpu": 8, name: 1}}


def launched(kind, **fields):
    return workload(kind, template(container(resources=None, **fields)), sound()["spec"]["template"])


def with_init(script):
    mounts = [{"name": "shm", "mountPath": "/shared"}]
    return sound(spec={"initContainers": [{"name": "own", "args": [script], "volumeMounts": mounts}]})


FALLBACK = "if [ ! -d /dev/infiniband ]; then\n  export NCCL_IB_DISABLE=1\nfi\n"
CASES = [
    (launched("MPIJob", args=["-x", "NCCL_IB_GID_INDEX=3"]), "warn pinned-gid"),
    (launched("MPIJob", args=["-genv", "NCCL_IB_GID_INDEX", "3"]), "warn pinned-gid"),
    (launched("MPIJob", args=["-x", "NCCL_IB_GID_INDEX"], env=env(NCCL_IB_GID_INDEX="3")), "warn pinned-gid"),
    (launched("MPIJob", env=env(NCCL_IB_GID_INDEX="3")), ""),
    (launched("Volcano Job", args=["mpiexec -env NCCL_IB_HCA mlx5_0,mlx5_10 a"]), "warn hardcoded-adapters"),
    (launched("JobSet", args=["NCCL_IB_GID_INDEX=3 ./monitor"]), ""),
    (with_init('echo "export NCCL_IB_GID_INDEX=3" >> /shared/nccl-env.sh'), "warn pinned-gid"),
    (with_init("cat > /shared/a <<E\nNCCL_IB_HCA=$(ibv_devinfo -l)\nE"), "fail malformed-list"),
    (with_init('echo "NCCL_IB_HCA=$HCAS" > /shared/env; echo "was NCCL_IB_GID_INDEX=3" >&2'), ""),
    (sound(args=["echo NCCL_IB_GID_INDEX=3 | tee -a /etc/nccl.conf"]), "warn pinned-gid"),
    (sound(args=['print("NCCL_IB_HCA=" + hcas + "!")']), ""),
    (sound(securityContext=None, args=[FALLBACK]), "warn no-ipc-lock"),
    (sound(securityContext=None, args=["ibstat || export NCCL_IB_DISABLE=1"]), "warn no-ipc-lock"),
    (sound(securityContext=None, args=[FALLBACK + "NCCL_IB_DISABLE=1 python a"]), "warn rdma-disabled"),
    (sound(), ""),
    (sound(env=env(NCCL_IB_HCA="=mlx5_0,mlx5_1")), "warn hardcoded-adapters"),
    (sound(env=env(NCCL_IB_HCA="mlx5_0,mlx5_1")), "warn hardcoded-adapters, warn ambiguous-prefix"),
    (sound(env=env(NCCL_IB_HCA="^mlx5_1:1")), "warn hardcoded-adapters, warn ambiguous-prefix"),
    (sound(env=env(NCCL_IB_HCA="=mlx5_0, mlx5_2")), "warn hardcoded-adapters, fail malformed-list"),
    (sound(env=env(NCCL_IB_HCA="=^mlx5_0")), "warn hardcoded-adapters, fail malformed-list"),
    (sound(env=env(UCX_NET_DEVICES="mlx5_0:1")), "warn hardcoded-adapters"),
    (sound(env=env(NCCL_IB_HCA="mlx5", NCCL_SOCKET_IFNAME="^lo,docker0", UCX_NET_DEVICES="all")), ""),
    (sound(env=env(NCCL_IB_HCA="${HCA_1}", NCCL_SOCKET_IFNAME="eth0", NCCL_IB_GID_INDEX="-1")), ""),
    (sound(env=env(NCCL_SOCKET_IFNAME="net1,net2")), "warn hardcoded-interfaces"),
    (sound(env=env(NCCL_IB_GID_INDEX="3")), "warn pinned-gid"),
    (sound(args=["mpirun -x NCCL_IB_GID_INDEX=3 a"]), "warn pinned-gid"),
    (sound(args=["# NCCL_IB_GID_INDEX=3\necho try NCCL_IB_HCA=mlx5_1"]), ""),
    (sound(args=["export NCCL_IB_HCA=$(ibv_devinfo -l | tr '\\n' ,)"]), "fail malformed-list"),
    (sound(resources=limits("hugepages-2Mi")), "warn no-rdma-resource"),
    (sound(resources=limits("example.com/fast-net")), ""),
    (sound(resources=limits("vpc.amazonaws.com/efa")), "warn too-few-adapters"),
    (sound(resources=limits("cpu"), securityContext=None, env=env(NCCL_IB_DISABLE="1")), ""),
    (sound(resources=limits("cpu"), securityContext={"privileged": True}), ""),
    (sound(securityContext=None), "warn no-ipc-lock"),
    (sound(volumeMounts=None), "warn small-shm"),
    (
        sound(spec={"volumes": [SHM | {"emptyDir": {"medium": "Memory", "sizeLimit": "64Mi"}}]}),
        "warn small-shm",
    ),
    (sound(spec={"volumes": [SHM | {"emptyDir": {"medium": "Memory", "sizeLimit": "1G"}}]}), ""),
    (sound(spec={"hostIPC": True}, volumeMounts=None), ""),
    (sound(spec={"activeDeadlineSeconds": None}), ""),
    (sound("CronJob", spec={"activeDeadlineSeconds": None}), "warn no-deadline"),
    (sound("CronJob"), ""),
    (
        sound(spec={"activeDeadlineSeconds": None}, env=env(TORCH_NCCL_ASYNC_ERROR_HANDLING="0")),
        "warn no-deadline",
    ),
    (
        with_affinity({"matchLabels": {"app": "store"}}, "topology.kubernetes.io/zone"),
        "warn affinity-selects-nothing",
    ),
    (sound("StatefulSet", spec={"activeDeadlineSeconds": None}), ""),
    (with_affinity({"matchLabels": {"app": "trian"}}), "fail affinity-selects-nothing"),
    (with_affinity({"matchLabels": {"job-name": "other"}}), "fail affinity-selects-nothing"),
    (with_affinity(None), "fail affinity-selects-nothing"),
    (
        with_affinity({"matchLabels": {"app": "cache"}}, "kubernetes.io/hostname"),
        "warn affinity-selects-nothing",
    ),
    (with_affinity({"matchLabels": {"app": "train", "job-name": "train"}}), ""),
    (with_affinity({"matchExpressions": [{"key": "app", "operator": "In", "values": ["a", "train"]}]}), ""),
    (
        with_affinity({"matchExpressions": [{"key": "b", "operator": "Exists"}]}),
        "fail affinity-selects-nothing",
    ),
    (with_daemon(daemon()), ""),
    (with_sidecar("Job"), "fail daemon-blocks-completion"),
    (with_sidecar("Pod"), "warn daemon-blocks-completion"),
    (with_sidecar("StatefulSet"), ""),
    (with_daemon(daemon(restartPolicy=None)), "fail daemon-blocks-completion"),
    (with_daemon(daemon(startupProbe=None)), "warn probe-missing"),
    (
        with_daemon(daemon(startupProbe=probe("/run/ok", periodSeconds=5, failureThreshold=6))),
        "fail probe-too-short",
    ),
    (with_daemon(daemon(startupProbe=probe("/run/ok", failureThreshold=5))), "warn probe-too-short"),
    (with_daemon(daemon(startupProbe=probe("/run/ok2"))), "fail probe-wrong-file"),
    (with_daemon(daemon(env=None)), "fail probe-wrong-file"),
    (with_daemon(daemon("v1.0.8")), "fail daemon-too-old"),
    (with_daemon(daemon("v1.0.09", startupProbe=None)), "warn daemon-too-old"),
    (
        with_daemon(daemon(env=env(HEALTH_CHECK_LOG_FILE="/a_b"), startupProbe=probe("/a_b"))),
        "fail health-file-name",
    ),
    (with_daemon(daemon("v1.0.14"), image=f"{PLUGIN}:v1.0.15"), "fail version-mismatch"),
    (with_daemon(daemon("v1.0.40"), image=f"{PLUGIN}:v1.0.30"), ""),
    (with_daemon(daemon("v1.0.13_1"), env=env(NCCL_PROTO="Simple,LL128")), "fail ll128-unsupported"),
    (with_daemon(daemon("v1.0.12"), args=["source nccl-env-profile-ll128.sh"]), "fail ll128-unsupported"),
    (with_daemon(daemon("v1.0.14"), args=["source nccl-env-profile-ll128.sh"]), ""),
    (sound(resources=None), "skip no-gpus"),
]


@pytest.mark.parametrize(("body", "expected"), CASES, ids=[case[1] or "clean" for case in CASES])
def test_each_rule_finds_its_fault_and_nothing_else(lint, body, expected):
    found = {f"{finding['level']} {name.partition('.')[2]}" for name, finding in lint(body).items()}
    assert found == set(filter(None, expected.split(", ")))


def test_findings_give_the_line_of_the_cause(lint):
    text = (DATA / "tcpxo-by-hand.yaml").read_text().replace("python train.py", "export NCCL_IB_GID_INDEX=3")
    lines = {name: text.splitlines()[finding["line"] - 1].strip() for name, finding in lint(text).items()}
    assert lines == {
        "gpudirect.daemon-incomplete": "- name: tcpxo-daemon",
        "gpudirect.no-devices": "- name: tcpxo-daemon",
        "gpudirect.no-mount": "- name: main",
        "gpudirect.no-networks": "spec:",
        "gpudirect.no-plugin": "- name: main",
        "gpudirect.no-profile": "- name: main",
        "gpudirect.daemon-blocks-completion": "- name: tcpxo-daemon",
        "gpudirect.health-file-name": "- name: HEALTH_CHECK_LOG_FILE",
        "gpudirect.probe-too-short": "startupProbe:",
        "workload.pinned-gid": "export NCCL_IB_GID_INDEX=3",
        "workload.small-shm": "- name: main",
    }


def test_other_files_are_taken_into_account(fabricheck, tmp_path):
    installer = workload("DaemonSet", template({"name": "install", "image": f"{PLUGIN}:v1.0.11"}))
    settings = {"kind": "ConfigMap", "metadata": {"name": "nccl"}, "data": {"NCCL_IB_GID_INDEX": "3"}}
    (tmp_path / "cluster.yaml").write_text(dump(settings, installer))
    (tmp_path / "job.yml").write_text(
        dump(with_daemon(daemon(), envFrom=[{"configMapRef": {"name": "nccl"}}]))
    )
    result = fabricheck("lint", tmp_path)
    assert "cluster.yaml:5: NCCL_IB_GID_INDEX=3" in result.stdout and "needs daemon v1.0.17" in result.stdout
    assert result.exit_code == 1
    assert result.stdout.endswith(
        "FAIL: 1 failure and 1 warning. Read 1 pod template with GPUs in 2 files.\n"
    )


def test_mounted_scripts_and_settings_are_read(lint):
    files = {"run.sh": "set -e\nexport NCCL_IB_GID_INDEX=3\n", "notes.md": "Try NCCL_IB_HCA=mlx5_0"}
    scripts = {"kind": "ConfigMap", "metadata": {"name": "scripts"}, "data": files}
    body = sound(spec={"volumes": [SHM, {"name": "s", "configMap": {"name": "scripts"}}]})
    assert not lint(scripts, body)
    pod_specs(body)[0]["containers"][0]["volumeMounts"].append({"name": "s", "mountPath": "/s"})
    assert list(lint(scripts, body)) == ["workload.pinned-gid"]


def test_inject_says_what_will_override_it(inject):
    _, notes = inject(with_init("echo NCCL_IB_HCA=$HCAS > /shared/nccl-env.sh\n" + FALLBACK))
    assert "gives way to the manifest's own NCCL_IB_HCA" in notes and "delete that init container" in notes
    for flags in ([], ["--gpudirect", "rdma"]):
        _, notes = inject(launched("MPIJob", args=["-x", "NCCL_SOCKET_IFNAME=ib0"]), *flags)
        assert "way to the manifest's own NCCL_SOCKET_IFNAME" in notes and "over ssh" in notes


def test_warnings_fail_only_under_strict(fabricheck):
    path = DATA / "training.yaml"
    assert (fabricheck("lint", path).exit_code, fabricheck("lint", "--strict", path).exit_code) == (0, 1)


def test_inject_cures_what_it_promises_and_an_edit_after_it_is_noticed(inject, lint):
    fixed = env(NCCL_IB_HCA="mlx5_1", NCCL_SOCKET_IFNAME="net1", NCCL_IB_GID_INDEX="3")
    bodies, _ = inject(
        sound(env=fixed),
        "--replace-hardcoded",
        "--topology=required",
        "--topology-key=ib/torset",
        "--require-rdma",
    )
    assert not lint(*bodies)
    pod_specs(bodies)[0]["containers"][0]["resources"] = limits("rdma/roce")
    assert "rdma/roce, rdma/ib" in lint(*bodies)["workload.stale-injection"]["message"]
    assert not lint(*inject(bodies)[0])
