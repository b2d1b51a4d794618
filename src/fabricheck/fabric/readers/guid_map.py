"""Which host has which adapter GUIDs. GUIDs are compared as integers, since tools differ in leading zeros."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from fabricheck.fabric.graph import format_guid
from fabricheck.fabric.readers.documents import read_document
from fabricheck.fabric.readers.guid_table import ROLES, read_guid_table
from fabricheck.fabric.readers.node_labels import GUIDS_ANNOTATION, metadata, nodes_in
from fabricheck.formats.columns import parse_choices
from fabricheck.formats.text import without_prompts
from fabricheck.model.errors import InputError
from fabricheck.model.wording import listing

_GUID = re.compile(
    r"(?<![\w.-])(?:0[xX]([0-9a-fA-F]{1,16})|((?:[0-9a-fA-F]{4}:){3}[0-9a-fA-F]{4}|[0-9a-fA-F]{14,16}))(?![\w.-])"
)
_BROKEN = re.compile(r"(?<![\w.-])(0[xX]\w*|\d[.,]\d+[eE]\+\d+)")  # a spreadsheet rounds one to 1.55E+15
_HOST = re.compile(r"[^\s:,;=\"'\[\]-][^\s:,;=\"'\[\]]*")
_NOT_A_NAME = re.compile(r"\d+|mlx\d_\w+|ib\d+|hfi1_\d+|rack[-_]?\d+")  # a row's number, a device, a rack
_LINK_LOCAL_PREFIX = "fe80:0000:0000:0000:"
_NOT_HOSTS = ("port", "node", "system", "guid", "guids")


def read_guid_map(
    text: str, source: str, choices: Sequence[str] = (), tell: Callable[[str], None] = lambda _: None
) -> dict[int, str]:
    """GUID to host, from a table or lines of hosts and GUIDs, a JSON object of them, or annotated nodes.

    `choices` are the values of `--guid-column`, and `tell` hears which columns of a table were used.
    """
    document = read_document(text, source)
    if (nodes := nodes_in(document, source)) is not None:
        hosts = guids_from_nodes(nodes)
    elif isinstance(document, dict):
        hosts = _unique(
            (guid, str(host)) for host, guids in document.items() for guid in guids_in(str(guids))
        )
    elif table := read_guid_table(text, source, parse_choices(choices, ROLES, "--guid-column"), guids_in):
        hosts = _unique((guid, host) for host, cells in table.rows for guid in guids_in(cells))
        tell(f"{source}: {table.said}.")
    else:
        hosts = _unique(_pairs_in_lines(text, source))
    if not hosts:
        raise InputError(
            f"{source} maps no GUID to a host; it takes lines like `gpu01: 0x155dfffd33ff33`, "
            f"or Kubernetes nodes with the annotation {GUIDS_ANNOTATION}"
        )
    if nodes is None and (
        damaged := _damaged_lines(text, hosts.values(), is_json=isinstance(document, dict))
    ):
        tell(f"{source}: a GUID is missing or cannot be read in {listing(damaged, 4)}.")
    return hosts


def _damaged_lines(text: str, hosts: Iterable[str], *, is_json: bool) -> list[str]:
    """Those with what looks like a broken GUID, or with none in a list where most lines have one."""
    text = without_prompts(text).replace(_LINK_LOCAL_PREFIX, "")
    lines = [line.partition("#")[0].strip() for line in text.split("\n")]
    rows = [(number, line) for number, line in enumerate(lines, 1) if re.search(r"\w", line)]
    series = set(map(_series, hosts))
    # The titles end at the first GUID, or at the first name that is like those of the hosts.
    titles = list(takewhile(lambda row: not guids_in(row[1]) and _series(row[1]) not in series, rows))
    rows, headers = rows[len(titles) :], {line for _, line in titles}
    is_a_list = not is_json and 2 * sum(bool(guids_in(line)) for _, line in rows) >= len(rows)
    damaged = {number: line for number, line in enumerate(lines, 1) if _BROKEN.search(_GUID.sub(" ", line))}
    if is_a_list:
        damaged |= {
            n: line for n, line in rows if not (guids_in(line) or line.endswith(":") or line in headers)
        }
    return [f"line {number} ({line!r:.60})" for number, line in sorted(damaged.items())]


def _series(line: str) -> str:
    """Its first word, whatever the numbers in it: gpu01 and gpu12 are of one series."""
    word = _HOST.search(line)
    return re.sub(r"\d+", "0", word[0]) if word else ""


def guids_from_nodes(nodes: Iterable[Mapping[str, Any]]) -> dict[int, str]:
    """GUID to node name, from the nodes' `ib/hca-guids` annotations."""
    return _unique(
        (guid, str(metadata(node).get("name")))
        for node in nodes
        if isinstance(annotations := metadata(node).get("annotations"), Mapping)
        for guid in guids_in(str(annotations.get(GUIDS_ANNOTATION, "")))
    )


def guids_in(text: str) -> list[int]:
    found = _GUID.findall(text.replace(_LINK_LOCAL_PREFIX, ""))
    return [guid for prefixed, bare in found if (guid := int(prefixed or bare.replace(":", ""), 16))]


def _pairs_in_lines(text: str, source: str) -> Iterator[tuple[int, str]]:
    heading = ""  # a host on a line of its own, with its GUIDs below
    for line in text.replace(_LINK_LOCAL_PREFIX, "").split("\n"):
        line = line.partition("#")[0]
        words, guids = _HOST.findall(_GUID.sub(" ", line)), guids_in(line)
        if not guids and len(words) == 1 and line.rstrip().endswith(":") and not line[0].isspace():
            heading = words[0]
        if guids and len(words) > 1 and _NOT_A_NAME.fullmatch(words[0]) and not heading:
            raise InputError(
                f"{source} has no header, and {words[0]!r:.40} in {line.strip()!r:.80} may not be the host; "
                "choose with --guid-column host=NUMBER"
            )
        is_host = (
            words and words[0].lower() not in _NOT_HOSTS and not (heading and _NOT_A_NAME.fullmatch(words[0]))
        )
        host = words[0] if is_host else heading
        if host:
            yield from ((guid, host) for guid in guids)


def _unique(pairs: Iterable[tuple[int, str]]) -> dict[int, str]:
    hosts: dict[int, str] = {}
    for guid, host in pairs:
        if hosts.setdefault(guid, host) != host:
            raise InputError(f"the GUID {format_guid(guid)} is given for both {hosts[guid]} and {host}")
    return hosts
