"""Options of the node suite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from fabricheck.model.options import option
from fabricheck.watcher.paths import USUAL_STATE


@dataclass(frozen=True)
class NodeOptions:
    expect_hcas: int | None = option(None, "Fail a node with fewer compute ports.", metavar="N", minimum=1)
    expect_rate: float | None = option(
        None, "Fail a compute port that is slower, in Gb/s.", metavar="GBIT_S", minimum=1
    )
    expect_gpus: int | None = option(None, "Fail a node with fewer usable GPUs.", metavar="N", minimum=1)
    socket_interface: Literal["routable", "rdma"] = option(
        "routable", "For start-up and gloo: the routable interface, or the RDMA ports' netdevs."
    )
    node_root: str = option(
        "/",
        "Read each node's /sys, /proc and /dev below this directory. {host} stands for its name.",
        metavar="DIR",
    )
    state: str | None = option(
        None,
        f"Read the history of `watch` here on each node, not in {USUAL_STATE}. {{host}} stands for its name.",
        metavar="DIR",
    )
