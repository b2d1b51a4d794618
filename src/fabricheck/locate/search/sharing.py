"""Slow readings that a shared link may explain.

Flows that fill a link split it evenly, and none on it is faster than those that it holds back. So a flow at a
quarter of its speed is a victim of sharing only if four flows that could have met were that slow, or slower.
"""

from __future__ import annotations

import math
from bisect import bisect_right

from fabricheck.locate.search.probes import Log, ReadingId
from fabricheck.locate.search.scale import Scale

_FULL = 0.75  # of a link's rate: flows that collide waste some of it
_LEAST_SPREAD = 0.15  # the loss by which the flows on one link may differ
_SPREAD_IN_DEVIATIONS = 5  # of one reading; two readings differ by 1.4 times as much


def may_have_shared(log: Log, scale: Scale, reading: ReadingId, own_flows: int = 1) -> bool:
    """`own_flows` of the round's slow flows, this one included, could not have met each other."""
    if (speed := log.speeds[reading]) is None:
        return False
    as_slow = speed * math.exp(max(_LEAST_SPREAD, _SPREAD_IN_DEVIATIONS * scale.noise))
    share = math.exp(-scale.losses[reading])
    for lane in log.probes[reading].lanes:
        others = bisect_right(log.speeds_in(log.round_of[reading], lane), as_slow) - own_flows
        if others > 0 and (others + 1) * share >= _FULL:
            return True
    return False


def is_an_even_split(log: Log, scale: Scale, reading: ReadingId, own_flows: int = 1) -> bool:
    """Whether a flow had just a half, a third or so of a link, beside others that were as slow.

    That is a larger share of its usual speed if its rail is one of the slower.
    """
    losses = (scale.losses[reading] + handicap for handicap in (0.0, *scale.handicaps.values()))
    misfit = min(abs(loss - math.log(max(round(math.exp(loss)), 2))) for loss in losses)
    return misfit <= scale.slow and may_have_shared(log, scale, reading, own_flows)
