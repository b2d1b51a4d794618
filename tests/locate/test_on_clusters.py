"""The locator on real Slurm, Kubernetes, Soft-RoCE and OpenSM."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks.locate_trials import Score, World, three_tiers
from fabricheck.agent.bundle import agent_zip
from fabricheck.locate.routes import parse_routes

pytestmark = pytest.mark.cluster

TIMED_OUT = 124  # as `timeout` exits


def culprits(done):
    assert done.stdout, done.stderr
    return [part["name"] for part in json.loads(done.stdout)["culprits"]]


def test_a_throttled_host_is_named_drained_and_resumed_on_slurm(slurm, tmp_path):
    on_slurm = ["locate", "--on", "slurm", "--format", "json"]
    try:
        (tree := tmp_path / "topology.conf").write_text(slurm.run("scontrol", "show", "topology").stdout)
        benchmark = ["--suite=collectives", "--max-bytes=1M", "--step-factor=1024", "--min-busbw=0.1"]
        with slurm.slow("gpu3", "100mbit"):  # the benchmark falls short, so check calls the locator
            done = slurm.fabricheck(
                "check",
                *on_slurm[1:],
                *benchmark,
                "--cpu",
                "--nodes=4",
                "--topology",
                tree,
                "--out",
                tmp_path,
            )
        assert (culprits(done), done.returncode) == (["gpu3"], 1)
        done = slurm.fabricheck(*on_slurm, "--from-run", tmp_path, "--drain", "--dry-run")
        assert "would be drained" in done.stdout
        assert "drain" not in slurm.state("gpu3")
        slurm.fabricheck(*on_slurm, "--from-run", tmp_path, "--drain", "--max-drain", "10")
        assert "drain" not in slurm.state("gpu3")
        slurm.fabricheck(*on_slurm, "--from-run", tmp_path, "--drain")
        assert "gpu3 fabricheck: this host is slow" in slurm.run("sinfo", "-R", "-o", "%n %E").stdout
        with slurm.drained("gpu1", "new fan"):
            assert slurm.fabricheck(*on_slurm, "--undo").returncode == 0
            assert ("drain" in slurm.state("gpu1"), "drain" in slurm.state("gpu3")) == (True, False)
    finally:
        slurm.run("scontrol", "update", "NodeName=gpu3", "State=RESUME", check=False)


def test_nobody_is_named_on_a_healthy_slurm_cluster(slurm):
    done = slurm.fabricheck("locate", "--on", "slurm", "--cpu", "--nodes", "4", "--format", "json")
    assert (culprits(done), done.returncode) == ([], 0)
    assert json.loads(done.stdout)["safe_hosts"] == ["gpu1", "gpu2", "gpu3", "gpu4"]


def test_probes_and_cordons_on_kubernetes(kubernetes, fabricheck, tmp_path):
    where = ["locate", "--on", "kubernetes", "--namespace", kubernetes.namespace, "--format", "json"]
    done = fabricheck(*where, "--image", kubernetes.torch_image, "--cpu", "--out", tmp_path / "run")
    readings = json.loads(done.stdout)["evidence"]["locate"]["readings"]
    assert (culprits(done), done.exit_code) == ([], 0)
    assert {(one["src"], one["dst"]) for one in readings if one["gb_s"]} == {
        ("node1", "node2"),
        ("node2", "node1"),
    }

    rows = ["src,dst,gb_s", "node1,a,9", "node1,b,9", "a,b,9", "node2,a,2", "node2,b,2", "node2,node1,2"]
    try:
        fabricheck(*where, "--results", "-", "--drain", stdin="\n".join(rows))
        node = kubernetes.get("node/node2")
        assert node["spec"]["unschedulable"]
        assert node["metadata"]["annotations"]["fabricheck/cordon-reason"].startswith(
            "fabricheck: this host is slow"
        )
    finally:
        assert fabricheck(*where, "--undo").exit_code == 0
    node = kubernetes.get("node/node2")
    assert "unschedulable" not in node["spec"]
    assert "fabricheck/cordon-reason" not in node["metadata"]["annotations"]


@pytest.mark.timeout(600)
def test_perftest_on_soft_roce(softroce):
    (softroce.share / "agent.zip").write_bytes(agent_zip())
    shutil.copy(Path(__file__).with_name("perftest_in_guest.py"), softroce.share)
    softroce.run("cp /share/agent.zip /tmp")
    probe = "PYTHONPATH=/tmp/agent.zip timeout 180 python3 -u /share/perftest_in_guest.py"
    done = softroce.run(probe, check=False)
    if done.returncode == TIMED_OUT:  # no supervisor ends a pair that stalls in a starved guest
        print(done.stdout)
        done = softroce.run(probe)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads(done.stderr)
    assert [gb_s > 0 for gb_s in results["good"]] == [True, True]
    assert ["Failed to modify QP" in error for error in results["empty GID"]] == [True, True]


def test_faults_on_a_fabric_that_opensm_routed(ibsim):
    bed = ibsim(three_tiers(16, 4, 4, 4))
    world, score = (
        World(bed.run("ibnetdiscover").stdout, parse_routes([bed.run("dump_fts").stdout], "x")),
        Score(),
    )
    for seed in range(18):
        faults = world.draw(seed)
        score.add(world, faults, world.locate(faults, seed=seed))
    assert (score.false_blames, score.false_alarms, score.faults["missed"]) == (0, 0, 0)
    assert score.named_share >= 0.95
