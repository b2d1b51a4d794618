"""`check --quick`, on stand-in hosts of this machine."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from fabricheck.locate.evidence import LocateEvidence, Reading
from fabricheck.locate.suite import judge
from fabricheck.model.criteria import Criteria
from fabricheck.report.summary import safe_list_caveats
from tests import runs
from tests.support import ids


def quick(fabricheck, folder, *arguments):
    done = fabricheck("check", "--quick", "--nodes=3", "--format=json", "--out", folder / "run", *arguments)
    report = json.loads(done.stdout)
    assert (done.exit_code, len(report["safe_hosts"])) == (0, 3), report["findings"]
    return report


def processes_of(folder, host):
    logs = (folder / "run/logs").glob(f"locate-round*/{host}-*.log")
    return [re.search(r"process (\d+)", log.read_text())[1] for log in logs]


def test_it_needs_no_pytorch_and_its_workers_stay_between_rounds(fabricheck, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    report = quick(fabricheck, tmp_path, "--cpu", "--python", tmp_path / "bare/bin/python")
    assert report["tested"] == ["node", "locate"] and report["evidence"]["locate"]["probe"] == "tcp"
    assert len(report["evidence"]["locate"]["latencies_us"]) == 3
    busiest = max((processes_of(tmp_path, host) for host in report["safe_hosts"]), key=len)
    assert len(busiest) > 2 >= len(set(busiest))  # in a ring of three, a host sends and receives at once


def test_it_refuses_benchmarks(fabricheck):
    result = fabricheck("check", "--quick", "--suite=moe")
    assert result.exit_code == 2 and "runs no benchmark" in result.stderr


def judged_quickly(hosts, located=None, **more):
    done = dict.fromkeys(("suites", "begun", "finished"), ("locate",) if located else ())
    found = runs.evidence(hosts, quick=True, locate=located, **done, **more)
    return runs.judged(replace(found, ranks=(), measurements=(), nccl={}))


def test_it_promises_no_network_that_it_did_not_probe():
    assert "network was not tested" in judged_quickly(1).host_verdicts["gpu0000"].reason
    hindered = judged_quickly(2, LocateEvidence("nccl", hosts=("gpu0000", "gpu0001"), obstacle="no GPU"))
    assert {"locate", "network"} <= set(hindered.not_tested) and not hindered.safe_hosts


def test_an_interrupt_in_the_first_round_is_the_only_reason_given(monkeypatch, fabricheck, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("fabricheck.locate.agents.AgentProber._measure", interrupt)
    report = json.loads(
        fabricheck("check", "--quick", "--nodes=2", "--format=json", "--out", tmp_path).stdout
    )
    assert [one["id"] for one in report["findings"] if one["level"] == "unknown"] == ["run.interrupted"]
    assert report["host_verdicts"]["local1"]["reason"].startswith("the run ended before")


@pytest.mark.parametrize(("probe", "safe"), [("tcp", 0), ("nccl", 3)])
def test_probes_over_tcp_do_not_meet_require_rdma(probe, safe):
    hosts = ("gpu0000", "gpu0001", "gpu0002")
    readings = (Reading(*hosts[:2], 12, 1), Reading(*hosts[1:], 12, 1))
    located = LocateEvidence(probe, 1, hosts, safe_hosts=hosts, typical_gb_s=12, readings=readings)
    assert len(judged_quickly(3, located, criteria=Criteria(require_rdma=True)).safe_hosts) == safe


def test_a_fallback_on_pytorch_is_told_with_its_reason():
    found = runs.evidence(2, locate=LocateEvidence("nccl", fallback="libnccl.so.2: not found"))
    assert "locate.through-torch" in ids(judge(found), "skip")


@pytest.mark.gpu
def test_nccl_is_driven_without_pytorch(fabricheck, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    report = quick(fabricheck, tmp_path, "--env", f"PYTHONPATH={tmp_path}")
    located = report["evidence"]["locate"]
    assert (located["probe"], located["fallback"], located["errors"]) == ("nccl", "", [])
    assert len(set(processes_of(tmp_path, "local1"))) == 1


@pytest.mark.gpu
def test_pytorch_stands_in_for_a_library_that_does_not_load(fabricheck, tmp_path):
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/lib/libnccl.so.2").write_text("not a library")
    located = quick(fabricheck, tmp_path, "--env", f"PYTHONPATH={tmp_path}")["evidence"]["locate"]
    assert "libnccl.so.2" in located["fallback"] and located["errors"] == []


def test_hosts_that_were_not_probed_are_told_why():
    hindered = judged_quickly(2, LocateEvidence("nccl", hosts=("gpu0000", "gpu0001"), obstacle="no GPU"))
    assert hindered.host_verdicts["gpu0000"].reason == "the pair probes could not run: no GPU"


@pytest.mark.parametrize(("without", "blamed"), [(1, ("gpu0002",)), (3, ())])
def test_a_host_without_gpu_devices_is_named_though_nothing_asked_pytorch(without, blamed):
    found = judged_quickly(3).evidence
    bare = [replace(host, torch=None, nccl=None, gpus=()) for host in found.hosts[-without:]]
    found = replace(found, hosts=(*found.hosts[:-without], *bare), plan=replace(found.plan, gpus_per_node=8))
    (finding,) = (one for one in runs.judged(found).findings if one.id == "run.missing-gpus")
    assert finding.hosts == blamed and "--cpu" in finding.fix and "switch" not in finding.fix
    assert "run.missing-gpus" not in ids(runs.judged(replace(found, cpu_requested=True)).findings)


def test_its_safe_list_says_that_pytorch_was_not_checked():
    assert "PyTorch" in safe_list_caveats(judged_quickly(1))[0] and not safe_list_caveats(runs.report())


def test_a_lone_suite_is_called_one():
    assert runs.report().scope.startswith("tested the collectives suite with 16 GPU ranks")
