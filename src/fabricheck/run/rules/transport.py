"""What the ranks talked over, and whether that is what they should have."""

from __future__ import annotations

from collections.abc import Iterator

from fabricheck.model.findings import Finding, declare, ignoring, verdict_of
from fabricheck.model.peers import usual
from fabricheck.model.wording import listing
from fabricheck.nccl.evidence import NcclProcess, is_socket_network
from fabricheck.nccl.rules.processes import NCCL_TRANSPORT_UNKNOWN, judge_processes
from fabricheck.node.user import rdma_turned_off
from fabricheck.suites.attribution import said_once
from fabricheck.suites.evidence import Evidence

_NOT_RDMA = declare(
    "transport.not-rdma",
    ["fail"],
    "`--require-rdma` was given, and the ranks used gloo or sockets, or never left one host",
)


def processes_of(evidence: Evidence) -> list[NcclProcess]:
    return [process for processes in evidence.nccl.values() for process in processes]


def transport_of(evidence: Evidence) -> str | None:
    """`gloo`, or the network that most ranks named in NCCL's log."""
    if networks := [process.network for process in processes_of(evidence) if process.network]:
        return usual(networks)
    return "gloo" if any(rank.backend == "gloo" for rank in evidence.ranks) else None


def judge_transport(evidence: Evidence) -> Iterator[Finding]:
    seen: dict[tuple[str, str], Finding] = {}
    for finding in _from_nccl_logs(evidence):
        seen.setdefault((finding.id, finding.subject), finding)  # each step logs the same set-up again
    yield from said_once(seen.values(), evidence.rank_hosts)
    yield from _unreadable(evidence)
    already_failed = verdict_of(ignoring(seen.values(), evidence.criteria.ignore)) == "fail"
    # The node suite alone proves that the adapters are there, and claims no more than that.
    talked = set(evidence.suites) != {"node"} and not evidence.quick
    if evidence.criteria.require_rdma and talked and not already_failed:
        yield from _rdma_required(evidence)
    elif evidence.criteria.require_rdma and evidence.quick and _probed_over_tcp(evidence):
        message = "RDMA was required but not used: the pairs were probed over TCP"
        yield _NOT_RDMA.fail("transport", message, "Run on nodes with GPUs, or give --probe perftest.")


def _probed_over_tcp(evidence: Evidence) -> bool:
    """Of hosts without RDMA, the node checks have said so."""
    found = evidence.locate
    return bool(found and found.readings and found.probe in ("tcp", "gloo") and _rdma_hosts(evidence))


def _from_nccl_logs(evidence: Evidence) -> Iterator[Finding]:
    # When the run stops its ranks, the last to go may log that the first has closed its connection.
    explained = {
        step.name
        for step in evidence.steps
        if step.interrupted or any(end.ending in ("crashed", "lost", "stopped") for end in step.ends)
    }
    finished = {step.name for step in evidence.steps if all(end.ending == "done" for end in step.ends)}
    rdma_hosts, rdma_disabled = _rdma_hosts(evidence), _rdma_turned_off(evidence)
    for step, processes in evidence.nccl.items():
        yield from judge_processes(
            processes,
            require_rdma=evidence.criteria.require_rdma,
            rdma_hosts=rdma_hosts,
            rdma_disabled=rdma_disabled,
            cause_known=step in explained,
            finished=step in finished,
        )


def _rdma_hosts(evidence: Evidence) -> set[str]:
    if len(evidence.rank_hosts) < 2:
        return set()
    ports = evidence.preflight.selected_ports if evidence.preflight else lambda _: ()
    return {host.name for host in evidence.hosts if host.has_rdma or ports(host.name)}


def _rdma_turned_off(evidence: Evidence) -> bool:
    """NCCL's own log also shows what came from a configuration file."""
    settings = {host.name: dict(host.settings) for host in evidence.hosts}
    for process in processes_of(evidence):
        settings.get(process.host, {}).update(process.settings)
    return bool(settings) and all(map(rdma_turned_off, settings.values()))


def _unreadable(evidence: Evidence) -> Iterator[Finding]:
    told = {(step, p.rank) for step, processes in evidence.nccl.items() for p in processes if p.network}
    silent = {
        f"{rank.host} rank {rank.rank}": None
        for rank in evidence.ranks
        if rank.backend == "nccl" and rank.world > 1 and (rank.step, rank.rank) not in told
    }
    if silent:
        yield NCCL_TRANSPORT_UNKNOWN.unknown(
            listing(silent),
            "NCCL's log does not name the network, so a fallback to sockets cannot be ruled out",
            "Make sure that nothing in the image redirects or silences NCCL's INFO log.",
        )


def _rdma_required(evidence: Evidence) -> Iterator[Finding]:
    transport = transport_of(evidence)
    if transport is None:
        yield NCCL_TRANSPORT_UNKNOWN.unknown(
            "transport",
            "RDMA was required, but nothing that ran showed which network it used",
            "Include the collectives suite.",
        )
        return
    if transport == "gloo":
        reason, fix = "the ranks ran on the CPU over gloo, which uses TCP", "Run on nodes with GPUs and RDMA."
    elif is_socket_network(transport):
        reason = f"NCCL's network was {transport}"
        fix = "Run `fabricheck detect` to see why no adapter was used."
    elif len(evidence.rank_hosts) < 2 and evidence.ranks_per_gpu == 1:
        reason, fix = "all ranks were on one host, so nothing crossed a network", "Run on two nodes or more."
    else:
        return
    yield _NOT_RDMA.fail("transport", f"RDMA was required but not used: {reason}", fix)
