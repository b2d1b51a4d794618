"""Runs on the Kubernetes bed, each a process of its own as a user would start it."""

import json
import os
import subprocess
import sys

SMALL = ["--max-bytes=4K", "--iterations=2", "--experts=4", "--top-k=2", "--hidden=128", "--tokens=2"]
# In this pod `import torch` never returns, which holds a run open and costs no CPU.
HANGING = {
    "volumes": [{"name": "hang", "configMap": {"name": "hang"}}],
    "containers": [
        {
            "name": "agent",
            "env": [{"name": "PYTHONPATH", "value": "/hang"}],
            "volumeMounts": [{"name": "hang", "mountPath": "/hang"}],
        }
    ],
}


def provide_hanging_torch(cluster):
    cluster.kubectl("create", "configmap", "hang", "--from-literal=torch.py=import time; time.sleep(600)")


def leftovers(cluster, test_id):
    kinds = "jobs,pods,services,configmaps,secrets"
    return cluster.kubectl("get", kinds, "-l", f"test-id={test_id}", "-o", "name").split()


class Run:
    def __init__(self, cluster, folder, test_id, *arguments, patch=None):
        self.cluster, self.test_id, self.directory = cluster, test_id, folder / test_id
        self._out, self._err = folder / f"{test_id}.out", folder / f"{test_id}.err"
        command = [
            *(
                sys.executable,
                "-m",
                "fabricheck",
                "check",
                "--on=kubernetes",
                "--cpu",
                "--format=json",
                *SMALL,
            ),
            *("--suite=collectives", f"--image={cluster.torch_image}", "--selector=bed/real"),
            *(f"--namespace={cluster.namespace}", f"--test-id={test_id}", f"--out={self.directory}"),
        ]
        if patch:
            (folder / f"{test_id}.json").write_text(json.dumps(patch))
            command.append(f"--pod-patch={folder / test_id}.json")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*command, *arguments], stdout=out, stderr=err, env={**os.environ, **cluster.env}
            )

    @property
    def stderr(self):
        return self._err.read_text()

    @property
    def status(self):
        return self.process.wait(240)

    @property
    def report(self):
        assert self.status != 2, self.stderr
        assert self._out.read_text(), self.stderr
        return json.loads(self._out.read_text())

    def problems(self):
        """By id and subject, the messages of all that is wrong."""
        wrong = [one for one in self.report["findings"] if one["level"] not in ("pass", "skip")]
        return {(one["id"], one["subject"]): one["message"] for one in wrong}

    def wait_until_under_way(self):
        self.cluster.wait(
            lambda: "Surveying" in self.stderr or self.process.poll() is not None, "the survey", 180
        )
        assert self.process.poll() is None, self.stderr
        return self
