"""A whole run: plan, start, run the suites, clean up, judge and save."""

from __future__ import annotations

import gc
import os
import secrets
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from fabricheck.fabric.placement import match_names
from fabricheck.fabric.sketch import sketch_of
from fabricheck.fabric.sources import load_topology
from fabricheck.locate.driver import check_files
from fabricheck.model.codec import decode, encode
from fabricheck.model.errors import FabricheckError, InputError
from fabricheck.model.files import write_atomically
from fabricheck.model.findings import Finding, declare
from fabricheck.model.options import validate
from fabricheck.model.plan import Plan
from fabricheck.model.redaction import Redactor
from fabricheck.model.wording import count
from fabricheck.report.directory import DISK_IS_FULL, RunDirectory
from fabricheck.report.model import Report, redacted
from fabricheck.run import registry
from fabricheck.run.layout import planned_shape
from fabricheck.run.sequence import run_suites
from fabricheck.run.verdict import judge
from fabricheck.schedulers.base import RUN_INCOMPLETE, Archives, Progress, Request, RunFault, Runner
from fabricheck.schedulers.registry import SCHEDULERS
from fabricheck.schedulers.session import Session, interrupted
from fabricheck.suites.benchmarks.engine import REPLACES
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.options import CheckOptions
from fabricheck.suites.run import Run

_CLEANUP = declare("run.cleanup", ["warn"], "Something that the run created could not be removed")

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000  # so that those of a large step are gone before the next


class PlannedRun:
    """Making one changes nothing, and refuses options that cannot work. `execute` carries out `plan`."""

    def __init__(
        self,
        options: CheckOptions,
        *,
        command: str = "check",
        command_line: str = "",
        suites: Sequence[str] | None = None,
        progress: Progress = lambda _: None,
        runner: Callable[[Request], Runner] | None = None,
    ) -> None:
        validate(options)
        _refuse_contradictions(options)
        self._command = command
        self._not_saved: list[str] = []
        self._suites = [registry.SUITES[name] for name in suites] if suites else registry.chosen(options)
        options = _with_time_for_repeats(replace(options, target=options.target.with_files_read()))
        target, token = options.target, secrets.token_hex(24)
        self._redactor = Redactor(os.environ, target.variables, {"RUN_TOKEN": token})
        request = Request(
            run_id=secrets.token_hex(4),
            token=token,
            target=target,
            progress=lambda message: progress(self._redactor.text(message)),
            require_rdma=options.criteria.require_rdma,
            topology=load_topology(target.topology) if target.topology else None,
        )
        self._runner = runner(request) if runner else SCHEDULERS[target.on].runner(request, options)
        evidence = Evidence(
            self._runner.plan(),
            options.criteria,
            tuple(suite.name for suite in self._suites),
            command_line=command_line,
            quick=options.quick,
            cpu_requested=target.cpu,
            ranks_per_gpu=target.ranks_per_gpu,
        )
        self._run = Run(options, self._runner, evidence, request)
        self.plan = decode(Plan, self._redactor.json(encode(self._complete(evidence.plan))))
        self._run.record(plan=self.plan)

    def execute(self) -> Report:
        run = self._run
        for suite in self._suites:
            suite.prepare(run.options)
        started = datetime.now(timezone.utc)
        directory = RunDirectory.create(run.options.out, started, self.plan.run_id)
        try:
            with _collecting_garbage_rarely():
                return self._execute_in(directory, started)
        finally:
            directory.release()

    def _execute_in(self, directory: RunDirectory, started: datetime) -> Report:
        run, clock = self._run, time.monotonic()
        directory.save_plan(self.plan)
        try:
            self._carry_out(run, directory.logs)
        except FabricheckError:
            directory.discard()
            raise
        with undisturbed():
            when, duration_s = started.isoformat(timespec="seconds"), time.monotonic() - clock
            report = judge(run.evidence, command=self._command, started=when, duration_s=duration_s)
            if unsaved := run.session.unsaved_logs:
                self._not_saved.append(f"{count(unsaved, 'log')} (cut short: the disk took no more)")
            report = directory.save(redacted(report, self._redactor), self._not_saved)
            if isinstance(self._runner, Archives):
                try:
                    self._runner.archive(directory.path)
                except FabricheckError as error:
                    run.progress(f"The run could not be stored in the cluster: {error}")
        return report

    def _complete(self, plan: Plan) -> Plan:
        run = self._run
        facts = {"suites": ", ".join(run.evidence.suites)}
        if shape := planned_shape(plan, run.options.target):
            run.shape = shape
            # The user could not know how many hosts would be unavailable.
            for suite in self._suites if not plan.unavailable else ():
                suite.refuse(run)
        if shape and any(suite.needs_ranks for suite in self._suites):
            facts |= {"ranks": str(shape.ranks), "backend": "nccl" if shape.on_gpu else "gloo"}
        for suite in self._suites:
            facts |= suite.facts(run.options)
        return replace(plan, facts={**plan.facts, **facts})

    def _carry_out(self, run: Run, logs: Path) -> None:
        stall_s = run.options.target.stall_timeout
        run.session = session = Session(
            self._runner, self.plan, logs=logs, stall_s=stall_s, progress=run.progress
        )
        try:
            session.gather()
            if run.topology:
                run.record(fabric=sketch_of(run.topology, match_names(run.topology, session.roster.asked)))
            run_suites(run)
        except RunFault as fault:
            session.roster.take(fault.findings)
        except KeyboardInterrupt:
            session.faults.append(interrupted())
        except Exception as error:
            refused = isinstance(error, InputError) and not run.evidence.finished
            if refused or (isinstance(error, FabricheckError) and not session.has_started):
                raise
            session.faults.append(self._broke_off(error, logs))
        finally:
            with undisturbed():
                self._wind_down(run, session, logs)

    def _collect(self, run: Run, logs: Path) -> None:
        try:
            run.record(scheduler=self._runner.collect(logs))
        except (InputError, OSError) as error:
            cause = error.__cause__ or error
            if not isinstance(cause, OSError) or cause.errno not in DISK_IS_FULL:
                raise
            self._not_saved.append(f"the scheduler's logs ({cause.strerror})")

    def _broke_off(self, error: Exception, logs: Path) -> Finding:
        """Whatever went wrong in the controller, the results so far are kept."""
        if isinstance(error, FabricheckError):
            return RUN_INCOMPLETE.unknown("run", f"broke off: {error}", "Run it again.")
        with suppress(InputError):
            write_atomically(logs / "controller.log", self._redactor.text(traceback.format_exc()))
        message = f"broke off in the controller: {error!r}"
        return RUN_INCOMPLETE.unknown("run", message, "See logs/controller.log.")

    def _wind_down(self, run: Run, session: Session, logs: Path) -> None:
        leftovers: list[Finding] = []
        roster = session.roster
        given = roster.asked
        with noting_leftovers(leftovers):
            try:
                session.close()
                given = roster.asked
                self._collect(run, logs)
            finally:
                self._runner.clean()
        run.record(
            faults=tuple(dict.fromkeys([*roster.faults, *leftovers])),
            host_faults=tuple(dict.fromkeys([*roster.lost.values(), *run.evidence.host_faults])),
            given_hosts=given,
            set_aside=tuple(host for host in given if host in roster.lost or host in roster.dismissed),
        )


