"""A scheduler, and a small protocol for each thing that only some can do. `registry.py` lists them all."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from fabricheck.fabric.domains import Topology
from fabricheck.fabric.options import SourceOptions
from fabricheck.model.scheduling import MARK as MARK
from fabricheck.schedulers.base import Request, Runner
from fabricheck.schedulers.kubernetes.api.access import ClusterAccess, NamespaceAccess
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.schedulers.slurm.options import SlurmOptions
from fabricheck.schedulers.ssh.options import SshOptions
from fabricheck.schedulers.visiting import FoundJob

if TYPE_CHECKING:
    from fabricheck.schedulers.kubernetes.api.nodes import Node


class RunnerOptions(Protocol):
    """Each scheduler's own options."""

    @property
    def slurm(self) -> SlurmOptions: ...

    @property
    def kubernetes(self) -> KubernetesOptions: ...

    @property
    def ssh(self) -> SshOptions: ...


class Scheduler(Protocol):
    title: str  # as in prose; `--help` shows its own options under this heading
    shared_headings: tuple[str, ...] = ()  # of the options that it takes, and others do too
    is_cluster: bool = True
    has_jobs: bool = True  # the scheduler suite can test it

    @abstractmethod
    def runner(self, request: Request, options: RunnerOptions) -> Runner: ...


class Service(Protocol):
    """A cluster's nodes, in and out of service."""

    name: str
    verb: str

    def cluster(self) -> str:
        """Its name, as a run's plan has it; empty if that is not known."""

    def nodes(self) -> dict[str, str | None]:
        """Every node, with the reason why it is out of service; None for one that is in service."""

    def take_out(self, host: str, reason: str) -> None:
        """Work that runs there goes on, and no more starts."""

    def put_back(self, host: str) -> None: ...


@runtime_checkable
class Drains(Protocol):
    @abstractmethod
    def service(self, access: ClusterAccess) -> AbstractContextManager[Service]: ...


@dataclass(frozen=True)
class Leftover:
    run_id: str
    what: str  # such as `job 123`
    active: bool  # its run may still be going on
    remove: Callable[[], None]  # raises CannotTell


@dataclass(frozen=True)
class Leftovers:
    place: str  # where they were looked for, such as `namespace ml`
    found: list[Leftover]


@runtime_checkable
class Cleans(Protocol):
    @abstractmethod
    def is_configured(self, access: NamespaceAccess) -> bool: ...

    @abstractmethod
    def leftovers(self, access: NamespaceAccess, everywhere: bool) -> AbstractContextManager[Leftovers]: ...


@dataclass(frozen=True)
class Wish:
    count: int
    partition: str | None
    selector: str | None
    source: SourceOptions  # without files, the scheduler's own topology serves


@dataclass(frozen=True)
class Offer:
    topology: Topology | None
    free: list[str] | None  # None: nothing says which hosts are free
    nodes: Mapping[str, Node] = field(default_factory=dict)  # the hosts as Kubernetes nodes, where known


@runtime_checkable
class OffersNodes(Protocol):
    @abstractmethod
    def offer(self, wish: Wish, access: ClusterAccess) -> Offer: ...


@runtime_checkable
class KeepsRuns(Protocol):
    @abstractmethod
    def fetch(self, access: NamespaceAccess, run_id: str, destination: Path, *, every: bool = False) -> Path:
        """Unpack the last run that its runner archived under this id, or a folder of all."""


@runtime_checkable
class InspectsJobs(Protocol):
    @abstractmethod
    def is_configured(self, access: NamespaceAccess) -> bool: ...

    @abstractmethod
    def inspect(self, access: NamespaceAccess, job: str) -> AbstractContextManager[FoundJob | None]:
        """Anybody's job, running or ended. None if it knows no such job."""
