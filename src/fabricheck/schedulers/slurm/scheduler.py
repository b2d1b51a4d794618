"""What Slurm can do."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from shutil import which

from fabricheck.fabric.sources import topology_from_text
from fabricheck.fabric.survey import obtain_topology
from fabricheck.schedulers import capabilities as can
from fabricheck.schedulers.base import Request, Runner
from fabricheck.schedulers.rounds import Patrols, Round, Turn
from fabricheck.schedulers.slurm.api import commands, nodes
from fabricheck.schedulers.slurm.inspection import find_job
from fabricheck.schedulers.slurm.leftovers import find_leftovers
from fabricheck.schedulers.slurm.rounds import slurm_round
from fabricheck.schedulers.slurm.runner import SlurmRunner
from fabricheck.schedulers.ssh.options import CONTAINERS
from fabricheck.schedulers.visiting import FoundJob


class Slurm(can.Scheduler, can.Drains, can.Cleans, can.OffersNodes, can.InspectsJobs, Patrols):
    title, shared_headings = "Slurm", (CONTAINERS,)

    def runner(self, request: Request, options: can.RunnerOptions) -> Runner:
        return SlurmRunner(
            request, replace(options.slurm, exclude=request.target.exclude or options.slurm.exclude)
        )

    def service(self, access: object) -> AbstractContextManager[can.Service]:
        return nullcontext(_Service())

    def round(self, options: can.RunnerOptions, turn: Turn) -> AbstractContextManager[Round]:
        return slurm_round(_Service(), options.slurm, turn)

    def is_configured(self, access: object) -> bool:
        return which("squeue") is not None

    def leftovers(self, access: object, everywhere: bool) -> AbstractContextManager[can.Leftovers]:
        return nullcontext(can.Leftovers("your Slurm jobs", find_leftovers()))

    def inspect(self, access: object, job: str) -> AbstractContextManager[FoundJob | None]:
        return nullcontext(find_job(job))

    def offer(self, wish: can.Wish, access: object) -> can.Offer:
        idle = nodes.idle_nodes(wish.partition)
        if wish.source.files:
            return can.Offer(obtain_topology(wish.source), idle)
        if text := nodes.topology_text():
            return can.Offer(topology_from_text(text, "Slurm's topology", hosts=wish.source.hosts), idle)
        return can.Offer(None, idle)


class _Service:
    name, verb = "Slurm", "drained"

    def cluster(self) -> str:
        return commands.setting("ClusterName")

    def nodes(self) -> dict[str, str | None]:
        return {name: None if node.in_service else node.reason for name, node in nodes.list_nodes().items()}

    def take_out(self, host: str, reason: str) -> None:
        nodes.drain([host], reason)

    def put_back(self, host: str) -> None:
        nodes.resume([host])
