"""The table that pplx-kernels' all-to-all benchmark prints and saves."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from fabricheck.model.measurements import Measurement, MoeDetail
from fabricheck.nccl.benchmark_logs import BenchmarkLog, MoeShape
from fabricheck.nccl.evidence import Quote
from fabricheck.nccl.log import quote_line

_WORLD = re.compile(r"\bEP=(\d{1,6})\s+DP=(\d{1,6})")
_GAP = r'[\s,;"]+'  # a spreadsheet saves the table as CSV
_HEADER = re.compile(rf"\bE{_GAP}E/tok{_GAP}tok{_GAP}dim\b")
_FIGURE = r"(\d{1,12}\.\d+)"
# The unit and the sign come out of copying and recoding as almost anything.
_CELLS = rf"{_FIGURE}\S{{1,6}}s\s*\S{{1,6}}\s*{_FIGURE}\S{{1,6}}s{_GAP}{_FIGURE}\s?GB/s{_GAP}(\d{{1,18}})"
_STAGE = re.compile(_CELLS)
_ROW = re.compile(r"\b" + rf"(\d{{1,9}}){_GAP}" * 4 + f"(?={_CELLS})")
_SAVED = re.compile(r"all_to_all\.tsv")
# The reader takes nothing from a line that matches none of these.
PPLX_PATTERNS = (_WORLD, _HEADER, _STAGE, _SAVED)
_LAST_SHAPE = MoeShape(experts=256, top_k=8, tokens=128, hidden=7168)
# Why a run failed, the most telling first. Python's traceback comes last, and says only that a rank ended.
_REASONS = tuple(
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^.{0,200}?(?:non-zero status:|NULL value |NVSHMEM ERROR|NVSHMEM API not supported).*",
        r"^(?!.*Process(?:Raised|Exited)Exception)[\w.]+(?:Error|Exception): .*",
        r"^.{0,200}?(?:init failed for transport|NCCL WARN (?!NET/OFI|NCCL/NET)|Test (?:NCCL|CUDA) fail).*",
        r"^[\w.]+(?:Error|Exception): .*\S",
    )
)
_LONGEST_REASON = 300
_STAGES = ("moe-dispatch", "moe-combine", "all-to-all")


@dataclass
class _Table:
    start: Quote
    ranks: int = 0
    groups: int = 0  # data-parallel ones
    has_header: bool = False
    shapes: list[MoeShape] = field(default_factory=list)
    rows: dict[str, list[Measurement]] = field(default_factory=lambda: {op: [] for op in _STAGES})
    saved: bool = False

    def freeze(self, op: str) -> BenchmarkLog:
        return BenchmarkLog(
            tool="pplx-kernels",
            op=op,
            start=self.start,
            ranks=self.ranks,
            # The saved copy has no last line, so its last row must stand in for one.
            complete=bool(self.shapes) and (self.saved or self.shapes[-1] == _LAST_SHAPE),
            measurements=tuple(self.rows[op]),
            shapes=tuple(self.shapes),
            baseline=tuple(self.rows["all-to-all"]),
        )


class PplxReader:
    """Takes the lines of one file."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._tables: list[_Table] = []

    @property
    def is_open(self) -> bool:
        return bool(self._tables) and not self._tables[-1].saved

    def benchmarks(self) -> list[BenchmarkLog]:
        tables = (table for table in self._tables if table.has_header or table.shapes)
        return [table.freeze(op) for table in tables for op in _STAGES[:2]]

    def feed(self, line: str, number: int) -> None:
        if world := _WORLD.search(line):
            start = quote_line(self._source, number, world[0])
            self._tables.append(_Table(start, ranks=int(world[1]), groups=int(world[2])))
        elif _HEADER.search(line):
            if not self._tables or self._tables[-1].has_header or self._tables[-1].shapes:
                self._tables.append(_Table(quote_line(self._source, number, line)))
            self._tables[-1].has_header = True
        elif row := _ROW.search(line):
            self._read_row(row, number)
        elif _SAVED.search(line) and self._tables:
            self._tables[-1].saved = True

    def _read_row(self, row: re.Match[str], number: int) -> None:
        stages = _STAGE.findall(row.string, row.end())
        if len(stages) < 2:
            return
        if not self._tables:
            self._tables.append(_Table(quote_line(self._source, number, row.string)))
        table = self._tables[-1]
        shape = MoeShape(*map(int, row.groups()[:4]))
        table.shapes.append(shape)
        sizes = [int(stage[-1]) for stage in stages]
        dtype = "fp8" if sizes[0] < sizes[1] else "bf16"  # combine always sends two bytes a value
        for op, (time_us, spread_us, gb_s, size) in zip(_STAGES, stages, strict=False):
            figures = (int(size), float(time_us), float(gb_s), float(gb_s), float(spread_us))
            detail = _detail(table, shape, dtype) if op != "all-to-all" else None
            table.rows[op].append(Measurement(op, table.ranks, *figures, method="pplx-kernels", moe=detail))


def _detail(table: _Table, shape: MoeShape, dtype: str) -> MoeDetail:
    """It neither times its parts alone nor counts what leaves a rank, so those figures are 0."""
    return MoeDetail(
        experts=shape.experts,
        top_k=shape.top_k,
        hidden=shape.hidden,
        tokens=shape.tokens,
        dp_size=table.ranks // table.groups if table.groups else 1,
        dtype=dtype,
        routing="uniform",
        splits="exact",
        copies="per-expert",
        kernels="pplx-kernels",
        local_us=0.0,
        communication_us=0.0,
        wire_bytes=0,
        off_host_bytes=0,
    )


def failure_reason(output: str) -> str:
    """The line of a failed run's output that says why, if there is one. It serves for nccl-tests too."""
    found = next(filter(None, (pattern.search(output) for pattern in _REASONS)), None)
    return " ".join(found[0].split())[:_LONGEST_REASON] if found else ""


def read_pplx(text: str, source: str) -> list[BenchmarkLog]:
    """A dispatch and a combine benchmark for each table."""
    reader = PplxReader(source)
    for number, line in enumerate(text.split("\n"), 1):
        reader.feed(line, number)
    return reader.benchmarks()
