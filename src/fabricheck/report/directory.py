"""Run directories: writing one, and opening one again."""

from __future__ import annotations

import errno
import json
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from fabricheck.formats.text import load_captured_json, read_text
from fabricheck.locate.rules import judge_located
from fabricheck.model.codec import SCHEMA, DecodeError, Json, decode, encode
from fabricheck.model.errors import InputError
from fabricheck.model.files import write_atomically
from fabricheck.model.plan import Plan
from fabricheck.model.wording import count
from fabricheck.report import bulk
from fabricheck.report.claim import Claim
from fabricheck.report.html import run_page
from fabricheck.report.junit import junit_xml
from fabricheck.report.model import Report
from fabricheck.report.tap import tap
from fabricheck.suites.attribution import by_subject

DEFAULT_PARENT = Path("fabricheck-runs")
DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CONTENTS = ("plan.json", "report.json", "report.tap", "junit.xml", "report.html", "logs")
_ONE_MACHINE_IN_0_1 = "local"  # that release stored only the runner's name, and no `one_machine`
_STAMP = "%Y%m%d-%H%M%S"
_LARGEST_REPORT_BYTES = 16 * 2**30  # a week of passes, on any number of nodes, writes less
_SPARE_BYTES = 2**13  # a file takes whole blocks
_DRAWINGS = {"report.tap": tap, "junit.xml": junit_xml, "report.html": run_page}


@dataclass(frozen=True)
class RunDirectory:
    path: Path
    is_new: bool
    claim: Claim | None = None
    foreign: frozenset[Path] = frozenset()  # what was in `logs/` before the run

    @classmethod
    def create(cls, out: Path | None, started: datetime, run_id: str) -> RunDirectory:
        """`out`, or a new timestamped directory. A run already in `out` moves to `earlier/`."""
        path = Path(out or DEFAULT_PARENT / f"{started.strftime(_STAMP)}-{run_id}").absolute()
        try:
            is_new = not path.exists()
            path.mkdir(parents=True, exist_ok=True)
            directory = cls(path, is_new, Claim(path))
            if (path / "plan.json").exists() or (path / "report.json").exists():
                directory._set_aside(f"before-{started.strftime(_STAMP)}-{run_id}")
            directory.logs.mkdir(parents=True, exist_ok=True)
            return replace(directory, foreign=frozenset(directory.logs.iterdir()))
        except OSError as error:
            raise InputError(f"cannot make the run directory {path}: {error.strerror}; see --out") from error

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    def save_plan(self, plan: Plan) -> None:
        """The report holds the plan too, so a full disk is no reason to stop here."""
        with suppress(InputError):
            write_atomically(self.path / "plan.json", _plan_json(plan))

    def save(self, report: Report, missing: Sequence[str] = ()) -> Report:
        """Saves what fits, and `not_saved` tells the rest. The evidence goes first, since everything else can
        be drawn from it again."""
        report = self._save_json(replace(report, directory=str(self.path), not_saved=tuple(missing)))
        if not (self.path / "plan.json").exists():
            report = self._save(report, "plan.json", lambda report: _plan_json(report.evidence.plan))
        for name, draw in _DRAWINGS.items():
            report = self._save(report, name, draw)
        return report if (self.path / "report.json").exists() else replace(report, directory=None)

    def release(self) -> None:
        if self.claim:
            self.claim.release()

    def _save_json(self, report: Report) -> Report:
        """On a full disk, logs give way to it."""
        text = report_json(report, indent=1)
        try:
            write_atomically(self.path / "report.json", text)
        except InputError as error:
            is_full = getattr(error.__cause__, "errno", None) in DISK_IS_FULL
            if is_full and (removed := self._remove_logs(len(text), report)):
                words = f"{count(removed, 'log')} (removed to make room for report.json)"
                report = replace(report, not_saved=(*report.not_saved, words))
            return self._save(report, "report.json", lambda report: report_json(report, indent=1))
        return report

    def _save(self, report: Report, name: str, draw: Callable[[Report], str]) -> Report:
        try:
            write_atomically(self.path / name, draw(report))
        except Exception as error:  # nor may a fault in a drawing cost the verdict
            reason = getattr(error.__cause__, "strerror", None) or repr(error)
            return replace(report, not_saved=(*report.not_saved, f"{name} ({reason})"))
        return report

    def _remove_logs(self, wanted_bytes: int, report: Report) -> int:
        """Those of this run's steps: the largest first, and last those that findings cite.

        It removes none if all together would not make room, and returns how many it removed.
        """
        cited = " ".join(finding.message + finding.fix for finding in report.findings)
        removed = 0
        with suppress(OSError):
            own = (log for log in self.logs.glob("*/*.log") if log.parent not in self.foreign)
            sizes = {log: 512 * log.stat().st_blocks for log in own}
            if sum(sizes.values()) + shutil.disk_usage(self.path).free < wanted_bytes:
                return 0
            wanted_bytes += _SPARE_BYTES
            for log in sorted(sizes, key=lambda log: (log.name in cited, -sizes[log])):
                if wanted_bytes > 0:
                    log.unlink()
                    removed, wanted_bytes = removed + 1, wanted_bytes - sizes[log]
        return removed

    def discard(self) -> None:
        """For a run that was refused before it measured anything."""
        if self.is_new:
            shutil.rmtree(self.path, ignore_errors=True)
            if self.path.parent.name == DEFAULT_PARENT.name:
                with suppress(OSError):
                    self.path.parent.rmdir()

    def _set_aside(self, name: str) -> None:
        earlier = self.path / "earlier" / name
        earlier.mkdir(parents=True)
        for item in _CONTENTS:
            with suppress(FileNotFoundError):
                (self.path / item).rename(earlier / item)


