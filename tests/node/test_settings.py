"""GID indexes, bonds and interfaces."""

import pytest

from fabricheck.node.user import installed_nccl
from tests.node.outcomes import Outcome
from tests.node.trees import Tree, infiniband_node, roce_node


def macvlan_pod(root, *first_slots):
    """Other pods hold the slots below ours, which read as empty here."""
    tree = infiniband_node(root, rails=0)
    for number, slot in enumerate(first_slots):
        tree.roce(f"mlx5_{number}", f"net{number + 1}", f"10.{number}.0.5/24", first_slot=slot, slots=16)
    return tree


def test_every_library_gets_the_same_ports(tmp_path):
    assert Outcome(roce_node(tmp_path)).env == {
        "NCCL_IB_HCA": "=mlx5_0:1,mlx5_1:1",
        "NVSHMEM_HCA_LIST": "mlx5_0:1,mlx5_1:1",
        "UCX_NET_DEVICES": "mlx5_0:1,mlx5_1:1",
        "NCCL_SOCKET_IFNAME": "eth0",
        "GLOO_SOCKET_IFNAME": "eth0",
    }


@pytest.mark.parametrize(
    ("slots", "nccl", "index", "level"),
    [
        ((0, 0), "2.20.5", "3", None),
        ((0, 0), "2.21.5", None, None),
        ((0, 0), None, None, None),
        ((4, 4), "2.25.1", "7", None),
        ((4, 4), "2.26.2", None, None),
        ((4, 8), "2.18.1", None, "fail"),
        ((4, 8), "2.23.4", None, "warn"),
        ((4, 8), "2.28", None, None),
    ],
)
def test_a_gid_index_only_where_nccl_needs_one_and_one_fits(tmp_path, monkeypatch, slots, nccl, index, level):
    monkeypatch.setattr("sys.path", [])
    outcome = Outcome(macvlan_pod(tmp_path, *slots), nccl_version=nccl)
    assert outcome.env.get("NCCL_IB_GID_INDEX") == outcome.env.get("NVSHMEM_IB_GID_INDEX") == index
    assert outcome.problems == ({"roce.no-common-gid": level} if level else {})


def test_infiniband_never_gets_a_gid_index(tmp_path):
    assert "NCCL_IB_GID_INDEX" not in Outcome(infiniband_node(tmp_path, rails=1), nccl_version="2.14.3").env


def test_nccl_is_steered_away_from_a_bad_choice_of_its_own(tmp_path):
    tree = Tree(tmp_path / "zeroconf")
    tree.roce("mlx5_0", "net1", "169.254.3.3/16", "10.1.0.5/24")
    assert Outcome(tree).env["NCCL_IB_GID_INDEX"] == "5"

    tree = Tree(tmp_path / "ipv6")
    tree.roce("mlx5_0", "net1", "2001:db8:1::5/64")
    assert Outcome(tree).env["NCCL_IB_GID_INDEX"] == "3"
    tree.roce("mlx5_1", "net2", "2001:db8:2::5/64", first_slot=4)
    outcome = Outcome(tree)
    assert (outcome.env["NCCL_IB_ADDR_FAMILY"], outcome.problems) == ("AF_INET6", {})
    assert "NCCL_IB_GID_INDEX" not in outcome.env


def test_the_users_address_range_chooses_the_gid(tmp_path):
    tree = Tree(tmp_path)
    tree.roce("mlx5_0", "net1", "10.1.0.5/24", "10.2.0.5/24")
    assert (
        Outcome(tree, nccl_version="2.19.3", NCCL_IB_ADDR_RANGE="10.2.0.0/16").env["NCCL_IB_GID_INDEX"] == "5"
    )


def test_a_port_with_only_a_link_local_address_is_not_on_the_fabric(tmp_path):
    tree = roce_node(tmp_path, rails=3)
    tree.roce("mlx5_3", "net4")
    tree.port("mlx5_4", "Ethernet")
    outcome = Outcome(tree)
    assert outcome.selected == ["mlx5_0", "mlx5_1", "mlx5_2"]
    assert "link-local" in outcome.finding("rdma.rail-down").message
    assert "no GID" in outcome.reasons["mlx5_4"]


def test_roce_v1_alone_and_mixed_mtus(tmp_path):
    tree = roce_node(tmp_path)
    tree.write("sys/class/net/net2/mtu", 1500)
    tree.write("sys/class/infiniband/mlx5_0/ports/1/gid_attrs/types/3", "IB/RoCE v1")
    outcome = Outcome(tree)
    assert set(outcome.problems) == {"roce.v1-only", "roce.mixed-mtu"}
    assert outcome.finding("roce.mixed-mtu").subject == "node/mlx5_1"


