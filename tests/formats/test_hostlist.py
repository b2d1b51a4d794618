import random

import pytest

from fabricheck.formats.hostlist import compress, expand
from fabricheck.model.errors import InputError

LISTS = ["gpu[1-3]", "gpu[08-11,15],login1", "r[1-2]n[01-02]", "n[9-11],n[009-010]", "a,a,b1", "n[098-102]"]


def random_hosts(rng):
    return [
        rng.choice(["gpu", "r1n", "a-b-", "x"])
        + rng.choice(["", *[f"{rng.randrange(7, 13):0{rng.randint(1, 3)}}"] * 9])
        for _ in range(rng.randint(1, 30))
    ]


def test_expands_ranges_padding_and_several_brackets():
    assert expand("r[1-2]n[09-10]x, a\nb") == ["r1n09x", "r1n10x", "r2n09x", "r2n10x", "a", "b"]


def test_compresses_a_set_or_a_sequence():
    hosts = ["gpu10", "gpu09", "login", "gpu12", "gpu11", "gpu01"]
    assert compress(hosts) == "gpu[01,09-12],login"
    assert compress(hosts, keep_order=True) == "gpu[10,09],login,gpu[12,11,01]"


def test_compressing_loses_nothing():
    for seed in range(300):
        hosts = random_hosts(random.Random(seed))
        assert expand(compress(hosts, keep_order=True)) == hosts
        assert sorted(expand(compress(hosts))) == sorted(set(hosts))


@pytest.mark.parametrize(
    "text", ["a[1-", "a]", "a[3-1]", "a[]", "a[x]", "a[0-99999999999]", "[0-999]" * 3, "a" * 300]
)
def test_refuses_what_is_malformed_or_huge(text):
    with pytest.raises(InputError, match="host"):
        expand(text)


@pytest.mark.cluster
def test_agrees_with_scontrol(slurm):
    ours = [compress(random_hosts(random.Random(seed)), keep_order=bool(seed % 2)) for seed in range(20)]
    for text in [*LISTS, ",".join(ours)]:
        assert slurm.run("scontrol", "show", "hostnames", text).stdout.split() == expand(text)
