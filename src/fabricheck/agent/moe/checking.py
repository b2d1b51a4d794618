"""One untimed pass through a layer, with every row that crossed the network held to the reference."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import torch

from fabricheck.agent.moe.layer import Layer
from fabricheck.agent.moe.workload import gain
from fabricheck.model.measurements import WrongData

_CHUNK = {"cpu": 2**19, "cuda": 2**24}  # values checked at once


def run_experts(layer: Layer) -> None:
    local = layer.numbers(layer.case.experts_of(layer.rank))
    ends = layer.expert_counts.cumsum(dim=0)
    for rows in _chunks(layer, len(layer.expert_inputs)):
        experts = local[torch.searchsorted(ends, rows, right=True).clamp(max=len(local) - 1)]
        outputs = layer.workload.decode(layer.expert_inputs[rows]) * gain(experts)[:, None]
        layer.expert_outputs[rows, : layer.case.hidden] = outputs.bfloat16()


def check_dispatch(layer: Layer) -> WrongData | None:
    wrong = Counter(layer.miscounted)
    wrong += _by_rank(_wrong_words(layer, layer.inbox), layer.received)
    changed = bool(_wrong_words(layer, layer.outbox).any())
    return _found(layer, wrong, changed)


def check_combine(layer: Layer) -> WrongData | None:
    workload, hidden = layer.workload, layer.case.hidden
    by_row = torch.zeros(len(layer.returns), dtype=torch.int64, device=workload.device)
    for lines in _chunks(layer, len(layer.tokens)):
        for choice in range(layer.case.top_k):
            travelled = lines[layer.slots[lines, choice] >= 0]
            slots = layer.slots[travelled, choice].long()
            expected = workload.answer(layer.tokens[travelled], choice)
            by_row[slots] = _differences(layer.returns[slots, :hidden], expected)
    wrong = _by_rank(by_row, layer.sent)
    for member in layer.case.group_of(layer.rank):
        if member != layer.rank or not by_row.any():  # a wrong row makes a wrong sum: count it once
            wrong += Counter({member: _wrong_outputs(layer, member)})
    return _found(layer, wrong, changed=False)


def _wrong_words(layer: Layer, box: torch.Tensor) -> torch.Tensor:
    """For each row, how many words differ from those of the token that it says it is."""
    workload, top_k = layer.workload, layer.case.top_k
    wrong = torch.zeros(len(box), dtype=torch.int64, device=box.device)
    for rows in _chunks(layer, len(box)):
        if layer.case.splits == "padded":
            rows = rows[(box[rows, workload.words :] != -1).any(dim=1)]
        numbers = box[rows, workload.words].long()
        tokens, choices = numbers // top_k, numbers % top_k
        labels = workload.labels(tokens)[layer.numbers(range(len(rows))), choices]
        expected = torch.cat([workload.encode(tokens), labels], dim=1)
        wrong[rows] = _differences(box[rows], expected)
    return wrong


def _wrong_outputs(layer: Layer, member: int) -> int:
    tokens, output = layer.numbers(layer.case.tokens_of(member)), layer.output_of(member)
    return sum(
        int(_differences(output[lines, : layer.case.hidden], layer.workload.reference(tokens[lines])).sum())
        for lines in _chunks(layer, len(tokens))
    )


def _differences(found: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    if torch.equal(found, expected):
        return torch.zeros(len(found), dtype=torch.int64, device=found.device)
    return (found != expected).sum(dim=1)


def _by_rank(by_row: torch.Tensor, splits: list[int]) -> Counter[int]:
    if not by_row.any():
        return Counter()
    return +Counter({rank: int(part.sum()) for rank, part in enumerate(by_row.cpu().split(splits))})


def _found(layer: Layer, wrong: Counter[int], changed: bool) -> WrongData | None:
    if not (wrong or changed):
        return None
    return WrongData(layer.rank, sum(wrong.values()), tuple(sorted(wrong)), changed)


def _chunks(layer: Layer, rows: int) -> Iterator[torch.Tensor]:
    step = max(1, _CHUNK[layer.workload.device.type] // layer.case.hidden)
    for start in range(0, rows, step):
        yield layer.numbers(range(start, min(start + step, rows)))
