"""Saved answers of NCCL's RAS, as text or JSON. A file may hold several, from repeated queries."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from fabricheck.explain.flight.entries import text as checked
from fabricheck.explain.flight.model import Communicator, Member, Process, RasAnswer
from fabricheck.model.errors import InputError

LARGEST_ANSWER = 256 * 2**20

_JSON_START = re.compile(r'\{\s*"(?:nccl_version|cuda_\w+_version|communicators\w*|ras)"')
_LOST_COMMA = re.compile(r'("nvml_dev":\s*-?\d+)(\s*"status")')  # NCCL 2.28.7 and 2.28.9
_TOTALS = re.compile(r"\(total\)\s+\(total\)\s+\d+\s+\S+\s+\S+\s+(\d{1,9})\s")
_ROW = re.compile(r"(\d{1,9})\s+\d+\s+\d+\s+[\d-]+\s+(\d{1,9})\s+\d+\s+[A-Z]")
_HEADING = re.compile(r"#(\d{1,9})-\d+ \((?:0x)?([0-9a-f]+)\) ([A-Z]+)")
_PARAGRAPH = re.compile(r"\n(?=[ \t]*(?:#\d+-\d+ \(|[A-Z]+[ \t]*\n))")  # empty lines may be lost
_OPERATION = re.compile(r"Communicator ranks have different (\w+) operation counts")
_TALLY = re.compile(
    r"(?:(\d{1,9}) ranks have|Rank \d+ has) (?:launched up to operation (\d{1,18})|not launched any)"
)
_MEMBER = re.compile(r"Rank (\d{1,9})\b.*-- GPU \d+ managed by process (\d{1,9}) on node (\S+)")
_MISSING = re.compile(r"The missing ranks?: ([\d, ]+)")
_PROCESS = re.compile(r"Process (\d{1,9}) on node (\S+) managing")
_STARTING = 7  # ncclInProgress, which is no error


def read_answers(text: str, source: str) -> list[RasAnswer]:
    answers = [_from_text(part, source) for part in text.split("Job summary")[1:]]
    mended = _LOST_COMMA.sub(r"\1,\2", text)
    try:
        end = 0
        while start := _JSON_START.search(mended, end):
            document, end = json.JSONDecoder().raw_decode(mended, start.start())
            answers.append(_from_json(document, source))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise InputError("it is cut off, or is not the JSON of NCCL's RAS") from error
    if not any(answer.processes for answer in answers):
        raise InputError("it lists no process")
    return answers


def _from_json(document: Any, source: str) -> RasAnswer:
    answer = RasAnswer(source)
    processes: set[Process | None] = set()
    for found in document["communicators"]:
        communicator = Communicator(checked(found["hash"]).removeprefix("0x"), int(found["size"]))
        for rank in found["ranks"]:
            communicator.members.append(member := _member(rank))
            if (error := int(rank.get("status", {}).get("async_error", 0))) not in (0, _STARTING):
                answer.errors.append(f"{member.process} has NCCL's error {error}")
        for rank in found.get("missing_ranks", ()):
            # A rank that is only starting or ending the communicator is missing too, but answers.
            status = rank.get("status", {})
            if status.get("unresponsive", True) or status.get("considered_dead"):
                communicator.missing.append(_member(rank))
        for operation in {name for member in communicator.members for name in member.counts}:
            counts = (member.counts.get(operation, 0) for member in communicator.members)
            communicator.tallies[operation] = dict(Counter(counts))
        answer.silent += [member.process for member in communicator.missing if member.process]
        processes.update(member.process for member in (*communicator.members, *communicator.missing))
        answer.communicators.append(communicator)
    answer.processes = len(processes)
    return answer


def _member(rank: Any) -> Member:
    counts = {checked(name): int(number) for name, number in rank.get("collective_counts", {}).items()}
    return Member(int(rank["rank"]), Process(checked(rank["host"]), int(rank["pid"])), counts)


def _from_text(text: str, source: str) -> RasAnswer:
    totals = _TOTALS.search(text)
    if not totals or not re.search(r"^\s*Warnings", text, re.MULTILINE):
        raise InputError("it is cut off")
    answer = RasAnswer(source, int(totals[1]))
    sizes: dict[str, int] = {}
    communicators: dict[str, Communicator] = {}
    for paragraph in _PARAGRAPH.split(text):
        title, *lines = (" ".join(line.split()) for line in paragraph.strip().split("\n"))
        sizes.update({row[1]: int(row[2]) for row in map(_ROW.match, lines) if row})
        if title in ("INCOMPLETE", "DEAD"):
            answer.silent += [Process(one[2], int(one[1])) for one in map(_PROCESS.match, lines) if one]
        elif heading := _HEADING.match(title):
            group, name, topic = heading.groups()
            communicator = communicators.setdefault(name, Communicator(name, sizes.get(group, 0)))
            if topic == "MISMATCH":
                _read_counts(communicator, lines)
            elif topic == "INCOMPLETE":
                communicator.missing += _missing(lines)
            elif topic == "ERROR":
                answer.errors += [line[:200] for line in lines if "reported" in line]
    answer.communicators = list(communicators.values())
    return answer


def _read_counts(communicator: Communicator, lines: list[str]) -> None:
    members = {member.rank: member for member in communicator.members}
    operation, launched = "", 0
    for line in lines:
        if line.startswith("Communicator ranks have different"):
            operation = found[1] if (found := _OPERATION.match(line)) else ""
        if operation and (tally := _TALLY.match(line)):
            launched = int(tally[2] or 0)
            communicator.tallies.setdefault(operation, {})[launched] = int(tally[1] or 1)
        if operation and (member := _named(line)):
            members.setdefault(member.rank, member).counts[operation] = launched
    communicator.members = list(members.values())


def _missing(lines: list[str]) -> Iterator[Member]:
    for line in lines:
        if member := _named(line):
            yield member
        elif bare := _MISSING.match(line):
            yield from (Member(int(rank)) for rank in re.findall(r"\d{1,9}", bare[1]))


def _named(line: str) -> Member | None:
    match = _MEMBER.match(line)
    return Member(int(match[1]), Process(match[3], int(match[2]))) if match else None
