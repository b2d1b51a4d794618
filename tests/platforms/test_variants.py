"""Builds beside the gallery's, in which PCIe or a second model of host decides what to expect."""

from dataclasses import replace

import pytest

from tests.logs import problems
from tests.node.trees import Tree
from tests.platforms.cluster import Cluster
from tests.platforms.gallery import GALLERY, GEN4, Platform, mlx5, nvidia_host, rail
from tests.support import ids

A100, L40S = "NVIDIA A100-SXM4-80GB", "NVIDIA L40S"
QEMU_SLOT = {"max_link_width": 32, "max_link_speed": "16.0 GT/s PCIe"}


def host(root, gpus, *, gpu=None, adapter=None, slot=None, virtual=False, rate=400):
    """A rail beside each GPU. `gpu`, `adapter` and `slot` change the PCI functions' files."""
    nvidia_host(tree := Tree(root), virtual=virtual)
    for number in range(gpus):
        switch = tree.switch()
        card = tree.function(switch, **adapter or {})
        rail(tree, f"mlx5_{number}", card, rate=rate)
        tree.files(own := tree.gpu(switch), **gpu or {})
        for function in (card, own):
            tree.files(function.rpartition("/")[0], **slot or {})
    return tree


def hosts(trees, gpu, gpus, ring, busbw, **conditions):
    platform = Platform(None, gpu, gpus, mlx5(*range(gpus)), ring, busbw, "", nvswitch=False)
    return Cluster(platform, {f"gpu{number}": tree for number, tree in enumerate(trees)}, **conditions)


def line_rate(report):
    return next(one for one in report.findings if one.id == "bandwidth.line-rate")


@pytest.mark.parametrize(("gpu", "gpus", "ring"), [(L40S, 1, 0), (A100, 4, 100), (A100, 4, 220)])
def test_gpus_of_an_older_pcie_than_their_adapters(tmp_path, gpu, gpus, ring):
    fleet = hosts([host(tmp_path, gpus, gpu=GEN4)] * 2, gpu, gpus, ring, 23 * gpus)
    report = fleet.judged("collectives")
    assert report.verdict == fleet.judged("moe").verdict == "pass"
    assert ("the GPUs' PCIe links" in line_rate(report).message) == (ring != 100)
    assert replace(fleet, speed=0.5).judged("collectives").verdict == "fail"


@pytest.mark.parametrize(
    "links",
    [{"slot": QEMU_SLOT, "virtual": True}, {"gpu": dict.fromkeys(GEN4, "2.5 GT/s PCIe")}],
    ids=["QEMU's slots", "a GPU that saves power"],
)
def test_a_limit_that_is_not_real_does_not_lower_the_bar(tmp_path, links):
    fleet = hosts([host(tmp_path, 1, **links)] * 2, "NVIDIA H100 PCIe", 1, 0, 48, speed=0.5)
    assert fleet.judged("collectives").verdict == fleet.judged("locate").verdict == "fail"


@pytest.mark.parametrize(("speed", "verdict"), [(1, "pass"), (0.5, "fail")])
def test_data_direct_bypasses_the_link_that_a_gb300s_adapter_shows(tmp_path, speed, verdict):
    tree = host(tmp_path, 4, adapter={"max_link_speed": "64.0 GT/s PCIe"}, rate=800)
    tree.function(vendor="0x15b3", device="0x2100")
    fleet = hosts([tree] * 2, "NVIDIA GB300", 4, 680, 385, speed=speed)
    assert fleet.judged("node", "collectives").verdict == verdict


def test_slots_that_hold_adapters_back_fail_only_the_odd_host(tmp_path):
    narrow = host(tmp_path / "x8", 1, adapter={"current_link_width": 8}, slot={"max_link_width": 8})
    report = hosts([narrow] * 2, L40S, 1, 0, 25).judged("node", "collectives")
    assert (report.verdict, {one.fix[-23:] for one in problems(report)}) == (
        "warn",
        {"Move it to a wider one."},
    )
    wide = host(tmp_path / "x16", 1)
    older = host(tmp_path / "gen4", 1, adapter=GEN4, slot={"max_link_speed": "16.0 GT/s PCIe"})
    for odd in (narrow, older):
        report = hosts([wide, wide, odd], L40S, 1, 0, 48).judged("node")
        assert (ids(report.findings, "fail"), report.safe_hosts) == ({"odd.pcie-slots"}, ("gpu0", "gpu1"))


def test_a_mixed_fleet_is_held_to_its_slowest_model(tmp_path):
    new, old = host(tmp_path / "new", 4), host(tmp_path / "old", 4, rate=200)
    fleet = hosts([new, new, new, old], "NVIDIA H200", 4, 370, 95)
    assert ids(fleet.judged("node").findings, "fail") == {"odd.rate"}
    fleet.others = {"gpu3": replace(fleet.platform, gpu=A100, ring_gb_s=220)}
    report = fleet.judged("node", "collectives")
    assert (report.verdict, ids(report.findings), line_rate(report).level) == ("warn", {"odd.rate"}, "pass")


def test_a_ring_through_h100s_and_h800s_is_held_to_the_h800s(cluster):
    fleet = cluster("H800", hosts=3, others=dict.fromkeys(("gpu0", "gpu1"), GALLERY["DGX H100"]))
    assert fleet.judged("collectives").verdict == "pass"


def test_an_aws_machine_without_gpudirect_is_not_told_to_load_a_module(tmp_path):
    nvidia_host(tree := Tree(tmp_path), virtual=True)
    for _ in range(2):
        tree.gpu()
    tree.port("rdmap0s27", "Unknown", pci=tree.function(vendor="0x1d0f"), rate=100, model=None, slots=0)
    for gpu, expected in ((L40S, set()), (A100, {"nccl.gpudirect-off"})):
        platform = Platform(None, gpu, 2, ("rdmap0s27",), 20, 11, "", "Libfabric", gpudirect=False)
        report = Cluster(platform, {"gpu0": tree, "gpu1": tree}).judged("collectives")
        assert ids(report.findings) == expected
