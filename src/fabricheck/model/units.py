"""Sizes and durations as people type and read them."""

from __future__ import annotations

import math
import re

_BINARY = ("B", "KiB", "MiB", "GiB", "TiB")
_BYTES = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_size(text: str) -> int:
    """`8`, `64K`, `1GiB`: powers of 1024, as in nccl-tests."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([KMGT]?)(?:I?B?)", text.strip().upper())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 4096, 64K or 1G")
    return int(float(match[1]) * _BYTES[match[2]])


def format_size(size: float) -> str:
    power = 0
    while size >= 1024 and power < len(_BINARY) - 1:
        size, power = size / 1024, power + 1
    return f"{round(size, 1):g} {_BINARY[power]}"


def parse_duration(text: str) -> float:
    """`90`, `90s`, `10m` or `2h`, in seconds."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd]?)", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a duration such as 90s, 10m or 2h")
    return float(match[1]) * _SECONDS[match[2]]


def format_duration(seconds: float) -> str:
    """`40 s`, `12 min`, `30 h` or `3 days`: the largest unit of which there are at least two."""
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def rate(value: float) -> str:
    """For a column of a table: two decimals, and more where those would read as nothing."""
    return f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"


def figure(value: float | None) -> str:
    """Three significant digits, and never an exponent for a large number."""
    if value is None or not math.isfinite(value):
        return "-"
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if abs(value) >= 0.001 else f"{value:.1g}"
