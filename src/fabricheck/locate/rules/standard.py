"""Whether the good pairs, against which all others are judged, are fast enough themselves."""

from __future__ import annotations

from collections.abc import Iterator

from fabricheck.formats.hostlist import compress
from fabricheck.locate.evidence import LocateEvidence
from fabricheck.model.criteria import Criteria
from fabricheck.model.findings import Finding, declare
from fabricheck.nccl.rules.line_rate import level_of_share

_SLOW_EVERYWHERE = declare(
    "locate.slow-everywhere",
    ["warn", "fail"],
    "Even the good pairs are below `--fail-below` or `--warn-below` of the line rate",
)
PAIR_LINE_RATE = declare("locate.line-rate", ["pass"], "The good pairs reach the line rate")
NO_STANDARD = declare(
    "locate.no-standard",
    ["skip", "warn", "unknown"],
    "No line rate is known; `warn` if there are only two hosts, and `unknown` if only one pair of adapters",
)
_BELOW_FLOOR = declare(
    "locate.below-floor",
    ["unknown"],
    "Over TCP, even the good pairs reach under 5% of their link's speed, or of 10 Gb/s if that is less",
)


def judge_standard(found: LocateEvidence, criteria: Criteria) -> Iterator[Finding]:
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
    elif len({frozenset((reading.src, reading.dst)) for reading in found.readings}) == 1:
        alone = f"the one pair ran at {found.typical_gb_s:.3g} GB/s, with no peer and no line rate to compare"
        yield NO_STANDARD.unknown("fabric", alone, fix)
    elif found.has_two_unproven_hosts:
        both = f"the two hosts ran at {found.typical_gb_s:.3g} GB/s, and no line rate is known"
        yield NO_STANDARD.warn("fabric", f"{both}, so either could be slow as a whole", fix)
    else:
        yield NO_STANDARD.skip("fabric", message, fix)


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
