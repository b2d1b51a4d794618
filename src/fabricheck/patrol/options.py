"""The options of `patrol`."""

from __future__ import annotations

from dataclasses import dataclass

from fabricheck.model.options import option, same_option
from fabricheck.model.units import parse_duration
from fabricheck.run.options import DrainOptions


@dataclass(frozen=True)
class PatrolOptions:
    drain: bool = option(
        False, "Drain or cordon hosts that fail twice, test them again in later rounds, and return them."
    )
    taint: bool = option(
        False, "As --drain, but with the taint fabricheck/unhealthy:NoSchedule (Kubernetes)."
    )
    max_drain: float | None = same_option(DrainOptions, "max_drain")
    passes: int = option(
        3, "Return a host once it has passed this many rounds in a row.", metavar="N", minimum=1
    )
    memory: str | None = option(
        None,
        "The file (Slurm) or ConfigMap (Kubernetes) in which rounds remember.  "
        "[default: ~/.local/state/fabricheck/patrol.json; fabricheck-patrol]",
        metavar="PLACE",
    )

    @property
    def acts(self) -> bool:
        return self.drain or self.taint


@dataclass(frozen=True)
class RoundTarget:
    """In the place of a run's own option. Backfill fits a short job into gaps that nothing else can use."""

    timeout: float = option(
        300.0, "Deadline for each test of a round.", metavar="TIME", parse=parse_duration, minimum=1
    )
