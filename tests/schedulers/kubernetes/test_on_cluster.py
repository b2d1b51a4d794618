import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from fabricheck.run.check import PlannedRun
from fabricheck.schedulers.kubernetes import admission, security
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.schedulers.target import Target
from fabricheck.suites.benchmarks.options import SweepOptions
from fabricheck.suites.options import CheckOptions
from tests.schedulers.kubernetes.runs import HANGING, Run, leftovers, provide_hanging_torch
from tests.support import doc_commands, ids

pytestmark = pytest.mark.cluster


@pytest.fixture
def check(kubernetes, fabricheck, tmp_path):
    where = ["--on=kubernetes", f"--namespace={kubernetes.namespace}", f"--image={kubernetes.torch_image}"]
    return lambda *more: fabricheck(
        "check", *where, "--cpu", "--selector=bed/real", f"--out={tmp_path}/run", *more
    )


def test_collectives_and_moe_pass_across_two_kubelets(kubernetes, tmp_path):
    run = Run(
        kubernetes, tmp_path, "whole", "--suite=moe", "--env=HF_TOKEN=hunter22", "--env=NCCL_NOTE=$(HOME) $$"
    )
    assert (run.status, run.report["verdict"], run.report["transport"]) == (0, "pass", "gloo"), run.problems()
    assert {one["op"] for one in run.report["measurements"]} >= {"all-reduce", "moe-dispatch", "moe-combine"}
    ranks = run.report["evidence"]["ranks"]
    assert {(rank["rank"], rank["host"]) for rank in ranks} == {(0, "node1"), (1, "node2")}
    assert ranks[0]["settings"]["NCCL_NOTE"] == "$(HOME) $$"
    assert run.report["evidence"]["plan"]["facts"]["roles"] == "master node1; worker node2"
    assert not [path for path in run.directory.rglob("*.*") if b"hunter22" in path.read_bytes()]
    assert not leftovers(kubernetes, "whole")


def test_two_runs_that_want_the_same_adapters_take_turns(kubernetes, tmp_path):
    def planned(name):
        options = CheckOptions(
            suites=("collectives",),
            out=tmp_path / name,
            target=Target(on="kubernetes", cpu=True, image=kubernetes.torch_image),
            kubernetes=KubernetesOptions(namespace=kubernetes.namespace, selector="bed/real"),
            sweep=SweepOptions(max_bytes=1024, iterations=1),
        )
        return PlannedRun(options)

    with kubernetes.resources({"rdma/ib": 1}), ThreadPoolExecutor() as pool:
        plans = [planned("first"), planned("second")]
        assert [one.plan.facts["RDMA"] for one in plans] == ["InfiniBand (rdma/ib=1)"] * 2
        reports = list(pool.map(PlannedRun.execute, plans))
    assert [(ids(report.findings), report.transport) for report in reports] == [(set(), "gloo")] * 2


def test_every_missing_permission_is_named_before_anything_starts(kubernetes, check, tmp_path):
    kubernetes.kubectl("create", "role", "some", "--verb=*", "--resource=jobs,pods,services,configmaps")
    kubernetes.kubectl(
        "create", "rolebinding", "some", "--role=some", f"--serviceaccount={kubernetes.namespace}:default"
    )
    result = check(
        "--test-id=denied", "--kubeconfig", kubernetes.kubeconfig_for("default", tmp_path / "config")
    )
    assert result.exit_code == 3
    assert "list nodes; create, get pods/exec; create, delete secrets" in result.stderr
    assert not leftovers(kubernetes, "denied")


def test_the_server_is_asked_first(kubernetes, check, tmp_path):
    (tmp_path / "typo.yaml").write_text("spec: {hostNetwrok: true}")
    assert (
        'unknown field "spec.template.spec.hostNetwrok"'
        in check("--pod-patch", tmp_path / "typo.yaml").stderr
    )
    assert "there is no namespace absent" in check("--namespace=absent").stderr

    kubernetes.kubectl(
        "label", "namespace", kubernetes.namespace, "pod-security.kubernetes.io/enforce=baseline"
    )
    fitted = check("--dry-run")
    assert (fitted.exit_code, "IPC_LOCK" in fitted.stdout) == (0, False)
    assert "Pod Security is baseline" in fitted.stderr
    (tmp_path / "host.yaml").write_text("spec: {hostNetwork: true}")
    attempt = partial(check, "--dry-run", "--pod-patch", tmp_path / "host.yaml")
    refused = kubernetes.wait(lambda: (result := attempt()).exit_code == 3 and result, "the policy")
    assert "pod-security.kubernetes.io/enforce=privileged" in refused.stderr
    assert not kubernetes.get("jobs,pods,services")


def test_a_refusal_that_the_dry_run_missed_is_read_from_the_job(kubernetes, check, monkeypatch):
    monkeypatch.setattr(security, "level_of_namespace", lambda _: "privileged")
    monkeypatch.setattr(admission, "rehearse", lambda *_: None)  # as for someone who may not create pods
    kubernetes.kubectl(
        "label", "namespace", kubernetes.namespace, "pod-security.kubernetes.io/enforce=baseline"
    )
    result = check("--suite=node")
    assert (result.exit_code, "[kubernetes.pod-refused]" in result.stdout) == (3, True)
    assert "enforce=privileged" in result.stdout


def test_keep_and_clean(kubernetes, check, fabricheck, tmp_path):
    def clean(*arguments):
        result = fabricheck(
            "clean", "--on=kubernetes", "--namespace", kubernetes.namespace, "--format=json", *arguments
        )
        assert result.exit_code == 0
        return {one["subject"]: one["id"] for one in json.loads(result.stdout)["findings"]}

    provide_hanging_torch(kubernetes)
    going = Run(kubernetes, tmp_path, "going", "--nodes=node2", patch=HANGING)
    try:
        kept = Run(
            kubernetes, tmp_path, "kept", "--keep", "--nodes=node1", f"--image={kubernetes.busybox_image}"
        )
        assert "fabricheck clean --on kubernetes" in (kept.status and kept.stderr)
        going.wait_until_under_way()
        assert "test id kept is in use" in check("--test-id=kept").stderr
        kubernetes.kubectl("wait", "--for=condition=Failed", "job/fabricheck-master-kept", "--timeout=90s")

        assert clean("--dry-run") == {"kept": "clean.would-remove", "going": "clean.running"}
        assert len(leftovers(kubernetes, "kept")) == 5
        assert clean() == {"kept": "clean.removed", "going": "clean.running"}
        assert clean("going", "typo") == {"going": "clean.removed", "typo": "clean.not-found"}
        assert not leftovers(kubernetes, "kept") + leftovers(kubernetes, "going")
        assert ("kubernetes.pod-deleted", "node2") in going.problems()
    finally:
        going.process.kill()


def test_the_guides_commands_are_accepted_by_a_gpu_cluster(kubernetes, fabricheck, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FABRICHECK_NAMESPACE", kubernetes.namespace)
    (tmp_path / "pod.yaml").write_text("spec: {hostNetwork: true}")
    pool = {f"gpu0{number}": {"agentpool": "gpu", "ib/torset": "torset-00"} for number in range(1, 5)}
    commands = [words for words in doc_commands("kubernetes.md") if words[0] != "report"]
    assert len(commands) > 3
    with kubernetes.fake_nodes(pool, resources={"nvidia.com/gpu": "8", "rdma/ib": "8"}):
        for words in commands:
            result = fabricheck(*words, *([] if words[0] == "place" else ["--dry-run"]))
            assert result.exit_code == 0, (words, result.stderr)
