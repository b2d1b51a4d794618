"""Without routes: the first flows beyond an adapter's neighbour, and repeats of the bad ones."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

from fabricheck.locate.search.assessment import Assessment
from fabricheck.locate.search.atlas import Atlas, RailKey
from fabricheck.locate.search.model import USUAL_ROUNDS
from fabricheck.locate.search.network import Element, EndpointId, Link, receiving, sending
from fabricheck.locate.search.rounds import Round, rotated
from fabricheck.locate.search.scale import FAILED
from fabricheck.locate.search.strays import BadPair

UPLINKS_PER_FLOW = 4  # in a crowd this thin, few flows meet on a link

# The rounds in which leaves probe their neighbours, and then distant leaves.
_NEAR_ROUND = 2
_FAR_ROUND = 3
# So many rounds with a flow for each uplink show a pool that is short, and so many more prove it.
_LEAST_FULL_ROUNDS = 2
_MOST_FULL_ROUNDS = 5
_LAST_FULL_ROUND = 10
# A pair that was bad once may start a round up to these; after that it rides along with the rest.
_LAST_FOR_KNOWN_PAIRS = 2
LAST_FOR_BLIND_PAIRS = 6

_ENOUGH_BAD_PAIRS = 8  # with so many proven, new ones add nothing
_RAIL_TEST_PAIRS = 3  # between each rail and the next

# How unlike a shared link a loss is, as a negative log-likelihood.
_SHARING_NOISE = 0.04  # the deviation of a loss from that of an exact half or third
_MOST_MISFIT = 6  # one odd reading proves no more than this
_MOST_SHARING_LOSS = 3  # some twenty flows on one link
_LIKELY_FAULT = 3  # sharing gives such a loss about once in twenty times

EndPair = tuple[EndpointId, EndpointId]


def screening(state: Assessment, round_: Round, is_usable: Callable[[Link], bool]) -> list[EndPair]:
    """Flows from leaf to leaf: to the next one, then to one far away, then to the others in turn."""
    atlas, number = round_.atlas, round_.number
    if not atlas.network.fabric:
        return _other_neighbours(atlas) if number == _NEAR_ROUND else []
    if atlas.forwarding or (number > _FAR_ROUND and not _wants_full_load(state, number)):
        return []
    network, pairs = atlas.network, list[EndPair]()
    for ring in rings_of_leaves(atlas):
        # Halfway round; a ring of three has no far side, and goes backwards.
        far = 2 if len(ring) == 3 else len(ring) // 2
        steps = {_NEAR_ROUND: 1, _FAR_ROUND: far}.get(number, 1 + (number + 1) % (len(ring) - 1))
        for source, target in zip(ring, rotated(ring, steps), strict=True):
            # No more flows than uplinks, to adjacent ports: static routing gives those an uplink each.
            width = min(len(network.trunks[source]), len(network.trunks[target]))
            senders = [member for member in network.members[source] if is_usable(sending(member))]
            receivers = [member for member in network.members[target] if is_usable(receiving(member))]
            receivers = receivers[:width] if number == _NEAR_ROUND else receivers[-width:]
            pairs += zip(rotated(senders, 1), receivers, strict=False)
    return pairs


def _wants_full_load(state: Assessment, number: int) -> bool:
    """Where flows spread evenly, one for each uplink crosses them all, and shows what they can carry."""
    if state.quick or state.busy or number > _LAST_FULL_ROUND:
        return False
    capacity = state.capacity
    if not capacity.is_even or capacity.is_loaded:
        return False
    in_doubt = any(not one.confirmed or len(one.pools) > 1 for one in state.shortfalls)
    return capacity.full_rounds < (_MOST_FULL_ROUNDS if in_doubt else _LEAST_FULL_ROUNDS)


def rings_of_leaves(atlas: Atlas) -> list[list[Element]]:
    """The leaves of each rail. A rail with one leaf reaches the spines only through another such rail."""
    rings: dict[RailKey, list[Element]] = {}
    for leaf, members in atlas.network.members.items():
        rings.setdefault(atlas.rail_key(members[0]), []).append(leaf)
    alone: dict[Element, list[Element]] = {}
    for (_, island), ring in rings.items():
        if len(ring) == 1:
            alone.setdefault(island, []).extend(ring)
    return [ring for ring in [*rings.values(), *alone.values()] if len(ring) > 1]


def _other_neighbours(atlas: Atlas) -> list[EndPair]:
    """With the first round's pairs these close a ring, which shows a fabric that is cut in two."""
    pairs = []
    for members in atlas.neighbourhoods:
        for a, b in zip(members[1::2], [*members[2::2], members[0]], strict=False):
            pairs += [(a, b), (b, a)]
    return pairs


