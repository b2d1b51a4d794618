"""The verdict on GPU clusters that we lack, from made-up evidence."""

from dataclasses import replace

import pytest

from fabricheck.model.criteria import Criteria
from fabricheck.model.hosts import Gpu, HostSurvey, RankInfo
from fabricheck.model.measurements import Measurement, bus_factor
from fabricheck.model.node import Detection, Port
from fabricheck.model.plan import Plan
from fabricheck.model.preflight import HostPreflight
from fabricheck.model.steps import StepOutcome, Task, TaskEnd
from fabricheck.nccl.evidence import NcclProcess, Quote, Symptom
from fabricheck.nccl.log import read_rank_log
from fabricheck.run.rules.bandwidth import falls_short
from fabricheck.run.verdict import judge
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.node.evidence import PreflightEvidence
from tests import logs, runs
from tests.support import ids

GIB = 2**30


def row(busbw, size=8 * GIB, op="all-reduce", ranks=16, **more):
    algbw = busbw / bus_factor(op, ranks)
    return Measurement(
        op, ranks, size, size / algbw / 1e3, algbw, busbw, **{"verified": True, "last": True, **more}
    )


def cluster(
    *rows, hosts=2, gpus=8, network="IB", rdma=True, settings=None, rates=None, used=None, **criteria
):
    """Hosts of eight 400 Gb/s rails, in which each rank uses its own."""
    names = [f"gpu{number}" for number in range(hosts)]
    world = hosts * gpus
    layout = tuple(Task(names[rank // gpus], rank, world, gpu=rank % gpus) for rank in range(world))
    survey = HostSurvey("", "", "3.12", "python", 64, GIB, "2.8", gpus=(Gpu("H100", "", GIB, GIB),) * gpus)
    processes = tuple(
        NcclProcess(
            task.host,
            task.rank,
            version="2.27.3",
            network=network,
            used_adapters=(f"mlx5_{task.gpu % (used or 8)}",),
            gpudirect=True if hosts > 1 else None,
            nnodes=hosts,
        )
        for task in layout
    )

    def node(name):
        ports = (
            Port(f"mlx5_{rail}", 1, True, rate_gbit_s=(rates or {}).get(name, 400))
            for rail in range(8 * rdma)
        )
        return HostPreflight(Detection(name, ports=tuple(ports)))

    return Evidence(
        Plan("id", "slurm", hosts, 60, tuple(names), gpus),
        Criteria(**criteria),
        suites=("collectives",),
        finished=("collectives",),
        hosts=tuple(replace(survey, name=name, has_rdma=rdma, settings=settings or {}) for name in names),
        layout=layout,
        steps=(
            StepOutcome(
                "collectives", "collectives", 9, tuple(TaskEnd(t.host, t.rank, "", "done") for t in layout)
            ),
        ),
        ranks=tuple(
            RankInfo("collectives", t.rank, world, t.host, 1, "nccl", f"GPU-{t.rank}") for t in layout
        ),
        nccl={"collectives": processes},
        measurements=rows,
        preflight=PreflightEvidence({name: node(name) for name in names}),
    )


def outcome(evidence):
    report = judge(evidence, command="check", started="", duration_s=0)
    return report.verdict, ids(report.findings)


SHORT = {"bandwidth.line-rate"}


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (cluster(row(1, 1024, last=False), row(370)), ("pass", set())),
        (cluster(row(800)), ("unknown", SHORT)),
        (cluster(row(310)), ("warn", SHORT)),
        (cluster(row(230)), ("fail", SHORT)),
        (cluster(row(230), warn_below=55, fail_below=50), ("pass", set())),
        (cluster(row(390, GIB // 4, last=False), row(100)), ("fail", SHORT)),
        (cluster(row(48, ranks=2), gpus=1), ("pass", set())),
        (cluster(row(190), hosts=3, rates={"gpu1": 200}), ("fail", SHORT)),
        (cluster(row(190), used=4), ("warn", {"bandwidth.idle-adapters"})),
        (cluster(row(150, GIB // 16)), ("unknown", SHORT)),
        (cluster(row(5, GIB // 16)), ("fail", SHORT)),
        (cluster(row(370), min_busbw=380), ("fail", {"bandwidth.minimum"})),
        (cluster(row(370), row(40, op="all-to-all"), min_busbw=300), ("pass", set())),
        (cluster(row(370), row(100, op="all-gather")), ("warn", {"bandwidth.behind-peers"})),
        (cluster(row(370), row(200, repeat=1)), ("fail", {*SHORT, "bandwidth.unsteady"})),
        (cluster(row(370, op="all-gather")), ("unknown", {"bandwidth.unjudged"})),
        (cluster(row(480), settings={"NCCL_ALGO": "Tree"}), ("unknown", {"bandwidth.unjudged"})),
        (cluster(row(480, ranks=8), hosts=1), ("pass", set())),
    ],
)
def test_bandwidth(evidence, expected):
    assert outcome(evidence) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ("fail", {"nccl.socket-fallback"})),
        ({"rdma": False}, ("pass", set())),
        ({"settings": {"NCCL_IB_DISABLE": "1"}}, ("pass", set())),
        ({"rdma": False, "require_rdma": True}, ("fail", {"nccl.socket-fallback"})),
    ],
)
def test_sockets(arguments, expected):
    assert outcome(cluster(row(3), network="Socket", min_busbw=1, **arguments)) == expected


def test_an_unknown_warning_in_a_step_that_finished_only_warns():
    evidence = cluster(row(370))
    first, *others = evidence.nccl["collectives"]
    warned = replace(first, errors=(Symptom("nccl.warning", Quote("log", 1, "The flux could not be set")),))
    assert outcome(replace(evidence, nccl={"collectives": (warned, *others)})) == ("warn", {"nccl.warning"})


def test_rdma_is_not_proved_on_one_host_or_by_a_silent_log():
    assert outcome(cluster(row(480), hosts=1, require_rdma=True))[0] == "fail"
    assert outcome(replace(cluster(row(370), min_busbw=1), nccl={})) == (
        "unknown",
        {"nccl.transport-unknown"},
    )


@pytest.mark.parametrize(
    ("change", "finding"),
    [({"version": "2.21.5"}, "nccl.version-mismatch"), ({"network": "IBext"}, "nccl.transport-mismatch")],
)
def test_ranks_must_agree(change, finding):
    evidence = cluster(row(370))
    *alike, odd = evidence.nccl["collectives"]
    assert outcome(replace(evidence, nccl={"collectives": (*alike, replace(odd, **change))})) == (
        "fail",
        {finding},
    )


def test_fewer_ranks_hosts_or_gpus_than_planned_fail():
    evidence = cluster(row(370))
    assert outcome(replace(evidence, ranks=evidence.ranks[:-1])) == ("fail", {"rank.missing"})
    one_machine = tuple(replace(rank, gpu_uuid=f"GPU-{rank.rank % 8}") for rank in evidence.ranks)
    assert outcome(replace(evidence, ranks=one_machine)) == ("fail", {"rank.shared-gpu"})
    whole, short = evidence.hosts
    hosts = (whole, replace(short, gpus=short.gpus[:7]))
    assert outcome(replace(evidence, hosts=hosts)) == ("fail", {"run.missing-gpus"})


def test_a_suite_that_never_finished_is_no_pass():
    assert outcome(replace(cluster(row(370)), finished=())) == ("unknown", {"run.incomplete"})


def test_the_locator_is_called_for_a_shortfall_only():
    assert falls_short(cluster(row(230)))
    assert not falls_short(cluster(row(370)))
    assert not falls_short(cluster(row(100), hosts=1, min_busbw=400))


def test_a_plugins_devices_may_each_bundle_several_adapters():
    evidence = cluster(row(95), network="Libfabric")
    ports = tuple(Port(f"rdmap{number}", 1, True, rate_gbit_s=100) for number in range(32))
    hosts = {name: HostPreflight(Detection(name, ports=ports)) for name in evidence.rank_hosts}
    assert outcome(replace(evidence, preflight=PreflightEvidence(hosts))) == ("fail", SHORT)


def test_a_gpu_that_something_else_uses_is_named():
    evidence = cluster(row(370))
    idle, busy = evidence.hosts
    busy = replace(busy, gpus=(replace(busy.gpus[0], free_bytes=GIB // 10), *busy.gpus[1:]))
    assert outcome(replace(evidence, hosts=(idle, busy))) == ("warn", {"run.busy-gpu"})


def test_the_connection_that_stopping_a_stuck_rank_closes_is_no_finding():
    text = logs.start(0) + logs.warn("gpu0", "socketProgress: Connection closed by remote peer gpu1<4711>")
    waiting = read_rank_log(text, host="gpu0000", rank=0, source="rank0.log")
    ends = tuple(TaskEnd(f"gpu000{rank}", rank, "", "stopped", checkpoint=2 - rank) for rank in (0, 1))
    stalled = StepOutcome("collectives", "collectives", 12, ends, timed_out=True, idle_s=10)
    logged = replace(runs.evidence(), nccl={"collectives": (waiting,)})
    assert "nccl.peer-lost" in ids(runs.judged(logged).findings)
    found = ids(runs.judged(replace(logged, steps=(stalled,))).findings)
    assert found & {"rank.stuck", "nccl.peer-lost"} == {"rank.stuck"}
