"""How long each `--help` takes, as a multiple of a bare Python's start-up. The target is 10."""

import subprocess
import sys
import time
from pathlib import Path

from fabricheck.cli.main import COMMANDS

RUNS = 15


def seconds(command):
    began = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def main():
    script, bare = Path(sys.executable).with_name("fabricheck"), [sys.executable, "-c", "pass"]
    for words in ([], *([name] for name in COMMANDS)):
        pairs = [(seconds([script, *words, "--help"]), seconds(bare)) for _ in range(RUNS)]
        ours, python = map(min, zip(*pairs, strict=True))
        print(f"{' '.join(['fabricheck', *words]):20} {ours * 1e3:5.0f} ms {ours / python:5.1f} x")


if __name__ == "__main__":
    main()
