"""A fleet in which one host has adapters of a lower rate."""

import pytest

from fabricheck.locate.search.inventory import chart, described_endpoints
from fabricheck.locate.search.locator import Locator
from tests.locate.search.test_locator import World, names, problems, two_tiers

ODD = "gpu0003"


@pytest.fixture(scope="module", params=["hosts", "topology", "routes"])
def locate(request):
    world = World(two_tiers(8, 2, 4, 2, 2))

    def search(model, rates=(100, 100), left=1.0):
        own = {f"{ODD}/mlx5_{rail}": rate for rail, rate in enumerate(rates)}
        ends = [
            end._replace(gbit_s=own.get(end.name, 200), model=model if end.host == ODD else "MT4123")
            for end in described_endpoints(world.topology, None)
        ]
        if request.param == "hosts":
            atlas = chart([end._replace(seat=None) for end in ends], None, None)
        else:
            atlas = chart(ends, world.topology, world.routes if request.param == "routes" else None)
        locator = Locator(atlas)
        locator.run(
            lambda _, pairs: [
                min(0.93 * end.gbit_s / 8 * (left if end.host == ODD else 1) for end in pair)
                for pair in pairs
            ]
        )
        return locator.evidence()

    return search


def test_a_lone_host_of_a_slower_model_is_held_to_its_own_rate(locate):
    found = locate("MT4119")
    assert (problems(found), found.safe_hosts) == (set(), found.hosts)
    assert names(locate("MT4119", left=0.5).culprits) == [ODD]


def test_a_link_that_trained_below_its_model_is_named(locate):
    assert names(locate("MT4123").culprits) == [ODD]
    assert names(locate("MT4119", rates=(100, 50)).culprits) == [f"{ODD}/mlx5_1"]
