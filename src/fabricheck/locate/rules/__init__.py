"""The locator's evidence as findings: what is at fault, how fast the rest ran, and what was not tested."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from fabricheck.formats.hostlist import compress
from fabricheck.locate.evidence import (
    SIMULATED,
    Fault,
    Gap,
    LocateEvidence,
    PairTrouble,
    Part,
    PartKind,
    label,
)
from fabricheck.locate.rules.cables import cable_of, cables_of, path_of
from fabricheck.locate.rules.conditions import blind_spots, conditions
from fabricheck.locate.rules.paths import DSCP, DSCP_FIX, LOSSY, MTU_FIX, SMALL_MTU, judge_paths
from fabricheck.model.criteria import Criteria
from fabricheck.model.findings import Finding, declare
from fabricheck.model.wording import count, listing
from fabricheck.nccl.rules.line_rate import level_of_share

_FAILED = declare(
    "locate.failed", ["fail"], "Probes through this host, adapter, switch or cable gave no result"
)
_SLOW = declare("locate.slow", ["fail"], "Probes through this part were slow beside their peers")
_AMBIGUOUS = declare(
    "locate.ambiguous", ["fail"], "A fault is confirmed, but the probes cannot tell these parts apart"
)
_BAD_PATH = declare(
    "locate.bad-path", ["fail"], "A pair was bad every time, though both ends run well with others"
)
_ALL_FAILED = declare("locate.all-failed", ["fail"], "No probe gave a result, so no part stands out")
_SLOW_EVERYWHERE = declare(
    "locate.slow-everywhere",
    ["warn", "fail"],
    "Even the good pairs are below `--fail-below` or `--warn-below` of the line rate",
)
PAIR_LINE_RATE = declare("locate.line-rate", ["pass"], "The good pairs reach the line rate")
NO_STANDARD = declare(
    "locate.no-standard",
    ["skip", "unknown"],
    "No line rate is known; `unknown` if there is no other pair to compare with either",
)
_BELOW_FLOOR = declare(
    "locate.below-floor",
    ["unknown"],
    "Over TCP, even the good pairs reach under 5% of their link's speed, or of 10 Gb/s if that is less",
)
_UNCONFIRMED = declare(
    "locate.unconfirmed", ["unknown"], "Parts or pairs were bad, but not often enough to be blamed"
)
_CANNOT_PROBE = declare("locate.cannot-probe", ["unknown"], "The probes could not start or go on")
_NOT_COVERED = declare(
    "locate.not-covered",
    ["skip", "unknown"],
    "Parts that were not tested, and why; `unknown` if the rounds ran out or a host had no partner",
)
_INCOMPLETE_INPUT = declare(
    "locate.incomplete-input",
    ["warn"],
    "The topology or the routes lack some parts or do not fit the readings, or a host has fewer adapters "
    "than most",
)
_FAILED_PAIRS = declare("locate.failed-pairs", ["warn"], "In a campaign, scattered pairs gave no result")
_SLOW_PAIRS = declare("locate.slow-pairs", ["warn"], "In a campaign, scattered pairs were slow")
_SPLIT = declare(
    "locate.split", ["warn"], "In a campaign, groups of hosts run well inside and slowly with each other"
)
_SHARED_LINKS = declare(
    "locate.shared-links", ["skip"], "Without routes, slow flows may only have shared a link"
)
_ONE_OFFS = declare(
    "locate.one-offs",
    ["pass", "warn"],
    "Readings that were slow (`pass`) or failed (`warn`) once, on parts that ran well otherwise",
)
_PORT_ERRORS = declare(
    "locate.port-errors", ["warn"], "A cable or adapter that the probes did not blame counts errors"
)
_MISCABLED = declare(
    "locate.miscabled", ["fail"], "An adapter is cabled to another rail, which its own rail does not reach"
)
_SOUND = declare(
    "locate.sound", ["pass"], "The parts that ran well, and the faults that the probes could have missed"
)

_VISIBLE_NOISE = 0.005  # less would be printed as 0%
_FIXES = {
    "host": "Keep jobs off it. Check its links and cables, then test it again beside healthy hosts.",
    "adapter": "Reseat or replace its cable; then check its PCIe link, and replace the adapter.",
    "switch": "Read the switch's log, temperature and port counters; restart or replace it.",
    "cable": "Disable the port so that routes avoid it, then reseat or replace the cable.",
}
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
    "unnamed": ("the topology does not say whose they are", "Set their node descriptions."),
}


def judge_located(found: LocateEvidence, criteria: Criteria) -> Iterator[Finding]:
    if found.obstacle:
        yield _CANNOT_PROBE.unknown("locate", found.obstacle, "Run this again once that is mended.")
    for note in found.notes:
        fix = "Check the adapters with `fabricheck detect`, and take the topology and the routes again."
        yield _INCOMPLETE_INPUT.warn("locate", note, fix)
    yield from (_of_fault(fault, found) for fault in found.faults)
    yield from judge_paths(found)
    if found.readings and found.typical_gb_s is None:
        yield _all_failed(found)
    elif found.readings:
        yield from map(_trouble, found.troubles)
        yield from conditions(found)
        yield from _standard(found, criteria)
        yield from _coverage(found, criteria)
    elif not found.obstacle:
        message = "no round of probes was finished" if found.gaps else "there is nothing to probe"
        fix = "Give it two hosts or more that can reach each other."
        yield _CANNOT_PROBE.unknown("locate", message, fix)


def without_ignored(found: LocateEvidence, findings: Iterable[Finding]) -> LocateEvidence:
    """For acting and alerting: only the faults whose findings count."""
    ignored = {finding.id for finding in findings if finding.ignored}
    faults = (fault for fault in found.faults if _of_fault(fault, found).id not in ignored)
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
    return f"{done}." + (f" Not covered: {_census(missed)}." if missed else "")


def _census(parts: Iterable[Part]) -> str:
    return _counts(Counter(part.kind for part in parts))


def _counts(kinds: dict[PartKind, int]) -> str:
    return ", ".join(count(n, kind, "switches" if kind == "switch" else None) for kind, n in kinds.items())


def _all_failed(found: LocateEvidence) -> Finding:
    return _ALL_FAILED.fail(
        "every pair",
        "\n".join([f"none of {count(len(found.readings), 'probe')} gave a result", *found.errors[:3]]),
        "Try the probe by hand on one pair, then check the subnet manager and the switch.",
    )


def _of_fault(fault: Fault, found: LocateEvidence) -> Finding:
    """A bad switch or cable is no host's fault. Suspects are, if all of them are in one host."""
    finding = _culprit(fault.culprit, fault, found) if fault.culprit else _ambiguous(fault, found)
    finding = finding.about(*cables_of(fault))
    hosts = {part.host for part in ([fault.culprit] if fault.culprit else fault.suspects)}
    return finding.on(host) if len(hosts) == 1 and (host := hosts.pop()) else finding


