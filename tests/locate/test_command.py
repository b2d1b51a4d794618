import json
import shlex
import sys
from contextlib import nullcontext
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.locate_simulator import dump_fts
from benchmarks.locate_trials import World, two_tiers
from tests.support import doc_commands

PROBE = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("probe_stand_in.py"))])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world = World(text := two_tiers(16, 2, 4, 2, 2))
    Path("fabric.txt").write_text(text)
    Path("routes.txt").write_text("".join(dump_fts(world.plant.fabric, world.routes)))
    rows = (f"{a},{b},{6 if 'n3' in (a, b) else 12}\n" for a, b in combinations(["n1", "n2", "n3", "n4"], 2))
    Path("pairs.csv").write_text("src,dst,gb_s\n" + "".join(rows))


def locate(fabricheck, *arguments):
    done = fabricheck("locate", *arguments, "--format", "json")
    return done.exit_code, json.loads(done.stdout)


def test_a_probe_command_with_topology_and_routes(fabricheck):
    command = f"{PROBE} gpu0003=0.5 gpu0010/mlx5_1=0"
    files = ["--topology", "fabric.txt", "--routes", "routes.txt", "--out", "run"]
    status, result = locate(fabricheck, "--probe-command", command, *files)
    culprits = {part["name"]: part for part in result["culprits"]}
    assert (status, result["verdict"], result["suspects"]) == (1, "fail", [])
    assert {part["cause"] for part in result["uncovered"]} == {"pooled"}, "its flows never share a cable"
    assert {name: (part["kind"], part["symptom"]) for name, part in culprits.items()} == {
        "gpu0003": ("host", "slow"),
        "gpu0010/mlx5_1": ("adapter", "failed"),
    }
    assert culprits["gpu0010/mlx5_1"]["guid"].startswith("0x0002c903")
    assert 10 <= result["rounds"] <= 16
    assert json.loads(Path("run/report.json").read_text())["culprits"] == result["culprits"]
    shown = fabricheck("locate", "--from-run", "run")
    assert "Safe to use (14 of 16 hosts): gpu[0001-0002,0004-0009,0011-0016]" in shown.stdout
    assert shown.stdout.splitlines()[-1].startswith("FAIL: 14 of 16 hosts are safe; at fault: host gpu0003")


def test_a_probe_command_with_names_alone(fabricheck):
    hosts = ["--nodes", "n[1-6]", "--adapters", "mlx5_[0-1]"]
    status, result = locate(fabricheck, "--probe-command", f"{PROBE} n2/mlx5_1=0.7", *hosts)
    assert (status, [part["name"] for part in result["culprits"]]) == (1, ["n2/mlx5_1"])
    assert locate(fabricheck, "--probe-command", PROBE, *hosts)[0] == 0
    status, result = locate(fabricheck, "--probe-command", PROBE, *hosts, "--expect-rate", 400)
    assert (status, result["findings"][0]["id"], result["culprits"]) == (1, "locate.slow-everywhere", [])


def test_a_schedulers_tree_places_hosts_under_switches(fabricheck):
    Path("topology.conf").write_text(
        "SwitchName=l0 Nodes=n[1-4]\nSwitchName=l1 Nodes=n[5-8]\nSwitchName=top Switches=l[0-1]\n"
    )
    command = f"{PROBE} n5=0.5 n6=0.5 n7=0.5 n8=0.5"
    _, result = locate(fabricheck, "--probe-command", command, "--topology", "topology.conf")
    assert "l1" in [part["name"] for part in result["culprits"] + result["suspects"]]
    assert not [part for part in result["culprits"] if part["kind"] == "host"]


