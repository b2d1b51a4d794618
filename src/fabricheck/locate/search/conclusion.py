"""The search's evidence: its cases in words, the bad pairs that are left, and the hosts that are safe."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from statistics import median

from fabricheck.locate.evidence import (
    Fault,
    LocateEvidence,
    PairTrouble,
    Part,
    Pattern,
    Reading,
    Routing,
    Traffic,
)
from fabricheck.locate.search import traffic
from fabricheck.locate.search.assessment import Assessment
from fabricheck.locate.search.cases import Case, Cases
from fabricheck.locate.search.coverage import Coverage, adapter_speeds
from fabricheck.locate.search.model import LEAST_ROUNDS, worth_another_round
from fabricheck.locate.search.network import Element, EndpointId, receiving, sending
from fabricheck.locate.search.probes import Probe
from fabricheck.locate.search.scale import FAILED, share_left
from fabricheck.locate.search.strays import BadPair
from fabricheck.model.criteria import Criteria
from fabricheck.model.wording import count
from fabricheck.nccl.rules.line_rate import level_of_share

_FEW_HOSTS = 3  # of so few, all but one may be bad, and then every pair is slow alike
_SLOWEST_CABLES = 4  # to name in a busy fabric


class Conclusion:
    def __init__(
        self, state: Assessment, port_errors: Mapping[Element, str], routing: Routing, *, unfinished: bool
    ) -> None:
        self.state, self.port_errors, self.routing, self.unfinished = state, port_errors, routing, unfinished
        self.network, self.log, self.scale = state.network, state.log, state.scale
        self._name = [end.name for end in self.network.endpoints]

    def evidence(self, criteria: Criteria) -> LocateEvidence:
        state, network, log, scale = self.state, self.network, self.log, self.scale
        cases = Cases(state, self.port_errors).all() if scale.typical_gb_s else []  # else nothing stands out
        miscabled = dict(state.planes.miscabled())
        named = {part for case in cases for part in case.parts}
        faults = [*map(self._fault, cases)]
        faults += [self._miscabled(end, rail) for end, rail in miscabled.items() if sending(end) not in named]
        named.update(map(sending, miscabled))
        doubted = [part for part in self._doubts() if part not in named]
        named.update(doubted)
        coverage = Coverage(state, named, self.routing, unfinished=self.unfinished)
        return LocateEvidence(
            rounds=log.rounds,
            hosts=tuple(network.hosts),
            knowledge=state.atlas.knowledge,
            faults=tuple(faults),
            unconfirmed=self._describe(doubted),
            troubles=tuple(self._troubles()),
            gaps=coverage.gaps,
            port_errors=tuple(
                (network.describe(part), errors)
                for part, errors in self.port_errors.items()
                if part not in named
            ),
            cleared=coverage.cleared,
            safe_hosts=self._safe_hosts(named | state.uncleared) if self._has_a_standard(criteria) else (),
            typical_gb_s=scale.typical_gb_s,
            line_rates=tuple(sorted((rate / 8, share) for rate, share in scale.efficiency.items())),
            noise=scale.noise,
            least_slowdown=1 - math.exp(-scale.floor),
            adapters=adapter_speeds(state),
            readings=tuple(
                Reading(*self._names(probe), speed, number)
                for probe, speed, number in zip(log.probes, log.speeds, log.round_of, strict=True)
            ),
            routing=self.routing,
            traffic=self._traffic(),
            slower_rails=tuple((rail, math.exp(-loss)) for rail, loss in scale.handicaps.items()),
            planes=state.planes.apart(),
            least_intermittent=coverage.least_intermittent(),
        )

    def _doubts(self) -> Iterator[Element]:
        """The parts that were still under suspicion when the rounds ran out."""
        state = self.state
        if not self.scale.typical_gb_s:
            return
        yield from map(sending, state.planes.at_odds())
        for fault in state.faults:
            if not fault.confirmed:
                yield from (rival.part for rival in fault.with_rivals if rival.part not in state.masked)
        for flapper in state.flappers:
            often = len({self.log.round_of[reading] for reading in flapper.bad}) >= LEAST_ROUNDS
            suspect = flapper.likely or (
                often and flapper.proof > worth_another_round(self.log.rounds) and self.network.fabric
            )
            if suspect and not flapper.confirmed:
                yield from (flapper.part, *flapper.rivals)
        for pooled in state.pool_faults:
            if pooled.likely and not pooled.confirmed:
                yield from (part for pool in pooled.pools for part in pool.parts)

    def _describe(self, parts: Iterable[Element]) -> tuple[Part, ...]:
        return tuple(dict.fromkeys(map(self.network.describe, parts)))

    def _fault(self, case: Case) -> Fault:
        share = share_left(self.scale.usual(case.readings))
        speeds = [self.log.speeds[reading] for reading in case.readings]
        failures = speeds.count(None)
        rounds = {self.log.round_of[reading] for reading in case.readings}
        probes = f"{count(len(speeds), 'probe')} in {count(len(rounds), 'round')}"
        if share is not None:
            gb_s = median(filter(None, speeds))
            percent = f"{share:.0%}" if share >= 0.01 else "under 1%"
            text = f"{probes} ran at {gb_s:.3g} GB/s, {percent} of their peers' speed"
            if failures:
                text += f", and {failures} of them failed"
        elif failures < len(speeds):
            text = f"{failures} of {probes} gave no result"
        else:
            text = f"{probes} gave no result"
        culprit = None if case.culprit is None else self.network.describe(case.culprit)
        suspects = tuple(part for part in self._describe(case.suspects) if part != culprit)
        evidence = "; ".join([text, *case.remarks])
        return Fault(culprit, "failed" if share is None else "slow", share, evidence, suspects)

    def _miscabled(self, end: EndpointId, rail: str) -> Fault:
        evidence = f"it is cabled to the switches of the other hosts' {rail}, which do not reach its own rail"
        return Fault(self.network.describe(sending(end)), "failed", None, evidence, miscabled=True)

    def _names(self, probe: Probe) -> tuple[str, str]:
        return self._name[probe.src], self._name[probe.dst]

    def _troubles(self) -> Iterator[PairTrouble]:
        if not self.scale.typical_gb_s:
            return
        state, strays = self.state, self.state.strays
        kinds: dict[tuple[Pattern, bool], list[tuple[str, str]]] = {}
        lasting = {reading for pair in strays.pairs for reading in pair.readings}
        for pair in strays.pairs:
            if not state.is_located(pair.probe):
                kinds.setdefault((self._pattern(pair), pair.loss == FAILED), []).append(
                    self._names(pair.probe)
                )
        for reading in strays.readings:
            probe, failed = self.log.probes[reading], self.log.speeds[reading] is None
            shared = reading in state.explanation.excused or (state.crowded and not failed)
            if reading not in lasting and not shared and not state.is_located(probe):
                kinds.setdefault(("one-off", failed), []).append(self._names(probe))
        for (pattern, failed), pairs in kinds.items():
            yield PairTrouble(pattern, "failed" if failed else "slow", tuple(pairs))

    def _pattern(self, pair: BadPair) -> Pattern:
        if pair.loss != FAILED and pair.probe.blind and (self.state.crowded or self.state.busy):
            return "crowded"
        if pair.confirmed:
            return "repeated"
        if len(pair.conclusive) > 1:
            return "unsettled"
        return "one-off" if pair.conclusive else "crowded"

    def _traffic(self) -> Traffic | None:
        state, network, log = self.state, self.network, self.log
        if not network.fabric:
            by_others = state.busy and traffic.is_more_than_our_own(state.explanation, state.strays)
            return Traffic(len(state.strays.readings), len(log.probes)) if by_others else None
        between = sum(probe.is_routed or bool(probe.pools) for probe in log.probes)
        if not state.busy:
            return Traffic(len(state.capacity.readings), between) if state.capacity.is_loaded else None
        crossed = {link for one in state.loaded for link in log.probes[one].path if network.is_cable(link)}
        best = {link: self.scale.best(log.through[link]) for link in sorted(crossed)}
        never_well = sorted(
            (link for link in best if best[link] > self.scale.floor), key=lambda link: -best[link]
        )
        return Traffic(len(state.loaded), between, self._describe(never_well)[:_SLOWEST_CABLES])

    def _has_a_standard(self, criteria: Criteria) -> bool:
        """Few hosts cannot vouch for each other. Only the line rate can, or with TCP nothing at all."""
        network, scale = self.network, self.scale
        if len(network.hosts) > _FEW_HOSTS:
            return True
        if scale.efficiency:
            return all(level_of_share(share, criteria) == "pass" for share in scale.efficiency.values())
        return len(network.hosts) == _FEW_HOSTS or scale.is_coarse

    def _safe_hosts(self, blamed: set[Element]) -> tuple[str, ...]:
        """Those whose adapters all ran well, and are under no suspicion, nor are their leaves."""
        network, scale, loaded = self.network, self.scale, self.state.loaded
        unsafe = set()
        for index, host in enumerate(network.host_of):
            ways = [self.log.through.get(link, []) for link in (sending(index), receiving(index))]
            well = [scale.best(readings) <= scale.floor for readings in ways]
            excused = [bool(readings) and loaded.issuperset(readings) for readings in ways]
            tested = any(well) and all(map(max, well, excused))
            if not tested or not blamed.isdisjoint(network.with_ends(sending(index))):
                unsafe.add(host)
        return tuple(name for host, name in network.host_name.items() if host not in unsafe)
