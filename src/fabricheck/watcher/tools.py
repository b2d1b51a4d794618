"""Asks the vendors' programs in the background, since a sick driver can hang them beyond any signal."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from fabricheck.model.node import Detection
from fabricheck.model.optics import Optics
from fabricheck.model.preflight import Health
from fabricheck.node.health import read_health, read_xids
from fabricheck.node.mlxlink import mlxlink_program, read_optics
from fabricheck.watcher.model import HOUR, MINUTE, Rail, ToolSample

_GPUS_EVERY_S = 5 * MINUTE
_OPTICS_EVERY_S = HOUR  # they age over weeks
_PATIENCE_S = 20.0  # NHC ends all its checks at 30 s


class Tools:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._threads: dict[str, threading.Thread] = {}
        self._started: dict[str, float] = {}
        self._health: list[Health] = []
        self._optics: dict[str, Optics] = {}

    def ask(self, gpus: tuple[str, ...], rails: Sequence[Rail]) -> None:
        """Starts the programs whose turn it is."""
        self._start("gpus", _GPUS_EVERY_S, partial(self._read_gpus, gpus))
        for rail in rails:
            if rail.is_up:
                self._start(rail.name, _OPTICS_EVERY_S, partial(self._read_optics, rail))

    def wait(self) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        for thread in self._threads.values():
            thread.join(max(deadline - time.monotonic(), 0))

    def answers(self) -> ToolSample:
        """Those that have come since the last call."""
        optics = {name: self._optics.pop(name) for name in list(self._optics)}
        if self._health:
            return ToolSample(self._health.pop(0), optics)
        if self._is_running("gpus") and time.monotonic() - self._started["gpus"] >= _PATIENCE_S:
            # The faults that hang it are those that the kernel logs.
            error = f"it gave no answer in {_PATIENCE_S:g} s"
            return ToolSample(Health(gpu_error=error, xids=read_xids(self._prefix)), optics)
        return ToolSample(None, optics)

    def _start(self, name: str, every_s: float, read: Callable[[], None]) -> None:
        if time.monotonic() - self._started.get(name, -math.inf) >= every_s and not self._is_running(name):
            self._started[name] = time.monotonic()
            self._threads[name] = threading.Thread(target=read, daemon=True)
            self._threads[name].start()

    def _is_running(self, name: str) -> bool:
        return name in self._threads and self._threads[name].is_alive()

    def _read_gpus(self, gpus: tuple[str, ...]) -> None:
        self._health.append(read_health(self._prefix, Detection("", gpus=gpus), (), every_gpu=True))

    def _read_optics(self, rail: Rail) -> None:
        program = mlxlink_program()
        if program and (optics := read_optics(program, rail.device, rail.port)):
            self._optics[rail.name] = optics
