"""The search of the paths, on fabrics that the leaf-spine bed cannot be."""

import json
from types import SimpleNamespace

import pytest

from fabricheck.fabric.domains import Topology
from fabricheck.fabric.lldp import fabric_from_lldp
from fabricheck.fabric.readers.lldp import Neighbour, Neighbours
from fabricheck.locate.evidence import LocateEvidence, Reading
from fabricheck.locate.flows import paths
from fabricheck.locate.flows.rails import Nic, fastest
from fabricheck.locate.flows.steps import Pinned
from fabricheck.locate.rules import judge_located
from fabricheck.locate.search.inventory import chart, seated
from fabricheck.locate.search.locator import Locator
from fabricheck.locate.search.network import Endpoint
from fabricheck.locate.suite import _ground
from fabricheck.model.codec import decode, encode
from fabricheck.model.criteria import Criteria
from fabricheck.model.flows import Outlet
from tests.locate.flows.ecmp import Ecmp

CABLE = ("leaf1", "spine2", 0)
FINDINGS = {
    "slow": "locate.slow",
    "lossy": "locate.lossy",
    "dead": "locate.failed",
    "mtu": "locate.small-mtu",
    "dscp": "locate.dscp-rewritten",
}


@pytest.fixture
def search(monkeypatch):
    def search(fabric, topology=None, probe="tcp"):
        monkeypatch.setattr(paths, "FlowSteps", lambda *_: fabric)
        prober = SimpleNamespace(kind=probe, raise_if_cut_off=None)
        result, hosts = paths.search_paths(fabric.run(topology), prober), tuple(fabric.hosts)
        readings = (Reading("h0", "h1", 1.0), Reading("h1", "h2", 1.0))
        pairs = LocateEvidence(probe, 1, hosts, safe_hosts=hosts, typical_gb_s=1, readings=readings)
        found = paths.with_paths(pairs, result)
        assert decode(LocateEvidence, json.loads(json.dumps(encode(found)))) == found
        findings = list(judge_located(found, Criteria()))
        return SimpleNamespace(
            paths=result,
            found=found,
            problems=[(one.id, one.subject) for one in findings if one.level not in ("pass", "skip")],
            said={one.id: f"{one.subject}: {one.message}" for one in findings},
        )

    return search


def by_addresses(fabric, cable):
    return " - ".join(fabric.address(switch, cable) for switch in cable[:2])


def lldp(fabric):
    """As the leaves list their neighbours. A spine announces the address of its first port."""
    lists = []
    for leaf in range(fabric.leaves):
        own = fabric.hosts[leaf * fabric.per_leaf :][: fabric.per_leaf]
        heard = [Neighbour(f"swp{at + 1}", host, host, "eth0", False) for at, host in enumerate(own)]
        for at in range(fabric.spines):
            name = f"spine{at}"
            address = fabric.address(name, ("leaf1", name, 0))
            heard.append(Neighbour(f"swp{11 + at}", name, name, f"swp{leaf + 1}", True, 0, (address,)))
        lists.append(Neighbours("test", f"leaf{leaf}", tuple(heard)))
    return Topology(({"all": tuple(fabric.hosts)},), fabric=fabric_from_lldp(lists).fabric)


@pytest.mark.parametrize(
    ("shape", "cables"),
    [({}, 16), ({"prefix": None}, 16), ({"prefix": 30, "parallel": 2}, 32), ({"pods": 2, "spines": 2}, 16)],
)
def test_a_healthy_fabric_is_mapped_and_passes(search, shape, cables):
    result = search(Ecmp(**shape))
    assert (result.problems, result.found.gaps, result.found.paths.cleared["cable"]) == ([], (), cables)
    assert "locate.paths" in result.said and "locate.unpinned" not in result.said


