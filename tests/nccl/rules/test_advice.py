"""The log ranks the causes, words them for its hardware, and says which host is proved to be at fault."""

import re

import pytest

from fabricheck.nccl.evidence import NcclProcess
from fabricheck.nccl.rules.advice import advise
from fabricheck.nccl.symptoms import ERRORS
from tests.logs import explained, info, job, problems, start, table, warn
from tests.nccl.rules.test_first_error import ROCE, likeliest, retry_exceeded, timeout

ONLY_NVIDIA = ("cuda.fabric-manager", "cuda.nvls", "cuda.imex")


def one_host(*lines):
    comm = "comm 0x1 rank {} nRanks 2 nNodes 1 localRanks 2"
    return "".join(info("gpu0", line.format(rank), 100 + rank) for rank in (0, 1) for line in (comm, *lines))


def first(tmp_path, text):
    return problems(explained(tmp_path, text))[0]


def test_no_advice_on_amd_hardware_names_nvidias_tools():
    for error in (error for error in ERRORS.values() if error.id not in ONLY_NVIDIA):
        assert not re.search("(?i)nvidia|xid|peermem|dcgm", advise(error.causes, [NcclProcess("", amd=True)]))


@pytest.mark.parametrize(
    "text",
    [
        "RCCL version : 2.21.5-HEAD:9a0e6a1\n" + job() + warn("gpu0", "Cuda failure 'unknown error'"),
        "[rank0]: RuntimeError: HIP error: unspecified launch failure\n",
        table().replace("H100", "AMD Instinct MI300X") + warn("gpu0", "Cuda failure 'unknown error'"),
    ],
    ids=["banner", "message", "table"],
)
def test_amd_hardware_is_known_from_the_log(tmp_path, text):
    assert "amd-smi" in first(tmp_path, text).fix


def test_a_remedy_that_is_already_in_place_is_not_advised(tmp_path):
    hang = timeout(0, 1) + timeout(1, 1)
    p2p, shm = "Channel 00 : 0[0] -> 1[1] via P2P/IPC", "Channel 00 : 0[0] -> 1[1] via SHM/direct/direct"
    assert "NCCL_P2P_DISABLE=1" in likeliest(first(tmp_path, one_host(p2p) + hang))
    for lines in ([shm], ["NCCL_P2P_LEVEL set by environment to LOC"]):
        fix = first(tmp_path, one_host(*lines) + hang).fix
        assert "P2P" not in fix and "NCCL_SHM_DISABLE=1" in fix and "network" not in fix


def test_a_variable_that_is_set_is_quoted_with_its_value(tmp_path):
    text = job(adapters=ROCE, lines=["NCCL_IB_GID_INDEX set by environment to 0."]) + retry_exceeded(0, 1)
    assert "change NCCL_IB_GID_INDEX (now 0) to" in likeliest(first(tmp_path, text))


def test_more_log_is_asked_for_only_where_there_is_none(tmp_path):
    error = "ncclSystemError: System call failed\n"
    assert "NCCL_DEBUG=INFO" in first(tmp_path, error).fix
    assert "NCCL_DEBUG" not in first(tmp_path, job() + error).fix


def test_a_ring_is_not_advised_to_a_job_that_ran_one(tmp_path):
    text = job(lines=["NCCL_ALGO set by environment to Ring"]) + table(per_host=1, busbw=53)
    assert "NCCL_ALGO" not in problems(explained(tmp_path, text, expect_rate=400))[0].fix


def test_ranks_that_all_time_out_alike_point_to_the_network(tmp_path):
    alike = "".join(map(timeout, range(3)))
    assert "Every rank entered the same" in likeliest(first(tmp_path, job(3) + alike))
    assert "never reached" in likeliest(first(tmp_path, job(4) + alike))
    assert "different sizes" in likeliest(
        first(tmp_path, job(3) + alike.replace("NumelIn=1", "NumelIn=2", 1))
    )


def test_a_job_that_has_moved_data_has_no_wrong_gid(tmp_path):
    text = job(adapters=ROCE) + retry_exceeded(0, 1) + timeout(1, sequence=9000)
    assert "cable" in likeliest(first(tmp_path, text))


