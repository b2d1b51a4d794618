import pytest

from fabricheck.model.errors import InputError
from fabricheck.model.files import write_atomically
from fabricheck.model.findings import Finding, exit_status, verdict_of
from fabricheck.model.redaction import Redactor, looks_secret
from fabricheck.model.units import format_size, parse_duration, parse_size
from fabricheck.model.wording import listing, natural, printable


@pytest.mark.parametrize(
    ("levels", "verdict", "status", "strict_status"),
    [
        (["pass"], "pass", 0, 0),
        (["pass", "skip"], "pass", 0, 1),
        (["warn", "pass"], "warn", 0, 1),
        (["warn", "unknown"], "unknown", 3, 3),
        (["unknown", "fail", "warn"], "fail", 1, 1),
    ],
)
def test_the_verdict_is_the_worst_finding(levels, verdict, status, strict_status):
    findings = [Finding("x.y", level, "s", "m") for level in levels]
    assert verdict_of(findings) == verdict
    assert (exit_status(findings), exit_status(findings, strict=True)) == (status, strict_status)


def test_sizes_and_durations():
    assert [parse_size(text) for text in ("8", "64k", "1 MiB", "1.5G")] == [8, 2**16, 2**20, 3 * 2**29]
    assert [format_size(size) for size in (8, 1536, 2**30)] == ["8 B", "1.5 KiB", "1 GiB"]
    assert [parse_duration(text) for text in ("90", "10m", "1.5h")] == [90, 600, 5400]
    with pytest.raises(ValueError, match="not a size"):
        parse_size("-1")


def test_wording():
    assert sorted(["gpu10", "gpu2", "cpu3"], key=natural) == ["cpu3", "gpu2", "gpu10"]
    assert listing(range(5), 2) == "0, 1 and 3 more"
    assert printable("é\x1b[2J\n") == "é\\x1b[2J\\n"


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_PASSWORD", "WANDB_API_KEY"]
)
def test_secrets_are_hidden_wherever_they_stand(name):
    redactor = Redactor({name: "s3cr3t-value"})
    assert (
        redactor.text("got s3cr3t-value at http://me:pw@host/") == "got [redacted] at http://[redacted]@host/"
    )
    assert redactor.json([{name: "x"}, {"name": name, "value": "x"}, f"{name}=x"]) == [
        {name: "[redacted]"},
        {"name": name, "value": "[redacted]"},
        f"{name}=[redacted]",
    ]


@pytest.mark.parametrize("name", ["NCCL_IB_PKEY", "TOKENIZERS_PARALLELISM", "NCCL_IB_HCA"])
def test_ordinary_names_are_not_secrets(name):
    assert not looks_secret(name)


def test_an_atomic_write_keeps_mode_and_link_and_leaves_no_draft(tmp_path):
    (tmp_path / "file").write_text("old")
    (tmp_path / "file").chmod(0o640)
    (tmp_path / "link").symlink_to("file")
    write_atomically(tmp_path / "link", "new")
    assert (tmp_path / "file").read_text() == "new"
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o640
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "link"]
    with pytest.raises(InputError, match="cannot write"):
        write_atomically(tmp_path / "missing/file", "x")
