"""Parts with too many bad readings to pass and too few to be blamed, and flukes that are neither."""

from random import Random

import pytest

from benchmarks.locate_conditions import trial_of, world_of
from benchmarks.locate_trials import World, two_tiers
from fabricheck.locate.rules import judge_located
from fabricheck.locate.search.inventory import chart
from fabricheck.locate.search.locator import Locator
from fabricheck.locate.search.model import USUAL_ROUNDS
from fabricheck.locate.search.network import Endpoint
from fabricheck.model.criteria import Criteria
from tests.locate.search.test_locator import names, problems


def bad_in(rounds, **options):
    """One host of twelve is slow in these rounds, on a fabric with some one-offs."""
    rng = Random(0)
    locator = Locator(world_of((12, 1, 12, 1, 1), False, False).atlas("topology"), **options)

    def speed(number, hosts):
        is_bad = number in rounds if "gpu0005" in hosts else rng.random() < 0.02
        return 7 if is_bad else 23

    locator.run(lambda number, pairs: [speed(number, (src.host, dst.host)) for src, dst in pairs])
    return locator.evidence()


def test_a_part_that_was_bad_once_earns_the_rounds_that_clear_it():
    found = bad_in({6})
    assert (found.rounds > USUAL_ROUNDS, found.safe_hosts, problems(found)) == (True, found.hosts, set())
    assert names(bad_in({6, *range(17, 48, 2)}).culprits) == ["gpu0005"]


def test_without_those_rounds_it_is_not_cleared_and_the_fabric_gets_a_warning():
    found = bad_in({6}, max_rounds=10)
    [warning] = [one for one in judge_located(found, Criteria()) if one.level not in ("pass", "skip")]
    assert (warning.level, "gpu0005" in found.safe_hosts) == ("warn", False)
    assert warning.message.startswith("not cleared")


def test_a_crowded_fabric_is_watched_for_longer_and_a_steady_partner_is_not_doubted():
    rng = Random(0)
    locator = Locator(chart([Endpoint(f"n{number}", "mlx5_0") for number in range(32)], None, None))

    def speed(number, hosts):
        is_flapping = "n7" in hosts and number > USUAL_ROUNDS and number % 3 == 0
        return 11.5 if is_flapping or (number == 1 and rng.random() < 0.4) else 23

    locator.run(lambda number, pairs: [speed(number, (src.host, dst.host)) for src, dst in pairs])
    found = locator.evidence()
    assert set(found.hosts) - set(found.safe_hosts) == {"n7"}


def test_a_loaded_cable_and_a_flapping_neighbour_do_not_frame_the_adapter_between_them():
    rng = Random(0)
    locator = Locator(chart([Endpoint(f"n{number}", "mlx5_0") for number in range(16)], None, None))

    def speed(src, dst):
        if src // 4 != dst // 4 and rng.random() < 0.6:  # four hosts share a leaf
            return 5
        return 11 if 10 in (src, dst) and rng.random() < 0.45 else 23

    locator.run(lambda _, pairs: [speed(*(int(end.host[1:]) for end in pair)) for pair in pairs])
    found = locator.evidence()
    assert set(names(found.culprits)) <= {"n10"}
    assert set(found.hosts) - set(found.safe_hosts) == {"n10"}


def test_controls_do_not_keep_a_healthy_adapter_in_doubt_on_a_crowded_fabric():
    trial = trial_of("crowded, bad ends", 21016)
    assert trial.outcomes(trial.run()) == ["named"] * 3


def test_two_receivers_behind_one_cable_are_not_always_retested_together():
    rng, twins = Random(0), {"n3", "n20"}
    locator = Locator(chart([Endpoint(f"n{number}", "mlx5_0") for number in range(32)], None, None))

    def speeds(number, pairs):
        receivers = [dst.host for _, dst in pairs]
        sharing = twins if twins <= {*receivers} else ()
        crowded = 0.4 if number == 1 else 0
        return [11.5 if host in sharing or rng.random() < crowded else 23 for host in receivers]

    locator.run(speeds)
    assert problems(locator.evidence()) <= {"locate.not-covered"}  # they may stay in doubt, but get no blame


@pytest.mark.parametrize(
    ("name", "seed"),
    [("hashed, healthy", 12013), ("adaptive, busy, healthy", 14002)],
    ids=["deep one-offs in one pool", "a light load that moves"],
)
def test_a_fluke_makes_no_pool_a_suspect(name, seed):
    trial = trial_of(name, seed)
    assert trial.outcomes(trial.run()) == []


@pytest.mark.parametrize(
    ("shape", "seed", "conditions"),
    [
        ((16, 4, 4, 2, 2), 42011, {"sharing": False}),
        ((16, 4, 4, 2, 2), 42011, {"noise": 0.06, "one_offs": 0.05}),
        ((32, 8, 8, 4, 2), 42017, {"noise": 0.06, "one_offs": 0.05}),
    ],
    ids=["most of a leaf's readings are a worse adapter's", "the two are close", "three one-offs in a row"],
)
def test_a_quick_search_tells_a_slow_leaf_from_its_adapters(shape, seed, conditions):
    world = World(two_tiers(*shape))
    faults = world.draw(seed)
    assert set(map(world.plant.identify, world.locate(faults, seed=seed, **conditions).culprits)) == set(
        faults
    )


def test_a_burst_of_one_offs_is_not_other_jobs_traffic():
    world = World(two_tiers(64, 4, 16, 4, 2), hashed=True)
    found = world.locate(world.draw(42061), seed=42061)
    assert (found.traffic, len(found.culprits)) == (None, 1)
