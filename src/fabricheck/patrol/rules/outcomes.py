"""What a round concludes from its tests."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from fabricheck.formats.hostlist import compress
from fabricheck.model.findings import Finding, counted, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.wording import count
from fabricheck.patrol.memory import Records
from fabricheck.patrol.rules.turns import MOST_RELAPSES, RELAPSE_WITHIN_DAYS, Reasons, is_ours
from fabricheck.report.hosts import HostVerdict

GAVE_WAY = declare("patrol.gave-way", ["skip"], "Too few nodes were idle, or another round is still going")
_PASSED = declare("patrol.passed", ["pass"], "These hosts were tested and passed")
_UNDECIDED = declare("patrol.undecided", ["skip", "unknown"], "The test gave no verdict on these hosts")
_CONFIRMED = declare("patrol.confirmed", ["fail"], "The host failed two tests in a row")
_UNCONFIRMED = declare(
    "patrol.unconfirmed", ["warn"], "One test or the watcher says fail, which takes no host out"
)
_MANY = declare("patrol.many-failed", ["fail"], "So many hosts failed at once that none was taken out")
_WATCHER = declare("patrol.watcher-fails", ["warn"], "The host's watcher says fail, so it is not returned")
RETESTED = declare(
    "patrol.retested", ["skip", "warn"], "A host that is out was tested, and stays out for now"
)
_WAITING = declare("patrol.waiting", ["skip"], "Hosts that fabricheck took out were not tested in this round")
_RELAPSED = declare(
    "patrol.relapsed", ["warn"], "The host keeps failing soon after its return, and stays out"
)

# More than these, and more than two hosts, more likely have one cause: a switch, a driver or the image.
_MOST_OF_A_TEST, _MOST_OF_A_CLUSTER, _MOST_BY_CHANCE = 0.25, 0.1, 2
_MOST_NAMED = 4  # in the last line; more are only counted


def judge_serving(verdicts: Mapping[str, HostVerdict], became_busy: Collection[str]) -> Iterator[Finding]:
    if passed := [host for host, verdict in verdicts.items() if verdict.is_safe]:
        yield _PASSED.ok(compress(passed), "passed the quick check")
    undecided = ((one.reason, host) for host, one in verdicts.items() if one.verdict == "unknown")
    for reason, hosts in grouped(undecided).items():
        if hosts[0] in became_busy:
            yield _UNDECIDED.skip(compress(hosts), reason)
        else:
            yield _UNDECIDED.unknown(compress(hosts), reason, "See the run's report.")


def beside_hosts(findings: Sequence[Finding]) -> list[Finding]:
    """A run's warnings, and its faults of switches, cables and the run itself."""
    return [
        f for f in counted(findings) if f.level == "warn" or (f.level in ("fail", "unknown") and not f.hosts)
    ]


