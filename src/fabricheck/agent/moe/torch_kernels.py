"""The steps of `kernels.Steps` in torch operations, for CPUs and for GPUs without Triton."""

from __future__ import annotations

import torch

_CHUNK = {"cpu": 2**18, "cuda": 2**25}  # elements summed at once


def route(
    experts: torch.Tensor,
    slots: torch.Tensor,
    counts: torch.Tensor,
    among: range,
    *,
    once: bool = False,
    capacity: int = 0,
) -> None:
    nowhere = len(counts)  # a bucket after the last
    buckets = (experts.long() - among.start) * len(counts) // len(among)
    buckets.masked_fill_((experts < among.start) | (experts >= among.stop), nowhere)
    if once:
        buckets.masked_fill_((buckets[:, :, None] == buckets[:, None, :]).tril(-1).any(dim=2), nowhere)
    ordered, order = buckets.flatten().sort(stable=True)
    starts = torch.searchsorted(ordered, torch.arange(nowhere + 1, device=slots.device))
    counts.copy_(starts.diff())
    places = torch.arange(len(order), device=slots.device)
    if capacity:
        places += ordered * capacity - starts[ordered]
    slots.view(-1).scatter_(0, order, places.masked_fill_(ordered == nowhere, -1).int())


def pack(
    rows: torch.Tensor, slots: torch.Tensor, target: torch.Tensor, labels: torch.Tensor | None = None
) -> None:
    if not len(rows):
        return
    # For each row of the target, the choice that fills it. The extra entry takes those without a slot.
    places = slots.flatten().long()
    places = places.masked_fill((places < 0) | (places > len(target)), len(target))
    choices = torch.full((len(target) + 1,), -1, device=slots.device)
    choices = choices.scatter_(0, places, torch.arange(len(places), device=slots.device))[:-1]
    filled, words = choices.clamp(min=0), rows.shape[1]
    torch.index_select(rows, 0, filled // slots.shape[1], out=target[:, :words])
    if labels is not None:
        target[:, words:] = labels.flatten(0, 1)[filled].masked_fill_(choices[:, None] < 0, -1)


def combine(
    rows: torch.Tensor, slots: torch.Tensor, weights: torch.Tensor | None, target: torch.Tensor
) -> None:
    if not len(rows):
        return
    factors = ((slots >= 0) & (slots < len(rows))).float()
    if weights is not None:
        factors = torch.where(factors > 0, weights, factors)
    places = slots.clamp(0, len(rows) - 1)
    step = max(1, _CHUNK[rows.device.type] // rows.shape[1])
    for start in range(0, len(target), step):
        lines = slice(start, start + step)
        total = torch.zeros_like(target[lines], dtype=torch.float32)
        for choice in range(slots.shape[1]):
            total.addcmul_(rows.index_select(0, places[lines, choice]), factors[lines, choice, None])
        target[lines] = total
