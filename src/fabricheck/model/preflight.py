"""Options and evidence of the node suite."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class NodeOptions:
    pass


@dataclass(frozen=True)
class PreflightEvidence:
    pass
