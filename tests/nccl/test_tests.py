import csv
import json
from statistics import fmean

import pytest

from fabricheck.explain.run import explain
from fabricheck.model.errors import InputError
from fabricheck.model.measurements import COLLECTIVES
from fabricheck.nccl.pplx import read_pplx
from fabricheck.nccl.tests import read_nccl_tests
from tests.logs import explained, info, pplx_table, table


@pytest.mark.parametrize("layout", ["old", "plain", "new", "per-iteration", "timestamp"])
@pytest.mark.parametrize("op", COLLECTIVES)
def test_every_layout_gives_the_operation_and_the_figures(op, layout):
    [log] = read_nccl_tests(table(op, layout=layout, busbw=100), "log")
    assert (log.op, log.ranks, log.hosts, log.complete, log.wrong) == (
        op,
        16,
        {"gpu0": 8, "gpu1": 8},
        True,
        0,
    )
    assert (len(log.measurements), log.peak.busbw_gb_s, log.average_busbw_gb_s) == (14, 100, 12.5)
    assert log.in_place[0].busbw_gb_s == log.measurements[0].busbw_gb_s == 80


@pytest.mark.parametrize("op", ["all-reduce", "all-gather"])
def test_rows_pasted_alone_imply_their_operation_and_ranks(op):
    rows = [" ".join(line.split()) for line in table(op).splitlines() if not line.startswith("#")]
    [log] = read_nccl_tests("\n".join(rows), "log")
    assert (log.op, log.ranks, log.complete) == (op, 16, False)


def test_exponents_and_a_faster_second_half():
    [log] = read_nccl_tests(
        " 17179869184 2147483648 double sum -1 1.6e+07 1.09 1.09 0 1.7e+07 1.3 1.3 N/A", "log"
    )
    assert (log.measurements[0].time_us, log.peak.busbw_gb_s) == (1.6e7, 1.3)


def test_a_row_that_nccl_breaks_into_is_joined_again(tmp_path):
    noise = info("gpu0", "Channel 00/0 : 0[0] -> 1[1] via P2P/IPC")
    text = table("send-recv", layout="plain")
    broken = text.replace(" -1 ", f" -1{noise}{noise} ", 2).replace(
        "      0      ", f"      0{noise}      ", 1
    )
    [whole], [mended] = explained(tmp_path, text).benchmarks, explained(tmp_path, broken).benchmarks
    assert (mended.measurements, mended.in_place) == (whole.measurements, whole.in_place)


def test_the_json_report_whole_and_cut_short(tmp_path):
    half = {"time": 5000.0, "alg_bw": 214.7, "bus_bw": 214.7, "nwrong": 0.0}
    row = {"size": 2**30, "count": 2**28, "type": "float", "redop": "sum", "root": "    -1"}
    report = {
        "version": 1,
        "start_time": "2026-03-01 10:00:00",
        "args": ["./build/all_reduce_perf"],
        "config": {"devices": [{"rank": rank, "group": 0, "hostname": f"gpu{rank}"} for rank in range(2)]},
        "results": [{**row, "out_of_place": half, "in_place": {**half, "bus_bw": 215.5}}],
        "out_of_bounds": {"count": 0, "okay": "true"},
        "average_bus_bandwidth": {"bandwidth": 215.1, "okay": "unchecked"},
    }
    whole, cut = explained(tmp_path, json.dumps(report), json.dumps(report)[:-99]).benchmarks
    assert (whole.op, whole.ranks, whole.complete, whole.peak.busbw_gb_s) == ("all-reduce", 2, True, 215.5)
    assert not cut.complete
    for text in (
        json.dumps(report, sort_keys=True),
        f"```json\n{json.dumps(report, indent=1)}\n```\n",
        f"$ cat out.json\n{json.dumps(report)}\n$ ",
    ):
        assert explained(tmp_path, text).benchmarks[0].peak.busbw_gb_s == 215.5
    with pytest.raises(InputError, match="not valid JSON"):  # whole, so no test that died
        explained(tmp_path, json.dumps(report)[:-1] + ",}")
    with pytest.raises(InputError, match="not as nccl-tests writes its JSON: 'devices' is missing"):
        explained(tmp_path, json.dumps({**report, "config": {}}))


def test_the_tool_rejecting_its_own_average_is_a_failure():
    [log] = read_nccl_tests(table().replace(": 12.5", ": 12.5 FAILED"), "log")
    assert log.complete and "FAILED" in log.failure.text


@pytest.mark.parametrize(
    "recode",
    [
        str,
        lambda text: text.replace("\t", "    "),
        lambda text: text.encode().decode("latin-1"),
        lambda text: text.replace("\u03bc", "u"),
    ],
)
def test_a_pplx_table(recode):
    dispatch, combine = read_pplx(recode(pplx_table()), "log")
    assert (dispatch.op, dispatch.ranks, dispatch.complete, dispatch.shapes[1].tokens) == (
        "moe-dispatch",
        16,
        True,
        128,
    )
    assert [(log.measurements[1].bytes, log.measurements[1].time_us) for log in (dispatch, combine)] == [
        (7_569_408, 83.6),
        (14_680_064, 102.3),
    ]


@pytest.mark.parametrize("gap", [",", ";", '","'])
def test_a_pplx_table_that_a_spreadsheet_saved(tmp_path, gap):
    [saved, _], [printed, _] = (
        explained(tmp_path, pplx_table().replace("\t", one)).benchmarks for one in (gap, "\t")
    )
    assert saved.complete and saved.measurements == printed.measurements


def test_a_pplx_table_is_complete_only_with_its_last_row():
    lines = pplx_table().splitlines()
    assert [read_pplx("\n".join(lines[:end]), "log")[0].complete for end in (2, 3, 4)] == [False, False, True]


def test_the_corpus_gives_its_expected_values(corpus):
    with open(corpus / "EXPECTED.tsv") as file:
        expected = [row for row in csv.reader(file, delimiter="\t") if row[0].startswith("nccl-tests/")]
    assert expected
    for name, where, quantity, value, _ in expected:
        logs = explain([corpus / name]).benchmarks
        found = len(logs) if where == "file" else figures(logs[int(where.split()[1]) - 1])[quantity]
        words = {"none": None, "yes": True, "no": False}
        assert found == (words[value] if value in words else pytest.approx(float(value), abs=1e-3)), (
            name,
            quantity,
        )


def figures(log):
    return {
        "rows": len(log.measurements),
        "ranks": log.ranks,
        "nodes": len(log.hosts),
        "peak_busbw": log.peak and log.peak.busbw_gb_s,
        "peak_busbw_out_of_place": max((row.busbw_gb_s for row in log.measurements), default=None),
        "avg_busbw_printed": log.average_busbw_gb_s,
        "avg_busbw_computed": log.peak and fmean(row.busbw_gb_s for row in log.measurements + log.in_place),
        "complete": log.complete,
    }


def test_of_the_corpus_only_the_failed_pair_fails(corpus):
    verdicts = {path.name: explain([path]).verdict for path in (corpus / "nccl-tests").iterdir()}
    assert verdicts.pop("h100-pair-failed-b.log") == "fail"
    assert set(verdicts.values()) == {"pass"}
