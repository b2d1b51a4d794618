"""Rounds on a made-up cluster, whose tests are judged by the real rules."""

import random
from itertools import pairwise

import pytest

from fabricheck.locate.evidence import Fault, LocateEvidence, Part, Reading
from fabricheck.model.errors import CannotTell, NoFreeNodes
from fabricheck.model.findings import Finding
from fabricheck.model.hosts import HostSurvey
from fabricheck.model.plan import Plan
from fabricheck.patrol.memory import read_memory
from fabricheck.patrol.options import PatrolOptions
from fabricheck.patrol.round import Patrol
from fabricheck.suites.evidence import Evidence
from tests import runs
from tests.run.test_drain import Nodes
from tests.support import ids

HOUR = 3600


class Cluster:
    """Only the text of the memory passes from one round to the next."""

    def __init__(self, size, **reasons):
        self.service, self.memory, self.now = Nodes(size, **reasons), "", 1_800_000_000
        self.slow, self.busy, self.faults, self.tests = set(), set(), {}, []
        self.after_test = lambda: None

    def remember(self, memory):
        self.memory = memory

    def watcher_faults(self):
        return dict(self.faults)

    def test(self, hosts):
        self.tests.append(tuple(hosts))
        free = tuple(host for host in hosts if host not in self.busy)
        if not free:
            raise NoFreeNodes("all are busy")
        faults = tuple(Fault(Part("host", host), "slow", 0.5, "half") for host in free if host in self.slow)
        safe, readings = (
            tuple(host for host in free if host not in self.slow),
            tuple(Reading(*pair, 12, 1) for pair in pairwise(free)),
        )
        found = LocateEvidence(
            "tcp", 2, free, faults=faults, safe_hosts=safe, typical_gb_s=12, readings=readings
        )
        plan = Plan("run", "slurm", len(free), 60, unavailable=dict.fromkeys(self.busy & set(hosts), "busy"))
        surveys = tuple(HostSurvey(host, host, "3.12.3", "python3", 8, 1 << 34) for host in free)
        done = dict.fromkeys(("suites", "begun", "finished"), ("locate",))
        self.after_test()
        return runs.judged(Evidence(plan, hosts=surveys, locate=found, **done))

    def round(self, size=10, **options):
        self.now += HOUR
        patrol = Patrol(self, PatrolOptions(**{"drain": True, **options}), lambda _: None, lambda: self.now)
        idle = [host for host in self.service.reasons if host not in self.busy]
        self.outcome = patrol.carry_out(patrol.choose(idle, size), self.test)
        return {finding.id for finding in self.outcome.findings}

    @property
    def out(self):
        return self.service.out


def test_the_longest_untested_idle_nodes_go_first():
    cluster = Cluster(12, n5="new fan")
    cluster.busy = {"n1"}
    cluster.round(5)
    cluster.round(5)
    cluster.busy = set()
    assert "patrol.passed" in cluster.round(5)
    assert [" ".join(hosts) for hosts in cluster.tests] == [
        "n2 n3 n4 n6 n7",
        "n8 n9 n10 n11 n12",
        "n1 n2 n3 n4 n6",
    ]
    cluster.busy = set(cluster.service.reasons) - {"n2"}
    assert (cluster.round(), len(cluster.tests), cluster.out) == ({"patrol.gave-way"}, 3, ["n5"])


def test_a_host_goes_out_after_two_failures_and_returns_after_three_passes_in_a_row():
    cluster = Cluster(10)
    cluster.slow = {"n3"}
    assert ("patrol.confirmed" in cluster.round(drain=False), cluster.out) == (True, [])
    assert ("drain.done" in cluster.round(), cluster.out, len(cluster.tests)) == (True, ["n3"], 4)
    assert "patrol.waiting" in cluster.round(drain=False)
    assert "n3" not in cluster.tests[-1]
    for is_slow in (False, False, True, False, False):
        cluster.slow = {"n3"} if is_slow else set()
        assert ("patrol.retested" in cluster.round(), cluster.out) == (True, ["n3"])
    assert ("drain.undone" in cluster.round(), cluster.out) == (True, [])


