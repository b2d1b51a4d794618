"""Splitting a round into waves, so that its probes do not wait for each other's GPUs or processors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fabricheck.locate.search.locator import Pair
from fabricheck.locate.search.network import Endpoint
from fabricheck.model.grouping import grouped
from fabricheck.model.hosts import HostSurvey

Ways = list[Pair]  # one or both directions between two ends, which share their processes


@dataclass
class Wave:
    groups: list[Ways] = field(default_factory=list)
    gpus: set[tuple[str, int]] = field(default_factory=set)
    ends_on: Counter[str] = field(default_factory=Counter)  # by machine


class Waves:
    """A machine runs all its probes at once until one is starved of processor time, and fewer from then on.

    Hosts that are containers on one kernel count as one machine.
    """

    def __init__(self, surveys: Iterable[HostSurvey]) -> None:
        self._surveys = {survey.name: survey for survey in surveys}
        self._most_ends: dict[str, int] = {}  # by machine

    def of(self, pairs: Sequence[Pair], gpus: Mapping[Endpoint, int]) -> list[Wave]:
        """Two processes on one GPU would take turns."""
        waves: list[Wave] = []
        for ends, ways in grouped((frozenset(pair), pair) for pair in pairs).items():
            used = {(end.host, gpus[end]) for end in ends if end in gpus}
            machines = [self._machine(end.host) for end in ends]
            with_room = (one for one in waves if one.gpus.isdisjoint(used) and self._has_room(one, machines))
            if not (wave := next(with_room, None)):
                waves.append(wave := Wave())
            wave.groups.append(ways)
            wave.gpus |= used
            wave.ends_on.update(machines)
        return waves

    def relieve(self, host: str, wave: Wave, ways: Ways) -> bool:
        """For a host that was starved in these probes. False if they had its machine to themselves."""
        machine = self._machine(host)
        carried = wave.ends_on[machine]
        if carried == sum(self._machine(end.host) == machine for end in ways[0]):
            return False
        processors = self._surveys[host].cpus if host in self._surveys else carried
        self._most_ends[machine] = min(self._most_ends.get(machine, processors), carried // 2)
        return True

    def _has_room(self, wave: Wave, machines: Sequence[str]) -> bool:
        return all(
            not wave.ends_on[one] or wave.ends_on[one] + machines.count(one) <= self._most_ends[one]
            for one in machines
            if one in self._most_ends
        )

    def _machine(self, host: str) -> str:
        survey = self._surveys.get(host)
        return survey.boot_id if survey and survey.boot_id else host
