"""Real supervisors on a cluster that is partly broken: the bad hosts are named, and the rest are tested."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import fabricheck as api
from fabricheck.run.check import PlannedRun
from fabricheck.schedulers import supervisors
from fabricheck.schedulers.local import LocalRunner
from tests.support import host_names, ids


class AilingRunner(LocalRunner):
    def __init__(self, request, ailments, unavailable):
        super().__init__(request, host_names(len(ailments)))
        self._ailments = dict(zip(self.hosts(), ailments, strict=True))
        self._unavailable = unavailable

    def plan(self):
        return replace(super().plan(), one_machine=False, unavailable=self._unavailable)

    def _spawn(self, arguments, streams):
        os.environ["AILMENT"] = self._ailments[arguments[1]]
        super()._spawn(arguments, streams)


@pytest.fixture
def check(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("partly_broken.py"), tmp_path / "sitecustomize.py")
    monkeypatch.setenv("AILMENT", "")
    monkeypatch.setattr(supervisors, "_STRAGGLER_S", 3.0)

    def run(*ailments, unavailable=None, suites=("collectives",), **options):
        target = api.Target(cpu=True, env=(f"PYTHONPATH={tmp_path}",), timeout=200)
        options = api.CheckOptions(suites=suites, target=target, out=tmp_path / "run", **options)
        return PlannedRun(
            options, runner=lambda request: AilingRunner(request, ailments, unavailable or {})
        ).execute()

    return run


def verdicts(report):
    return [verdict.verdict for verdict in report.host_verdicts.values()]


def test_each_bad_host_gets_its_own_reason_and_the_rest_are_benchmarked_together(check):
    report = check(
        "no-python", "", "slow", "no-torch", "", "crashes", "", unavailable={"node9": "it is drained"}
    )
    reasons = {host: verdict.reason for host, verdict in report.host_verdicts.items()}
    assert verdicts(report) == ["fail", "pass", "fail", "fail", "pass", "fail", "pass", "unknown"]
    assert "was lost" in reasons["node0"] and "slow" in reasons["node2"] and "libcudnn" in reasons["node3"]
    assert "SIGKILL" in reasons["node5"] and "drained" in reasons["node9"]
    assert report.safe_hosts == report.evidence.rank_hosts == ("node1", "node4", "node6")
    assert "collectives" in report.evidence.finished and report.verdict == "fail"

    saved = json.loads((Path(report.directory) / "report.json").read_text())
    assert saved["safe_hosts"] == list(report.safe_hosts)
    assert saved["host_verdicts"]["node3"] == {"verdict": "fail", "reason": reasons["node3"]}
    assert api.judge(api.load_run(report.directory)).host_verdicts == report.host_verdicts


def test_the_leader_may_die_in_a_benchmark(check):
    report = check("dies", "", "", auto_locate=False)
    assert verdicts(report) == ["fail", "pass", "pass"] and ids(report.findings) == {"run.host-lost"}


def test_a_host_that_is_lost_in_the_search_is_probed_no_more(check):
    report = check("", "", "dies-in-a-probe", "", "")
    assert verdicts(report) == ["pass", "pass", "fail", "pass", "pass"]
    assert ids(report.findings) == {"run.host-lost"}
    assert all(reading.gb_s for reading in report.evidence.locate.readings)


def test_a_host_that_never_joins_is_not_waited_for(check):
    report = check("", "no-python", "", auto_locate=False)
    assert verdicts(report) == ["pass", "fail", "pass"] and ids(report.findings) == {"run.missing-hosts"}
    assert report.duration_s < 100


@pytest.mark.cluster
def test_an_error_that_follows_the_rank_is_held_against_no_host(check):
    report = check(*["rank-0-errs"] * 4, auto_locate=False)
    assert verdicts(report) == ["unknown"] * 4 and report.verdict == "fail"
    assert [f.hosts for f in report.findings if f.id == "rank.error"] == [()]


def test_a_fault_of_every_host_is_said_once(check):
    report = check(*["no-torch"] * 3)
    [finding] = [finding for finding in report.findings if finding.id == "run.no-torch"]
    assert (finding.subject, finding.hosts) == ("node[0-2]", ())
    assert finding.fix.startswith("Every host fails alike. Name a --python")
    assert verdicts(report) == ["unknown"] * 3
    assert report.host_verdicts["node0"].reason == finding.message.partition("\n")[0]


def test_the_last_host_left_has_no_tested_network(check):
    report = check("", "no-torch")
    assert verdicts(report) == ["unknown", "fail"] and report.safe_hosts == ()


def test_an_ignored_fault_sets_nobody_aside(check):
    report = check("", "slow", "", "", criteria=api.Criteria(ignore=("locate.slow",)))
    assert len(report.safe_hosts) == len(report.evidence.rank_hosts) == 4


def test_a_suite_whose_options_no_longer_fit_is_left_out(check):
    moe = replace(api.CheckOptions().moe, dp_size=2)
    report = check("", "", "", "no-torch", suites=("collectives", "moe"), moe=moe, auto_locate=False)
    assert ids(report.findings) == {"run.no-torch", "run.suite-left-out"} and len(report.safe_hosts) == 3
