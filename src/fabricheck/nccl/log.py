"""NCCL's log, and the errors that PyTorch and launchers print around it, sorted by process."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache

from fabricheck.model.redaction import Redactor
from fabricheck.nccl.evidence import NcclProcess, Quote
from fabricheck.nccl.launchers import Origin, split_prefix, time_of
from fabricheck.nccl.owners import Key, Owners
from fabricheck.nccl.process import ProcessLog, states_fact
from fabricheck.nccl.summaries import SUMMARY, Summaries
from fabricheck.nccl.symptoms import ENTRIES, Sighting, recognise
from fabricheck.nccl.symptoms.endings import UNEXPLAINED, UNFAMILIAR, is_last_word

LONGEST_LINE = 2000
_LONGEST_QUOTE = 400
_MOST_HOSTS_OF_A_PID = 64  # in containers, every host has the same process ids
_MARK = re.compile(r"NCCL (INFO|WARN) ")
_PLACE = r"(?:(?!:\d+ \[).)+:\d+ (?:\(\S*\) )?"  # plugins give a whole C++ signature in place of a file
_HEADER = re.compile(rf"(?<![\w.])(\w[\w.-]*):(\d{{1,9}}):\d+ \[-?\d+\] ({_PLACE})?$")
_VERSION = re.compile(r"[NR]CCL version ?:? (\d+\.\d+\.\d+)(?:[+-]|\s*$)")
_AMD = re.compile(r"RCCL|\b(?:lib)?rccl\b|\bhip[A-Z]|\bHIP\b|ROCm|HSA_|GPU node-\d|iommu=pt. from")
_RCCL_TESTS = re.compile(r"rccl-tests:? [vV]ersion")
# Other INFO lines may name an error without being one: RAS reports, plugin searches, retries.
INFO_WITH_SYMPTOMS = (
    "NET/",
    "Call to ibv",
    "Call to connect",
    "Failed to open libibverbs",
    "GPU Direct RDMA",
    "cuMem host",
    "socketStartConnect",
    "socketPollConnect",
    "ncclOsSocket",
)
_REDACTOR = Redactor()
# The reader takes nothing from a line that matches none of these.
LOG_PATTERNS = (
    _MARK,
    _VERSION,
    _RCCL_TESTS,
    SUMMARY,
    *(pattern for entry in ENTRIES for pattern in entry.patterns),
)


def find_header(line: str) -> tuple[re.Match[str] | None, re.Match[str] | None]:
    """Where `NCCL INFO` or `NCCL WARN` stands in a line, and the `host:pid:thread [gpu]` before it."""
    mark = _MARK.search(line)
    if not mark:
        return None, None
    return mark, _HEADER.search(line, max(0, mark.start() - 300), mark.start())


def before_nccl(line: str, hosts: Collection[str]) -> str:
    """What another program had written on a line before NCCL broke into it."""
    mark, header = find_header(line)
    if not mark:
        version = _VERSION.search(line)
        return line[: version.start() if version else LONGEST_LINE]
    if not header:
        return ""
    before = line[: header.start(1)]
    if before.strip():
        glued = (header[1].removesuffix(host) for host in hosts if header[1].endswith(host))
        cell = min(glued, key=len, default=None)
        before += cell if cell is not None else re.findall(r"^(?:[\d.]+|A)?", header[1])[0]
    return re.sub(r"\[[\d: .-]+\] $", "", before)


def tells_something(info: str) -> bool:
    """Whether `LogReader` would take anything from the text after `NCCL INFO`."""
    return states_fact(info) or _info_symptom(info) is not None


@lru_cache(maxsize=1024)  # the ranks of a host say the same
def _info_symptom(text: str) -> Sighting | None:
    sighting = recognise(text) if text.startswith(INFO_WITH_SYMPTOMS) else None
    return None if sighting and sighting.kind == UNEXPLAINED.id else sighting


class LogReader:
    """Takes lines from any number of files, in any interleaving of processes."""

    def __init__(self) -> None:
        self._logs: dict[Key, ProcessLog] = {}
        self._hosts_by_pid: dict[int, list[str]] = {}
        self._hosts_by_source: dict[str, set[str]] = {}
        self._hosts_by_task: dict[tuple[str, str], set[str]] = {}
        self._strays: dict[tuple[str, Origin], ProcessLog] = {}  # lines that do not name their process
        self._versions: dict[tuple[str, Origin], Quote] = {}
        self._amd_sources: set[str] = set()
        # By source and the start of its line. Headers are slow to read, and most are like the one before.
        self._last_writer: dict[tuple[str, str], ProcessLog] = {}
        self._summaries = Summaries()

    def feed(self, line: str, source: str, number: int) -> None:
        line = line[:LONGEST_LINE]
        start, is_info, text = line.partition("NCCL INFO ")
        log = self._last_writer.get((source, start))
        if log and is_info and "RCCL" not in text and not _MARK.search(text):
            self._read_info(log, text.rstrip(), line, number)
        else:
            self._read_any(line, source, number)

    def _read_info(self, log: ProcessLog, text: str, line: str, number: int) -> None:
        log.read_info(text, lambda: quote_line(log.source, number, text))
        if sighting := _info_symptom(text):
            log.add(sighting, quote_line(log.source, number, text), time_of(line))

    def _read_any(self, line: str, source: str, number: int) -> None:
        mark, header = find_header(line)
        if (not mark or mark[1] == "WARN" or "RCCL" in line) and _AMD.search(line):
            self._amd_sources.add(source)
        if not mark:
            self._read_other(line, source, number)
            return
        text, rest = line[mark.end() :], ""
        following, its_header = find_header(text)
        if following and its_header:  # two processes wrote into one line
            text, rest = text[: its_header.start()], text[its_header.start() :]
        log = self._log_of(header, line, source) if header else self._stray(source, split_prefix(line))
        text = text.rstrip()
        if mark[1] == "WARN":
            place = header[3] or "" if header else line[: mark.start()]
            sighting = recognise(f"{place}NCCL WARN {text}")
            if not sighting or sighting.kind == UNEXPLAINED.id:
                sighting = Sighting(UNFAMILIAR.id, {})
            log.add(sighting, quote_line(source, number, text), time_of(line))
        else:
            self._read_info(log, text, line, number)
            self._last_writer = {(source, line[: mark.start()]): log} if header else {}
        if rest:
            self.feed(rest, source, number)

    def feed_ending(self, lines: Sequence[tuple[int, str]], source: str) -> None:
        """The last few lines of a file, with their numbers, whether or not they were fed before."""
        for number, line in lines:
            line = line[:LONGEST_LINE]
            if is_last_word(line) and not _MARK.search(line) and not recognise(line):
                origin = split_prefix(line)
                sighting = Sighting(UNEXPLAINED.id, {"reason": "last words"})
                self._stray(source, origin).add(sighting, quote_line(source, number, line), time_of(line))

    def processes(self) -> list[NcclProcess]:
        found = {key: log.freeze() for key, log in self._logs.items()}
        self._mend_torn_names(found)
        owners = Owners(found)
        for (source, origin), quote in self._versions.items():
            key = owners.announcer(source, self._host_of(source, origin))
            if key and not found[key].version:
                version = _VERSION.findall(quote.text)[0]
                quotes = {**found[key].quotes, "version": quote}
                found[key] = replace(found[key], version=version, quotes=quotes)
        # PyTorch repeats NCCL's last warning in its own error.
        warned = {(error.quote.source, error.kind) for process in found.values() for error in process.errors}
        strays = []
        for (source, origin), log in self._strays.items():
            origin = self._summaries.completed(source, origin)
            stray, host = log.freeze(), self._host_of(source, origin)
            stray = replace(stray, errors=tuple(e for e in stray.errors if (source, e.kind) not in warned))
            if key := owners.find(source, origin, host):
                found[key] = _with_symptoms(found[key], stray)
            else:
                strays.append(replace(stray, host=host, rank=min(stray.ranks, default=origin.rank)))
        processes = [*found.values(), *strays]
        return [replace(one, amd=True) if one.source in self._amd_sources else one for one in processes]

    def _mend_torn_names(self, found: dict[Key, NcclProcess]) -> None:
        """A line that lost its start, or follows another's unfinished one, gives a host that is not there."""
        for (source, host, pid), fragment in list(found.items()):
            if fragment.ranks or fragment.addresses:
                continue
            for name in self._hosts_by_pid[pid][:_MOST_HOSTS_OF_A_PID]:
                whole = found.get((source, name, pid))
                if (
                    whole
                    and (whole.ranks or whole.addresses)
                    and (name.endswith(host) or host.endswith(name))
                ):
                    found[source, name, pid] = _with_symptoms(whole, found.pop((source, host, pid)))
                    self._hosts_by_source[source].discard(host)
                    break

    def _read_other(self, line: str, source: str, number: int) -> None:
        if version := _VERSION.search(line):
            origin = split_prefix(line)._replace(text="")
            self._versions.setdefault((source, origin), quote_line(source, number, line[version.start() :]))
        elif _RCCL_TESTS.search(line):
            self._stray(source, Origin(""))  # so that even a bare table is known to be from AMD's GPUs
        elif summary := SUMMARY.search(line):
            self._summaries.read(summary, source, split_prefix(line))
        elif sighting := recognise(line):
            origin, fields = split_prefix(line), dict(sighting.fields)
            quote = quote_line(source, number, origin.text)
            # A launcher's report of a death is about the process that it names, not about the writer.
            if fields.keys() & {"host", "rank", "pid", "task"}:
                rank, pid = (int(fields.pop(name)) if name in fields else None for name in ("rank", "pid"))
                origin = origin._replace(host=fields.pop("host", origin.host), rank=rank, pid=pid)
                if "task" in fields:
                    origin = origin._replace(host=self._host_of(source, origin), task=fields.pop("task"))
            self._stray(source, origin).add(sighting._replace(fields=fields), quote, time_of(line))

    def _log_of(self, header: re.Match[str], line: str, source: str) -> ProcessLog:
        host, pid = header[1], int(header[2])
        if (source, host, pid) not in self._logs:
            host = self._unglued(host, pid)
        if (source, host, pid) not in self._logs:
            self._logs[source, host, pid] = ProcessLog(host, pid, source)
            self._hosts_by_pid.setdefault(pid, []).append(host)
            if task := split_prefix(line).task:
                self._hosts_by_task.setdefault((source, task), set()).add(host)
        self._hosts_by_source.setdefault(source, set()).add(host)
        return self._logs[source, host, pid]

    def _unglued(self, host: str, pid: int) -> str:
        """NCCL may write straight after a half-printed table row: `sum  -1gpu01:7:7 [0] NCCL INFO`."""
        for known in self._hosts_by_pid.get(pid, ())[:_MOST_HOSTS_OF_A_PID]:
            if host.endswith(known) and re.fullmatch(r"[\d.e+-]+|A|sum|none|float", host[: -len(known)]):
                return known
        return host

    def _stray(self, source: str, origin: Origin) -> ProcessLog:
        key = (source, origin._replace(text=""))
        if key not in self._strays:
            self._strays[key] = ProcessLog(origin.host, origin.pid, source)
        return self._strays[key]

    def _host_of(self, source: str, origin: Origin) -> str:
        hosts = self._hosts_by_task.get((source, origin.task)) or self._hosts_by_source.get(source, set())
        return origin.host or (next(iter(hosts)) if len(hosts) == 1 else "")


def read_rank_log(text: str, *, host: str, rank: int, source: str) -> NcclProcess | None:
    """What NCCL wrote in one rank's output, or None if it wrote nothing."""
    reader = LogReader()
    for number, line in enumerate(text.split("\n"), 1):
        if "NCCL INFO" in line or "NCCL WARN" in line or "CCL version" in line or "libibverbs: " in line:
            reader.feed(line, source, number)
    found = reader.processes() if "CCL " in text else []
    return replace(found[0], host=host, rank=rank) if found else None


def _with_symptoms(process: NcclProcess, stray: NcclProcess) -> NcclProcess:
    errors = sorted(
        (*process.errors, *stray.errors), key=lambda error: (error.quote.source, error.quote.line)
    )
    return replace(process, errors=tuple(errors), notices=(*process.notices, *stray.notices))


def quote_line(source: str, number: int, text: str) -> Quote:
    return Quote(source, number, _quoted(text))


@lru_cache(maxsize=1024)
def _quoted(text: str) -> str:
    text = " ".join(text.split())
    return _REDACTOR.text(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")