def _ambiguous(fault: Fault, found: LocateEvidence) -> Finding:
    kinds = {part.kind for part in fault.suspects}
    if kinds == {"host", "switch"}:
        fix = "Run `fabricheck check --suite node` on one of these hosts, and read the switches' logs."
    elif found.paths:
        fix = "Disable none of them yet. Read the error and discard counters of these ports."
    elif found.routing == "ignored":
        fix = "Disable none of them yet. Give the output of ibqueryerrors to --topology."
    elif found.knowledge == "routes" or kinds == {"host"}:
        fix = "Add healthy hosts, or test these parts by hand."
    elif found.knowledge == "topology":
        fix = "Give the output of ibqueryerrors to --topology and dump_fts to --routes."
    else:
        fix = "Give the output of ibnetdiscover to --topology."
    message = f"{fault.evidence}\nThe probes cannot tell apart {listing(map(label, fault.suspects))}"
    return _AMBIGUOUS.fail(f"one or more of {_census(fault.suspects)}", message, fix)


def _culprit(part: Part, fault: Fault, found: LocateEvidence) -> Finding:
    cable = f"\nIts cable goes to {part.plugged_into}" if part.plugged_into else ""
    if fault.miscabled:
        fix = "Swap its cable with that of the host's adapter for that rail."
        return _MISCABLED.fail(label(part), f"{fault.evidence}{cable}", fix)
    if fault.defect:
        kind, does, fix = {
            "loss": (LOSSY, "loses packets", _FIXES[part.kind]),
            "mtu": (SMALL_MTU, "has a small MTU", MTU_FIX),
            "dscp": (DSCP, "rewrites DSCP", DSCP_FIX),
        }[fault.defect]
        return kind.fail(label(part), f"this {part.kind} {does}: {fault.evidence}{cable}", fix)
    if fault.symptom == "slow":
        return _SLOW.fail(
            label(part), f"this {part.kind} is slow: {fault.evidence}{cable}", _FIXES[part.kind]
        )
    message = f"this {part.kind} fails: {fault.evidence}{cable}"
    own_errors = [error for error in found.errors if error.startswith((f"{part.name}:", f"{part.name}/"))]
    if own_errors:
        message += f"\n{own_errors[0]}"
    return _FAILED.fail(label(part), message, _FIXES[part.kind])


