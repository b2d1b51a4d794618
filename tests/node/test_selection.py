"""Which ports are selected, and what is said of the rest."""

import random
import re
import shutil
import tarfile

import pytest

from fabricheck.node.adapters import infiniband_guids
from tests.node.outcomes import Outcome, rails
from tests.node.trees import Tree, infiniband_node, roce_node

H100_RAILS = rails(0, 3, 4, 5, 6, 9, 10, 11)
DEAD_FABRIC = {"rdma.unusable": "warn", "rdma.rail-down": "warn"}


def build(root, ports):
    """`ports` gives each device as `ib400`, `eth100/MT4125` or, if it is down, `-ib10`."""
    tree = Tree(root)
    tree.interface("eth0", "192.168.0.5/24", default=True)
    for number, text in enumerate(ports.split()):
        down, layer, rate, model = re.fullmatch(r"(-?)(ib|eth)(\d+)/?(\w*)", text).groups()
        settings = {"rate": rate, "state": "DOWN" if down else "ACTIVE", "model": model or None, "slots": 1}
        if layer == "ib":
            tree.infiniband(f"mlx5_{number}", **settings)
        else:
            tree.roce(f"mlx5_{number}", f"net{number}", f"10.{number}.0.5/24", **settings)
    return tree


@pytest.mark.parametrize(
    ("ports", "selected", "problems"),
    [
        ("eth200/A " + "ib200/A " * 8, range(1, 9), {}),
        ("eth100/B " * 4 + "eth400/A " * 8, range(4, 12), {}),
        ("ib400/A " * 8 + "eth100/B " + "-eth40/B " * 3, range(8), {}),
        ("eth400/A " * 8 + "ib200/B " * 2, range(8), {}),
        ("ib400/A " * 8 + "ib200/A " * 2, range(8), {}),
        ("ib200/A " * 8 + "ib400/B " * 2, range(8), {}),
        ("eth400/A " * 8 + "eth400/B " * 2, range(8), {}),
        ("ib200/A " * 7 + "ib200/B", range(8), {}),
        ("ib100/A eth100/A eth100/A", [0], {}),
        ("eth400 eth400 eth100 eth100", [0, 1], {}),
        ("eth400 eth25", [0], {}),
        ("ib400 ib0", [0, 1], {}),
        ("ib400/A " * 7 + "ib200/A", range(8), {"rdma.slow-port": "fail"}),
        ("ib400/A " * 7 + "ib10/A ib200/A ib200/A", range(8), {"rdma.slow-port": "fail"}),
        ("ib400/A " * 6 + "ib100/A ib200/A ib100/B", range(8), {"rdma.slow-port": "fail"}),
        ("ib400/A ib100/A", [0, 1], {"rdma.slow-port": "fail"}),
        ("eth400 " * 6 + "-eth40 -eth40 " + "eth100 " * 4, range(6), {"rdma.rail-down": "fail"}),
        ("ib400/A " * 4 + "-ib10/A " * 4, range(4), {"rdma.rail-down": "warn"}),
        ("ib400/A " + "-ib10/A " * 7 + "eth100/B " * 4, [0], {"rdma.rail-down": "warn"}),
        ("-ib10/A " * 2 + "eth100/B", [], DEAD_FABRIC),
        ("-eth40/A " * 8 + "eth100/B " * 4, [], DEAD_FABRIC),
        ("-eth40/A " * 2 + "eth100/B", [2], {"rdma.mostly-down": "warn"}),
        ("ib400/A " + "-eth40/B " * 4, [0], {}),
        ("ib400/A " * 7 + "-ib10/A " + "ib400/B " * 2, range(7), {"rdma.rail-down": "fail"}),
        ("ib400/A " * 7 + "ib200/A " + "ib400/B " * 2, range(8), {"rdma.slow-port": "fail"}),
        ("ib400/A " * 4 + "ib200/A " * 4, range(4), {"rdma.maybe-slow-rails": "warn"}),
        ("ib400/A ib200/A ib400/A", [0, 2], {"rdma.maybe-slow-rails": "warn"}),
        ("-ib10/A -ib10/A", [], {"rdma.unusable": "warn"}),
    ],
)
def test_rails_are_told_from_side_adapters(tmp_path, ports, selected, problems):
    outcome = Outcome(build(tmp_path, ports))
    assert (outcome.selected, outcome.problems) == (rails(*selected), problems)
    assert all(outcome.reasons.values())


