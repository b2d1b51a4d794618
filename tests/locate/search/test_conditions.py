"""The whole search on fabrics that flap, route adaptively, carry other jobs, or differ by rail."""

import math
from dataclasses import replace
from random import Random

import pytest

from benchmarks.locate_conditions import CONDITIONS, Trial, trial_of, world_of
from benchmarks.locate_simulator import Flap, Load, Simulator
from benchmarks.locate_trials import World
from fabricheck.locate.rules import judge_located
from fabricheck.locate.search.inventory import chart
from fabricheck.locate.search.locator import Locator
from fabricheck.locate.search.model import WATCHED_ROUNDS
from fabricheck.locate.search.network import Endpoint
from fabricheck.model.criteria import Criteria
from tests.fabric.fabrics import fat_tree
from tests.locate.search.test_locator import by_name, names, problems

SHAPE = (16, 2, 8, 4, 2)
ADAPTER = ("adapter", "gpu0011/mlx5_1")


def run(name, knowledge, shape=SHAPE, **changes):
    trial = Trial(replace(CONDITIONS[name], knowledge=(knowledge,), shapes=(shape,), **changes), Random(1))
    found = trial.run()
    return found, set(trial.outcomes(found))


def finding(found, id):
    [one] = [one for one in judge_located(found, Criteria()) if one.id == id]
    return one


@pytest.mark.parametrize(
    ("name", "knowledge", "expected"),
    [
        ("flapping adapter, 30%", "hosts", {"named"}),
        ("flapping cable, 60%", "routes", {"named"}),
        ("adaptive, healthy", "routes", set()),
        ("busy, healthy", "routes", set()),
        ("busy, bad ends", "topology", {"named"}),
        ("slower rails, healthy", "topology", set()),
        ("hashed, uplink at 10%", "topology", {"suspected"}),
        ("separate rails, healthy", "hosts", set()),
        ("whole leaves of bad hosts", "routes", {"suspected"}),
    ],
)
def test_a_condition(name, knowledge, expected):
    assert run(name, knowledge)[1] == expected


def test_flows_that_meet_on_a_bad_uplink_do_not_make_the_fabric_busy():
    trial = trial_of("hashed, uplink at 10%", 12)
    assert trial.outcomes(trial.run()) == ["suspected"]


@pytest.mark.parametrize(("name", "seed"), [("busy, bad ends", 12006), ("mixed, healthy", 12004)])
def test_busy_cables_frame_no_adapter_whose_nearest_partners_are_on_other_leaves(name, seed):
    trial = trial_of(name, seed)
    assert set(trial.outcomes(trial.run())) <= {"named"}


@pytest.mark.parametrize(
    "conditions",
    [{"sharing": False}, {"noise": 0.06, "one_offs": 0.05}],
    ids=["doubted tables are kept until every cable was crossed", "a leaf that ran well is not blamed"],
)
def test_a_dead_cable_and_three_slow_ends_on_one_leaf(conditions):
    world = World(fat_tree(16, 4, 4, 2, 2).text())
    faults = world.draw(42040)
    found = world.locate(faults, seed=42040, **conditions)
    assert set(map(world.plant.identify, found.culprits)) == set(faults)


def test_flows_that_share_links_are_not_taken_for_noise():
    trial = trial_of("crowded, bad ends", 14004)
    assert trial.outcomes(trial.run()) == ["named"] * 3


def test_a_crowded_fabric_with_no_topology():
    assert run("crowded, bad ends", "hosts", (32, 1, 8, 2, 1))[1] == {"named"}


def test_a_lossy_uplink_under_adaptive_routing_is_one_group_until_counters_name_it():
    found, outcomes = run("adaptive, lossy uplink", "routes", (16, 1, 4, 2, 2))
    [fault] = found.faults
    assert (outcomes, len({part.ends[0].split(":")[0] for part in fault.suspects})) == ({"suspected"}, 1)
    assert "Disable none" in finding(found, "locate.ambiguous").fix
    assert run("adaptive, lossy uplink, counters", "routes", (16, 1, 4, 2, 2))[1] == {"named"}


@pytest.mark.parametrize("in_equal_parts", [False, True])
def test_a_half_rate_uplink_under_adaptive_routing_shows_at_full_load(in_equal_parts):
    world = world_of((24, 1, 4, 4, 1), False, False)
    cable = world.plant.parts["cable"][5]
    found = world.locate({cable: 0.5}, quick=False, routing="sprayed", in_equal_parts=in_equal_parts)
    [fault] = found.faults
    assert (len(fault.suspects), cable in map(world.plant.identify, fault.suspects)) == (4, True)
    assert "under full load" in fault.evidence


def test_other_jobs_under_adaptive_routing_make_no_pool_a_suspect():
    world = world_of((24, 1, 4, 4, 1), False, False)
    found = world.locate({}, quick=False, routing="sprayed", load=Load(1 / 3, (0.3, 0.7), False, True))
    assert problems(found) == {"locate.busy"}


