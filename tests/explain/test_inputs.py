"""perftest, the kernel's log, RCCL, the newest NCCL, and tables as people paste them."""

import json
import random
import re

import pytest

from fabricheck.nccl.symptoms import ENTRIES
from tests.explain.test_reports import REPORTS
from tests.logs import explained, info, job, problems, start, table
from tests.support import ids

HEAD = """\
---------------------------------------------------------------------------------------
                    RDMA_Write {title} Test
 Dual-port       : OFF\t\tDevice         : mlx5_3
 Link type       : Ethernet
 GID index       : 3
 local address: LID 0000 QPN 0x0108 PSN 0x1 RKey 0x1 VAddr 0x007f
 GID: 00:00:00:00:00:00:00:00:00:00:255:255:10:01:00:01
 remote address: LID 0000 QPN 0x0109 PSN 0x2 RKey 0x2 VAddr 0x007e
 GID: 00:00:00:00:00:00:00:00:00:00:255:255:10:02:00:01
"""
BOOT = "[    0.000000] Linux version 6.8.0-1 (buildd@host) #1 SMP\n"


def perftest(average, unit="Gb", size=65536, title="BW"):
    columns = f" #bytes     #iterations    BW peak[{unit}/sec]    BW average[{unit}/sec]   MsgRate[Mpps]\n"
    return (
        HEAD.format(title=title) + columns + f" {size}      5000      0.00      {average:.2f} \t\t   0.745\n"
    )


def link(state, port="19:00.0"):
    return f"Mar  1 10:00:00 gpu7 kernel: [ 12.5] mlx5_core 0000:{port} ens1np0: Link {state}\n"


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (perftest(391), "pass"),
        (perftest(46_600, "MiB"), "pass"),
        (perftest(23_300, "MB"), "fail"),
        (perftest(290), "warn"),
        (perftest(780, title="Bidirectional BW"), "pass"),
        (perftest(391, title="Bidirectional BW"), "fail"),
        (perftest(780), "unknown"),
        (perftest(20, size=512), "unknown"),
        (HEAD.format(title="BW"), "unknown"),
        (perftest(391) + perftest(100), "fail"),
        (re.sub("(?m)^", "gpu1: ", perftest(391)), "pass"),
        (
            HEAD.format(title="Latency") + " #bytes #iterations t_min[usec]\n 2  1000  1.80  3.21  1.85\n",
            "pass",
        ),
    ],
    ids=range(12),
)
def test_perftest_is_held_to_the_rate(tmp_path, text, verdict):
    explanation = explained(tmp_path, text, expect_rate=400, require_rdma=True)
    assert explanation.verdict == verdict and explanation.benchmarks[0].tool == "perftest"


def test_perftest_without_a_rate_gives_its_figure_and_judges_none(tmp_path):
    explanation = explained(tmp_path, perftest(23_300, "MiB"))
    assert "195.5 Gb/s" in explanation.findings[0].message and "not judged" in explanation.scope


@pytest.mark.parametrize(
    ("line", "id"),
    [
        (" Failed status-transport retry counter exceeded (12): wr_id 0 syndrom 0x81", "nccl.retry-exceeded"),
        (
            "Failed to modify QP 264 to RTR\n Unable to Connect the HCA's through the link",
            "perftest.connect-failed",
        ),
    ],
)
def test_a_failed_perftest_is_explained_from_its_header(tmp_path, line, id):
    [finding] = problems(explained(tmp_path, HEAD.format(title="BW") + line))
    assert (finding.id, finding.subject) == (id, "mlx5_3")
    assert "1. The local GID (10.1.0.1) and the remote GID (10.2.0.1)" in finding.fix


@pytest.mark.parametrize(
    ("text", "flapped"),
    [
        (BOOT + link("down") + link("up") + link("down", "2a:00.1") * 2, False),
        (BOOT + link("down") + link("up") + link("down"), True),
        (BOOT + link("up") + link("down") + link("up"), True),
        (link("down") + link("up"), True),
        (link("up"), False),
    ],
    ids=range(5),
)
def test_a_link_counts_as_lost_unless_the_host_was_booting(tmp_path, text, flapped):
    [finding] = explained(tmp_path, text).findings
    assert finding.id == ("kernel.link-down" if flapped else "kernel.quiet")
    assert not flapped or finding.subject == "gpu7/0000:19:00.0"


