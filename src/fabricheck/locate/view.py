"""What reports say of the locator beside its findings."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median

from fabricheck.locate.evidence import LocateEvidence
from fabricheck.model.criteria import Criteria
from fabricheck.model.units import figure
from fabricheck.nccl.rules.line_rate import level_of_share


def caveats(found: LocateEvidence) -> Iterator[str]:
    """What a list of safe hosts does not promise."""
    if any(all(not part.host for part in fault.parts) for fault in found.faults):
        yield "Traffic between them may still cross the bad switch or cable until routes avoid it."
    elif any(trouble.pattern in ("repeated", "unsettled", "split") for trouble in found.troubles):
        yield "Some pairs are bad although their hosts are sound, so a job that spans them may suffer."
    share = min((share for _, share in found.line_rates), default=1.0)
    if level_of_share(share, Criteria()) != "pass":
        yield f"They match their peers, but even good pairs reach only {share:.0%} of the line rate."


def typical_pair(found: LocateEvidence | None) -> str:
    if not (found and found.typical_gb_s and found.latencies_us):
        return ""
    latency_us = figure(median(found.latencies_us.values()))
    speed = f"{figure(found.typical_gb_s)} GB/s over {found.probe}"
    pair = "A healthy pair" if len(found.hosts) > 2 else "The one pair"  # which has no peer to vouch for it
    if found.is_below_floor and len(found.hosts) > 2:
        pair = "A typical pair"
    return f"{pair} runs at {speed}, with {latency_us} µs of latency."
