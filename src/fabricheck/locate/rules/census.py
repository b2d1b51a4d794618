"""How many parts of each kind, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from fabricheck.locate.evidence import Part, PartKind
from fabricheck.model.wording import count


def census(parts: Iterable[Part]) -> str:
    return counts(Counter(part.kind for part in parts))


def counts(kinds: dict[PartKind, int]) -> str:
    return ", ".join(count(n, kind, "switches" if kind == "switch" else None) for kind, n in kinds.items())
