"""The whole way from sysfs and a fabric dump to a named adapter, with a stand-in for `ib_write_bw`."""

import json
import os
import sys

from fabricheck.fabric.sources import topology_from_text
from tests.fabric.fabrics import fat_tree
from tests.node.trees import Tree

IB_WRITE_BW = """
import socket, sys
device, port = (sys.argv[sys.argv.index(flag) + 1] for flag in ("-d", "-p"))
if sys.argv[-1] == "127.0.0.1":
    other = socket.create_connection(("127.0.0.1", int(port))).recv(99).decode()
    print(" 65536 1000 0.00", 60.0 if "worn" in (device, other) else 195.0, "0.1")
else:
    socket.create_server(("127.0.0.1", int(port))).accept()[0].sendall(device.encode())
"""


def test_an_adapter_is_joined_to_its_switch_port_by_guid_and_named(fabricheck, tmp_path):
    (tmp_path / "ib_write_bw").write_text(f"#!{sys.executable} -S{IB_WRITE_BW}")
    (tmp_path / "ib_write_bw").chmod(0o755)
    (tmp_path / "fabric.txt").write_text(dump := fat_tree(4, 2).text().replace("gpu000", "local"))
    for host, cards in topology_from_text(dump).fabric.hosts.items():
        tree = Tree(tmp_path / host, host)
        tree.interface("eth0", "192.168.0.5/24", default=True)
        for card in cards:
            name = "worn" if card.name == "local3/mlx5_1" else card.device
            tree.infiniband(name, guid=card.guid, rate=200)
    result = fabricheck(
        *("locate", "--quick", "--nodes", "4", "--cpu", "--probe", "perftest", "--format", "json"),
        *(
            "--topology",
            tmp_path / "fabric.txt",
            "--node-root",
            tmp_path / "{host}",
            "--out",
            tmp_path / "run",
        ),
        *("--env", f"PATH={tmp_path}:{os.environ['PATH']}"),
    )
    culprits = json.loads(result.stdout)["culprits"]
    assert [(part["name"], part["plugged_into"]) for part in culprits] == [("local3/worn", "leaf-su00-r1:3")]
    assert result.exit_code == 1
