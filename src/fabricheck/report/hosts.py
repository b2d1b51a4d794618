"""The verdict on each host. It follows from the findings, so a saved run of any release has one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fabricheck.model.findings import SERIOUS, Finding, Verdict, counted, verdict_of, worst_first
from fabricheck.model.grouping import grouped
from fabricheck.model.wording import listing
from fabricheck.nccl.rules.line_rate import LINE_RATE, MINIMUM
from fabricheck.suites.attribution import is_imposed, is_of_all_hosts
from fabricheck.suites.evidence import Evidence

NOT_CLEARED = "the pair probes did not clear it"
_CUT_SHORT = "the run ended before the pair probes could clear it"
_ONLY_NODE_CHECKS = "passed its node checks; its network was not tested"
_SET_ASIDE = "was set aside before the run's end"
# These concern the cluster's services, or parts for which the locator says itself whom they affect.
_NO_DOUBT_ON_HOSTS = ("scheduler.", "monitoring.", "drain.", "need.", "locate.")
_DOUBT_ALL_THE_SAME = ("locate.all-failed", "locate.slow-everywhere", "locate.cannot-probe")
_WITHOUT_A_NETWORK = {"environment", "scheduler", "node", "monitoring"}


@dataclass(frozen=True)
class HostVerdict:
    verdict: Verdict
    reason: str

    @property
    def is_safe(self) -> bool:
        return self.verdict in ("pass", "warn")


def judge_each_host(
    evidence: Evidence, findings: Sequence[Finding], *, heed_doubts: bool
) -> dict[str, HostVerdict]:
    """A host fails only for a fault of its own, and is safe only if it was tested and nothing is in doubt."""
    # The runner's word comes first: what else went wrong on a host that died followed from that.
    first = {finding.id for finding in evidence.host_faults}
    weighed = (one.but(level="unknown") if is_imposed(one) else one for one in counted(findings))
    ordered = worst_first(sorted(weighed, key=lambda finding: finding.id not in first))
    own = grouped((host, finding) for finding in ordered for host in finding.hosts)
    untested, set_aside = _untested(evidence, findings), set(evidence.set_aside)
    took_part = [host for host in evidence.asked_hosts if host not in untested and host not in set_aside]
    doubt = _shared_doubt(evidence, ordered, len(took_part)) if heed_doubts else ""
    passed = _ONLY_NODE_CHECKS if evidence.quick and not evidence.pairs_were_probed else "passed"
    verdicts = {}
    for host in evidence.asked_hosts:
        verdict = verdict_of(own.get(host, ()))
        if verdict in SERIOUS:
            verdicts[host] = HostVerdict(verdict, _reason(own[host][0], host))
        elif reason := untested.get(host) or doubt or (_SET_ASIDE if host in set_aside else ""):
            verdicts[host] = HostVerdict("unknown", reason)
        else:
            verdicts[host] = HostVerdict(
                verdict, _reason(own[host][0], host) if verdict == "warn" else passed
            )
    return verdicts


def not_cleared(evidence: Evidence, findings: Sequence[Finding]) -> list[str]:
    """The hosts that the probes named or doubt, unless what was said of them is ignored."""
    found = evidence.locate
    if not found:
        return []
    # Two or three hosts cannot vouch for each other, but a benchmark that met its standard can.
    suspects_none = not (found.faults or found.unconfirmed or found.safe_hosts) and bool(found.cleared)
    if suspects_none and any(f.id in (LINE_RATE.id, MINIMUM.id) and f.level == "pass" for f in findings):
        return []
    excused = {host for f in findings if f.ignored and f.id.startswith("locate.") for host in f.hosts}
    cleared = excused.union(found.safe_hosts)
    return [host for host in found.hosts if host not in cleared]


def _untested(evidence: Evidence, findings: Sequence[Finding]) -> dict[str, str]:
    was_cut_short = bool(evidence.faults) and "locate" in evidence.unfinished
    reason = _CUT_SHORT if was_cut_short else NOT_CLEARED
    if (found := evidence.locate) and found.obstacle and not found.readings:
        reason = f"the pair probes could not run: {found.obstacle}"
    reasons = dict.fromkeys(not_cleared(evidence, findings), reason)
    return reasons | {host: f"was not tested: {why}" for host, why in evidence.plan.unavailable.items()}


def _shared_doubt(evidence: Evidence, ordered: Sequence[Finding], hosts_left: int) -> str:
    """Why none of the hosts that stayed in the run can be called safe; empty if they can."""
    asked = set(evidence.asked_hosts)
    for finding in ordered:
        if finding.level in SERIOUS and asked.isdisjoint(finding.hosts) and _concerns_hosts(finding):
            return finding.message.partition("\n")[0] if is_of_all_hosts(finding) else _reason(finding, "")
    if unfinished := evidence.unfinished:
        return f"the run did not finish {listing(unfinished)}"
    needs_peers = evidence.quick or not _WITHOUT_A_NETWORK.issuperset(evidence.suites)
    if hosts_left == 1 < len(asked) and needs_peers:
        return "no other host was left to test its network with"
    return ""


def _concerns_hosts(finding: Finding) -> bool:
    return not finding.id.startswith(_NO_DOUBT_ON_HOSTS) or finding.id in _DOUBT_ALL_THE_SAME


def _reason(finding: Finding, host: str) -> str:
    """With the subject, unless that is only the host or a list of hosts."""
    words = finding.message.partition("\n")[0]
    if finding.subject == "run" and host not in finding.hosts:  # its message says what the run did
        return f"the run {words}"
    names_a_part = finding.subject.startswith((f"{host}/", f"{host} "))
    return f"{finding.subject}: {words}" if names_a_part or host not in finding.hosts else words
