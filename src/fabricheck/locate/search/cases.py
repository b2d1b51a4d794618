"""From confirmed faults to culprits and suspects.

Each confirmed fault becomes a case. It has a culprit only if no other part fits its readings, and else a list
of suspects. Cases that are one trouble are joined, and error counters may then choose among the suspects.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby

from fabricheck.locate.evidence import label
from fabricheck.locate.search.assessment import Assessment
from fabricheck.locate.search.capacity import Shortfall
from fabricheck.locate.search.explanation import Hypothesis
from fabricheck.locate.search.intermittent import Flapper
from fabricheck.locate.search.network import NOWHERE, Element, is_sending, sending
from fabricheck.locate.search.pooled import PoolFault
from fabricheck.locate.search.probes import ReadingId
from fabricheck.model.wording import count

_SWITCH_LIKELY = "they are neighbours on one rail, so a switch is likely"
_HOSTS_OR_LEAVES = "every host on these switches is bad, so either the hosts are at fault or the switches"
_LEAST_RUN = 4  # this many neighbours that are equally slow on one rail point at a switch
_EQUALLY_SLOW = 2  # their losses may differ by a slow reading's to either side
_LEAST_HOSTS_ON_A_LEAF = 3  # fewer may well be bad together


@dataclass(eq=False)
class Case:
    """A fault before it is put into words."""

    culprit: Element | None
    suspects: list[Element]
    readings: list[ReadingId]
    remarks: list[str] = field(default_factory=list)

    @property
    def parts(self) -> list[Element]:
        return self.suspects if self.culprit is None else [self.culprit, *self.suspects]


class Cases:
    def __init__(self, state: Assessment, port_errors: Mapping[Element, str]) -> None:
        self.state, self.port_errors = state, port_errors
        self.atlas, self.network, self.log, self.scale = state.atlas, state.network, state.log, state.scale

    def all(self) -> list[Case]:
        state = self.state
        cases = [self._lasting(fault) for fault in state.faults if fault.confirmed]
        cases += [self._intermittent(flapper) for flapper in state.flappers if flapper.confirmed]
        cases = self._group_runs(self._hosts_or_leaves(self._fold_into_owners(self._join_adapters(cases))))
        cases += [self._pooled(fault) for fault in state.pool_faults if fault.confirmed]
        cases += [_short_of_capacity(one) for one in state.shortfalls if one.confirmed]
        return [self._consult_counters(case) for case in _merge_overlapping(cases)]

    def _lasting(self, fault: Hypothesis) -> Case:
        network = self.network
        tied = list(dict.fromkeys([one.part for one in fault.with_rivals] + self._unvouched_partners(fault)))
        if fault.one_way or (len(tied) > 1 and not self._are_host_and_adapter(tied)):
            tied += self._possibly_crossed(fault.support)
        if len(tied) > 1 or not fault.one_way:
            return self._among(tied, fault.support)
        [link] = fault.elements
        if network.is_cable(link):
            remark = f"only towards {label(network.describe(network.head[link]))}"
            return Case(fault.part, [], fault.support, [remark])
        case = self._among(tied, fault.support)
        case.remarks.append("only when it sends" if is_sending(link) else "only when it receives")
        return case

    def _intermittent(self, flapper: Flapper) -> Case:
        case = self._among([flapper.part, *flapper.rivals], flapper.bad)
        case.remarks.append(
            f"it comes and goes, and spoilt {len(flapper.bad)} of {len(flapper.readings)} probes"
        )
        return case

    def _among(self, tied: list[Element], readings: list[ReadingId]) -> Case:
        """No probe can tell a host from its only adapter, and it is the host that is taken out."""
        network, first = self.network, min(tied)
        if network.is_adapter(first) and network.are_host_and_only_adapter([*tied, network.owner(first)]):
            return Case(network.owner(first), [first], readings)
        return Case(None, tied, readings) if len(tied) > 1 else Case(first, [], readings)

    def _are_host_and_adapter(self, parts: list[Element]) -> bool:
        first = min(parts)  # adapters are numbered before hosts
        return len(parts) == 2 and self.network.is_adapter(first) and self.network.owner(first) in parts

    def _unvouched_partners(self, fault: Hypothesis) -> list[Element]:
        """A host or an adapter is blamed only if it was slow with a partner that is known to be sound."""
        network, scale = self.network, self.scale
        if network.kind(fault.part) not in ("host", "adapter"):
            return []
        own = set(network.links_of(fault.part))
        ends = [link for reading in fault.support for link in self.log.probes[reading].adapter_links]
        partners = [link for link in ends if link not in own]
        if any(scale.best(self.log.through[link]) < fault.level - scale.slow for link in partners):
            return []
        if network.is_host(fault.part):
            return [network.owner(link) for link in partners]
        return [network.part_of(link) for link in partners]

    def _possibly_crossed(self, readings: list[ReadingId]) -> list[Element]:
        """The unseen parts that could lie on all these paths, as the last cable to an adapter does."""
        first, *rest = (self.log.probes[reading].pools for reading in readings)
        return [part for pool in first if all(pool in pools for pools in rest) for part in pool.parts]

    def _join_adapters(self, cases: list[Case]) -> list[Case]:
        """A host is at fault if all its adapters are, even if each in its own way."""
        network = self.network
        of_adapter = {}
        for case in cases:
            first = min(case.parts)
            if network.is_adapter(first) and {*case.parts} <= {first, network.owner(first)}:
                of_adapter[first] = case
        joined: set[Case] = set()
        blamed = {case.culprit for case in cases}
        for host in dict.fromkeys(map(network.owner, of_adapter)):
            if host not in blamed and all(adapter in of_adapter for adapter in network.leaving[host]):
                own = [of_adapter[adapter] for adapter in network.leaving[host]]
                joined.update(own)
                cases.append(Case(host, [], [reading for case in own for reading in case.readings]))
        return [case for case in cases if case not in joined]

    def _hosts_or_leaves(self, cases: list[Case]) -> list[Case]:
        """Hosts that fill their leaves read the same as those leaves, if they have no others."""
        network, by_culprit = self.network, {case.culprit: case for case in cases}
        leaves = {host: {network.head[link] for link in network.leaving[host]} for host in network.host_name}
        hosts_on = {leaf: {network.host_of[end] for end in ends} for leaf, ends in network.members.items()}
        by_leaves = {host for host, own in leaves.items() if len(own) > 1 and by_culprit.keys() >= own}
        hosts = by_leaves | (by_culprit.keys() & leaves.keys())
        if hosts:  # the last of them may have had only the others as partners
            hosts |= leaves.keys() - self.state.explanation.cleared
        for leaf, own in hosts_on.items():
            if leaf in by_culprit and own.isdisjoint(by_leaves):
                continue
            if own <= hosts and (len(own) >= _LEAST_HOSTS_ON_A_LEAF or not own.isdisjoint(by_leaves)):
                # A host that is worse than all the rest stays a culprit.
                parts = [leaf] if leaf in by_culprit else sorted(own & by_culprit.keys())
                told = [by_culprit[part] for part in parts]
                readings = [reading for case in told for reading in case.readings]
                suspects = [leaf, *sorted(host for host in own if host in parts or host not in by_culprit)]
                if told:
                    cases = [case for case in cases if case not in told]
                    cases.append(Case(None, suspects, readings, [_HOSTS_OR_LEAVES]))
        return cases

    def _fold_into_owners(self, cases: list[Case]) -> list[Case]:
        """A bad host or switch is not equally bad on every port. Only a few that stand out are named too."""
        network = self.network
        first_case = {case.culprit: case for case in reversed(cases) if case.culprit is not None}
        folded: set[Element] = set()
        for owner in first_case.keys() & network.leaving.keys():
            wires = {network.part_of(link) for link in network.leaving[owner] if link in self.log.through}
            worse = wires & first_case.keys()
            if _are_many(len(worse), len(wires)):
                folded |= worse
        kept = {case for culprit, case in first_case.items() if culprit not in folded}
        return [case for case in cases if case.culprit is None or case in kept]

    def _group_runs(self, cases: list[Case]) -> list[Case]:
        """With no topology, a bad leaf looks like one rail of neighbouring hosts."""
        network, by_culprit = self.network, {case.culprit: case for case in cases}
        for members in self.atlas.rails.values():
            if network.has_ports and network.leaf_of[members[0]] != NOWHERE:
                continue
            for blamed, run in groupby(map(sending, members), key=lambda adapter: adapter in by_culprit):
                adapters = list(run)
                if not blamed or len(adapters) < _LEAST_RUN:
                    continue
                alike = [by_culprit[adapter] for adapter in adapters]
                losses = [self.scale.usual(case.readings) for case in alike]
                if max(losses) - min(losses) <= _EQUALLY_SLOW * self.scale.slow:
                    readings = [reading for case in alike for reading in case.readings]
                    cases = [case for case in cases if case not in alike]
                    cases.append(Case(None, adapters, readings, [_SWITCH_LIKELY]))
        return cases

    def _pooled(self, fault: PoolFault) -> Case:
        """An adapter that never ran well within its leaf may be at fault itself."""
        network, log, ends = self.network, self.log, self.network.endpoints
        first = log.probes[fault.bad[0]]
        example = f"{ends[first.src].name} to {ends[first.dst].name}"
        remarks = [f"the adapters of these pairs, such as {example}, run well with others"]
        suspects = [part for pool in fault.pools for part in pool.parts]
        for end in first.pair:
            in_all = all(end in log.probes[reading].pair for reading in fault.bad)
            if in_all and all(log.probes[reading].blind for reading in log.through.get(sending(end), ())):
                suspects += [sending(end), network.leaf_of[end]]
        if len(suspects) == 1:
            return Case(suspects[0], [], fault.bad, remarks)
        return Case(None, suspects, fault.bad, remarks)

    def _consult_counters(self, case: Case) -> Case:
        """Errors on the port of just one suspect settle the matter."""
        parts = case.suspects if case.culprit is None else [case.culprit]
        noisy = [part for part in parts if part in self.port_errors]
        if len(noisy) == 1:
            if case.culprit is None:
                case.remarks.append(f"of {count(len(parts), 'suspect')} it alone counts errors")
                case.culprit, case.suspects = noisy[0], []
            case.remarks.append(self.port_errors[noisy[0]])
        elif noisy:
            case.suspects = list(dict.fromkeys(noisy + case.suspects))
            case.remarks.append(f"the first {len(noisy)} count port errors")
        return case


def _short_of_capacity(shortfall: Shortfall) -> Case:
    lack = 1 - math.exp(-shortfall.lack)
    cables = len(shortfall.pools[0].parts)
    remark = (
        f"under full load these uplinks carry {lack:.0%} less than other leaves', "
        f"which is the rate of {lack * cables:.1f} of the {cables} cables"
    )
    return Case(None, [part for pool in shortfall.pools for part in pool.parts], shortfall.readings, [remark])


def _are_many(worse: int, wires: int) -> bool:
    """Too many of an owner's wires to be faults of their own: half, or a quarter if that is two or more."""
    return worse >= wires / 2 or worse >= max(2, wires / 4)


def _merge_overlapping(cases: list[Case]) -> list[Case]:
    """Open cases that share a suspect are one case."""
    merged: list[Case] = []
    for case in cases:
        if case.culprit is None:
            own = set(case.suspects)
            overlapping = [other for other in merged if other.culprit is None and own & set(other.suspects)]
            for other in overlapping:
                merged.remove(other)
                suspects = list(dict.fromkeys(other.suspects + case.suspects))
                case = Case(None, suspects, sorted({*other.readings, *case.readings}), other.remarks)
        merged.append(case)
    return merged
