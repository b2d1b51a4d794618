"""The runner against real Slurm."""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.beds.slurm import wait_for
from tests.schedulers.slurm.running import (
    CHECK,
    FABRICHECK,
    busy,
    check,
    evidence,
    lingering,
    problems,
    started,
    verdicts,
)
from tests.support import doc_commands

pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
def nothing_is_left(slurm):
    yield
    wait_for(lambda: not slurm.jobs(), "the queue to empty", timeout=20)


def test_a_dry_run_prints_the_script_and_submits_nothing(slurm):
    result = slurm.fabricheck(
        *("check", "--on=slurm", "--dry-run", "--nodes=3", "--time=1:30:00", "--account=a", "--qos=q"),
        *('--sbatch-arg=--comment=it\'s "a" test #1', "--env=HF_TOKEN=hf_abcdefgh", "--env=NCCL_ALGO=Ring"),
    )
    for line in ("--nodes=3", "--gres=gpu:4", "--mem=4000M", "--time=90", "--account=a", "--switches=2@1:00"):
        assert f"#SBATCH {line}\n" in result.stdout
    assert "NCCL_ALGO=Ring" in result.stdout
    assert "hf_abcdefgh" not in result.stdout + result.stderr
    assert slurm.jobs() == []
    job = slurm.run("sbatch", "--parsable", "--hold", stdin=result.stdout).stdout.strip()
    shown = slurm.run("scontrol", "show", "job", job).stdout
    slurm.run("scancel", job)
    assert 'Comment=it\'s "a" test #1' in shown


def test_a_drained_node_is_listed_and_the_job_keeps_to_one_leaf(slurm):
    with slurm.drained("gpu1", "bad cable"):
        result = check(slurm, env={"SBATCH_JOB_NAME": "mine", "SQUEUE_PARTITION": "other"})
        named = check(slurm, "--nodes=gpu1")
    assert slurm.jobs() == []
    assert evidence(result)["scheduler"]["hosts"] == ["gpu3", "gpu4"]
    assert evidence(result)["scheduler"]["probe"]["returned"] == 7
    assert "bad cable" in problems(result.stdout)["scheduler.out-of-service"]["message"]
    assert named.returncode == 3
    assert "gpu1: Slurm has it as idle+drain (bad cable)" in named.stderr


def test_a_topology_file_chooses_the_nodes(slurm, tmp_path):
    file = tmp_path / "topology.conf"
    file.write_text(
        "SwitchName=a Nodes=gpu[2,4]\nSwitchName=b Nodes=gpu1\n"
        "SwitchName=c Nodes=gpu3\nSwitchName=s Switches=a,b,c\n"
    )
    assert evidence(check(slurm, "--topology", file))["scheduler"]["hosts"] == ["gpu2", "gpu4"]


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--nodes=9", "needs 9 nodes, but Slurm has 4 nodes in partition gpu"),
        ("--partition=gpus", "no partition gpus; it has gpu. Did you mean gpu?"),
        ("--image=missing.sif", "there is no image at"),
        ("--sbatch-arg=--no-such-option", "unrecognized option '--no-such-option'"),
    ],
)
def test_a_job_that_cannot_start_is_refused_with_the_cause(slurm, argument, cause):
    result = check(slurm, argument)
    assert result.returncode == 2
    assert cause in result.stderr
    assert slurm.jobs() == []


def test_an_image_that_the_nodes_lack(slurm, apptainer):
    result = check(slurm, "--image=/images/no such.sif", env=apptainer.env)
    assert slurm.jobs() == []
    assert result.returncode == 1
    (failure,) = problems(result.stdout).values()
    assert failure["id"] == "slurm.start-failed"
    assert "cannot read /images/no such.sif" in failure["message"]


def test_a_container_may_take_longer_than_the_stall_timeout_to_start(slurm, apptainer):
    """The session waits two minutes for any host, which is cut short here. One node never starts."""
    real = shutil.which("apptainer", path=apptainer.env["PATH"])
    slow, stuck = f'#!/bin/sh\nsleep 11; exec {real} "$@"\n', "#!/bin/sh\necho mounting >&2; exec sleep 600\n"
    slurm.install("apptainer", gpu1=slow, gpu2=slow, gpu3=stuck)
    impatient = (
        "import runpy; from fabricheck.schedulers import supervisors as s; s._JOIN_S = s._STRAGGLER_S = 4; "
        "runpy.run_module('fabricheck', run_name='__main__')"
    )
    limits = ("--nodes=gpu[1-3]", "--stall-timeout=8", "--start-timeout=20")
    image = ("--image", apptainer.path, "--bind=/usr")
    env = {"PATH": f"{slurm.local}:{os.environ['PATH']}"}
    result = slurm.run(sys.executable, "-c", impatient, *CHECK, *limits, *image, env=env, check=False)
    slurm.install("apptainer")
    found = verdicts(result)
    assert [verdict for verdict, _ in found.values()] == ["pass", "pass", "fail"], found
    assert re.fullmatch(
        r"had not started the container after 2\d s; it last said: mounting", found["gpu3"][1]
    )
    assert "Waiting for the container to start on gpu[1-3]" in result.stderr
    assert slurm.litter() == []


