"""`publish`: keeping a Kubernetes node's condition and label up to date with its watcher's verdict."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from typing import NoReturn

from fabricheck.model.errors import CannotTell
from fabricheck.model.findings import Finding, verdict_of
from fabricheck.patrol.publish_options import PublishOptions
from fabricheck.schedulers.base import Progress
from fabricheck.schedulers.kubernetes.api.client import Client
from fabricheck.schedulers.kubernetes.health import HEARTBEAT_S, set_health
from fabricheck.watcher.history import current_findings
from fabricheck.watcher.output import reason_line

_FIRST_SAMPLE_S = 30  # the watcher starts beside us, and its first moments are worth no alarm


def publish_once(client: Client, options: PublishOptions) -> Sequence[Finding]:
    findings = _findings(options)
    _publish(client, options, findings)
    return findings


def keep_publishing(client: Client, options: PublishOptions, progress: Progress) -> NoReturn:
    """Only a change and a rare heartbeat are sent, since thousands of nodes share one API server."""
    started, sent_at, sent = time.monotonic(), -math.inf, None
    while True:
        findings, now = _findings(options), time.monotonic()
        gist = [(one.id, one.level, one.subject) for one in findings]
        is_early = verdict_of(findings) == "unknown" and now - started < _FIRST_SAMPLE_S
        if not is_early and (gist != sent or now - sent_at > HEARTBEAT_S):
            try:
                _publish(client, options, findings)
            except CannotTell as error:
                progress(f"{error}; trying again")
            else:
                if gist != sent:
                    progress(reason_line(findings))
                sent, sent_at = gist, now
        time.sleep(options.interval)


def _findings(options: PublishOptions) -> Sequence[Finding]:
    return current_findings(options.state, ignore=options.ignore)


def _publish(client: Client, options: PublishOptions, findings: Sequence[Finding]) -> None:
    set_health(client, options.node or os.uname().nodename, verdict_of(findings), reason_line(findings))