def test_a_silent_rank_is_placed_by_its_neighbours(tmp_path):
    lines = (
        info(f"gpu{rank // 4}", f"comm 0x1 rank {rank} nranks 8 commId 0x1 - Init START", 100 + rank)
        for rank in range(7)
    )
    assert first(tmp_path, "".join(lines)).subject == "rank 7 (probably on gpu1)"


def torchruns_end(host, rank, status=-9, prefix=""):
    lines = [
        f"failed (exitcode: {status}) local_rank: 3 (pid: 77) of binary: python",
        f"  host      : {host}",
        f"  rank      : {rank} (local_rank: 3)",
        f"  exitcode  : {status} (pid: 77)",
    ]
    return [f"{prefix}{line}\n" for line in lines]


@pytest.mark.parametrize(
    ("host", "subject"),
    [
        ("gpu5.cluster", "rank 11 on gpu5"),
        ("gpu5  ", "rank 11 on gpu5"),
        ("10.0.3.17", "rank 11 on 10.0.3.17"),
        ("localhost6.localdomain6", "rank 11"),
        ("1.0.0.127.in-addr.arpa", "rank 11"),
    ],
)
def test_torchruns_summary_gives_a_killed_rank_its_host(tmp_path, host, subject):
    assert first(tmp_path, "".join(torchruns_end(host, 11))).subject == subject


@pytest.mark.parametrize("prefix", ["{}: ", "[pod/gpu{}/main] "])
def test_hosts_with_the_same_process_ids_keep_their_own_summaries(tmp_path, prefix):
    killed = torchruns_end("gpu1", 3, prefix=prefix.format(1))
    stopped = torchruns_end("gpu2", 11, -15, prefix.format(2))
    interleaved = "".join(one + other for one, other in zip(killed, stopped, strict=True))
    assert first(tmp_path, interleaved).subject == "rank 3 on gpu1"


def test_summaries_that_cannot_be_told_apart_name_no_host(tmp_path):
    text = "".join(torchruns_end("gpu1", 3) + torchruns_end("gpu2", 11, -15))
    assert "gpu" not in first(tmp_path, text).subject


def test_ranks_that_died_of_different_signals_have_both_named(tmp_path):
    text = "".join(torchruns_end("gpu1", 3, -9, "1: ") + torchruns_end("gpu2", 11, -11, "2: "))
    assert "ended by SIGKILL or SIGSEGV" in first(tmp_path, text).message


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        (job(3) + warn("gpu1", "Call to ibv_reg_mr failed with error Cannot allocate memory"), ["gpu1"]),
        (job(3) + warn("gpu1", "NET/IB : mlx5_0:1 async fatal event: local catastrophic error"), ["gpu1"]),
        (job(3) + warn("gpu1", "NET/IB : Got async event : port error"), ["gpu1"]),
        (job(3) + warn("gpu1", "NET/IB : Got completion with error 4, opcode 0"), ["gpu1"]),
        (job(3) + warn("gpu1", "Bootstrap : no socket interface found"), ["gpu1"]),
        (start(0, 3) + start(1, 3) + start(2, 3, network="Socket"), ["gpu2"]),
        (start(0, 3) + start(1, 3) + start(2, 3, version="2.21.5"), ["gpu2"]),
        (start(0, 3) + start(1, 3) + start(2, 3, gdr=False), ["gpu2"]),
        (start(0) + start(1, version="2.21.5"), []),
        (job(network="Socket"), []),
        ("".join(warn(host, "Bootstrap : no socket interface found") for host in ("gpu0", "gpu1")), []),
        (job(3) + warn("gpu1", "NET/IB : Got completion with error 10, opcode 0"), []),
        (
            job(3) + warn("gpu1", "NET/IB : mlx5_0:1 async fatal event on QP (0x1): local work queue error"),
            [],
        ),
        (job(3) + retry_exceeded(1, 0) + retry_exceeded(1, 2), []),
        (job(3) + warn("gpu1", "socketProgress: Connection closed by remote peer gpu0<1>"), []),
        (job(3) + timeout(0) + timeout(1), []),
    ],
    ids=range(16),
)
def test_a_host_is_convicted_only_by_a_fault_of_its_own(tmp_path, text, hosts):
    found = problems(explained(tmp_path, text))
    assert found and all(list(finding.hosts) == hosts for finding in found)
