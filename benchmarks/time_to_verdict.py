"""How long a verdict takes on this machine, against release 0.1 and against a bare PyTorch script.

    git worktree add /tmp/release a31c01c
    pip install lightkube ruamel.yaml         # which only that release needs
    python benchmarks/time_to_verdict.py /tmp/release

Without a GPU only the default check is timed.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from fabricheck.agent.survey import has_gpu_devices

HERE = Path(__file__).parent.parent
REPEATS = 3
QUICK_REPEATS = 7  # both sides vary by a fifth from run to run
ROUNDS = 4
BARE_RANK = """
import os, sys, torch, torch.distributed as dist
rank = int(sys.argv[1])
os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo")
dist.init_process_group("nccl", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
one = torch.ones(1, device="cuda")
dist.all_reduce(one)
os._exit(0 if one.item() == 2 else 1)
"""


def fabricheck(checkout, *arguments):
    """Its time, and its report."""
    path = os.pathsep.join([str(checkout / "src"), os.environ.get("PYTHONPATH", "")])
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fabricheck", *arguments, "--format=json", "--out", folder]
        started = time.perf_counter()
        done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
        seconds = time.perf_counter() - started
    if done.returncode not in (0, 3):
        sys.exit(f"{' '.join(arguments)} exited {done.returncode}:\n{done.stderr}{done.stdout[:3000]}")
    return seconds, json.loads(done.stdout)


def bare_all_reduce():
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        ranks = [
            subprocess.Popen([sys.executable, "-c", BARE_RANK, str(rank), f"{folder}/store"])
            for rank in (0, 1)
        ]
        statuses = [rank.wait(300) for rank in ranks]
        assert statuses == [0, 0]
        return time.perf_counter() - started


def quick_check():
    seconds, report = fabricheck(HERE, "check", "--quick", "--nodes=4")
    assert len(report["safe_hosts"]) == 4 and report["evidence"]["locate"]["probe"] == "nccl"
    return seconds


def locate(checkout):
    """A search that ends before its limit is charged its mean time a round for the rest."""
    seconds, report = fabricheck(checkout, "locate", "--nodes=4", f"--max-rounds={ROUNDS}")
    print(f"  {checkout.name}: {report['rounds']} rounds in {seconds:.1f} s")
    return seconds * ROUNDS / report["rounds"]


def default_check(checkout, tests):
    seconds, report = fabricheck(checkout, "check")
    tests.add((tuple(report["tested"]), len(report["measurements"])))
    return seconds


def compare(what, ours, theirs, target, repeats=REPEATS):
    pairs = [(ours(), theirs()) for _ in range(repeats)]
    own, other = (median(side) for side in zip(*pairs, strict=True))
    print(f"{what}: {own:.1f} s against {other:.1f} s, ratio {own / other:.2f} (target {target})", flush=True)
    print("  each pair:", ", ".join(f"{one:.1f} and {peer:.1f}" for one, peer in pairs), flush=True)


def main(release):
    for checkout in (HERE, release):  # as pip does when it installs; PyTorch has had the same
        compileall.compile_dir(checkout / "src", quiet=1)
    if has_gpu_devices():
        what = "quick check of 4 hosts, against a bare all-reduce"
        compare(what, quick_check, bare_all_reduce, "under 1", QUICK_REPEATS)
        compare(
            f"{ROUNDS} rounds of locate, against 0.1", lambda: locate(HERE), lambda: locate(release), 0.25, 1
        )
    tests = set()
    compare(
        "default check, against 0.1",
        lambda: default_check(HERE, tests),
        lambda: default_check(release, tests),
        0.6,
    )
    print("suites and numbers of measurements:", tests)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
