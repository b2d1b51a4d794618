"""Which column of a campaign's table holds what. Headers decide, and what they leave open is refused."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fabricheck.formats.columns import chosen_columns, header_key, quoted
from fabricheck.model.errors import InputError

ROLES = ("src", "dst", "pair", "src_dev", "dst_dev", "speed", "unit", "status")

_HOST, _DEVICE = r"(?:host|node|server)(?:name)?", r"(?:dev|device|adapter|hca|nic)"
_SRC, _DST = r"(?:src|source|from|sender|client|local)", r"(?:dst|dest|destination|to|receiver|target|server)"
_ENDS = (
    (rf"{_SRC}({_HOST}|name)?", rf"({_DST}|remote)({_HOST}|name)?"),
    (rf"({_HOST})?(a|1)", rf"({_HOST})?(b|2)"),
    (_HOST, rf"(peer|partner|remote)({_HOST})?"),
    (r"nodes|hosts|pair|nodelist|hostlist|nodepair|hostpair",),  # both in one column
)
_DEVICES = (
    (rf"{_SRC}{_DEVICE}", rf"({_DST}|remote){_DEVICE}"),
    (rf"{_DEVICE}(a|1)", rf"{_DEVICE}(b|2)"),
    (_DEVICE, rf"(peer|partner|remote){_DEVICE}?"),
)
_SETTINGS = (
    r"test|testname|op|operation|collective|benchmark|n|g|gpus?|ngpus|gpuspernode|ranks|nranks|"
    r"(min|max|msg|message)?(bytes|size)|dtype|datatype|algo|algorithm|proto|protocol|transport|qps"
)
_STATUS = r"(test|run)?(status|state|outcome|verdict|result)|pass|passed|passfail|success|ok"
_SPEED = re.compile(r"[gm]i?b(it|yte)?s?(ps|s)|gbit|bw|bandwidth|speed|throughput|goodput|bitrate")
_MEASURED = re.compile(r"avg|average|mean|measured|actual|achieved|observed")
# These match whole words of a header. A rate that was promised or derived says nothing of this pair.
_NOT_MEASURED = re.compile(
    r"\b(expect\w*|exp|nominal|rated|theor\w*|ideal|target|goal|thresh\w*|limit|baseline|ref|reference|spec|"
    r"required|capacity|negotiated|advertised|configured|prev\w*|pct|percent\w*|ratio|eff|efficiency|"
    r"util\w*|std\w*|sd|var|variance|cv|delta|diff|loss|units?|ok|pass\w*|status)\b|%"
)
_OF_THE_LINK = re.compile(r"\b(link|line|wire|port|nic|hca|pcie)")
_PEAK = re.compile(r"\b(peak|max|best|burst)")
_EXTREME = re.compile(r"\b(peak|max|best|burst|min|worst|p ?\d\d\b)")


@dataclass(frozen=True)
class Columns:
    ends: tuple[int, ...]  # one that holds both ends, or one for each
    speed: int
    unit: float  # in GB/s
    said: str  # for the user: which columns these are
    devices: tuple[int, ...] = ()
    settings: dict[str, int] = field(default_factory=dict)
    status: int | None = None
    own_unit: int | None = None  # a column that gives each row's unit
    is_a_peak: bool = False  # the speed is each pair's best, and not its usual one


def find_columns(header: Sequence[str], choices: Mapping[str, str]) -> Columns | None:
    """None if this row is not the header."""
    chosen = chosen_columns(header, {role: name for role, name in choices.items() if name})
    if chosen is None:
        return None
    keys = ["" if index in chosen.values() else header_key(name) for index, name in enumerate(header)]

    def single(role: str, pattern: str) -> int | None:
        if role in choices:
            return chosen.get(role)
        found = [index for index, key in enumerate(keys) if re.fullmatch(pattern, key)]
        if len(found) > 1:
            raise _ambiguous(header, found, role)
        return found[0] if found else None

    def together(roles: tuple[str, str], kinds: Sequence[tuple[str, ...]]) -> tuple[int, ...]:
        for patterns in kinds:
            named = list(zip(roles if len(patterns) == 2 else ("pair",), patterns, strict=True))
            if all(role in chosen or any(re.fullmatch(one, key) for key in keys) for role, one in named):
                found = [single(role, pattern) for role, pattern in named]
                if len(columns := dict.fromkeys(one for one in found if one is not None)) == len(patterns):
                    return tuple(columns)
        return ()

    ends = (chosen["pair"],) if "pair" in chosen else together(("src", "dst"), _ENDS)
    devices = together(("src_dev", "dst_dev"), _DEVICES)
    if not ends or set(ends) & set(devices):
        ends, devices = ends or devices, ()
    if not ends:
        return None
    settings = {header[index]: index for index, key in enumerate(keys) if re.fullmatch(_SETTINGS, key)}
    status = single("status", "status" if "status" in keys else _STATUS)
    own_unit = single("unit", "(bw|bandwidth|speed)?units?")
    others = [index for index, key in enumerate(keys) if key and index not in (*ends, *devices, own_unit)]
    others = [index for index in others if index not in settings.values()]
    speed = chosen["speed"] if "speed" in chosen else _measurement(header, others)
    if speed is None:
        return None
    columns = Columns(ends, speed, unit_of(header[speed]), "", devices, settings, status, own_unit)
    return replace(
        columns, said=_describe(columns, header), is_a_peak=bool(_PEAK.search(_words(header[speed])))
    )


def _describe(columns: Columns, header: Sequence[str]) -> str:
    unit = unit_name(columns.unit)
    if columns.own_unit is not None:
        unit = f"the unit in {quoted(header, [columns.own_unit])}"
    parts = [
        f"the ends from {quoted(header, [*columns.ends, *columns.devices])}",
        f"the speed from {quoted(header, [columns.speed])}, in {unit}",
    ]
    if columns.status is not None:
        parts.append(f"failures from {quoted(header, [columns.status])}")
    if columns.settings:
        parts.append(f"settings from {quoted(header, list(columns.settings.values()))}")
    return "; ".join(parts)


def _measurement(header: Sequence[str], free: list[int]) -> int | None:
    speeds = [i for i in free if _SPEED.search(key := header_key(header[i])) or _MEASURED.fullmatch(key)]
    words = {index: _words(header[index]) for index in speeds}
    measured = [
        index
        for index in speeds
        if not _NOT_MEASURED.search(words[index])
        and (_MEASURED.search(words[index]) or not _OF_THE_LINK.search(words[index]))
    ]
    typical = [index for index in measured if not _EXTREME.search(words[index])]
    if not typical and len(measured) == 1 and free == measured:
        return measured[0]  # a peak, and nothing else that could be the measurement
    if speeds and not typical:
        raise InputError(
            f"only a peak or a stated rate is named ({quoted(header, speeds)}), which can hide a slow pair; "
            "say which column was measured with --column speed=HEADER"
        )
    # Bus bandwidth compares across sizes of job. The mean over a sweep also shows a link slow only in part.
    for preferred in (re.compile("bus"), _MEASURED):
        typical = [index for index in typical if preferred.search(words[index])] or typical
    if len(typical) > 1:
        raise _ambiguous(header, typical, "speed")
    return typical[0] if typical else None


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])|_|(?i:(?<=bw))", " ", name).lower()


def _ambiguous(header: Sequence[str], columns: Sequence[int], role: str) -> InputError:
    return InputError(
        f"each of {quoted(header, columns)} could be the {role}; choose with --column {role}=HEADER"
    )


def unit_of(name: str) -> float:
    # Bus bandwidth is in bytes by definition, so there "Gbs" is only "GBs" in title case.
    short = "[GM]b/s" if re.search("(?i)bus.?bw", name) else "[GM]b/?s"
    unit = 1e-3 if re.search(r"mi?b(it)?.?p?s", name.lower()) else 1.0
    if re.search(f"(?i:[gm]bit|[gm]bps)|{short}", name) and not re.search("[GM]B", name):
        return unit / 8
    return unit


def unit_name(gb_s: float) -> str:
    return {1.0: "GB/s", 1 / 8: "Gb/s", 1e-3: "MB/s", 1e-3 / 8: "Mb/s"}[gb_s]