@pytest.mark.parametrize("knowledge", ["routes", "topology", "hosts"])
def test_an_adapter_that_first_flaps_in_the_last_watched_round_is_named(knowledge):
    locator = Locator(world_of((12, 1, 12, 1, 1), False, False).atlas(knowledge))

    def prober(number, pairs):
        is_down = number >= WATCHED_ROUNDS and (number - WATCHED_ROUNDS) % 3 == 0
        return [7 if is_down and "gpu0005" in (src.host, dst.host) else 23 for src, dst in pairs]

    locator.run(prober)
    assert names(locator.evidence().culprits) == ["gpu0005"]


def test_an_adapter_that_flaps_only_between_leaves_at_first_is_retested_within_its_own():
    locator = Locator(world_of((12, 1, 4, 4, 1), False, False).atlas("topology"))

    def prober(number, pairs):
        is_down = number in (2, 3) or (number > 18 and number % 2)
        return [7 if is_down and "gpu0005" in (src.host, dst.host) else 23 for src, dst in pairs]

    locator.run(prober)
    assert names(locator.evidence().culprits) == ["gpu0005"]


def test_with_no_topology_several_slow_receivers_are_laid_to_other_jobs():
    slow = {f"gpu{number}/mlx5_0" for number in (3, 7, 10)}
    found = by_name(lambda _, src, dst: 5 if dst in slow else 23, 12, quick=False)
    assert (found.culprits, problems(found) - {"locate.busy"}) == ((), {"locate.not-covered"})


def test_swapped_rails_are_named_where_the_topology_shows_separate_planes():
    plant = fat_tree(4, 2, 4, spines=0)
    plant.swap("gpu0003/mlx5_0", "gpu0003/mlx5_1")
    found = World(plant.text()).locate({}, "topology")
    assert names(found.culprits) == ["gpu0003/mlx5_0", "gpu0003/mlx5_1"]
    assert problems(found) == {"locate.miscabled", "locate.separate-rails"}
    assert found.safe_hosts == ("gpu0001", "gpu0002", "gpu0004")


def test_of_two_hosts_that_are_cabled_unlike_neither_is_blamed_or_safe():
    plant = fat_tree(2, 2, 4, spines=0)
    plant.swap("gpu0002/mlx5_0", "gpu0002/mlx5_1")
    found = World(plant.text()).locate({}, "topology")
    assert (found.culprits, len(found.suspects), found.safe_hosts) == ((), 4, ())


def test_a_pass_says_what_it_could_have_missed_and_what_the_counters_show():
    world = world_of(SHAPE, False, False)
    for quick, words in ((True, "not watched for faults that come and go"), (False, "30% of the time")):
        locator = Locator(world.atlas("hosts"), quick=quick)
        locator.run(Simulator(world.plant, {}, Random(0), one_offs=0))
        found = locator.evidence({0: "its port counts LinkDownedCounter 9"})
        assert words in finding(found, "locate.sound").message
        assert "ran well in these probes, but" in finding(found, "locate.port-errors").message
        assert found.rounds <= (4 if quick else 16)


def test_a_limit_on_the_rounds_holds_even_with_a_suspect():
    world = world_of(SHAPE, False, False)
    locator = Locator(world.atlas("topology"), max_rounds=2)
    locator.run(Simulator(world.plant, {}, Random(0), flaps={ADAPTER: Flap(0.0, 1.0, False)}))
    found = locator.evidence()
    assert (found.rounds, found.culprits, "gpu0011" in found.safe_hosts) == (2, (), False)


@pytest.mark.parametrize("knowledge", ["topology", "hosts"])
def test_two_hosts_cannot_vouch_for_each_other(knowledge):
    world = world_of((2, 2, 4, 2, 1), False, False)
    assert world.locate({("host", "gpu0002"): 0.7}, knowledge).safe_hosts == ()
    assert len(world.locate({}, knowledge).safe_hosts) == (2 if knowledge == "topology" else 0)


@pytest.mark.parametrize("hosts", [2, 3, 4, 8])
def test_small_clusters_with_noisy_tcp_probes_end_soon_and_blame_nobody(hosts):
    for seed in range(10):
        rng = Random(seed)
        found = by_name(
            lambda *_, rng=rng: math.exp(rng.uniform(0, math.log(3))), hosts, quick=False, least_slowdown=0.67
        )
        assert (found.faults, found.unconfirmed, len(found.safe_hosts)) == ((), (), hosts)
        assert found.rounds <= 6


@pytest.mark.parametrize("quick", [True, False])
@pytest.mark.parametrize("hosts", [4, 6, 16])
def test_every_other_host_is_slow_and_no_line_rate_is_known(hosts, quick):
    ends = [Endpoint(f"n{number}") for number in range(hosts)]
    slow = set(ends[1::2])
    locator = Locator(chart(ends, None, None), least_slowdown=0.67, quick=quick)
    locator.run(lambda _, pairs: [1.0 if slow.isdisjoint(pair) else 0.01 for pair in pairs])
    assert set(locator.evidence().safe_hosts) == {end.host for end in ends[::2]}