@pytest.mark.parametrize(
    ("ports", "wanted", "problems"),
    [
        ("ib400/A " * 4 + "-ib10/A " * 4, {"expect_hcas": 4}, {}),
        ("ib400/A " * 3 + "ib200/A", {"expect_hcas": 3}, {}),
        ("ib400/A " * 2, {"expect_hcas": 4}, {"rdma.adapter-count": "fail"}),
        ("ib400/A " * 2, {"expect_hcas": 1}, {"rdma.adapter-count": "warn"}),
        ("ib400/A ib400/A ib200/A ib200/A", {"expect_hcas": 4}, {"rdma.slow-port": "fail"}),
        ("ib200/A " * 2, {"expect_rate": 400}, {"rdma.below-expected-rate": "fail"}),
        ("ib200/A " * 8 + "ib400/B " * 2, {"expect_rate": 400}, {"rdma.below-expected-rate": "fail"}),
        ("-ib10/A " * 8 + "eth100/B", {"expect_hcas": 1}, {}),
        (
            "-ib10/A " * 8 + "eth100/B",
            {"require_rdma": True},
            {"rdma.required": "fail", "rdma.rail-down": "warn"},
        ),
        (
            "ib400/A " * 6 + "-ib10/A " * 2 + "ib400/B " * 2,
            {"expect_hcas": 8},
            {"rdma.adapter-count": "fail", "rdma.rail-down": "fail"},
        ),
        ("", {"expect_rate": 400}, {"rdma.required": "fail"}),
        ("", {"require_rdma": True}, {"rdma.required": "fail"}),
        (
            "eth400 " * 6 + "-eth40 -eth40 " + "eth100 " * 4,
            {"expect_hcas": 8},
            {"rdma.adapter-count": "fail", "rdma.rail-down": "fail"},
        ),
    ],
)
def test_expectations(tmp_path, ports, wanted, problems):
    assert Outcome(build(tmp_path, ports), **wanted).problems == problems


def test_one_ailing_rail_is_always_named_whatever_the_order_and_the_side_ports(tmp_path):
    rng = random.Random(3)
    for trial in range(25):
        layer, ailing = rng.choice(["ib", "eth"]), rng.choice(["-{}40/A", "{}200/A", "{}100/A"])
        sides = rng.choice([[], ["eth100/B"] * 4, ["eth25/C", "-eth40/C"], [f"{layer}200/B"] * 2])
        ports = [ailing.format(layer), *[f"{layer}400/A"] * rng.choice([3, 7]), *sides]
        shuffled = rng.sample(ports, len(ports))
        outcome = Outcome(build(tmp_path / str(trial), " ".join(shuffled)))
        named = [finding.subject for finding in outcome.findings if finding.level != "pass"]
        assert named == [f"node/mlx5_{shuffled.index(ports[0])}"], shuffled
        assert outcome.selected == rails(*(i for i, port in enumerate(shuffled) if re.match(r"\w+/A", port)))


def from_ibstat(root, text):
    tree = Tree(root)
    tree.interface("eth0", "192.168.0.5/24", default=True)
    for number, (name, block) in enumerate(re.findall(r"CA '(\w+)'\n((?:\t.*\n?)+)", text)):
        facts = dict(re.findall(r"\t+(.+): (.+)", block))
        settings = {"rate": facts["Rate"], "state": facts["State"].upper(), "model": facts["CA type"]}
        if facts["Link layer"] == "InfiniBand":
            tree.infiniband(name, sm_lid=int(facts["SM lid"]), guid=int(facts["Port GUID"], 16), **settings)
        else:
            tree.roce(name, f"net{number}", f"10.{number}.0.5/24", **settings)
        tree.write(f"sys/class/infiniband/{name}/sys_image_guid", facts["System image GUID"])
    return tree


@pytest.mark.parametrize(
    ("name", "selected", "down"),
    [
        ("a100.all.active.0", rails(*range(1, 9)), []),
        ("h100.all.active.1", H100_RAILS, []),
        ("h100.some.down.0", H100_RAILS, []),
        ("h100.some.down.with.polling.1", rails(0, 3, 4, 6, 9, 10), ["node/mlx5_5", "node/mlx5_11"]),
    ],
)
def test_real_nodes_from_ibstat(tmp_path, corpus, fabricheck, name, selected, down):
    tree = from_ibstat(tmp_path, (corpus / "ibstat" / f"ibstat.47.0.{name}").read_text())
    for outcome in (Outcome(tree), Outcome(tree, expect_hcas=8)):
        assert outcome.selected == selected
        assert [finding.subject for finding in outcome.findings if finding.id == "rdma.rail-down"] == down
    assert fabricheck("detect", "--root", tmp_path, "--expect-hcas", 8).exit_code == bool(down)


