"""Reading any mix of NCCL logs, errors, kernel logs and benchmark tables in one pass."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from fabricheck.explain.nccl_tests_json import is_nccl_tests_json, read_nccl_tests_json
from fabricheck.explain.perftest import PerftestReader
from fabricheck.explain.sieve import Sieve
from fabricheck.formats.text import clean
from fabricheck.nccl.benchmark_logs import BenchmarkLog
from fabricheck.nccl.evidence import NcclProcess, is_amd_gpu
from fabricheck.nccl.log import LONGEST_LINE, LogReader
from fabricheck.nccl.pplx import PplxReader
from fabricheck.nccl.tests import NcclTestsReader

# Log shippers put other keys first, and `jq` gives each key a line of its own.
_DOCKER_LINE = re.compile(
    r'^[ \t]{0,16}\{?(?:"\w+": ?"[^"\\\n]*", ?)*"log": ?("(?:[^"\\\n]|\\.)*").*', re.MULTILINE
)
_SAMPLE = 4096  # characters of a block that tell whether it is Docker's


class Logs:
    """Everything that was read, from any number of files."""

    def __init__(self) -> None:
        self.benchmarks: list[BenchmarkLog] = []
        self.recognised: set[str] = set()
        self._reader = LogReader()
        self._perftests: list[NcclProcess] = []

    def read(self, blocks: Iterable[str], source: str) -> None:
        blocks = iter(blocks)
        start = next(blocks, "")
        if is_nccl_tests_json(start):
            self.benchmarks.append(read_nccl_tests_json(chain([start], blocks), source))
            self.recognised.add(source)
        else:
            self._read_text(chain([start], blocks), source)

    def _read_text(self, blocks: Iterable[str], source: str) -> None:
        """What came before an error in reading the blocks is kept."""
        sieve, tests, pplx = Sieve(), NcclTestsReader(source), PplxReader(source)
        perftest = PerftestReader(source)
        tables = (tests, pplx, perftest)
        try:
            for block in map(_unwrapped, blocks):
                logged, tabled = sieve.sift(block, in_table=any(reader.is_open for reader in tables))
                for number, line in tabled:
                    for reader in tables:
                        reader.feed(line[:LONGEST_LINE], number)
                for number, line in logged:
                    if not (perftest.is_open and perftest.takes(line[:LONGEST_LINE])):
                        self._reader.feed(line, source, number)
                if logged or sieve.saw_nccl:
                    self.recognised.add(source)
            if source in self.recognised or any(reader.benchmarks() for reader in tables):
                self._reader.feed_ending(sieve.last_lines(), source)
        finally:
            self._perftests += perftest.processes()
            if found := [log for reader in tables for log in reader.benchmarks()]:
                self.benchmarks += found
                self.recognised.add(source)

    def processes(self) -> list[NcclProcess]:
        """A test's table names the GPUs, which NCCL's own lines do not."""
        gpus = {log.start.source: log.gpu for log in self.benchmarks if log.gpu}
        processes = [*self._reader.processes(), *self._perftests]
        return [
            _on_gpu(process, gpus[process.source]) if process.source in gpus else process
            for process in processes
        ]


def _on_gpu(process: NcclProcess, gpu: str) -> NcclProcess:
    return replace(process, gpu=gpu, amd=process.amd or is_amd_gpu(gpu))


def _unwrapped(block: str) -> str:
    """Docker keeps each line of a container's output inside a JSON object."""
    return _DOCKER_LINE.sub(_logged_text, block) if '"log":' in block[:_SAMPLE] else block


def _logged_text(match: re.Match[str]) -> str:
    try:
        return clean(json.loads(match[1])).rstrip("\n").replace("\n", " ")
    except ValueError:
        return match[0]
