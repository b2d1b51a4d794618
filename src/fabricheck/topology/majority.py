"""Grouping by the switches that most cables lead to, so that one odd cable neither splits nor merges."""

from __future__ import annotations

from bisect import bisect, insort
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

Wiring = tuple[int, ...]  # the switch at the end of each cable, sorted


@dataclass
class Group:
    members: list[int]  # positions in the input, ascending
    switches: set[int]


def group_by_majority(
    wirings: Sequence[Wiring],
    *,
    bystanders: Container[int] = (),
    untidiness: Callable[[int], tuple[int, ...]] = lambda _: (),
) -> list[Group]:
    """Members that are cabled alike found the groups; the others join the one with most of their cables.

    Members come in the order of their names, which settles ties. Bystanders may join a group but never shape
    one of the others. Of members that are each cabled in their own way, the tidiest is taken as the pattern.
    """
    alike: dict[tuple[bool, Wiring], list[int]] = {}
    for member, wiring in enumerate(wirings):
        alike.setdefault((member in bystanders, wiring), []).append(member)

    def credibility(key: tuple[bool, Wiring]) -> tuple[object, ...]:
        members = alike[key]
        alone = len(members) == 1
        return alone, -len(key[1]), -len(members), untidiness(members[0]) if alone else ()

    grouping = _Grouping()
    for of_bystanders in (False, True):
        keys = sorted((key for key in alike if key[0] == of_bystanders), key=credibility)
        overlapping = [key for key in keys if not grouping.found_if_apart(key[1], alike[key])]
        for key in overlapping:
            grouping.join_or_found(key[1], alike[key])
    return sorted(grouping.groups, key=lambda group: group.members[0])


class _Grouping:
    def __init__(self) -> None:
        self.groups: list[Group] = []
        self.owners: dict[int, list[int]] = {}  # switch to positions in `groups`

    def found_if_apart(self, wiring: Wiring, members: list[int]) -> bool:
        apart = self.owners.keys().isdisjoint(wiring)
        if apart:
            self._found(_main_switches(wiring), members)
        return apart

    def join_or_found(self, wiring: Wiring, members: list[int]) -> None:
        shared: Counter[int] = Counter()
        for switch, cables in Counter(wiring).items():
            for owner in self.owners.get(switch, ()):
                shared[owner] += cables
        most = max(shared.values())
        candidates = [self.groups[owner] for owner in sorted(shared) if shared[owner] == most]
        best = min(candidates, key=lambda group: (_distance(group.members, members[0]), len(group.members)))
        # With two rails, one misplaced cable is already half of a host's cables.
        stray = len(members) == 1 or 3 * len(members) <= len(best.members)
        if 2 * most > len(wiring) or (2 * most == len(wiring) and stray):
            self._join(best, wiring, members)
        else:
            switches = _main_switches(wiring)
            own = switches - self.owners.keys()
            self._found(own if len(members) == 1 and 2 * len(own) > len(switches) else switches, members)

    def _found(self, switches: set[int], members: list[int]) -> None:
        for switch in switches:
            self.owners.setdefault(switch, []).append(len(self.groups))
        self.groups.append(Group(members, switches))

    def _join(self, group: Group, wiring: Wiring, members: list[int]) -> None:
        for member in members:
            insort(group.members, member)
        # The founders may have lacked a cable that these have. The first group shows how many are usual.
        widened = group.switches | (_main_switches(wiring) - self.owners.keys())
        if group.switches.issubset(wiring) or len(widened) <= len(self.groups[0].switches):
            group.switches = widened


def _main_switches(wiring: Wiring) -> set[int]:
    """Where several cables go to each switch, one that goes elsewhere is not part of the pattern."""
    switches = set(wiring)
    if len(switches) == len(wiring):
        return switches
    cables = Counter(wiring)
    most = max(cables.values(), default=0)
    return {switch for switch, number in cables.items() if 2 * number >= most}


def _distance(members: list[int], member: int) -> int:
    at = bisect(members, member)
    return min(abs(member - neighbour) for neighbour in members[max(at - 1, 0) : at + 1])
