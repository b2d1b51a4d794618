"""What the watcher makes of a sysfs tree that changes between its samples."""

import shutil

import pytest

from fabricheck.watcher.metrics import metrics
from fabricheck.watcher.model import DAY, HOUR
from tests.node.trees import roce_node
from tests.watcher.nodes import Node

DROPPED, FLAPPING = {"watch.link-dropped": "warn"}, {"watch.link-flapping": "fail"}
DOWN, SLOWER, GONE = ({f"watch.rail-{fault}": "fail"} for fault in ("down", "slower", "gone"))


def drop(node, after_s=1, times=1, device="mlx5_0"):
    node.add(device, link_downed=times)
    return node.look(after_s)


def test_one_drop_warns_three_fail_and_the_clean_time_ends_it(node):
    assert [drop(node), drop(node), drop(node)] == [DROPPED, DROPPED, FLAPPING]
    assert node.finding("watch.link-flapping").subject == "gpu01/mlx5_0"
    assert node.look(DAY - 10) == FLAPPING
    assert drop(node) == FLAPPING  # the clean time starts again
    assert node.look(DAY - 10) == FLAPPING
    assert node.look(10) == {}
    assert drop(node) == DROPPED


def test_a_short_clean_time_forgets_the_drops_that_the_window_still_holds(node):
    drop(node, times=3)
    assert node.look(60, clean_time=60) == {}
    assert drop(node) == DROPPED


def test_drops_count_for_one_rail_and_one_window(node):
    assert [drop(node, 4 * HOUR) for _ in range(5)] == [DROPPED] * 5
    assert drop(node, times=2, device="mlx5_1") == DROPPED


def test_drops_while_nobody_watched_fail_only_if_three_must_have_been_close(node):
    assert drop(node, 30 * DAY, times=5) == DROPPED
    assert drop(node, 2 * DAY, times=40) == FLAPPING


@pytest.mark.parametrize("counted", ["never", "on the way down", "on the way up"])
def test_a_drop_that_state_and_counter_both_show_is_one(node, counted):
    seen = []
    for _ in range(3):
        node.link("mlx5_0", "DOWN", rate=10)
        node.add("mlx5_0", link_downed=counted == "on the way down")
        assert node.look().items() >= DOWN.items()
        node.link("mlx5_0", rate=400)
        node.add("mlx5_0", link_downed=counted == "on the way up")
        seen.append(node.look())
    assert seen == [DROPPED, DROPPED, FLAPPING]


def test_the_two_counters_of_a_roce_drop_are_not_added(tmp_path):
    node = Node(tmp_path, build=roce_node)
    for number, expected in enumerate([{}, DROPPED, DROPPED, FLAPPING]):
        node.tree.write("sys/class/net/net1/carrier_down_count", 7 + number)
        node.set("mlx5_0", link_downed=number)
        assert node.look() == expected


def test_old_reset_saturated_and_unreadable_counters_raise_no_alarm(tmp_path):
    node = Node(tmp_path)
    for value in (200, 200, 4, "", "N/A (no PMA)", -1, 4, 255, 255, 0):
        node.set("mlx5_0", link_downed=value, symbol_error=65535 if value == 255 else value)
        assert node.look() == {}, value
        assert ("watch.counter-full" in {one.id for one in node.status.findings}) == (value == 255)
    assert drop(node) == DROPPED


def test_a_counter_that_comes_back_has_not_risen(node):
    node.set("mlx5_0", port_xmit_wait=9, link_downed=1)
    node.look(2 * DAY), node.look(2 * DAY)
    shutil.rmtree(node.root / node.port("mlx5_0") / "counters")
    assert node.look() == {}
    node.set("mlx5_0", link_downed=1, rx_icrc_encapsulated=5000)
    assert node.look() == {}


@pytest.mark.parametrize("missing", ["", "proc/uptime", "proc/sys/kernel/random/boot_id"])
def test_a_reboot_shows_in_either_file(node, missing):
    node.boot(uptime_s=4000)
    node.set("mlx5_0", link_downed=5, symbol_error=900)
    if missing:
        (node.root / missing).unlink()
    assert node.watcher().sample().memory.rails[0].drops == ()


