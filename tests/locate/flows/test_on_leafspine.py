"""The locator on a real routed fabric: eight hosts, two rails, four leaves and four spines."""

import json
from contextlib import ExitStack

import pytest

pytestmark = pytest.mark.cluster


def locate(bed, *arguments):
    done = bed.fabricheck("locate", *bed.over_ssh, "--nodes", "h[1-8]", "--format=json", *arguments)
    report = json.loads(done.stdout)
    problems = {
        one["subject"]: one["id"] for one in report["findings"] if one["level"] not in ("pass", "skip")
    }
    assert report["safe_hosts"] == bed.hosts, problems
    return done.returncode, problems, report


def test_the_healthy_fabric_passes_with_every_cable_crossed(leafspine):
    status, problems, report = locate(leafspine, "--env=GLOO_SOCKET_IFNAME=eth0")
    assert (status, problems, report["uncovered"]) == (0, {}, [])
    assert report["evidence"]["locate"]["paths"]["cleared"] == {"switch": 8, "cable": 16}
    assert leafspine.leftovers() == []


def test_five_bad_cables_are_each_named_by_switch_and_port(leafspine):
    bed = leafspine
    bed.await_lldp()
    lists = [bed.directory / f"{switch}.lldp" for switch in (*bed.leaves, *bed.spines)]
    for path in lists:
        path.write_text(bed.on(path.stem, "lldpcli", "show", "neighbors"))
    with ExitStack() as faults:
        faults.enter_context(bed.throttled("leaf1", "spine2"))
        faults.enter_context(bed.lossy("leaf2", "spine3", 3))
        faults.enter_context(bed.dead("leaf3", "spine4"))
        faults.enter_context(bed.small_mtu("leaf4", "spine1"))
        faults.enter_context(bed.rewriting_dscp("leaf4", "spine3"))
        # The TCP probes run over the broken fabric too.
        status, problems, report = locate(
            bed, "--env=GLOO_SOCKET_IFNAME=eth0", *(f"--topology={path}" for path in lists)
        )
    assert problems == {
        "leaf1:swp12 - spine2:swp1": "locate.slow",
        "leaf2:swp13 - spine3:swp2": "locate.lossy",
        "leaf3:swp14 - spine4:swp3": "locate.failed",
        "leaf4:swp11 - spine1:swp4": "locate.small-mtu",
        "leaf4:swp13 - spine3:swp4": "locate.dscp-rewritten",
    }
    assert status == 1
    assert ["leaf3:swp14", "spine4:swp3"] in [part["ends"] for part in report["culprits"]]


def test_without_a_topology_a_bad_spine_and_a_cable_go_by_their_addresses(leafspine):
    bed = leafspine
    with bed.whole_spine("spine2", bed.lossy, 5), bed.throttled("leaf3", "spine1"):
        status, problems, report = locate(bed)
    assert (status, problems) == (1, {"10.101.2.1": "locate.lossy", "10.103.1.0 - 10.103.1.1": "locate.slow"})
    assert sorted(part["kind"] for part in report["culprits"]) == ["cable", "switch"]