def test_a_real_h100_snapshot(tmp_path, corpus):
    tree = Tree(tmp_path)
    shutil.rmtree(tmp_path)
    with tarfile.open(corpus / "sysfs" / "gpud-h100.tar.gz") as archive:
        archive.extractall(tmp_path / "sys/class/infiniband", filter="data")
    outcome = Outcome(tree, expect_hcas=8, expect_rate=400)
    assert (outcome.selected, outcome.problems) == (rails(0, 1, 4, 5, 6, 7, 8, 9), {})


def test_a_copy_of_the_class_directory_alone_is_enough(tmp_path):
    tree = roce_node(tmp_path)
    for part in ("dev", "proc", "sys/class/net", "sys/class/infiniband_verbs"):
        shutil.rmtree(tmp_path / part)
    for table in list(tmp_path.rglob("gids")):
        shutil.rmtree(table)
    assert Outcome(tree).env["NCCL_IB_HCA"] == "=mlx5_0:1,mlx5_1:1"


def test_adapters_far_from_the_gpus_are_for_storage(tmp_path):
    tree = infiniband_node(tmp_path, rails=2, gpus=True)
    tree.infiniband("mlx5_2", pci=tree.function())
    tree.infiniband("mlx5_3", pci=tree.function())
    outcome = Outcome(tree)
    assert (outcome.selected, outcome.problems) == (rails(0, 1), {})
    assert "NODE from the GPUs" in outcome.reasons["mlx5_2"]
    assert [list(port.gpu_distances.values()) for port in outcome.node.selected] == [
        ["PIX", "SYS"],
        ["SYS", "PIX"],
    ]


def test_without_pcie_switches_the_other_socket_is_far(tmp_path):
    tree = infiniband_node(tmp_path, rails=0)
    tree.gpu()
    for number, numa_node in enumerate((0, 1, 0)):
        tree.infiniband(f"mlx5_{number}", pci=tree.function(numa_node=numa_node))
    assert Outcome(tree).selected == rails(0, 2)


def test_distances_through_nested_switches_and_one_root_complex(tmp_path):
    tree = Tree(tmp_path)
    switch = tree.switch()
    tree.gpu(switch)
    tree.infiniband("nested", pci=tree.function(tree.function(switch)))
    root_complex = switch.rsplit("/", 2)[0]
    tree.files(root_complex, numa_node=0)
    tree.infiniband("sibling", pci=tree.function(root_complex))
    assert [port.gpu_distance for port in Outcome(tree).node.ports] == ["PXB", "PHB"]


def test_slow_ports_that_are_the_only_ones_of_their_gpus_are_rails(tmp_path):
    tree = infiniband_node(tmp_path, rails=4, gpus=True)
    for device in rails(2, 3):
        tree.write(f"sys/class/infiniband/{device}/ports/1/rate", "200 Gb/sec (2X NDR)")
    outcome = Outcome(tree)
    assert (outcome.selected, outcome.problems) == (rails(0, 1, 2, 3), {"rdma.slow-port": "fail"})


@pytest.mark.parametrize(
    ("fault", "selected", "failure"),
    [({"rate": 25}, range(4), "rdma.below-expected-rate"), ({"state": "DOWN"}, (), "rdma.required")],
)
def test_storage_never_stands_in_for_the_adapters_beside_the_gpus(tmp_path, fault, selected, failure):
    tree = infiniband_node(tmp_path, rails=4, gpus=True, **fault)
    for device in rails(4, 5):
        tree.infiniband(device, pci=tree.function())
    outcome = Outcome(tree, expect_rate=400)
    assert (outcome.selected, outcome.problems[failure]) == (rails(*selected), "fail")


def test_a_management_port_does_not_stand_in_for_rails_without_addresses(tmp_path):
    tree = Tree(tmp_path)
    tree.roce("mlx5_0", "eth0", "192.168.0.5/24", default=True, rate=25, model="MT4127")
    for number in (1, 2):
        tree.roce(f"mlx5_{number}", f"net{number}")
    outcome = Outcome(tree)
    assert (outcome.selected, outcome.problems) == ([], DEAD_FABRIC)


def test_an_adapter_that_fell_off_the_bus(tmp_path):
    tree = infiniband_node(tmp_path, rails=4, gpus=True)
    shutil.rmtree(tmp_path / "sys/class/infiniband/mlx5_2")
    assert Outcome(tree).problems == {"rdma.gpu-without-rail": "warn"}


def test_a_storage_fabric_of_equal_speed_is_told_by_its_subnet(tmp_path):
    tree = infiniband_node(tmp_path, rails=4)
    tree.infiniband("mlx5_4", sm_lid=77)
    assert "another InfiniBand subnet" in Outcome(tree).reasons["mlx5_4"]


