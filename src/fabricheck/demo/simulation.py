"""Faults planted in the made-up fabric, and what probes across it would measure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from fabricheck.demo.fabric import GB_S, Adapter, Cable, Fabric
from fabricheck.locate.search.locator import Pair

_EFFICIENCY = 0.96  # of the line rate, after headers
_NOISE = 0.015


class _Link(NamedTuple):
    """One direction of a wire."""

    part: Adapter | Cable
    upwards: bool


class Simulation:
    def __init__(self, fabric: Fabric, seed: int) -> None:
        self._fabric, self._random = fabric, Random(seed)
        self._adapters = {adapter.name: adapter for adapter in fabric.adapters}
        self.slow_adapter = self._random.choice(fabric.adapters)
        # The cable that serves the slow adapter carries nothing else downwards, so no probe could show it.
        hidden = fabric.uplink_towards(self.slow_adapter, self.slow_adapter.leaf)
        self.slow_cable = self._random.choice([cable for cable in fabric.cables if cable != hidden])
        self._share_left: dict[Adapter | Cable, float] = {self.slow_adapter: 0.5, self.slow_cable: 0.25}

    def planted(self) -> Iterator[str]:
        for part, share in self._share_left.items():
            yield f"{part.name} runs at {share:.0%} of its speed"

    def measure(self, _round: int, pairs: Sequence[Pair]) -> list[float | None]:
        """The pairs run at once, and those that cross one link share it."""
        paths = [self._path(self._adapters[src.name], self._adapters[dst.name]) for src, dst in pairs]
        flows = Counter(link for path in paths for link in path)
        shares = (min(self._share_left.get(link.part, 1.0) / flows[link] for link in path) for path in paths)
        return [GB_S * _EFFICIENCY * share * self._random.gauss(1.0, _NOISE) for share in shares]

    def _path(self, source: Adapter, target: Adapter) -> list[_Link]:
        path = [_Link(source, upwards=True), _Link(target, upwards=False)]
        if source.leaf != target.leaf:
            path.append(_Link(self._fabric.uplink_towards(target, source.leaf), upwards=True))
            path.append(_Link(self._fabric.uplink_towards(target, target.leaf), upwards=False))
        return path
