"""A guest with a real kernel's RDMA stack: `rxe0` on `net1` and `rxe1` on `net2`."""

import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_suffix(".sh")


class Guest:
    def __init__(self, directory):
        self.directory = directory
        self.share = directory / "share"  # /share in the guest

    def run(self, script, check=True):
        """Shell text under `bash -e`, as a CompletedProcess."""
        done = subprocess.run([SCRIPT, "run", self.directory, script], capture_output=True, text=True)
        assert not (check and done.returncode), f"exit {done.returncode}: {done.stdout}{done.stderr}"
        return done


@pytest.fixture(scope="module")  # an emulated guest takes a quarter of a core even when idle
def softroce(tmp_path_factory):
    directory = tmp_path_factory.mktemp("softroce")
    try:
        subprocess.run([SCRIPT, "up", directory], check=True, timeout=600)
        yield Guest(directory)
    finally:
        subprocess.run([SCRIPT, "down", directory], check=True, timeout=60)
