"""The options of `publish`."""

from __future__ import annotations

from dataclasses import dataclass

from fabricheck.model.options import option, same_option
from fabricheck.watcher.options import WatchOptions
from fabricheck.watcher.paths import USUAL_STATE


@dataclass(frozen=True)
class PublishOptions:
    node: str | None = option(
        None, "This node's name in Kubernetes.  [default: the host name]", metavar="NAME"
    )
    state: str = option(USUAL_STATE, "The watcher's history.", metavar="DIR")
    interval: float = same_option(WatchOptions, "interval")
    once: bool = option(False, "Publish once, and exit with the verdict's status.")
    ignore: tuple[str, ...] = same_option(WatchOptions, "ignore")
