"""Confirmed faults as findings: a culprit, or suspects that the probes cannot tell apart."""

from __future__ import annotations

from fabricheck.locate.evidence import Fault, LocateEvidence, Part, label
from fabricheck.locate.rules.cables import cables_of
from fabricheck.locate.rules.census import census
from fabricheck.locate.rules.paths import DSCP, DSCP_FIX, LOSSY, MTU_FIX, SMALL_MTU
from fabricheck.model.findings import Finding, declare
from fabricheck.model.wording import listing

_FAILED = declare(
    "locate.failed", ["fail"], "Probes through this host, adapter, switch or cable gave no result"
)
_SLOW = declare("locate.slow", ["fail"], "Probes through this part were slow beside their peers")
_AMBIGUOUS = declare(
    "locate.ambiguous", ["fail"], "A fault is confirmed, but the probes cannot tell these parts apart"
)
_MISCABLED = declare(
    "locate.miscabled", ["fail"], "An adapter is cabled to another rail, which its own rail does not reach"
)

_FIXES = {
    "host": "Keep jobs off it. Check its links and cables, then test it again beside healthy hosts.",
    "adapter": "Reseat or replace its cable; then check its PCIe link, and replace the adapter.",
    "switch": "Read the switch's log, temperature and port counters; restart or replace it.",
    "cable": "Disable the port so that routes avoid it, then reseat or replace the cable.",
}


def judge_fault(fault: Fault, found: LocateEvidence) -> Finding:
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
    elif found.routing == "ignored" and found.has_counters:
        fix = "Disable none of them yet. Check these ports' rates with `iblinkinfo`, or test them one by one."
    elif found.routing == "ignored":
        fix = "Disable none of them yet. Give the output of ibqueryerrors to --topology."
    elif found.knowledge == "routes" or kinds == {"host"}:
        fix = "Add healthy hosts, or test these parts by hand."
    elif found.knowledge == "topology":
        counters = "" if found.has_counters else "ibqueryerrors to --topology and "
        fix = f"Give the output of {counters}dump_fts to --routes."
    else:
        fix = "Give the output of ibnetdiscover to --topology."
    message = f"{fault.evidence}\nThe probes cannot tell apart {listing(map(label, fault.suspects))}"
    return _AMBIGUOUS.fail(f"one or more of {census(fault.suspects)}", message, fix)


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