def _refuse_contradictions(options: CheckOptions) -> None:
    target, criteria = options.target, options.criteria
    if target.cpu and (target.gpus or target.ranks_per_gpu > 1):
        raise InputError("--cpu cannot go with --gpus or --ranks-per-gpu")
    if options.quick and (options.suites or options.duration or options.engines.engine in REPLACES):
        raise InputError("--quick runs no benchmark, so it cannot go with --suite, --duration or --engine")
    check_files(target.topology, options.locate.routes)
    if criteria.fail_below > criteria.warn_below:
        raise InputError(
            f"--fail-below {criteria.fail_below:g} is above --warn-below {criteria.warn_below:g}"
        )


def _with_time_for_repeats(options: CheckOptions) -> CheckOptions:
    return replace(options, target=replace(options.target, timeout=options.target.timeout + options.duration))


@contextmanager
def _collecting_garbage_rarely() -> Iterator[None]:
    """Evidence has no cycles, and searching millions of objects for them would take a third of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def noting_leftovers(faults: list[Finding]) -> Iterator[None]:
    """A failed clean-up must not cost the results."""
    try:
        yield
    except Exception as error:
        fix = "Run `fabricheck clean` to remove what is left."
        faults.append(_CLEANUP.warn("clean-up", str(error), fix))


@contextmanager
def undisturbed() -> Iterator[None]:
    """A second Ctrl-C must not leave jobs behind or lose the report. Every wait in here has a deadline."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if on_main_thread else ()
    handlers = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