def test_a_dry_run_prints_the_first_round_and_runs_nothing(fabricheck):
    done = fabricheck("locate", "--probe-command", "false", "--nodes", "a,b", "--dry-run")
    assert json.loads(done.stdout) == [
        {"src": "a/mlx5_0", "dst": "b/mlx5_0"},
        {"src": "b/mlx5_0", "dst": "a/mlx5_0"},
    ]
    assert not Path("fabricheck-runs").exists()


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("sh -c 'echo no licence >&2; exit 7'", "exited 7 in round 1: no licence"),
        ("echo [1]", "1 result for 4 pairs"),
        ("""echo '[1, 2, "3", 4]'""", '"3" as a speed'),
        ("echo [1, -2, 3, 4]", "-2.0 as a speed"),
        ("echo done", "printed 'done'"),
        ("sleep 30", "no answer within 1 s"),
    ],
)
def test_a_broken_probe_command_blames_no_part(fabricheck, command, complaint):
    timeout = 1 if "sleep" in command else 60
    status, result = locate(
        fabricheck, "--probe-command", command, "--nodes", "n[1-4]", "--probe-timeout", timeout
    )
    assert (status, result["culprits"], result["safe_hosts"]) == (3, [], [])
    assert complaint in result["findings"][0]["message"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "needs hosts to probe"),
        ("--probe-command cat", "needs the hosts' names"),
        ("--probe-command cat --nodes n1", "needs two hosts"),
        ("--probe-command no-such-program --nodes a,b", "not a program"),
        ("--probe-command 'cat | cat' --nodes a,b", "not run by a shell"),
        ("--probe-command cat --nodes a,b --routes routes.txt", "needs --topology"),
        ("--probe-command cat --topology fabric.txt --routes fabric.txt", "no unicast forwarding table"),
        ("--probe-command cat --results pairs.csv", "cannot go with"),
        ("--results pairs.csv --drain", "needs --on slurm"),
        ("--results absent.csv", "cannot read"),
        ("--on slurm --nodes 1", "needs two hosts"),
    ],
)
def test_bad_usage(fabricheck, arguments, complaint):
    done = fabricheck("locate", *shlex.split(arguments))
    assert (done.exit_code, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_the_guides_commands_that_need_no_cluster(fabricheck):
    Path("measure-pairs").write_text(f"#!/bin/sh\nexec {PROBE}\n")
    Path("measure-pairs").chmod(0o755)
    commands = [words for words in doc_commands("locate.md") if "--on" not in words]
    assert len(commands) >= 3
    for words in commands:
        assert fabricheck(*words).exit_code == ("--results" in words), words


def test_the_campaign_of_17_hosts(fabricheck, corpus):
    status, result = locate(fabricheck, "--results", corpus / "pairwise/h100-17node-summary.csv")
    [culprit] = result["culprits"]
    assert (status, culprit["kind"], culprit["name"], result["suspects"]) == (1, "host", "cnode2-003", [])
    assert "alltoall_perf G=4: no result with 8 and" in culprit["evidence"]
    assert "sendrecv_perf G=4: slow" in culprit["evidence"]
    warnings = {finding["id"] for finding in result["findings"] if finding["level"] == "warn"}
    assert warnings == {"locate.failed-pairs", "locate.slow-pairs", "locate.split"}


def test_a_fabric_that_is_slow_everywhere_is_not_said_to_run_well(fabricheck):
    Path("slow.csv").write_text(",a,b,c\na,,12,12\nb,,,12\n")
    done = fabricheck("locate", "--results", "slow.csv", "--expect-rate", "200")
    assert done.exit_code == 1
    assert "ran well" not in done.stdout
    assert "48% of their 25 GB/s" in done.stdout and "0 of 3 hosts are safe" in done.stdout


@pytest.mark.parametrize(("flags", "did"), [((), "returned"), (("--dry-run",), "would return")])
@pytest.mark.parametrize("command", ["check", "locate"])
def test_undo_counts_the_hosts_that_it_returns(fabricheck, monkeypatch, command, flags, did):
    reasons = {"a": "fabricheck: slow", "b": "fabricheck: slow", "c": "new fan"}
    service = SimpleNamespace(verb="cordoned", nodes=lambda: reasons, put_back=lambda host: None)
    monkeypatch.setattr("fabricheck.run.drain._service", lambda options: nullcontext(service))
    result = fabricheck(command, "--on=kubernetes", "--undo", "--nodes=a,b,c", *flags)
    assert result.stdout.endswith(f"PASS: {did} 2 hosts, untested.\n")
