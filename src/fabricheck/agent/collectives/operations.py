"""The six collectives: how each is called, what goes in and what must come out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

import torch
import torch.distributed as dist

from fabricheck.agent.collectives.patterns import Pattern
from fabricheck.agent.collectives.timing import Call

_ROOT = 0


@dataclass(frozen=True)
class Setup:
    rank: int
    world: int
    source: torch.Tensor  # both buffers have the size of the message
    target: torch.Tensor
    span: int
    salt: int  # differs between measurements, so that stale data is wrong data
    subgroup: dist.ProcessGroup | None = None  # only sums take one

    def tag(self, number: int) -> int:
        """From 1 to `span`: never 0, so that a sum that misses a rank is wrong."""
        return (number + self.salt) % self.span + 1

    @property
    def tag_sum(self) -> int:
        return sum(map(self.tag, range(self.world)))

    @property
    def part(self) -> int:
        return len(self.source) // self.world


@dataclass(frozen=True)
class Operation:
    call: Call
    source: torch.Tensor
    sent: Pattern
    target: torch.Tensor  # the same tensor as `source` for a call that works in place
    expected: Pattern
    senders: Sequence[int] = ()  # of each block of the target; none for a sum


def _all_reduce(setup: Setup) -> Operation:
    sent, expected = Pattern([setup.tag(setup.rank)]), Pattern([setup.tag_sum], setup.world)
    all_reduce = partial(dist.all_reduce, group=setup.subgroup)
    if setup.world == 1:
        return Operation(_alone(setup, all_reduce), setup.source, sent, setup.target, expected)
    return Operation(partial(all_reduce, setup.target), setup.target, sent, setup.target, expected)


def _all_gather(setup: Setup) -> Operation:
    source, ranks = setup.source[: setup.part], range(setup.world)
    call = partial(_newest("all_gather_single", "all_gather_into_tensor"), setup.target, source)
    sent, expected = Pattern([setup.salt + setup.rank]), Pattern([setup.salt + rank for rank in ranks])
    return Operation(call, source, sent, setup.target, expected, ranks)


def _reduce_scatter(setup: Setup) -> Operation:
    target = setup.target[: setup.part]
    reduce_scatter = _newest("reduce_scatter_single", "reduce_scatter_tensor")
    call = partial(reduce_scatter, target, setup.source, group=setup.subgroup)
    sent = Pattern([setup.tag(setup.rank) + setup.tag(rank) for rank in range(setup.world)])
    expected = Pattern([setup.tag_sum + setup.world * setup.tag(setup.rank)], setup.world)
    return Operation(call, setup.source, sent, target, expected)


def _all_to_all(setup: Setup) -> Operation:
    def pair(sender: int, receiver: int) -> int:
        return (setup.salt + sender * setup.world + receiver) % (2**23 - 15)

    ranks = range(setup.world)
    sent = Pattern([pair(setup.rank, rank) for rank in ranks])
    expected = Pattern([pair(rank, setup.rank) for rank in ranks])
    call = partial(dist.all_to_all_single, setup.target, setup.source)
    return Operation(call, setup.source, sent, setup.target, expected, ranks)


def _broadcast(setup: Setup) -> Operation:
    pattern, broadcast = Pattern([setup.salt]), partial(dist.broadcast, src=_ROOT)
    call = _alone(setup, broadcast) if setup.world == 1 else partial(broadcast, setup.target)
    source = setup.target if setup.rank == _ROOT and setup.world > 1 else setup.source
    return Operation(call, source, pattern, setup.target, pattern, [_ROOT])


def _send_recv(setup: Setup) -> Operation:
    following, previous = (setup.rank + 1) % setup.world, (setup.rank - 1) % setup.world
    if setup.world == 1:  # the only way to send to oneself that every backend has
        call: Call = partial(dist.all_to_all_single, setup.target, setup.source, [setup.part], [setup.part])
    else:
        send = dist.P2POp(dist.isend, setup.source, following)
        call = partial(transfer, [send, dist.P2POp(dist.irecv, setup.target, previous)])
    sent, expected = Pattern([setup.salt + setup.rank]), Pattern([setup.salt + previous])
    return Operation(call, setup.source, sent, setup.target, expected, [previous])


def transfer(messages: list[dist.P2POp]) -> None:
    for work in dist.batch_isend_irecv(messages):
        work.wait()


def _alone(setup: Setup, in_place: Callable[[torch.Tensor], object]) -> Call:
    """On one rank a call in place has nothing to do. Add the copy that NCCL makes out of place."""
    return lambda: in_place(setup.target.copy_(setup.source))


def _newest(name: str, older: str) -> Any:
    return getattr(dist, name, None) or getattr(dist, older)


OPERATIONS: dict[str, Callable[[Setup], Operation]] = {
    "all-reduce": _all_reduce,
    "all-gather": _all_gather,
    "reduce-scatter": _reduce_scatter,
    "all-to-all": _all_to_all,
    "broadcast": _broadcast,
    "send-recv": _send_recv,
}