@pytest.mark.parametrize("shape", [{}, {"prefix": None}, {"leaves": 2, "per_leaf": 2}])
@pytest.mark.parametrize("fault", ["slow", "lossy", "dead", "mtu"])
def test_a_cable_is_named_by_switch_and_port(search, shape, fault):
    fabric = Ecmp(faults={CABLE: fault}, **shape)
    result = search(fabric, lldp(fabric))
    assert result.problems == [(FINDINGS[fault], "leaf1:swp13 - spine2:swp2")]
    assert result.found.safe_hosts == tuple(fabric.hosts)


@pytest.mark.parametrize(
    ("shape", "cable", "fault"),
    [
        ({}, CABLE, "dscp"),
        ({"prefix": 30, "parallel": 2}, ("leaf1", "spine2", 1), "lossy"),
        ({"pods": 2, "spines": 2}, ("spine2", "core1", 0), "slow"),
    ],
)
def test_without_a_topology_it_goes_by_its_addresses(search, shape, cable, fault):
    fabric = Ecmp(faults={cable: fault}, **shape)
    [(finding, name)] = search(fabric).problems
    assert (finding, set(name.split(" - "))) == (
        FINDINGS[fault],
        set(by_addresses(fabric, cable).split(" - ")),
    )


def test_two_bad_cables_of_eight_are_not_taken_for_traffic(search):
    fabric = Ecmp(leaves=2, faults={CABLE: "slow", ("leaf0", "spine0", 0): "lossy"})
    assert sorted(search(fabric, lldp(fabric)).problems) == [
        ("locate.lossy", "leaf0:swp11 - spine0:swp1"),
        ("locate.slow", "leaf1:swp13 - spine2:swp2"),
    ]


@pytest.mark.parametrize("per_leaf", [2, 3, 4])
def test_two_bad_cables_of_a_spine_do_not_get_it_blamed(search, per_leaf):
    fabric = Ecmp(per_leaf=per_leaf, faults={("leaf0", "spine1", 0): "slow", ("leaf1", "spine1", 0): "lossy"})
    found = search(fabric, lldp(fabric)).found
    cables = {"leaf0:swp12 - spine1:swp1", "leaf1:swp12 - spine1:swp2"}
    assert {part.name for part in found.culprits} <= cables
    assert {part.name for part in (*found.culprits, *found.suspects)} >= cables


def test_a_dead_cable_is_not_given_the_addresses_of_its_twin(search):
    [(finding, name)] = search(Ecmp(parallel=2, faults={CABLE: "dead"})).problems
    assert (finding, name.count("switch ")) == ("locate.failed", 2)


@pytest.mark.parametrize("leaves", [2, 4])
@pytest.mark.parametrize("fault", ["lossy", "dead"])
def test_a_bad_spine_is_named_and_not_its_cables(search, leaves, fault):
    fabric = Ecmp(leaves=leaves, faults={"spine1": fault})
    assert search(fabric, lldp(fabric)).problems == [(FINDINGS[fault], "spine1")]


def test_parts_that_cannot_be_told_apart_stay_suspects(search):
    result = search(Ecmp(leaves=2, faults={CABLE: "dscp"}))
    assert (result.problems, result.found.culprits) == ([("locate.ambiguous", result.problems[0][1])], ())


def test_a_dead_adapter_is_named_and_a_firewalled_one_left_out(search):
    result = search(Ecmp(faults={"h4/mlx5_0": "dead"}, firewalled=("h7/mlx5_0",)))
    assert result.problems == [("locate.failed", "h4")]
    assert result.said["locate.unpinned"].startswith("h7/mlx5_0: left out")
    assert {"h4", "h7"} & set(result.found.safe_hosts) == {"h7"}


@pytest.mark.parametrize("fault", ["mtu", "dscp"])
def test_what_every_path_does_is_one_warning(search, fault):
    fabric = Ecmp(faults={f"spine{at}": fault for at in range(4)})
    assert search(fabric).problems == [(FINDINGS[fault], "fabric")]


