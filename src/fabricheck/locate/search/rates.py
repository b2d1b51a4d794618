"""The rate that each wire should run at, which is not always the rate that it reports."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from fabricheck.model.peers import usual

# A rate that this many wires of a kind have, and this share of them, is a generation and no accident.
_LEAST_WIRES = 2
_LEAST_SHARE = 0.25


def expected_rates(rates: Sequence[float], kinds: Sequence[Hashable]) -> list[float]:
    """A fabric may mix generations, but a wire that trained below nearly all of its kind is degraded.

    Such a wire is held to the usual rate, or its slow probes would be excused. So is one whose rate is
    not known, and a rare faster one, whose partners set its pace.
    """
    counts: dict[Hashable, Counter[float]] = defaultdict(Counter)
    for rate, kind in zip(rates, kinds, strict=True):
        if rate:
            counts[kind][rate] += 1
    usual_rate = {kind: usual(seen.elements()) for kind, seen in counts.items()}
    expected = []
    for rate, kind in zip(rates, kinds, strict=True):
        is_generation = counts[kind][rate] >= max(_LEAST_WIRES, _LEAST_SHARE * counts[kind].total())
        expected.append(rate if is_generation else usual_rate.get(kind, 0.0))
    return expected


def within_their_models(
    expected: Sequence[float], reported: Sequence[float], models: Sequence[str]
) -> list[float]:
    """No adapter is held to more than the fastest of its own model reports, however rare that model is."""
    fastest: dict[str, float] = {}
    for rate, model in zip(reported, models, strict=True):
        if rate and model:
            fastest[model] = max(rate, fastest.get(model, 0.0))
    return [min(rate, fastest.get(model, rate)) for rate, model in zip(expected, models, strict=True)]
