"""Which of a job's errors came first, what they have in common, and what may have caused them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fabricheck.model.findings import Finding, Level
from fabricheck.model.wording import count, listing, natural
from fabricheck.nccl.evidence import NcclProcess, Symptom
from fabricheck.nccl.rules.advice import advise
from fabricheck.nccl.rules.blame import TIMEOUTS, Addresses, Sighted, blame, only_witnesses
from fabricheck.nccl.rules.clues import likely_causes
from fabricheck.nccl.symptoms import ERRORS
from fabricheck.nccl.symptoms.endings import UNEXPLAINED, UNFAMILIAR
from fabricheck.nccl.symptoms.entry import Convicts, Depth, Error
from fabricheck.nccl.symptoms.gpus import CUDA_ERROR
from fabricheck.nccl.symptoms.libfabric import LIBFABRIC_ERRORS, PLUGIN_ERROR
from fabricheck.nccl.symptoms.libraries import DEEPEP_TIMEOUT

# These end a process that was already in trouble just as often as they begin the trouble.
_ENDINGS = ("job.exception", "job.rank-killed", CUDA_ERROR.id)
_TRAPPED = re.compile(r"launch failure|illegal instruction")  # how CUDA reports a kernel that stopped itself
_FAILURE_WORDS = re.compile(
    r"(?i)fail|error|unable|could ?n|can ?n|invalid|unexpected|unknown|unsupported"
    r"|not |\bno |too many|mismatch"
)
# Earlier notices that are quoted with an error that they explain.
_LEAD_UPS: dict[str, tuple[str, ...]] = {
    **{error.id: ("libfabric.warning",) for error in (*LIBFABRIC_ERRORS, PLUGIN_ERROR)},
    "nccl.registration-failed": ("libfabric.warning",),
    "cuda.host-memory": ("nccl.host-memory-fallback",),
    "nvshmem.ibgda-failed": ("nvshmem.adapter-skipped",),
    "nccl.qp-timeout": ("mooncake.gid",),
    "nccl.retry-exceeded": ("mooncake.gid", "nccl.link-local-gid"),
    "nccl.connect-refused": ("nccl.plugin-failed",),
    "nccl.connect-failed": ("nccl.plugin-failed",),
}


@dataclass(frozen=True)
class Chronicle:
    first: list[Sighted]  # earliest first
    followed: list[Sighted]
    depth: Depth  # of the first errors
    signs: list[Sighted]  # of death, where they are not the first errors; those that give a reason lead


def chronicle(processes: Sequence[NcclProcess]) -> Chronicle:
    """Logs of different hosts rarely share a clock, so what an error can follow from decides before time."""
    errors = [Sighted(process, error) for process in processes for error in process.errors]
    errors.sort(key=lambda sighted: _position(sighted.symptom))
    signs = [sighted for sighted in errors if sighted.symptom.kind == UNEXPLAINED.id]
    signs.sort(key=lambda sighted: "reason" not in sighted.symptom.details)
    errors = [sighted for sighted in errors if sighted.symptom.kind != UNEXPLAINED.id]
    if not errors:
        return Chronicle(signs, [], Depth.SIGN, [])
    depths = _depths(errors)
    shallowest = min(depths)
    first = _in_time([sighted for sighted, depth in zip(errors, depths, strict=True) if depth == shallowest])
    if shallowest >= Depth.ECHO:  # each of these leads to the others
        first = [sighted for sighted in first if sighted.symptom.kind == first[0].symptom.kind]
    elif shallowest == Depth.ROOT:
        either = (sighted for sighted, depth in zip(errors, depths, strict=True) if depth == Depth.EITHER)
        earlier = [
            sighted
            for sighted in either
            if sighted.symptom.time and sighted.symptom.time < first[0].symptom.time
        ]
        first = _in_time(first + earlier)
    chosen = {id(sighted) for sighted in first}
    return Chronicle(first, [sighted for sighted in errors if id(sighted) not in chosen], shallowest, signs)


def _in_time(errors: list[Sighted]) -> list[Sighted]:
    """Between files with no times, a time-out is taken to have closed the connections, not the reverse."""
    timed = {sighted.symptom.kind for sighted in errors if sighted.symptom.time} == {
        sighted.symptom.kind for sighted in errors
    }
    scattered = len({sighted.symptom.quote.source for sighted in errors}) > 1

    def moment(sighted: Sighted) -> tuple[str, bool]:
        time = sighted.symptom.time or "later"  # letters sort after every time
        after_timeouts = scattered and sighted.symptom.kind not in TIMEOUTS
        return (time if timed else "", after_timeouts)

    return sorted(errors, key=moment)


def first_errors(
    processes: Sequence[NcclProcess], *, cause_known: bool = False, finished: bool = False
) -> Iterator[Finding]:
    """With `cause_known`, errors that only echo another rank's failure are not reported.

    `finished` says that the job is seen to reach its end.
    """
    story = chronicle(processes)
    if not story.first or (cause_known and story.depth in (Depth.ECHO, Depth.WRAPPER, Depth.SIGN)):
        return
    kinds: dict[str, list[Sighted]] = {}
    for sighted in story.first:
        kinds.setdefault(sighted.symptom.kind, []).append(sighted)
    addresses = Addresses(processes)
    for index, (kind, alike) in enumerate(kinds.items()):
        error, symptom = _entry(kind), alike[0].symptom
        subject, reason = blame(alike, processes, addresses)
        reason = reason or only_witnesses(kind, processes)
        lines = [_headline(alike), str(symptom.quote), reason, *_context(alike[0], processes)]
        if index == 0:
            lines += _leads(story)
        if index == 0 and (story.followed or len(kinds) > 1):
            lines = [f"first error: {lines[0]}", *lines[1:], _aftermath(story)]
        causes = likely_causes(error, alike, processes)
        fix = advise(causes, processes, library=symptom.details.get("library", ""))
        level = _level(error, alike, story, finished)
        finding = error.finding.at(level, subject, "\n".join(filter(None, lines)), fix)
        yield finding.on(*_convicted(error, alike, processes))


def _level(error: Error, alike: list[Sighted], story: Chronicle, finished: bool) -> Level:
    """A warning that may be harmless fails only a job that is seen to fail."""
    if error is UNEXPLAINED:
        return "unknown"
    if "warn" not in error.finding.levels:
        return "fail"
    if any("warn" not in _entry(sighted.symptom.kind).finding.levels for sighted in story.followed):
        return "fail"
    never_started = any(sighted.process.verbose and not sighted.process.initialised for sighted in alike)
    if error is not UNFAMILIAR and never_started and not finished:
        return "fail"
    worded = any(_FAILURE_WORDS.search(sighted.symptom.quote.text) for sighted in alike + story.followed)
    grave = worded or error is not UNFAMILIAR
    return "unknown" if story.signs or (grave and not finished) else "warn"


def _convicted(error: Error, alike: list[Sighted], processes: Sequence[NcclProcess]) -> list[str]:
    hosts = {sighted.process.host for sighted in alike if _is_own_fault(error, sighted.symptom)} - {""}
    everywhere = hosts >= {process.host for process in processes if process.host}
    return [] if error.convicts is Convicts.ODD_HOST and everywhere else sorted(hosts, key=natural)


def _is_own_fault(error: Error, symptom: Symptom) -> bool:
    # Status 4 is a local protection error; 10 and 11 report the peer's.
    local = symptom.details.get("status") == "4" or "whole_adapter" in symptom.details
    return local or error.convicts is not Convicts.NOBODY


def _entry(kind: str) -> Error:
    """A stored run may hold a kind that is no longer known."""
    return ERRORS.get(kind, UNFAMILIAR)


def _position(symptom: Symptom) -> tuple[str, int]:
    return symptom.quote.source, symptom.quote.line


def _depths(errors: list[Sighted]) -> list[Depth]:
    """Other libraries write without a rank, so their errors are held against all of their file."""
    library_lines: dict[str, int] = {}
    for symptom in (sighted.symptom for sighted in reversed(errors)):
        of_library = "library" in symptom.details or symptom.kind.startswith("deepep.")
        if of_library and symptom.kind not in _ENDINGS and _entry(symptom.kind).depth <= Depth.EITHER:
            library_lines[symptom.quote.source] = symptom.quote.line
    kinds = {sighted.symptom.kind for sighted in errors}
    explained_gpu = any(kind.startswith("cuda.") for kind in kinds)

    def depth(sighted: Sighted) -> Depth:
        symptom = sighted.symptom
        if symptom.kind not in _ENDINGS:
            return _entry(symptom.kind).depth
        trapped = DEEPEP_TIMEOUT.id in kinds and _TRAPPED.search(symptom.quote.text)
        if symptom.kind == CUDA_ERROR.id and (explained_gpu or trapped):
            return Depth.WRAPPER
        after_library = library_lines.get(symptom.quote.source, symptom.quote.line) < symptom.quote.line
        if (after_library and symptom.kind != "job.rank-killed") or _was_in_trouble(sighted):
            return Depth.WRAPPER
        return _entry(symptom.kind).depth

    return list(map(depth, errors))


def _was_in_trouble(sighted: Sighted) -> bool:
    if sighted.process.rank is None and sighted.process.pid is None:
        return False
    before = (error for error in sighted.process.errors if _position(error) < _position(sighted.symptom))
    return any(not _may_be_harmless(error) and error.kind != sighted.symptom.kind for error in before)


def _may_be_harmless(symptom: Symptom) -> bool:
    return "unknown" in _entry(symptom.kind).finding.levels


def _headline(alike: list[Sighted]) -> str:
    symptom = alike[0].symptom
    signals = dict.fromkeys(filter(None, (sighted.symptom.details.get("signal") for sighted in alike)))
    summary = _entry(symptom.kind).summary.replace("a signal", " or ".join(signals) or "a signal")
    reporters = sorted({sighted.process.label for sighted in alike}, key=natural)
    total = sum(sighted.symptom.count for sighted in alike)
    times = f"{total:,} times, by " if total > 1 else "by "
    if symptom.kind.startswith("job.rank-") or symptom.kind == UNEXPLAINED.id:
        return summary
    return f"{summary} (logged {times}{listing(reporters, 3)})"


def _context(sighted: Sighted, processes: Sequence[NcclProcess]) -> Iterator[str]:
    symptom = sighted.symptom
    if "gid_index" in symptom.details:
        yield f"It used GID index {symptom.details['gid_index']} of {symptom.adapter or 'its adapter'}."
    for name in _entry(symptom.kind).settings:
        if name in sighted.process.settings:
            yield f"The job set {name}={sighted.process.settings[name]}."
    notices = [*sighted.process.notices, *(notice for process in processes for notice in process.notices)]
    if symptom.kind == "nccl.network-unavailable":
        yield from (f"Before it: {notice.quote}" for notice in sighted.process.notices[:2])
    elif lead_up := next((n for n in notices if n.kind in _LEAD_UPS.get(symptom.kind, ())), None):
        yield f"Before it: {lead_up.quote}"


def _came_before(symptom: Symptom, story: Chronicle) -> bool:
    first = story.first[0].symptom.quote
    earlier = symptom.quote.source == first.source and symptom.quote.line < first.line
    return earlier and _entry(symptom.kind).depth == Depth.UNFAMILIAR


def _leads(story: Chronicle) -> Iterator[str]:
    """Lines that fabricheck does not know may hold the cause, so they are quoted."""
    earlier = (sighted.symptom for sighted in story.followed if _came_before(sighted.symptom, story))
    if symptom := next(earlier, None):
        yield f"Before it: {symptom.quote}"
    if story.depth >= Depth.ECHO and story.signs:
        sign = story.signs[0].symptom
        if "reason" in sign.details or story.depth == Depth.UNFAMILIAR:
            yield f"Also in the log: {sign.quote}"


def _aftermath(story: Chronicle) -> str:
    kinds: Counter[str] = Counter()
    for symptom in (sighted.symptom for sighted in story.followed):
        if not _came_before(symptom, story):
            kinds[symptom.kind] += symptom.count
    if not kinds:
        return ""
    parts = [f"{_entry(kind).summary.split(' (')[0]} ({number:,})" for kind, number in kinds.items()]
    return f"{count(sum(kinds.values()), 'error')} followed from it: {'; '.join(parts[:4])}."
