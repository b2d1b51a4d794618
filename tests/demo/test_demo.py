import json
from pathlib import Path

import pytest

from fabricheck.demo.fabric import rail_optimised_fabric
from fabricheck.demo.simulation import Simulation


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_locator_names_what_was_planted_and_nothing_else(fabricheck):
    planted = Simulation(rail_optimised_fabric(), 7)
    leaf, leaf_port, spine, spine_port = planted.slow_cable
    done = fabricheck("demo", "--seed", "7", "--format", "json")
    result = json.loads(done.stdout)
    adapter, cable = sorted(result["culprits"], key=lambda part: part["kind"])
    assert adapter["name"] == planted.slow_adapter.name
    assert sorted(cable["ends"]) == [f"{leaf.name}:{leaf_port}", f"{spine.name}:{spine_port}"]
    assert (done.exit_code, result["suspects"], len(result["safe_hosts"])) == (1, [], 63)


def test_it_says_that_it_is_a_simulation_and_leaves_files_to_try_other_commands_on(fabricheck):
    done = fabricheck("demo")
    assert done.stderr.startswith("This is a simulation")
    assert "64 simulated hosts" in done.stdout.splitlines()[-1]
    assert "64 simulated hosts" in Path("fabricheck-demo/report.html").read_text()
    assert fabricheck("report", "fabricheck-demo").stdout == done.stdout
    assert "PASS: 64 hosts in 4 torsets" in fabricheck("topology", "fabricheck-demo/fabric.txt").stdout


def test_a_folder_that_cannot_be_made_gets_advice_that_can_be_followed(fabricheck):
    Path("fabricheck-demo").touch()
    done = fabricheck("demo")
    assert done.exit_code == 2
    assert "run the demo in another folder" in done.stderr