def without_echoes(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """What kept all hosts from a verdict has a finding of its own, and its words may be long."""
    causes = {
        one.message.partition("\n")[0]: one.id for one in beside_hosts(findings) if not _is_the_rounds(one)
    }

    def shortened(finding: Finding) -> Finding:
        for words, id in causes.items():
            if finding.id in (_UNDECIDED.id, RETESTED.id) and words and finding.message.endswith(words):
                stays = "stays out, and " if finding.id == RETESTED.id else ""
                return finding.but(message=f"{stays}got no verdict, because of {id}", fix="")
        return finding

    return tuple(map(shortened, findings))


def _is_the_rounds(finding: Finding) -> bool:
    return finding.id.startswith("patrol.")


def why_untested(
    reasons: Reasons, testable: Collection[str], chosen: Collection[str], tested: Collection[str]
) -> str:
    """A sentence that accounts for the other nodes; empty if there are none."""
    were_chosen, were_tested = set(chosen), set(tested)

    def why(host: str) -> str:
        if host in were_chosen:
            return "the test did not start"
        if reasons[host] is not None:
            return "out until a retest" if is_ours(reasons[host]) else "taken out by somebody else"
        return "left for a later round" if host in testable else "busy, unfit or not asked for"

    groups = grouped((why(host), host) for host in reasons if host not in were_tested)
    parts = [
        f"{compress(hosts) if len(hosts) <= _MOST_NAMED else count(len(hosts), 'node')} ({words})"
        for words, hosts in groups.items()
    ]
    return f" Not tested: {', '.join(parts)}." if parts else ""


def judge_crowd(
    failed: Mapping[str, HostVerdict], tested: int, watcher_faults: Collection[str], reasons: Reasons
) -> Finding | None:
    unwell = {*failed, *(host for host in watcher_faults if reasons.get(host, "") is None)}
    if len(failed) > max(_MOST_BY_CHANCE, _MOST_OF_A_TEST * tested):
        message = f"{len(failed)} of the {count(tested, 'host')} in the test failed at once"
    elif failed and len(unwell) > max(_MOST_BY_CHANCE, _MOST_OF_A_CLUSTER * len(reasons)):
        message = f"{len(unwell)} of {count(len(reasons), 'node')} fail their tests or watchers at once"
    else:
        return None
    examples = "".join(f"\n{host}: {verdict.reason}" for host, verdict in list(failed.items())[:3])
    fix = "Look for a common cause. `fabricheck check --from-run RUN --drain` takes them out all the same."
    return _MANY.fail(compress(failed), f"{message}, so none is taken out{examples}", fix)


def peers_failed_too(verdicts: Mapping[str, HostVerdict], suspects: Collection[str]) -> bool:
    """In a second test. They have only just passed, so the cause is elsewhere, as when a switch restarts."""
    peers = [verdict for host, verdict in verdicts.items() if host not in suspects]
    return sum(verdict.verdict == "fail" for verdict in peers) > _MOST_OF_A_TEST * len(peers)


def judge_suspect(host: str, first: HostVerdict, second: HostVerdict | None, *, acts: bool) -> Finding:
    if second and second.verdict == "fail":
        fix = "Mend it. Later rounds will test and return it." if acts else "--drain would take it out."
        return _CONFIRMED.fail(host, f"failed twice: {second.reason}", fix).on(host)
    if second and second.is_safe:
        fix = "If this recurs, run `fabricheck check --duration 10m` on it and two others."
        return _UNCONFIRMED.warn(host, f"passed a second test, after: {first.reason}", fix).on(host)
    message = f"failed, and a second test could not tell: {first.reason}"
    return _UNCONFIRMED.warn(host, message, "It goes first in the next round.").on(host)


def judge_untested(
    reasons: Reasons,
    records: Records,
    watcher_faults: Mapping[str, str],
    tested: Collection[str],
    *,
    acts: bool,
) -> Iterator[Finding]:
    """No host that we took out goes unmentioned, or it would be forgotten."""
    waiting = []
    for host in (host for host in watcher_faults if reasons.get(host, "") is None):
        message = f"is in service, since no test has yet confirmed its watcher: {watcher_faults[host]}"
        yield _UNCONFIRMED.warn(host, message, "It goes first once it is idle.")
    for host in (host for host, reason in reasons.items() if is_ours(reason) and host not in tested):
        if records[host].relapses >= MOST_RELAPSES:
            message = (
                f"was out again within {RELAPSE_WITHIN_DAYS} days of each of its last {MOST_RELAPSES} returns"
            )
            fix = "Mend it, then return it with `fabricheck check --put-back`."
            yield _RELAPSED.warn(host, f"{message}, so it stays out ({reasons[host]})", fix)
        elif host in watcher_faults:
            yield watcher_fails(host, watcher_faults[host])
        else:
            waiting.append(host)
    if waiting:
        why = "until it is their turn and enough nodes are idle" if acts else "since only --drain tests them"
        yield _WAITING.skip(compress(waiting), f"stay out {why}")


def watcher_fails(host: str, reason: str) -> Finding:
    fix = "Mend it. The watcher then needs its clean time, or `fabricheck watch --clear` on the node."
    return _WATCHER.warn(host, f"stays out, since its watcher says: {reason}", fix)
