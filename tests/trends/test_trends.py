import json
import random
import shutil

import pytest

from fabricheck.trends.rules.changes import growth, noise_of, slowdown
from tests import runs
from tests.support import ROOT
from tests.trends.history import quick_run, store

OLD_RUNS = ROOT / "tests/report/format-1"


def trend(fabricheck, folder, *flags):
    result = fabricheck("report", folder, "--format=json", *flags)
    document = json.loads(result.stdout)
    return result.exit_code, document, {(f["id"], f["subject"]): f["message"] for f in document["findings"]}


@pytest.fixture(scope="module")
def fortnight(tmp_path_factory):
    """The hosts differ from day to day, and the names of the folders do not sort by time."""
    folder, noise = tmp_path_factory.mktemp("runs"), random.Random(1)
    sets = [quick_run(["a", "b", "<i>"]), quick_run(["a", "b", "c", "d"])]
    for day in range(14):
        shares = {
            "a/mlx5_3": 0.7 if day >= 9 else 1,
            "a/mlx5_4": 0.5 if 4 <= day <= 8 else 1,  # mended since
            "b/mlx5_0": 0.5 if day == 13 else 1,
            "<i>/mlx5_1": 0 if day >= 10 else 1,
        }
        errors = {
            "b/mlx5_2": 5000 + 40 * max(day - 10, 0) ** 2,
            "b/mlx5_5": 60000 if day < 12 else 3,  # old errors, and a reset
            "b/mlx5_6": 20 * day,  # as it always was
        }
        speed = lambda name, shares=shares: 48 * shares.get(name, 1) * noise.gauss(1, 0.01) or None  # noqa: E731
        store(folder, sets[day % 2], day, speed, errors)
    return folder


def test_it_names_what_is_getting_worse_and_since_when(fabricheck, fortnight):
    status, document, found = trend(fabricheck, fortnight)
    assert {
        (one["host"], one["device"], one["what"], one["since"][:10]) for one in document["worsening"]
    } == {
        ("a", "mlx5_3", "nccl probes", "2026-01-10"),
        ("<i>", "mlx5_1", "nccl probes", "2026-01-11"),
        ("b", "mlx5_2", "errors", "2026-01-12"),
    }
    assert (status, document["verdict"], len(found)) == (0, "warn", 4)
    assert "last read on 2026-01-13" in found["trend.slower", "<i>/mlx5_1"]
    assert ("trend.dip", "b/mlx5_0") in found
    series = {(one["host"], one["device"], one["what"]): one for one in document["series"]}
    assert series["c", "mlx5_0", "nccl probes"]["runs"] == list(range(1, 14, 2))
    assert not any(series["b", "mlx5_5", "errors"]["values"])
    ignoring = ("--ignore=trend.slower", "--ignore=trend.errors")
    assert trend(fabricheck, fortnight, *ignoring)[1]["verdict"] == "pass"


def test_the_terminal_and_the_page_show_hosts_and_adapters(fabricheck, fortnight, tmp_path):
    shown = fabricheck("report", fortnight, "--strict")
    assert shown.exit_code == 1
    assert "█████████▆▆▆▆▆" in next(line for line in shown.stdout.splitlines() if "a/mlx5_3" in line)
    assert "d/mlx5_7" not in shown.stdout
    assert "d/mlx5_7" in fabricheck("report", fortnight, "--verbose").stdout
    fabricheck("report", fortnight, "-o", tmp_path / "trend.html")
    page = (tmp_path / "trend.html").read_text()
    assert (page.count("<figure>"), "<i>" in page, "d/mlx5_7" in page, "06 Jan" in page) == (
        3,
        False,
        True,
        True,
    )
    refused = fabricheck("report", fortnight, "--format=tap")
    assert (refused.exit_code, "name one run" in refused.stderr) == (2, True)


def test_a_loss_everywhere_is_said_once(fabricheck, tmp_path):
    run = quick_run(3)
    for day in range(6):
        late = lambda name: 20 if name == "gpu0001/mlx5_1" else 40  # noqa: E731
        store(tmp_path, run, day, late if day >= 4 else lambda name: 48)
    assert set(trend(fabricheck, tmp_path)[2]) == {
        ("trend.all-slower", "3 hosts"),
        ("trend.slower", "gpu0001/mlx5_1"),
    }


def test_hosts_that_fail_too_early_to_be_probed_are_named_by_their_link_rates(fabricheck, tmp_path):
    run = quick_run(4)
    evidence, slowed = run["evidence"], ("gpu0000", "gpu0001", "gpu0002")
    for day in range(5):
        if day == 3:
            probed = evidence["locate"]["adapters"]
            evidence["locate"]["adapters"] = [one for one in probed if one["host"] not in slowed]
            for host in slowed:
                evidence["preflight"]["hosts"][host]["detection"]["ports"][0]["rate_gbit_s"] = 100
        store(tmp_path, run, day)
    _, document, found = trend(fabricheck, tmp_path)
    assert set(found) == {("trend.slower", f"{host}/mlx5_0") for host in slowed}
    assert sum(one["what"] == "link rate" for one in document["series"]) == 3


def test_a_drop_that_two_counters_show_is_one_and_a_retraining_is_none(fabricheck, tmp_path):
    run = quick_run(1)
    for day, drops in enumerate([0, 0, 1, 2]):
        for moment in ("hosts", "after"):
            counters = run["evidence"]["preflight"][moment]["gpu0000"]["health"]["counters"]["mlx5_0:1"]
            counters.update(link_downed=drops, carrier_down_count=drops, link_error_recovery=drops)
        store(tmp_path, run, day)
    assert set(trend(fabricheck, tmp_path)[2]) == {("trend.steady", "trend")}


