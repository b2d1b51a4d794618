"""The results of a pairwise campaign, from CSV as sites and spreadsheets write it.

The delimiter, the header's row, the columns, the unit and the decimal mark are all worked out from the file.
"""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

from fabricheck.formats.columns import parse_choices
from fabricheck.formats.hostlist import expand
from fabricheck.formats.text import without_prompts
from fabricheck.locate.columns import ROLES, Columns, find_columns, unit_name, unit_of
from fabricheck.locate.evidence import Reading
from fabricheck.model.errors import InputError
from fabricheck.model.wording import listing

_NO_RESULT = {"", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "x"}
_FAILURE = re.compile(r"fail|err|time.?(d.)?out|hang|hung|abort|crash")
_NO_FAILURE = re.compile(
    r"\b(?:no|not|0|zero|without)[ _-](?:fail|err|time.?(?:d.)?out|hang)\w*"
    r"|(?:fail|err|timeout)\w*(?:[ _-]free|\s*[=:]\s*(?:0|none|no|false)\b)|noerr\w*"
)
_BAD_STATUS = re.compile(
    r"no|n|false|nok|ko|bad|down|killed|unreachable|refused|not[ _](ok|pass\w*)|unsuccess\w*"
)
_NOT_RUN = re.compile(r"skip\w*|not[ _](run|tested)|pending|untested")
_GOOD_STATUS = re.compile(r"\W*(ok|pass\w*|succe\w*|good|done|complete\w*|finished|yes|y|true|healthy)?\W*")
_NUMBER = re.compile(r"(\d[\d.,' ]*(?:e[-+]?\d+)?|[.,]\d+) ?([gm]i?b(?:it)?(?:/s|ps))?")
_SUMMARY = re.compile(r"(grand |sub)?total|sum|average|avg|mean|median|min(imum)?|max(imum)?")
_REMARKS = re.compile(r"remarks?|notes?|comments?")
_MOST_TITLE_ROWS = 30
_WANTED = "a header with `src` and `dst` (or `nodes`), and a speed such as `gb_s` or `busbw`"
_LEAST_IN_A_MATRIX = 3  # with two hosts, a matrix looks like a list of pairs

_Rows = list[tuple[int, list[str]]]  # each with its line number


class Campaign(NamedTuple):
    readings: list[Reading]
    peaks_only: bool


def read_pairwise(
    text: str, source: str, choices: Sequence[str] = (), tell: Callable[[str], None] = lambda _: None
) -> Campaign:
    """One reading a row. `test` joins the columns that make results unlike, such as operation and size.

    `choices` are the values of `--column`, and `tell` hears which columns were used.
    """
    rows, columns, delimiter = _table(
        without_prompts(text), source, parse_choices(choices, ROLES, "--column")
    )
    speeds = [row[columns.speed] for _, row in rows if len(row) > columns.speed]
    decimal_comma = _has_decimal_comma(speeds, delimiter)
    # A failed pair's row may end just before its speed.
    last = max(*columns.ends, *columns.devices, *columns.settings.values(), columns.speed - 1)
    readings = []
    for line, row in rows:
        try:
            if len(row) <= last:
                raise ValueError(f"has only {len(row)} cells; is the file cut short?")
            row += [""] * (max(columns.speed, columns.status or 0, columns.own_unit or 0) + 1 - len(row))
            named = [row[index].lower().rstrip(":") for index in columns.ends if row[index]]
            if not named or (len(named) == 1 and _SUMMARY.fullmatch(named[0])):
                continue  # a row of units or totals
            src, dst = _ends(row, columns)
            if src != dst and not _NOT_RUN.fullmatch(_status(row, columns)):
                test = " ".join(f"{name}={row[index]}" for name, index in columns.settings.items())
                readings.append(Reading(src, dst, _speed(row, columns, decimal_comma), test=test))
        except (ValueError, InputError) as error:
            raise InputError(f"{source}, line {line}: {error}") from error
    if not readings:
        raise InputError(f"{source} has a header but no results")
    tell(f"{source}: {columns.said}.")
    statuses = {_status(row, columns) for _, row in rows}
    if unknown := sorted(filter(_is_unknown_status, statuses)):
        tell(f"{source}: rows with the status {listing(map(repr, unknown)):.200} were judged by their speed.")
    return Campaign(readings, columns.is_a_peak)


