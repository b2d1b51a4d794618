"""A full disk, a closed pipe or a second run never costs a verdict."""

import errno
import json
import os
import subprocess
import sys
from datetime import datetime

import pytest

from fabricheck.model import files
from fabricheck.model.errors import InputError
from fabricheck.report.directory import RunDirectory, load_run
from fabricheck.schedulers.task_log import TaskLog
from tests import runs
from tests.support import local_session

FABRICHECK = (sys.executable, "-m", "fabricheck")


def create(folder):
    return RunDirectory.create(folder, datetime.now(), os.urandom(4).hex())


def test_a_second_run_is_refused_while_the_first_goes_on(tmp_path, fabricheck):
    first = create(tmp_path)
    first.save_plan(runs.evidence().plan)
    refused = fabricheck("check", "--quick", "--cpu", "--out", tmp_path)
    assert refused.exit_code == 2 and "another run is writing to" in refused.stderr
    assert (tmp_path / "plan.json").exists() and not (tmp_path / "earlier").exists()
    first.release()
    create(tmp_path).release()
    assert {path.name for path in tmp_path.iterdir()} == {"earlier", "logs"}


@pytest.fixture
def full_disk(tmp_path, monkeypatch):
    """The run directory holds no more than its logs do now."""

    def fill(**logs):
        directory = create(tmp_path)
        (directory.logs / "step").mkdir()
        for name, size in logs.items():
            (directory.logs / f"step/{name}.log").write_bytes(os.urandom(size))

        def replace_if_it_fits(target, data):
            used = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
            if used + len(data) > sum(logs.values()):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            write(target, data)

        write = files._replace
        monkeypatch.setattr(files, "_replace", replace_if_it_fits)
        return directory

    return fill


def test_logs_give_way_to_the_report(tmp_path, full_disk):
    report = runs.report()
    size = len(json.dumps(report.to_json(), indent=1))
    saved = full_disk(large=size + 10_000, small=100).save(report)
    assert load_run(tmp_path).verdict == saved.verdict and (tmp_path / "logs/step/small.log").exists()
    assert saved.not_saved[0] == "1 log (removed to make room for report.json)"
    assert "report.html (No space left on device)" in saved.not_saved


def test_logs_that_are_not_the_runs_own_never_give_way(tmp_path, full_disk):
    theirs = [tmp_path / "logs/training.log", tmp_path / "logs/job7/rank0.log"]
    for log in theirs:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(os.urandom(10**6))
    assert full_disk().save(runs.report()).directory is None
    assert all(log.exists() for log in theirs)


def test_a_log_holds_nothing_of_an_earlier_run(tmp_path):
    (tmp_path / "node.log").write_text("Using network IB\n")
    log = TaskLog(str(tmp_path / "node.log"))
    log.append("Using network Socket\n")
    assert log.read() == "Using network Socket\n"


def test_a_run_goes_on_where_the_supervisors_log_cannot_be_made(tmp_path):
    (tmp_path / "logs/supervisor.log").mkdir(parents=True)
    with local_session(tmp_path, hosts=1) as session:
        assert session.hosts


def test_a_log_that_the_disk_refuses_can_still_be_read():
    log = TaskLog("/dev/full")
    log.append("Using network IB\n")
    assert (log.read(), log.is_saved) == ("Using network IB\n", False)


def test_a_run_that_can_save_nothing_prints_its_verdict_though_nobody_reads_its_progress(tmp_path):
    # The agent zip must still be written, so the limit comes when the supervisors start.
    script = (
        "import resource, sys; from fabricheck.schedulers.local import LocalRunner as R; start = R.start\n"
        "def limited(*a): c = start(*a); resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10)); return c\n"
        "R.start = limited; from fabricheck.cli.main import main; main()"
    )
    closed, progress = os.pipe()
    os.close(closed)
    command = [sys.executable, "-c", script, "check"]
    command += ["--quick", "--cpu", "--format=json", "--out", tmp_path]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=progress, timeout=120)
    os.close(progress)
    report = json.loads(done.stdout)
    assert (done.returncode, report["directory"], report["tested"]) == (0, None, ["node"])
    assert (
        "report.json (File too large)" in report["not_saved"] and "logs (cut short" in report["not_saved"][0]
    )
    with pytest.raises(InputError, match="has no report"):
        load_run(tmp_path)


@pytest.mark.parametrize(("busbw", "status", "form"), [(380, 0, "text"), (100, 1, "json")])
def test_a_closed_pipe_leaves_the_exit_status_alone(tmp_path, busbw, status, form):
    folder = runs.saved(runs.report(busbw=busbw), tmp_path / "run")
    closed, output = os.pipe()
    os.close(closed)
    command = [*FABRICHECK, "report", folder, *(["--format=json"] if form == "json" else [])]
    done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, timeout=120)
    os.close(output)
    assert (done.returncode, done.stderr) == (status, b"")
