"""Every platform through the whole verdict: healthy, with a dead rail, at half speed, and on sockets."""

import shutil
from dataclasses import replace

import pytest

from fabricheck.node.rules.judge import judge_detection
from tests.platforms.gallery import GALLERY
from tests.support import ids

CHECK = ("node", "collectives")
pytestmark = pytest.mark.parametrize("name", GALLERY)


def finding(report, id):
    return next(one for one in report.findings if one.id == id)


def test_healthy(cluster, name):
    report = cluster(name).judged("node", "locate", "collectives", "moe")
    assert (report.verdict, ids(report.findings)) == ("pass", set())
    assert len(report.safe_hosts) == 2
    assert {port.adapter for port in report.evidence.preflight.selected_ports("gpu0")} == set(
        GALLERY[name].rails
    )
    assert GALLERY[name].narrowest in finding(report, "bandwidth.line-rate").message


@pytest.mark.parametrize("suite", ["collectives", "moe"])
def test_one_benchmark_alone(cluster, name, suite):
    assert cluster(name).judged(suite).verdict == "pass"


def test_a_dead_rail(cluster, name):
    rail = GALLERY[name].rails[1]

    def kill(tree):
        device = tree.root / "sys/class/infiniband" / rail
        if not device.exists():
            tree.files(f"sys/class/net/{rail}", operstate="down")
        elif name == "AWS p5":  # EFA's driver always says ACTIVE
            shutil.rmtree(device)
        else:
            tree.files(f"{device}/ports/1", state="1: DOWN", phys_state="2: Polling")

    report = cluster(name, kill).judged("node")
    detected = judge_detection(report.evidence.preflight.detection("gpu1"))
    assert ids(detected, "fail") == ids(report.findings, "fail") - {"odd.adapter-count"}
    failures = [one for one in report.findings if one.level == "fail"]
    assert "odd.adapter-count" in ids(failures) <= {"odd.adapter-count", "rdma.rail-down"}
    assert {one.hosts for one in failures} == {("gpu1",)}
    if name != "AWS p5":
        assert finding(report, "rdma.rail-down").subject == f"gpu1/{rail}"


def test_half_speed(cluster, name):
    report = cluster(name, speed=0.5).judged(*CHECK)
    assert (report.verdict, ids(report.findings)) == ("fail", {"bandwidth.line-rate"})


def test_on_sockets(cluster, name):
    without_the_plugin = replace(GALLERY[name], settings={}) if "GKE" in name else None
    report = cluster(name, network="Socket", speed=0.02, platform=without_the_plugin).judged(*CHECK)
    assert ids(report.findings, "fail") == {"nccl.socket-fallback"}
