"""`explain --job` on a real job that is first sound, then slow, then hung, and then over."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.beds._tools import TOOLS
from tests.beds.slurm import wait_for

pytestmark = pytest.mark.cluster

JOB = Path(__file__).with_name("gloo_job.py")
PY_SPY = TOOLS / "py-spy" / "bin"


def first_of(document):
    first = document["findings"][0]
    return first["id"], first["subject"], document["culprit_ranks"]


def test_a_slurm_job(slurm):
    folder = slurm.home / "hung-job"
    slurm.run("mkdir", folder, user="tester")
    shutil.copy(JOB, folder)
    script = f"""#!/bin/bash
export MASTER_ADDR=gpu2 MASTER_PORT=29733 WORLD_SIZE=3 GLOO_SOCKET_IFNAME=eth0
srun sh -c 'RANK=$SLURM_PROCID {sys.executable} -m fabricheck exec --flight-recorder dumps -- \
    {sys.executable} gloo_job.py . ; true'
"""
    submit = ("sbatch", "--parsable", "--nodelist=gpu[2-4]", "--nodes=3", "--exclusive")
    job = slurm.run(*submit, stdin=script, user="tester", cwd=folder).stdout.strip()

    def explained(**env):
        done = slurm.fabricheck("explain", "--job", job, "--format", "json", user="tester", env=env)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    try:
        log = folder / f"slurm-{job}.out"
        wait_for(lambda: log.exists() and log.read_text().count("training") == 3, "the job to train", 120)
        sound = explained()
        assert (sound["verdict"], sound["culprit_ranks"]) == ("pass", []), sound
        assert any("fabricheck locate --nodes 'gpu[2-4]'" in finding["fix"] for finding in sound["findings"])

        (folder / "fault").write_text("slow")
        assert first_of(explained()) == ("slow.straggler", "rank 2 on gpu4", [2])

        (folder / "fault").write_text("hang")
        assert first_of(explained()) == ("hang.never-came", "rank 2 on gpu4", [2])

        (folder / "dump").touch()
        # A process's first dump takes seconds of processor time.
        wait_for(lambda: log.read_text().count("dumped") == 3, "the ranks to dump", 120)
        with_all = explained(PATH=f"{PY_SPY}:{os.environ['PATH']}")
        assert first_of(with_all) == ("hang.never-came", "rank 2 on gpu4", [2])
        assert "in load_batch" in with_all["findings"][0]["message"]
        assert "wait in all_reduce of 1,024 Float" in with_all["findings"][0]["message"]
        assert slurm.run("squeue", "-h", "-j", job, "-o", "%T").stdout.strip() == "RUNNING"
    finally:
        slurm.run("scancel", job)
        wait_for(lambda: job not in slurm.jobs(), "the job to end")
    assert first_of(explained()) == ("hang.never-came", "rank 2 (probably on gpu4)", [2])
    unknown = slurm.fabricheck("explain", "--job", "999999", user="tester")
    assert (unknown.returncode, "no job '999999'" in unknown.stderr) == (2, True)


def workload(kubernetes):
    variables = {"MASTER_ADDR": "train-0.train", "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
    container = {
        "name": "main",
        "image": kubernetes.torch_image,
        "command": ["sh", "-c", 'PATH=$PATH:/spy RANK=$JOB_COMPLETION_INDEX python -c "$0" /tmp; exit 1'],
        "args": [JOB.read_text()],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "securityContext": {"capabilities": {"add": ["SYS_PTRACE"]}},
        "volumeMounts": [{"name": "spy", "mountPath": "/spy"}],
    }
    apart = {"labelSelector": {"matchLabels": {"job-name": "train"}}, "topologyKey": "kubernetes.io/hostname"}
    pod = {
        "restartPolicy": "Never",
        "subdomain": "train",
        "terminationGracePeriodSeconds": 0,
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "containers": [container],
        "volumes": [{"name": "spy", "hostPath": {"path": str(PY_SPY)}}],
    }
    spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimitPerIndex": 0}
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": "train"}}
    metadata = {"name": "train"}
    return (
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": {**spec, "template": {"spec": pod}},
        },
    )


def test_a_kubernetes_workload(kubernetes, fabricheck):
    def explained(name="train"):
        done = fabricheck("explain", "--job", name, "--namespace", kubernetes.namespace, "--format", "json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def logs():
        return kubernetes.kubectl("logs", "-l", "job-name=train", check=False)

    kubernetes.create(*workload(kubernetes))
    kubernetes.wait(lambda: logs().count("training") == 2, "the job to train", 150)
    (last,) = kubernetes.get("pods", "-l", "batch.kubernetes.io/job-completion-index=1")
    inside, culprit = ("exec", last["metadata"]["name"], "--"), f"rank 1 on {last['spec']['nodeName']}"

    kubernetes.kubectl(*inside, "sh", "-c", "echo slow > /tmp/fault")
    assert first_of(explained()) == ("slow.straggler", culprit, [1])

    kubernetes.kubectl(*inside, "sh", "-c", "echo hang > /tmp/fault")
    hung = explained("job/train")
    assert first_of(hung) == ("hang.never-came", culprit, [1])
    assert "in load_batch" in hung["findings"][0]["message"]

    kubernetes.kubectl(*inside, "sh", "-c", "kill -9 $(cat /proc/1/task/1/children)", check=False)
    kubernetes.wait(
        lambda: {pod["status"]["phase"] for pod in kubernetes.get("pods")} == {"Failed"}, "its end"
    )
    ended = explained()
    assert ended["verdict"] == "fail"
    assert "gloo.peer-lost" in [error["id"] for error in ended["errors"]]
