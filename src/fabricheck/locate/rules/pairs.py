"""Bad pairs that no part explains, as findings."""

from __future__ import annotations

from fabricheck.locate.evidence import LocateEvidence, PairTrouble
from fabricheck.locate.rules.cables import path_of
from fabricheck.locate.rules.coverage import UNCONFIRMED
from fabricheck.model.findings import Finding, declare
from fabricheck.model.wording import count, listing

_BAD_PATH = declare(
    "locate.bad-path", ["fail"], "A pair was bad every time, though both ends run well with others"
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


def judge_trouble(trouble: PairTrouble, found: LocateEvidence) -> Finding:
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
            return UNCONFIRMED.unknown(subject, message, "Raise --max-rounds.")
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
            files = "--topology and --routes" if found.knowledge == "hosts" else "--routes"
            return _SHARED_LINKS.skip(
                subject, message, "" if found.routing == "ignored" else f"Give {files}."
            )
    message = f"{did} once, on parts that ran well otherwise: {pairs}"
    if trouble.symptom == "failed":
        fix = "Read the logs of these probes, and look for a link that flaps."
        return _ONE_OFFS.warn(subject, message, fix)
    return _ONE_OFFS.ok(subject, message)
