"""The README's and the check guide's examples, run as they stand wherever one machine can."""

import re
import shutil

import pytest

from tests.fabric.fabrics import fat_tree
from tests.support import ROOT, doc_commands

JOB = """\
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: my/train:1
          command: [torchrun, train.py]
          resources:
            limits: {nvidia.com/gpu: 8}
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_readmes_commands_that_need_no_cluster(fabricheck, tmp_path):
    (tmp_path / "job.yaml").write_text(JOB)
    (tmp_path / "fabric.txt").write_text(fat_tree(16, 2, 8, 2, 4).text())
    (tmp_path / "slurm-4711.out").write_text(
        "gpu1:7:7 [0] init.cc:1 NCCL WARN Bootstrap : no socket interface found"
    )
    for name in ("last-week", "today"):
        shutil.copytree(ROOT / "tests/report/format-1/slurm", tmp_path / name)
    commands = {words[0]: words for words in doc_commands("README.md")}
    statuses = {
        name: fabricheck(*commands[name]).exit_code for name in ("explain", "topology", "inject", "compare")
    }
    assert statuses == {"explain": 1, "topology": 0, "inject": 0, "compare": 0}
    assert "detect-rdma" in (tmp_path / "job.yaml").read_text()
    assert "workload." in fabricheck(*commands["lint"]).stdout


def test_the_check_guides_local_commands_can_be_planned(fabricheck):
    local = list(doc_commands("check.md"))
    assert len(local) >= 4
    assert [words for words in local if fabricheck(*words, "--dry-run").exit_code] == []


def example(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/check.md").read_text(), re.DOTALL)[0]


def test_the_check_guides_settings_are_accepted(fabricheck, tmp_path):
    (tmp_path / "fabricheck.toml").write_text(example("toml"))
    assert "node, collectives, training" in fabricheck("check", "--on", "local", "--dry-run").stderr


def test_the_check_guides_python_runs(capsys):
    exec(example("python"), {})
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("pass gloo ")
    assert second == "['bandwidth.minimum']"
