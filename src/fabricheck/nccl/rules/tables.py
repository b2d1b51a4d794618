"""Rules on the tables of nccl-tests and pplx-kernels: did the test finish, and did it test a network?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fabricheck.model.findings import Finding, declare
from fabricheck.model.units import format_size
from fabricheck.model.wording import count, listing
from fabricheck.nccl.benchmark_logs import BenchmarkLog

_COMPLETE = declare("benchmark.complete", ["pass"], "The test ran to its end")
_FAILED = declare(
    "benchmark.failed",
    ["fail"],
    "The test reported a failure, or broke off before the next test in the file began",
)
_WRONG_DATA = declare("benchmark.wrong-data", ["fail"], "The test's data check failed")
_UNFINISHED = declare("benchmark.unfinished", ["unknown"], "The table stops with no footer and no error")
_EXCERPT = declare(
    "benchmark.excerpt",
    ["skip"],
    "The rows were pasted without the test's footer, and show no sign of a hang",
)
_SEPARATE_COPIES = declare(
    "benchmark.separate-copies",
    ["warn", "fail"],
    "Each host ran a test of its own, as a binary built without MPI does. A warning if they may have been "
    "run one after another",
)
_TOO_FEW_HOSTS = declare(
    "benchmark.too-few-hosts",
    ["fail"],
    "The test ran on fewer hosts than `--expect-nodes` or its echoed command asked for",
)
_COLLAPSE = declare(
    "benchmark.collapse", ["warn"], "The largest message gets less than half of the peak bandwidth"
)

_WITHOUT_MPI = "Rebuild nccl-tests with `make clean && make MPI=1`, against the MPI that launches it."
# A footer's mean hides a fall at the end of the sweep.
_COLLAPSE_SHARE, _COLLAPSE_BYTES = 0.5, 64 * 2**20


def subject_of(log: BenchmarkLog) -> str:
    test = "the test" if log.op == "unknown" else log.op
    return f"{test} at {log.start.source}:{log.start.line}"


def judge_completion(
    log: BenchmarkLog, *, followed: bool = False, if_hung: str = "", verbose: bool = False
) -> Iterator[Finding]:
    """`followed` says that another test comes after it in the file, so the log is not merely cut short.

    `if_hung` is the fix for a table that stops, and `verbose` says that NCCL_DEBUG=INFO was set.
    """
    subject, rows = subject_of(log), len(log.measurements)
    reached = f"after {format_size(log.measurements[-1].bytes)}" if rows else "before its first result"
    masked = "; the footer further down belongs to another test" if followed else ""
    if log.wrong:
        yield _WRONG_DATA.fail(
            subject,
            f"{count(log.wrong, 'element')} arrived wrong" + (f"\n{log.failure}" if log.failure else ""),
            "Train nothing on these hosts yet. Rerun on each host alone, then with NCCL_NET_GDR_LEVEL=0, "
            "to tell a GPU from the path to the adapter; `fabricheck check` names the rank.",
        )
    elif log.excerpt:
        yield _EXCERPT.skip(subject, f"has no footer, so only its {count(rows, 'row')} can be judged")
    elif log.failure or (followed and not log.complete):
        what = "fell under its own NCCL_TESTS_MIN_BW" if log.complete else f"failed {reached}{masked}"
        yield _FAILED.fail(
            subject,
            f"the test {what}\n{log.failure or log.start}",
            "Mend the first error and run the test again"
            + ("." if verbose else "; NCCL_DEBUG=INFO makes NCCL say more."),
        )
    elif not log.complete or not rows:
        yield _UNFINISHED.unknown(
            subject,
            f"the table stops {reached}: the test hung or was killed, or the log is cut short",
            if_hung or "Give the whole output. If that is all of it, rerun with NCCL_DEBUG=INFO.",
        )
    else:
        checked = any(row.verified for row in log.measurements)
        data = "with no wrong data" if checked else "without checking its data"
        yield _COMPLETE.ok(subject, f"ran {count(rows, 'size')} {data}")


def judge_collapse(log: BenchmarkLog) -> Iterator[Finding]:
    peak, rows = log.peak, (*log.measurements, *log.in_place)
    if not peak or log.tool != "nccl-tests" or log.ranks == 1:
        return
    last = max(rows, key=lambda row: (row.bytes, row.busbw_gb_s))
    if last.bytes >= _COLLAPSE_BYTES and last.busbw_gb_s < _COLLAPSE_SHARE * peak.busbw_gb_s:
        yield _COLLAPSE.warn(
            subject_of(log),
            f"bandwidth falls from {peak.busbw_gb_s:g} GB/s at {format_size(peak.bytes)} to "
            f"{last.busbw_gb_s:g} GB/s at {format_size(last.bytes)}; a healthy network levels off",
            "Look for loss under sustained load: retransmissions and pause frames in the port counters.",
        )


def judge_copies(logs: Sequence[BenchmarkLog]) -> Iterator[Finding]:
    """A binary built without MPI runs once in each process, and each copy prints a plausible table."""
    alike: dict[tuple[str, str], list[BenchmarkLog]] = {}
    for log in logs:
        if log.tool == "nccl-tests" and len(log.hosts or ()) == 1 and not log.snipped:
            alike.setdefault((log.start.source, log.op), []).append(log)
    for (source, op), copies in alike.items():
        hosts = list(dict.fromkeys(host for log in copies for host in log.hosts or ()))
        at_once = len(copies) > 1 and any(log.concurrent for log in copies)
        if len(hosts) < 2 and not at_once:
            continue
        certain = at_once or all(log.ranks == 1 for log in copies)
        yield _SEPARATE_COPIES.at(
            "fail" if certain else "warn",
            f"{op} in {source}",
            f"{len(copies)} separate single-host tests ran, each with its own rank 0 "
            f"(on {listing(hosts)}), so no number here crossed the network",
            _WITHOUT_MPI if certain else f"If this was meant as one test: {_WITHOUT_MPI}",
        )


def judge_hosts(log: BenchmarkLog, hosts: int, expected: int | None) -> Iterator[Finding]:
    wanted = expected or log.launched_on
    if 0 < hosts < wanted:
        yield _TOO_FEW_HOSTS.fail(
            subject_of(log),
            f"ran on {count(hosts, 'host')} ({listing(log.hosts or ())}), not on the {wanted} "
            + ("expected" if expected else "that its command asked for"),
            f"Check the launcher's host list and slots. If each process ran alone: {_WITHOUT_MPI}",
        )
