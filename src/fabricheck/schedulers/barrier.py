"""Letting the groups of a step start something at the same moment."""

from __future__ import annotations

_LEAST_PATIENCE_S = 1.0


class Barrier:
    """Opens when all have come. A dead pair never does, so after the first it waits only as long again."""

    def __init__(self, since: float, first_came: float, stall_s: float) -> None:
        self.waiting: set[int] = set()  # task ids
        self._is_open = False
        patience_s = max(_LEAST_PATIENCE_S, first_came - since)
        self._give_up = first_came + min(patience_s, stall_s / 2)  # or those who wait would count as stalled

    def let_through(self, now: float, running: int) -> set[int]:
        """The tasks that may go on. Once it has opened, latecomers pass at once."""
        self._is_open = self._is_open or len(self.waiting) >= running or now > self._give_up
        if not self._is_open:
            return set()
        passing, self.waiting = self.waiting, set()
        return passing