def test_the_first_minutes_after_boot_raise_no_alarm(node):
    node.boot()
    node.link("mlx5_0", "INIT")
    node.link("mlx5_1", rate=100)
    assert node.look() == {}
    assert node.finding("watch.settling").level == "skip"
    node.add("mlx5_0", link_downed=4, symbol_error=500)
    assert node.look(60) == {}
    node.link("mlx5_0")
    assert node.look(600) == SLOWER
    node.link("mlx5_1", rate=400)
    assert node.look() == {}
    assert drop(node) == DROPPED


def test_drops_that_may_belong_to_the_boot_cannot_fail(node):
    node.boot()
    node.look()
    assert drop(node, HOUR, times=4) == DROPPED


def test_a_reboot_mends_nothing_by_itself(node):
    drop(node, times=3)
    node.link("mlx5_1", rate=200)
    node.look()
    node.boot()
    assert node.look() == FLAPPING | SLOWER


def test_rails_that_were_too_few_or_unequal_stay_so_over_a_reboot(tmp_path):
    node = Node(tmp_path, 4)
    node.link("mlx5_1", rate=200)
    node.look(expect_hcas=8)
    node.boot()
    assert node.look(expect_hcas=8) == SLOWER | GONE
    node.link("mlx5_1", rate=400)
    assert node.look(expect_hcas=4) == {}


@pytest.mark.parametrize(("down", "expected"), [(3, {}), (1, DOWN | DROPPED)])
def test_a_shutdown_may_outlast_the_watcher_but_one_rail_alone_has_failed(tmp_path, down, expected):
    node = Node(tmp_path, 4)
    node.look()
    for device in node.devices[:down]:
        node.link(device, "DOWN")
    node.look()
    node.boot()
    assert node.look() == expected


def test_links_that_a_shutdown_takes_down_have_not_dropped(node):
    for _ in range(4):
        for state in ("DOWN", "ACTIVE"):
            for device in node.devices:
                node.link(device, state)
            node.look(60)
            node.boot() if state == "DOWN" else node.look(900)
        assert node.look() == {}


@pytest.mark.parametrize("rails", [1, 2, 8])
def test_a_rail_that_is_down_slower_or_gone_fails_at_once(tmp_path, rails):
    node = Node(tmp_path, rails)
    daemon = node.watcher()
    assert node.look() == {}
    for change, expected in (
        (lambda: node.link("mlx5_0", rate=25), SLOWER),
        (lambda: node.link("mlx5_0", rate=400), {}),
        (lambda: node.link("mlx5_0", "INIT"), DOWN | DROPPED),
        (lambda: node.remove("mlx5_0"), GONE | DROPPED),
    ):
        change()
        assert {one.id: one.level for one in daemon.sample().findings if one.fix} == expected
        assert node.look() == expected
    assert node.look(30 * DAY).items() >= GONE.items()


def test_all_rails_that_slow_down_alike_fail_until_that_is_accepted(node):
    for device in node.devices:
        node.link(device, rate=200)
    assert node.look() == SLOWER
    node.watcher().clear()
    assert node.look() == {}


@pytest.mark.parametrize(
    ("rails", "down", "level"), [(8, 1, "fail"), (2, 1, "fail"), (8, 4, "warn"), (4, 4, "fail")]
)
def test_rails_that_were_never_seen_up(tmp_path, rails, down, level):
    node = Node(tmp_path, rails)
    for device in node.devices[:down]:
        node.link(device, "DOWN")
    assert node.look() == node.look() == {"watch.rail-down": level}
    for device in node.devices:
        node.link(device)
    assert node.look() == {}


def test_faults_that_are_older_than_the_history(tmp_path):
    node = Node(tmp_path, 4)
    node.link("mlx5_1", rate=200)
    assert node.look() == SLOWER
    assert node.look(expect_hcas=8) == SLOWER | GONE


def test_side_ports_raise_no_alarm_even_while_the_rails_are_down(tmp_path):
    node = Node(tmp_path, 4)
    node.tree.roce("mlx5_9", "storage", "10.9.0.5/24", rate=100, pci=node.tree.function())
    node.set("mlx5_9", link_downed=0, symbol_error=0)
    node.look()
    for state in ("DOWN", "ACTIVE"):
        for device in node.devices:
            node.link(device, state)
        node.look()
        node.add("mlx5_9", link_downed=9, symbol_error=9000)
        node.look()
        assert not [one for one in node.status.findings if "mlx5_9" in one.subject]
    node.remove("mlx5_9")
    assert node.look(DAY) == {}


