"""In a large step the nodes send digests. Afterwards, the whole logs of the ranks that matter are fetched."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from fabricheck.agent.wire import Message, unsqueeze
from fabricheck.model.steps import TaskEnd
from fabricheck.schedulers.task_log import TaskLog

_BUDGET_CHARACTERS = 256 * 2**20  # of a step; ten logs of the greatest length
_MOST_BYSTANDERS = 8  # of the ranks that only waited or were cut off, those that are furthest behind
_PATIENCE_S = 15.0  # for the next piece


@dataclass
class OfferedLog:
    end: TaskEnd
    log: TaskLog
    characters: int
    pieces: list[str] = field(default_factory=list)


class WholeLogs:
    """A log takes its digest's place only once all of it has come."""

    def __init__(self, offers: Mapping[int, OfferedLog]) -> None:
        self._awaited = {task_id: offers[task_id] for task_id in _worth_fetching(offers)}
        self._heard_at = time.monotonic()

    @property
    def wanted(self) -> dict[str, dict[int, None]]:
        hosts: dict[str, dict[int, None]] = {}
        for task_id, offer in self._awaited.items():
            hosts.setdefault(offer.end.host, {})[task_id] = None
        return hosts

    @property
    def finished(self) -> bool:
        return not self._awaited or time.monotonic() - self._heard_at > _PATIENCE_S

    def take(self, message: Message) -> None:
        if message["type"] == "lost":
            self._awaited = {
                key: one for key, one in self._awaited.items() if one.end.host != message["host"]
            }
        elif message["type"] == "batch":
            for part in unsqueeze(message["messages"]):
                if part["id"] in self._awaited:
                    self._take_piece(self._awaited[part["id"]], part)

    def _take_piece(self, offer: OfferedLog, message: Message) -> None:
        self._heard_at = time.monotonic()
        if message["type"] == "log":
            offer.pieces.append(message["text"])
        elif message["type"] == "end-of-log":
            offer.log.replace("".join(offer.pieces))
            offer.pieces.clear()
            del self._awaited[message["id"]]


def _worth_fetching(offers: Mapping[int, OfferedLog]) -> Iterable[int]:
    in_order = sorted(offers, key=lambda key: (offers[key].end.checkpoint, offers[key].end.collectives))
    culprits = [key for key in in_order if _has_failed(offers[key].end)]
    bystanders = [key for key in in_order if not _has_failed(offers[key].end)]
    room = _BUDGET_CHARACTERS
    for task_id in (*culprits, *bystanders[:_MOST_BYSTANDERS]):
        room -= offers[task_id].characters
        if room >= 0 and offers[task_id].characters:
            yield task_id


def _has_failed(end: TaskEnd) -> bool:
    return end.frozen or end.ending in ("error", "crashed")
