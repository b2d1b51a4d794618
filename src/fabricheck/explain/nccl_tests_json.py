"""The file that nccl-tests writes with `-J`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from fabricheck.formats.text import from_json_object, is_unfinished_json, load_captured_json
from fabricheck.model.errors import InputError
from fabricheck.model.units import format_size
from fabricheck.nccl.benchmark_logs import BenchmarkLog
from fabricheck.nccl.log import quote_line
from fabricheck.nccl.tests_rows import Half, Row, op_named
from fabricheck.nccl.tests_table import Table

_LIMIT = 32 * 2**20
_OWN_KEY = re.compile(r'"(?:average_bus_band\w+|out_of_place)"\s*:\s*\{')


def is_nccl_tests_json(start: str) -> bool:
    """As it was written, or with its keys in another order, as `jq -S` leaves them."""
    rest = from_json_object(start)
    if "NCCL " in start.removesuffix(rest):  # a log, whose lines would be lost
        return False
    return ('"version"' in rest[:200] and '"start_time"' in rest[:200]) or bool(_OWN_KEY.search(rest))


def read_nccl_tests_json(blocks: Iterable[str], source: str) -> BenchmarkLog:
    """A test that dies leaves its file unfinished, and that is read as a test that did not finish."""
    text = ""
    for block in blocks:
        text += block
        if len(text) > _LIMIT:
            raise InputError(
                f"{source} is larger than the limit of {format_size(_LIMIT)} for nccl-tests' JSON"
            )
    start = quote_line(source, 1, "nccl-tests' JSON report")
    try:
        content = load_captured_json(text)
    except (ValueError, RecursionError) as error:
        if is_unfinished_json(text):
            return Table(start).freeze()
        raise InputError(f"{source} is not valid JSON: {error}") from error
    try:
        return _filled(Table(start, columns="redop root #wrong"), content).freeze()
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{source} is whole, but not as nccl-tests writes its JSON: {cause:.100}") from error


def _filled(table: Table, content: dict[str, Any]) -> Table:
    table.op = op_named(PurePath(content["args"][0]).name)
    for device in content["config"]["devices"]:
        table.hosts[int(device["rank"]), str(device.get("group"))] = str(device["hostname"])
    for row in content["results"]:
        halves = (_half(row.get("out_of_place") or row["in_place"]), _half(row["in_place"]))
        table.rows.append(
            Row(int(row["size"]), int(row["count"]), row["type"], row["redop"], int(row["root"]), *halves)
        )
    table.out_of_bounds = int(content["out_of_bounds"]["count"])
    average = _field(content, "average_bus_bandwidth", "average_bus_bandwidith")
    table.average = _number(_field(average, "bandwidth", "bandwidith"))
    if average["okay"] in (False, "false"):
        table.rejection = quote_line(table.start.source, 1, f"Avg bus bandwidth : {table.average:g} FAILED")
    return table


def _half(half: dict[str, Any]) -> Half:
    wrong = half.get("nwrong")
    figures = (_field(half, "time", "cpu_time"), half["alg_bw"], half["bus_bw"])
    return Half(
        _number(figures[0]), _number(figures[1]), _number(figures[2]), None if wrong is None else float(wrong)
    )


def _field(content: dict[str, Any], name: str, other_name: str) -> Any:
    """Versions and options of nccl-tests differ in what they call some."""
    return content[other_name if other_name in content and name not in content else name]


def _number(value: Any) -> float:
    return float(value) if math.isfinite(float(value)) else 0.0
