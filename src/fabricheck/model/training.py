"""Options and evidence of the training suite."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingOptions:
    pass


@dataclass(frozen=True)
class TrainingEvidence:
    pass
