"""What the probes showed of the fabric that is no fault of any part, and what they could have missed."""

from __future__ import annotations

from collections.abc import Iterator

from fabricheck.locate.evidence import LocateEvidence, Traffic, label
from fabricheck.model.findings import Finding, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.wording import count, listing

_BUSY = declare(
    "locate.busy", ["warn"], "Too many paths were slow for a few faults, as under other jobs' traffic"
)
_ROUTES_IGNORED = declare(
    "locate.routes-ignored", ["skip"], "Flows do not follow `--routes`, as under adaptive routing or hashing"
)
_SLOWER_RAILS = declare(
    "locate.slower-rails", ["warn"], "Some rails are slower than the others in every host"
)
_SEPARATE_RAILS = declare("locate.separate-rails", ["warn"], "Some rails cannot reach each other")
_PEAKS_ONLY = declare(
    "locate.peaks-only", ["warn"], "A campaign gives peak speeds, which can hide a slow pair"
)

_NOTABLE_RAIL_SHARE = 0.92  # of the other rails' speed: a smaller difference is allowed for, and not reported


def conditions(found: LocateEvidence) -> Iterator[Finding]:
    if found.traffic:
        yield _busy(found.traffic)
    if found.routing == "ignored":
        fix = "Give the output of ibqueryerrors to --topology, so that counters can tell them apart."
        yield _ROUTES_IGNORED.skip(
            "routes",
            "flows that the tables lead through one cable carried more than it can, so they take other ways, "
            "as under adaptive routing or hashing; a leaf's uplinks are judged as one group",
            "" if found.has_counters else fix,
        )
    if slower := {rail: share for rail, share in found.slower_rails if share < _NOTABLE_RAIL_SHARE}:
        yield _SLOWER_RAILS.warn(
            listing(slower),
            f"in every host, these run at as little as {min(slower.values()):.0%} of the other rails' speed; "
            "each adapter was compared within its rail",
            "Check that each probe runs near its adapter (NUMA), then these rails' PCIe links and switches.",
        )
    if found.peaks_only:
        yield _PEAKS_ONLY.warn(
            "results",
            "the speeds are peaks, which a pair that stalls or loses packets still reaches now and then",
            "Record each pair's average, such as perftest's `BW average`, and judge that.",
        )
    if found.planes:
        yield _SEPARATE_RAILS.warn(
            count(len(found.planes), "plane"),
            f"these rails do not reach each other: {listing(map('+'.join, found.planes), 8)}. "
            "NCCL hangs or fails if it connects adapters of different planes",
            "If that is by design, set NCCL_CROSS_NIC=0 and leave PXN on. If not, check the spines.",
        )


def _busy(traffic: Traffic) -> Finding:
    message = (
        f"{traffic.slow:,} of {count(traffic.probes, 'probe')} between switches ran slow. The fabric looks "
        "busy with other jobs' traffic rather than broken, so no cable or spine is blamed for being slow"
    )
    if traffic.slowest:
        message += f"\nThe slowest were {listing(map(label, traffic.slowest))}"
    fix = "Run this again when the fabric is quiet. If it is quiet now, check the spines and their counters."
    return _BUSY.warn("fabric", message, fix)


def blind_spots(found: LocateEvidence) -> Iterator[str]:
    """What a pass does not rule out, in sentences."""
    if found.probe == "results":
        return
    shares = found.least_intermittent
    if shares:
        by_share = grouped((f"{share:.0%}", f"{kind}s") for kind, share in shares.items())
        limits = " or ".join(
            f"{share} of the time for {' and '.join(own)}" for share, own in by_share.items()
        )
        yield f"A fault that comes and goes could have been missed if it is bad less than {limits}."
    if not shares or ("cable" in found.cleared and "cable" not in shares):
        yield f"{'Cables' if shares else 'Parts'} were not watched for faults that come and go."
    if "cable" in found.cleared and found.knowledge == "routes" and found.routing == "untested":
        yield "Flows were taken to follow the routes; no probes could be made to show that they do."
