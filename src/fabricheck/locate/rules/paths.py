"""What the flows through an Ethernet fabric showed, beside its faults."""

from __future__ import annotations

from collections.abc import Iterator

from fabricheck.locate.evidence import LocateEvidence, PathReport
from fabricheck.locate.rules.census import counts
from fabricheck.model.findings import Finding, declare
from fabricheck.model.wording import count, listing

LOSSY = declare("locate.lossy", ["fail"], "Flows through this part lose packets")
SMALL_MTU = declare(
    "locate.small-mtu",
    ["warn", "fail"],
    "This part drops the hosts' largest packets; `warn` if every path between leaves does",
)
DSCP = declare(
    "locate.dscp-rewritten",
    ["warn", "fail"],
    "Packets leave this part in another traffic class; `warn` if every path between leaves changes it",
)
_PATHS = declare(
    "locate.paths", ["pass"], "The cables and switches of a routed fabric that carried pinned flows well"
)
_UNPINNED = declare(
    "locate.unpinned", ["skip"], "Paths could not be learnt or pinned, so cables are judged only as a group"
)
_LOST_FLOWS = declare(
    "locate.lost-flows",
    ["warn", "fail"],
    "Some flows between working hosts vanish where no trace can follow; `warn` if all of a pair's do",
)

_UNPINNED_PROBES = {
    "nccl": ("NCCL chooses its own ports", "Use --probe perftest, which pins each flow."),
    "perftest": ("perftest's flows could not be pinned", "That needs perftest 23.10, and RoCE v2 over IPv4."),
}

MTU_FIX = "Give the ports at both ends of each cable an MTU at least as large as the hosts'."
DSCP_FIX = "Set the ports to trust DSCP, or RoCE runs in a class that may drop packets."


def judge_paths(found: LocateEvidence) -> Iterator[Finding]:
    if not (paths := found.paths):
        return
    yield from _everywhere(paths)
    yield from _unpinned(paths, found.probe)
    if paths.cleared and not paths.obstacle:
        yield _PATHS.ok(
            counts(paths.cleared),
            f"carried pinned UDP flows at {paths.typical_gb_s:.3g} GB/s with their packets whole; a loss of "
            f"1% or a slowdown of {paths.least_slowdown:.0%} from that speed would have shown",
        )


def _everywhere(paths: PathReport) -> Iterator[Finding]:
    if paths.mtu_everywhere:
        message = f"hardly any path between leaves takes the hosts' packets of {paths.mtu_everywhere:,} bytes"
        yield SMALL_MTU.warn("fabric", message, MTU_FIX)
    if paths.dscp_everywhere:
        sent, arrived = paths.dscp_everywhere
        message = f"nearly all flows between leaves were sent with DSCP {sent} and arrived with {arrived}"
        yield DSCP.warn("fabric", message, DSCP_FIX)
    if paths.lost:
        yield _LOST_FLOWS.fail(
            paths.lost.group,
            f"nothing arrived of {paths.lost.flows:,} of {count(paths.flows, 'flow')}, though other flows "
            "between the same hosts arrived, so one of several equal paths is dead",
            "Disable none of them yet. Read the counters of these ports, and of the spines above them.",
        )
    if paths.cut_off:
        pairs = listing((f"{src} to {dst}" for src, dst in paths.cut_off), 4)
        message = f"no UDP flow arrived, though both ends are on one rail and reach others: {pairs}"
        yield _LOST_FLOWS.warn(count(len(paths.cut_off), "pair"), message, "Check their leaves' routes.")


def _unpinned(paths: PathReport, probe: str) -> Iterator[Finding]:
    if paths.obstacle:
        yield _UNPINNED.skip(paths.group, f"cannot be told apart, because {paths.obstacle}")
        return
    if paths.unseen:
        message = f"{paths.unseen:,} of {count(paths.flows, 'flow')} crossed a switch that did not answer"
        yield _UNPINNED.skip("some paths", f"{message}, so some cables may not have been tested")
    if paths.left_out:
        why = next(filter(None, paths.left_out.values()), "UDP does not pass both ways, as behind a firewall")
        yield _UNPINNED.skip(listing(paths.left_out), f"left out of the test of the paths: {why}")
    if probe in _UNPINNED_PROBES and not paths.labelled:
        why, fix = _UNPINNED_PROBES[probe]
        message = f"{why}, so a cable that is slow only at the adapters' full rate is narrowed to a group"
        yield _UNPINNED.skip(paths.group, message, fix)
