"""The samples that the ranks train on, and which of them each rank draws."""

from __future__ import annotations

import zlib
from base64 import b64decode
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch.nn import functional

from fabricheck.agent.group import Group
from fabricheck.model.training import CLASSES, SIDE

_RECORD = 1 + SIDE * SIDE  # a label, then the pixels
_SHIFT = 2
_COARSE = 7
_NOISE = 0.6


@dataclass(frozen=True)
class Batch:
    images: torch.Tensor
    labels: torch.Tensor

    @classmethod
    def of(cls, records: torch.Tensor) -> Batch:
        images = records[:, 1:].reshape(-1, 1, SIDE, SIDE).float() / 255
        return cls(images, records[:, 0].long())


def unpack(packed: str) -> torch.Tensor:
    records = bytearray(zlib.decompress(b64decode(packed)))
    return torch.frombuffer(records, dtype=torch.uint8).reshape(-1, _RECORD)


def generate(count: int, seed: int) -> torch.Tensor:
    """Ten fixed blotchy patterns under noise. Another seed gives other samples of the same patterns."""
    coarse = torch.rand(CLASSES, 1, _COARSE, _COARSE, generator=torch.Generator().manual_seed(0))
    patterns = functional.interpolate(coarse.pow(4), size=SIDE, mode="bilinear").flatten(1)
    random = torch.Generator().manual_seed(seed)
    labels = torch.randint(CLASSES, (count,), generator=random)
    pixels = patterns[labels] + _NOISE * (torch.rand(count, SIDE * SIDE, generator=random) - 0.5)
    return torch.cat([labels[:, None], (pixels.clamp(0, 1) * 255).long()], dim=1).to(torch.uint8)


def share(records: torch.Tensor | None, group: Group) -> torch.Tensor:
    """Rank 0's records, on every rank's device. The network carries them far faster than the controller."""
    count = torch.tensor([0 if records is None else len(records)], device=group.device)
    dist.broadcast(count, 0)
    if records is None:
        records = torch.empty(int(count), _RECORD, dtype=torch.uint8)
    records = records.to(group.device)
    dist.broadcast(records, 0)
    return records


def draw(records: torch.Tensor, size: int, step: int, rank: int, world: int) -> Batch:
    """With replacement, so that any number of ranks can take any number of steps; shifted a little."""
    random = torch.Generator().manual_seed(step * world + rank)
    chosen = torch.randint(len(records), (size,), generator=random)
    down, right = torch.randint(-_SHIFT, _SHIFT + 1, (2,), generator=random).tolist()
    batch = Batch.of(records[chosen.to(records.device)])
    return Batch(batch.images.roll((down, right), (2, 3)), batch.labels)
