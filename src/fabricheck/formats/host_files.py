"""Hosts as users give them: a host list, or a file of lists, an MPI host file or an Ansible inventory."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from fabricheck.formats.columns import header_key, with_one_line_cells
from fabricheck.formats.hostlist import expand
from fabricheck.formats.text import from_json_object, read_text, source_name, unfenced, without_prompts
from fabricheck.model.errors import InputError

_LIMIT = 64 * 2**20
_YAML = re.compile(r"^\s*(?:hosts|children):(?:\s|$)|\A\s*\{|^- ", re.MULTILINE)
_TOTAL = re.compile(r"(?i)(?:grand |sub)?total:?")
_MOST_TITLE_ROWS = 10
_SECTION = re.compile(r"\[([A-Za-z_][\w.-]*)(?::(\w+))?\]")
_RANK = re.compile(r"rank\s+\d+\s*=\s*(\S+)")  # a line of Open MPI's rank file
_SETTING = re.compile(r"""(?<![\w.-])[\w.-]+ ?= ?(?:"[^"]*"|'[^']*'|\S*)""")
_SLOTS_OR_PORT = re.compile(r"(?<=[\w\]]):\d+(?::[A-Za-z]\S*)?(?=,|$)")
_IPV6 = re.compile(r"(?:[^@]+@)?(?=.*::|(?:.*:){7})[0-9a-fA-F:.]+(?:%\w+)?")
_ANSIBLE_RANGE = re.compile(r"\[(\d{1,9}):(\d{1,9})(?::([1-9]\d{0,8}))?\]")
_LETTER_RANGE = re.compile(r"\[([a-z]):([a-z])\]")
_NAMES = re.compile(r"[\w.@\[\],-]+")
_MOST_STEPS = 10_000  # of a range with a stride, which has to be written out
_HOST_HEADERS = ("hostname", "hostnames", "host", "hosts", "nodename", "node", "nodes", "nodelist", "name")


def read_hosts(hostlist: str) -> list[str]:
    """`@FILE` and `-` are read; anything else is a host list."""
    if hostlist != "-" and not hostlist.startswith("@"):
        return expand(hostlist)
    path = hostlist.removeprefix("@")
    return hosts_in(read_text(path, limit=_LIMIT), source_name(path))


def hosts_in(text: str, source: str) -> list[str]:
    text = without_prompts(unfenced(text))
    if _YAML.search(text) or from_json_object(text):
        words = list(_in_inventory(_document(text, source)))
        if not words:
            raise InputError(f"{source} is YAML or JSON, but not an Ansible inventory with hosts")
    else:
        lines = [line.partition("#")[0].strip(" ") for line in with_one_line_cells(text).split("\n")]
        lines = [line for line in lines if line.strip(",;|:-= \t") and not line.lstrip().startswith(";")]
        at = _header_at(lines)
        words = list(_in_lines(lines)) if at is None else _in_column(lines[at], lines[at + 1 :], source)
    hosts = expand(" ".join(_as_hostlist(word, source) for word in words))
    _refuse_other_columns(hosts, source)
    return hosts


def _document(text: str, source: str) -> Any:
    """JSON is read as YAML too, which bounds its depth, but it may stand between prompts."""
    from fabricheck.formats.yaml_reader import read_yaml

    rest = from_json_object(text)
    if rest and not _YAML.search(text.removesuffix(rest)):
        text = rest[: rest.rfind("}") + 1]
    return read_yaml(text, source)


def _in_inventory(group: Any) -> Iterator[str]:
    """Ansible's YAML, the JSON of `ansible-inventory --list`, or a plain list of names."""
    if isinstance(group, list):
        yield from (str(host) for host in group if isinstance(host, (str, int)))
    elif isinstance(group, dict):
        for key, value in group.items():
            if key == "hosts":
                yield from _in_inventory([value] if isinstance(value, (str, int)) else list(value or ()))
            elif key not in ("vars", "_meta") and isinstance(value, dict):
                yield from _in_inventory(value)


