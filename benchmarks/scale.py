"""What a check of thousands of nodes costs its controller.

    git worktree add /tmp/release a31c01c
    python -m benchmarks.scale /tmp/release [sizes] [release] [slow-link] [supervisors]

The controller, the leader and every member's supervisor are the real ones, on loopback. Only their tasks are
made up (`scale_nodes.py`). One host in 256 has a slow adapter, and a run counts only if it names just those.
The four parts need about 11, 5, 1 and 2 minutes of processor time. The leader needs 4,200 open files.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from fabricheck import CheckOptions, load_run
from fabricheck.model.codec import encode
from fabricheck.model.preflight import PreflightRequest
from fabricheck.model.steps import Task
from fabricheck.run.check import PlannedRun
from fabricheck.schedulers.local import LocalRunner
from tests.node.trees import Tree
from tests.platforms.cluster import Cluster
from tests.platforms.gallery import GALLERY

HERE = Path(__file__).parent.parent
SIZES = (256, 1024, 4096)
SLOW_LINK_NODES, SLOW_LINK_BYTES_PER_S = 256, 2e6
COUNTERS = (
    *("symbol_error", "link_downed", "link_error_recovery", "port_rcv_errors", "port_xmit_discards"),
    *("port_xmit_packets", "port_rcv_packets", "port_xmit_wait", "local_ack_timeout_err", "packet_seq_err"),
)


def describe_a_node(folder):
    """What the real node task finds in a copy of a DGX H100's /sys."""
    platform, tree = GALLERY["DGX H100"], Tree(folder / "tree")
    platform.build(tree)
    request = PreflightRequest(readiness=True, health=True, gpus=tuple(f"GPU-{gpu}" for gpu in range(8)))
    task = Task("node", params=encode(request))
    [(_, found)], _ = Cluster(platform, {"node": tree})._node(SimpleNamespace(), task, {})
    found["health"]["counters"] = {f"{rail}:1": dict.fromkeys(COUNTERS, 0) for rail in platform.rails}
    (folder / "node.json").write_text(json.dumps(found))
    return folder / "node.json"


def check(node_file, nodes, *, checkout=HERE, bytes_per_s=0):
    with tempfile.TemporaryDirectory() as out:
        program = [sys.executable, HERE / "benchmarks/scale_controller.py", node_file, out]
        environment = {**os.environ, "PYTHONPATH": str(checkout / "src")}
        started = time.monotonic()
        costs = json.loads(subprocess.check_output([*program, str(nodes), str(bytes_per_s)], env=environment))
        assert "training" in costs["finished"] and costs["unsafe"] == costs["planted"], costs
        assert all(problem.startswith("locate.") for problem in costs["problems"]), costs
        if checkout == HERE:
            assert len(load_run(out).evidence.layout) == 8 * (nodes - len(costs["planted"]))
    print(
        f"{'now' if checkout == HERE else '0.1'}, {nodes:5} nodes, {costs['rounds']:2} rounds of probes: "
        f"{costs['processor_s']:6.1f} s, {costs['memory_bytes'] / 1e6:5.0f} MB of memory, "
        f"{costs['relayed_bytes'] / 1e6:5.0f} MB sent, {costs['report_bytes'] / nodes / 1e3:5.1f} kB each; "
        f"it took {time.monotonic() - started:.0f} s",
        flush=True,
    )
    return costs


def real_supervisors(hosts, folder):
    names = [f"node{number}" for number in range(hosts)]
    options = CheckOptions(quick=True, out=folder / "run")
    options = replace(options, target=replace(options.target, nodes=hosts, cpu=True))
    started = time.monotonic()
    report = PlannedRun(options, runner=lambda request: LocalRunner(request, names)).execute()
    seconds = time.monotonic() - started
    print(f"{hosts} real supervisors: {report.verdict}, {len(report.safe_hosts)} safe, in {seconds:.0f} s")
    assert len(report.safe_hosts) == hosts, {one.id for one in report.findings if one.level != "pass"}


def growth(costs):
    """The smallest run is stored plain, which costs more a node, so the step from the next one tells more."""
    for what in ("processor_s", "memory_bytes", "relayed_bytes"):
        over = (
            f"{costs[4096][what] / costs[nodes][what]:.1f} times that of {nodes}" for nodes in (256, 1024)
        )
        print(f"{what} of 4096 nodes: {' and '.join(over)} (linear: 16 and 4)")


def main(release, parts):
    for checkout in (HERE, release):  # as pip does
        compileall.compile_dir(checkout / "src", quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        node_file, costs = describe_a_node(Path(folder)), {}
        if "sizes" in parts:
            costs = {nodes: check(node_file, nodes) for nodes in SIZES}
            growth(costs)
        if "release" in parts:
            ours, theirs = costs.get(1024) or check(node_file, 1024), check(node_file, 1024, checkout=release)
            print(
                f"processor time over 0.1's: {ours['processor_s'] / theirs['processor_s']:.2f} (target 0.25)"
            )
        if "slow-link" in parts:
            print("behind 2 MB/s, with no host lost:")
            check(node_file, SLOW_LINK_NODES, bytes_per_s=SLOW_LINK_BYTES_PER_S)
        if "supervisors" in parts:
            real_supervisors(128, Path(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["sizes", "release", "slow-link", "supervisors"])