def test_bonds(tmp_path):
    tree = Tree(tmp_path)
    tree.roce("mlx5_bond_0", "bond0.7", "10.1.0.5/24", rate=200)
    tree.link("sys/class/net/bond0.7/lower_bond0", "sys/class/net/bond0")
    tree.files("sys/class/net/bond0/bonding", slaves="p0 p1", mode="802.3ad 4")
    for member in ("p0", "p1"):
        tree.interface(member, speed=200000)
    assert Outcome(tree).node.rates_gbit_s == {"mlx5_bond_0": 400}
    assert Outcome(tree).problems == {"roce.bond-one-queue-pair": "warn"}
    tree.files("sys/class/net/p1", operstate="down", speed=-1)
    assert Outcome(tree, NCCL_IB_QPS_PER_CONNECTION="4").problems == {"roce.bond-member-down": "fail"}


def interfaces(root, *specifications):
    tree = Tree(root)
    for name, address, settings in specifications:
        tree.interface(name, *address.split(), **settings)
    return tree


@pytest.mark.parametrize(
    ("specifications", "nccl", "problems"),
    [
        ([("eth0", "10.0.0.5/24", {}), ("ens5", "10.9.0.5/24", {"default": True})], "ens5", set()),
        (
            [
                ("wan", "10.0.0.5/24", {"default": True, "metric": 600}),
                ("lan", "10.9.0.5/24", {"default": True}),
            ],
            "lan",
            set(),
        ),
        (
            [
                ("docker0", "172.17.0.1/16", {}),
                ("usb0", "169.254.3.1/16", {"default": True}),
                ("eno1", "10.0.0.5/24", {}),
            ],
            "eno1",
            set(),
        ),
        ([("eth0", "fe80::1/64", {}), ("eno1", "2001:db8::5/64", {})], "eno1", set()),
        ([("eth0", "10.0.0.5/24", {"up": False}), ("eth1", "10.1.0.5/24", {})], "eth1", set()),
        ([("eth0", "10.244.0.5/32 fe80::1/64", {"default": True})], "eth0", set()),
        ([("eth10", "10.0.0.5/24", {}), ("eth1", "10.1.0.5/24", {"default": True})], "=eth1", set()),
        ([("eth0", "", {})], "eth0", set()),
        ([("eth0", "fe80::1/64", {})], "eth0", {"net.no-routable-interface"}),
        ([("docker0", "172.17.0.1/16", {})], None, {"net.no-routable-interface"}),
    ],
)
def test_the_socket_interface(tmp_path, specifications, nccl, problems):
    outcome = Outcome(interfaces(tmp_path, *specifications))
    assert outcome.env.get("NCCL_SOCKET_IFNAME") == nccl
    assert outcome.env.get("GLOO_SOCKET_IFNAME") == (nccl and nccl.lstrip("="))
    assert set(outcome.problems) == problems


def test_a_bridge_counts_only_if_it_leads_out_of_the_host(tmp_path):
    tree = interfaces(tmp_path, ("cni0", "10.244.0.1/24", {}), ("br0", "10.0.0.5/24", {}))
    for bridge, member in (("cni0", "veth1"), ("br0", "eno1")):
        tree.files(f"sys/class/net/{bridge}", **{"bridge/stp_state": 0, f"brif/{member}": ""})
    tree.link("sys/class/net/eno1/device", tree.function())
    assert Outcome(tree).env["NCCL_SOCKET_IFNAME"] == "br0"


def test_rdma_netdevs_only_on_request(tmp_path):
    tree = roce_node(tmp_path / "roce")
    assert Outcome(tree, socket_interface="rdma").env["GLOO_SOCKET_IFNAME"] == "net1,net2"
    (tree.root / "proc/net/route").unlink()
    assert Outcome(tree).env["NCCL_SOCKET_IFNAME"] == "eth0"
    without_ipoib = Outcome(infiniband_node(tmp_path / "ib", rails=1), socket_interface="rdma")
    assert (without_ipoib.env["NCCL_SOCKET_IFNAME"], set(without_ipoib.problems)) == (
        "eth0",
        {"net.no-rdma-interface"},
    )


def test_the_installed_nccl_is_the_one_that_torch_will_load(tmp_path, monkeypatch):
    packages = tmp_path / "site-packages"
    monkeypatch.setattr("sys.path", [str(packages)])
    environ = {"LD_LIBRARY_PATH": str(tmp_path)}
    assert installed_nccl(environ) is None
    (tmp_path / "libnccl.so.2").symlink_to("libnccl.so.2.18.3")
    assert installed_nccl(environ) == "2.18.3"
    assert installed_nccl({**environ, "NCCL_VERSION": "2.19.3-1"}) == "2.19.3"
    (packages / "nvidia_nccl_cu12-2.27.5.dist-info").mkdir(parents=True)
    assert installed_nccl(environ) == "2.27.5"