@pytest.mark.parametrize(("rails", "sides"), [(1, 1), (2, 2), (3, 1), (4, 2), (8, 2)])
def test_a_side_port_of_the_rails_own_model_never_becomes_a_rail(tmp_path, rails, sides):
    node = Node(tmp_path, rails + sides)
    for device in node.devices[rails:]:
        node.link(device, rate=100)
    node.look(expect_hcas=rails)
    for device in node.devices[rails:]:
        for state, rate in (("ACTIVE", 25), ("DOWN", 10)):
            node.link(device, state, rate)
            node.add(device, link_downed=3)
            assert node.look() == {}


def test_a_rail_is_known_by_its_slot_when_the_names_move(node):
    folder = node.root / "sys/class/infiniband"
    (folder / "mlx5_1").rename(folder / "ibp2s0")
    assert node.look() == {}
    node.remove("mlx5_0")
    (folder / "ibp2s0").rename(folder / "mlx5_0")
    node.look()
    assert node.finding("watch.rail-gone").message == "is gone from 0000:02:00.0"
    assert metrics(node.status).count("fabricheck_watch_rail_up{") == 2


@pytest.mark.parametrize("rate", [100, 400])
def test_a_side_port_that_inherits_the_name_of_a_lost_rail_is_not_that_rail(tmp_path, rate):
    node = Node(tmp_path, 4)
    node.tree.roce("mlx5_4", "storage", "10.9.0.5/24", rate=rate, pci=node.tree.function())
    node.look()
    folder = node.root / "sys/class/infiniband"
    moves = [(folder / "mlx5_3", tmp_path / "away"), (folder / "mlx5_4", folder / "mlx5_3")]
    for old, new in moves:
        old.rename(new)
    assert node.look() == node.look() == GONE | DROPPED
    for old, new in reversed(moves):
        new.rename(old)
    node.look()
    assert (node.look(DAY), len(node.status.memory.rails)) == ({}, 4)


def test_the_counts_that_a_replacement_brings_along_are_old(node):
    node.tree.write(f"{node.port('mlx5_0')}/gids/0", "fe80:0000:0000:0000:aaaa:0000:0000:0001")
    node.set("mlx5_0", link_downed=9, symbol_error=900)
    assert node.look() == {}
    assert drop(node) == DROPPED


def test_an_adapter_that_a_pod_has_taken_is_not_gone(node):
    node.tree.link("sys/bus/pci/devices/0000:02:00.0/driver", "sys/bus/pci/drivers/mlx5_core")
    node.tree.write("sys/module/ib_core/parameters/netns_mode", "N")
    node.remove("mlx5_0")
    assert node.look() == {}


def test_a_state_that_cannot_be_read_is_neither_a_pass_nor_a_drop(node):
    (node.root / node.port("mlx5_0") / "state").unlink()
    (node.root / node.port("mlx5_1") / "rate").unlink()
    assert node.look() == {"watch.rail-unreadable": "unknown"}
    node.link("mlx5_0")
    assert node.look() == {}


def test_errors_warn_only_when_they_come_thick(node):
    for _ in range(6):
        node.add("mlx5_0", symbol_error=3, link_error_recovery=1, port_xmit_wait=10**9)
        assert node.look(HOUR / 2) == {}
    node.add("mlx5_0", symbol_error=100)
    assert node.look(30 * DAY) == {}
    node.add("mlx5_0", symbol_error=500)
    assert node.look() == {"watch.link-errors": "warn"}
    assert node.look(DAY) == {}


@pytest.mark.parametrize("step", [-365 * DAY, 365 * DAY])
def test_a_step_of_the_clock_neither_starts_nor_ends_nor_prolongs_a_failure(node, step):
    assert [drop(node, 7 * HOUR) for _ in range(2)] == [DROPPED] * 2
    node.now += step
    assert drop(node) == DROPPED
    drop(node, times=2)
    node.now += step
    assert node.look(DAY - 10) == FLAPPING
    assert node.look(10) == {}


def test_a_node_may_boot_with_a_dead_clock(node):
    drop(node, times=3)
    node.look(DAY - HOUR)
    node.now, true_time = 30, node.now
    node.boot()
    assert node.look() == FLAPPING
    node.now = true_time + 300
    assert (node.look(), node.look(HOUR)) == (FLAPPING, {})


def test_a_node_without_rdma_is_skipped(tmp_path):
    node = Node(tmp_path, 0)
    assert node.look() == {}
    assert node.finding("watch.rails").level == "skip"