def _in_lines(lines: list[str]) -> Iterator[str]:
    lists_hosts = True  # Ansible's [group:vars] and [group:children] do not
    for line in (" ".join(line.split()) for line in lines):
        if section := _SECTION.fullmatch(line):
            lists_hosts = section[2] in (None, "hosts")
        elif rank := _RANK.match(line):
            yield rank[1]
        elif lists_hosts:
            words = _SETTING.sub(" ", re.sub(" ?: (?=[0-9]+$)", ":", line)).partition(" ;")[0].split()
            has_slots = len(words) > 1 and words[1].isdecimal() and not words[0].isdecimal()
            yield from words[:1] if has_slots else words


def _delimiter(header: str) -> str:
    return next((mark for mark in "|;,\t" if mark in header), " ")


def _cells(line: str, delimiter: str) -> list[str]:
    """A delimiter within quotes, or within the brackets of a host list, is part of its cell."""
    if delimiter == " ":
        return line.split()
    cell = rf"""(?:^|[{delimiter}])((?:"[^"]*"|\[[\d,-]{{1,999}}\]|[^{delimiter}])*)"""
    return [found.strip('" \t') for found in re.findall(cell, " " + line)]


def _host_columns(header: str) -> list[int]:
    keys = [re.sub('[_ "]', "", cell.lower()) for cell in _cells(header, _delimiter(header))]
    columns = [index for index, key in enumerate(keys) if key in _HOST_HEADERS]
    return [index for index in columns if keys[index] != "nodes"] or columns  # in sinfo, that is a count


def _header_at(lines: list[str]) -> int | None:
    """Titles may come first. Alone on a later line, `node` or `nodes` is a host or a group of Ansible's."""
    for at, line in reversed(list(enumerate(lines[: _MOST_TITLE_ROWS + 1]))):
        in_table = _delimiter(line) != " " or re.search("hostname|nodelist", header_key(line))
        if _host_columns(line) and (in_table or (at == 0 and len(lines) > 1)):
            return at
    return None


def _in_column(header: str, lines: list[str], source: str) -> list[str]:
    """The hosts of a table, such as a spreadsheet's or that of `kubectl get nodes`."""
    delimiter, columns = _delimiter(header), _host_columns(header)
    if len(_cells(header, delimiter)) == 1:
        return list(_in_lines(lines))
    rows = [_cells(line, delimiter) for line in lines]
    rows = [row for row in rows if not _TOTAL.fullmatch(row[0])]
    if len(columns) > 1 or any(len(row) <= columns[0] for row in rows):
        raise InputError(f"{source} is a table without one clear column of hosts; keep only that column")
    return [row[columns[0]] for row in rows if row[columns[0]]]


def _refuse_other_columns(hosts: list[str], source: str) -> None:
    """Bare numbers among names are counts or row numbers, from a table that does not name its hosts."""
    numbers = [host for host in hosts if host.isdecimal()]
    if 0 < len(numbers) < len(hosts):
        raise InputError(f"{source}: {numbers[0]!r:.60} is not a host. In a table, head their column `host`")


def _as_hostlist(word: str, source: str) -> str:
    if len(word) < 100 and _IPV6.fullmatch(word):
        return word
    names = _ANSIBLE_RANGE.sub(_slurm_range, word.strip("\"'").removeprefix("node/"))
    if letters := _LETTER_RANGE.search(names):
        before, after = names[: letters.start()], names[letters.end() :]
        names = ",".join(before + chr(code) + after for code in range(ord(letters[1]), ord(letters[2]) + 1))
    names = _SLOTS_OR_PORT.sub("", names)
    if not _NAMES.fullmatch(names):
        raise InputError(
            f"{source}: {word!r:.60} is not a host. It takes host lists, a host file of Open MPI or MPICH, "
            "or an Ansible inventory"
        )
    return names


def _slurm_range(found: re.Match[str]) -> str:
    first, last, stride = found.groups()
    if stride is None:
        return f"[{first}-{last}]"
    numbers = range(int(first), int(last) + 1, int(stride))
    if len(numbers) > _MOST_STEPS:
        raise InputError(f"the range {found[0]} has more than {_MOST_STEPS:,} steps")
    return "[" + ",".join(f"{number:0{len(first)}}" for number in numbers) + "]"
