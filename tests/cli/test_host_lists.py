"""What a script and a person get to see of each host."""

import errno
import json
from dataclasses import replace

import pytest

from fabricheck.model.criteria import Criteria
from fabricheck.model.plan import Plan
from fabricheck.report.terminal import plan_text
from tests import runs


@pytest.fixture
def saved(tmp_path):
    """Of five hosts, one has a slow adapter and one is drained."""
    found = runs.with_culprit(runs.evidence(4), "gpu0002")
    located = replace(found.locate, safe_hosts=("gpu0000", "gpu0001", "gpu0003"))
    plan = replace(found.plan, unavailable={"gpu0009": "drained: new fan"}, cluster="<east>")
    found = replace(found, plan=plan, locate=located, command_line="fabricheck check --nodes all")
    return runs.saved(runs.judged(found), tmp_path / "run")


@pytest.mark.parametrize(("need", "status"), [((), 1), (("--need=3",), 0), (("--need=4",), 1)])
@pytest.mark.parametrize("command", [("check", "--from-run"), ("report",)])
def test_need_decides_the_exit_status_and_the_lists_are_written(
    fabricheck, saved, tmp_path, command, need, status
):
    files = ["--safe-hosts", tmp_path / "safe", "--bad-hosts", tmp_path / "bad"]
    result = fabricheck(*command, saved, *need, *files, "--format=json")
    assert result.exit_code == status
    assert (tmp_path / "safe").read_text().split() == json.loads(result.stdout)["safe_hosts"]
    assert (tmp_path / "safe").read_text() == "gpu0000\ngpu0001\ngpu0003\n"
    assert (tmp_path / "bad").read_text() == "gpu0002\ngpu0009\n"


def test_a_look_at_an_old_run_leaves_the_configured_list_alone(fabricheck, saved, tmp_path):
    (config := tmp_path / "site.toml").write_text(f'safe-hosts = "{tmp_path / "safe"}"\nneed = 1\n')
    assert fabricheck("report", saved, "--config", config).exit_code == 1
    assert not (tmp_path / "safe").exists()
    assert "take one run" in fabricheck("report", saved.parent, "--need=1").stderr


def test_on_a_full_disk_the_verdict_is_told_and_no_old_list_stays(fabricheck, saved, tmp_path, monkeypatch):
    def no_room(target, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    safe, bad = tmp_path / "safe", tmp_path / "bad"
    safe.write_text("gpu0002\n")
    bad.write_text("gpu0001\n")
    monkeypatch.setattr("fabricheck.model.files._replace", no_room)
    result = fabricheck("check", "--from-run", saved, "--need=3", "--safe-hosts", safe, "--bad-hosts", bad)
    assert (result.exit_code, safe.read_text(), bad.read_text()) == (2, "", "")
    assert "Safe to use (3 of 5 hosts)" in result.stdout and "the verdict was fail" in result.stderr


def test_the_terminal_ends_with_the_culprit_and_the_safe_count(fabricheck, saved):
    *_, failed, unproved, safe, _, verdict = fabricheck("report", saved).stdout.splitlines()
    assert failed.startswith("Failed: gpu0002/mlx5_3: this adapter is slow")
    assert unproved == "Not tested: gpu0009: drained: new fan"
    assert safe == "Safe to use (3 of 5 hosts): gpu[0000-0001,0003]"
    assert verdict.startswith("FAIL: 3 of 5 hosts are safe; at fault: adapter gpu0002/mlx5_3.")


def test_passes_are_shown_on_request_and_above_the_problems(fabricheck, saved):
    assert "PASS" not in fabricheck("report", saved).stdout
    whole = fabricheck("report", saved, "--verbose").stdout
    assert whole.rindex("PASS ") < whole.index("FAIL ")


def test_every_format_has_the_same_lists(fabricheck, saved):
    html, markdown, metrics = (
        fabricheck("report", saved, "--format", form).stdout for form in ("html", "markdown", "prometheus")
    )
    for page in (html, markdown.replace("\\", "")):
        for words in ("3 of 5 hosts are safe", "gpu[0000-0001,0003]", "new fan", "&lt;east", "--nodes all"):
            assert words in page
    assert html.count('<th class="bad">') == 1
    assert 'fabricheck_host_safe{host="gpu0002"} 0' in metrics and "fabricheck_safe_hosts 3" in metrics
    assert 'fabricheck_host_verdict{host="gpu0009",verdict="unknown"} 1' in metrics


def test_a_fix_does_not_advise_the_probes_that_have_run():
    slow = runs.evidence(4, busbw=100, criteria=Criteria(min_busbw=300))
    assert any("fabricheck locate" in finding.fix for finding in runs.judged(slow).findings)
    probed = runs.judged(runs.with_culprit(slow, "gpu0002"))
    assert not any("fabricheck locate" in finding.fix for finding in probed.findings)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--safe-hosts=/nowhere/safe"], "cannot write"),
        (["--safe-hosts=x", "--bad-hosts=./x"], "the same file"),
        (["--need=2"], "the run's 1 host; raise --nodes, here or in the batch script"),
        (["--nodes=all"], "--nodes all needs a cluster"),
        (["--nodes=idle", "--quick"], "--nodes idle needs a cluster"),
        (["--drain"], "needs --on slurm"),
        (["--on=slurm", "--put-back"], "needs --nodes"),
        (["--on=slurm", "--put-back", "--nodes=all", "--from-run=old"], "needs a new test"),
        (["--on=slurm", "--undo", "--put-back"], "--undo cannot go with --put-back"),
        (["--suite=node,locate"], "use `fabricheck locate`"),
        (["--on=slurm", "--nodes=@/dev/null"], "names no host"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(fabricheck, arguments, complaint):
    result = fabricheck("check", *arguments)
    assert result.exit_code == 2 and complaint in result.stderr


@pytest.mark.parametrize(
    ("argument", "status", "left"), [("--cpu", 3, ""), ("--nodes=@/dev/null", 2, "n1\n")]
)
def test_no_earlier_list_outlives_a_run(fabricheck, tmp_path, monkeypatch, argument, status, left):
    monkeypatch.setenv("PATH", str(tmp_path))
    (safe := tmp_path / "safe").write_text("n1\n")
    result = fabricheck("check", "--on=slurm", "--nodes=all", argument, "--safe-hosts", safe)
    assert (result.exit_code, safe.read_text()) == (status, left)


def test_bad_hosts_are_listed_in_order_and_long_reasons_end_on_a_word(fabricheck, tmp_path):
    found = runs.evidence(2)
    plan = replace(found.plan, unavailable={"n10": "busy", "n9": "waiting " * 30})
    saved = runs.saved(runs.judged(replace(found, plan=plan)), tmp_path / "run")
    printed = fabricheck("check", "--from-run", saved, "--bad-hosts", tmp_path / "bad").stdout
    assert (tmp_path / "bad").read_text() == "n9\nn10\n" and " waiting ...\n" in printed


def test_the_first_line_names_the_hosts_that_are_left_out():
    plan = Plan("id", "slurm", 3, 60, hosts=("n1", "n2", "n3"), unavailable={"n4": "down"})
    assert plan_text(plan, whole=False) == "Run id on slurm, with 3 nodes: n[1-3] (not available: n4)"


def test_the_short_help_has_what_a_first_run_on_slurm_needs(fabricheck):
    assert {"--python", "--cpu", "--put-back"} <= set(fabricheck("check", "-h").stdout.split())