def _trouble(trouble: PairTrouble) -> Finding:
    subject = count(len(trouble.pairs), "pair")
    did = "gave no result" if trouble.symptom == "failed" else "ran slow"
    pairs = trouble.detail or listing((f"{src} to {dst}" for src, dst in trouble.pairs), 4)
    unseen = "Give --topology and --routes, so that the parts between them can be tested; check the MTU."
    match trouble.pattern:
        case "repeated":
            message = f"{did} every time, though both ends run well with others: {pairs}"
            problem = f"the path between these two {did} every time, though both run well with others"
            return _BAD_PATH.fail(subject, message, unseen).about(
                *(path_of(pair, problem) for pair in trouble.pairs)
            )
        case "unsettled":
            message = f"{did} more than once, but not often enough to be sure: {pairs}"
            return _UNCONFIRMED.unknown(subject, message, "Raise --max-rounds.")
        case "split":
            message = f"{did} between groups of hosts that run well inside: {pairs}"
            fix = "Look at the links between their switches: they are too few, shared or faulty."
            return _SPLIT.warn(subject, message, fix)
        case "scattered":
            message = f"{did}, between hosts that run well with others: {pairs}"
            if trouble.symptom == "failed":
                return _FAILED_PAIRS.warn(subject, message, "Read their logs and run them again.")
            return _SLOW_PAIRS.warn(subject, message, "Run them again, one at a time.")
        case "crowded":
            message = f"{did} beside flows that may have shared their links, which could hide a slow cable"
            return _SHARED_LINKS.skip(subject, message, "Give --routes.")
    message = f"{did} once, on parts that ran well otherwise: {pairs}"
    if trouble.symptom == "failed":
        fix = "Read the logs of these probes, and look for a link that flaps."
        return _ONE_OFFS.warn(subject, message, fix)
    return _ONE_OFFS.ok(subject, message)


def _standard(found: LocateEvidence, criteria: Criteria) -> Iterator[Finding]:
    """Peers cannot show a fault that all of them have."""
    for line_gb_s, share in found.line_rates:
        message = f"good pairs reach {share * line_gb_s:.3g} GB/s, {share:.0%} of their {line_gb_s:g} GB/s"
        fix = "Look at what all pairs share: a single switch, GPUDirect, PCIe settings, the MTU."
        if (level := level_of_share(share, criteria)) == "pass":
            yield PAIR_LINE_RATE.ok("fabric", message)
        else:
            yield _SLOW_EVERYWHERE.at(level, "fabric", f"even the {message}", fix)
    if found.line_rates:
        return
    fix = "Give the adapters' rate to --expect-rate."
    message = "no line rate is known, so a fabric that is slow everywhere would not show"
    if found.is_below_floor:
        yield _below_floor(found)
    elif found.probe in ("tcp", "gloo"):  # TCP is not held to the adapters' rate
        yield NO_STANDARD.skip("fabric", message)
    elif len({frozenset((reading.src, reading.dst)) for reading in found.readings}) > 1:
        yield NO_STANDARD.skip("fabric", message, fix)
    else:
        alone = f"the one pair ran at {found.typical_gb_s:.3g} GB/s, with no peer and no line rate to compare"
        yield NO_STANDARD.unknown("fabric", alone, fix)


