"""Whole runs on this machine, through the command line and the Python API."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

import fabricheck as api
from fabricheck.model.measurements import COLLECTIVES
from fabricheck.run.registry import SUITES
from tests.support import ids, run_check

TINY = api.SweepOptions(max_bytes=1024, iterations=2)


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")
    command = [sys.executable, "-m", "fabricheck", "check", "--cpu", "--env", "HF_TOKEN=hf_abcdefgh"]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    [directory] = (folder / "fabricheck-runs").iterdir()
    return ended, directory


def test_a_cpu_run_passes_and_says_what_it_did_not_test(default_run):
    ended, _ = default_run
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert ended.stdout.splitlines()[-1].startswith("PASS: ")
    assert ended.stdout.splitlines()[-1].endswith("No GPU or network was tested. Speed was not judged.")
    assert len((ended.stdout + ended.stderr).splitlines()) <= 30


def test_the_run_directory_holds_the_contract(default_run):
    _, directory = default_run
    names = {"report.json", "report.tap", "junit.xml", "report.html", "plan.json", "logs"}
    assert {path.name for path in directory.iterdir()} == names
    assert len(list(directory.glob("logs/collectives/*-rank[01].log"))) == 2
    report = json.loads((directory / "report.json").read_text())
    assert (report["schema"], report["verdict"], report["transport"]) == (1, "pass", "gloo")
    assert {"collectives", "moe", "training"} <= set(report["tested"])
    assert {"gpu", "network"} <= set(report["not_tested"])
    assert {row["op"] for row in report["measurements"]} == {*COLLECTIVES, "moe-dispatch", "moe-combine"}
    assert not [path for path in directory.rglob("*") if path.is_file() and "hf_abcdefgh" in path.read_text()]


def test_a_saved_run_is_judged_again_without_running_anything(default_run):
    saved = api.load_run(default_run[1])
    assert api.judge(saved) == saved
    assert ids(api.judge(saved, api.Criteria(require_rdma=True)).findings) == {"transport.not-rdma"}
    assert ids(api.judge(saved, api.Criteria(min_busbw=1e6)).findings) == {"bandwidth.minimum"}


def test_the_api_runs_one_benchmark_and_keeps_the_run_that_was_in_its_directory(tmp_path):
    (tmp_path / "report.json").write_text("the run before")
    (tmp_path / "notes.txt").write_text("mine")
    report = api.bench("broadcast", api.CheckOptions(out=tmp_path, target=api.Target(cpu=True), sweep=TINY))
    assert (report.verdict, {row.op for row in report.measurements}) == ("pass", {"broadcast"})
    assert [path.read_text() for path in tmp_path.glob("earlier/*/report.json")] == ["the run before"]
    assert (tmp_path / "notes.txt").exists()


def test_ranks_span_several_supervisors_and_repeat_for_the_duration(tmp_path):
    options = api.CheckOptions(suites=("collectives",), duration=3, target=api.Target(cpu=True), sweep=TINY)
    report = run_check(options, tmp_path, hosts=2)
    assert report.verdict == "pass"
    assert report.evidence.rank_hosts == ("node0", "node1")
    passes = [step.duration_s for step in report.evidence.steps if step.kind == "collectives"]
    assert sum(passes) > 2
    assert {row.repeat for row in report.measurements} == set(range(len(passes)))
    assert "network" in report.not_tested


def test_without_torch_it_gives_the_install_command(fabricheck, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    result = fabricheck("check", "--cpu", "--python", tmp_path / "bare/bin/python", "--out", tmp_path / "run")
    assert result.exit_code == 3
    assert "pip install 'torch>=2.4'" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("UNKNOWN")


def test_the_public_names_are_these():
    assert api.__all__ == [
        *("CannotTell", "CheckOptions", "Criteria", "EngineOptions", "EnvironmentOptions", "FabricheckError"),
        *("Finding", "InputError", "KubernetesOptions", "LocateOptions", "Measurement", "MoeOptions"),
        *("MonitoringOptions", "NodeOptions", "Report", "SlurmOptions", "SshOptions", "SweepOptions"),
        *("Target", "TrainingOptions", "bench", "check", "judge", "load_run"),
    ]
    assert all(getattr(api, name) for name in api.__all__)


def test_neither_a_bug_nor_a_password_that_is_a_suites_name_costs_the_report(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAFANA_PASSWORD", "environment")
    monkeypatch.setitem(SUITES, "node", replace(SUITES["node"], collect=lambda run: 1 / 0))
    report = run_check(
        api.CheckOptions(suites=("environment", "node"), target=api.Target(cpu=True)), tmp_path
    )
    assert (report.verdict, report.tested) == ("unknown", ("environment",))
    assert "ZeroDivisionError" in (tmp_path / "run/logs/controller.log").read_text()
    assert api.judge(api.load_run(tmp_path / "run")).verdict == "unknown"


def test_a_python_that_cannot_run_the_agent_is_quoted_and_no_host_is_blamed(fabricheck, tmp_path):
    (tmp_path / "python").write_text("#!/bin/sh\necho 'fabricheck needs Python 3.9 or later' >&2\n")
    (tmp_path / "python").chmod(0o755)
    result = fabricheck("check", "--cpu", "--python", tmp_path / "python", "--out", tmp_path / "run")
    assert result.exit_code == 3
    assert "the agent ended: fabricheck needs Python 3.9 or later" in result.stdout