def report_json(report: Report, *, indent: int) -> str:
    """Python indents slowly, and nobody reads a large one by eye."""
    layout: dict[str, Any] = {"separators": (",", ":")} if report.is_large else {"indent": indent}
    return json.dumps(report.to_json(), **layout) + "\n"


def _plan_json(plan: Plan) -> str:
    return json.dumps({"schema": SCHEMA, **encode(plan)}, indent=2) + "\n"


def load_run(path: str | Path) -> Report:
    """A saved run, from its directory or its `report.json`; `-` is standard input."""
    file = Path(path) / "report.json" if Path(path).is_dir() else Path(path)
    if Path(path).is_dir() and not file.exists():
        raise InputError(f"{path} has no report.json: {_why_no_report(Path(path))}")
    report = report_from_json(read_document(file), str(file))
    return report if str(path) == "-" else replace(report, directory=str(file.absolute().parent))


def read_document(file: Path) -> Json:
    """A `report.json` of a format that this release reads, not yet decoded."""
    try:
        return _of_a_run(load_captured_json(read_text(file, limit=_LARGEST_REPORT_BYTES)), str(file))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is damaged: it is not valid JSON ({error})") from error


def _of_a_run(content: object, source: str) -> Json:
    if not isinstance(content, dict) or type(content.get("schema")) is not int:
        raise InputError(f"{source} is damaged or not a fabricheck report: it has no schema number")
    if content["schema"] > SCHEMA:
        raise InputError(
            f"{source} has format {content['schema']}, from a newer fabricheck; "
            f"this one reads up to format {SCHEMA}. Upgrade fabricheck to open it."
        )
    if not isinstance(content.get("evidence"), dict):
        raise InputError(f"{source} is damaged, or not from check, bench or locate: it has no evidence")
    return content


def report_from_json(document: object, source: str) -> Report:
    content = _of_a_run(document, source)
    evidence = {**content["evidence"], "measurements": content.get("measurements")}
    if isinstance(plan := evidence.get("plan"), dict):
        evidence["plan"] = {"one_machine": plan.get("runner") == _ONE_MACHINE_IN_0_1, **plan}
    try:
        report = decode(Report, {**content, "evidence": evidence})
        report = replace(report, evidence=bulk.unpack(report.evidence, content.get("packed_evidence", ())))
    except DecodeError as error:
        raise InputError(f"{source} is damaged: {error}") from error
    return report if "host_verdicts" in content else _with_hosts_named(report)


def _with_hosts_named(report: Report) -> Report:
    """In release 0.1, only a finding's subject told whose fault it was."""
    evidence, findings = report.evidence, report.findings
    if evidence.locate:
        today = {(f.id, f.subject): f.hosts for f in judge_located(evidence.locate, evidence.criteria)}
        findings = tuple(f.on(*today.get((f.id, f.subject), ())) for f in findings)
    findings = tuple(by_subject(findings, set(evidence.asked_hosts)))
    return replace(report, findings=findings, only_probes_clear_hosts=evidence.locate is not None)


def _why_no_report(folder: Path) -> str:
    if (folder / "plan.json").exists():
        return "the run is still going, or was killed. `fabricheck explain` reads its logs."
    if runs := sorted(folder.glob("*/report.json")):
        return f"name one of the runs in it, such as {runs[-1].parent}"
    return "it is not a run directory"
