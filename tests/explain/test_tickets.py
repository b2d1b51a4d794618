"""A job's files as colleagues send them: packed, mixed, renamed or in part."""

import io
import json
import shutil
import tarfile
import tempfile
import zipfile

import pytest

from fabricheck.explain import archives, inputs
from fabricheck.explain.run import explain
from tests.explain.flight.simulated import load
from tests.explain.flight.test_real_jobs import JOBS
from tests.logs import explained, job, problems, start, table, warn
from tests.support import ids

OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"


def packed(folder, form="gztar", name="slow"):
    return shutil.make_archive(str(folder / name), form, JOBS, name)


def tar_of(path, members):
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return path


@pytest.mark.parametrize("form", ["tar", "gztar", "xztar", "bztar", "zip"])
def test_an_archive_reads_like_its_folder(tmp_path, form):
    archive = packed(tmp_path, form)
    result = explain([archive])
    assert result.culprit_ranks == (1,) and result.findings[0].subject == "rank 1 on vm"
    assert f"{archive}/slow/trace_1: rank 1 came" in result.findings[0].message
    assert f"{archive}/slow/rank0.log" in result.files


def test_each_host_may_have_an_archive_within_the_archive(tmp_path):
    dumps = {f"trace_{rank}": (JOBS / "slow" / f"trace_{rank}").read_bytes() for rank in range(4)}
    hosts = {
        f"{name}.tar": tar_of(tmp_path / name, {name: data}).read_bytes() for name, data in dumps.items()
    }
    assert explain([tar_of(tmp_path / "all.tar", hosts)]).culprit_ranks == (1,)