def across_the_ring(round_: Round) -> bool:
    """If every other host is slow, so is every pair of the ring, and with no line rate all would pass."""
    network, before = round_.atlas.network, len(round_.probes)
    if not network.fabric and not any(end.gbit_s for end in network.endpoints):
        for members in (members for members in round_.atlas.neighbourhoods if len(members) > 3):
            round_.pair_up(members[::2])
            round_.pair_up(members[1::2])
    return len(round_.probes) > before


def cross_rails(round_: Round, is_usable: Callable[[Link], bool]) -> None:
    """A few flows from each rail to the next, to learn whether they reach each other."""
    atlas = round_.atlas
    islands: dict[Element, list[list[EndpointId]]] = {}
    for (_, island), members in atlas.rails.items():
        islands.setdefault(island, []).append(members)
    for rails in (rails for rails in islands.values() if len(rails) > 1):
        for ours, theirs in zip(rails, rotated(rails, 1), strict=True):
            senders = [end for end in ours if is_usable(sending(end))]
            senders = round_.random.sample(senders, min(len(senders), _RAIL_TEST_PAIRS))
            receivers = [end for end in theirs if is_usable(receiving(end))]
            round_.random.shuffle(receivers)
            for src in senders:
                free = (dst for dst in receivers if round_.is_free(src, dst))
                if (dst := next(free, None)) is not None:
                    round_.add(atlas.probe(src, dst)._replace(staged=True))


def repeat_pairs(state: Assessment, round_: Round) -> bool:
    """Run again the pairs that have never run well, and say whether that is worth a round."""
    pairs = [pair for pair in state.strays.pairs if not pair.confirmed or pair.probe.pools]
    if state.crowded or (state.busy and not state.network.fabric):
        pairs = [pair for pair in pairs if pair.loss == FAILED]
    if sum(pair.confirmed for pair in state.strays.pairs) >= _ENOUGH_BAD_PAIRS and not state.network.fabric:
        pairs = [pair for pair in pairs if len(pair.conclusive) > 1]
    crowd: Counter[tuple[str, Element]] = Counter()  # the flows out of and into each leaf
    needed = False
    for pair in sorted(pairs, key=lambda pair: (-len(pair.conclusive), -_surprise(pair))):
        located = state.is_located(pair.probe)
        if (located and (pair.confirmed or not state.quick)) or (
            pair.confirmed and round_.number > USUAL_ROUNDS
        ):
            continue
        if _repeat(round_, pair, crowd) and not located:
            last = LAST_FOR_BLIND_PAIRS if pair.probe.blind else _LAST_FOR_KNOWN_PAIRS
            needed |= len(pair.conclusive) > 1 or round_.number <= last
    return needed


def _repeat(round_: Round, pair: BadPair, crowd: Counter[tuple[str, Element]]) -> bool:
    """A likely fault runs with its links to itself. Likely victims of sharing run in a thinner crowd."""
    network, probe = round_.atlas.network, pair.probe
    alone = False
    if probe.blind and pair.loss == FAILED:  # sharing makes no probe fail
        fits = round_.is_free(probe.src, probe.dst)
    elif not probe.blind or len(pair.readings) > 1 or (network.fabric and _is_likely(pair)):
        alone = True
        fits = round_.has_room(probe, alone=True)
    else:
        sides = [("out", network.leaf_of[probe.src]), ("in", network.leaf_of[probe.dst])]
        # A fabric that is not known is taken to have an uplink for each host.
        room = {side: len(network.trunks.get(side[1], network.hosts)) // UPLINKS_PER_FLOW for side in sides}
        fits = all(crowd[side] <= room[side] for side in sides) and round_.has_room(probe)
        if fits:
            crowd.update(sides)
    if fits:
        round_.add(probe, alone=alone, crowded=not alone)
    return fits


def _is_likely(pair: BadPair) -> bool:
    return bool(pair.conclusive) or _surprise(pair) > _LIKELY_FAULT


def _surprise(pair: BadPair) -> float:
    """Sharing a link leaves a half, a third or a quarter, so other speeds are the first to be retested."""
    flows = max(2, round(math.exp(min(pair.loss, _MOST_SHARING_LOSS))))
    misfit = ((pair.loss - math.log(flows)) / _SHARING_NOISE) ** 2 / 2
    rarity = math.lgamma(flows)  # that so many flows meet: one in (flows - 1) factorial
    return min(misfit, _MOST_MISFIT) + rarity
