"""The recipes whose hosts have no bed: they are held to those programs' contracts."""

import json
import os
import shlex
import subprocess

import pytest

from fabricheck.watcher.output import reason_line
from tests.support import ROOT
from tests.watcher.nodes import Node

RECIPES = ROOT / "deploy/watch"
FAILED = "fabricheck: watch: mlx5_0 is down [watch.rail-down]"


@pytest.mark.parametrize(
    ("watcher", "died"),
    [(f"echo '{FAILED}'; exit 1", f"1 {FAILED}\n"), ("echo ok", ""), ("echo Traceback; exit 1", "")],
)
def test_nhc_dies_only_of_a_verdict(program, watcher, died):
    program("fabricheck", watcher)
    script = 'die() { echo "$@"; }; . "$0"; check_fabricheck'
    done = subprocess.run(["bash", "-c", script, RECIPES / "fabricheck.nhc"], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == (died, int(bool(died)))


def slurm_hook(line, status, sinfo, job="train", **environment):
    """Its exit status, and what it told scontrol."""
    stand_ins = f'sinfo() {{ {sinfo}; }}; scontrol() {{ echo "$@"; }}; logger() {{ :; }}; '
    stand_ins += f"squeue() {{ echo {job}; }}; "
    stand_ins += f"watcher() {{ echo {shlex.quote(line)}; return {status}; }}; "
    environment |= {"SLURMD_NODENAME": "gpu01", "WATCH": "watcher"}
    command = ["sh", "-c", stand_ins + '. "$0"', RECIPES / "slurm-hook.sh"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    return done.returncode, done.stdout


def test_the_slurm_hook_returns_no_node_that_has_only_just_booted(tmp_path):
    node, told = Node(tmp_path), []
    node.boot()
    for after_s in (1, 600):
        node.look(after_s)
        told.append(slurm_hook(reason_line(node.status.findings), 0, f"echo '{FAILED}'")[1])
    assert told == ["", "update nodename=gpu01 state=undrain\n"]


def test_the_prolog_does_not_fail_without_having_drained():
    """Slurm would drain the node with a reason of its own, which nothing of ours takes back."""
    assert slurm_hook(FAILED, 1, "false", SLURM_SCRIPT_CONTEXT="prolog_slurmd") == (0, "")


@pytest.mark.parametrize(("job", "status"), [("train", 1), ("fabricheck-6ebe918f", 0)])
def test_the_prolog_stops_work_on_a_failed_node_and_lets_a_test_start(job, status):
    assert slurm_hook(FAILED, 1, f"echo '{FAILED}'", job, SLURM_SCRIPT_CONTEXT="prolog_slurmd") == (
        status,
        "",
    )


def test_node_problem_detector_gets_0_for_good_1_for_bad_and_else_unknown(fabricheck, tmp_path):
    config, node = json.loads((RECIPES / "node-problem-detector.json").read_text()), Node(tmp_path)
    [rule], [condition] = config["rules"], config["conditions"]
    assert rule["condition"] == condition["type"]
    statuses = []
    for state in ("4: ACTIVE", "", "1: DOWN"):
        node.tree.files(node.port("mlx5_0"), state=state)
        statuses.append(fabricheck(*rule["args"], *node.arguments).exit_code)
    assert statuses == [0, 3, 1]
