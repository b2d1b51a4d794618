"""Slurm's nodes and partitions, and taking nodes out of service."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from fabricheck.formats.hostlist import compress
from fabricheck.model.errors import CannotTell, InputError
from fabricheck.model.wording import listing, printable
from fabricheck.schedulers.slurm.api.commands import ask, attempt, show
from fabricheck.schedulers.slurm.api.scontrol import Record, gpu_count, minutes, number

_OUT_OF_SERVICE = {"DOWN", "DRAIN", "FAIL", "ERROR", "FUTURE", "INVALID_REG", "INVAL"}
_SPOKEN_FOR = {"RESERVED", "MAINTENANCE", "MAINT", "PLANNED", "COMPLETING", "NOT_RESPONDING"}
_STAMP = re.compile(r" ?\[[^\[\]]*@[^\[\]]*\]$")


@dataclass(frozen=True)
class Node:
    name: str
    states: tuple[str, ...] = ("IDLE",)  # the base state, then its flags
    reason: str = ""  # why it is down or drained
    partitions: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    cpus: int = 1
    memory_mb: int = 0  # what jobs may have
    gpus: int = 0

    @property
    def state(self) -> str:
        return "+".join(self.states).lower()

    @property
    def in_service(self) -> bool:
        return not _OUT_OF_SERVICE.intersection(self.states)

    @property
    def drained(self) -> bool:
        return "DRAIN" in self.states

    @property
    def spoken_for(self) -> bool:
        """Reserved, or otherwise not to be had just now."""
        return bool(_SPOKEN_FOR.intersection(self.states))

    @property
    def idle(self) -> bool:
        return self.states[0] == "IDLE" and self.in_service and not self.spoken_for

    def undrained(self) -> Node:
        return replace(self, states=tuple(state for state in self.states if state != "DRAIN"), reason="")

    def describe(self) -> str:
        return f"{self.name} is {self.state}" + (f" ({self.reason})" if self.reason else "")


@dataclass(frozen=True)
class Partition:
    name: str
    default: bool = False
    state: str = "UP"
    min_nodes: int = 0
    max_nodes: int | None = None
    max_minutes: int | None = None
    max_node_memory_mb: int | None = None
    max_cpu_memory_mb: int | None = None


def read_node(record: Record) -> Node:
    state = record.get("State", "UNKNOWN")
    # Releases before 21.08 mark a node that does not respond with a star.
    states = re.findall("[A-Z_]+", state.replace("*", "+NOT_RESPONDING"))
    return Node(
        name=record.get("NodeName", ""),
        states=tuple(states) or ("UNKNOWN",),
        reason=_STAMP.sub("", record.get("Reason", "")),
        partitions=tuple(filter(None, record.get("Partitions", "").split(","))),
        features=tuple(filter(None, record.get("AvailableFeatures", "").split(","))),
        cpus=number(record, "CPUEfctv") or number(record, "CPUTot") or 1,
        memory_mb=(number(record, "RealMemory") or 0) - (number(record, "MemSpecLimit") or 0),
        gpus=gpu_count(record.get("Gres", "")),
    )


def read_partition(record: Record) -> Partition:
    return Partition(
        name=record.get("PartitionName", ""),
        default=record.get("Default") == "YES",
        state=record.get("State", "UP"),
        min_nodes=number(record, "MinNodes") or 0,
        max_nodes=number(record, "MaxNodes"),
        max_minutes=minutes(record.get("MaxTime", "")),
        max_node_memory_mb=number(record, "MaxMemPerNode"),
        max_cpu_memory_mb=number(record, "MaxMemPerCPU"),
    )


def list_nodes() -> dict[str, Node]:
    return {node.name: node for node in map(read_node, show("nodes", "NodeName"))}


def list_partitions() -> dict[str, Partition]:
    return {one.name: one for one in map(read_partition, show("partitions", "PartitionName"))}


def idle_nodes(partition: str | None = None) -> list[str]:
    """Those that a job could have now, of one partition or of all."""
    if partition and partition not in (known := list_partitions()):
        raise InputError(f"Slurm has no partition {partition!r}; it has {listing(known)}")
    nodes = list_nodes().values()
    return [node.name for node in nodes if node.idle and (not partition or partition in node.partitions)]


def topology_text() -> str:
    """What `scontrol show topology` prints; empty where Slurm has no topology."""
    output = attempt("scontrol", "show", "topology")
    return output.stdout if not output.status and "Nodes=" in output.stdout else ""


def drain(hosts: Iterable[str], reason: str) -> None:
    """Running jobs go on; no new one starts there."""
    _update(hosts, *_drained(reason))


def drain_command(hosts: Iterable[str], reason: str) -> list[str]:
    """For names that came from Slurm."""
    return ["scontrol", "update", f"NodeName={compress(hosts)}", *_drained(reason)]


def undrain(hosts: Iterable[str]) -> None:
    """Unlike `resume`, it leaves a node that is down as it is."""
    _update(hosts, "State=UNDRAIN")


def resume(hosts: Iterable[str]) -> None:
    _update(hosts, "State=RESUME")


def _drained(reason: str) -> tuple[str, str]:
    return "State=DRAIN", "Reason=" + printable(reason).replace('"', "'")


def _update(hosts: Iterable[str], *changes: str) -> None:
    names = list(hosts)
    # scontrol also takes ALL, host lists and node sets here, so only exact names may pass.
    if unknown := sorted(set(names) - set(list_nodes())):
        raise InputError(f"Slurm has no node called {listing(unknown)}")
    if names:
        try:
            ask("scontrol", "update", f"NodeName={compress(names)}", *changes)
        except CannotTell as error:
            if "Invalid user id" not in str(error):  # Slurm's words for a lack of rights
                raise
            raise CannotTell(f"this user is no Slurm administrator ({error})") from error
