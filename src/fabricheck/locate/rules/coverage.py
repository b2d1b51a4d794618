"""The parts that are not blamed: those in doubt, those that were not tested, and the sound ones."""

from __future__ import annotations

from collections.abc import Iterator

from fabricheck.formats.hostlist import compress
from fabricheck.locate.evidence import Gap, LocateEvidence, label
from fabricheck.locate.rules.cables import cable_of
from fabricheck.locate.rules.census import census, counts
from fabricheck.locate.rules.conditions import blind_spots
from fabricheck.model.criteria import Criteria
from fabricheck.model.findings import Finding, declare
from fabricheck.model.wording import listing
from fabricheck.nccl.rules.line_rate import level_of_share

UNCONFIRMED = declare(
    "locate.unconfirmed", ["unknown"], "Parts or pairs were bad, but not often enough to be blamed"
)
_NOT_COVERED = declare(
    "locate.not-covered",
    ["skip", "warn", "unknown"],
    "Parts that were not tested, and why; `unknown` if the rounds ran out or a host had no partner. "
    "It warns of parts with too many bad readings to be cleared",
)
_PORT_ERRORS = declare(
    "locate.port-errors", ["warn"], "A cable or adapter that the probes did not blame counts errors"
)
_SOUND = declare(
    "locate.sound", ["pass"], "The parts that ran well, and the faults that the probes could have missed"
)

_VISIBLE_NOISE = 0.005  # less would be printed as 0%
_GAPS = {
    "no-routes": ("no probe is known to have crossed them", "Give the output of dump_fts to --routes."),
    "unrouted": ("no route between these hosts uses them", ""),
    "hidden": (
        "every probe through them also crossed a fault, which could hide one of their own",
        "Repair that fault, and run this again.",
    ),
    "lower-rate": ("only adapters of a lower rate than theirs crossed them", ""),
    "no-partner": ("they had no partner on another host", "Add hosts that they can reach."),
    "out-of-rounds": ("the search ended before it reached them", "Raise --max-rounds."),
    "pooled": ("flows choose among them unseen", "Give the output of ibqueryerrors to --topology."),
    "busy": ("other traffic could hide a fault of theirs", "Run this again when the fabric is quiet."),
    "unsteady": (
        "they had too many bad readings to pass, and too few to be blamed",
        "Run this again when the fabric is quiet, or raise --max-rounds.",
    ),
    "unnamed": ("the topology does not say whose they are", "Set their node descriptions."),
}


def judge_coverage(found: LocateEvidence, criteria: Criteria) -> Iterator[Finding]:
    unsafe = set(found.hosts) - set(found.safe_hosts)
    is_explained = found.faults or found.unconfirmed or found.gaps or not found.safe_hosts
    if unsafe and found.probe in ("tcp", "gloo") and not is_explained:
        message = "never ran as well as its peers in one direction, but too unsteadily to be blamed"
        yield UNCONFIRMED.unknown(compress(unsafe), message, "Test it again.").on(*sorted(unsafe))
    if found.unconfirmed:
        message = f"bad so far, but not confirmed: {listing(map(label, found.unconfirmed))}"
        fix = "Probe them with more partners or more rounds."
        hosts = (part.host for part in found.unconfirmed if part.host)
        cables = (cable_of(part, "bad so far, but not confirmed") for part in found.unconfirmed)
        yield UNCONFIRMED.unknown(census(found.unconfirmed), message, fix).on(*hosts).about(*cables)
    untested = {part for gap in found.gaps for part in gap.parts} if found.port_errors else set()
    for part, errors in found.port_errors:
        fix = "Clear the counters; if they grow again, replace the cable."
        did = "was not tested, and" if part in untested else "ran well in these probes, but"
        yield _PORT_ERRORS.warn(label(part), f"{did} {errors}", fix).about(cable_of(part))
    yield from (_gap(gap, found) for gap in found.gaps)
    if found.knowledge == "hosts" and found.probe != "results" and not found.paths:
        message = "with no topology, switches and cables were not tested"
        yield _NOT_COVERED.skip("switches and cables", message, "Give --topology and --routes.")
    if found.cleared:
        noise = f" ±{found.noise:.0%}" if found.noise >= _VISIBLE_NOISE else ""
        speed = "" if found.probe == "results" else f", at {found.typical_gb_s:.3g} GB/s{noise}"
        all_slow = any(level_of_share(share, criteria) != "pass" for _, share in found.line_rates)
        is_relative = all_slow or found.has_two_unproven_hosts
        ran = "ran no slower than their peers" if is_relative else "ran well"
        message = f"{ran}{speed}; a slowdown of {found.least_slowdown:.0%} or more would have shown"
        yield _SOUND.ok(counts(found.cleared), "\n".join([message, *blind_spots(found)]))


def _gap(gap: Gap, found: LocateEvidence) -> Finding:
    why, fix = _GAPS[gap.cause]
    if gap.cause == "pooled" and found.has_counters:
        fix = ""
    elif gap.cause == "unsteady" and found.knowledge == "hosts":
        fix = f"Give --topology. {fix}"
    hosts = [part.name for part in gap.parts if part.kind == "host"]
    names = compress(hosts) if len(hosts) == len(gap.parts) else listing(map(label, gap.parts), 4)
    lacks = "not cleared" if gap.cause == "unsteady" else "not tested"
    subject, message = census(gap.parts), f"{lacks}, because {why}: {names}"
    if gap.cause == "out-of-rounds" or (gap.cause == "no-partner" and hosts):
        return _NOT_COVERED.unknown(subject, message, fix)
    return _NOT_COVERED.at("warn" if gap.cause == "unsteady" else "skip", subject, message, fix)
