import json
import re
from dataclasses import replace

import pytest

from tests import runs
from tests.report.test_html import MARKUP, failing_run
from tests.support import doc_commands

SAMPLE = re.compile(r'(fabricheck_[a-z_]+(?:\{(?:[a-z_]+="(?:[^"\\\n]|\\["\\n])*",?)+\})?) (-?[\d.e+-]+)')


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return runs.saved(failing_run(), tmp_path_factory.mktemp("runs") / "monday")


def samples(text):
    found = [SAMPLE.fullmatch(line).groups() for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(found)) == len(found)
    return {series: float(value) for series, value in found}


def test_a_report_that_was_pasted_with_its_prompts(fabricheck, run, tmp_path):
    (pasted := tmp_path / "pasted.json").write_text(
        f"$ cat report.json\n{(run / 'report.json').read_text()}$ "
    )
    assert (
        fabricheck("report", pasted, "--format=tap").stdout
        == fabricheck("report", run, "--format=tap").stdout
    )


def test_a_saved_run_is_drawn_again_with_its_verdict(fabricheck, run):
    result = fabricheck("report", run, "--format", "html")
    assert (result.exit_code, result.stdout) == (1, (run / "report.html").read_text())
    assert fabricheck("report", run).stdout.splitlines()[-1].startswith("FAIL")
    assert json.loads(fabricheck("report", run, "--format", "json").stdout)["verdict"] == "fail"


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.html", "<!DOCTYPE"), ("a.md", "# FAIL"), ("a.prom", "# HELP"), ("a.xml", "<?xml"), ("a.tap", "TAP")],
)
def test_the_suffix_chooses_the_format(fabricheck, run, tmp_path, name, start):
    fabricheck("report", run, "-o", tmp_path / name)
    assert (tmp_path / name).read_text().startswith(start)


def test_a_lost_page_is_written_again(fabricheck, tmp_path):
    folder = runs.saved(runs.report(), tmp_path / "run")
    (folder / "report.html").unlink()
    assert fabricheck("report", folder).exit_code == 0
    assert "PASS" in (folder / "report.html").read_text()


def test_the_metrics(fabricheck, run):
    found = samples(fabricheck("report", run, "--format", "prometheus").stdout)
    assert (found['fabricheck_verdict{verdict="fail"}'], found['fabricheck_verdict{verdict="pass"}']) == (
        1,
        0,
    )
    assert found['fabricheck_bus_bandwidth_bytes_per_second{op="all-reduce"}'] == pytest.approx(
        150e9, rel=0.01
    )
    assert found['fabricheck_culprit{kind="adapter",name="gpu0016/mlx5_3"}'] == 1
    assert found["fabricheck_start_time_seconds"] == 1772359200


def test_the_ticket_leads_with_the_fault_and_its_fix(fabricheck, run):
    ticket = fabricheck("report", run, "--format", "markdown").stdout
    assert ticket.startswith("# FAIL: At fault: adapter gpu0016/mlx5_3")
    assert ticket.index("Fix: ") < ticket.index("| all-reduce | 150 |") < ticket.index("28.36 on mlx5_3")


def test_a_hostile_host_name_stays_text(fabricheck, tmp_path):
    name = MARKUP + "|\n# [a](b) \\"
    folder = runs.saved(runs.judged(runs.with_culprit(runs.evidence([name, "b"]), name)), tmp_path / "run")
    assert samples(fabricheck("report", folder, "--format", "prometheus").stdout)
    ticket = fabricheck("report", folder, "--format", "markdown").stdout
    assert "<img" not in re.sub(r"`[^`]*`", "", ticket) and "\n# [a]" not in ticket and "\\[a\\]" in ticket


@pytest.mark.parametrize("command", ["report", "compare"])
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:500], "damaged"),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "newer fabricheck"),
        (
            lambda text: text.replace('"time_us": ', '"time_us": "x", "was": ', 1),
            "time_us should be a number",
        ),
        (lambda text: "[]", "not a fabricheck report"),
    ],
)
def test_a_damaged_or_newer_run_gives_a_clear_message(fabricheck, run, tmp_path, command, damage, words):
    (tmp_path / "report.json").write_text(damage((run / "report.json").read_text()))
    result = fabricheck(command, *[tmp_path] * (2 if command == "compare" else 1))
    assert result.exit_code == 2 and words in result.stderr


def test_the_commands_of_the_guide(fabricheck, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day, name in enumerate(("monday", "tuesday", "friday"), 1):
        runs.saved(replace(runs.report(), started=f"2026-03-0{day}T10:00:00+00:00"), tmp_path / "runs" / name)
    commands = [
        words for words in doc_commands("reports.md") if words[0] != "topology" and "--on" not in words
    ]
    assert commands
    for command in commands:
        assert fabricheck(*command).exit_code == 0, command


def test_html_under_another_name_is_said_to_be_html(fabricheck, run, tmp_path):
    said = fabricheck("report", run, "-o", tmp_path / "a.pdf").stderr
    assert (tmp_path / "a.pdf").read_text().startswith("<!DOCTYPE")
    assert "a.pdf will hold HTML" in said and "For a PDF" in said
    assert "HTML" not in fabricheck("report", run, "-o", tmp_path / "a.HTM").stderr


def test_out_points_to_o_only_if_it_is_typed(fabricheck, run, tmp_path):
    (page := tmp_path / "a.html").write_text("kept")
    result = fabricheck("report", run, "--out", page)
    assert (result.exit_code, page.read_text(), "give -o" in result.stderr) == (1, "kept", True)
    assert not fabricheck("report", run, env={"FABRICHECK_OUT": str(tmp_path)}).stderr
    assert "-o writes" in fabricheck("report", "nightly", "--on=kubernetes", "--out", page).stderr