def test_a_storm_of_programs_xids_does_not_hide_a_gpu_that_fell_off(tmp_path):
    storm = "".join(f"NVRM: Xid (PCI:0000:{bus:02x}:00): 13, Graphics Exception\n" for bus in range(40))
    failure, warning = problems(explained(tmp_path, storm + "NVRM: Xid (PCI:0000:9a:00): 79, pid=1\n"))
    assert (failure.subject, warning.level) == (
        "0000:9a:00",
        "warn",
    ) and "fell off the bus" in failure.message


def test_a_quiet_kernel_does_not_pass_a_job_that_shows_nothing(tmp_path):
    assert explained(tmp_path, link("up"), info("gpu7", "cudaDriverVersion 12040")).verdict == "unknown"


def test_the_lines_that_nccl_2_29_changed_are_read(tmp_path):
    pair = "NET/IB: ncclIbConnect: NCCL Dev 0 IbDev 0 Port 1 qp_num 7 mtu {} GID 1 (80FE/1000FEFFC288A2) x"
    text = start(0, lines=[pair.format(5)], hangs=True) + start(1, lines=[pair.format(3)], hangs=True)
    text = text.replace("ncclCommInitRank comm", "[Rank 0] ncclCommInitRankConfig comm")
    found = ids(explained(tmp_path, text).findings)
    assert found == {"nccl.init-unfinished", "nccl.mtu-mismatch", "nccl.link-local-gid"}


def test_rccl_and_its_tests_are_read(tmp_path):
    head = "rccl-tests: Version develop:ae3e635\nRCCL version : 2.21.5-HEAD:9a0e6a1\nHIP version  : 6.3.4\n"
    rows = table().replace("Group  0 ", "").replace("[0x1b] H100", "[0000:05:00.0] AMD Instinct MI300X")
    text = head + re.sub(".*NCCL version.*\n", "", job()) + rows
    explanation = explained(tmp_path, text, expect_rate=400, expect_hcas=8)
    assert explanation.verdict == "pass" and explanation.hosts[0].versions == ("2.21.5",)


def test_a_table_of_rccl_tests_may_have_one_half(tmp_path):
    text = "#  size  count  type  redop  root  time  algbw  busbw #wrong\n"
    text += "1073741824 268435456 float sum -1 17660 60.80 91.20 0\n# Avg bus bandwidth : 91.2\n"
    assert explained(tmp_path, text).benchmarks[0].peak.busbw_gb_s == 91.2


@pytest.mark.parametrize("tag", ["[1,0]<stdout>:", "[prterun-gpu0-77@1,0]<stdout>: ", "[0] "])
def test_a_launchers_tag_may_stand_inside_rows(tmp_path, tag):
    lines = (tag + line.replace(" -1 ", f" -1{tag} ") for line in table().splitlines())
    assert explained(tmp_path, "\n".join(lines), expect_rate=400).verdict == "pass"


@pytest.mark.parametrize("cut", [r"[1-9]|1[0-4]", r"[0-9]|1[0-4]", r"[2-7]|9|1[0-5]"])
def test_a_shortened_list_of_ranks_still_gives_the_ranks_and_the_limit(tmp_path, cut):
    text = re.sub(r"(Rank +(\d+) .*device +)0", lambda match: f"{match[1]}{int(match[2]) % 8}", table())
    text = re.sub(rf"#  Rank +(?:{cut}) .*\n", "", text).replace("device  0 [0x1b]", "device  7 [0x1b]")
    explanation = explained(tmp_path, text, expect_rate=400)
    assert (explanation.verdict, explanation.benchmarks[0].ranks) == ("pass", 16)