@pytest.mark.parametrize(
    ("shape", "why"),
    [({"flat": True}, "layer 2"), ({"silent": ("spine", "leaf")}, "no ICMP"), ({"sprays": True}, "spraying")],
)
def test_it_says_why_paths_are_not_known(search, shape, why):
    result = search(Ecmp(**shape))
    assert result.problems == []
    assert result.said["locate.unpinned"].startswith("the uplinks above mlx5_0 of h[0-11]")
    assert why in result.said["locate.unpinned"]


def test_with_no_icmp_a_dead_cable_is_narrowed_to_its_leafs_uplinks(search):
    fabric = Ecmp(silent=("spine", "leaf"), faults={CABLE: "dead"})
    assert search(fabric).problems == [("locate.lost-flows", "the uplinks above mlx5_0 of h[3-5]")]
    result = search(fabric, lldp(fabric))
    assert result.found.culprits == ()
    assert {part.ends[0] for part in result.found.suspects} == {f"leaf1:swp{11 + at}" for at in range(4)}


def test_a_silent_spine_gets_no_healthy_cable_blamed(search):
    result = search(Ecmp(silent=("spine2",), faults={CABLE: "dead"}))
    [cable] = result.found.culprits
    assert cable.ends[1] == "a switch that does not answer"
    assert "of the leaf of mlx5_0 on h[3-5]" in result.said["locate.failed"]
    assert "did not answer" in result.said["locate.unpinned"]


@pytest.mark.parametrize(("probe", "why"), [("nccl", "NCCL chooses"), ("perftest", "could not be pinned")])
def test_it_says_which_probes_are_not_pinned(search, probe, why):
    assert why in search(Ecmp(), probe=probe).said["locate.unpinned"]


def ground(fabric, result):
    ends = [Endpoint(host, "mlx5_0", 400, interface="eth0") for host in fabric.hosts]
    topology, pinned = _ground(None, result.paths, SimpleNamespace(seat=lambda given: seated(ends, given)))
    return Locator(chart(seated(ends, topology), topology, None, pinned))


def test_tcp_probes_over_a_healthy_traced_fabric_keep_no_seat_in_it(search):
    fabric = Ecmp()
    ends = [Endpoint(host, interface="eth0") for host in fabric.hosts]
    traced = seated(ends, search(fabric).paths.topology)
    assert all(end.seat for end in traced)
    assert Locator(chart(seated(traced, None), None, None)).pairs


def test_flow_labels_show_a_cable_at_half_its_rate(search):
    fabric = Ecmp(sets_labels=True)
    locator = ground(fabric, search(fabric, lldp(fabric), "perftest"))

    def perftest(_number, pairs):
        ports = zip(pairs, locator.ports, strict=True)
        routes = (fabric.route(Pinned(src.name, dst.name, port, True)) for (src, dst), port in ports)
        return [24 if CABLE in dict(route).values() else 48 for route in routes]

    locator.run(perftest)
    assert [part.name for part in locator.evidence().culprits] == ["leaf1:swp13 - spine2:swp2"]


def test_probes_that_cannot_be_pinned_keep_off_a_broken_fabric(search):
    fabric = Ecmp(faults={CABLE: "dead"})
    locator = ground(fabric, search(fabric, probe="nccl"))
    locator.run(lambda _, pairs: [48 if a.seat.switch == b.seat.switch else None for a, b in pairs])
    found = locator.evidence()
    assert all(reading.gb_s for reading in found.readings)
    assert (found.safe_hosts, found.planes) == (tuple(fabric.hosts), ())


def test_a_slower_network_is_no_rail():
    rails = [[Nic(Endpoint(host, name), "", ()) for host in "ab"] for name in ("eno1", "eth0", "eth1")]
    rates = {"eno1": 1000, "eth0": 100_000, "eth1": 100_000}
    outlets = {nic.end.name: Outlet(1500, rates[nic.end.device]) for rail in rails for nic in rail}
    assert fastest(rails, outlets) == rails[1:]