def test_no_shared_storage_is_needed(slurm):
    result = check(slurm, "--out", slurm.local / "run", cwd=slurm.local)
    assert evidence(result)["scheduler"]["state"] == "COMPLETED"


def test_a_batch_job_holds_the_nodes_where_salloc_refuses_and_follows_a_dead_first_node(slurm):
    with slurm.crashed("gpu1"):
        result = check(slurm, "--nodes=gpu[1-3]", "--sbatch-arg=--no-requeue")
    report = json.loads(result.stdout)
    assert (list(problems(result.stdout)), report["safe_hosts"]) == (
        ["slurm.node-unreachable"],
        ["gpu2", "gpu3"],
    )
    assert (report["evidence"]["scheduler"]["state"], result.stderr.count("Submitted")) == ("COMPLETED", 2)


def test_a_batch_job_runs_the_controller_in_its_own_allocation(slurm):
    script = f"#!/bin/bash\n{' '.join(FABRICHECK + CHECK)} --out=inside >inside.json\n"
    shape = ("-N2", "--ntasks-per-node=2", "--gpus-per-task=2")
    slurm.run("sbatch", "--wait", *shape, "-o/dev/null", stdin=script, user="tester")
    report = json.loads((slurm.home / "inside.json").read_text())
    scheduler = report["evidence"]["scheduler"]
    assert (report["verdict"], scheduler["submitted"], len(scheduler["hosts"])) == ("pass", False, 2)


def test_a_pending_job_says_why_and_ends_at_the_deadline(slurm):
    with busy(slurm, "gpu1"):
        result = check(slurm, "--nodes=4", "--timeout=4")
        assert len(slurm.jobs()) == 1
    assert result.returncode == 3
    assert "is pending (Resources" in result.stderr
    assert set(problems(result.stdout)) == {"slurm.still-pending"}


def test_reserved_nodes_are_waited_for_unless_the_reservation_is_named(slurm):
    reservation = ("reservationname=ours", "nodes=gpu[2-3]", "users=root", "starttime=now", "duration=10")
    slurm.run("scontrol", "create", "reservation", *reservation)
    try:
        outside, inside = (
            check(slurm, "--nodes=3", "--timeout=2"),
            check(slurm, "--reservation=ours", "--timeout=50"),
        )
    finally:
        slurm.run("scontrol", "delete", "reservationname=ours")
    assert "cannot place the job just now" in outside.stderr
    assert set(problems(outside.stdout)) == {"slurm.still-pending"}
    assert evidence(inside)["scheduler"]["hosts"] == ["gpu2", "gpu3"]


def test_a_node_drained_during_the_wait_is_left_out(slurm):
    with ExitStack() as others:
        others.enter_context(busy(slurm, "gpu1", "gpu2"))
        with started(slurm, "is pending", "--nodes=gpu[1-2]") as run:
            slurm.run("scontrol", "update", "nodename=gpu2", "state=drain", "reason=fan")
            others.close()
            stdout, _ = run.communicate(timeout=60)
    slurm.resume("gpu2")
    assert "(fan)" in problems(stdout)["slurm.node-withdrawn"]["message"]
    assert json.loads(stdout)["safe_hosts"] == ["gpu1"]


def test_ctrl_c_cancels_a_pending_job(slurm):
    with busy(slurm, "gpu1"), started(slurm, "is pending", "--nodes=4") as run:
        os.killpg(run.pid, signal.SIGINT)
        assert set(problems(run.communicate(timeout=60)[0])) == {"run.interrupted"}
        assert len(slurm.jobs()) == 1


def test_ctrl_c_ends_a_running_job_whose_token_was_private(slurm):
    with lingering(slurm) as run:
        name = slurm.run("squeue", "-h", "-o%j").stdout.strip()
        folder = Path(f"/tmp/{name}-1-gpu1")
        token = (folder / "token").read_text()
        assert slurm.run("cat", folder / "token", user="tester", check=False).returncode
        assert token not in slurm.run("ps", "-eww", "-o", "args").stdout
        os.killpg(run.pid, signal.SIGINT)
        assert set(problems(run.communicate(timeout=60)[0])) == {"run.interrupted"}
    assert slurm.jobs() == []
    assert not folder.exists()


def test_the_job_ends_by_itself_when_the_controller_is_killed(slurm):
    with lingering(slurm) as run:
        os.killpg(run.pid, signal.SIGKILL)
    wait_for(lambda: not slurm.jobs(), "the job to end")
    assert slurm.litter() == []


