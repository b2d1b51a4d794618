"""A pair over the image's own NCCL, with no PyTorch. The process keeps its GPU from round to round."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from fabricheck.agent.context import TaskContext
from fabricheck.agent.native.cuda import Device, Driver
from fabricheck.agent.native.nccl import Communicator, Nccl
from fabricheck.agent.pinning import pin_near
from fabricheck.agent.probes.measuring import BLOCK_BYTES, Line

_BUFFER_BYTES = 2**28
_NUMBER_BYTES = 8
# Ending a communicator takes longer than a round, so the process ends instead, once it holds this many.
_MOST_COMMUNICATORS = 16


class _Station:
    def __init__(self, gpu: int) -> None:
        # A probe uses one stream, and a context with the usual eight queues is far slower to make.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
        driver = Driver()
        pin_near(driver.gpu(gpu).pci)
        self.nccl, self.device = Nccl(), Device(driver, gpu)
        self.buffer, self.number = self.device.allocate(_BUFFER_BYTES), self.device.allocate(_NUMBER_BYTES)
        self.communicators = 0


_station_of = cache(_Station)


@contextmanager
def connect(context: TaskContext) -> Iterator[Line]:
    station, rank = _station_of(context.task.gpu or 0), context.task.rank
    context.checkpoint("connecting to the other end")
    if rank == 0:
        context.publish("unique id", station.nccl.unique_id().hex())
    unique_id = bytes.fromhex(context.receive("unique id"))
    station.communicators += 1
    context.is_spent = station.communicators >= _MOST_COMMUNICATORS
    yield _NcclLine(station, Communicator(station.nccl, station.device, unique_id, rank, 2))
    # Neither end may exit while the other still reads from it.
    context.publish(f"rank {rank} is done", True)
    context.receive(f"rank {1 - rank} is done")


class _NcclLine(Line):
    on_gpu = True

    def __init__(self, station: _Station, communicator: Communicator) -> None:
        self._device, self._buffer, self._number = station.device, station.buffer, station.number
        self._communicator = communicator

    def tell(self, sender: int, number: int) -> int:
        self._device.write(self._number, number.to_bytes(_NUMBER_BYTES, "little"))
        self._communicator.broadcast(self._number, _NUMBER_BYTES, sender)
        self._communicator.wait()
        return int.from_bytes(self._device.read(self._number, _NUMBER_BYTES), "little")

    def exchange(self, times: int) -> None:
        for _ in range(times):
            self._communicator.all_reduce(self._number, _NUMBER_BYTES)
        self._communicator.wait()

    def fill(self, block: bytes) -> None:
        self._device.write(self._buffer, block)
        filled = BLOCK_BYTES
        while filled < _BUFFER_BYTES:
            self._device.copy(self._buffer + filled, self._buffer, filled)
            filled *= 2

    def transfer(self, sender: int, size: int) -> None:
        """A broadcast to one peer uses all of NCCL's channels, where send and receive use two."""
        for start in range(0, size, _BUFFER_BYTES):
            self._communicator.broadcast(self._buffer, min(size - start, _BUFFER_BYTES), sender)
        self.exchange(1)

    def ends(self, size: int) -> tuple[bytes, bytes]:
        last = self._buffer + min(size, _BUFFER_BYTES) - BLOCK_BYTES
        return self._device.read(self._buffer, BLOCK_BYTES), self._device.read(last, BLOCK_BYTES)
