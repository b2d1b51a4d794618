from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise

import pytest

from fabricheck.locate.evidence import Fault, LocateEvidence, Part, Reading
from fabricheck.model.errors import CannotTell, InputError
from fabricheck.model.findings import Finding, exit_status
from fabricheck.model.plan import Plan
from fabricheck.run.drain import (
    drain,
    marked_verdicts,
    plan_drain,
    put_back_passed,
    refuse_run_from_elsewhere,
    undo,
)
from fabricheck.run.retest import how_to_retest
from fabricheck.schedulers.base import RUN_INCOMPLETE
from fabricheck.schedulers.roster import lost_host
from fabricheck.suites.evidence import Evidence
from tests import runs


class Nodes:
    name, verb = "Slurm", "drained"

    def __init__(self, count, **reasons):
        self.reasons = {f"n{number}": None for number in range(1, count + 1)} | reasons

    def cluster(self):
        return "east"

    def nodes(self):
        return dict(self.reasons)

    def take_out(self, host, reason):
        if host == "n9":
            raise CannotTell("not permitted")
        self.reasons[host] = reason

    def put_back(self, host):
        self.reasons[host] = None

    @property
    def out(self):
        return [host for host, reason in self.reasons.items() if reason is not None]


def blaming(*names, kind="host"):
    return tuple(Fault(Part(kind, name), "slow", 0.5, "half") for name in names)


def probed(faults, hosts=("n1", "n2", "n3", "n4", "n5", "n9", "ALL")):
    doubted = {part.host for fault in faults for part in fault.parts}
    safe = tuple(host for host in hosts if host not in doubted)
    readings = tuple(Reading(src, dst, 12, 1) for src, dst in pairwise(hosts))
    found = LocateEvidence(
        "gloo", 2, hosts, faults=faults, safe_hosts=safe, typical_gb_s=12, readings=readings
    )
    done = dict.fromkeys(("suites", "begun", "finished"), ("locate",))
    return runs.judged(Evidence(Plan("run", "slurm", len(hosts), 60), locate=found, **done))


def act(faults, nodes, percent=None, dry_run=False):
    plan = plan_drain(probed(faults).host_verdicts, nodes, percent)
    return [finding.id for finding in drain(plan, nodes, dry_run=dry_run)]


def test_drains_with_the_reason_and_undoes_only_its_own():
    nodes = Nodes(40, n5="new fan")
    assert act(blaming("n2/mlx5_1", kind="adapter"), nodes, dry_run=True) == ["drain.planned"]
    assert nodes.out == ["n5"]
    assert act(blaming("n2/mlx5_1", "n5/mlx5_0", kind="adapter"), nodes) == [
        "drain.already-out",
        "drain.done",
    ]
    assert (nodes.reasons["n2"], nodes.reasons["n5"]) == (
        "fabricheck: n2/mlx5_1: this adapter is slow: half",
        "new fan",
    )
    undo(nodes, None, dry_run=True)
    assert [finding.id for finding in undo(nodes, ["n5"], dry_run=False)] == ["drain.not-ours"]
    assert nodes.out == ["n2", "n5"]
    undo(nodes, None, dry_run=False)
    assert nodes.out == ["n5"]


@pytest.mark.parametrize(
    ("size", "percent", "blamed", "allowed"),
    [
        (4, None, 1, True),
        (4, None, 2, False),
        (4, 10, 1, False),
        (4, 50, 2, True),
        (30, None, 3, True),
        (30, 0, 1, False),
    ],
)
def test_never_more_than_the_share(size, percent, blamed, allowed):
    nodes = Nodes(size)
    found = act(blaming(*(f"n{number + 1}" for number in range(blamed))), nodes, percent)
    assert (len(nodes.out), "drain.over-limit" in found) == (blamed * allowed, not allowed)


def test_earlier_runs_count_towards_the_share():
    assert act(blaming("n1"), Nodes(10, n2="fabricheck: earlier")) == ["drain.over-limit"]


