"""`check` and `clean` against stand-ins for Slurm's commands, which start nothing."""

import json
import os

import pytest

from fabricheck.model.errors import CannotTell
from fabricheck.model.plan import Plan
from fabricheck.run.rules.hosts import judge_absences
from fabricheck.schedulers.base import Request
from fabricheck.schedulers.local import LocalRunner
from fabricheck.schedulers.slurm import causes, losses, runner
from fabricheck.schedulers.slurm.api import reservations
from fabricheck.schedulers.slurm.api.nodes import drain
from fabricheck.schedulers.target import Target
from fabricheck.suites.attribution import is_imposed
from fabricheck.suites.evidence import Evidence

NODE = "NodeName={} State={} Partitions=gpu CPUTot=8 RealMemory=64000\n"
SCONTROL = """
case "$*" in
  --version) echo slurm 24.05.4 ;;
  *nodes) cat nodes ;;
  *partitions) echo PartitionName=gpu Default=YES State=UP ;;
  "show job 7") cat job ;;
  create*) echo 'Error creating the reservation: Requested nodes are busy' >&2; exit 1 ;;
esac"""
SUBMITS = "echo 7"
UNREACHABLE = "srun: error: Task launch for StepId=7.0 failed on node n1: Communication connection failure"


class Slurm:
    """Each command is a shell script, and the cluster's state is files beside it."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "nodes").write_text(NODE.format("n1", "IDLE") + NODE.format("n2", "IDLE"))
        self.command("scontrol", SCONTROL)
        self.command("scancel", "rm -f queue")
        self.command("squeue", "[ ! -e queue ] || cat queue")
        self.command("srun", "exit 1")
        self.command("salloc", "echo 'salloc: error: Interactive jobs are not allowed' >&2; exit 1")
        self.on_submit(SUBMITS)

    def command(self, name, script):
        (self.folder / name).write_text(f'#!/bin/sh\ncd "$(dirname "$0")"\n{script}\n')
        (self.folder / name).chmod(0o755)

    def on_submit(self, script):
        self.command("sbatch", f'cat > /dev/null\n[ "$1" = --test-only ] && exit 0\n{script}')

    def job(self, fields):
        (self.folder / "job").write_text(f"JobId=7 Partition=gpu {fields}\n")

    def queue(self, *rows):
        (self.folder / "queue").write_text("".join(f"{row}\n" for row in rows))


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    cluster = Slurm(tmp_path / "slurm")
    monkeypatch.setenv("PATH", f"{cluster.folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.chdir(tmp_path)
    for module in (losses, runner):
        monkeypatch.setattr(module, "END_S", 0.0)
    return cluster


def findings(result):
    return {(one["id"], one["level"], one["subject"]): one for one in json.loads(result.stdout)["findings"]}


@pytest.fixture
def check(fabricheck):
    def run(*flags):
        where = ("--on", "slurm", "--nodes", "n[1-2]", "--cpu", "--suite", "environment")
        return findings(fabricheck("check", *where, "--format", "json", *flags))

    return run


def test_a_job_that_passes_the_trial_and_is_then_refused(slurm, check):
    slurm.on_submit("echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1")
    found = check()
    assert list(found) == [("slurm.rejected", "fail", "sbatch")]
    assert "QOSMaxSubmitJobPerUserLimit" in found["slurm.rejected", "fail", "sbatch"]["message"]


def test_a_job_that_waits_past_the_deadline(slurm, check):
    slurm.job("JobState=PENDING Reason=Priority")
    assert list(check("--timeout", "1")) == [("slurm.still-pending", "unknown", "job 7")]


def test_only_the_node_that_failed_is_named(slurm, check):
    slurm.job("JobState=RUNNING NodeList=n[1-2]")
    slurm.command("srun", "sed -i '/n2/s/IDLE/DOWN/' nodes; sed -i 's/n.1-2./n1/' job; exit 1")
    assert set(check()) == {("slurm.node-failed", "fail", "n2"), ("slurm.no-step", "unknown", "srun")}


def test_a_dead_first_node_is_named_and_another_leads_in_the_same_job(slurm, check):
    slurm.command("salloc", "echo 'salloc: Granted job allocation 7' >&2; echo >> submitted; read line")
    slurm.job("JobState=RUNNING NodeList=n[1-2]")
    srun = f"""case "$*" in
  *n?1-2?*) echo '{UNREACHABLE}' >&2; exit 1 ;;
  *"is here"*) echo '0: n2 is here' ;;
  *on_node*) echo '0: fabricheck: n2: no image: cannot read /x.sif' >&2; exit 1 ;;
  *rm\\ -rf*) sed -i s/RUNNING/COMPLETED/ job ;;
