"""Whether this thread waited for a processor so long that what it timed says little about the network."""

from __future__ import annotations

import time
from pathlib import Path

_STATISTICS = Path("/proc/thread-self/schedstat")
# Two threads that share a processor wait as long as they run, and even over TCP that passes for healthy.
_WAITING_OVER_RUNNING = 1.5
# Behind a slow link a thread mostly sleeps, and its short waits on waking are not what holds it back.
_WAITING_SHARE = 0.3


class Starvation:
    """Since this was made. Never, where the kernel keeps no such statistics."""

    def __init__(self) -> None:
        self._began = _clocks_ns()

    def has_happened(self) -> bool:
        elapsed, running, waiting = (now - then for now, then in zip(_clocks_ns(), self._began))
        return waiting > max(_WAITING_OVER_RUNNING * running, _WAITING_SHARE * elapsed)


def _clocks_ns() -> tuple[int, int, int]:
    try:
        running, waiting = map(int, _STATISTICS.read_text().split()[:2])
    except (OSError, ValueError):
        running = waiting = 0
    return time.monotonic_ns(), running, waiting
