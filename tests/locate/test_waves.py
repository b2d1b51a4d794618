"""Probes that waited for a processor say nothing about the network."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fabricheck.agent.probes import starvation
from fabricheck.locate.agents import AgentProber
from fabricheck.locate.evidence import LocateEvidence
from fabricheck.locate.suite import judge
from fabricheck.model.hosts import HostSurvey
from fabricheck.model.plan import Plan
from fabricheck.model.steps import Task, TaskEnd
from fabricheck.schedulers.results import TaskResult
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.options import CheckOptions
from tests import runs

HOSTS = tuple("abcdefgh")


def cluster(machine_of, *, busy=(), throttled=()):
    """Machines of two processors. A pair runs at 3 GB/s if both ends have a processor."""
    waves = []

    def step(step, judged):
        waves.append(len(step.tasks) // 2)
        ends_on = Counter(machine_of(task.host) for task in step.tasks)
        starved = {t.host for t in step.tasks if ends_on[machine_of(t.host)] > 2 or t.host in busy}
        results = []
        for task in step.tasks:
            pair = {other.host for other in step.tasks if other.group == task.group}
            gb_s = 0.1 if pair & starved else 0.2 if pair.intersection(throttled) else 3
            emitted = [("speed", [gb_s])] * (task.rank == 0) + [("starved", [0])] * (task.host in starved)
            results.append(TaskResult(task, TaskEnd(task.host, task.rank, "", "done"), tuple(emitted), None))
        return SimpleNamespace(tasks=results)

    surveys = tuple(HostSurvey(host, host, "3", "python3", 2, 1, boot_id=machine_of(host)) for host in HOSTS)
    evidence = Evidence(Plan("test", "ssh", 8, 60), hosts=surveys, layout=tuple(map(Task, HOSTS)))
    session = SimpleNamespace(raise_if_over=lambda: None)
    run = SimpleNamespace(hosts=HOSTS, evidence=evidence, options=CheckOptions(), step=step, session=session)
    run.with_detected = lambda task: task
    prober = AgentProber(run)
    ends = prober.seat(None)
    return prober, list(zip(ends[::2], ends[1::2], strict=True)), waves


def test_hosts_of_one_kernel_take_turns_once_they_starve_and_a_throttled_one_still_shows():
    prober, pairs, waves = cluster(lambda _: "one kernel", throttled="c")
    assert prober(1, pairs) == prober(2, pairs) == [3, 0.2, 3, 3]
    assert (waves, prober.starved_hosts) == ([4] + 8 * [1], ())


def test_a_host_that_others_keep_busy_slows_no_round_and_is_remembered():
    prober, pairs, waves = cluster(str, busy="c")
    assert prober(1, pairs) == [3, 0.1, 3, 3]
    assert (waves, prober.starved_hosts) == ([4], ("c",))


def test_starvation_is_told_only_of_a_host_that_is_not_cleared():
    located = LocateEvidence("tcp", hosts=("a", "b"), safe_hosts=("a",), starved_hosts=("a", "b"))
    findings = judge(replace(runs.evidence(2), locate=located))
    assert [finding.hosts for finding in findings if finding.id == "locate.starved"] == [("b",)]


@pytest.mark.parametrize(
    ("running_ms", "waiting_ms", "is_starved"),
    [(5, 50, True), (50, 50, False), (1, 10, False)],
    ids=["in a long queue", "on half a processor", "asleep behind a slow link"],
)
def test_what_counts_as_starved_in_a_tenth_of_a_second(monkeypatch, running_ms, waiting_ms, is_starved):
    clocks = iter([(0, 0, 0), (100, running_ms, waiting_ms)])
    monkeypatch.setattr(starvation, "_clocks_ns", clocks.__next__)
    assert starvation.Starvation().has_happened() == is_starved
