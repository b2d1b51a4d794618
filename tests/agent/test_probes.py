import socket
import threading
from types import SimpleNamespace

import pytest

from fabricheck.agent.context import TaskError
from fabricheck.agent.pinning import near_processors
from fabricheck.agent.probes.measuring import measure
from fabricheck.agent.probes.tcp import TcpLine
from fabricheck.model.probes import ProbeRequest
from fabricheck.model.steps import Task
from fabricheck.schedulers.barrier import Barrier


class Spoiling(TcpLine):
    def fill(self, block):
        super().fill(block[:-1] + bytes([block[-1] ^ 1]))


def probe(sending_line):
    """What each end emitted or raised, when rank 0 sends."""
    results = [{}, {}]

    def end(rank, connection):
        context = SimpleNamespace(
            task=Task("host", rank, 2),
            step="round1",
            checkpoint=lambda _: None,
            start_together=lambda _: None,
            emit=results[rank].__setitem__,
        )
        with connection:
            try:
                measure(
                    context,
                    ProbeRequest((0,), measuring_s=0.01),
                    (sending_line, TcpLine)[rank](connection, rank),
                )
            except (TaskError, ConnectionError) as error:
                results[rank]["error"] = str(error)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        other = threading.Thread(target=end, args=(1, socket.create_connection(listener.getsockname())))
        other.start()
        end(0, listener.accept()[0])
        other.join()
    return results


def test_the_sender_reports_the_speed_and_both_the_latency():
    sender, receiver = probe(TcpLine)
    assert (sender.keys() - {"starved"}, receiver.keys() - {"starved"}) == ({"latency", "speed"}, {"latency"})
    assert sender["speed"] > 0


def test_wrong_data_gives_no_speed():
    sender, receiver = probe(Spoiling)
    assert "speed" not in sender and "not what was sent" in receiver["error"]


@pytest.mark.parametrize(("stall_s", "gives_up"), [(600, 60), (20, 40)])
def test_a_barrier_opens_when_all_have_come_or_a_laggard_had_its_time_but_before_the_others_stall(
    stall_s, gives_up
):
    def passing(now, running):
        barrier = Barrier(since=0, first_came=30, stall_s=stall_s)
        barrier.waiting = {1, 2}
        return barrier.let_through(now, running)

    assert passing(30, running=2) == passing(gives_up + 0.1, running=4) == {1, 2}
    assert not passing(gives_up - 0.1, running=4)


@pytest.mark.parametrize(
    ("mask", "allowed", "expected"),
    [(0xFF, range(16), range(8)), (0xFF, range(6, 32), range(6, 32)), (0, range(8), range(8))],
    ids=["its own side", "too few on its side", "no side"],
)
def test_a_rank_is_pinned_only_where_it_has_room(mask, allowed, expected):
    assert near_processors(mask, set(allowed)) == set(expected)


@pytest.mark.gpu
def test_the_libraries_show_what_pytorch_shows():
    import torch

    from fabricheck.agent.native.cuda import Driver
    from fabricheck.agent.native.nccl import Nccl

    assert Nccl().version() == ".".join(map(str, torch.cuda.nccl.version()[:3]))
    gpu, seen = Driver().gpus()[0], torch.cuda.get_device_properties(0)
    assert (gpu.name, gpu.uuid) == (seen.name, str(seen.uuid))
    with pytest.raises(TaskError, match="cuDeviceGet failed: invalid device ordinal"):
        Driver().device(999)
