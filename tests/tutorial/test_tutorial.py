"""Every command of docs/tutorial.md, in its order, on one cluster with the faults that the page tells of."""

import re
import shutil
from pathlib import Path

import pytest

from tests.beds._tools import TOOLS
from tests.beds.leafspine import leafspine_bed
from tests.support import ROOT, wait_until
from tests.tutorial.site import Site
from tests.tutorial.transcript import agrees, exchanges
from tests.watcher.nodes import Node

PAGE = (ROOT / "docs/tutorial.md").read_text()
HOME_ON_THE_PAGE = "/home/ops"


class Reader:
    def __init__(self, site):
        self.site, self.left, self.untrue, self.job = site, list(exchanges(PAGE)), [], ""

    def types(self, *words):
        """The page's next commands, each of which holds one of these words."""
        for word in words:
            command, shown = self.left.pop(0)
            assert word in command
            typed = re.sub(r"(--job |scancel |slurm-)\d+", rf"\g<1>{self.job}", command)
            printed = self.site.shell(typed).replace(str(self.site.home), HOME_ON_THE_PAGE)
            if not agrees(shown, printed):
                self.untrue.append(f"$ {command}\n{printed}")
        return printed

    def saves(self, language, name):
        (self.site.home / name).write_text(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[0])


def bring_up(reader, bed):
    reader.saves("toml", "fabricheck.toml")
    with bed.refusing_ssh("h4"), bed.throttled("h6", "leaf3"):
        reader.types("--quick")
    bed.await_lldp()
    with bed.moved("h3", 1, "leaf4", "swp9"):
        wait_until(lambda: "swp9" in bed.on("h3", "lldpcli", "show", "neighbors"), "LLDP on the moved cable")
        reader.types("topology")
    bed.await_lldp()
    for switch in (*bed.leaves, *bed.spines):
        (reader.site.home / f"{switch}.txt").write_text(bed.on(switch, "lldpcli", "show", "neighbors"))
    reader.types("fabric.json")


def gate_and_hang(reader, bed):
    site = reader.site
    reader.saves("bash", "train.sh")
    shutil.copy(Path(__file__).with_name("train.py"), site.home)
    with bed.throttled("h2", "leaf1"):
        reader.job = reader.types("sbatch").split()[-1]
        log = site.home / f"slurm-{reader.job}.out"
        wait_until(lambda: log.exists() and "training on" in log.read_text(), "the job to train")
    reader.types("cat")
    (site.home / "hang").touch()
    site.variables["PATH"] += f":{TOOLS}/py-spy/bin"
    reader.types("explain", "scancel")


def watch(reader, bed, node):
    reader.site.variables |= {"FABRICHECK_ROOT": node.root, "FABRICHECK_STATE": node.state}
    reader.types("watch")
    node.add("mlx5_1", link_downed=3)
    reader.types("watch")
    del reader.site.variables["FABRICHECK_ROOT"], reader.site.variables["FABRICHECK_STATE"]
    with bed.throttled("h7", "leaf3"):
        reader.types("patrol")
    reader.types("--put-back")


@pytest.mark.cluster
@pytest.mark.timeout(900)
def test_the_tutorial_shows_what_its_commands_print(tmp_path):
    with leafspine_bed(SHARED_TMP="yes") as bed:
        site = Site(bed)
        reader = Reader(site)
        bring_up(reader, bed)
        site.install_slurm()
        reader.types("acceptance")
        site.await_idle()
        with bed.lossy("leaf2", "spine3", 3):
            reader.types("locate")
        reader.types("--from-run")
        site.await_idle()
        gate_and_hang(reader, bed)
        site.await_idle()
        watch(reader, bed, Node(tmp_path))
    if reader.untrue:
        pytest.fail("The page shows something else than:\n" + "\n".join(reader.untrue), pytrace=False)
    assert not reader.left


def test_the_readme_shows_an_output_of_the_tutorial():
    command, shown = next(exchanges((ROOT / "README.md").read_text()))
    assert agrees(shown, dict(exchanges(PAGE))[command])


@pytest.mark.parametrize(
    ("printed", "is_true"),
    [
        ("Run 0badc0de\nh6 ran at 0.4 GB/s, under 1%\nSafe (7 of 8): h[1-5,7-8]", True),
        ("Run 0badc0de\nh5 ran at 0.4 GB/s, 3%\nSafe (7 of 8): h[1-5,7-8]", False),
        ("Run 0badc0de\nh6 ran at 0.4 GB/s, 3%\nSafe (6 of 8): h[1-5,7-8]", False),
        ("Run 0badc0de\nh6 ran at 0.4 GB/s, 3%\nSafe (7 of 8): h[1-4,7-8]", False),
        ("Run 0badc0de\nh6 ran at 0.4 GB/s, 3%\nSafe (7 of 8): h[1-5,7-8]\nWARN", False),
    ],
)
def test_only_measurements_may_differ_from_the_page(printed, is_true):
    assert agrees("...\nh6 ran at 12.1 GB/s,\n  50%\nSafe (7 of 8): h[1-5,7-8]\n", printed) is is_true
