"""How long the controller waits for supervisors to join."""

import queue
from types import SimpleNamespace

from fabricheck.agent.wire import pack
from fabricheck.model.plan import Plan
from fabricheck.schedulers import supervisors
from tests.support import host_names


def test_no_host_is_given_up_while_others_keep_joining(tmp_path, monkeypatch):
    """Half join at once and the rest one every 10 s, as when a shared file system serves the image."""
    hosts, now, lines = host_names(12), [0.0], queue.SimpleQueue()
    take = supervisors.Supervisors._take

    def take_in_its_time(self, message):
        now[0] += 1 if message.get("host") in hosts[:6] else 10
        take(self, message)

    monkeypatch.setattr(supervisors.Supervisors, "_take", take_in_its_time)
    monkeypatch.setattr(supervisors, "time", SimpleNamespace(monotonic=lambda: now[0]))
    for host in hosts:
        lines.put(pack({"type": "hello", "host": host}))
    channel = SimpleNamespace(read=lines.get)
    runner = SimpleNamespace(
        hosts=lambda: hosts, start=lambda _: channel, leader=str, follow=tuple, still_starting=tuple
    )
    joining = supervisors.Supervisors(runner, Plan("test", "ssh", 12, 600, hosts), tmp_path, 60, print)
    joining.start()
    lines.put(b"")
    assert (joining.roster.heard, joining.roster.lost) == (set(hosts), {})
