"""What the locator says of bad pairs that no part explains, and of input that falls short."""

from dataclasses import replace
from itertools import combinations

import pytest

from fabricheck.fabric.sources import topology_from_text
from fabricheck.locate.evidence import Fault, Gap, PairTrouble, Part, Reading
from fabricheck.locate.rules import judge_located
from fabricheck.locate.search.campaign import judge_campaign
from fabricheck.locate.search.inventory import chart, described_endpoints, doubts_about
from fabricheck.locate.search.locator import Locator
from fabricheck.locate.search.network import Endpoint
from fabricheck.model.criteria import Criteria
from tests.fabric.fabrics import fat_tree

HOSTS = [f"n{number}" for number in range(1, 13)]


def judged(found, *levels):
    findings = judge_located(found, Criteria())
    return [(one.id, one.level, one.subject) for one in findings if one.level in levels]


@pytest.mark.parametrize(
    ("speed", "expected"),
    [
        (lambda *pair: 10, []),
        (lambda *pair: None if pair == ("n2", "n7") else 10, [("locate.failed-pairs", "warn", "1 pair")]),
        (lambda *pair: 4 if pair == ("n2", "n7") else 10, [("locate.slow-pairs", "warn", "1 pair")]),
        (
            lambda a, b: 10 if (a in HOSTS[:4]) == (b in HOSTS[:4]) else 5,
            [("locate.split", "warn", "32 pairs")],
        ),
    ],
    ids=["healthy", "one failed", "one slow", "two groups"],
)
def test_bad_pairs_of_a_campaign_blame_no_host(speed, expected):
    found = judge_campaign([Reading(a, b, speed(a, b)) for a, b in combinations(HOSTS, 2)], 0.12)
    assert judged(found, "fail", "unknown", "warn") == expected


@pytest.mark.parametrize(
    ("known_hosts", "expected"), [(8, []), (7, [("locate.incomplete-input", "warn", "locate")])]
)
def test_a_topology_that_lacks_a_host(known_hosts, expected):
    topology = topology_from_text(fat_tree(known_hosts, 1).text())
    hosts = [f"gpu{number:04}" for number in range(1, 9)]
    atlas = chart(described_endpoints(topology, hosts), topology, None)
    locator = Locator(atlas)
    locator.run(lambda _, pairs: [24.0] * len(pairs))
    found = replace(locator.evidence(), notes=doubts_about(atlas, topology))
    assert judged(found, "fail", "unknown", "warn") == expected
    assert all("gpu0008" in note for note in found.notes)


@pytest.mark.parametrize("collided", [False, True])
def test_without_routes_two_slow_flows_may_have_shared_a_link(collided):
    topology = topology_from_text(fat_tree(16, 1).text())

    def speeds(_, pairs):
        across = [pair for pair in pairs if pair[0].seat.switch != pair[1].seat.switch]
        slow = [pair for pair in across if collided and pair[0].seat.switch == across[0][0].seat.switch][:2]
        return [12.0 if pair in slow and len(slow) == 2 else 24.0 for pair in pairs]

    locator = Locator(chart(described_endpoints(topology, None), topology, None), quick=True)
    locator.run(speeds)
    found = locator.evidence()
    assert not judged(found, "fail", "unknown", "warn")
    shared = [one for one in judged(found, "skip") if one[0] == "locate.shared-links"]
    assert shared == [("locate.shared-links", "skip", "2 pairs")] * collided


def test_two_hosts_with_several_rails_and_no_line_rate_do_not_simply_pass():
    locator = Locator(chart([Endpoint(host, f"mlx5_{rail}") for host in "ab" for rail in (0, 1)], None, None))
    locator.run(lambda _, pairs: [7.0] * len(pairs))
    found = locator.evidence()
    assert judged(found, "fail", "unknown", "warn") == [("locate.no-standard", "warn", "fabric")]
    assert not any("ran well" in one.message for one in judge_located(found, Criteria()))


def test_no_fix_asks_for_a_file_that_was_given():
    cables = Part("cable", "leaf:1 - spine:1"), Part("cable", "leaf:2 - spine:2")
    found = replace(
        judge_campaign([Reading(a, b, 10) for a, b in combinations(HOSTS, 2)], 0.12),
        knowledge="topology",
        routing="ignored",
        faults=(Fault(None, "slow", 0.1, "6 probes", cables),),
        gaps=(Gap("pooled", cables),),
        troubles=(PairTrouble("crowded", "slow", (("n1", "n2"),)),),
    )

    def fixes(**changes):
        return " ".join(one.fix for one in judge_located(replace(found, **changes), Criteria()))

    assert (fixes().count("ibqueryerrors"), "--routes" in fixes()) == (3, False)
    assert "ibqueryerrors" not in fixes(has_counters=True)
    assert "Give --routes." in fixes(routing="untested")
