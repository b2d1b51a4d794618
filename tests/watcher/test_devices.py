"""GPUs and transceivers, through stand-ins for the vendors' programs."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fabricheck.model.optics import Lanes
from fabricheck.node.mlxlink import parse_optics
from fabricheck.watcher import tools
from fabricheck.watcher.model import DAY, HOUR
from tests.support import wait_until
from tests.watcher.nodes import Node, mlxlink_json, nvidia_smi

# It waits only until the vendor's program has written its process id.
IMPATIENT = """
import os, sys, time
from fabricheck.watcher import command, tools

def wait(self):
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.01)

tools.Tools.wait = wait
command.main(sys.argv[1:])
"""


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path, gpus=True)


def test_only_new_ecc_errors_fail(node, program):
    for ecc, expected in ((3, {}), (3, {}), (4, {"gpu.ecc": "fail"}), (0, {}), (1, {"gpu.ecc": "fail"})):
        program("nvidia-smi", nvidia_smi(ecc))
        assert node.look(tools=True) == expected
    assert node.look(tools=False) == {"gpu.ecc": "fail"}
    program("nvidia-smi", "echo No devices were found; exit 6")
    assert node.look(tools=True) == {"gpu.ecc": "fail", "watch.gpu-tool": "warn"}
    node.boot(uptime_s=HOUR)
    program("nvidia-smi", nvidia_smi(throttling="0x40"))
    assert node.look(tools=True) == {"gpu.throttled": "warn"}


def test_only_a_new_xid_of_the_hardware_fails(node, program):
    program("nvidia-smi", nvidia_smi())
    for xid, expected in ((79, {}), (13, {}), (79, {"watch.gpu-xid": "fail"})):
        node.tree.write("dev/kmsg", f"4,1,1,-;NVRM: Xid (PCI:0000:04:00): {xid}, pid=1", "a")
        assert node.look(tools=True) == expected
    assert node.look(HOUR, tools=True) == {"watch.gpu-xid": "fail"}
    assert node.look(DAY, tools=True) == {}


def test_a_gpu_that_leaves_the_bus_fails_over_a_reboot(node):
    node.look()
    shutil.rmtree((node.root / "sys/bus/pci/devices/0000:04:00.0").resolve())
    assert node.look() == {"watch.gpu-gone": "fail"}
    node.boot()
    assert node.look() == {"watch.gpu-gone": "fail"}


def test_a_program_that_hangs_does_not_hold_up_the_verdict(node, program, monkeypatch):
    monkeypatch.setattr(tools, "_PATIENCE_S", 0.1)
    program("nvidia-smi", "exec sleep 3")
    node.tree.write("dev/kmsg", "")
    assert node.look(tools=True) == {"watch.gpu-tool": "warn"}
    node.tree.write("dev/kmsg", "4,1,1,-;NVRM: Xid (PCI:0000:04:00): 79, pid=1")
    for after_s in (1, 2 * DAY):
        assert node.look(after_s, tools=True) == {"watch.gpu-tool": "warn", "watch.gpu-xid": "fail"}


def test_a_program_that_hangs_does_not_outlive_a_single_look(node, program, tmp_path):
    program("nvidia-smi", f"cd {tmp_path}; echo $$ >new; mv new pid; exec sleep 100")
    subprocess.run([sys.executable, "-c", IMPATIENT, tmp_path / "pid", "--once", *node.arguments], check=True)
    process = Path("/proc", (tmp_path / "pid").read_text().strip())
    wait_until(lambda: not (process / "exe").exists(), "the program to end", 5)


def test_a_gpu_that_nvidia_smi_has_lost_fails_although_sysfs_still_lists_it(node, program):
    program("nvidia-smi", "echo Unable to determine the device handle for GPU1: Unknown Error; exit 255")
    assert node.look(tools=True) == {"watch.gpu-gone": "fail"}


def test_a_node_without_gpus_may_have_a_failing_nvidia_smi(tmp_path, program):
    program("nvidia-smi", "exit 9")
    assert Node(tmp_path).look(tools=True) == {}


def test_optics_are_held_to_their_own_limits_and_their_past(node, program):
    for readings, expected in (
        ({"errors": 10**6}, set()),
        ({"errors": 10**6 + 50}, set()),
        ({"errors": 10**7}, {"watch.bit-errors"}),
        ({"raw": "3E-5"}, {"watch.bit-errors"}),
        ({"rx": "1.2,-2.5,-40,1 [-8..6]"}, {"watch.optics"}),
        ({"rx": "-3,-3,-40,-3 [-8..6]", "serial": "MT2"}, set()),
        ({"rx": "-9,-3,-40,-3 [-8..6]", "serial": "MT3"}, {"watch.optics"}),
        ({"celsius": "81 [-5..75]"}, {"watch.optics"}),
        ({"rx": "N/A", "celsius": "N/A", "raw": "N/A"}, set()),
    ):
        program("mlxlink", f"echo '{mlxlink_json(**readings)}'")
        assert node.look(HOUR, tools=True) == dict.fromkeys(expected, "warn"), readings


def test_mlxlink_gives_lanes_as_text_or_as_a_list():
    listed = parse_optics("-W- old firmware\n" + mlxlink_json(rx={"values": ["1.5", "-2 [-8..6]"]}))
    assert listed == parse_optics(mlxlink_json(rx="1.5,-2 [-8..6]"))
    assert (listed.rx_dbm, listed.raw_ber, listed.effective_ber) == (Lanes((1.5, -2), -8, 6), 2e-9, 0)


def test_damaged_output_of_mlxlink_is_no_error():
    rng, text = random.Random(0), mlxlink_json()
    for _ in range(500):
        at = rng.randrange(len(text))
        optics = parse_optics(text[:at] + rng.choice(['"', "[", "{", "-", "9" * 400, ""]) + text[at + 1 :])
        assert optics is None or len(optics.rx_dbm.values) <= 4
