"""The locator on a real Slurm cluster of four nodes, with one link throttled and with none. Needs root.

python -m benchmarks.locate_slurm [RUNS]
"""

from __future__ import annotations

import json
import sys
import time
from contextlib import nullcontext

from tests.beds.slurm import slurm_bed


def run(slurm, throttled):
    start = time.monotonic()
    with slurm.slow(throttled, "100mbit") if throttled else nullcontext():
        done = slurm.fabricheck("locate", "--on", "slurm", "--cpu", "--nodes", "4", "--format", "json")
    result = json.loads(done.stdout)
    named = [part["name"] for part in result["culprits"] + result["suspects"]]
    right = (named, done.returncode) == (([throttled], 1) if throttled else ([], 0))
    speeds = sorted(round(one["gb_s"] or 0, 3) for one in result["evidence"]["locate"]["readings"])
    print(
        f"throttled {throttled or 'none'}: named {named}, exit {done.returncode}, {result['rounds']} rounds, "
        f"{time.monotonic() - start:.0f} s, GB/s {speeds}",
        flush=True,
    )
    return right


def main():
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 10
    with slurm_bed() as slurm:
        results = [(run(slurm, f"gpu{number % 4 + 1}"), run(slurm, None)) for number in range(runs)]
    throttled, healthy = map(sum, zip(*results, strict=True))
    print(f"right in {throttled} of {runs} throttled runs and {healthy} of {runs} healthy ones")
    sys.exit(throttled + healthy < 2 * runs)


if __name__ == "__main__":
    main()
