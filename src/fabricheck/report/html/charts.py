"""The geometry of line charts. The templates turn it into SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fabricheck.model.units import format_size

WIDTH, HEIGHT = 520, 300
LEFT, RIGHT, TOP, BOTTOM = 56, 496, 14, 254
_MOST_MARKERS = 40
_MOST_POINTS = 600

Point = tuple[float, float]
Scale = Literal["linear", "count", "log", "size"]


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: list[tuple[float, str]]  # position and text


@dataclass(frozen=True)
class Line:
    name: str
    path: str
    markers: list[Point]


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: list[Line]
    reference: tuple[float, str] | None


def line_chart(
    title: str,
    series: Mapping[str, Sequence[Point]],
    *,
    x: tuple[str, Scale],
    y: tuple[str, Scale],
    reference: tuple[float, str] | None = None,
) -> Chart | None:
    """None if there is nothing to draw. Points that an axis cannot show are left out."""
    kept = {
        name: [p for p in points if _fits(p[0], x[1]) and _fits(p[1], y[1])]
        for name, points in series.items()
    }
    points = [point for line in kept.values() for point in line]
    if not points:
        return None
    reference = reference if reference and _fits(reference[0], y[1]) else None
    heights = [point[1] for point in points] + ([reference[0] * 1.04] if reference else [])
    x_axis, across = _axis(*x, [point[0] for point in points], LEFT, RIGHT)
    y_axis, up = _axis(*y, heights, BOTTOM, TOP)
    lines = []
    for name, line in kept.items():
        placed = [(across(a), up(b)) for a, b in line[:: len(line) // _MOST_POINTS + 1] + line[-1:]]
        path = " ".join(f"{a},{b}" for a, b in placed)
        lines.append(Line(name, path, placed[:-1] if len(line) <= _MOST_MARKERS else []))
    return Chart(title, x_axis, y_axis, lines, (up(reference[0]), reference[1]) if reference else None)


def _fits(value: float, scale: Scale) -> bool:
    return 1e-30 < value < 1e30 or (value == 0 and scale in ("linear", "count"))


def _axis(
    label: str, scale: Scale, values: list[float], start: float, end: float
) -> tuple[Axis, Callable[[float], float]]:
    low, high = min(values), max(values)
    stretch: Callable[[float], float] = float if scale in ("linear", "count") else math.log2
    ticks = _even_ticks(high, whole=scale == "count") if stretch is float else _power_ticks(low, high, scale)
    first, last = stretch(min(low, ticks[0])), stretch(max(high, ticks[-1]))

    def place(value: float) -> float:
        return round(start + (end - start) * (stretch(value) - first) / (last - first), 1)

    names = [format_size(tick) if scale == "size" else f"{tick:,.10g}" for tick in ticks]
    return Axis(label, [(place(tick), name) for tick, name in zip(ticks, names, strict=True)]), place


def _even_ticks(high: float, *, whole: bool) -> list[float]:
    """From zero, so that a small difference does not look like a large one."""
    high = high or 1
    unit = 10.0 ** math.floor(math.log10(high / 6))
    step = next(unit * times for times in (1, 2, 5, 10) if 6 * unit * times >= high)
    step = max(step, 1) if whole else step
    return [step * index for index in range(math.ceil(high / step) + 1)]


def _power_ticks(low: float, high: float, scale: Scale) -> list[float]:
    if scale == "log":
        first = math.floor(math.log10(low))
        return [10.0**power for power in range(first, max(math.ceil(math.log10(high)), first + 1) + 1)]
    first, last = round(math.log2(low)), round(math.log2(high))
    first, last = (first - 1, last + 1) if first == last else (first, last)
    step = 2 * math.ceil((last - first) / 14) if last - first > 6 else 1  # sweeps go up by 2 or 4
    return [2.0**power for power in range(last, first - 1, -step)][::-1]