def test_what_is_not_a_node_or_not_certain_is_left_alone():
    nodes = Nodes(40)
    either = Fault(None, "slow", 0.5, "", (Part("host", "n1"), Part("host", "n2")))
    assert act((either, *blaming("n3", kind="switch")), nodes) == ["drain.nothing"]
    assert act(blaming("ALL", "n9"), nodes) == ["drain.unknown-host", "drain.refused"]
    assert not nodes.out


def test_only_our_hosts_that_pass_beside_a_sound_pair_are_put_back():
    def put_back(report):
        return {f.subject: f.id for f in put_back_passed(report, nodes, dry_run=False)}

    ours = "fabricheck: slow"
    nodes = Nodes(8, n1=ours, n2=ours, n3=ours, n5="new fan")
    assert set(put_back(probed((), ("n1", "n2", "n3"))).values()) == {"drain.not-proved"}
    assert put_back(probed((), ("n1", "n4"))) == {"n1": "drain.not-proved"}
    for every_pair_has_one_of_ours in (("n1", "n2", "n4"), ("n4", "n1", "n6", "n2")):
        assert set(put_back(probed((), every_pair_has_one_of_ours)).values()) == {"drain.not-proved"}
    assert put_back(probed(blaming("n2"), ("n1", "n2", "n4", "n6", "n5"))) == {
        "n1": "drain.undone",
        "n2": "drain.still-out",
    }
    assert nodes.out == ["n2", "n3", "n5"]


@pytest.mark.parametrize(
    ("id", "message", "is_own"),
    [
        ("kubernetes.pod-deleted", "worker pod p was deleted during the run", False),
        ("kubernetes.pod-evicted", "pod p was evicted or turned away (PreemptionByScheduler)", False),
        ("kubernetes.oom-killed", "ran out of memory (OOMKilled) at its limit of 100Mi", False),
        ("slurm.start-failed", "[ERROR] URL https://r/v2/t returned error code: 429 Too Many", False),
        ("kubernetes.image-pull", "cannot pull t:1 (ErrImagePull): not found", False),
        ("kubernetes.cannot-start", "container agent of pod p cannot start: secret x not found", False),
        ("slurm.start-failed", "FATAL: Unable to handle docker://r/t uri: unexpected EOF", False),
        ("slurm.start-timeout", "it last said: pyxis: importing docker image", False),
        ("slurm.start-failed", "python3: No such file or directory", True),
        ("run.host-lost", "was lost: it has been silent for 30 s", True),
    ],
)
def test_a_host_is_named_for_what_was_done_to_it_but_not_drained(id, message, is_own):
    fault = Finding.fail(id, subject="n4", message=message, fix="").on("n4")
    found = probed((), ("n1", "n2", "n3")).evidence
    report = runs.judged(replace(found, host_faults=(fault,), given_hosts=("n4",), set_aside=("n4",)))
    assert (report.verdict, report.safe_hosts) == ("fail", ("n1", "n2", "n3"))
    verdict = report.host_verdicts["n4"]
    assert (verdict.verdict, verdict.reason) == ("fail" if is_own else "unknown", message)
    assert list(plan_drain(report.host_verdicts, Nodes(40), None).reasons) == ["n4"] * is_own


def test_leaders_that_all_fail_in_turn_are_not_drained():
    hosts = tuple(f"n{number}" for number in range(1, 101))
    found = Evidence(
        Plan("run", "slurm", len(hosts), 60),
        faults=(RUN_INCOMPLETE.unknown("run", "was given up after 5 leading nodes had failed", ""),),
        host_faults=tuple(lost_host(host, "the connection to it closed") for host in hosts[:5]),
        given_hosts=hosts,
        set_aside=hosts[:5],
    )
    report = runs.judged(found)
    assert report.verdict == "fail" and not plan_drain(report.host_verdicts, Nodes(100), None).reasons


@pytest.mark.parametrize(
    ("runner", "cluster", "refusal"),
    [("slurm", "west", "tested the cluster west, and this is east"), ("simulation", "", "a simulation")],
)
def test_a_run_from_elsewhere_drains_nothing(runner, cluster, refusal):
    refuse_run_from_elsewhere(Plan("id", "slurm", 2, 60, cluster="east"), Nodes(2))
    refuse_run_from_elsewhere(Plan("id", "ssh", 2, 60), Nodes(2))
    with pytest.raises(InputError, match=refusal):
        refuse_run_from_elsewhere(Plan("id", runner, 2, 60, cluster=cluster), Nodes(2))


