"""One round: choose, test, confirm, take out and return."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fabricheck.formats.hostlist import compress
from fabricheck.model.errors import NoFreeNodes
from fabricheck.model.findings import Finding
from fabricheck.model.wording import count
from fabricheck.patrol.memory import memory_text, read_memory
from fabricheck.patrol.options import PatrolOptions
from fabricheck.patrol.rules import outcomes
from fabricheck.patrol.rules.outcomes import RETESTED
from fabricheck.patrol.rules.turns import Batch, Reasons, choose, is_ours, second_opinion, up_to_date
from fabricheck.report.hosts import HostVerdict
from fabricheck.report.model import Report
from fabricheck.run.drain import FULL_CHECK_MARK, drain, plan_drain, speed_is_proved, undo
from fabricheck.schedulers.base import Progress
from fabricheck.schedulers.rounds import Round
from fabricheck.watcher.output import WATCH_MARK

Test = Callable[[Sequence[str]], Report]  # the quick check on these hosts; raises NoFreeNodes


@dataclass(frozen=True)
class Outcome:
    findings: tuple[Finding, ...]
    scope: str
    tested: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()  # their directories


class Patrol:
    def __init__(
        self, held: Round, options: PatrolOptions, progress: Progress, clock: Callable[[], float] = time.time
    ) -> None:
        self._held, self._options, self._progress, self._clock = held, options, progress, clock
        self._records = read_memory(held.memory)
        self._findings: list[Finding] = []
        self._reports: list[Report] = []
        self._testable: set[str] = set()
        self._look()

    def choose(self, testable: Sequence[str], size: int) -> Batch:
        self._testable = set(testable)
        retests = self._options.acts
        return choose(
            testable, self._reasons, self._records, self._watcher_faults, size=size, retests=retests
        )

    def carry_out(self, batch: Batch, test: Test) -> Outcome:
        reasons_before = self._reasons
        report = self._test(batch.hosts, test) if len(batch.hosts) > 1 else None
        if report:
            self._findings += outcomes.beside_hosts(report.findings)
            self._settle_retests(batch, report)  # first, since it makes room under the limit
            self._settle_serving(batch, report, test)
        else:
            self._findings.append(outcomes.GAVE_WAY.skip("round", "fewer than two nodes are idle"))
        tested = [host for host in batch.hosts if report and _had_its_turn(host, report)]
        self._name_the_untested(batch.hosts if report else (), reasons_before)
        self._save()
        out = sum(record.out and is_ours(self._reasons[host]) for host, record in self._records.items())
        scope = f"tested {len(tested):,} of {count(len(self._reasons), 'node')}; fabricheck has {out:,} out."
        scope += outcomes.why_untested(reasons_before, self._testable, batch.hosts, tested)
        runs = tuple(one.directory for one in self._reports if one.directory)
        return Outcome(outcomes.without_echoes(self._findings), scope, tuple(tested), runs)

    def _name_the_untested(self, tested: Sequence[str], reasons_before: Reasons) -> None:
        confirmed = {finding.subject for finding in self._findings if finding.id == "patrol.confirmed"}
        unheard = {host: why for host, why in self._watcher_faults.items() if host not in confirmed}
        were_serving = (host for host, why in reasons_before.items() if why is None)
        self._findings += outcomes.judge_untested(
            self._reasons, self._records, unheard, {*tested, *were_serving}, acts=self._options.acts
        )

    def _test(self, hosts: Sequence[str], test: Test) -> Report | None:
        self._save()  # a memory that cannot be written should cost no test
        self._progress(f"Testing {compress(hosts)}")
        try:
            report = test(hosts)
        except NoFreeNodes:
            return None
        self._reports.append(report)
        self._look()
        for host in hosts:
            if _had_its_turn(host, report):
                self._note(host, tested=int(self._clock()))
        self._save()  # which also proves that no other round has taken over
        return report

    def _settle_retests(self, batch: Batch, report: Report) -> None:
        mended = []
        for host in batch.retests:
            verdict = report.host_verdicts[host]
            if host in self._watcher_faults:
                self._note(host, passes=0)
                self._findings.append(outcomes.watcher_fails(host, self._watcher_faults[host]))
            elif not verdict.is_safe:
                if verdict.verdict == "fail":
                    self._note(host, passes=0)
                self._findings.append(RETESTED.skip(host, f"stays out: {verdict.reason}"))
            elif doubt := self._doubt(host, report):
                self._findings.append(RETESTED.warn(host, f"passed, but {doubt[0]}", doubt[1]))
            elif (passes := self._count_pass(host)) < self._options.passes:
                message = f"has passed {passes} of the {count(self._options.passes, 'round')} that return it"
                self._findings.append(RETESTED.skip(host, message))
            else:
                mended.append(host)
        for host in mended:
            self._findings += undo(self._held.service, [host], dry_run=False)
            self._note(host, out=False, passes=0, returned=int(self._clock()))
            self._save()

    def _doubt(self, host: str, report: Report) -> tuple[str, str] | None:
        """Why a pass does not count, and what to do."""
        if (self._reasons.get(host) or "").startswith(WATCH_MARK) and not _read_history(host, report):
            fix = "Give --state, and with --image a --bind, so that the test can read it."
            return "its watcher took it out, and the test did not see that one's history", fix
        if (self._reasons.get(host) or "").startswith(FULL_CHECK_MARK):
            fix = "Once it is mended, run `fabricheck check --put-back` on it and two healthy hosts."
            return "a quick check cannot see what took it out", fix
        if not speed_is_proved(report, self._reasons):
            return "nothing showed that it is fast enough", "It needs two idle nodes that are in service."
        return None

    def _count_pass(self, host: str) -> int:
        passes = self._records[host].passes + 1 if host in self._records else 0
        self._note(host, passes=passes)
        return passes

    def _settle_serving(self, batch: Batch, report: Report, test: Test) -> None:
        verdicts = {host: report.host_verdicts[host] for host in batch.serving}
        self._findings += outcomes.judge_serving(verdicts, report.evidence.plan.unavailable)
        failed = {host: verdict for host, verdict in verdicts.items() if verdict.verdict == "fail"}
        for host in verdicts:
            if _had_its_turn(host, report):
                self._note(host, suspect=False)
        if crowd := outcomes.judge_crowd(failed, len(verdicts), self._watcher_faults, self._reasons):
            self._findings.append(crowd)
        elif failed and (confirmed := self._confirm(failed, verdicts, test)) and self._options.acts:
            service = self._held.service
            plan = plan_drain(confirmed, service, self._options.max_drain)
            self._findings += drain(plan, service, dry_run=False)
            self._look()

    def _confirm(
        self, failed: dict[str, HostVerdict], verdicts: dict[str, HostVerdict], test: Test
    ) -> dict[str, HostVerdict]:
        for host in failed:
            self._note(host, suspect=True)
        passed = [host for host, verdict in verdicts.items() if verdict.is_safe]
        doubted = [host for host, verdict in verdicts.items() if verdict.verdict == "unknown"]
        hosts = second_opinion(list(failed), passed, doubted if len(passed) < 2 else [])
        report = self._test(hosts, test) if hosts else None
        if report and outcomes.peers_failed_too(report.host_verdicts, failed):
            report = None
        confirmed = {}
        for host, first in failed.items():
            second = report.host_verdicts[host] if report else None
            self._findings.append(outcomes.judge_suspect(host, first, second, acts=self._options.acts))
            self._note(host, suspect=not second or second.verdict == "unknown")
            if second and second.verdict == "fail":
                confirmed[host] = second
        return confirmed

    def _look(self) -> None:
        self._reasons, self._watcher_faults = self._held.service.nodes(), self._held.watcher_faults()
        self._records = up_to_date(self._records, self._reasons, int(self._clock()))

    def _note(self, host: str, **changes: Any) -> None:
        if host in self._records:  # it may have been deleted during the test
            self._records[host] = replace(self._records[host], **changes)

    def _save(self) -> None:
        self._held.remember(memory_text(self._records))


def _had_its_turn(host: str, report: Report) -> bool:
    """Not if real work got there first."""
    took_part = bool(report.evidence.hosts) and host not in report.evidence.plan.unavailable
    return took_part or report.host_verdicts[host].verdict != "unknown"


def _read_history(host: str, report: Report) -> bool:
    preflight = report.evidence.preflight
    return bool(preflight and host in preflight.histories and preflight.histories[host].memory)
