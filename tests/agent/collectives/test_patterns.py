import random

import pytest
import torch

from fabricheck.agent.collectives.operations import OPERATIONS, Setup
from fabricheck.agent.collectives.patterns import Pattern, Patterns

CPU = torch.device("cpu")


@pytest.mark.parametrize(("blocks", "width"), [(1, 1), (3, 4), (2, 2**18 + 12), (700, 1000)])
def test_the_smallest_change_to_one_element_is_found_in_its_block(blocks, width):
    patterns, pattern = Patterns(blocks, CPU), Pattern(range(blocks))
    buffer, generator = torch.empty(blocks * width), random.Random(3)
    for index in [0, len(buffer) - 1, generator.randrange(len(buffer))]:
        patterns.fill(buffer, pattern)
        assert not any(patterns.count_wrong(buffer, pattern))
        buffer.view(torch.int32)[index] ^= 1
        assert patterns.count_wrong(buffer, pattern) == [int(b == index // width) for b in range(blocks)]


def test_a_block_is_the_same_alone_and_among_others():
    patterns, together, alone = Patterns(3, CPU), torch.empty(3, 600_000), torch.empty(600_000)
    patterns.fill(together.view(-1), Pattern([5, 6, 7]))
    patterns.fill(alone, Pattern([6]))
    assert torch.equal(together[1], alone)


@pytest.mark.parametrize("shift", [1, 1024, 2**18])
def test_data_in_the_wrong_place_is_wrong(shift):
    patterns, buffer = Patterns(2, CPU), torch.empty(2**19)
    patterns.fill(buffer, Pattern([1]))
    assert patterns.count_wrong(buffer.roll(shift), Pattern([1]))[0] > 0.99 * len(buffer)


@pytest.mark.parametrize("ranks", [2, 7, 4096, 131_072])
def test_the_largest_sums_are_exact_in_float32(ranks):
    span = Patterns(ranks, CPU).span
    assert ranks * 3 * span < 2**24


def test_a_sum_over_thousands_of_ranks_is_exact_and_misses_none():
    ranks = 2048
    patterns, total, buffer = Patterns(ranks, CPU), torch.zeros(64), torch.empty(64)
    for rank in random.Random(4).sample(range(ranks), ranks):
        operation = OPERATIONS["all-reduce"](Setup(rank, ranks, buffer, buffer, patterns.span, salt=9))
        assert patterns.count_wrong(total, operation.expected) == [64]
        patterns.fill(buffer, operation.sent)
        total += buffer
    assert patterns.count_wrong(total, operation.expected) == [0]
