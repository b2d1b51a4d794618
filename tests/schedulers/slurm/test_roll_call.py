"""A roll call blames a node for its own silence, and not for the end of the job."""

import pytest

from fabricheck.schedulers.base import RunFault
from fabricheck.schedulers.slurm.steps import RollCall

REFUSED = "srun: error: Task launch for StepId=7.0 failed on node {}: {}\n"
A_IS_DEAD = (["b", "c"], REFUSED.format("a", "Communication connection failure"), 10)
JOB_IS_OVER = ([], "srun: error: Slurm job 7 has expired\n", 0)


def blamed(monkeypatch, tmp_path, *calls):
    answers = iter(calls)
    monkeypatch.setattr(RollCall, "_call", lambda *_: next(answers))
    try:
        _, findings = RollCall("7", "run", tmp_path / "log", 600, print).take(["a", "b", "c"])
    except RunFault as fault:
        findings = fault.findings
    assert next(answers, None) is None
    return [host for finding in findings for host in finding.hosts]


@pytest.mark.parametrize("said", ["", REFUSED.format("c", "Job credential revoked")])
def test_a_node_that_the_jobs_end_cut_short_is_not_blamed(monkeypatch, tmp_path, said):
    assert blamed(monkeypatch, tmp_path, A_IS_DEAD, (["b"], said, 0.2), JOB_IS_OVER) == ["a"]


def test_a_node_that_is_silent_twice_is_blamed(monkeypatch, tmp_path):
    silent = (["a", "b"], "", 0.2)
    assert blamed(monkeypatch, tmp_path, silent, silent, silent) == ["c"]


def test_a_node_that_was_waited_for_is_not_waited_for_again(monkeypatch, tmp_path):
    assert blamed(monkeypatch, tmp_path, (["a", "b"], "", 60.1), (["a", "b"], "", 0.2)) == ["c"]