esac"""
    slurm.command("srun", srun)
    found = {key for key in check() if key[0] != "run.incomplete"}
    assert found == {("slurm.node-unreachable", "fail", "n1"), ("slurm.start-failed", "fail", "n2")}
    assert (slurm.folder / "submitted").read_text() == "\n"


def test_a_batch_job_that_ends_with_its_dead_first_node_is_not_taken_for_cancelled(slurm, check):
    slurm.job("JobState=RUNNING NodeList=n[1-2] BatchHost=n1")
    slurm.on_submit('[ ! -e tried ] || { echo "sbatch: error: $*" >&2; exit 1; }; touch tried; echo 7')
    dies = f"[ -e died ] || echo '{UNREACHABLE}' >&2; touch died; sed -i s/RUNNING/COMPLETING/ job; exit 1"
    slurm.command("srun", dies)
    found = check()
    assert set(found) == {("slurm.node-unreachable", "fail", "n1"), ("slurm.rejected", "fail", "sbatch")}
    assert "--nodelist=n2 " in found["slurm.rejected", "fail", "sbatch"]["message"]


def test_a_step_that_somebody_cancels_is_not_the_fault_of_its_leading_node():
    said = "0: slurmstepd-n1: error: *** STEP 36.2 ON n1 CANCELLED AT 2026-12-25T12:57:49 ***\n"
    (finding,) = causes.cancelled_step("n1", said)
    assert (finding.hosts, is_imposed(finding)) == (("n1",), True)
    assert not causes.cancelled_step("n1", f"{UNREACHABLE}\n{said}")
    assert not causes.cancelled_step("n1", said.replace("49 ***", "49 DUE TO NODE FAILURE ***"))


def test_a_retest_that_slurm_refuses_leaves_the_node_drained_and_untested(slurm, check, monkeypatch):
    monkeypatch.setattr(reservations, "is_administrator", lambda: True)
    (slurm.folder / "nodes").write_text(NODE.format("n1", "IDLE+DRAIN") + "   Reason=fabricheck: slow\n")
    found = check("--nodes", "n1")
    assert "Requested nodes are busy" in found["slurm.node-withdrawn", "unknown", "n1"]["message"]


@pytest.mark.parametrize(
    ("variables", "nodes", "warns"),
    [({}, None, True), ({}, 1, False), ({"SLURM_STEP_NUM_NODES": "4"}, None, False)],
)
def test_a_local_run_in_an_allocation_says_what_it_ignored(monkeypatch, variables, nodes, warns):
    for name, value in {"SLURM_JOB_NUM_NODES": "4", **variables}.items():
        monkeypatch.setenv(name, value)
    target = Target(cpu=True, nodes=nodes)
    plan = LocalRunner(Request("id", "token", target, print)).plan()
    assert ["3 other nodes" in one.message for one in judge_absences(Evidence(plan))] == [True] * warns


def test_no_host_is_blamed_when_srun_cannot_reach_into_the_job(slurm, check):
    slurm.job("JobState=RUNNING NodeList=n[1-2]")
    slurm.command("srun", "echo 'srun: error: Unable to create step for job 7' >&2; exit 1")
    assert list(check()) == [("slurm.no-step", "unknown", "srun")]


def test_a_failed_clean_up_does_not_cost_the_cause(slurm, check):
    slurm.job("JobState=PENDING Reason=PartitionTimeLimit")
    slurm.command("squeue", "echo 'squeue: error: Unable to contact slurm controller' >&2; exit 1")
    assert list(check()) == [("slurm.cannot-start", "fail", "job 7"), ("run.cleanup", "warn", "clean-up")]


@pytest.mark.parametrize(
    ("state", "arguments", "expected", "stays"),
    [
        ("RUNNING", [], ("clean.running", "skip", "abc"), True),
        ("RUNNING", ["abc"], ("clean.removed", "pass", "abc"), False),
        ("RUNNING", ["--all"], ("clean.removed", "pass", "abc"), False),
        ("RUNNING", ["--all", "--dry-run"], ("clean.would-remove", "pass", "abc"), True),
        ("RUNNING", ["other"], ("clean.not-found", "skip", "other"), True),
        ("COMPLETING", [], ("clean.removed", "pass", "abc"), False),
    ],
)
def test_clean_ends_a_live_run_only_when_told(fabricheck, slurm, state, arguments, expected, stays):
    slurm.queue(f"7|{state}|n1|fabricheck-abc", "8|RUNNING|n2|training")
    assert list(findings(fabricheck("clean", "--on", "slurm", "--format", "json", *arguments))) == [expected]
    assert (slurm.folder / "queue").exists() == stays


def test_clean_fails_if_it_cannot_see_the_job_go(fabricheck, slurm):
    slurm.queue("7|RUNNING|n1|fabricheck-abc")
    slurm.command("squeue", "cat queue")
    result = fabricheck("clean", "--on", "slurm", "--format", "json", "abc")
    assert (result.exit_code, list(findings(result))) == (1, [("clean.left", "fail", "abc")])


@pytest.mark.parametrize(
    ("reason", "advice"),
    [
        ("Slurm has it as down+not_responding (Not responding)", "Check its power"),
        ("not Ready", "Check its power"),
        ("Slurm has it as idle+drain (fabricheck: slow)", "--put-back"),
        ("Slurm has it as idle+drain (not ready for users)", "Somebody else took it out"),
    ],
)
def test_a_node_that_is_out_gets_the_advice_for_its_state(reason, advice):
    (finding,) = judge_absences(Evidence(Plan("id", "slurm", 1, 60, unavailable={"n1": reason})))
    assert advice in finding.fix


def test_a_user_who_may_not_drain_is_told_so(slurm):
    refusal = "update*) echo 'slurm_update error: Invalid user id' >&2; exit 1 ;;\nesac"
    slurm.command("scontrol", SCONTROL.replace("esac", refusal))
    with pytest.raises(CannotTell, match="no Slurm administrator"):
        drain(["n1"], "slow")
