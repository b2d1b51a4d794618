"""The sweep on one gloo rank in this process."""

import itertools
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from fabricheck.agent.collectives import task, timing
from fabricheck.agent.context import TaskContext
from fabricheck.agent.group import Group
from fabricheck.model.codec import encode
from fabricheck.model.steps import Task
from fabricheck.model.sweeps import Pace, Sweep


@pytest.mark.parametrize(
    ("stop_when_slow", "sizes"), [(True, [2**10, 2**20]), (False, [2**10, 2**20, 2**22])]
)
def test_a_default_sweep_ends_early_on_a_slow_link(monkeypatch, group_of_one, stop_when_slow, sizes):
    seconds = itertools.count()
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=seconds.__next__))
    monkeypatch.setattr(task, "process_group", lambda _: group_of_one)
    sweep, messages = Sweep({"broadcast": (2**10, 2**20, 2**22)}, Pace(), stop_when_slow), []
    task.run(TaskContext(Task("host"), "collectives", encode(sweep), "127.0.0.1", messages.append))
    readings = [message["value"] for message in messages if message.get("name") == "reading"]
    assert [(each["bytes"], each["last"]) for each in readings] == [
        (size, size == sizes[-1]) for size in sizes
    ]
    assert {(each["time_us"], each["iterations"], each["wrong"]) for each in readings} == {(1e6, 3, None)}


@pytest.fixture
def group_of_one(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = dist.HashStore()
    dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield nullcontext(Group(0, 1, torch.device("cpu"), store))
    dist.destroy_process_group()
