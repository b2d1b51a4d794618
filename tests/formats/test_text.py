import gzip
import random

import pytest

from fabricheck.formats import text
from fabricheck.model.errors import InputError

CLEAN = "Switch\t36 é\nsecond line\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, encoding, line_end, pack):
    saved = "\x1b]0;title\x07\x1b[1;32m" + CLEAN.replace("\n", "\x1b[0m" + line_end).replace(" ", "\xa0")
    (tmp_path / "file").write_bytes(pack(saved.encode(encoding)))
    assert text.read_text(tmp_path / "file") == CLEAN


@pytest.mark.parametrize("seed", range(10))
def test_block_boundaries_change_nothing(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    lines = ["".join(rng.choices("aé€ ", k=rng.randrange(20))) for _ in range(200)]
    (tmp_path / "file").write_bytes("".join(f"\x1b[1m{line}\r\n" for line in lines).encode())
    monkeypatch.setattr(text, "_BLOCK", rng.randrange(64, 200))
    assert text.read_text(tmp_path / "file").split("\n") == [*lines, ""]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x" * 5000, "larger than the limit of 4 KiB"),
        (gzip.compress(b"x" * 10**7)[:4000], "larger than the limit"),
        (gzip.compress(b"some text")[:-6], "truncated gzip"),
        (None, "No such file"),
    ],
    ids=["large", "bomb", "truncated", "missing"],
)
def test_what_cannot_be_read_is_refused_with_the_cause(tmp_path, content, message):
    if content:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        text.read_text(tmp_path / "file", limit=4096)
