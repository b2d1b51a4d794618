"""Measuring a pair's latency and one-way bandwidth, over whatever connects its two ends."""

from __future__ import annotations

import random
import time
from statistics import median
from typing import Protocol

from fabricheck.agent.context import TaskContext, TaskError
from fabricheck.agent.probes.starvation import Starvation
from fabricheck.model.probes import ProbeRequest

BLOCK_BYTES = 2**18  # the data repeats one block of this size, and no transfer is smaller
_SMALL_BYTES = 2**22  # below this a transfer is mostly latency, so the sizes grow faster
_TRIALS = 8  # a transfer lasts about this share of the measurement
_LEAST_TRIALS = 3
_LEAST_LATENCIES = 4  # a shorter transfer would measure the latency, and read as a slow link
_EXCHANGES = 4  # in a row, so that the cost of waiting for the last counts little


class Line(Protocol):
    """Both ends make the same calls in the same order."""

    on_gpu: bool

    def tell(self, sender: int, number: int) -> int:
        """Both get the sender's number."""

    def exchange(self, times: int) -> None:
        """The smallest message, both ways at once, so many times in a row."""

    def fill(self, block: bytes) -> None:
        """Repeat this block over the whole buffer."""

    def transfer(self, sender: int, size: int) -> None:
        """Returns when the data has arrived, and is not just in a socket's buffer."""

    def ends(self, size: int) -> tuple[bytes, bytes]:
        """The first and the last block that a transfer of this size wrote."""


def measure(context: TaskContext, request: ProbeRequest, line: Line) -> None:
    context.checkpoint("measuring the latency")
    latency_us = _latency_us(line, request.measuring_s)
    context.emit("latency", latency_us)
    trial_s = max(request.measuring_s / _TRIALS, _LEAST_LATENCIES * latency_us / 1e6)
    for sender in request.senders:
        context.checkpoint(f"measuring from rank {sender}")
        block = random.Random(f"{context.step} {sender}").randbytes(BLOCK_BYTES)
        line.fill(block if sender == context.task.rank else bytes(BLOCK_BYTES))
        line.transfer(sender, BLOCK_BYTES)  # makes the connections
        context.start_together(f"from rank {sender}")
        starvation = Starvation()
        if sender == context.task.rank:
            gb_s = _send(line, sender, trial_s, request.measuring_s)
            line.tell(1 - sender, 0)  # a speed counts only once the data was found right
            context.emit("speed", gb_s)
        else:
            _receive(line, sender, block)
            line.tell(1 - sender, 0)
        if starvation.has_happened():
            context.emit("starved", sender)


def _latency_us(line: Line, measuring_s: float) -> float:
    """Rank 0 says how many more trials follow the first."""

    def trial() -> float:
        start = time.perf_counter()
        line.exchange(_EXCHANGES)
        return time.perf_counter() - start

    line.exchange(1)
    times = [trial()]
    is_cheap = times[0] < measuring_s / _TRIALS or not line.on_gpu  # ranks that share a GPU take turns
    times += [trial() for _ in range(line.tell(0, _LEAST_TRIALS - 1 if is_cheap else 0))]
    return min(times) / _EXCHANGES * 1e6


def _send(line: Line, sender: int, long_enough_s: float, measuring_s: float) -> float:
    def trial(size: int) -> float:
        line.tell(sender, size)
        start = time.perf_counter()
        line.transfer(sender, size)
        return time.perf_counter() - start

    size = BLOCK_BYTES
    # One stall must not end the ramp, so a size is tried twice.
    while trial(size) < long_enough_s or (seconds := trial(size)) < long_enough_s:
        size *= 4 if size < _SMALL_BYTES else 2
    times = [seconds]
    while len(times) < _LEAST_TRIALS or sum(times) < measuring_s:
        times.append(trial(size))
    line.tell(sender, 0)
    # A CPU's transfer also waits for other processes, which says nothing about the link.
    return size / (median(times) if line.on_gpu else min(times)) / 1e9


def _receive(line: Line, sender: int, block: bytes) -> None:
    largest = BLOCK_BYTES
    while size := line.tell(sender, 0):
        line.transfer(sender, size)
        largest = max(largest, size)
    if line.ends(largest) != (block, block):
        raise TaskError("the data that it received is not what was sent")
