import gc
import os
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner

from fabricheck.cli.main import cli

# Each module of tests/beds provides the fixtures of one real component.
pytest_plugins = [f"tests.beds.{path.stem}" for path in sorted(Path(__file__).parent.glob("beds/[a-z]*.py"))]
pytest_plugins += ["tests.every_finding"]


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_reaches_children():
    """A shell's background job ignores SIGINT, and so would every program that the tests start."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def fabricheck():
    """Run the command line in this process: `fabricheck("lint", path).exit_code`, `.stdout`, `.stderr`."""

    def run(*arguments, stdin=None, env=None):
        return CliRunner().invoke(
            cli, list(map(str, arguments)), input=stdin, env=env, catch_exceptions=False
        )

    return run


@pytest.fixture(scope="session")
def corpus():
    """Public output of other people's clusters, which is not part of this repository."""
    folder = os.environ.get("FABRICHECK_CORPUS")
    if not folder:
        pytest.skip("FABRICHECK_CORPUS is not set")
    return Path(folder).resolve()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported and collected stays to the end, so the collector need never look through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Cluster tests mostly wait, so three workers share them: for Kubernetes, for Slurm, and for the rest."""
    for item in items:
        if item.get_closest_marker("cluster"):
            on_slurm = "slurm" in item.fixturenames or "slurm" in item.nodeid
            bed = "kubernetes" if "kubernetes_bed" in item.fixturenames else "slurm" if on_slurm else "others"
            item.add_marker(pytest.mark.xdist_group(bed))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA GPU")