def test_nothing_of_an_archive_is_left_behind(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    archive = tar_of(
        tmp_path / "a.tar", {"../../up.log": job().encode(), "/._up.log": OUT_OF_MEMORY.encode()}
    )
    assert explain([archive]).files == (f"{archive}/up.log",)
    assert set(tmp_path.rglob("*")) == {scratch, archive}


def test_what_comes_before_the_break_in_an_archive_is_explained(tmp_path):
    archive = tar_of(tmp_path / "a.tar", {"job.log": (OUT_OF_MEMORY + "step\n" * 30_000).encode()})
    archive.write_bytes(archive.read_bytes()[:100_000])
    assert ids(explain([archive]).findings) == {"job.out-of-memory", "log.unreadable"}
    (cut := tmp_path / "b.zip").write_bytes(b"PK\x03\x04")
    assert "b.zip" in explain([cut]).findings[0].subject and explain([cut]).verdict == "unknown"


def test_archives_have_limits(tmp_path, monkeypatch):
    archive = packed(tmp_path)
    (tmp_path / "job.log").write_text(job())
    monkeypatch.setattr(inputs, "_MOST_FOUND_PACKED_BYTES", 100)
    assert any(f.subject == "1 archive" and archive in f.message for f in explain([tmp_path]).findings)
    monkeypatch.setattr(archives, "MOST_UNPACKED_BYTES", 100)
    assert "it holds more than 100 B" in explain([archive]).findings[0].message


def test_standard_input_may_be_an_archive_or_an_answer_of_ras(fabricheck, tmp_path):
    with open(packed(tmp_path), "rb") as archive:
        assert "standard input/slow/trace_1: " in fabricheck("explain", stdin=archive.read()).stdout
    assert "hang.unresponsive" in fabricheck("explain", stdin=(JOBS / "frozen/ras.txt").read_text()).stdout


def test_notes_sources_and_checkpoints_are_not_logs(tmp_path):
    (tmp_path / "venv/site-packages").mkdir(parents=True)
    for name in (
        "README",
        "NOTES.md",
        "train.ipynb",
        "job.yaml",
        "diff.patch",
        "venv/site-packages/METADATA",
    ):
        (tmp_path / name).write_text(OUT_OF_MEMORY)
    with zipfile.ZipFile(tmp_path / "model.pt", "w", zipfile.ZIP_DEFLATED) as checkpoint:
        checkpoint.writestr("data.txt", OUT_OF_MEMORY)
    (tmp_path / "job.log").write_text(job())
    assert explain([tmp_path]).verdict == "pass"
    assert explain([tmp_path / "NOTES.md"]).verdict == "fail"


def test_the_folders_of_several_jobs_are_explained_apart(tmp_path):
    archive = packed(tmp_path, name="diverged")
    shutil.copytree(JOBS / "frozen", tmp_path / "frozen")
    (tmp_path / "alone").mkdir()
    (tmp_path / "alone/job.log").write_text("The client socket has timed out after 60s\n")
    together = {(f.id, f.subject, f.message) for f in problems(explain([tmp_path]))}
    apart = {
        (f.id, f.subject if f.subject.startswith(folder) else f"{folder}: {f.subject}", f.message)
        for folder in (archive, str(tmp_path / "frozen"), str(tmp_path / "alone"))
        for f in problems(explain([folder]))
    }
    assert together == apart


def test_the_folders_of_one_jobs_hosts_stay_together(tmp_path):
    for rank in range(4):
        (host := tmp_path / f"host{rank}").mkdir()
        shutil.copy(JOBS / "slow" / f"trace_{rank}", host)
        (host / "job.log").write_text(start(0, 1, host=f"gpu{rank}", job=f"0x{rank}"))  # a group of its own
    result = explain([tmp_path])
    assert result.culprit_ranks == (1,) and result.findings[0].subject.startswith("rank 1")


@pytest.mark.parametrize(
    ("name", "culprits"),
    [
        (lambda rank: f"fr-{rank}-20260301.pickle", (1,)),
        (lambda rank: f"trace_{rank}_job4711", (1,)),
        (lambda rank: f"trace_{rank}.node{rank // 2}", (1,)),
        (lambda rank: f"node{rank // 2}_gpu{rank % 2}", ()),
    ],
)
def test_the_rank_is_the_number_that_tells_dumps_apart(tmp_path, name, culprits):
    for rank in range(4):
        shutil.copy(JOBS / "slow" / f"trace_{rank}", tmp_path / name(rank))
    result = explain([tmp_path])
    assert result.culprit_ranks == culprits
    assert ids(result.findings) == {"slow.straggler" if culprits else "dump.unreadable"}


@pytest.mark.parametrize("name", ["frozen", "diverged"])
def test_one_ranks_log_says_that_the_fault_is_with_another(name):
    message = explain([JOBS / name / "rank0.log"]).findings[0].message
    assert "probably not its own" in message and "Only 1 of 4 ranks" in message
    assert not any("not its own" in finding.message for finding in explain([JOBS / name]).findings)


def test_a_dump_from_a_ticket_is_not_taken_for_missing(tmp_path):
    (pasted := tmp_path / "rank0.json").write_text(
        f"```json\n{json.dumps(load(JOBS / 'frozen/trace_0'))}\n```\n"
    )
    assert explain([pasted, JOBS / "frozen/trace_1", JOBS / "frozen/trace_2"]).culprit_ranks == (3,)


@pytest.mark.parametrize("word", ["Float", "nccl:all_reduce", "completed", "scheduled"])
def test_a_word_in_another_case_makes_no_mismatch(tmp_path, word):
    text = json.dumps(load(JOBS / "frozen/trace_0"))
    assert f'"{word}"' in text

    def findings(dump):
        (tmp_path / "rank0.json").write_text(dump)
        return explain([tmp_path / "rank0.json", JOBS / "frozen/trace_1", JOBS / "frozen/trace_2"]).findings

    assert findings(text.replace(f'"{word}"', f'"{word.upper()}. "')) == findings(text)


def test_an_answer_of_ras_may_have_its_keys_in_another_order(tmp_path):
    text = (JOBS / "frozen/ras.json").read_text().replace('"nvml_dev": 0\n', '"nvml_dev": 0,\n')
    answer = json.loads(text[text.index("{") :])
    assert explained(tmp_path, json.dumps(dict(reversed(answer.items())))).culprit_ranks == (3,)


def test_an_error_of_its_own_gets_no_such_caution(tmp_path):
    text = start(0) + warn("gpu0", "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory")
    assert "not its own" not in explained(tmp_path, text).findings[0].message


def test_a_time_out_is_not_called_the_first_error_of_the_rank_that_caused_it():
    cause, echo = explain([JOBS / "frozen"]).findings[:2]
    assert echo.message.startswith("as a result, PyTorch's watchdog")
    assert "only left out" not in cause.fix  # RAS shows that it is frozen


def test_a_good_start_points_to_dumps_and_is_not_shown_beside_a_culprit():
    assert "flight-recorder dumps" in explain(sorted((JOBS / "slow").glob("*.log"))).findings[-1].message
    assert "nccl.started" not in {finding.id for finding in explain([JOBS / "slow"]).findings}


def test_a_test_without_a_name_is_not_called_unknown(tmp_path):
    header = table(layout="plain").partition("\n    1048576")[0]
    assert explained(tmp_path, header).findings[0].subject.startswith("the test at ")


def test_a_saved_run_without_logs_points_to_report(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "plan.json").write_text("{}")
    assert "fabricheck report" in explain([tmp_path]).findings[0].fix
