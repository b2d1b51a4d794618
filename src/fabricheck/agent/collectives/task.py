"""The size sweep: verify and time each collective at each size."""

from __future__ import annotations

import math

import torch

from fabricheck.agent.collectives.operations import OPERATIONS, Operation, Setup
from fabricheck.agent.collectives.patterns import Patterns
from fabricheck.agent.collectives.timing import Timer
from fabricheck.agent.context import TaskContext
from fabricheck.agent.group import Group, process_group
from fabricheck.model.measurements import Reading, WrongData
from fabricheck.model.sweeps import ELEMENT_BYTES, Sweep
from fabricheck.model.units import format_size

_GRAPH_UP_TO = 2**24  # bytes; larger copies run slower from a graph
_SLOW_CALL_S = 0.5  # a message that takes this long has filled the link: a larger one tells no more
_SLOW_FROM = 2**20  # bytes; below, a slow call is a hiccup


def run(context: TaskContext) -> None:
    sweep = context.params(Sweep)
    with process_group(context) as group:
        context.checkpoint("allocating buffers")
        bench = _Bench(context, group, sweep)
        for op, sizes in sweep.sizes.items():
            for index in range(len(sizes)):
                reading = bench.measure(op, index)
                context.emit("reading", reading)
                if reading.last:
                    break


class _Bench:
    def __init__(self, context: TaskContext, group: Group, sweep: Sweep) -> None:
        self._context = context
        self._group = group
        self._sweep = sweep
        self._timer = Timer(group, sweep.pace, lambda: context.checkpoint(context.where()[2]))
        self._patterns = Patterns(group.world, group.device)
        elements = max(sizes[-1] for sizes in sweep.sizes.values()) // ELEMENT_BYTES
        self._buffers = [torch.empty(elements, dtype=torch.float32, device=group.device) for _ in range(2)]
        self._salt = 0

    def measure(self, op: str, index: int) -> Reading:
        sizes, rank = self._sweep.sizes[op], self._group.rank
        size = sizes[index]
        phase = f"{op} of {format_size(size)}"
        self._context.checkpoint(phase)
        if rank == 0:
            self._context.progress(phase)
        operation = self._prepare(op, size)
        operation.call()
        wrong = self._check(operation)
        timing = self._timer.time(operation.call, prefer_graph=size <= _GRAPH_UP_TO)
        if not wrong and operation.source is not operation.target:
            wrong = self._check(operation)  # the last timed call must have been right too
        slow = self._sweep.stop_when_slow and size >= _SLOW_FROM and timing.pilot_s > _SLOW_CALL_S
        last = slow or size == sizes[-1]
        figures = (timing.time_us, timing.spread_us, timing.method, timing.iterations)
        return Reading(op, index, rank, size, *figures, last, wrong)

    def _prepare(self, op: str, size: int) -> Operation:
        self._salt += 1
        source, target = (buffer[: size // ELEMENT_BYTES] for buffer in self._buffers)
        setup = Setup(self._group.rank, self._group.world, source, target, self._patterns.span, self._salt)
        operation = OPERATIONS[op](setup)
        operation.target.fill_(math.nan)
        self._patterns.fill(operation.source, operation.sent)
        return operation

    def _check(self, operation: Operation) -> WrongData | None:
        rank = self._group.rank
        by_block = self._patterns.count_wrong(operation.target, operation.expected)
        senders = tuple(sender for sender, wrong in zip(operation.senders, by_block) if wrong)
        changed = operation.source is not operation.target and any(
            self._patterns.count_wrong(operation.source, operation.sent)
        )
        return WrongData(rank, sum(by_block), senders, changed) if changed or any(by_block) else None
