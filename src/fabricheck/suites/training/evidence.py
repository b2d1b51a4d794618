"""Evidence of the training suite."""

from __future__ import annotations

from dataclasses import dataclass

from fabricheck.model.monitoring import TrackerResult
from fabricheck.model.training import Outcome, RankTraining


@dataclass(frozen=True)
class TrainingEvidence:
    data: str  # what it trained on, in words
    generated: bool
    steps: int
    batch: int  # of one rank
    min_accuracy_percent: float
    reference_tolerance: float = 1e-3
    gradient_exchange: bool = True
    ranks: tuple[RankTraining, ...] = ()
    outcome: Outcome | None = None
    samples_per_s: float | None = None  # of all ranks together
    communication_share: float | None = None  # from 0 to 1; the mean over the ranks
    trackers: tuple[TrackerResult, ...] = ()
