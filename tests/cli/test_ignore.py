"""`--ignore ID` on every command that judges."""

import json
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import fabricheck as api
from fabricheck.agent.bundle import detect_zip
from fabricheck.cli.main import COMMANDS, load_command
from tests import logs, runs
from tests.fabric.fabrics import fat_tree
from tests.node.trees import infiniband_node
from tests.workloads.samples import dump, workload


@pytest.fixture
def troubled(tmp_path):
    """For each command, arguments on which it has something to say."""

    def written(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    fabric = written("fabric.txt", fat_tree(hosts=8, rails=2, per_leaf=2, pod=2).text())
    pairs = "src,dst,gb_s\nn1,n2,12\nn1,n3,6\nn1,n4,12\nn2,n3,6\nn2,n4,12\nn3,n4,6\n"
    slow = runs.saved(runs.report(busbw=100), tmp_path / "slow")
    failure = logs.job() + logs.warn("gpu1", "NET/IB: Got completion from peer 10.0.0.0<1> with status=12")
    return {
        "check": ["--cpu", "--suite=environment", "--require=gpu", "--out", tmp_path / "check"],
        "locate": ["--results", written("pairs.csv", pairs)],
        "explain": [written("failure.log", failure)],
        "detect": ["--root", infiniband_node(tmp_path / "node", rails=2).root, "--expect-hcas=8"],
        "topology": [written("part.txt", fat_tree(hosts=6, rails=2).text()), "--against", fabric],
        "place": [fabric, "--nodes=3", "--free=gpu[0001-0004],stranger"],
        "lint": [written("job.yaml", dump(workload()))],
        "report": [slow],
        "compare": [runs.saved(runs.report(), tmp_path / "before"), slow],
    }


@pytest.mark.parametrize(
    "name", ["check", "locate", "explain", "detect", "topology", "place", "lint", "report", "compare"]
)
def test_an_ignored_finding_stays_in_the_json_and_does_not_count(fabricheck, troubled, name):
    command = [name, *troubled[name], "--format=json", "--strict"]
    plain = fabricheck(*command)
    found = json.loads(plain.stdout)["findings"]
    troubles = sorted({finding["id"] for finding in found if finding["level"] != "pass"})
    assert plain.exit_code != 0 and not any(finding["ignored"] for finding in found)

    silenced = fabricheck(*command, "--ignore", ",".join(troubles))
    printed = json.loads(silenced.stdout)
    assert (silenced.exit_code, printed["verdict"]) == (0, "pass")
    assert sorted((f["id"], f["level"], f["ignored"]) for f in printed["findings"]) == sorted(
        (f["id"], f["level"], f["level"] != "pass") for f in found
    )


def test_other_findings_still_count(fabricheck, troubled):
    assert fabricheck("detect", *troubled["detect"], "--ignore=rdma.slow-port").exit_code == 1


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"inject", "agent", "demo"}))
def test_every_command_that_judges_has_the_option(name):
    assert any("--ignore" in option.opts for option in load_command(name).params)


def test_an_unknown_id_is_refused_with_a_suggestion(fabricheck, troubled):
    result = fabricheck("lint", *troubled["lint"], "--ignore=nccl.socket-falback")
    assert result.exit_code == 2 and "Did you mean 'nccl.socket-fallback'?" in result.stderr
    with pytest.raises(api.InputError, match=r"Did you mean 'odd\.firmware'"):
        api.check(api.CheckOptions(criteria=api.Criteria(ignore=("odd-firmware",))))


def test_the_configuration_file_can_ignore(fabricheck, troubled, tmp_path):
    (tmp_path / "site.toml").write_text('ignore = ["rdma.adapter-count", "odd.firmware"]')
    result = fabricheck("detect", *troubled["detect"], "--config", tmp_path / "site.toml")
    assert result.exit_code == 0 and "ignored fail: 2 compute ports" in result.stdout


def test_the_zip_ignores_too(troubled, tmp_path):
    (tmp_path / "detect.zip").write_bytes(detect_zip())
    command = [sys.executable, tmp_path / "detect.zip", "exec", *troubled["detect"]]
    statuses = [
        subprocess.run([*command, *extra, "--", "true"], capture_output=True).returncode
        for extra in ([], ["--ignore=rdma.adapter-count"], ["--ignore=rdma.adapter-cuont"])
    ]
    assert statuses == [1, 0, 2]


def test_no_format_shows_an_ignored_failure_as_one(fabricheck, troubled):
    def drawn(form):
        return fabricheck(
            "report", *troubled["report"], "--ignore=bandwidth.line-rate", "--format", form
        ).stdout

    assert "not ok" not in drawn("tap") and "# SKIP ignored fail" in drawn("tap")
    assert ElementTree.fromstring(drawn("junit")).get("failures") == "0"
    assert 'fabricheck_findings{level="fail"} 0' in drawn("prometheus")
    assert "What to do" not in drawn("markdown") + drawn("html")


def test_a_saved_run_keeps_what_it_ignored_until_it_is_judged_by_other_criteria(tmp_path):
    lenient = api.judge(runs.report(busbw=100), api.Criteria(ignore=("bandwidth.line-rate",)))
    saved = api.load_run(runs.saved(lenient, tmp_path / "run"))
    assert saved.verdict == api.judge(saved).verdict == "pass"
    assert api.judge(saved, api.Criteria()).verdict == "fail"


def test_ignoring_the_cause_does_not_pass_a_run_that_broke_off():
    stopped = runs.evidence(2)
    fault = api.Finding.fail("run.host-lost", subject="gpu0001", message="is gone", fix="Look.")
    stopped = replace(stopped, finished=(), faults=(fault,), criteria=api.Criteria(ignore=(fault.id,)))
    assert runs.judged(stopped).verdict == "unknown"


def test_ignoring_it_afterwards_does_not_either(fabricheck, tmp_path):
    fault = api.Finding.fail("run.host-lost", subject="gpu0001", message="is gone", fix="Look.")
    saved = runs.saved(runs.judged(replace(runs.evidence(2), finished=(), faults=(fault,))), tmp_path / "run")
    result = fabricheck("report", saved, "--ignore", fault.id)
    assert result.exit_code == 3 and "UNKNOWN (1 finding ignored)" in result.stdout


def test_a_log_with_nothing_but_an_ignored_error_proves_nothing(fabricheck, tmp_path):
    (tmp_path / "job.log").write_text(logs.warn("gpu1", "Bootstrap : no socket interface found"))
    assert fabricheck("explain", tmp_path / "job.log").exit_code == 1
    assert fabricheck("explain", tmp_path / "job.log", "--ignore=nccl.no-interface").exit_code == 3


def test_an_ignored_culprit_raises_no_alert(fabricheck, troubled, tmp_path):
    fabricheck("locate", *troubled["locate"], "--out", tmp_path / "run")
    drawn = ["report", tmp_path / "run", "--format=prometheus"]
    assert "fabricheck_culprit" in fabricheck(*drawn).stdout
    assert "fabricheck_culprit" not in fabricheck(*drawn, "--ignore=locate.slow").stdout