def test_one_failure_takes_nobody_out():
    cluster = Cluster(40)
    cluster.slow = {"n3"}
    cluster.after_test = cluster.slow.clear
    assert ("patrol.unconfirmed" in cluster.round(), cluster.out) == (True, [])

    cluster.slow = {"n12"}
    cluster.after_test = lambda: cluster.busy.add("n12")  # a job gets it between the two tests
    assert ("patrol.unconfirmed" in cluster.round(), cluster.out) == (True, [])
    cluster.busy, cluster.after_test = set(), lambda: None
    cluster.round()
    assert cluster.out == ["n12"]


def test_a_host_without_a_verdict_is_named_and_keeps_its_turn_if_it_was_busy():
    cluster = Cluster(20)
    patrol = Patrol(cluster, PatrolOptions(), lambda _: None)
    batch = patrol.choose(list(cluster.service.reasons), 5)
    cluster.busy = {"n2"}
    outcome = patrol.carry_out(batch, cluster.test)
    assert (ids(outcome.findings, "skip"), outcome.tested) == ({"patrol.undecided"}, ("n1", "n3", "n4", "n5"))
    assert read_memory(cluster.memory)["n2"].tested == 0


def test_a_host_that_keeps_relapsing_stays_out_until_somebody_returns_it():
    cluster = Cluster(10)
    for wait_days, comes_back in ((0, True), (1, True), (30, True), (1, True), (1, False)):
        cluster.now += wait_days * 24 * HOUR
        cluster.slow = {"n3"}
        cluster.round()
        assert cluster.out == ["n3"]
        cluster.slow = set()
        found = cluster.round(passes=1)
        assert (not cluster.out) == comes_back
    assert "patrol.relapsed" in found
    cluster.service.put_back("n3")
    cluster.round()
    assert read_memory(cluster.memory)["n3"].relapses == 0


def test_many_failures_at_once_take_nobody_out():
    cluster = Cluster(400)
    cluster.slow = {"n1", "n2", "n3", "n4"}
    assert ("patrol.many-failed" in cluster.round(), cluster.out) == (True, [])
    cluster.slow, cluster.faults = {"n50"}, {f"n{number}": "a rail is down" for number in range(50, 100)}
    assert ("patrol.many-failed" in cluster.round(), cluster.out) == (True, [])


def test_a_second_test_that_a_switch_has_spoiled_confirms_nothing():
    cluster = Cluster(10)
    cluster.slow = {"n3"}
    cluster.after_test = lambda: cluster.slow.update(("n1", "n2", "n4"))
    assert ("patrol.unconfirmed" in cluster.round(), cluster.out) == (True, [])
    assert read_memory(cluster.memory)["n3"].suspect


def test_a_round_on_a_clock_that_was_ahead_costs_no_host_its_turns():
    cluster = Cluster(10)
    cluster.now += 9000 * HOUR
    cluster.round(5)
    cluster.now -= 9000 * HOUR
    cluster.round(5), cluster.round(5)
    assert len({*cluster.tests[1], *cluster.tests[2]}) == 10


def test_the_limit_counts_what_other_commands_took_out():
    cluster = Cluster(10, n1="fabricheck: watch: mlx5_0 is down")
    cluster.slow = {"n3"}
    assert ("drain.over-limit" in cluster.round(passes=1), cluster.out) == (True, ["n1"])
    assert any("did not see that one's history" in finding.message for finding in cluster.outcome.findings)


def test_a_host_is_not_returned_against_its_watcher_or_without_sound_peers():
    cluster = Cluster(10, n1="fabricheck: slow")
    cluster.after_test = lambda: cluster.faults.update(n1="mlx5_0 is down")
    for _ in range(2):  # during its test, and before it
        assert ("patrol.watcher-fails" in cluster.round(passes=1), cluster.out) == (True, ["n1"])
    alike = Cluster(3, **dict.fromkeys(("n1", "n2", "n3"), "fabricheck: slow"))
    alike.round(passes=1)
    assert len(alike.out) == len(alike.tests[0]) == 3