def _has_decimal_comma(speeds: list[str], delimiter: str) -> bool:
    """A mark before exactly three digits may only group thousands; then semicolons speak for the comma."""
    if any(re.search(r",(\d{1,2}|\d{4,})\b(?!\.)", cell) for cell in speeds):
        return True
    decimal_point = any(re.search(r"\.(\d{1,2}|\d{4,})\b", cell) for cell in speeds)
    return delimiter == ";" and not decimal_point and any("," in cell for cell in speeds)


def _table(text: str, source: str, choices: Mapping[str, str]) -> tuple[_Rows, Columns, str]:
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        try:
            top = list(islice(rows, _MOST_TITLE_ROWS))
            # First, or hosts called node1 and node2 would pass for columns.
            if not choices and (matrix := _matrix(top, rows) or _matrix(list(_turned(top)), _turned(rows))):
                return *matrix, delimiter
            for at, (_, header) in enumerate(top, 1):
                if columns := find_columns(header, choices):
                    below = chain(top[at:], rows)
                    return [(n, row) for n, row in below if _is_data(row, header)], columns, delimiter
        except csv.Error as error:
            raise InputError(f"{source}, line {reader.line_num}: {error}") from error
        except InputError as error:
            raise InputError(f"{source}: {error}") from error
    if not (first := text.strip().partition("\n")[0]):
        raise InputError(f"{source} is empty")
    hint = (
        f"one column each for {listing(map(repr, choices.values()))}"
        if choices
        else "or --column ROLE=HEADER"
    )
    raise InputError(f"{source} needs {_WANTED}, {hint}; it starts {first!r:.200}")


def _matrix(top: _Rows, rest: Iterable[tuple[int, list[str]]]) -> tuple[_Rows, Columns] | None:
    """A table with senders down its side and receivers along its top, as one row for each pair."""
    for at, (_, header) in enumerate(top, 1):
        if len(header) < _LEAST_IN_A_MATRIX:
            continue
        below = [row for _, row in top[at:] if _is_data(row, header)]
        senders = {_same_host(row[0]) for row in below} - {""}
        lacks_corner = bool(below) and len(below[0]) == len(header) + 1 and _same_host(header[0]) in senders
        titles = ["", *header] if lacks_corner else header
        receivers = {_same_host(name) for name in titles[1:] if name}
        if len(receivers) < _LEAST_IN_A_MATRIX or 2 * len(senders & receivers) < max(len(senders), 1):
            continue
        holds_results = any(all(map(_is_a_result, row[1:3])) for row in below[:2])  # one may have a slip
        if _same_host(titles[0]) not in senders and holds_results:
            lines = [(n, row) for n, row in chain(top[at:], rest) if _is_data(row, header)]
            unit = unit_of(titles[0])
            said = f"a matrix, with senders down the side and receivers along the top, in {unit_name(unit)}"
            return _cells(titles, lines), Columns((0, 1), 2, unit, said)
    return None


