"""Logs of the supervisors' step. Pyxis's lines are those that its source prints around Enroot's log."""

import random
import subprocess
from dataclasses import replace

import pytest

from fabricheck.model.hosts import HostSurvey
from fabricheck.model.plan import Plan
from fabricheck.model.steps import Task
from fabricheck.run.rules.ranks import judge_hosts
from fabricheck.schedulers.launcher import Launcher
from fabricheck.schedulers.slurm import agents, script
from fabricheck.schedulers.slurm.script import STARTED, JobSpec
from fabricheck.schedulers.slurm.startup import Startup
from fabricheck.suites.evidence import Evidence

HOSTS = [f"n{number}" for number in range(12)]
PYXIS = JobSpec("fabricheck-1", (), (), Launcher("python3", "pyxis", "nvcr.io#torch:1"), range(1, 2), 60)


def read(log):
    startup = Startup(HOSTS)
    for line in log.split("\n"):
        startup.take(line)
    return startup


def test_only_nodes_whose_agent_never_started_are_named():
    startup = read(f"""\
 0: {STARTED}
 0: fabricheck agent: the leading node went away
 0: fabricheck: n0: exit status 1
 1: INFO:    Converting SIF file to temporary sandbox...
 1: \x1b[31mFATAL:  \x1b[0m image format not recognized
10: FATAL:   image format not recognized
 1: fabricheck: n1: exit status 255
10: fabricheck: n10: exit status 255
 3: {STARTED}
srun: error: n[1,3,10]: tasks 1,3,10: Exited with exit code 1
srun: error: n[4-5]: tasks 4-5: Segmentation fault
""")
    found = [(one.hosts, one.message.partition(": ")[2]) for one in startup.failures()]
    assert found == [
        (("n1", "n10"), "FATAL: image format not recognized"),
        (("n4", "n5"), "segmentation fault"),
    ]
    assert startup.waiting == ["n2", "n6", "n7", "n8", "n9", "n11"]


@pytest.mark.parametrize("speaker", ["slurmstepd: error: ", "[2026-01-01T00:00:00.000] error: "])
@pytest.mark.parametrize(
    ("enroot", "cause", "fix"),
    [
        (["[ERROR] URL https://registry/v2/torch returned error code: 401 Unauthorized"], 0, "credentials"),
        (
            ["Write failed because No space left on device", "FATAL ERROR:Failed to write", "Parallel"],
            0,
            "room",
        ),
        (["", "curl: (6) Could not resolve host: nvcr.io"], 1, "cannot reach the registry"),
        (["enroot-nsenter: failed to create user namespace: No space left on device"], 0, "namespaces"),
        (["[ERROR] URL https://registry/v2/torch returned error code: 429 Too Many Requests"], 0, "limits"),
        (
            ["[ERROR] Command not found: nvidia-container-cli", "[ERROR] 98-nvidia.sh exited"],
            0,
            "Install",
        ),
        (["nvidia-container-cli: load library failed: libnvidia-ml.so.1: no such file"], 0, "GPU driver"),
        (["enroot-aufs2ovlfs: failed to create opaque ovlfs whiteout: /tmp/enroot.x/1/"], 0, "TEMP_PATH"),
        (["enroot-switchroot: failed to execute: /bin/sh: Exec format error"], 0, "processor"),
        (["docker.sh: line 337: 77 Killed mksquashfs rootfs"], 0, "memory"),
    ],
)
def test_pyxis_is_quoted_on_the_cause_and_not_on_its_last_lines(speaker, enroot, cause, fix):
    lines = [
        "pyxis: child 52574 failed with error code: 1",
        "pyxis: failed to import docker image",
        "pyxis: printing enroot log file:",
        "pyxis:     [INFO] Querying registry for permission grant",
        *(f"pyxis:     {line}" for line in enroot),
        "pyxis: couldn't start container",
        "spank: required plugin spank_pyxis.so: task_init() failed with rc=-1",
        "Failed to invoke spank plugin stack",
    ]
    log = "".join(f" 2: {speaker}{line}\n" for line in lines)
    (failure,) = read(f" 2: pyxis: importing docker image\n{log}srun: error: n2: task 2: Exited").failures()
    assert (failure.hosts, failure.message.endswith(enroot[cause]), fix in failure.fix) == (
        ("n2",),
        True,
        True,
    )


