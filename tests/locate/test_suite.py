"""Probes that agents carry out."""

import json
import os
import signal
import threading
from functools import partialmethod
from types import SimpleNamespace

import pytest

from fabricheck.agent.probes.perftest import read_gb_s
from fabricheck.fabric.graph import Adapter
from fabricheck.fabric.sources import topology_from_text
from fabricheck.locate.agents import AgentProber
from fabricheck.locate.options import LocateOptions
from fabricheck.locate.search.inventory import chart, seated
from fabricheck.locate.search.network import Endpoint
from fabricheck.model.hosts import Gpu, HostSurvey
from fabricheck.model.node import Detection, Port
from fabricheck.model.plan import Plan
from fabricheck.model.preflight import HostPreflight
from fabricheck.model.steps import Step, StepOutcome, Task, TaskEnd
from fabricheck.run.rules.bandwidth import falls_short
from fabricheck.schedulers.local import LocalRunner
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.node.evidence import PreflightEvidence
from fabricheck.suites.options import CheckOptions
from tests import runs
from tests.fabric.fabrics import fat_tree
from tests.support import host_names, local_session, wait_until

HOSTS = ("a", "b", "c")
GPUS = ("0000:10:00.0", "0000:20:00.0")


def gpu_run(gpus=2, down=()):
    """Three hosts whose mlx5_0 is beside GPU 1, and mlx5_1 beside GPU 0. Its steps are only recorded."""

    def port(host, rail):
        up = f"{host}/mlx5_{rail}" not in down
        near = {GPUS[1 - rail]: "PIX", GPUS[rail]: "SYS"}
        state = {"selected": up, "rail": True, "state": "ACTIVE" if up else "DOWN", "rate_gbit_s": 400.0}
        return Port(device=f"mlx5_{rail}", port=1, link_layer="InfiniBand", gpu_distances=near, **state)

    nodes = {
        host: HostPreflight(Detection(host=host, ports=(port(host, 0), port(host, 1)))) for host in HOSTS
    }
    cards = tuple(Gpu("H100", "", 1, 1, pci) for pci in GPUS)
    evidence = Evidence(
        Plan("test", "slurm", 3, 60),
        hosts=tuple(HostSurvey(host, host, "3", "python3", 1, 1, torch="2", gpus=cards) for host in HOSTS),
        layout=tuple(Task(host, gpu=gpu) for host in HOSTS for gpu in range(gpus)),
        preflight=PreflightEvidence(nodes),
    )
    steps = []
    return SimpleNamespace(
        hosts=HOSTS,
        evidence=evidence,
        options=CheckOptions(),
        steps=steps,
        with_detected=lambda task: task,
        step=lambda step, judged: steps.append(step) or SimpleNamespace(tasks=()),
        session=SimpleNamespace(raise_if_over=lambda: None),
    )


def probe(prober, *pairs):
    ends = {end.name: end for end in prober.seat(None)}
    return prober(1, [(ends[src], ends[dst]) for src, dst in map(str.split, pairs)])


def test_nccl_is_pinned_to_the_adapter_and_its_nearest_gpu():
    probe(AgentProber(run := gpu_run()), "a/mlx5_0 b/mlx5_0", "b/mlx5_0 a/mlx5_0", "a/mlx5_1 c/mlx5_1")
    [step] = run.steps
    assert [(t.host, t.group, t.gpu, t.env["NCCL_IB_HCA"], t.params["senders"]) for t in step.tasks] == [
        ("a", "0", 1, "=mlx5_0:1", [0, 1]),
        ("b", "0", 1, "=mlx5_0:1", [0, 1]),
        ("a", "1", 0, "=mlx5_1:1", [0]),
        ("c", "1", 0, "=mlx5_1:1", [0]),
    ]
    assert step.tasks[0].env.items() >= {"NCCL_PXN_DISABLE": "1", "NCCL_IB_MERGE_NICS": "0"}.items()


def test_no_gpu_serves_two_processes_at_once():
    probe(AgentProber(run := gpu_run()), "a/mlx5_0 b/mlx5_0", "b/mlx5_0 c/mlx5_0")
    assert [[task.host for task in step.tasks] for step in run.steps] == [["a", "b"], ["b", "c"]]


def test_a_port_that_is_down_fails_at_once():
    prober = AgentProber(run := gpu_run(down=["b/mlx5_1"]))
    assert (probe(prober, "a/mlx5_1 b/mlx5_1"), run.steps) == ([None], [])
    assert prober.errors == ["b/mlx5_1: its port is DOWN"]


def test_an_adapter_whose_gpu_is_not_in_the_run_is_left_out():
    assert [end.name for end in AgentProber(gpu_run(gpus=1)).seat(None)] == [
        "a/mlx5_1",
        "b/mlx5_1",
        "c/mlx5_1",
    ]


