"""Where a run takes place: the options that every runner shares."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from fabricheck.formats.host_files import read_hosts
from fabricheck.formats.hostlist import compress
from fabricheck.model.errors import InputError
from fabricheck.model.options import option
from fabricheck.model.units import parse_duration

SchedulerName = Literal["local", "slurm", "kubernetes", "ssh"]


@dataclass(frozen=True)
class Target:
    on: SchedulerName = option("local", "Where to run.")
    nodes: int | str | None = option(
        None,
        "How many nodes, or which: a host list, @FILE, all, or idle.  [default: 2 in a cluster]",
        metavar="N|HOSTS",
        parse=str,
    )
    gpus: int | None = option(None, "GPUs to use on each node.  [default: all]", metavar="N", minimum=1)
    cpu: bool = option(False, "Use CPU ranks and gloo, and no GPU.")
    ranks_per_node: int | None = option(
        None,
        "CPU ranks on each node.  [default: 2 on one node, else 1]",
        metavar="N",
        minimum=1,
        maximum=256,
    )
    ranks_per_gpu: int = option(
        1,
        "Run several NCCL ranks on each GPU, over sockets. Proves correctness, not speed.",
        metavar="N",
        minimum=1,
        maximum=16,
    )
    image: str | None = option(None, "Container image with Python and PyTorch.", metavar="IMAGE")
    python: str | None = option(None, "The Python that has PyTorch on the nodes.", metavar="PATH")
    env: tuple[str, ...] = option((), "Set a variable for the ranks. Repeatable.", metavar="NAME=VALUE")
    topology: tuple[Path, ...] = option(
        (), "Fabric description for choosing nodes and locating faults. Repeatable.", metavar="FILE"
    )
    port: int | None = option(
        None,
        "Port on which the nodes meet.  [default: a free one; 29500 on Kubernetes]",
        metavar="PORT",
        minimum=1,
        maximum=65535,
    )
    timeout: float = option(
        1800.0,
        "Deadline for the whole run, in seconds or as 10m.",
        metavar="TIME",
        parse=parse_duration,
        minimum=1,
    )
    stall_timeout: float = option(
        120.0,
        "Stop ranks that make no progress for this long.",
        metavar="TIME",
        parse=parse_duration,
        minimum=1,
    )
    keep: bool = option(False, "Leave what the run created in Kubernetes and in the trackers.")
    exclude: str | None = option(None, "Nodes to keep off: a host list, or @FILE.", metavar="HOSTS")
    start_timeout: float = option(
        900.0,
        "Longest wait for pods or containers to start, image pull included.",
        metavar="TIME",
        parse=parse_duration,
        minimum=1,
    )

    @property
    def node_count(self) -> int | None:
        """The number given to `nodes`; None for a hostlist or nothing."""
        text = str(self.nodes).strip()
        if not re.fullmatch(r"[-+]?[0-9]{1,9}", text):
            return None
        if int(text) < 1:
            raise InputError(f"--nodes must be at least 1, not {text}")
        return int(text)

    @property
    def selection(self) -> Literal["all", "idle"] | None:
        """`all` asks for a verdict on every node. `idle` asks only for those that can be tested now."""
        return "all" if self.nodes == "all" else "idle" if self.nodes == "idle" else None

    @property
    def hostlist(self) -> str | None:
        return None if self.nodes is None or self.node_count or self.selection else str(self.nodes)

    def with_files_read(self) -> Target:
        """With host lists in the place of `@FILE`, which may be a pipe that can be read only once."""
        nodes = _listed(self.nodes) if isinstance(self.nodes, str) else self.nodes
        if nodes == "" != self.nodes:
            raise InputError(f"--nodes {self.nodes} names no host")
        return replace(self, nodes=nodes, exclude=_listed(self.exclude or "") or None)

    @property
    def variables(self) -> dict[str, str]:
        pairs = [re.fullmatch(r"([A-Za-z_][A-Za-z0-9_]*)=([^\0]*)", item) for item in self.env]
        if None in pairs:
            raise InputError(f"--env takes NAME=VALUE, not {self.env[pairs.index(None)].split('=')[0]!r}")
        return {pair[1]: pair[2] for pair in pairs if pair}


def _listed(hosts: str) -> str:
    if not hosts.startswith("@"):
        return hosts
    return compress(dict.fromkeys(read_hosts(hosts)), keep_order=True)