def test_a_run_from_the_far_future_is_named_once_however_many_links_lead_to_it(fabricheck, tmp_path):
    run = quick_run(1)
    last = [store(tmp_path, run, day) for day in (0, 1, 2, 40_000)][-1]
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/report.json").write_text("{")
    (tmp_path / "all").symlink_to(".")
    assert set(trend(fabricheck, tmp_path)[2]) == {
        ("trend.misdated", str(last)),
        ("trend.unreadable", str(tmp_path / "broken/report.json")),
        ("trend.steady", "trend"),
    }


def test_benchmarks_are_held_only_to_runs_of_their_shape(fabricheck, tmp_path):
    for day, (hosts, busbw) in enumerate([(2, 380), (2, 380), (3, 200), (3, 200), (2, 300), (2, 300)]):
        run = runs.report(hosts, busbw=busbw).to_json() | {"started": f"2026-02-0{day + 1}T00:00:00Z"}
        (tmp_path / str(day)).mkdir()
        (tmp_path / str(day) / "report.json").write_text(json.dumps(run))
    assert "on 2 hosts) since 2026-02-05" in trend(fabricheck, tmp_path)[2]["trend.slower", "all-reduce"]


def test_runs_of_the_first_release_take_part(fabricheck, tmp_path):
    shutil.copytree(OLD_RUNS, tmp_path / "old")
    shutil.copytree(OLD_RUNS / "gpu", tmp_path / "copy")
    status, document, found = trend(fabricheck, tmp_path)
    assert (status, len(document["runs"])) == (3, 3)
    assert set(found) == {("trend.too-few", "the runs"), ("trend.failed", "gpu3")}
    run = json.loads((OLD_RUNS / "slow-host/report.json").read_text())
    sound = max(run["evidence"]["locate"]["adapters"], key=lambda one: one["gb_s"])
    name, gb_s = sound["host"], sound["gb_s"]
    for day in (4000, 4001):
        store(tmp_path, run, day, lambda host: gb_s / 10 if host == f"{name}/" else gb_s)
    assert ("trend.slower", name) in trend(fabricheck, tmp_path)[2]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:500],
        lambda text: text.replace('"schema": 1', '"schema": 99'),
        lambda text: text.replace('"gb_s": 48', '"gb_s": NaN'),
        lambda text: text.replace('"gb_s": 48', '"gb_s": "fast"'),
        lambda text: text.replace('"device": "mlx5_0"', '"device": 7'),
        lambda text: text.replace("2026-01-04", "Sunday"),
    ],
)
def test_a_damaged_run_is_left_out(fabricheck, tmp_path, damage):
    run = quick_run(1)
    file = [store(tmp_path, run, day, name=f"{day}/run") for day in range(4)][-1] / "report.json"
    file.write_text(damage(file.read_text()))
    assert set(trend(fabricheck, tmp_path)[2]) == {("trend.unreadable", str(file)), ("trend.steady", "trend")}
    alone = fabricheck("report", tmp_path / "3")
    assert (alone.exit_code, "none of the runs can be read" in alone.stderr) == (2, True)


@pytest.mark.parametrize("length", [8, 30, 365])
def test_noise_and_stray_readings_are_no_trend_and_a_slow_decline_is(length):
    generator = random.Random(length)
    for _ in range(100):
        values = [generator.gauss(48, 0.5) * (0.6 if generator.random() < 0.02 else 1) for _ in range(length)]
        assert not slowdown(values, 0.05, max(noise_of(values), 0.01))
        strays = [generator.choice([0] * 9 + [2]) for _ in range(length)]
        assert not growth(strays, range(length), 10)
    onset = length // 2
    ageing = [generator.gauss(48, 0.2) - 12 * max(day - onset, 0) / onset for day in range(length)]
    assert onset <= slowdown(ageing, 0.05, noise_of(ageing)).start <= onset + 1 + length // 10


def test_a_longer_wait_between_runs_is_no_growth():
    counts = [0, 5, 5, 5, 5, 50, 50, 50]
    assert growth(counts, range(8), 10).start == 5
    assert not growth(counts, [0, 1, 2, 3, 4, 14, 24, 34], 10)


def test_a_host_that_was_always_slow_looks_so_and_its_last_failure_is_named(fabricheck, tmp_path):
    run = quick_run(["a", "mended", "slow"])
    for day, failed in enumerate([("mended", "slow"), ("slow",), ()]):
        for host, one in run["host_verdicts"].items():
            one.update(verdict="fail" if host in failed else "pass", reason="it is slow")
        if not failed:
            run["host_verdicts"]["slow"]["verdict"] = "unknown"  # it was out of service by then
        store(tmp_path, run, day, lambda name: 1 if name.startswith("slow") else 48, name=f"run{9 - day}")
    _, document, found = trend(fabricheck, tmp_path)
    assert (document["verdict"], [host for id, host in found if id == "trend.failed"]) == ("warn", ["slow"])
    assert found["trend.failed", "slow"].endswith("run day1: it is slow")
    lines = fabricheck("report", tmp_path).stdout.splitlines()
    assert lines[2].startswith("slow ") and "▁▁▁" in lines[2]
    assert "███" in next(line for line in lines if line.startswith("a "))
    assert "1 host failed when last tested<" in fabricheck("report", tmp_path, "--format=html").stdout
