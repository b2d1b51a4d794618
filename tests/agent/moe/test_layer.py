"""All ranks of a layer in one process, with the test playing the network."""

import itertools
import random

import pytest
import torch

from fabricheck.agent.moe.checking import check_combine, check_dispatch, run_experts
from fabricheck.agent.moe.kernels import TORCH, choose_kernels
from fabricheck.agent.moe.layer import Layer
from fabricheck.agent.moe.workload import Workload, gain
from fabricheck.model.measurements import WrongData
from fabricheck.model.moe import MoeCase

MODES = list(itertools.product(["exact", "padded"], ["per-rank", "per-expert"]))


@pytest.fixture(
    params=[
        "cpu-torch",
        pytest.param("cuda-torch", marks=pytest.mark.gpu),
        pytest.param("cuda-triton", marks=pytest.mark.gpu),
    ]
)
def build(request):
    device, name = request.param.split("-")
    kernels = TORCH if name == "torch" else choose_kernels(torch.device(device))
    assert kernels.name == name, kernels.fallback

    def layers(case):
        workload = Workload(case, torch.device(device))
        return [Layer(workload, rank, kernels.steps) for rank in range(case.ranks)]

    return layers


def dispatch(layers, spoil=lambda: None):
    for layer in layers:
        layer.pack()
    for layer in layers:
        layer.inbox.copy_(torch.cat([other.outbox.split(other.sent)[layer.rank] for other in layers]))
    spoil()
    for layer in layers:
        layer.unpack()
    return [found for layer in layers if (found := check_dispatch(layer))]


def combine(layers, spoil=lambda: None):
    for layer in layers:
        run_experts(layer)
        layer.reduce()
    for layer in layers:
        layer.returns.copy_(torch.cat([other.replies.split(other.received)[layer.rank] for other in layers]))
    spoil()
    for layer in layers:
        layer.combine()
    for layer in layers:
        for member in set(layer.case.group_of(layer.rank)) - {layer.rank}:
            layer.output_of(member).copy_(layers[member].output_of(member))
    return [found for layer in layers if (found := check_combine(layer))]


def assert_is_an_moe_layer(layers):
    """Against the textbook formula in float64, which knows nothing of ranks."""
    assert dispatch(layers) == []
    assert combine(layers) == []
    case, workload = layers[0].case, layers[0].workload
    for layer in layers:
        tokens = layer.numbers(range(case.tokens)) + layer.rank // case.dp_size * case.tokens
        factors = (gain(workload.experts(tokens)).double() * workload.weights(tokens)).sum(dim=1)
        expected = workload.decode(workload.encode(tokens)).double() * factors[:, None]
        assert expected.abs().min() > 0
        torch.testing.assert_close(layer.output[:, : case.hidden].double(), expected, rtol=2**-7, atol=0)


@pytest.mark.parametrize(("splits", "copies"), MODES)
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1, 1, 1, 1, "fp8", "uniform"),
        (3, 7, 5, 131, 37, 1, "fp8", "skewed"),
        (4, 600, 3, 4099, 1, 2, "bf16", "uniform"),  # empty experts, and ranks with nothing to send
        (2, 256, 8, 7168, 19, 1, "fp8", "skewed"),
        (2, 6, 3, 20, 2051, 1, "bf16", "uniform"),
    ],
    ids=["least", "odd", "empty", "wide", "many"],
)
def test_combined_tokens_match_the_reference(build, shape, splits, copies):
    assert_is_an_moe_layer(build(MoeCase(*shape, splits, copies)))


@pytest.mark.parametrize("build", ["cpu-torch"], indirect=True)
def test_random_shapes_match_the_reference(build):
    generator = random.Random(2)
    for _ in range(25):
        dp_size = generator.choice([1, 1, 2, 3])
        ranks = dp_size * generator.randint(1, 3)
        experts = generator.randint(ranks, 40)
        sizes = (generator.randint(1, min(experts, 9)), generator.randint(3, 300), generator.randint(1, 20))
        kinds = (generator.choice(["fp8", "bf16"]), generator.choice(["uniform", "skewed"]))
        assert_is_an_moe_layer(
            build(MoeCase(ranks, experts, *sizes, dp_size, *kinds, *generator.choice(MODES)))
        )


@pytest.mark.parametrize(("splits", "copies"), MODES)
@pytest.mark.parametrize("word", [0, 35, 36, 40, 41], ids=["value", "gap", "scale", "number", "expert"])
def test_one_flipped_bit_in_a_dispatched_row_is_traced_to_its_sender(build, word, splits, copies):
    layers = build(MoeCase(3, 7, 5, 131, 37, 1, "fp8", "skewed", splits, copies))

    def spoil():
        layers[2].inbox[layers[2].received[0], word] ^= 1

    [found] = dispatch(layers, spoil)
    assert (found.rank, found.senders, found.at_fault) == (2, (1,), False)


@pytest.mark.parametrize(("splits", "copies"), MODES)
def test_one_flipped_bit_in_a_returned_row_is_traced_to_its_sender(build, splits, copies):
    layers = build(MoeCase(3, 7, 5, 131, 37, 1, "fp8", "skewed", splits, copies))
    dispatch(layers)

    def spoil():
        layers[0].returns.view(torch.int16)[layers[0].sent[0], 130] ^= 1

    assert combine(layers, spoil) == [WrongData(0, 1, (1,))]


@pytest.mark.parametrize("build", ["cpu-torch"], indirect=True)
def test_sending_once_per_rank_moves_fewer_bytes_and_padding_more(build):
    def sent(*modes):
        return sum(build(MoeCase(4, 64, 6, 256, 32, 1, "fp8", "uniform", *modes))[0].dispatch_bytes_by_rank())

    assert sent("exact", "per-rank") < sent("exact", "per-expert") < sent("padded", "per-expert")
    assert sent("exact", "per-rank") < sent("padded", "per-rank")


def test_skewed_routing_loads_some_experts_far_more():
    def busiest(routing):
        workload = Workload(MoeCase(2, 64, 6, 8, 512, routing=routing), torch.device("cpu"))
        experts = workload.experts(torch.arange(1024))
        assert all(len(set(row)) == 6 for row in experts.tolist())
        return experts.flatten().bincount().max()

    assert busiest("skewed") > 4 * busiest("uniform")
