"""The MoE benchmark's local steps on one GPU, against the rate at which that GPU copies memory.

    python benchmarks/moe_kernels.py

Hidden size 7168, top-8 of 256 experts, one row for each expert. Each step is replayed from a CUDA graph and
timed with events; the figure is the median. A step's bytes are those it must read and write once.
"""

import statistics
from itertools import pairwise

import torch

from fabricheck.agent.collectives.timing import captured
from fabricheck.agent.moe.kernels import TORCH, choose_kernels
from fabricheck.agent.moe.layer import Layer
from fabricheck.agent.moe.workload import Workload
from fabricheck.model.moe import MoeCase

DEVICE = torch.device("cuda", 0)
CALLS = 10


def median_us(run, calls):
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(12)]
    for mark in marks:
        run()
        mark.record()
    torch.cuda.synchronize()
    return statistics.median(a.elapsed_time(b) for a, b in pairwise(marks)) * 1e3 / calls


def graphed_us(*steps):
    def call():
        for step in steps:
            step()

    call()
    with captured(call, CALLS) as replay:
        return median_us(replay, CALLS)


def copy_bytes_per_us():
    source = torch.rand(2**28, device=DEVICE)
    target = torch.empty_like(source)
    return 2 * source.nbytes / median_us(lambda: target.copy_(source), 1)


def report(kernels, tokens, dtype, rate):
    case = MoeCase(8, 256, 8, 7168, tokens, dtype=dtype, copies="per-expert")
    workload, steps = Workload(case, DEVICE), kernels.steps
    layer = Layer(workload, 0, steps)
    experts, labels = workload.experts(layer.tokens).int(), workload.labels(layer.tokens)
    counts = torch.zeros(case.ranks, dtype=torch.int32, device=DEVICE)
    layer.returns.normal_()

    def route():
        steps.route(experts, layer.slots, counts, range(case.experts))

    def pack():
        steps.pack(layer.rows, layer.slots, layer.outbox, labels)

    route_us, pack_us, combine_us = graphed_us(route), graphed_us(pack), graphed_us(layer.combine)
    pack_share = (layer.rows.nbytes + labels.nbytes + layer.outbox.nbytes) / pack_us / rate
    combine_share = layer.output.nbytes * (1 + case.top_k) / combine_us / rate
    print(
        f"{kernels.name:8}{tokens:7}{dtype:>6}{route_us:9.1f}{pack_us:9.1f}{pack_share:8.1%}"
        f"{combine_us:10.1f}{combine_share:8.1%}{graphed_us(route, pack, layer.combine):11.1f}"
    )


def report_whole_layer(kernels, copies):
    """Also the receiving side's routing, unpacking and summing, on one rank."""
    layer = Layer(Workload(MoeCase(1, 256, 8, 7168, 128, copies=copies), DEVICE), 0, kernels.steps)
    layer.pack()
    layer.inbox.copy_(layer.outbox)
    layer.expert_outputs.normal_()
    total_us = graphed_us(layer.pack, layer.unpack, layer.reduce, layer.combine)
    print(f"{kernels.name}, 128 tokens, fp8, {copies}: all local work of both sides takes {total_us:.1f} us")


def main():
    fused = choose_kernels(DEVICE)
    if fused.fallback:
        raise SystemExit(f"Triton cannot run here: {fused.fallback}")
    rate = copy_bytes_per_us()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}: copies {rate / 1e6:.2f} TB/s")
    print("kernels  tokens dtype route us  pack us of copy combine us of copy together us")
    for kernels in (fused, TORCH):
        for tokens in (128, 4096):
            for dtype in ("bf16", "fp8"):
                report(kernels, tokens, dtype, rate)
    for copies in ("per-rank", "per-expert"):
        report_whole_layer(fused, copies)


if __name__ == "__main__":
    main()
