"""Real jobs of four ranks on NCCL 2.28.9 and PyTorch 2.11, each with one planted fault."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import pytest

from fabricheck.explain.run import explain
from tests.explain.flight.simulated import load

JOBS = Path(__file__).with_name("jobs")
ANSWERS = {
    "stuck": ("hang.never-came", (2,)),  # rank 2 sleeps before its sixth collective
    "cascade": ("hang.never-came", (3,)),  # the same, with two layers of groups
    "diverged": ("hang.no-dump", (1,)),  # rank 1 calls all-gather, and later exits
    "frozen": ("hang.no-dump", (3,)),  # rank 3 is stopped by a signal
    "slow": ("slow.straggler", (1,)),  # rank 1 comes 150 ms late
    "healthy": ("dump.in-step", ()),
}


def dumps_of(job):
    return sorted((JOBS / job).glob("trace_*"))


def rewritten(job, folder, edit):
    for path in dumps_of(job):
        dump = load(path)
        edit(int(path.name[-1]), dump)
        (folder / path.name).write_bytes(pickle.dumps(dump))
    return [folder]


def answer(paths):
    result = explain(paths)
    return result.findings[0].id, result.culprit_ranks


@pytest.mark.parametrize("job", ANSWERS)
def test_from_the_dumps_alone(job):
    assert answer(dumps_of(job)) == ANSWERS[job]


@pytest.mark.parametrize("job", [job for job in ANSWERS if job != "healthy"])
def test_from_everything(job, fabricheck):
    document = json.loads(fabricheck("explain", JOBS / job, "--format", "json").stdout)
    first, (rank,) = document["findings"][0], ANSWERS[job][1]
    assert (first["id"], first["subject"]) == (ANSWERS[job][0], f"rank {rank} on vm")
    assert document["culprit_ranks"] == [rank]
    assert {f["subject"] for f in document["findings"] if f["id"] == "torch.watchdog-timeout"} <= {
        first["subject"]
    }


def test_a_healthy_job_names_nobody():
    result = explain([JOBS / "healthy"])
    assert result.culprit_ranks == ()
    assert "dump.in-step" in [finding.id for finding in result.findings]
    assert explain(dumps_of("healthy")).verdict == "pass"


def test_the_users_line_is_given():
    assert "/job/train.py:26 in sync_gradients" in explain(dumps_of("stuck")).findings[0].message


@pytest.mark.parametrize("job", ["slow", "healthy"])
@pytest.mark.parametrize("offsets_ms", [{1: -150}, {2: 150}, {0: 90, 3: -60}, {0: 7e6, 1: -4000, 2: 300}])
def test_clock_offsets_change_nothing(job, offsets_ms, tmp_path):
    def shift(rank, dump):
        for entry in dump["entries"]:
            for key in ("time_created_ns", "time_discovered_completed_ns"):
                entry[key] += int(offsets_ms.get(rank, 0) * 1e6)

    assert answer(rewritten(job, tmp_path, shift)) == ANSWERS[job]


@pytest.mark.parametrize("job", ANSWERS)
def test_wrapped_dumps(job, tmp_path):
    def wrap(rank, dump):
        del dump["entries"][: -12 if job in ("slow", "healthy") else -2]

    assert answer(rewritten(job, tmp_path, wrap)) == ANSWERS[job]


@pytest.mark.parametrize("job", ANSWERS)
def test_the_fields_of_older_versions(job, tmp_path):
    def age(rank, dump):
        del dump["pg_status"]
        for entry in dump["entries"]:
            entry["seq_id"] = entry.pop("collective_seq_id")
            for key in ("p2p_seq_id", "is_p2p", "timeout_ms", "thread_id"):
                del entry[key]

    assert answer(rewritten(job, tmp_path, age)) == ANSWERS[job]


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("gpu07_nccl_trace_rank_{}", pickle.dumps),
        ("rank{}-gpu07.pkl.gz", lambda dump: gzip.compress(pickle.dumps(dump, 4))),
        ("job.4711.{}.json", lambda dump: json.dumps(dump).encode()),
        ("rank_{}/dump.json", lambda dump: json.dumps(dump, indent=1).replace("\n", "\r\n").encode("utf-16")),
        ("jq_{}.json", lambda dump: json.dumps(json.loads(json.dumps(dump), parse_int=float)).encode()),
        ("host{0}/trace_{0}", pickle.dumps),
    ],
)
def test_names_and_encodings(name, encode, tmp_path):
    for rank, source in enumerate(dumps_of("cascade")):
        path = tmp_path / name.format(rank)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(encode(load(source)))
    assert answer([tmp_path]) == ANSWERS["cascade"]


@pytest.mark.parametrize("job", ["stuck", "cascade"])
@pytest.mark.parametrize("rank", range(4))
@pytest.mark.parametrize("share", [None, 0, 0.5])
def test_any_one_dump_may_be_missing_or_cut_off(job, rank, share, tmp_path):
    for path in dumps_of(job):
        data = path.read_bytes()
        if path.name[-1] != str(rank):
            (tmp_path / path.name).write_bytes(data)
        elif share is not None:
            (tmp_path / path.name).write_bytes(data[: int(share * len(data))])
    assert explain([tmp_path]).culprit_ranks == ANSWERS[job][1]


def waiting_for_the_network(folder, edit):
    """All four ranks stand in one call, so whoever seems to lack a dump would be taken for dead."""
    for rank in range(4):
        text = json.dumps(load(JOBS / "stuck" / "trace_0"), indent=1)
        (folder / f"trace_{rank}").write_text(edit(text) if rank == 1 else text)
    return [folder]


@pytest.mark.parametrize(
    "capture",
    [
        "# from gpu07\n{}",
        "(base) ops@login:~$ cat trace_1\n{}\n(base) ops@login:~$ ",
        "[me@a ~]$ cat x\n{}[me@a ~]$",
    ],
)
def test_a_dump_between_prompts_is_read(capture, tmp_path):
    assert answer(waiting_for_the_network(tmp_path, capture.format)) == ("hang.all-entered", ())
    assert explain([tmp_path / "trace_1"]).findings[0].id != "log.unrecognised"


@pytest.mark.parametrize(
    ("edit", "culprits"),
    [
        (lambda text: text.replace('"', "'"), ()),
        (lambda text: text + text, ()),
        (lambda text: "scp: connection lost", ()),
        (lambda text: text[:2000], (1,)),
        (lambda text: "", (1,)),
    ],
)
def test_only_a_dump_that_breaks_off_can_point_at_its_rank(edit, culprits, tmp_path):
    result = explain(waiting_for_the_network(tmp_path, edit))
    assert (result.culprit_ranks, result.verdict) == (culprits, "fail" if culprits else "unknown")
    assert "dump.unreadable" in {finding.id for finding in result.findings}


def test_a_healthy_job_with_a_dump_missing_is_no_pass_and_names_nobody():
    result = explain(dumps_of("healthy")[:3])
    assert (result.verdict, result.findings[0].id, result.culprit_ranks) == ("unknown", "dump.incomplete", ())


def test_one_dump_of_four_blames_nobody():
    assert answer(dumps_of("stuck")[:1]) == ("hang.no-dump", ())


def test_jobs_in_different_folders_are_judged_apart(tmp_path):
    for job in ("healthy", "stuck"):
        shutil.copytree(JOBS / job, tmp_path / job, ignore=shutil.ignore_patterns("ra*"))
    assert [finding.id for finding in explain([tmp_path]).findings] == ["hang.never-came", "dump.in-step"]


@pytest.mark.parametrize("name", ["ras.txt", "ras.json"])
@pytest.mark.parametrize(
    ("job", "id"),
    [("stuck", "hang.never-came"), ("frozen", "hang.unresponsive"), ("diverged", "hang.unresponsive")],
)
def test_one_answer_of_ras(job, id, name):
    assert answer([JOBS / job / name]) == (id, ANSWERS[job][1])


@pytest.mark.parametrize("name", ["ras.txt", "ras.json"])
def test_ras_follows_waits_across_communicators(name):
    alone = explain([JOBS / "cascade" / name])
    assert (alone.verdict, alone.findings[0].subject) == ("unknown", "process 705 on 127.0.0.1")
    with_logs = explain([JOBS / "cascade" / name, *(JOBS / "cascade").glob("*.log")])
    assert (with_logs.findings[0].subject, with_logs.culprit_ranks) == ("rank 3 on vm", (3,))


def ras_with(counts, error=0):
    document = json.loads((JOBS / "stuck" / "ras.json").read_text().removeprefix("OK"))
    for rank, own in zip(document["communicators"][0]["ranks"], counts, strict=True):
        rank["collective_counts"].update(own if isinstance(own, dict) else {"AllReduce": own})
        rank["status"]["async_error"] = error
    return json.dumps(document, indent=2)


ODD = [6, {"AllReduce": 5, "AllGather": 1}, 6, 6]


@pytest.mark.parametrize(
    ("answers", "verdict", "id", "culprits"),
    [
        ([ras_with([6, 6, 5, 6])] * 2, "fail", "hang.never-came", (2,)),
        ([ras_with([6, 5, 5, 5])] * 2, "fail", "hang.never-came", (1, 2, 3)),
        ([ras_with(ODD)] * 2, "fail", "hang.other-call", (1,)),
        ([ras_with([6, 6, 5, 6]), ras_with([90, 90, 89, 90])], "pass", "hang.ras-level", ()),
        ([ras_with([6, 5, 5, 6])], "unknown", "hang.never-came", ()),
        ([ras_with([6, 6, 6, 6])], "unknown", "hang.ras-level", ()),
        ([ras_with([6, 6, 6, 6], error=6)], "fail", "hang.ras-error", ()),
        ([ras_with([6, 6, 5, 6])[:900]], "unknown", "dump.unreadable", ()),
        ([(JOBS / "stuck" / "ras.txt").read_text()[:500]], "unknown", "dump.unreadable", ()),
    ],
    ids=range(9),
)
def test_ras_counts_matter_only_if_they_stay(answers, verdict, id, culprits, tmp_path):
    (path := tmp_path / "ras.json").write_text("\n".join(answers))
    result = explain([path])
    assert (result.verdict, result.findings[0].id, result.culprit_ranks) == (verdict, id, culprits)


@pytest.mark.parametrize(("job", "culprits"), [("stuck", (2,)), ("frozen", (3,)), ("healthy", ())])
def test_logs_alone_name_the_rank_that_did_not_time_out(job, culprits):
    assert explain(sorted((JOBS / job).glob("*.log"))).culprit_ranks == culprits


def test_a_task_of_srun_is_not_taken_for_a_rank(tmp_path):
    (log := tmp_path / "slurm-1.out").write_text("srun: error: gpu9: task 2: Terminated\n")
    assert explain([log, *dumps_of("stuck")]).findings[0].subject == "rank 2"


@pytest.mark.parametrize(("ending", "encoding"), [("\r", "utf-8"), ("\r\n", "utf-16")])
@pytest.mark.parametrize("name", ["ras.txt", "ras.json"])
def test_answers_of_ras_as_people_save_them(name, ending, encoding, tmp_path):
    text = "$ ncclras\n" + (JOBS / "frozen" / name).read_text()
    (tmp_path / name).write_bytes(text.replace("\n", ending).encode(encoding))
    assert answer([tmp_path / name]) == ("hang.unresponsive", (3,))


@pytest.fixture
def healthy(tmp_path):
    for path in dumps_of("healthy"):
        shutil.copyfile(path, tmp_path / path.name)
    return tmp_path


def test_a_cut_dump_of_a_healthy_job_does_not_accuse_the_network(healthy):
    (healthy / "trace_1").write_bytes((healthy / "trace_1").read_bytes()[:7000])
    assert answer([healthy]) == ("dump.in-step", ())


def test_a_dump_of_another_attempt_does_not_pass(healthy):
    shutil.copyfile(JOBS / "stuck" / "trace_2", healthy / "trace_2")
    assert answer([healthy]) == ("hang.outdated-dumps", ())


def test_a_number_beyond_the_job_is_not_a_rank(healthy):
    shutil.copyfile(healthy / "trace_0", healthy / "trace_0_job481516")
    first, second = explain([healthy]).findings
    assert (first.id, first.fix, second.subject) == ("dump.unreadable", "Rename it.", "4 ranks")