def test_no_log_upsets_the_reader():
    chance = random.Random(1)
    parts = [
        " 1: ",
        "99: ",
        "srun: error: x: tasks ",
        "9-2,",
        "0-99",
        ": ",
        "pyxis:   ",
        "spank",
        STARTED,
        "\n",
    ]
    for _ in range(300):
        startup = read("".join(chance.choices(parts, k=30)))
        failed = [host for finding in startup.failures() for host in finding.hosts]
        assert sorted([*failed, *startup.waiting, *startup.started]) == sorted(HOSTS)


def test_a_straggler_is_given_up_long_before_a_node_that_still_pulls(tmp_path, monkeypatch):
    clock, said = [0.0], []
    monkeypatch.setattr(agents.time, "monotonic", lambda: clock[0])
    start = agents.Agents(PYXIS, "7", HOSTS[:4], tmp_path)
    (tmp_path / "slurm.err").write_text(
        f"0: {STARTED}\n1: {STARTED}\n2: pyxis: importing docker image: x\n3: ha"
    )
    start.read_log()

    def given_up(at):
        clock[0] = at
        start.watch_start(900, said.append)
        return [(one.id, *one.hosts) for one in start.start_faults()]

    assert given_up(at=130) == given_up(at=420) == []
    assert "container to start on n[2-3] (130 s of at most 900; pyxis: importing" in said[0]
    assert given_up(at=440) == given_up(at=890) == [("slurm.start-timeout", "n3")]
    assert given_up(at=901)[1:] == [("slurm.start-timeout", "n2")]


def test_every_step_shares_one_pyxis_container_and_only_that_is_removed(tmp_path):
    assert "--container-name=fabricheck-1:no_exec " in script.job_script(PYXIS)
    assert "--container-name=fabricheck-1:no_exec" in script.mpi_step(PYXIS, "7", HOSTS, 8, "pmix")
    names = "pyxis_fabricheck-1 pyxis_fabricheck-12 pyxis_7_fabricheck-1 pyxis_train"
    enroot = tmp_path / "enroot"
    enroot.write_text(f'#!/bin/sh\nif [ $1 = list ]; then printf "%s\\n" {names}; else echo "$@"; fi\n')
    enroot.chmod(0o755)
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "SLURMD_NODENAME": "n0"}
    said = subprocess.check_output(["bash", "-c", script.sweep_script(PYXIS)], env=env, text=True)
    assert said == "remove --force pyxis_fabricheck-1 pyxis_7_fabricheck-1\n"


@pytest.mark.parametrize(("cpus", "warned"), [(1, [("n0",)]), (8, [])])
def test_ranks_that_share_a_core_are_warned_of(cpus, warned):
    roomy = HostSurvey("n1", "n1", "3.12", "python3", 64, 1, "2.9")
    hosts = (replace(roomy, name="n0", cpus=cpus), roomy)
    layout = tuple(Task(f"n{rank // 8}", rank, 16) for rank in range(16))
    evidence = Evidence(Plan("id", "slurm", 2, 1, gpus_per_node=0), hosts=hosts, layout=layout)
    assert [one.hosts for one in judge_hosts(evidence) if one.id == "run.few-cpus"] == warned


def test_the_cause_is_awaited_when_srun_tells_of_the_end_first(tmp_path, monkeypatch):
    log = tmp_path / "slurm.err"
    log.write_text("srun: error: n1: task 1: Exited with exit code 1\nsrun: error: n2: task 2: Killed\n")
    late = ["1: bash: line 9: /opt/python: No such file or directory", "1: fabricheck: n1: exit status 127"]

    def write_the_next_line(_seconds):
        log.write_text(f"{log.read_text()}{late.pop(0)}\n")

    monkeypatch.setattr(agents.time, "sleep", write_the_next_line)
    start = agents.Agents(PYXIS, "7", HOSTS[:4], tmp_path)
    start.read_log()
    causes = [fault.message.partition(": ")[2] for fault in start.start_faults()]
    assert causes == ["/opt/python: No such file or directory", "killed"]