def _turned(rows: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    """With the last column first, for a matrix that has its senders on the right."""
    return ((line, row[-1:] + row[:-1]) for line, row in rows)


def _is_a_result(cell: str) -> bool:
    return bool(
        cell.lower() in _NO_RESULT or _FAILURE.search(cell.lower()) or _NUMBER.fullmatch(cell.lower())
    )


def _same_host(name: str) -> str:
    """One key for `GPU01`, `gpu01` and `gpu01.lab`."""
    return re.sub(r"\.[a-z][^/]*", "", name.lower())


def _cells(header: list[str], lines: _Rows) -> _Rows:
    places = [index for index, name in enumerate(header) if index and _is_a_receiver(name.lower())]
    receivers = {_same_host(header[index]): index for index in places}
    if len(receivers) < len(places):
        raise InputError("the matrix names a host twice along its top")
    names = {key: header[index] for key, index in receivers.items()}
    names |= {_same_host(row[0]): row[0] for _, row in lines}
    cells: _Rows = []
    for line, row in lines:
        sender = _same_host(row[0])
        is_a_note = sender not in receivers and not any(map(_has_speed, row[1:]))
        if sender and not is_a_note and not _SUMMARY.fullmatch(sender.rstrip(":")):
            others = ((key, index) for key, index in receivers.items() if key != sender and index < len(row))
            cells += [(line, [names[sender], names[key], row[index]]) for key, index in others]
    measured = {(src, dst) for _, (src, dst, cell) in cells if _has_speed(cell)}
    if not measured or any((dst, src) in measured for src, dst in measured):
        return cells
    # No pair has a speed both ways, so each was run in one direction only, and the other is no failure.
    run = measured | {(src, dst) for _, (src, dst, cell) in cells if _FAILURE.search(cell.lower())}
    for _, (src, dst, _) in cells:
        if (dst, src) not in run:
            run.add((src, dst))
    return [(line, row) for line, row in cells if (row[0], row[1]) in run]


def _is_a_receiver(title: str) -> bool:
    return bool(title) and not (_SUMMARY.fullmatch(title) or _REMARKS.fullmatch(title))


def _has_speed(cell: str) -> bool:
    return bool(re.match("[0.,]*[1-9]", cell))


def _is_data(row: list[str], header: list[str]) -> bool:
    """Not a blank line, a comment, a rule, or the header again where files were joined."""
    return row != header and bool("".join(row).strip("-:= ")) and not row[0].startswith(("#", "```"))


def _status(row: list[str], columns: Columns) -> str:
    """Without what only denies a failure, such as `no errors`."""
    cell = "" if columns.status is None else row[columns.status]
    return _NO_FAILURE.sub("", cell.lower()).strip()


def _is_failure(status: str) -> bool:
    return bool(_FAILURE.search(status) or _BAD_STATUS.fullmatch(status))


def _is_unknown_status(status: str) -> bool:
    return not (_is_failure(status) or _GOOD_STATUS.fullmatch(status) or _NOT_RUN.fullmatch(status))


def _ends(row: list[str], columns: Columns) -> list[str]:
    ends = [row[index] for index in columns.ends]
    if len(ends) == 1:
        ends = expand(re.sub(r"[\s;+|]+(?![^\[]*\])", ",", ends[0]), limit=4096)
    if len(ends) != 2 or not all(ends):
        raise ValueError(f"{' and '.join(repr(row[index]) for index in columns.ends):.80} is not one pair")
    devices = [row[index] for index in columns.devices] or ["", ""]
    return [f"{end}/{device}" if device else end for end, device in zip(ends, devices, strict=True)]


def _speed(row: list[str], columns: Columns, decimal_comma: bool) -> float | None:
    cell = row[columns.speed].lower()
    if cell in _NO_RESULT or _FAILURE.search(cell) or _is_failure(_status(row, columns)):
        return None
    found = _NUMBER.fullmatch(cell)
    number, own_unit = found.groups() if found else ("", "")
    digits = re.sub(r"[' .]" if decimal_comma else r"[' ,]", "", number)
    try:
        speed = float(digits.replace(",", "."))
    except ValueError:
        speed = math.inf
    if math.isinf(speed):
        raise ValueError(f"{row[columns.speed]!r:.40} is not a speed; leave the cell empty for a failed pair")
    unit = row[columns.speed] if own_unit else "" if columns.own_unit is None else row[columns.own_unit]
    gb_s = speed * (unit_of(unit) if unit else columns.unit)
    return gb_s if gb_s > 0 else None