def _below_floor(found: LocateEvidence) -> Finding:
    hosts = sorted({end for one in found.readings if one.gb_s for end in (one.src, one.dst)})
    speed = f"{8 * (found.typical_gb_s or 0):.3g} Gb/s on a link of {found.link_gbit_s:g} Gb/s"
    if len(hosts) == 2:
        message = f"the one pair ran at only {speed}, and either host may be the cause"
        fix = "Add a third host, which tells the two apart."
    else:
        message = f"even the good pairs ran at only {speed}"
        fix = "Look at what they share: a switch, a rate limit, or busy processors. Or add a healthy host."
    return _BELOW_FLOOR.unknown(compress(hosts), message, fix).on(*hosts)


def _coverage(found: LocateEvidence, criteria: Criteria) -> Iterator[Finding]:
    unsafe = set(found.hosts) - set(found.safe_hosts)
    is_explained = found.faults or found.unconfirmed or found.gaps or not found.safe_hosts
    if unsafe and found.probe in ("tcp", "gloo") and not is_explained:
        message = "never ran as well as its peers in one direction, but too unsteadily to be blamed"
        yield _UNCONFIRMED.unknown(compress(unsafe), message, "Test it again.").on(*sorted(unsafe))
    if found.unconfirmed:
        message = f"bad so far, but not confirmed: {listing(map(label, found.unconfirmed))}"
        fix = "Probe them with more partners or more rounds."
        hosts = (part.host for part in found.unconfirmed if part.host)
        cables = (cable_of(part, "bad so far, but not confirmed") for part in found.unconfirmed)
        yield _UNCONFIRMED.unknown(_census(found.unconfirmed), message, fix).on(*hosts).about(*cables)
    untested = {part for gap in found.gaps for part in gap.parts} if found.port_errors else set()
    for part, errors in found.port_errors:
        fix = "Clear the counters; if they grow again, replace the cable."
        did = "was not tested, and" if part in untested else "ran well in these probes, but"
        yield _PORT_ERRORS.warn(label(part), f"{did} {errors}", fix).about(cable_of(part))
    yield from map(_gap, found.gaps)
    if found.knowledge == "hosts" and found.probe != "results" and not found.paths:
        message = "with no topology, switches and cables were not tested"
        yield _NOT_COVERED.skip("switches and cables", message, "Give --topology and --routes.")
    if found.cleared:
        noise = f" ±{found.noise:.0%}" if found.noise >= _VISIBLE_NOISE else ""
        speed = "" if found.probe == "results" else f", at {found.typical_gb_s:.3g} GB/s{noise}"
        all_slow = any(level_of_share(share, criteria) != "pass" for _, share in found.line_rates)
        ran = "ran no slower than their peers" if all_slow else "ran well"
        message = f"{ran}{speed}; a slowdown of {found.least_slowdown:.0%} or more would have shown"
        yield _SOUND.ok(_counts(found.cleared), "\n".join([message, *blind_spots(found)]))


def _gap(gap: Gap) -> Finding:
    why, fix = _GAPS[gap.cause]
    hosts = [part.name for part in gap.parts if part.kind == "host"]
    names = compress(hosts) if len(hosts) == len(gap.parts) else listing(map(label, gap.parts), 4)
    subject, message = _census(gap.parts), f"not tested, because {why}: {names}"
    if gap.cause == "out-of-rounds" or (gap.cause == "no-partner" and hosts):
        return _NOT_COVERED.unknown(subject, message, fix)
    return _NOT_COVERED.skip(subject, message, fix)
