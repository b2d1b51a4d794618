"""NVSwitch boards and NVL72 racks."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fabricheck.model.preflight import Health
from fabricheck.node.adapters import infiniband_guids
from fabricheck.schedulers.base import RunsMpi
from fabricheck.suites.benchmarks.options import EngineOptions
from fabricheck.suites.node.rules.gpus import judge_gpu_health
from tests import runs
from tests.logs import explained, problems, start, table, warn
from tests.node.outcomes import Outcome
from tests.node.trees import Tree, roce_node
from tests.platforms.cluster import ALL_REDUCE
from tests.platforms.gallery import GALLERY, nvswitch_bridge
from tests.platforms.tools import IN_A_RACK, NO_FABRIC, NO_RACK
from tests.support import ids

NVL72, CHECK = "GB200 NVL72", ("node", "collectives")
OTHER_RACK = [{"cluster": "dc6e40c4-d722-4357-9ba6-5291dd461278"}] * 4


def found(report):
    return {(one.id, one.level, one.hosts) for one in problems(report)}


def test_each_rack_is_tested_over_nvlink_and_then_the_adapters_with_it_off(cluster):
    racks = cluster(NVL72, hosts=4, fabrics={"gpu2": OTHER_RACK, "gpu3": OTHER_RACK})
    report = racks.judged(*CHECK)
    assert report.verdict == "pass"
    assert [one.subject for one in report.findings if one.id == "nvlink.all-reduce"] == [
        "gpu[0-1]",
        "gpu[2-3]",
    ]
    assert [racks.started[step]["NCCL_MNNVL_ENABLE"] for step in ("nvlink", "collectives")] == ["1", "0"]
    assert {"nvlink.fabric", "nvlink.clique", "nvlink.imex"} <= ids(report.findings, "pass")
    assert report.expected_busbw_gb_s == 200


def test_nccl_tests_gets_the_adapters_too(cluster):
    class Runner(RunsMpi):
        def run_mpi(self, command, *, env, **_):
            self.env = env
            logs = (
                rack.nccl_log(SimpleNamespace(host=h, rank=0, gpu=g)) for h in rack.hosts for g in range(4)
            )
            return SimpleNamespace(status=0, stderr="", stdout="".join(logs) + table(per_host=4, busbw=192))

    rack, runner = cluster(NVL72), Runner()
    options = replace(ALL_REDUCE, engines=EngineOptions("nccl-tests"))
    report = rack.judged("engine", options=options, runner=runner)
    assert (runner.env["NCCL_MNNVL_ENABLE"], runner.env["NCCL_ALGO"], report.verdict) == ("0", "Ring", "pass")
    assert {"nvlink.all-reduce", "bandwidth.line-rate"} <= ids(report.findings, "pass")


def test_under_mpi_the_scheduler_names_the_host_that_nccl_calls_otherwise(cluster):
    class Runner(RunsMpi):
        def run_mpi(self, command, **_):
            logs = start(0, 8, host="box-a") + start(4, 8, host="box-b")
            logs += warn("box-b", "Call to ibv_reg_mr failed with error Cannot allocate memory")
            return SimpleNamespace(status=1, stderr="", stdout=logs)

    options = replace(ALL_REDUCE, engines=EngineOptions("nccl-tests"))
    report = cluster(NVL72).judged("engine", options=options, runner=Runner())
    assert ("nccl.memlock", "fail", ("gpu1",)) in found(report)


@pytest.mark.parametrize(("speed", "said"), [(0.4, "49% of the 680 GB/s"), (0, "NCCL used the network")])
def test_a_domain_that_is_slow_or_unused_fails_while_the_adapters_pass(cluster, speed, said):
    [failure] = problems(cluster(NVL72, nvlink_speed=speed).judged(*CHECK))
    assert (failure.id, failure.level, said in failure.message) == ("nvlink.all-reduce", "fail", True)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"state": "In Progress", "status": "N/A", "cluster": "N/A"}, ("nvlink.fabric", "fail")),
        ({"status": "Insufficient Resources", "clique": 0, "cluster": NO_RACK}, ("nvlink.fabric", "fail")),
        ({"health": "Unhealthy"}, ("nvlink.fabric", "fail")),
        ({"bandwidth": "Degraded"}, ("nvlink.fabric", "warn")),
        ({"health": "Not Supported", "bandwidth": "Not Supported"}, None),
        ({"clique": 7}, ("nvlink.clique", "fail")),
        ([{"clique": 7}] * 4, ("nvlink.clique", "warn")),
        ([NO_FABRIC] * 4, ("nvlink.clique", "fail")),
        (OTHER_RACK, None),
    ],
)
def test_a_tray_that_is_not_in_its_racks_fabric(cluster, change, expected):
    report = cluster(NVL72, hosts=3, fabrics={"gpu2": change}).judged("node")
    assert found(report) == ({(*expected, ("gpu2",))} if expected else set())


def test_a_container_without_an_imex_channel(cluster):
    def remove(tree):
        shutil.rmtree(tree.root / "dev/nvidia-caps-imex-channels")

    rack = cluster(NVL72, remove, on_all=True)
    for suites in (CHECK, ("collectives",)):  # no host is at fault, so the adapters are still tested
        report = rack.judged(*suites)
        assert found(report) == {("nvlink.imex", "fail", ())}
        assert "bandwidth.line-rate" in ids(report.findings, "pass")
    rack.platform = replace(rack.platform, settings={"NCCL_MNNVL_ENABLE": "0"})
    assert rack.judged(*CHECK).verdict == "pass"


def test_ids_that_an_h100_reports_make_no_domain(cluster):
    hosts = cluster("DGX H100", fabrics=dict.fromkeys(("gpu0", "gpu1"), [IN_A_RACK] * 8))
    assert (hosts.judged(*CHECK).verdict, "nvlink" in hosts.started) == ("pass", False)


def test_a_stopped_fabric_manager(cluster):
    stopped = cluster("DGX H100", fabrics={"gpu1": [{"state": "In Progress", "status": "N/A"}] * 8})
    assert found(stopped.judged("node")) == {("nvlink.fabric", "fail", ("gpu1",))}
    evidence = cluster("PCIe server").judged("node").evidence  # an A100 has no fabric state either
    error = "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized"
    hosts = (evidence.hosts[0], replace(evidence.hosts[1], torch_error=error))
    assert found(runs.judged(replace(evidence, hosts=hosts))) == {("nvlink.fabric", "fail", ("gpu1",))}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 01", "Xid 149 (NVLink error)"),
        ("145, RLW_REMAP Nonfatal XC0", None),
    ],
)
def test_only_a_fatal_nvlink_xid_counts_from_before_the_run(cluster, line, expected):
    report = cluster(
        NVL72, lambda tree: tree.write("dev/kmsg", f"4,1,9,-;NVRM: Xid (PCI:0008:01:00): {line}")
    ).judged("node")
    assert [one.message for one in problems(report)] == [
        f"the driver logged {expected} before the run"
    ] * bool(expected)


def test_a_ring_within_the_hosts_that_misses_nvlink_does_not_lower_the_bar(cluster):
    over_pcie = replace(GALLERY["DGX H100"], ring_gb_s=25, busbw_gb_s=24)
    report = cluster("DGX H100", platform=over_pcie).judged(*CHECK)
    assert ids(report.findings, "fail") == {"gpu.slow-interconnect", "bandwidth.line-rate"}


@pytest.mark.parametrize("known_by", ["board", "product data", "shape"])
@pytest.mark.parametrize("rails", [0, 1])
def test_the_nvswitches_management_ports_are_never_rails(tmp_path, known_by, rails):
    tree = roce_node(tmp_path, rails=0)
    nvswitch_bridge(tree, "MT_0000001121" if known_by == "board" else "NEW")
    if known_by == "product data":  # a virtual machine may be given only some of the functions
        shutil.rmtree(tree.root / "sys/class/infiniband/mlx5_3")
        (tree.root / "sys/class/infiniband/mlx5_1/device/vpd").write_bytes(b"\x90\x00VA\x0bSMDL=SW_MNG")
    if rails:
        tree.roce("mlx5_9", "net1", "10.1.0.5/24", rate=100)
    outcome = Outcome(tree)
    assert (outcome.selected, outcome.problems, infiniband_guids(tree.root)) == (["mlx5_9"] * rails, {}, [])
    assert outcome.env["NCCL_IB_HCA"].startswith("=mlx5_9" if rails else "^=mlx5_0,mlx5_1,mlx5_2")


def test_an_ordinary_card_of_that_rate_is_a_rail(tmp_path):
    tree = Tree(tmp_path)
    card = tree.function()
    for number, pci in enumerate((card, tree.function(beside=card))):
        tree.infiniband(f"mlx5_{number}", pci=pci, rate=100)
    assert Outcome(tree).selected == ["mlx5_0", "mlx5_1"]


def test_a_nonfatal_nvlink_xid_counts_only_if_the_driver_then_asks_for_a_reset(tmp_path):
    nonfatal = "NVRM: Xid (PCI:0008:01:00): 149, NETIR_BER_EVENT Nonfatal XC0 i0 Link 00 (0x00000013)\n"
    reset = "NVRM: Xid (PCI:0008:01:00): 154, GPU recovery action changed from 0x0 (None) to 0x1\n"
    assert explained(tmp_path, nonfatal).verdict == "pass"
    assert ids(explained(tmp_path, nonfatal + reset).findings) == {"kernel.xid"}
    for during, expected in ((["149 nonfatal"], set()), (["149 nonfatal", "154"], {"gpu.xid"})):
        after = Health(xids=tuple(f"0008:01:00 {xid}" for xid in during))
        assert ids(list(judge_gpu_health("gpu0", Health(xids=()), after, "NVIDIA"))) == expected
