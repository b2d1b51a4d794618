"""A GUID map that is a table: its header says which column holds the host, and which the GUIDs."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fabricheck.formats.columns import chosen_columns, header_key, quoted, with_one_line_cells
from fabricheck.model.errors import InputError

ROLES = ("host", "guid")

# The first pattern that fits a column decides: beside `hostname`, `node` or `name` is something else.
_HOSTS = (r"host(name)?s?", r"(node|server|machine|system|computer|instance|vm)(name)?s?", r"name")
_NOT_HOSTS = r"(device|dev|hca|ca|adapter|nic|interface|port|rack)(name)?"
_OF_A_SWITCH = re.compile(r"switch|leaf|^sw|peer|remote|neighbo|^(sys|system)(image|img)?guid")
_MOST_TITLE_ROWS = 30


@dataclass(frozen=True)
class GuidTable:
    rows: list[tuple[str, str]]  # a host, and the text that holds its GUIDs
    said: str  # for the user: which columns these are


def read_guid_table(
    text: str, source: str, choices: Mapping[str, str], has_guid: Callable[[str], object]
) -> GuidTable | None:
    """None if the text has no header and no column was chosen."""
    lines = [line for line in with_one_line_cells(text).split("\n") if line.strip(" \t,;|-:+=")]
    first = next((at for at, line in enumerate(lines) if has_guid(line.partition("#")[0])), None)
    if first is None:
        return None
    delimiter = max("\t;,|", key=lines[max(first - 1, 0)].count)
    if delimiter not in lines[first] or delimiter not in lines[max(first - 1, 0)]:
        delimiter = next((one for one in "\t;|" if one in lines[first]), " ")
    rows = [_cells(line, delimiter, source) for line in lines[first:] if not line.lstrip().startswith("#")]
    rows = [row for row in rows if any(map(has_guid, row))]
    for line in reversed(lines[max(first - _MOST_TITLE_ROWS, 0) : first]):
        is_comment = line.lstrip().startswith("#")
        line = re.sub(r"(?i)(?<=host|node|port) (?=name\b|guid)", "_", line) if delimiter == " " else line
        header = _cells(line.lstrip("# ") if line.startswith("# ") else line, delimiter, source)
        fits = len(header) == len(rows[0]) or (delimiter != " " and not is_comment and len(header) > 1)
        named = any(re.fullmatch("|".join((*_HOSTS, ".*guid.*")), header_key(cell)) for cell in header)
        if fits and len(header) > 1 and (named or choices):
            return _by_header(header, rows, source, choices, has_guid)
    if choices:
        numbers = [f"column {number}" for number in range(1, len(rows[0]) + 1)]
        return _by_header(numbers, rows, source, choices, has_guid)
    return None


def _cells(line: str, delimiter: str, source: str) -> list[str]:
    if delimiter == " ":
        return line.split() if " " in line.strip() else line.split(",")
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"{source}: {error}") from error


def _by_header(
    header: list[str],
    rows: list[list[str]],
    source: str,
    choices: Mapping[str, str],
    has_guid: Callable[[str], object],
) -> GuidTable:
    every = quoted(header, range(len(header)))
    chosen = chosen_columns(header, choices)
    if chosen is None:
        raise InputError(f"{source} lacks a column that --guid-column names; it has {every}")
    keys = [header_key(cell) for cell in header]
    filled = {index for row in rows for index, cell in enumerate(row[: len(header)]) if has_guid(cell)}
    texts = [index for index, key in enumerate(keys) if key and index not in filled]
    named = ([index for index in texts if re.fullmatch(pattern, keys[index])] for pattern in _HOSTS)
    others = [] if all(re.fullmatch(_NOT_HOSTS, keys[index]) for index in texts) else texts
    hosts = [chosen["host"]] if "host" in chosen else next(filter(None, named), others)
    if len(hosts) != 1:
        raise InputError(f"{source}: which of {every} is the host? Choose with --guid-column host=HEADER")
    own = [index for index in sorted(filled) if not _OF_A_SWITCH.search(keys[index])]
    if any(keys[index].startswith("port") for index in own):
        own = [index for index in own if not keys[index].startswith("node")]
    guids = [chosen["guid"]] if "guid" in chosen else own
    if not guids:
        raise InputError(
            f"{source}: which of {every} is the adapter's? Choose with --guid-column guid=HEADER"
        )
    pairs, host = [], ""
    for row in rows:
        row += [""] * (len(header) - len(row))
        host = row[hosts[0]].rstrip(":") or host  # a spreadsheet's merged cell is empty below its first row
        if not host:
            raise InputError(f"{source}: the row {' '.join(row)!r:.80} has no host")
        beyond = row[len(header) :] if len(header) - 1 in guids else []
        pairs.append((host, " ".join([*(row[index] for index in guids), *beyond])))
    return GuidTable(pairs, f"hosts from {quoted(header, hosts)}; GUIDs from {quoted(header, guids)}")
