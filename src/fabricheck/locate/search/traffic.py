"""Telling a busy or crowded fabric from a broken one.

A cable that another job loads reads just like a slow one. Only their number differs: faults are few, and
traffic is spread over many cables, or moves from round to round.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from fabricheck.locate.search.background import Setting
from fabricheck.locate.search.explanation import Explanation, Hypothesis
from fabricheck.locate.search.intermittent import Flapper
from fabricheck.locate.search.model import LEAST_ROUNDS, SMALL_CLUSTER
from fabricheck.locate.search.network import Element, EndpointId, Network
from fabricheck.locate.search.pooled import PoolFault
from fabricheck.locate.search.pools import Pool
from fabricheck.locate.search.probes import ReadingId
from fabricheck.locate.search.scale import FAILED, centre_and_spread
from fabricheck.locate.search.sharing import is_an_even_split
from fabricheck.locate.search.strays import Strays

# More slow cables than both this number and this share are traffic.
# In a small fabric, so are more than the last share.
_MOST_FAULTS = 6
_MOST_FAULTY_SHARE = 0.02
_SMALL_FABRIC_SHARE = 0.15
_MOST_SLOW_SPINES = 3
# A train of packets does not yield to other traffic, which seldom makes it lose packets or most of its speed.
_SMALL_FABRIC_SHARE_OF_TRAINS = 0.35

# Slow readings that the worst few parts do not explain are traffic if they are this common,
# and this far above what the probes within a leaf lead one to expect.
_LEAST_BUSY_SHARE = 0.04
_TIMES_LOCAL = 2
_DEVIATIONS = 4
_LEAST_EXCESS = 4  # readings

_SPINE_SHARE = 1.25  # times its own share of the flows: a slow spine cannot spoil more
_CABLE_SHARE = 2  # there are fewer flows to judge a cable by
_ALL_PAIRS = 0.9
_MOST_FLOWS_SHARE = 0.8
_FEW_POOLS = 2  # may be bad in the smallest fabric
_LEAST_PARTS = 4  # one of fewer spoils as many flows as other jobs do

_CROWDED_SHARE = 0.15  # of the flows between adapters that can run well, with no topology
_LEAST_CROWDED = 6  # readings
_LEAST_BUSY_PAIRS = 3  # one bad cable seldom lies between so many neighbours
_BUSY_PAIRS_SHARE = 0.005  # of the adapters: in a large fabric, some pairs have many one-offs
_UNEVEN_SHARE = 0.25  # of the slow flows: some of ours get what a slower one leaves of a link
_OFTEN_SLOW = 4  # readings of one pair
_THIN_FLOWS = 16
_THIN_ONE_IN = 8  # adapters
_QUIET_FLOWS = 12  # so few seldom meet, nor do those of one adapter in...
_QUIET_ONE_IN = 16


def _most_faults(parts: int, small_share: float = _SMALL_FABRIC_SHARE) -> int:
    few = max(_MOST_FAULTS, _MOST_FAULTY_SHARE * parts)
    return max(1, math.floor(min(few, small_share * parts)))


def is_between_leaves(network: Network, part: Element) -> bool:
    return network.kind(part) in ("cable", "switch") and part not in network.members


def core_faults(explanation: Explanation) -> list[Hypothesis]:
    """The lasting faults, proven or not, of cables and spines."""
    return [fault for fault in explanation.faults if is_between_leaves(explanation.network, fault.part)]


def core_flappers(explanation: Explanation, flappers: Sequence[Flapper]) -> list[Flapper]:
    return [one for one in flappers if is_between_leaves(explanation.network, one.part)]


def spoils_a_whole_leaf(explanation: Explanation, faults: Sequence[Hypothesis]) -> bool:
    """Whether these faults take every uplink of some leaf, which is more like one trouble than several."""
    network = explanation.network
    cables = {fault.part for fault in faults if network.is_cable(fault.part)}
    ends = Counter(end for cable in cables for end in (network.head[cable], network.tail[cable]))
    return any(end in network.members and 1 < len(network.trunks[end]) == bad for end, bad in ends.items())


def cables_are_busy(explanation: Explanation, flappers: Sequence[Flapper], *, trains: bool = False) -> bool:
    """With routes: whether more probes over cables were slow than a few faults can explain."""
    network, log = explanation.network, explanation.log
    most = _most_faults(sum(cable in log.through for cable in network.cable_links) // 2)
    if trains:
        most = _most_faults(len(network.cables), _SMALL_FABRIC_SHARE_OF_TRAINS)
    slow = [fault for fault in core_faults(explanation) if fault.level != FAILED]
    lasting = [fault for fault in slow if len({log.round_of[one] for one in fault.support}) > 1]
    spines = [fault for fault in lasting if not network.is_cable(fault.part)]
    flapping = [one for one in core_flappers(explanation, flappers) if one.likely and log.speeds[one.bad[0]]]
    troubled = {fault.part for fault in lasting} | {flapper.part for flapper in flapping}
    if len(troubled) > max(most, len(spines)) or len(spines) > _MOST_SLOW_SPINES:
        return True
    if spoils_a_whole_leaf(explanation, lasting):
        return True

    causes = [fault.readings for fault in slow] + [one.bad for one in core_flappers(explanation, flappers)]
    causes = sorted(causes, key=len, reverse=True)[: max(most, len(spines))]
    causes += [one.readings for one in explanation.hypotheses if one not in slow]
    causes += [one.bad for one in flappers if one.likely and not is_between_leaves(network, one.part)]
    explained = explanation.excused.union(*causes)
    routed = [one for one, probe in enumerate(log.probes) if probe.is_routed and one not in explained]
    return _are_too_often_slow(explanation, routed)


def _are_too_often_slow(explanation: Explanation, readings: Sequence[ReadingId]) -> bool:
    """Traffic lasts and a burst of one-offs does not, so of several rounds the worst is left out."""
    scale, round_of = explanation.scale, explanation.log.round_of
    total = Counter(round_of[one] for one in readings)
    slow = Counter(round_of[one] for one in readings if scale.clearly_bad < scale.losses[one] < FAILED)
    if len(total) >= LEAST_ROUNDS:
        for worst, _ in slow.most_common(1):
            del total[worst], slow[worst]
    expected = total.total() * _TIMES_LOCAL * explanation.background.overall(scale.clearly_bad)
    excess = max(_LEAST_EXCESS, _DEVIATIONS * math.sqrt(expected))
    return slow.total() > max(_LEAST_BUSY_SHARE * total.total(), expected + excess)


def pools_are_busy(explanation: Explanation, faults: Sequence[PoolFault]) -> bool:
    """Without routes: whether more flows are slow than a few bad cables or one spine would make so."""
    slow = [fault for fault in faults if fault.confirmed and fault.level != FAILED]
    log, troubles, seen = explanation.log, 0, set[Pool]()
    for fault in slow:
        troubles += seen.isdisjoint(fault.pools[:1])
        seen.update(fault.pools)
    if troubles > max(_most_faults(sum(pool.kind == "cable" for pool in log.across)), _FEW_POOLS):
        return True
    flows = max(map(len, log.across.values()), default=0)
    for fault in slow:
        # A pool stands out by the flows that miss it. If hardly any do, its readings must look like a fault.
        cables = (pool for pool in fault.pools if pool.kind == "cable")
        stands_out = any(len(log.across[pool]) < _MOST_FLOWS_SHARE * flows for pool in cables)
        if not stands_out and not _fits_one_part(explanation, fault):
            return True
    return False


def _fits_one_part(explanation: Explanation, fault: PoolFault) -> bool:
    """One slow part of a pool spoils its share of the pairs, and all of them alike."""
    log, scale, pool = explanation.log, explanation.scale, fault.pools[0]
    best: dict[tuple[EndpointId, EndpointId], float] = {}
    for reading in log.across[pool]:
        if not explanation.is_blamed(reading):
            pair = log.probes[reading].pair
            best[pair] = min(scale.losses[reading], best.get(pair, FAILED))
    share = sum(loss > scale.as_bad_as(fault.level) for loss in best.values()) / max(len(best), 1)
    _, spread = centre_and_spread([scale.losses[reading] for reading in fault.bad])
    if share >= _ALL_PAIRS:  # it is the only one, or packets are sprayed over it
        return spread <= scale.slow and (len(pool.parts) == 1 or pool.kind == "cable")
    if pool.kind == "switch" and spread > scale.slow:
        return False
    most = _SPINE_SHARE if pool.kind == "switch" else _CABLE_SHARE
    return len(pool.parts) >= _LEAST_PARTS and share <= most / len(pool.parts)


def thin_flows(network: Network) -> int:
    """The most flows in a round whose readings count as proof, where flows get in each other's way."""
    return max(_THIN_FLOWS, len(network.endpoints) // _THIN_ONE_IN)


def quiet_flows(network: Network) -> int:
    """So few flows seldom meet, so that if they are slow, the traffic is not ours."""
    return max(_QUIET_FLOWS, len(network.endpoints) // _QUIET_ONE_IN)


def is_crowded(explanation: Explanation) -> bool:
    """With no topology: whether the first pairs were often slow, though their adapters can run well."""
    log, cleared, scale = explanation.log, explanation.cleared, explanation.scale
    if len(explanation.network.hosts) <= SMALL_CLUSTER:
        return False
    first = (one for one in log.in_round.get(1, ()) if log.speeds[one])
    able = [scale.losses[one] for one in first if cleared.issuperset(log.probes[one].adapter_links)]
    slow = sum(loss > scale.clearly_bad for loss in able)
    return slow >= _LEAST_CROWDED and slow > _CROWDED_SHARE * len(able)


def is_more_than_our_own(explanation: Explanation, strays: Strays) -> bool:
    """With no topology: whether slow flows often fit no link that was split evenly among our own."""
    log, scale = explanation.log, explanation.scale
    slow = [reading for reading in strays.readings if log.speeds[reading]]
    others = sum(not is_an_even_split(log, scale, reading) for reading in slow)
    return others >= max(_LEAST_CROWDED, _UNEVEN_SHARE * len(slow))


def paths_are_busy(
    explanation: Explanation, strays: Strays, flappers: Sequence[Flapper], *, crowded: bool
) -> bool:
    """With no topology: whether healthy adapters were slow together even with few of our flows about."""
    log = explanation.log
    if not crowded:
        flapping = {reading for flapper in flappers if flapper.likely for reading in flapper.bad}
        slow = (one for one in strays.readings if log.speeds[one] and one not in flapping)
        times = Counter(frozenset(log.probes[reading].pair) for reading in slow)
        often = {pair for pair, number in times.items() if number >= _OFTEN_SLOW}
        never_well = (pair for pair in strays.pairs if pair.loss != FAILED and len(pair.readings) > 1)
        often.update(frozenset(pair.probe.pair) for pair in never_well)
        return len(often) >= max(_LEAST_BUSY_PAIRS, _BUSY_PAIRS_SHARE * len(explanation.network.endpoints))
    few = quiet_flows(explanation.network)
    quiet = [number for number, readings in log.in_round.items() if len(readings) <= few and number > 1]
    tallies = [explanation.background.tally(Setting(False, number)) for number in quiet]
    bad, total = sum(tally.bad for tally in tallies), sum(tally.total for tally in tallies)
    return bad >= _LEAST_CROWDED and bad > _TIMES_LOCAL * _CROWDED_SHARE * total
