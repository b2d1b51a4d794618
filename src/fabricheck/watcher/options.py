"""The options of `watch`."""

from __future__ import annotations

from dataclasses import dataclass

from fabricheck.model.criteria import Criteria
from fabricheck.model.options import option, same_option
from fabricheck.model.units import parse_duration
from fabricheck.watcher.model import Policy
from fabricheck.watcher.paths import USUAL_STATE

USUAL_ADDRESS = "127.0.0.1:9747"
FORMATS = ("line", "table", "json")


@dataclass(frozen=True)
class WatchOptions:
    once: bool = option(False, "Take one sample, print one line, and exit with the verdict's status.")
    clear: bool = option(False, "As --once, but first forgive all past faults, and learn the rails anew.")
    root: str = option("/", "Read /sys, /proc and /dev below this directory.", metavar="DIR")
    state: str | None = option(
        None, f"Keep the history here, not in {USUAL_STATE} below --root.", metavar="DIR"
    )
    interval: float = option(15.0, "Time between samples.", metavar="TIME", parse=parse_duration, minimum=0.1)
    window: float = option(
        Policy.window_s,
        "Three drops of a rail within this time fail the node.",
        metavar="TIME",
        parse=parse_duration,
        minimum=1,
    )
    clean_time: float = option(
        Policy.clean_s,
        "A past fault stops counting once its part has been clean for this long.",
        metavar="TIME",
        parse=parse_duration,
        minimum=1,
    )
    expect_hcas: int | None = option(None, "Fail with fewer rails than this.", metavar="N", minimum=1)
    tools: bool = option(True, "Also ask nvidia-smi, amd-smi and mlxlink, which can take seconds.")
    listen: str | None = option(
        None,
        f"Serve Prometheus metrics here, or nowhere with `off`. Without --textfile it is {USUAL_ADDRESS}.",
        metavar="[HOST:]PORT",
    )
    textfile: str | None = option(None, "Write the metrics to this file, for node_exporter.", metavar="FILE")
    ignore: tuple[str, ...] = same_option(Criteria, "ignore")

    @property
    def policy(self) -> Policy:
        return Policy(self.window, self.clean_time, self.expect_hcas)