def test_a_management_port_of_equal_speed_is_told_by_its_default_route(tmp_path):
    tree = Tree(tmp_path)
    for number in range(5):
        tree.roce(f"mlx5_{number}", f"net{number}", f"10.{number}.0.5/24", default=number == 0)
    assert Outcome(tree).selected == rails(1, 2, 3, 4)


def test_a_pod_uses_only_the_devices_that_it_was_given(tmp_path):
    tree = Tree(tmp_path)
    for number in range(4):
        tree.infiniband(f"mlx5_{number}", opens=number == 2, state="DOWN" if number == 0 else "ACTIVE")
    tree.interface("eth0", "192.168.0.5/24", default=True)
    outcome = Outcome(tree)
    assert (outcome.selected, outcome.problems) == (["mlx5_2"], {})
    assert "mlx5_0:1, mlx5_1:1, mlx5_3:1" in outcome.finding("rdma.not-given").message
    assert "/dev/infiniband/uverbs1 is missing" in outcome.reasons["mlx5_1"]


def test_a_container_without_device_nodes(tmp_path):
    outcome = Outcome(infiniband_node(tmp_path, rails=2, opens=False))
    assert "NCCL_IB_HCA" not in outcome.env
    assert "/dev/infiniband" in outcome.finding("rdma.unusable").fix


def test_a_port_without_a_subnet_manager(tmp_path):
    tree = infiniband_node(tmp_path, rails=3)
    tree.infiniband("mlx5_3", state="INIT")
    assert "subnet manager" in Outcome(tree).finding("rdma.rail-down").fix


def test_dual_port_cards(tmp_path):
    tree = infiniband_node(tmp_path / "uncabled", rails=0)
    for card in range(2):
        first = tree.function()
        tree.infiniband(f"mlx5_{2 * card}", pci=first)
        tree.infiniband(f"mlx5_{2 * card + 1}", pci=tree.function(beside=first), state="DOWN")
    assert (Outcome(tree).selected, Outcome(tree).problems) == (rails(0, 2), {})

    tree = infiniband_node(tmp_path / "cabled", rails=0)
    for device, port in (("ibp1", 1), ("ibp1", 2), ("ibp2", 1), ("ibp2", 2)):
        tree.infiniband(device, port=port, state="DOWN" if (device, port) == ("ibp2", 2) else "ACTIVE")
    outcome = Outcome(tree)
    assert outcome.env["NCCL_IB_HCA"] == "=ibp1:1,ibp1:2,ibp2:1"
    assert outcome.finding("rdma.rail-down").subject == "node/ibp2:2"
    assert len(set(infiniband_guids(tree.root))) == 4


@pytest.mark.parametrize(("on_host", "rates"), [(True, {"pf": 400}), (False, {"vf0": 200, "vf1": 200})])
def test_virtual_functions_share_their_port(tmp_path, on_host, rates):
    tree = Tree(tmp_path)
    parent = tree.function()
    tree.infiniband("pf", pci=parent, opens=on_host)
    for name in ("vf0", "vf1"):
        function = tree.function(beside=parent)
        tree.link(f"{function}/physfn", parent)
        tree.infiniband(name, pci=function)
    assert Outcome(tree).node.rates_gbit_s == rates


def test_efa_gets_no_device_list(tmp_path):
    tree = infiniband_node(tmp_path, rails=0)
    for name in ("rdmap1s0", "rdmap2s0"):
        tree.port(name, "Unknown", rate=100, pci=tree.function(vendor="0x1d0f"))
    outcome = Outcome(tree, require_rdma=True)
    assert (len(outcome.selected), outcome.problems, outcome.env["FI_PROVIDER"]) == (2, {}, "efa")
    assert "NCCL_IB_HCA" not in outcome.env


def test_soft_roce_and_iwarp_give_way(tmp_path):
    tree = roce_node(tmp_path, rails=3)
    tree.write("sys/class/infiniband/mlx5_0/parent", "net1")
    tree.write("sys/class/infiniband/mlx5_1/node_type", "4: RNIC")
    outcome = Outcome(tree)
    assert outcome.selected == ["mlx5_2"]
    assert "Soft-RoCE" in outcome.reasons["mlx5_0"]
    assert "iWARP" in outcome.reasons["mlx5_1"]


def test_no_rdma_is_said_and_passes(tmp_path):
    outcome = Outcome(infiniband_node(tmp_path, rails=0))
    assert outcome.env == {"NCCL_SOCKET_IFNAME": "eth0", "GLOO_SOCKET_IFNAME": "eth0"}
    assert "NCCL_IB_HCA stays unset" in outcome.finding("rdma.none").message
    assert not outcome.problems
