"""Rounds for a fabric that is not known, and in which our own flows get in each other's way.

Pairs that ran well are kept, since most of them share a leaf. The other adapters get new partners, in no more
flows than the fabric has shown that it can take.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from fabricheck.locate.search.assessment import Assessment
from fabricheck.locate.search.atlas import RailKey
from fabricheck.locate.search.network import EndpointId, receiving, sending
from fabricheck.locate.search.rounds import Round
from fabricheck.locate.search.traffic import thin_flows

_FLOWS_PER_GOOD = 4  # the next round has this many new flows for each that ran well in the last
_MOST_TRIES = 10  # an adapter that has not run well by then is retested as a suspect
_MOST_TRIES_IF_BUSY = 24  # thin rounds are then no quieter, and a good path is found only by trying many
_GOOD_PER_BAD = 3  # a pair with fewer good readings than this looks like a fault, and clears nobody
_PARTNERS_TO_CHOOSE_FROM = 64
_LEAST_OPEN_SHARE = 0.5  # of a thin round's flows: fewer adapters can all be retested as suspects


def open_adapters(state: Assessment) -> list[EndpointId]:
    """Those that have not yet run well, if they are too many to retest one by one."""
    log, cleared = state.log, state.explanation.cleared
    ends = [
        end
        for end in range(len(state.network.endpoints))
        if not cleared.issuperset((sending(end), receiving(end)))
        and len(log.through.get(sending(end), ())) < (_MOST_TRIES_IF_BUSY if state.busy else _MOST_TRIES)
    ]
    return ends if len(ends) > _LEAST_OPEN_SHARE * thin_flows(state.network) else []


def keep_and_reshuffle(state: Assessment, round_: Round, ends: Sequence[EndpointId]) -> None:
    """Pair `ends` at random, the least watched first, beside the steady pairs of all adapters."""
    log, scale, watched = state.log, state.scale, state.watched
    waiting = {
        end for end in ends if not state.explanation.cleared.issuperset((sending(end), receiving(end)))
    }
    lead: Counter[tuple[EndpointId, EndpointId]] = Counter()  # of good readings over bad ones
    new_and_good = 0
    for reading, probe in enumerate(log.probes):
        good = scale.losses[reading] <= scale.slow
        new_and_good += good and log.round_of[reading] == log.rounds and probe.pair not in lead
        lead[probe.pair] += 1 if good else -1
    round_.most_probes = len(state.network.endpoints)
    for (src, dst), own in lead.most_common():
        steady = min(own, lead[dst, src]) >= 0 < own + lead[dst, src] and (dst, src) in lead
        if (
            steady
            and waiting.isdisjoint((src, dst))
            and round_.is_free(src, dst)
            and round_.is_free(dst, src)
        ):
            round_.offer(src, dst)
            round_.offer(dst, src)

    free = [end for end in ends if round_.busy.isdisjoint((sending(end), receiving(end)))]
    round_.random.shuffle(free)
    free.sort(key=lambda end: (watched[sending(end)], len(log.through.get(sending(end), ()))))
    rails: dict[RailKey, list[EndpointId]] = {}
    for end in free[: max(thin_flows(state.network), _FLOWS_PER_GOOD * new_and_good)]:
        rails.setdefault(state.atlas.rail_key(end), []).append(end)
    for members in rails.values():
        round_.random.shuffle(members)
        round_.pair_up(members)


def stay_or_move_on(
    state: Assessment, round_: Round, ends: Sequence[EndpointId], is_idle: Callable[[EndpointId], bool]
) -> bool:
    """Each of `ends` keeps a partner with which it mostly ran well, or else tries a new one."""
    log, scale, first = state.log, state.scale, len(round_.probes)
    round_.most_probes = len(state.network.endpoints)

    def pair_with_first(end: EndpointId, partners: Sequence[EndpointId]) -> None:
        for other in filter(is_idle, partners):
            if is_idle(end) and round_.offer(end, other):
                round_.offer(other, end)
                return

    leads: dict[EndpointId, Counter[EndpointId]] = {end: Counter() for end in ends}  # of good readings
    for end, lead in leads.items():
        for reading in log.readings_of((sending(end), receiving(end))):
            src, dst = log.probes[reading].pair
            lead[dst if src == end else src] += 1 if scale.losses[reading] <= scale.slow else -_GOOD_PER_BAD
        pair_with_first(end, [other for other, own in lead.most_common() if own > 0])
    for end in filter(is_idle, ends):
        rail = state.atlas.rails[state.atlas.rail_key(end)]
        others = round_.random.sample(rail, min(len(rail), _PARTNERS_TO_CHOOSE_FROM))
        pair_with_first(end, sorted(others, key=lambda other: (other in leads[end], other not in leads)))
    return len(round_.probes) > first
