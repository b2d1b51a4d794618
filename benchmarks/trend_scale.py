"""Memory and time for the trend of a year of daily runs on 1,024 nodes with 8 adapters each.

    python benchmarks/trend_scale.py [RUNS [NODES]]

The runs are made up, with 1% of noise and one reading in a hundred at 60%. Ten adapters slow down and ten
gather errors. One fresh process reads and judges them, and draws all three formats.
Times are CPU seconds; memory is that process's peak.
"""

import contextlib
import io
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fabricheck.trends.folder import read_history, run_files
from fabricheck.trends.rules.judge import judge_trend
from fabricheck.trends.view import print_trend, trend_json, trend_page

PLANTED = 10


def timed(name, work):
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        result = work()
    peak_mb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    print(f"{name:<10}{time.process_time() - start:7.1f} s{peak_mb:7.0f} MB", flush=True)
    return result


def measure(folder):
    history = timed("read", lambda: read_history(run_files(folder)))
    trend = timed("judge", lambda: judge_trend(history))
    timed("terminal", lambda: print_trend(trend, verbose=False))
    timed("html", lambda: trend_page(trend))
    timed("json", lambda: trend_json(trend))
    planted = json.loads((folder / "planted.json").read_text())
    named = {one.part.name: one.since for one in trend.worsening}
    off = [abs(named[name] - day) for name, day in planted.items() if name in named]
    print(
        f"named {len(off)} of {len(planted)}, at most {max(off)} runs off, and {len(named) - len(off)} others"
    )


def main(days=365, nodes=1024):
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from tests.trends.history import quick_run, store

    run, generator = quick_run(nodes), random.Random(0)
    names = [f"{one['host']}/{one['device']}" for one in run["evidence"]["locate"]["adapters"]]
    planted = generator.sample(names[: 128 * 8], 2 * PLANTED)  # where `store` can set errors
    onsets = {name: generator.randrange(days // 3, days - 5) for name in planted}
    slowing, failing = dict(list(onsets.items())[:PLANTED]), dict(list(onsets.items())[PLANTED:])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for day in range(days):

            def speed(adapter, day=day):
                share = 0.85 if day >= slowing.get(adapter, days) else 1
                return round(generator.gauss(48, 0.48) * share * (0.6 if generator.random() < 0.01 else 1), 2)

            errors = {adapter: 30 * max(day - onset + 1, 0) for adapter, onset in failing.items()}
            size = (store(folder, run, day, speed, errors) / "report.json").stat().st_size
        (folder / "planted.json").write_text(json.dumps(onsets))
        print(f"{days} runs of {nodes:,} nodes, {size / 1e6:.1f} MB each", flush=True)
        subprocess.run([sys.executable, __file__, folder], check=True, timeout=7200)


if __name__ == "__main__":
    if sys.argv[1:] and not sys.argv[1].isdecimal():
        measure(Path(sys.argv[1]))
    else:
        main(*map(int, sys.argv[1:]))
