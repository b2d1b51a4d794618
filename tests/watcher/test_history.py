"""The history on disk, and the commands that read it."""

import json
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from fabricheck.model.errors import CannotTell
from fabricheck.watcher import store
from fabricheck.watcher.model import HOUR, Event
from fabricheck.watcher.store import Store, read_memory
from tests.watcher.nodes import Node

FLAPPING, TROUBLE = {"watch.link-flapping": "fail"}, {"watch.history": "warn"}
# With so small a cache, the change reaches the file before it is committed.
KILLED_IN_MID_WRITE = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")
database.execute("UPDATE memory SET json = ?", ["x" * 500_000])
os.kill(os.getpid(), 9)
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_kill_in_mid_write_loses_nothing_and_a_reader_changes_nothing(node):
    node.add("mlx5_0", link_downed=3)
    node.look()
    killed = subprocess.run([sys.executable, "-IS", "-c", KILLED_IN_MID_WRITE, node.state / "watch.sqlite"])
    before = contents(node.state)
    assert (killed.returncode, b"xxxx" in before["watch.sqlite"]) == (-signal.SIGKILL, True)
    assert read_memory(str(node.state)) == node.status.memory
    assert contents(node.state) == before
    assert node.look() == FLAPPING


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"text" * 99,
        lambda data: data[:5000],
        lambda data: data.replace(b'"rails":[', b'"rails":{'),
    ],
)
def test_a_damaged_history_is_set_aside(node, damage):
    path = node.state / "watch.sqlite"
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert node.look() == TROUBLE
    assert (node.state / "watch.sqlite.damaged").read_bytes() == damaged
    assert node.look() == {}


def test_the_history_of_a_later_release_is_left_alone(node):
    with closing(sqlite3.connect(node.state / "watch.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    before = (node.state / "watch.sqlite").read_bytes()
    assert node.look() == {"watch.history": "unknown"}
    assert (node.state / "watch.sqlite").read_bytes() == before


def test_a_history_that_is_locked_against_readers_is_no_pass(node, monkeypatch):
    monkeypatch.setattr(store, "_LOCK_WAIT_S", 0)
    node.add("mlx5_0", link_downed=3)
    node.look()
    with closing(sqlite3.connect(node.state / "watch.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert node.look() == {"watch.history": "unknown"}
    assert node.look() == FLAPPING


def test_a_history_that_is_out_of_reach_is_no_pass(node):
    path = node.state / "watch.sqlite"
    path.unlink()
    path.symlink_to(path)  # root passes any permission, but not a loop
    assert node.look() == {"watch.history": "unknown"}


def test_what_cannot_be_saved_still_counts_and_is_saved_later(node, monkeypatch):
    monkeypatch.setattr(store, "_LOCK_WAIT_S", 0)
    daemon = node.watcher()
    with closing(sqlite3.connect(node.state / "watch.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        for state in ("DOWN", "ACTIVE") * 3:
            node.link("mlx5_0", state)
            findings = daemon.sample().findings
        assert {one.id: one.level for one in findings if one.fix} == FLAPPING | TROUBLE
        with pytest.raises(CannotTell, match="nothing was cleared"):
            node.watcher().clear()
    daemon.sample()
    assert node.look() == FLAPPING


def test_only_the_latest_events_are_kept(tmp_path):
    history = Store(str(tmp_path))
    for start in (0, 3000):
        history.update(lambda memory, start=start: (memory, [Event(start + n, "", "") for n in range(3000)]))
    events = history.events(10_000)
    assert (len(events), events[-1].time) == (5000, 5999)


@pytest.mark.parametrize("command", [("check", "--quick"), ("locate", "--quick", "--probe", "tcp")])
def test_a_link_that_flapped_last_night_is_named_today(fabricheck, tmp_path, command):
    nodes = [Node(tmp_path / f"local{number}") for number in (1, 2, 3)]
    for node, drops in zip(nodes[:2], (3, 1), strict=True):
        node.now = time.time() - 9 * HOUR
        if command[0] == "check":
            node.state = node.root / "var/lib/fabricheck"
        node.look()
        node.add("mlx5_1", link_downed=drops)
        node.look()
    before = contents(nodes[0].state)
    where = ["--state", tmp_path / "{host}/state"] if command[0] == "locate" else []
    result = fabricheck(
        *(*command, "--cpu", "--nodes", 3, "--node-root", tmp_path / "{host}/root", *where),
        *("--out", tmp_path / "run", "--format", "json"),
    )
    document = json.loads(result.stdout)
    found = [(one["level"], one["subject"]) for one in document["findings"] if one["id"].startswith("watch.")]
    assert found == [("fail", "local1/mlx5_1"), ("warn", "local2/mlx5_1")] + [("skip", "local3")] * bool(
        where
    )
    assert "dropped its link 3 times, last 9 h ago" in document["host_verdicts"]["local1"]["reason"]
    assert "local1" not in document["safe_hosts"]
    assert contents(nodes[0].state) == before
    assert fabricheck("report", tmp_path / "run").stdout.count("watch.link-flapping") >= 1