def test_a_guid_counts_for_more_than_a_description():
    topology = topology_from_text(fat_tree(8, 2).text())
    [real, *_] = topology.fabric.hosts["gpu0007"]
    end = AgentProber(gpu_run()).seat(None)[0]
    by_guid, by_name = seated(
        [end._replace(host="gpu0001", guid=real.guid), end._replace(host="GPU0002.lab")], topology
    )
    assert (by_guid.seat, by_name.seat.name) == (real, "gpu0002/mlx5_0")


def test_perftests_average_is_read_in_gigabytes():
    header = " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]\n"
    assert read_gb_s(header + " 65536      747000           0.00               392.00 \t\t   0.747\n") == 49


@pytest.mark.cluster
def test_a_hung_pair_costs_its_own_time_out_and_no_other_result(tmp_path, monkeypatch):
    monkeypatch.setattr("fabricheck.locate.agents._MEASURING_S", 2.0)  # or it may end before it is frozen

    def freeze_node0():
        logs = tmp_path / "logs"
        line = wait_until(
            lambda: [text for log in logs.glob("*/node0*.log") if "\n" in (text := log.read_text())], "a log"
        )
        os.kill(int(line[0].splitlines()[0].split()[-1]), signal.SIGSTOP)

    with local_session(tmp_path, hosts=4) as session:
        layout = tuple(Task(host, env_defaults={"GLOO_SOCKET_IFNAME": "lo"}) for host in session.hosts)
        run = SimpleNamespace(
            hosts=session.hosts,
            evidence=Evidence(Plan("test", "local", 4, 60, one_machine=True), layout=layout),
            options=CheckOptions(locate=LocateOptions(probe_timeout=5)),
            session=session,
            with_detected=lambda task: task,
            step=lambda step, judged: session.run(step),
        )
        (freezer := threading.Thread(target=freeze_node0)).start()
        hung, there, back = probe(AgentProber(run), "node0 node1", "node2 node3", "node3 node2")
        freezer.join()
        assert hung is None
        assert min(there, back) > 0
        assert session.run(Step("node", "after", (Task("node0"),))).ok


@pytest.mark.gpu
def test_the_nccl_probe_on_a_gpu(fabricheck, tmp_path):
    done = fabricheck(
        "locate", "--nodes", 3, "--probe", "nccl", "--format", "json", "--out", tmp_path / "run"
    )
    result = json.loads(done.stdout)
    found = result["evidence"]["locate"]
    print(found["readings"], found["errors"], result["findings"])
    assert (done.exit_code, found["probe"], result["culprits"]) == (0, "nccl", [])
    assert len(found["readings"]) >= 3
    assert all(reading["gb_s"] > 0 for reading in found["readings"])


@pytest.mark.parametrize("kind", ["collectives", "moe"])
@pytest.mark.parametrize(
    ("endings", "frozen", "starts"),
    [
        (("stopped", "stopped"), False, True),
        (("peer-error", "stopped"), False, True),
        (("done", "done"), False, False),
        (("crashed", "peer-error"), False, False),
        (("error", "stopped"), False, False),
        (("stopped", "stopped"), True, False),
    ],
)
def test_a_hang_starts_the_locator_unless_a_rank_is_itself_at_fault(kind, endings, frozen, starts):
    first, second = runs.names(2)
    ends = (TaskEnd(first, 0, "", endings[0], frozen=frozen), TaskEnd(second, 8, "", endings[1]))
    steps = (StepOutcome(kind, kind, 60, ends, timed_out="stopped" in endings),)
    assert falls_short(runs.evidence(2, steps=steps, measurements=())) == starts
    assert not falls_short(runs.evidence(1, steps=steps, measurements=()))


@pytest.mark.parametrize(("flags", "located"), [((), True), (("--no-locate",), False)])
def test_a_check_that_falls_short_goes_on_to_locate(fabricheck, tmp_path, monkeypatch, flags, located):
    monkeypatch.setattr(LocalRunner, "__init__", partialmethod(LocalRunner.__init__, hosts=host_names(2)))
    sweep = ("--suite=collectives", "--max-bytes=1K", "--iterations=2")
    where = ("--cpu", "--ranks-per-node=1", "--out", tmp_path / "run")
    done = fabricheck("check", *sweep, *where, "--min-busbw=1000", "--max-rounds=1", "--format=json", *flags)
    result = json.loads(done.stdout)
    levels = {finding["id"]: finding["level"] for finding in result["findings"]}
    assert (done.exit_code, levels["bandwidth.minimum"]) == (1, "fail")
    assert result["evidence"]["finished"] == ["collectives", *["locate"] * located]
    assert any(id.startswith("locate.") for id in levels) == located
    if located:
        readings = result["evidence"]["locate"]["readings"]
        assert {(one["src"], one["dst"]) for one in readings if one["gb_s"]} == {
            ("node0", "node1"),
            ("node1", "node0"),
        }


def test_a_seat_in_one_fabric_is_given_up_when_there_is_no_fabric():
    end = Endpoint("gpu1", "mlx5_0", seat=Adapter(1, "gpu1", "mlx5_0", 7, 1))
    assert chart(seated([end], None), None, None).network.members == {}
