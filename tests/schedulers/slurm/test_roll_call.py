"""A roll call blames a node for its own silence, and not for the end of the job."""

import pytest

from fabricheck.schedulers.base import RunFault
from fabricheck.schedulers.slurm.steps import RollCall

REFUSED = "srun: error: Task launch for StepId=7.0 failed on node {}: {}\n"
A_IS_DEAD = (["b", "c"], REFUSED.format("a", "Communication connection failure"), 10)
JOB_IS_OVER = ([], "srun: error: Slurm job 7 has expired\n", 0)


def times_out(host):
    others = [other for other in "abc" if other != host]
    return others, REFUSED.format(host, "Socket timed out on send/recv operation"), 20.1


def blamed(monkeypatch, tmp_path, *calls):
    answers = iter(calls)
    monkeypatch.setattr(RollCall, "_call", lambda *_: next(answers))
    try:
        _, findings = RollCall("7", "run", tmp_path / "log", 600, print, "a").take(["a", "b", "c"])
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


@pytest.mark.parametrize("host", ["a", "c"])
def test_a_prolog_may_outlast_sruns_own_wait(monkeypatch, tmp_path, host):
    assert blamed(monkeypatch, tmp_path, times_out(host), times_out(host), (["a", "b", "c"], "", 5)) == []


def test_a_node_that_times_out_for_a_minute_is_blamed(monkeypatch, tmp_path):
    assert blamed(monkeypatch, tmp_path, *[times_out("c")] * 3, (["a", "b"], "", 0.2)) == ["c"]


@pytest.mark.parametrize(("host", "expected"), [("a", ["a"]), ("c", [])])
def test_of_the_nodes_late_at_the_jobs_end_only_its_batch_host_is_blamed(
    monkeypatch, tmp_path, host, expected
):
    assert blamed(monkeypatch, tmp_path, times_out(host), JOB_IS_OVER) == expected


def test_a_slow_prolog_is_not_blamed_along_with_a_dead_node(monkeypatch, tmp_path):
    both = (["b"], A_IS_DEAD[1] + times_out("c")[1], 20.1)
    assert blamed(monkeypatch, tmp_path, both, JOB_IS_OVER) == ["a"]
