"""Live discovery: the real tools on ibsim, and stand-ins for what it cannot simulate."""

import json

import pytest

from fabricheck.fabric.sources import topology_from_text
from tests.fabric.fabrics import fat_tree
from tests.support import doc_commands


def discover(fabricheck, env, *arguments):
    result = fabricheck("topology", "--format", "json", *arguments, env=env)
    document = json.loads(result.stdout)
    problems = {(f["id"], f["subject"]): f["message"] for f in document["findings"] if f["level"] != "pass"}
    return result.exit_code, document, problems


@pytest.fixture
def stand_ins(tmp_path):
    def install(**scripts):
        for tool, script in scripts.items():
            (tmp_path / tool).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / tool).chmod(0o755)
        return {"PATH": f"{tmp_path}:/usr/bin:/bin"}

    return install


@pytest.mark.cluster
def test_a_healthy_fabric_has_no_warning_in_any_tools_words(fabricheck, ibsim):
    bed = ibsim(hosts=12, rails=2, pod=2)
    status, document, problems = discover(fabricheck, bed.env, "--strict")
    assert (status, problems) == (0, {})
    assert [len(hosts) for hosts in document["torsets"].values()] == [4, 4, 4]
    assert "cabling.error-counters" in {finding["id"] for finding in document["findings"]}

    def view(*command):
        topology = topology_from_text(bed.run(*command).stdout)
        links = sorted(adapter[1:8] for adapter in topology.fabric.adapters), sorted(topology.fabric.cables)
        return topology.tiers, topology.gaps, links

    for options in ["--full"], ["-p"], ["-g"]:
        assert view("ibnetdiscover", *options) == view("ibnetdiscover")
    for options in [], ["-l"], ["--switches-only"], ["--additional"]:
        assert view("iblinkinfo", *options) == view("ibnetdiscover")


@pytest.mark.cluster
def test_each_fault_is_named_with_its_switch_and_port(fabricheck, ibsim):
    plant = fat_tree(hosts=16, rails=4, per_leaf=8)
    plant.swap("gpu0002/mlx5_1", "gpu0012/mlx5_1")
    bed = ibsim(plant.text())
    bed.run("ibportstate", "-D", "0,1", 7, "width", 1)
    bed.run("ibportstate", "-D", "0,1,7", 1, "width", 1)
    bed.pull("gpu0005/mlx5_2")
    bed.pull("leaf-su01-r3", 9)
    bed.count_errors("leaf-su01-r0", 3, "SymbolErrorCounter", 1234)
    status, document, problems = discover(fabricheck, bed.env)
    expected = {
        ("cabling.narrow-link", "gpu0007/mlx5_0"): "leaf-su00-r0:7 runs at 1xHDR",
        ("cabling.missing-rail", "gpu0005"): "leaf-su00-r2:5",
        ("cabling.wrong-leaf", "gpu0002/mlx5_1"): "leaf-su01-r1:4",
        ("cabling.wrong-leaf", "gpu0012/mlx5_1"): "leaf-su00-r1:2",
        ("cabling.missing-uplink", "leaf-su01-r3"): "leaf-su01-r3:9",
        ("cabling.error-counters", "leaf-su01-r0:3"): "1234 on the link to gpu0011/mlx5_0",
    }
    assert (status, problems.keys()) == (1, expected.keys())
    assert all(words in problems[key] for key, words in expected.items())
    assert [len(hosts) for hosts in document["torsets"].values()] == [8, 8]


@pytest.mark.cluster
def test_a_silent_switch_is_no_success(fabricheck, ibsim, tmp_path):
    bed = ibsim(hosts=8, rails=2)
    fabricheck("topology", "--format", "json", "-o", tmp_path / "saved.json", env=bed.env)
    bed.silence("spine01")
    status, _, problems = discover(fabricheck, bed.env)
    assert (status, list(problems)) == (3, [("topology.silent-switch", "ibnetdiscover")])
    assert (
        "leaf-su00-r0:7, leaf-su00-r0:8, leaf-su00-r1:7"
        in problems["topology.silent-switch", "ibnetdiscover"]
    )
    assert ("topology.silent-switch", "spine01") in discover(
        fabricheck, bed.env, "--against", tmp_path / "saved.json"
    )[2]
    assert fabricheck("topology", "--format", "slurm-tree", env=bed.env).stdout == ""
    for tool in "ibnetdiscover", "iblinkinfo":
        capture = bed.run(tool)
        assert len(topology_from_text(capture.stderr + capture.stdout).fabric.silent_ports) == 8


