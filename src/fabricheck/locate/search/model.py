"""The statistical model that every verdict of the search rests on.

A reading is the loss of one probe: the logarithm of its peers' speed over its own. `scale.py` finds the
peers' speed and the noise. A reading is good if noise could explain its loss, and else bad.

A bad reading has one of four causes:

1. Something that is no fault, and that the readings themselves show: a link shared with another probe or
   another job, or rails that do not reach each other. Such a reading is *excused*, and counts neither for
   nor against a part (`assessment.py`).
2. Chance. Healthy paths give one-off bad readings, at a rate that is measured in the same run, on the same
   kind of path and in the same round (`background.py`).
3. A lasting fault, which spoils every probe that crosses the part (`explanation.py`).
4. A fault that spoils some of them. Either it comes and goes (`intermittent.py`), or it is one of a pool of
   cables or switches among which flows choose unseen (`pooled.py`).

The *proof* of a fault is the logarithm of how much likelier the readings are with it than with chance alone.
A healthy part reaches a proof of x with a probability of at most exp(-x), however long it is retested. So a
bar of log(parts / FALSE_BLAME) keeps the chance of framing any part in a run below FALSE_BLAME.

Escaping blame does not make a part sound. One that had bad readings is retested until they are likelier
without a fault than with one, and it is not cleared unless they are (`doubts.py`).
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from fabricheck.locate.evidence import PartKind

Loss = float  # the logarithm of expected over measured speed
Proof = float  # the logarithm of a likelihood ratio

FALSE_BLAME = 0.001  # the accepted chance that one-off readings frame some part in a run
LEAST_ROUNDS = 3  # whatever the odds say, a passing disturbance can span two rounds
ONE_WAY_ODDS = 10  # against a fault that acts in one direction only
STILL_SUSPECT: Proof = math.log(1000)  # how much less likely than the best explanation a suspect may be

# How many readings of one round count as proof. A hiccup on one host spoils all its probes of that round.
MOST_READINGS: dict[PartKind, float] = {"host": 1.25, "adapter": 1.25, "cable": 2, "switch": 2}
READINGS_FOR_A_RETEST = 2  # a retest frames nobody, so both directions count in full towards one

# A fault that comes and goes is taken to spoil one of these shares of its part's probes, or of its rounds.
BAD_SHARES = (0.3, 0.6)

# A single reading counts as bad only this many times above the least loss to blame. Or a part that is just
# within the limit would be blamed for its worse readings.
CLEARLY_BAD = 1.5

# What a part's proof earns it.
WORTH_A_RETEST: Proof = -2.5  # within the usual rounds
_WORTH_CLEARING: Proof = -1  # retests after them; a fault that is near the limit may have had a quiet spell
IN_DOUBT: Proof = 0  # a fault fits its readings better than chance does, so it is not called sound
WORTH_MORE_ROUNDS: Proof = 1.5  # it is a suspect, which other probes avoid
_MORE_EACH_ROUND: Proof = 0.15  # a fault gains several times this in a round; a hovering suspect does not

# The rounds of a search.
USUAL_ROUNDS = 16  # it goes on after these only for a suspect
MOST_ROUNDS = 48  # a part that is bad in 30% of its rounds is proven by then, 19 times in 20
_CLEARING_ROUNDS = 24  # after these, only a part that is in doubt is worth clearing
WATCHED_ROUNDS = 14  # such a part shows in one of these, 99 times in 100
# Where flows get in each other's way, about so many rounds go on finding partners and quiet retests. They
# watch nobody, so the watch goes on for as many more.
ROUNDS_LOST_TO_CROWDING = 8

SMALL_CLUSTER = 8  # hosts: so few mostly share a switch, and cannot crowd it


def bar(candidates: int) -> Proof:
    """The proof that blame needs, where any of so many parts could have been unlucky."""
    return math.log(max(candidates, 1) / FALSE_BLAME)


def worth_another_round(rounds: int) -> Proof:
    """The proof that keeps a suspect under test after so many rounds."""
    return WORTH_MORE_ROUNDS + _MORE_EACH_ROUND * max(rounds - USUAL_ROUNDS, 0)


def worth_clearing(rounds: int) -> Proof:
    """The doubt that keeps a part under test after so many rounds."""
    return _WORTH_CLEARING if rounds < _CLEARING_ROUNDS else IN_DOUBT


def either(stories: Iterable[tuple[float, Proof]]) -> Proof:
    """The proof that one of several stories is true, from the prior share and the proof of each."""
    weighted = [math.log(share) + proof for share, proof in stories]
    best = max(weighted)
    return best + math.log(sum(math.exp(one - best) for one in weighted))


def if_sometimes(share: float, chance: float, bad: int, good: int) -> Proof:
    """For a fault that spoils a share of the probes, where chance alone spoils some too."""
    return bad * math.log((share + (1 - share) * chance) / chance) + good * math.log(1 - share)
