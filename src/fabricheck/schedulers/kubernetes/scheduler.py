"""What Kubernetes can do. Every run imports this, so the client and its HTTP stack load on first use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from fabricheck.fabric.nodes import topology_from_nodes
from fabricheck.fabric.readers.guid_map import guids_from_nodes
from fabricheck.fabric.survey import obtain_topology
from fabricheck.model.errors import InputError
from fabricheck.model.wording import count
from fabricheck.schedulers import capabilities as can
from fabricheck.schedulers.base import Request, Runner
from fabricheck.schedulers.kubernetes.api.access import ClusterAccess, NamespaceAccess
from fabricheck.schedulers.rounds import Patrols, Round, Turn
from fabricheck.schedulers.target import Target
from fabricheck.schedulers.visiting import FoundJob


class Kubernetes(
    can.Scheduler, can.Drains, can.Cleans, can.OffersNodes, can.KeepsRuns, can.InspectsJobs, Patrols
):
    title, has_jobs, can_taint = "Kubernetes", False, True

    def runner(self, request: Request, options: can.RunnerOptions) -> Runner:
        from fabricheck.schedulers.kubernetes.runner import create

        own = options.kubernetes
        if request.target.start_timeout != Target.start_timeout:
            own = replace(own, start_timeout=request.target.start_timeout)
        return create(request, own)

    @contextmanager
    def service(self, access: ClusterAccess) -> Iterator[can.Service]:
        from fabricheck.schedulers.kubernetes.api.client import connect
        from fabricheck.schedulers.kubernetes.service import NodeService

        with connect(access) as client:
            yield NodeService(client)

    def round(self, options: can.RunnerOptions, turn: Turn) -> AbstractContextManager[Round]:
        from fabricheck.schedulers.kubernetes.rounds import kubernetes_round

        return kubernetes_round(options.kubernetes, turn)

    def is_configured(self, access: NamespaceAccess) -> bool:
        from fabricheck.schedulers.kubernetes.api.kubeconfig import is_configured

        return is_configured(access)

    @contextmanager
    def leftovers(self, access: NamespaceAccess, everywhere: bool) -> Iterator[can.Leftovers]:
        from fabricheck.schedulers.kubernetes.api.client import connect
        from fabricheck.schedulers.kubernetes.leftovers import find_leftovers

        with connect(access) as client:
            yield find_leftovers(client.within("") if everywhere else client)

    @contextmanager
    def inspect(self, access: NamespaceAccess, job: str) -> Iterator[FoundJob | None]:
        from fabricheck.schedulers.kubernetes.api.client import connect
        from fabricheck.schedulers.kubernetes.inspection import find_job

        with connect(access) as client:
            yield find_job(client, job)

    def offer(self, wish: can.Wish, access: ClusterAccess) -> can.Offer:
        from fabricheck.schedulers.kubernetes.api.client import connect
        from fabricheck.schedulers.kubernetes.api.nodes import free_nodes

        with connect(access) as client:
            found = free_nodes(client, wish.selector)
        free = [node.name for node in found.free]
        if len(free) < wish.count:
            shortage = f"{count(wish.count, 'node')} asked for, but only {len(free):,} free"
            raise InputError(f"{shortage}: {found.why_not}" if found.busy else shortage)
        # Busy nodes count too, so that a torset has the same name whichever nodes are free.
        nodes = {node.name: node for node in (*found.free, *(node for node, _ in found.busy))}
        manifests = [node.manifest for node in nodes.values()]
        if wish.source.files:
            return can.Offer(obtain_topology(wish.source, guids_from_nodes(manifests)), free, nodes)
        return can.Offer(topology_from_nodes(manifests, hosts=wish.source.hosts), free, nodes)

    def fetch(self, access: NamespaceAccess, run_id: str, destination: Path, *, every: bool = False) -> Path:
        from fabricheck.schedulers.kubernetes.api.archive import fetch_run

        return fetch_run(access, run_id, destination, every=every)