@pytest.mark.cluster
def test_slurm_accepts_the_tree_and_places_by_it(fabricheck, slurm):
    dump = fat_tree(hosts=4, per_leaf=2).text()
    for old, new in zip("1234", "1324", strict=True):  # not the pairs that Slurm would choose by itself
        dump = dump.replace(f"gpu000{old}", f"gpu{new}")
    with slurm.topology(fabricheck("topology", "-", "--format", "slurm-tree", stdin=dump).stdout):
        assert (
            topology_from_text(slurm.run("scontrol", "show", "topology").stdout).tiers
            == topology_from_text(dump).tiers
        )
        job = slurm.run("srun", "-N2", "--switches=1", "printenv", "SLURM_TOPOLOGY_ADDR").stdout
        assert sorted(job.split()) == ["tier2-00.torset-00.gpu1", "tier2-00.torset-00.gpu3"]
        with slurm.drained("gpu1", "test"):
            assert slurm.fabricheck("place", "--on", "slurm", "--nodes", "2").stdout == "gpu[2,4]\n"
            assert sorted(slurm.run("srun", "-N2", "hostname").stdout.split()) == ["gpu2", "gpu4"]


@pytest.mark.cluster
def test_place_asks_kubernetes(fabricheck, kubernetes):
    labels = {f"place{n}": {"pool": "place", "ib/torset": f"torset-0{n % 2}"} for n in range(5)}
    with kubernetes.fake_nodes(labels, resources={"nvidia.com/gpu": 8}):
        place = ["place", "--on", "kubernetes", "--selector", "pool=place", "--nodes", 2]
        assert fabricheck(*place).stdout == "place[1,3]\n"
        assert "worldSize: 16" in fabricheck(*place, "--format", "helm-values").stdout


@pytest.mark.cluster
def test_the_guides_commands(fabricheck, ibsim, tmp_path, monkeypatch):
    bed = ibsim(hosts=32, rails=2, per_leaf=8)
    monkeypatch.chdir(tmp_path)
    for name, command in {"fabric": ["ibnetdiscover"], "errors": ["ibqueryerrors", "--skip-sl"]}.items():
        (tmp_path / f"{name}.txt").write_text(bed.run(*command).stdout)
    commands = [words for words in doc_commands("topology.md") if "miscabled.txt" not in words]
    assert len(commands) > 5
    for words in commands:
        result = fabricheck(*words, env=bed.env)
        assert result.exit_code == 0, (words, result.output)


def test_sharp_cmd_takes_over_where_ibnetdiscover_may_not_run(fabricheck, stand_ins, tmp_path):
    (tmp_path / "guids").write_text("a: 0x00155d0000000001\nb: 0x155d0000000002\n")
    sharp = '[ "$1 $3 $SHARP_SMX_UCX_INTERFACE" = "topology ib0:1 ib0:1" ] || exit 9\n'
    sharp += 'echo "SwitchName=ibsw1 Nodes=$(paste -sd, "$5")" > "$7"'
    env = stand_ins(ibnetdiscover='echo "can\'t open UMAD port" >&2; exit 255', sharp_cmd=sharp)
    options = ["--guids", tmp_path / "guids", "--device", "ib0"]
    status, document, _ = discover(fabricheck, env, *options)
    assert (status, document["torsets"]) == (0, {"torset-00": ["a", "b"]})
    status, _, problems = discover(
        fabricheck, stand_ins(sharp_cmd=sharp + "; echo 'ERROR no reply' >&2"), *options
    )
    assert (status, ("topology.incomplete", "sharp_cmd on ib0:1") in problems) == (3, True)
    alone = fabricheck("topology", env=env)
    assert (alone.exit_code, "can't open UMAD port" in alone.stderr) == (3, True)


def test_a_tool_that_hangs_is_stopped(fabricheck, stand_ins):
    result = fabricheck("topology", "--timeout", 1, env=stand_ins(ibnetdiscover="sleep 600"))
    assert (result.exit_code, "did not finish within 1 s" in result.stderr) == (3, True)


def test_counters_that_cannot_be_read_are_no_pass(fabricheck, stand_ins, tmp_path):
    (tmp_path / "dump").write_text(fat_tree().text())
    env = stand_ins(ibnetdiscover=f"cat {tmp_path}/dump", ibqueryerrors="echo Query SA failed >&2")
    assert discover(fabricheck, env)[0] == 3
    assert discover(fabricheck, env, "--no-counters")[0] == 0
