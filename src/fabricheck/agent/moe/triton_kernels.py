# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""The steps of `kernels.Steps` as Triton kernels.

Widths and strides are compile-time constants: the compiler then knows that rows are aligned and moves 16
bytes at a time. Row counts are not, so one compilation serves every number of tokens.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl

_ROUTE_CHOICES = 128  # for each program
_PACK_FEW, _PACK_MANY = (1, 1024, 4), (8, 4096, 32)  # rows, words and warps for each program
_MANY_ROWS = 2048
_COMBINE_VALUES, _COMBINE_WARPS = 1024, 4


def route(
    experts: torch.Tensor,
    slots: torch.Tensor,
    counts: torch.Tensor,
    among: range,
    *,
    once: bool = False,
    capacity: int = 0,
) -> None:
    counts.zero_()
    lines, choices = slots.shape
    if not lines:
        return
    columns = triton.next_power_of_2(choices)
    block = max(1, _ROUTE_CHOICES // columns)
    grid = (triton.cdiv(lines, block),)
    arguments = (experts, slots, counts, lines, among.start, len(among))
    sizes = (len(counts), experts.stride(0), choices, columns, block)
    _claim[grid](*arguments, capacity, once, *sizes)
    if not capacity and len(counts) > 1:
        _close_up[grid](*arguments, min(256, triton.next_power_of_2(len(counts))), *sizes)


def pack(
    rows: torch.Tensor, slots: torch.Tensor, target: torch.Tensor, labels: torch.Tensor | None = None
) -> None:
    if not (len(rows) and len(target)):
        return
    words, choices = rows.shape[1], slots.shape[1]
    label_words = 0 if labels is None else labels.shape[2]
    lines, block, warps = _PACK_MANY if len(rows) >= _MANY_ROWS else _PACK_FEW
    _pack[(triton.cdiv(len(rows), lines) * triton.cdiv(words, block),)](
        *(rows, slots, target, rows if labels is None else labels, len(rows), len(target)),
        *(words, rows.stride(0), target.stride(0), choices),
        *(label_words, triton.next_power_of_2(max(1, choices * label_words)), lines, block),
        num_warps=warps,
    )


def combine(
    rows: torch.Tensor, slots: torch.Tensor, weights: torch.Tensor | None, target: torch.Tensor
) -> None:
    if not (len(rows) and len(target)):
        return
    width, choices = rows.shape[1], slots.shape[1]
    _combine[(len(target) * triton.cdiv(width, _COMBINE_VALUES),)](
        *(rows, slots, rows if weights is None else weights, target, len(rows)),
        *(width, 0 if weights is None else weights.stride(0), choices, _COMBINE_VALUES),
        num_warps=_COMBINE_WARPS,
    )


def try_out(device: torch.device) -> None:
    """Raises whatever keeps Triton from compiling or launching here."""
    experts, slots, counts = torch.zeros(3, 4, 4, dtype=torch.int32, device=device)
    route(experts, slots, counts[0, :1], range(1))


@triton.jit
def _load_buckets(
    experts,
    lines,
    first,
    span,
    BUCKETS: tl.constexpr,
    STRIDE: tl.constexpr,
    CHOICES: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """This program's choices: their buckets or -1, their places in `slots`, and which of them exist."""
    line = (tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    exists = (line < lines) & (column < CHOICES)
    expert = tl.load(experts + line * STRIDE + column, mask=exists, other=-1) - first
    bucket = tl.where((expert >= 0) & (expert < span), expert * BUCKETS // span, -1)
    return bucket, line * CHOICES + column, exists


@triton.jit(do_not_specialize=["lines", "first", "span", "capacity"])
def _claim(
    experts,
    slots,
    counts,
    lines,
    first,
    span,
    capacity,
    ONCE: tl.constexpr,
    BUCKETS: tl.constexpr,
    STRIDE: tl.constexpr,
    CHOICES: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Each choice takes the next free place in its bucket."""
    bucket, at, exists = _load_buckets(experts, lines, first, span, BUCKETS, STRIDE, CHOICES, COLUMNS, BLOCK)
    wanted = bucket >= 0
    if ONCE:
        column = tl.arange(0, COLUMNS)
        earlier = column[None, None, :] < column[None, :, None]
        repeats = (bucket[:, :, None] == bucket[:, None, :]) & earlier
        wanted = wanted & (tl.sum(repeats.to(tl.int32), axis=2) == 0)
    place = tl.atomic_add(counts + bucket, 1, mask=wanted, sem="relaxed")
    tl.store(slots + at, tl.where(wanted, bucket * capacity + place, -1), mask=exists)


@triton.jit(do_not_specialize=["lines", "first", "span"])
def _close_up(
    experts,
    slots,
    counts,
    lines,
    first,
    span,
    STEP: tl.constexpr,
    BUCKETS: tl.constexpr,
    STRIDE: tl.constexpr,
    CHOICES: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Move each slot past the buckets that come before its own."""
    bucket, at, exists = _load_buckets(experts, lines, first, span, BUCKETS, STRIDE, CHOICES, COLUMNS, BLOCK)
    slot = tl.load(slots + at, mask=exists, other=-1)
    before = tl.zeros_like(slot)
    for start in range(0, BUCKETS, STEP):
        other = start + tl.arange(0, STEP)
        sizes = tl.load(counts + other, mask=other < BUCKETS, other=0)
        before += tl.sum(tl.where(other[None, None, :] < bucket[:, :, None], sizes[None, None, :], 0), axis=2)
    tl.store(slots + at, slot + before, mask=slot >= 0)


@triton.jit(do_not_specialize=["lines", "target_rows"])
def _pack(
    rows,
    slots,
    target,
    labels,
    lines,
    target_rows,
    WORDS: tl.constexpr,
    ROW_STRIDE: tl.constexpr,
    TARGET_STRIDE: tl.constexpr,
    CHOICES: tl.constexpr,
    LABEL_WORDS: tl.constexpr,
    LABEL_BLOCK: tl.constexpr,
    LINES: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Read a piece of some rows once, and write it to all of their slots."""
    pieces = (WORDS + BLOCK - 1) // BLOCK
    piece = tl.program_id(0) % pieces
    line = ((tl.program_id(0) // pieces).to(tl.int64) * LINES + tl.arange(0, LINES))[:, None]
    word = (piece * BLOCK + tl.arange(0, BLOCK))[None, :]
    data = tl.load(rows + line * ROW_STRIDE + word, mask=(line < lines) & (word < WORDS))
    for choice in tl.static_range(CHOICES):
        slot = tl.load(slots + line * CHOICES + choice, mask=line < lines, other=-1).to(tl.int64)
        used = (slot >= 0) & (slot < target_rows)
        tl.store(target + slot * TARGET_STRIDE + word, data, mask=used & (word < WORDS), cache_modifier=".cs")
    if LABEL_WORDS > 0:  # noqa: SIM102 (the outer test is made by the compiler)
        if piece == pieces - 1:
            index = tl.arange(0, LABEL_BLOCK)[None, :]  # over all of a row's labels
            exists = (line < lines) & (index < CHOICES * LABEL_WORDS)
            text = tl.load(labels + line * (CHOICES * LABEL_WORDS) + index, mask=exists)
            home = tl.load(slots + line * CHOICES + index // LABEL_WORDS, mask=exists, other=-1).to(tl.int64)
            at = home * TARGET_STRIDE + WORDS + index % LABEL_WORDS
            tl.store(target + at, text, mask=(home >= 0) & (home < target_rows), cache_modifier=".cs")


@triton.jit(do_not_specialize=["source_rows"])
def _combine(
    rows,
    slots,
    weights,
    target,
    source_rows,
    WIDTH: tl.constexpr,
    WEIGHT_STRIDE: tl.constexpr,  # 0 without weights
    CHOICES: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Sum a piece of a line's rows in registers, and write it once."""
    pieces = (WIDTH + BLOCK - 1) // BLOCK
    line = (tl.program_id(0) // pieces).to(tl.int64)
    column = tl.program_id(0) % pieces * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    highest = -1
    for choice in tl.static_range(CHOICES):
        slot = tl.load(slots + line * CHOICES + choice)
        used = (slot >= 0) & (slot < source_rows)
        row = rows + slot.to(tl.int64) * WIDTH
        values = tl.load(row + column, mask=(column < WIDTH) & used, other=0.0).to(tl.float32)
        if WEIGHT_STRIDE > 0:
            values *= tl.load(weights + line * WEIGHT_STRIDE + choice, mask=used, other=0.0)
        total += values
        highest = tl.maximum(highest, slot)
    tl.store(target + line * WIDTH + column, total.to(tl.bfloat16), mask=(column < WIDTH) & (highest >= 0))
