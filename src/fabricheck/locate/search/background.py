"""How often healthy paths give a bad reading. That is the chance against which every fault is weighed.

Probes over known cables are counted apart, since other traffic and adaptive routing disturb only them. So is
each round, since a crowded or disturbed one proves less.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from fabricheck.locate.search.model import Loss
from fabricheck.locate.search.probes import Log, ReadingId
from fabricheck.locate.search.scale import FAILED, Scale

# The chance is estimated as if these readings had been seen too, since few readings say little.
_PRIOR_READINGS = 8
_PRIOR_BAD = 0.5  # of those, so one in 16 before any probe has run
_PRIOR_PER_ROUND = 4  # at the chance of all rounds, so that a small round does not go by its own luck
_LEAST_CHANCE = 0.002  # no fabric is so quiet that one reading proves more
_MOST_CHANCE = 0.9  # nor so noisy that it proves nothing
_READINGS_FOR_DEPTH = 64  # fewer cannot show that very slow one-offs are rarer than slightly slow ones
_AS_CROWDED = 2  # a round with more than this many times the flows of another says little about it


class Setting(NamedTuple):
    """What readings must have in common to be compared."""

    routed: bool
    round: int


class Tally(NamedTuple):
    bad: int = 0
    total: int = 0


class Background:
    def __init__(self, log: Log, scale: Scale, spoilt: AbstractSet[ReadingId], *, seen: bool) -> None:
        """`spoilt` readings have a known cause. With a fabric that is `seen`, blind ones may have one too."""
        self._log, self._losses, self._spoilt, self._seen = log, scale.losses, spoilt, seen
        self._least_loss = scale.slow
        self._fullest = max(map(len, log.in_round.values()), default=0)  # the flows of that round
        self._totals: Counter[Setting] = Counter()
        self._slow: dict[Setting, list[Loss]] = defaultdict(list)
        for number, readings in log.in_round.items():
            healthy = [one for one in readings if one not in spoilt]
            if seen:
                healthy = [one for one in healthy if not log.probes[one].blind]
            routed = {one for one in healthy if log.probes[one].is_routed} if seen else set()
            for setting, own in (
                (Setting(True, number), routed),
                (Setting(False, number), {*healthy} - routed),
            ):
                self._totals[setting] = len(own)
                self._slow[setting] = sorted(
                    scale.losses[one] for one in own if scale.losses[one] > scale.slow
                )

    def setting(self, reading: ReadingId) -> Setting:
        return Setting(self._log.probes[reading].is_routed, self._log.round_of[reading])

    def tally(self, setting: Setting, loss: Loss = 0.0) -> Tally:
        """The healthy readings of a setting, and those of them that were slow by `loss` or more."""
        slow = self._slow[setting]
        return Tally(len(slow) - bisect_left(slow, loss), self._totals[setting])

    def overall(self, loss: Loss = 0.0, *, routed: bool = False) -> float:
        return _cautious_chance(self.tally(Setting(routed, number), loss) for number in self._log.in_round)

    def chances(self, loss: Loss, readings: Iterable[ReadingId]) -> dict[Setting, float]:
        """How often other readings than these, but in the same settings, were slow by `loss` or more."""
        if loss != FAILED and self._totals.total() < _READINGS_FOR_DEPTH:
            loss = self._least_loss
        settings, own, own_bad = set(), Counter[Setting](), Counter[Setting]()
        for reading in readings:
            settings.add(setting := self.setting(reading))
            if reading not in self._spoilt and not (self._seen and self._log.probes[reading].blind):
                own[setting] += 1
                own_bad[setting] += self._losses[reading] >= loss
        chances = {}
        for routed in {setting.routed for setting in settings}:
            others = {}
            for number in self._log.in_round:
                bad, total = self.tally(setting := Setting(routed, number), loss)
                others[setting] = Tally(max(bad - own_bad[setting], 0), total - own[setting])
            overall = _cautious_chance(others.values())
            for setting in settings & others.keys():
                is_thin = (
                    not self._seen and _AS_CROWDED * len(self._log.in_round[setting.round]) < self._fullest
                )
                usual = min(overall, self._as_crowded(setting, others)) if is_thin else overall
                bad, total = others[setting]
                chances[setting] = max(usual, (bad + _PRIOR_PER_ROUND * usual) / (total + _PRIOR_PER_ROUND))
        return chances

    def _as_crowded(self, setting: Setting, tallies: dict[Setting, Tally]) -> float:
        """With no topology any flows may share a link, so a thin round is compared with thin ones."""
        rounds = self._log.in_round
        most = _AS_CROWDED * len(rounds[setting.round])
        return _cautious_chance(tally for one, tally in tallies.items() if len(rounds[one.round]) <= most)


def _cautious_chance(tallies: Iterable[Tally]) -> float:
    """The share of bad readings, set about one deviation high: too low a chance would frame a part."""
    bad = total = 0
    for tally in tallies:
        bad, total = bad + tally.bad, total + tally.total
    deviation = math.sqrt(max(bad - 1, 0))  # of a count of rare events; a single one adds none
    chance = (bad + _PRIOR_BAD + deviation) / (total + _PRIOR_READINGS)
    return min(max(chance, _LEAST_CHANCE), _MOST_CHANCE)
