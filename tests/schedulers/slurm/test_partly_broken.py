"""A verdict for every node, on real Slurm clusters that are partly broken."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest

from tests.beds.slurm import CHECKOUT, slurm_bed, wait_for
from tests.schedulers.slurm.running import busy, check, lingering, problems, verdicts

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]

SMALL = ("--cpu", "--max-bytes=64K", "--step-factor=64")
WITH_TORCH = f'#!/bin/sh\nexec {sys.executable} "$@"\n'
WITHOUT_TORCH = '#!/bin/sh\nexec /usr/bin/python3 "$@"\n'


@pytest.fixture(scope="module")
def seven():
    with slurm_bed(NODES="7") as bed:
        yield bed


@pytest.mark.parametrize(("dead", "no_python"), [("gpu4", "gpu1"), ("gpu1", "gpu7")])
def test_four_faults_at_once(seven, dead, no_python):
    """Each time, the node that would lead is one of the four."""
    slow, no_torch = "gpu3", "gpu5"
    healthy = [node for node in seven.nodes if node not in (dead, no_python, slow, no_torch)]
    broken = f'#!/bin/sh\nPYTHONPATH={seven.local} exec {sys.executable} "$@"\n'
    python = seven.install("python", **dict.fromkeys([*healthy, slow, dead], WITH_TORCH), gpu5=broken)
    seven.install("torch.py", gpu5="raise ImportError('libtorch_cuda.so: file too short')\n")
    with seven.slow(slow, "100mbit"), seven.crashed(dead):
        arguments = ("--nodes=7", f"--python={python}", "--suite=scheduler", "--suite=collectives", *SMALL)
        result = seven.fabricheck("check", "--on=slurm", "--format=json", *arguments, timeout=500)
        assert seven.run("squeue", "-h", "-o%T").stdout.split() in ([], ["COMPLETING"])
    report, found = json.loads(result.stdout), verdicts(result)
    assert (result.returncode, sorted(report["safe_hosts"])) == (1, healthy), found
    assert {host for host, (verdict, _) in found.items() if verdict == "fail"} == {
        *(dead, no_python, slow, no_torch)
    }
    assert "could not start a task" in found[dead][1]
    assert "No such file" in found[no_python][1]
    assert "file too short" in found[no_torch][1]
    assert "slow" in found[slow][1]
    assert sorted(rank["host"] for rank in report["evidence"]["layout"]) == healthy
    assert report["measurements"]
    assert not [id for id in problems(result.stdout) if id.startswith("scheduler.")]
    assert result.stderr.count("Submitted job") == 1
    assert seven.litter() == []


def test_the_guides_batch_script_trains_on_the_safe_nodes_only(seven):
    script = re.search(r"```bash\n(#!/bin/bash\n.*?)```", (CHECKOUT / "docs/slurm.md").read_text(), re.S)[1]
    script = script.replace("fabricheck check", f"{sys.executable} -m fabricheck check --suite=collectives")
    script = script.replace("--gpus-per-node=8", "--gpus-per-node=4")
    (seven.home / "train.py").write_text("import os; print('trained on', os.environ['SLURMD_NODENAME'])")
    python = seven.install("python", gpu2=WITHOUT_TORCH, gpu3=WITH_TORCH, gpu4=WITH_TORCH)
    settings = {"PYTHON": python, "CPU": 1, "MAX_BYTES": "64K", "STEP_FACTOR": 64, "OUT": "in-the-job"}
    env = {f"FABRICHECK_{name}": value for name, value in settings.items()}
    env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    sbatch = ("sbatch", "--wait", "--nodelist=gpu[1-4]", "--output=train.out")
    status = seven.run(*sbatch, stdin=script, env=env, user="tester", check=False, timeout=400).returncode
    output = (seven.home / "train.out").read_text()
    assert (status, sorted(re.findall("trained on (.*)", output))) == (0, ["gpu3", "gpu4"]), output
    assert seven.litter() == []


def test_all_gives_a_reason_for_each_node_and_idle_asks_only_for_the_free(slurm):
    (slurm.home / "hosts").write_bytes(b"gpu4\r\ngpu3\r\ngpu2\r\n")
    with busy(slurm, "gpu1"), slurm.drained("gpu2", "bad cable"):
        everything = check(slurm, "--nodes=all")
        idle = check(slurm, "--nodes=idle", "--exclude=gpu4")
        listed = check(slurm, "--nodes=@hosts", "--exclude=gpu2")
    found = verdicts(everything)
    assert (everything.returncode, json.loads(everything.stdout)["safe_hosts"]) == (3, ["gpu3", "gpu4"])
    assert ("busy" in found["gpu1"][1], "bad cable" in found["gpu2"][1]) == (True, True)
    assert (idle.returncode, list(verdicts(idle))) == (0, ["gpu3"])
    assert (listed.returncode, sorted(verdicts(listed))) == (0, ["gpu3", "gpu4"])


def test_a_node_is_drained_retested_while_it_is_out_and_returned(slurm):
    python = slurm.install("python", gpu2=WITHOUT_TORCH, gpu4=WITHOUT_TORCH)
    ours = (f"--python={python}", "--nodes=gpu[2-4]")

    def still_out():
        reserved = "ReservationName" in slurm.run("scontrol", "show", "reservations").stdout
        return (slurm.state("gpu3"), slurm.reason("gpu3"), reserved) == ("drained", reason, False)

    try:
        assert check(slurm, *ours, "--drain").returncode == 1
        reason = slurm.reason("gpu3")
        assert reason.startswith("fabricheck: ")
        assert "No such file" in reason

        assert verdicts(check(slurm, *ours, "--put-back"))["gpu3"][0] == "fail"
        assert still_out()
        assert (
            "administrator's rights"
            in verdicts(check(slurm, *ours, "--out=unprivileged", user="tester"))["gpu3"][1]
        )

        slurm.install("python", **dict.fromkeys(slurm.nodes, WITHOUT_TORCH))
        # Somebody waits for this node all along, and must not get it before it is put back.
        rival = ("sbatch", "--parsable", "-wgpu3", "-o/dev/null", "--wrap=touch rival-ran")
        slurm.run(*rival, user="tester")
        with lingering(slurm, "gpu[2-3]") as run:
            assert (slurm.state("gpu3"), slurm.reason("gpu3")) == ("draining", reason)
            os.killpg(run.pid, signal.SIGKILL)
        wait_for(still_out, "the keeper to finish")
        with lingering(slurm, "gpu[2-3]", "--sbatch-arg=--begin=now+300", until="is pending") as run:
            assert "drain" not in slurm.state("gpu3")
            os.killpg(run.pid, signal.SIGKILL)
        wait_for(still_out, "the keeper to drain it again")
        assert not (slurm.home / "rival-ran").exists()

        result = slurm.fabricheck(
            "check", "--quick", "--on=slurm", "--cpu", "--format=json", *ours, "--put-back"
        )
        assert result.returncode == 0, problems(result.stdout)
        assert "Reserved gpu3 for this run" in result.stderr and "ReqNodeNotAvail" not in result.stderr
        wait_for((slurm.home / "rival-ran").exists, "the node to take other jobs")
        wait_for(lambda: not slurm.jobs(), "the queue to empty")
        assert slurm.litter() == []
    finally:
        slurm.run("scancel", "--user=tester")
        slurm.resume("gpu3")


def test_clean_drains_the_nodes_of_a_reservation_that_was_left(slurm):
    terms = ("nodes=gpu3", "users=root", "starttime=now", "duration=infinite")
    slurm.run("scontrol", "create", "reservation", "reservationname=fabricheck-0123abcd", *terms)
    try:
        assert slurm.fabricheck("clean", "--on=slurm").returncode == 0
        assert slurm.reason("gpu3") == "fabricheck: its retest was cut short"
        assert "ReservationName" not in slurm.run("scontrol", "show", "reservations").stdout
    finally:
        slurm.resume("gpu3")


def test_a_node_whose_prolog_outlasts_sruns_wait_is_sound(tmp_path):
    prolog = tmp_path / "prolog"
    prolog.write_text('#!/bin/sh\n[ "$SLURMD_NODENAME" = gpu1 ] || exec /bin/sleep 25\n')
    prolog.chmod(0o755)
    with slurm_bed(NODES="2", SLURM_EXTRA=f"Prolog={prolog}") as bed:
        result = check(bed, "--nodes=2", "--out=run")
        assert "Socket timed out" in (bed.home / "run/logs/slurm-roll-call.log").read_text()
    assert (problems(result.stdout), json.loads(result.stdout)["safe_hosts"]) == ({}, ["gpu1", "gpu2"])
