"""The columns of users' tables: what their headers say, and which ones the user chose."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from fabricheck.model.errors import InputError
from fabricheck.model.wording import listing

_QUOTED_CELL = re.compile(r'(?<![^,;\t\n])"(?:[^"]|""){0,2000}"(?![^,;\t\n])')


def with_one_line_cells(text: str) -> str:
    """A spreadsheet quotes a cell of several lines, such as a note, and its later lines are no rows."""
    return _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", " "), text)


def header_key(name: str) -> str:
    """`srchost` for `Src Host`, `src_host` and `SRC-HOST`."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def quoted(header: Sequence[str], columns: Sequence[int]) -> str:
    return listing((f"{header[index]!r:.60}" for index in columns), 16)


def parse_choices(choices: Sequence[str], roles: Sequence[str], flag: str) -> dict[str, str]:
    """Role to header, from an option's `ROLE=HEADER` values."""
    chosen = {}
    for choice in choices:
        role, equals, name = choice.partition("=")
        if not equals or role.strip() not in roles:
            raise InputError(
                f"{flag} takes ROLE=HEADER, not {choice!r:.60}; the roles are {', '.join(roles)}"
            )
        chosen[role.strip()] = name.strip()
    return chosen


def chosen_columns(header: Sequence[str], chosen: Mapping[str, str]) -> dict[str, int] | None:
    """Each role's column, given by its header or its number from 1. None if this row lacks one of them."""
    found = {}
    for role, name in chosen.items():
        exact = [index for index, cell in enumerate(header) if cell == name]
        alike = [index for index, cell in enumerate(header) if header_key(cell) == header_key(name)]
        numbered = [index for index in range(len(header)) if str(index + 1) == name]
        if len(columns := numbered or exact or alike) != 1:
            return None
        found[role] = columns[0]
    return found