@pytest.mark.parametrize(("node", "slurm_knows"), [("gpu1", True), ("gpu2", False)])
def test_a_node_killed_mid_run_is_named_and_the_job_goes_on(slurm, node, slurm_knows):
    with lingering(slurm, "gpu[1-3]", "--monitoring-timeout=10") as run, slurm.crashed(node):
        if slurm_knows:
            slurm.run("scontrol", "update", f"nodename={node}", "state=down", "reason=no power")
        stdout, stderr = run.communicate(timeout=120)
        assert slurm.run("squeue", "-h", "-o%T").stdout.split() in ([], ["COMPLETING"])
    # Only the dead node's folder may stay. The bed's nodes share /tmp, so a survivor's sweep can take it too.
    for left in slurm.litter():
        assert left.name.endswith(f"-{node}")
        shutil.rmtree(left)
    found = {id: one for id, one in problems(stdout).items() if not id.startswith("monitoring.")}
    expected = "slurm.node-failed" if slurm_knows else "run.host-lost"
    assert [(id, finding["hosts"]) for id, finding in found.items()] == [(expected, [node])]
    assert "hangs" not in stdout
    assert "monitoring" in json.loads(stdout)["evidence"]["finished"]
    assert "Submitted" not in stderr


def forget_what_slurm_killed(slurm):
    """A task that outlasts the bed's KillWait of 2 s cannot remove its folder, and the job is then gone."""
    for left in slurm.litter():
        shutil.rmtree(left)


def test_a_cancelled_job_blames_no_host(slurm):
    with lingering(slurm) as run:
        slurm.run("scancel", *slurm.jobs())
        stdout, _ = run.communicate(timeout=60)
    forget_what_slurm_killed(slurm)
    assert set(problems(stdout)) == {"slurm.cancelled"}


def test_a_time_limit_is_named_and_blames_no_host(slurm):
    """Slurm counts limits in minutes and looks at them every 30 s, so the end is brought forward."""
    endless = (f"--python={sys.executable}", "--suite=training", "--train-steps=1000000")
    with started(slurm, "Running training", *endless) as run:
        slurm.run("scontrol", "update", f"jobid={slurm.jobs()[0]}", "endtime=now+2")
        stdout, _ = run.communicate(timeout=150)
    forget_what_slurm_killed(slurm)
    assert slurm.jobs() == []
    assert set(problems(stdout)) == {"slurm.time-limit"}


def test_run_mpi_starts_every_task_with_an_mpi_plugin_in_the_image(slurm, apptainer):
    program = f"""
import tempfile, time
from pathlib import Path
from fabricheck.schedulers.base import Request
from fabricheck.schedulers.slurm.options import SlurmOptions
from fabricheck.schedulers.slurm.runner import SlurmRunner
from fabricheck.schedulers.target import Target
target = Target(nodes=3, cpu=True, image={str(apptainer.path)!r}, python="/usr/bin/python3")
runner = SlurmRunner(Request("mpi", "token", target, lambda _: None), SlurmOptions(bind=("/usr",)))
runner.plan()
try:
    runner.start(Path(tempfile.mkdtemp(dir=".")))
    task = 'echo "$PMI_RANK$PMIX_RANK $NCCL_X ${{APPTAINER_CONTAINER:+inside}}"'
    env, hosts = {{"NCCL_X": "a 'b' $c"}}, runner.hosts()[1:]
    output = runner.run_mpi(["sh", "-c", task], hosts=hosts, tasks_per_node=2, env=env, timeout_s=60)
    print(output.stdout or output.stderr)
finally:
    runner.clean()
"""
    printed = slurm.run(sys.executable, "-c", program, env=apptainer.env).stdout
    assert sorted(printed.strip().split("\n")) == [f"{rank} a 'b' $c inside" for rank in range(4)]


def test_a_pending_job_goes_with_a_killed_controller_or_with_clean(slurm):
    with busy(slurm, "gpu1"):
        with started(slurm, "is pending", "--nodes=4"):
            assert len(slurm.jobs()) == 2
        wait_for(lambda: len(slurm.jobs()) == 1, "the keeper to cancel the job")
        with started(slurm, "is pending", "--nodes=4") as run:
            assert slurm.fabricheck("clean", "--on=slurm", "--all").returncode == 0
            assert len(slurm.jobs()) == 1
            assert set(problems(run.communicate(timeout=60)[0])) == {"slurm.cancelled"}


def test_the_guides_commands_make_jobs_that_slurm_accepts(slurm, mnist):
    (slurm.home / "pytorch.sif").touch()
    (slurm.home / "mnist.csv.gz").write_bytes(mnist.read_bytes())
    commands = [
        words for page in ("slurm.md", "suites.md") for words in doc_commands(page) if "slurm" in words
    ]
    assert len(commands) > 3
    for words in commands:
        # With these, --dry-run would still run the tests.
        planned = [word for word in words if word not in ("--drain", "--put-back", "--dry-run")]
        result = slurm.fabricheck(*planned, "--dry-run")
        assert result.returncode == 0, (words, result.stderr)