def test_a_host_that_a_full_check_took_out_is_not_returned_on_quick_passes():
    cluster = Cluster(10, n1="fabricheck: full check: gave a wrong result")
    assert ("patrol.retested" in cluster.round(passes=1), cluster.out) == (True, ["n1"])


def test_a_drain_that_somebody_takes_over_during_the_test_stays():
    cluster = Cluster(10, n1="fabricheck: slow")
    cluster.after_test = lambda: cluster.service.reasons.update(n1="new fan")
    cluster.round(passes=1)
    assert cluster.service.reasons["n1"] == "new fan"
    assert "fabricheck has 0 out" in cluster.outcome.scope


def test_a_round_that_has_lost_its_turn_changes_nothing():
    def refuse(memory):
        raise CannotTell("another round has taken over")

    cluster = Cluster(10, n1="fabricheck: slow")
    cluster.after_test = lambda: setattr(cluster, "remember", refuse)
    with pytest.raises(CannotTell):
        cluster.round(passes=1)
    assert cluster.out == ["n1"]


def test_a_busy_cluster_with_stray_failures_loses_only_its_bad_nodes_and_gets_them_back():
    cluster, generator, ever_out = Cluster(60), random.Random(0), set()
    hosts = list(cluster.service.reasons)
    for hour in range(80):
        bad = {"n7", "n8", "n30", "n31"} if hour < 40 else set()
        cluster.busy = {host for host in hosts if host not in cluster.out and generator.random() < 0.7}
        cluster.slow = bad | {generator.choice(hosts)} - set(cluster.out)
        cluster.after_test = lambda bad=bad: cluster.slow.intersection_update(bad)
        cluster.round()
        ever_out.update(cluster.out)
    assert (ever_out, cluster.out) == ({"n7", "n8", "n30", "n31"}, [])


@pytest.mark.parametrize(
    ("arguments", "text", "words"),
    [
        (["--on=local"], "", "needs --on slurm"),
        (["--on=slurm", "--taint"], "", "--taint needs"),
        (["--on=slurm", "--nodes=2"], "", "at least 3"),
        (["--on=slurm"], "my notes\n", "damaged or not fabricheck's"),
        (["--on=slurm"], '{"schema": 1, "hosts": {"a": {"passes": "x"}}}', "passes should be int"),
        (["--on=slurm"], '{"schema": 9, "hosts": {}}', "newer fabricheck"),
    ],
)
def test_what_cannot_work_is_refused_and_no_file_is_replaced(fabricheck, tmp_path, arguments, text, words):
    (tmp_path / "memory").write_text(text)
    result = fabricheck("patrol", *arguments, "--memory", tmp_path / "memory")
    assert (result.exit_code, words in result.stderr, (tmp_path / "memory").read_text()) == (2, True, text)


def test_the_last_line_accounts_for_every_node():
    cluster = Cluster(12, n1="new fan", n2="fabricheck: slow")
    cluster.busy = {"n3"}
    cluster.round(4, drain=False)
    assert cluster.outcome.scope == (
        "tested 4 of 12 nodes; fabricheck has 1 out. Not tested: n1 (taken out by somebody else), "
        "n2 (out until a retest), n3 (busy, unfit or not asked for), 5 nodes (left for a later round)."
    )


def test_what_stops_every_host_is_told_once():
    def no_image(hosts):
        fault = Finding("kubernetes.image-pull", "fail", "", "cannot pull my/trian:1", "Check it.")
        faults = tuple(fault.but(subject=host).on(host) for host in hosts)
        plan = Plan("run", "kubernetes", len(hosts), 60)
        return runs.judged(
            Evidence(plan, given_hosts=tuple(hosts), set_aside=tuple(hosts), host_faults=faults)
        )

    cluster = Cluster(6, n2="fabricheck: slow")
    cluster.test = no_image
    assert {"patrol.undecided", "patrol.retested"} < cluster.round()
    assert [one.id for one in cluster.outcome.findings if "trian" in one.message] == ["kubernetes.image-pull"]
