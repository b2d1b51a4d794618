"""DistributedDataParallel's gradient exchange, with a clock on it."""

# No postponed annotations here: DistributedDataParallel compares a hook's annotations with classes.

import time

import torch
import torch.distributed as dist

from fabricheck.agent.group import Group


class Exchange:
    """The model fits in one bucket, so there is no overlap with the backward pass to lose by waiting."""

    def __init__(self, group: Group, enabled: bool) -> None:
        self.group, self.enabled = group, enabled
        self.seconds = 0.0


def average_gradients(exchange: Exchange, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    gradients, group = bucket.buffer(), exchange.group
    if exchange.enabled:
        group.synchronize()
        started = time.perf_counter()
        dist.all_reduce(gradients)
        group.synchronize()
        exchange.seconds += time.perf_counter() - started
        gradients /= group.world
    done: torch.futures.Future[torch.Tensor] = torch.futures.Future()
    done.set_result(gradients)
    return done
