"""The findings, the inventory table and the heat map single out the same hosts."""

from dataclasses import replace

import pytest

from fabricheck.fabric.rules.judge import judge_topology
from fabricheck.fabric.sketch import sketch_of
from fabricheck.fabric.sources import topology_from_text
from fabricheck.formats.hostlist import expand
from fabricheck.model.hosts import Gpu, HostSurvey
from fabricheck.model.plan import Plan
from fabricheck.model.preflight import HostPreflight
from fabricheck.report.html.heatmap import cabling_map, run_map
from fabricheck.report.html.marks import Marks
from fabricheck.report.inventory import tally
from fabricheck.suites.environment.evidence import EnvironmentEvidence
from fabricheck.suites.environment.rules import judge_environment
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.node.evidence import PreflightEvidence
from fabricheck.suites.node.rules.outliers import judge_outliers
from tests import runs
from tests.fabric.fabrics import fat_tree
from tests.node.outcomes import Outcome
from tests.node.trees import infiniband_node

SLOW = "100 Gb/sec (4X EDR)"
FASTER = "800 Gb/sec (4X XDR)"
# Each host of a cluster is one letter: its number of rails, and what is written over its ports' files.
HOSTS = {
    ".": (4, {}),
    "s": (4, {f"mlx5_{rail}/ports/1/rate": SLOW for rail in range(4)}),
    "o": (4, {"mlx5_1/ports/1/rate": SLOW}),
    "d": (4, {"mlx5_1/ports/1/state": "1: DOWN"}),
    "m": (3, {}),
    "F": (4, {f"mlx5_{rail}/ports/1/rate": FASTER for rail in range(4)}),
    "w": (4, {"mlx5_1/fw_ver": "20.1.1"}),
}


def run_on(folder, cluster):
    hosts = {}
    for number, letter in enumerate(cluster):
        rails, files = HOSTS[letter]
        tree = infiniband_node(folder / f"n{number}", f"n{number}", rails=rails, slots=1)
        for path, text in files.items():
            tree.write(f"sys/class/infiniband/{path}", text)
        hosts[f"n{number}"] = HostPreflight(Outcome(tree).node)
    return Evidence(Plan("run", "slurm", len(hosts), 60), preflight=PreflightEvidence(hosts))


def lettered(cluster):
    return {f"n{number}" for number, letter in enumerate(cluster) if letter != "."}


def in_findings(evidence):
    findings = judge_outliers(evidence.preflight, evidence.hosts)
    return {finding.subject for finding in findings if finding.level != "pass"}


def in_table(evidence, name):
    (row,) = (row for row in tally(evidence) if row.fact.name == name)
    return {host for _, hosts in row.groups[1:] for host in hosts}


def in_map(heat_map):
    return {row.host for row in heat_map.rows if row.odd}


@pytest.mark.parametrize(
    "cluster",
    [
        *("...", "s..", ".o.", "..d", "m.."),
        *("s.", ".s", "o.", ".d", "m.", ".m", "ss..", "..mm"),  # ties
        *("ss.", "mm.", "ssss..", "ooooo.", "ddddd.", "sodm.."),  # a degraded majority
    ],
)
def test_ports(tmp_path, cluster):
    evidence = run_on(tmp_path, cluster)
    assert in_findings(evidence) == lettered(cluster)
    assert in_table(evidence, "Compute ports") == lettered(cluster)
    assert in_map(run_map(evidence, Marks([]))) == lettered(cluster)  # by its cells alone


def test_one_better_host_does_not_put_the_rest_at_fault(tmp_path):
    evidence = run_on(tmp_path, "F...")
    marks = Marks(judge_outliers(evidence.preflight, ()))
    assert in_findings(evidence) == in_table(evidence, "Compute ports") == {"n0"}
    assert in_map(run_map(evidence, marks)) == set()  # a warning, so it is not painted as at fault


@pytest.mark.parametrize(("cluster", "level"), [("FF....", "warn"), ("F...", "warn"), ("s...", "fail")])
def test_only_a_host_that_falls_behind_most_fails(tmp_path, cluster, level):
    evidence = run_on(tmp_path, cluster)
    assert {finding.level for finding in judge_outliers(evidence.preflight, ())} == {level}


