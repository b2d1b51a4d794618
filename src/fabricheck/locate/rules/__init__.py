"""The locator's evidence as findings: what is at fault, how fast the rest ran, and what was not tested."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fabricheck.locate.evidence import SIMULATED, LocateEvidence
from fabricheck.locate.rules.census import census
from fabricheck.locate.rules.conditions import conditions
from fabricheck.locate.rules.coverage import judge_coverage
from fabricheck.locate.rules.faults import judge_fault
from fabricheck.locate.rules.pairs import judge_trouble
from fabricheck.locate.rules.paths import judge_paths
from fabricheck.locate.rules.standard import judge_standard
from fabricheck.model.criteria import Criteria
from fabricheck.model.findings import Finding, declare
from fabricheck.model.wording import count

_ALL_FAILED = declare("locate.all-failed", ["fail"], "No probe gave a result, so no part stands out")
_CANNOT_PROBE = declare("locate.cannot-probe", ["unknown"], "The probes could not start or go on")
_INCOMPLETE_INPUT = declare(
    "locate.incomplete-input",
    ["warn"],
    "The topology or the routes lack some parts or do not fit the readings, or a host has fewer adapters "
    "than most",
)


def judge_located(found: LocateEvidence, criteria: Criteria) -> Iterator[Finding]:
    if found.obstacle:
        yield _CANNOT_PROBE.unknown("locate", found.obstacle, "Run this again once that is mended.")
    for note in found.notes:
        fix = "Check the adapters with `fabricheck detect`, and take the topology and the routes again."
        yield _INCOMPLETE_INPUT.warn("locate", note, fix)
    yield from (judge_fault(fault, found) for fault in found.faults)
    yield from judge_paths(found)
    if found.readings and found.typical_gb_s is None:
        yield _all_failed(found)
    elif found.readings:
        yield from (judge_trouble(trouble, found) for trouble in found.troubles)
        yield from conditions(found)
        yield from judge_standard(found, criteria)
        yield from judge_coverage(found, criteria)
    elif not found.obstacle:
        message = "no round of probes was finished" if found.gaps else "there is nothing to probe"
        fix = "Give it two hosts or more that can reach each other."
        yield _CANNOT_PROBE.unknown("locate", message, fix)


def without_ignored(found: LocateEvidence, findings: Iterable[Finding]) -> LocateEvidence:
    """For acting and alerting: only the faults whose findings count."""
    ignored = {finding.id for finding in findings if finding.ignored}
    faults = (fault for fault in found.faults if judge_fault(fault, found).id not in ignored)
    return replace(found, faults=tuple(faults))


def scope(found: LocateEvidence) -> str:
    """What the verdict covers, in one sentence."""
    hosts = count(len(found.hosts), "simulated host" if found.probe == SIMULATED else "host")
    if found.probe == "results":
        done = f"judged {count(len(found.readings), 'result')} of {hosts}"
    else:
        known = {"hosts": "no topology", "topology": "the topology", "routes": "topology and routes"}
        done = f"probed {hosts} in {count(found.rounds, 'round')} with {known[found.knowledge]}"
        if found.paths and found.paths.rounds:
            done = (
                f"probed {hosts} in {count(found.rounds, 'round')}, and their paths in {found.paths.rounds}"
            )
    missed = [part for gap in found.gaps for part in gap.parts]
    return f"{done}." + (f" Not covered: {census(missed)}." if missed else "")


def _all_failed(found: LocateEvidence) -> Finding:
    return _ALL_FAILED.fail(
        "every pair",
        "\n".join([f"none of {count(len(found.readings), 'probe')} gave a result", *found.errors[:3]]),
        "Try the probe by hand on one pair, then check the subnet manager and the switch.",
    )