def test_rows_alone_are_an_excerpt_unless_they_stop_at_small_sizes(tmp_path):
    rows = [line for line in table().splitlines(keepends=True) if not line.startswith("#")]
    explanation = explained(tmp_path, "".join(rows[-3:]), min_busbw=300)
    assert explanation.verdict == "pass" and "benchmark.excerpt" in {one.id for one in explanation.findings}
    assert explained(tmp_path, "".join(rows[:3])).verdict == "unknown"
    assert explained(tmp_path, table().partition("# Out")[0] + table(), expect_rate=400).verdict == "pass"


def test_multi_node_nvlink_is_not_one_host(tmp_path):
    text = job().replace("nNodes 2", "nNodes 1").replace("MNNVL 0", "MNNVL 1")
    text = text.replace("[send] via NET/IB/0/GDRDMA", "via P2P/MNNVL") + table(per_host=1, busbw=800)
    explanation = explained(tmp_path, text, expect_nodes=2)
    said = " ".join(finding.message for finding in explanation.findings)
    assert explanation.verdict == "pass" and "multi-node NVLink" in said and "one host" not in said


def test_a_rack_that_is_slower_than_its_adapters_is_judged_by_them(tmp_path):
    text = table(per_host=4, busbw=50).replace("H100", "NVIDIA GB200")
    assert explained(tmp_path, text, expect_rate=400).verdict == "fail"


@pytest.mark.parametrize(
    ("gpu", "healthy"),
    [
        ("NVIDIA H800", 175),
        *((f"NVIDIA {gpu}", 19) for gpu in ("L40S", "H100 NVL", "H200 NVL", "A40", "A10G")),
    ],
)
def test_gpus_with_a_narrow_way_between_them_are_held_to_that(tmp_path, gpu, healthy):
    for busbw, verdict in ((healthy, "pass"), (healthy / 2, "fail")):
        assert (
            explained(tmp_path, table(busbw=busbw).replace("H100", gpu), expect_rate=400).verdict == verdict
        )


@pytest.mark.parametrize("gpu", ["NVIDIA A100-SXM4-80GB", "NVIDIA H200", "NVIDIA GH200 480GB"])
def test_gpus_with_like_names_are_not_taken_for_pcie_cards(tmp_path, gpu):
    assert explained(tmp_path, table(busbw=19).replace("H100", gpu), expect_rate=400).verdict == "fail"


def test_spliced_and_torn_logs_never_crash_it(tmp_path):
    generator = random.Random(0)
    lines = [line for path in sorted(REPORTS.iterdir()) for line in path.read_text().splitlines()[:30]]
    lines += [sample for entry in ENTRIES for sample in entry.samples] + perftest(391).splitlines()
    for _ in range(60):
        picked = generator.sample(lines, generator.randint(1, 40))
        torn = (line[generator.randrange(9) :] if generator.random() < 0.2 else line for line in picked)
        explanation = explained(tmp_path, "".join(line + generator.choice("\n\n\n ") for line in torn))
        assert explanation.findings


@pytest.mark.parametrize("host", ["gpu1", "a-pod-whose-name-is-much-longer-than-that-of-the-first-"])
def test_no_channel_is_lost_among_many_that_look_alike(tmp_path, host):
    channel = "Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/{}"
    text = info("gpu0", channel.format(0)) * 3
    text += "".join(info(f"{host}{n}", channel.format(f"{i}/GDRDMA")) for n in (0, 1) for i in (0, 1, 0))
    text += "".join(info(name, "Using network IB") for name in ("gpu0", f"{host}0", f"{host}1"))
    assert sorted(len(use.used_adapters) for use in explained(tmp_path, text).hosts) == [1, 2, 2]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda records: "$ cat container-json.log\n" + "\n".join(map(json.dumps, records)),
        lambda records: "\n".join(json.dumps(dict(reversed(record.items()))) for record in records),
        lambda records: json.dumps(records, indent=2),
    ],
)
def test_dockers_log_as_other_tools_pass_it_on(wrap, tmp_path):
    records = [{"log": line, "stream": "stdout"} for line in job().splitlines(keepends=True)]
    plain, wrapped = (explained(tmp_path, text).findings for text in (job(), wrap(records)))
    assert [(f.id, f.subject) for f in wrapped] == [(f.id, f.subject) for f in plain] != []