@pytest.mark.parametrize("cluster", ["w.", ".w", "w.."])
def test_firmware(tmp_path, cluster):
    evidence = run_on(tmp_path, cluster)
    assert in_findings(evidence) == in_table(evidence, "Adapter firmware") == lettered(cluster)


@pytest.mark.parametrize(
    ("name", "kind", "hosts"),
    [
        ("PyTorch", "environment.torch", [("2.9.0", 8), ("2.10.0", 8)]),
        ("PyTorch", "environment.torch", [("2.9.0", 8), ("2.10.0", 8), ("2.9.0", 8), ("2.10.0", 8)]),
        ("GPUs", "environment.gpu", [("2.9.0", 7), ("2.9.0", 8), ("2.9.0", 7)]),
    ],
)
def test_software_and_gpus(name, kind, hosts):
    surveys = tuple(
        HostSurvey(f"n{number}", "", "3.12.3", "python", 8, 1, torch, gpus=(Gpu("H100", "", 1, 1),) * gpus)
        for number, (torch, gpus) in enumerate(hosts)
    )
    evidence = Evidence(
        Plan("run", "slurm", len(hosts), 60), hosts=surveys, environment=EnvironmentEvidence()
    )
    (finding,) = (finding for finding in judge_environment(evidence) if finding.id == kind)
    assert set(expand(finding.subject)) == in_table(evidence, name) == {s.name for s in surveys[::2]}


@pytest.mark.parametrize("faulty", [1, 3, 4])
@pytest.mark.parametrize("fault", ["slow", "missing"])
def test_cabling(fault, faulty):
    plant = fat_tree(hosts=6, rails=2, per_leaf=6)
    hosts = {f"gpu{number + 1:04}" for number in range(faulty)}
    for host in hosts:
        if fault == "slow":
            plant.degrade(f"{host}/mlx5_0", "4xEDR")
            plant.degrade(f"{host}/mlx5_1", "4xEDR")
        else:
            plant.remove(f"{host}/mlx5_1")
    topology = topology_from_text(plant.text())
    named = {
        finding.subject.partition("/")[0] for finding in judge_topology(topology) if finding.level == "fail"
    }
    assert named == in_map(cabling_map(sketch_of(topology), Marks([]))) == hosts


def test_a_host_that_left_is_not_odd_for_lacking_the_settings_of_ranks():
    found = runs.evidence(4)
    ranks = tuple(rank for rank in found.ranks if rank.host != "gpu0001")
    [row] = [
        row
        for row in tally(replace(found, ranks=ranks, set_aside=("gpu0001",)))
        if row.fact.name == "NCCL_ALGO"
    ]
    assert row.groups == [("Ring", ["gpu0000", "gpu0002", "gpu0003"])]


def test_a_host_that_left_before_the_node_checks_does_not_lack_their_settings():
    found = runs.evidence(3)
    checked = {
        name: replace(host, detection=replace(host.detection, env={"NCCL_SOCKET_IFNAME": "eth0"}))
        for name, host in found.preflight.hosts.items()
        if name != "gpu0002"
    }
    found = replace(found, preflight=replace(found.preflight, hosts=checked), set_aside=("gpu0002",))
    (row,) = (row for row in tally(found) if row.fact.name == "NCCL_SOCKET_IFNAME")
    assert row.groups == [("eth0", ["gpu0000", "gpu0001"])]


@pytest.mark.parametrize("form", ["table", "markdown", "html"])
def test_a_missing_pytorch_is_one_thing_to_do(fabricheck, tmp_path, form):
    done = dict.fromkeys(("suites", "begun", "finished"), ("environment", "collectives"))
    found = runs.evidence(3, environment=EnvironmentEvidence(), **done)
    broken = replace(found.hosts[2], torch=None, torch_error="ImportError")
    report = runs.judged(replace(found, hosts=(*found.hosts[:2], broken)))
    assert {"run.no-torch", "environment.torch"} <= {finding.id for finding in report.findings}
    page = fabricheck("report", runs.saved(report, tmp_path / "run"), "--format", form).stdout
    assert "environment.torch" in page and "run.no-torch" not in page