@pytest.mark.parametrize(
    ("blamed", "finding", "outcome"),
    [
        (["n3"], "--quick --on slurm --nodes 'n[1-3]' --put-back`.", "Taken out of service: n3"),
        (["n2", "n3"], "2 hosts failed, but the limit is 1 of 9 nodes", "Not taken out: n[2-3]"),
        (["n9"], "--from-run RUN --drain", "Not changed, since the scheduler refused: n9"),
    ],
)
def test_the_last_lines_say_what_was_drained(fabricheck, monkeypatch, tmp_path, blamed, finding, outcome):
    monkeypatch.setattr("fabricheck.run.drain._service", lambda _: nullcontext(Nodes(9)))
    saved = runs.saved(replace(probed(blaming(*blamed)), command="locate"), tmp_path / "run")
    printed = fabricheck("check", "--on=slurm", "--from-run", saved, "--drain").stdout
    assert finding in printed and printed.splitlines()[-3] == outcome


@pytest.mark.parametrize("size", [4, 7, 9, 19])
def test_the_limit_that_is_advised_is_enough(size):
    verdicts = probed(blaming("n1", "n2")).host_verdicts
    (refusal,) = plan_drain(verdicts, Nodes(size, n3="fabricheck: earlier"), None).findings
    advised = int(refusal.fix.split("--max-drain ")[1].partition(",")[0])
    assert len(plan_drain(verdicts, Nodes(size, n3="fabricheck: earlier"), advised).reasons) == 2


@pytest.mark.parametrize(
    ("runner", "typed", "kept"),
    [
        ("slurm", "check --on slurm --python '/my py' --nodes all --out=x --drain", "--python '/my py' "),
        ("slurm", "check --need 3 --image t.sif --suite moe --on=slurm", "--image t.sif --suite moe "),
        ("ssh", "check --on ssh --ssh-arg=-v", ""),
        ("slurm", "patrol --on slurm --batch 4", ""),
        ("slurm", "check 'cut short", ""),
    ],
)
def test_the_way_back_repeats_the_test_that_the_host_failed(runner, typed, kept):
    found = Evidence(Plan("run", runner, 3, 60), command_line=f"fabricheck {typed}", cpu_requested=True)
    advice = how_to_retest(runs.judged(found), "n3", "slurm", ["n1", "n2", "n4"])
    assert advice == f"`fabricheck check --cpu {kept}--on slurm --nodes 'n[1-3]' --put-back`"


def test_a_host_that_stays_out_unproved_is_no_success():
    (finding,) = put_back_passed(probed((), ("n1", "n4")), Nodes(4, n1="fabricheck: slow"), dry_run=False)
    assert exit_status([finding]) == 3 and "--nodes n1,A,B --put-back`, where A and B" in finding.fix


def test_the_old_reason_is_told_as_past():
    (finding,) = undo(Nodes(2, n1="fabricheck: is slow"), None, dry_run=False)
    assert finding.message == "is back in service; it was drained for: is slow"


def test_a_quick_check_does_not_return_a_host_for_whose_fault_it_is_blind():
    wrong = Finding.fail("gpu.wrong-result", subject="n3", message="gave a wrong result", fix="").on("n3")
    full = replace(probed(blaming("n4")), command="check")
    full, nodes = replace(full, findings=(wrong, *full.findings)), Nodes(40)
    drain(plan_drain(marked_verdicts(full), nodes, None), nodes, dry_run=False)
    assert nodes.reasons["n3"] == "fabricheck: full check: gave a wrong result"
    put_back_passed(replace(probed(()), command="locate"), nodes, dry_run=False)
    assert nodes.out == ["n3"]
    put_back_passed(replace(probed(()), command="check"), nodes, dry_run=False)
    assert nodes.out == []
