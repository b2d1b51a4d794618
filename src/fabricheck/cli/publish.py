"""`fabricheck publish`."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import click

from fabricheck.cli.common import Command, build, finish, options_from, progress
from fabricheck.patrol.publish_options import PublishOptions
from fabricheck.schedulers.kubernetes.api.access import ClusterAccess


@click.command("publish", cls=Command)
@options_from(PublishOptions)
@options_from(ClusterAccess, "Kubernetes")
def command(**values: Any) -> None:
    """Show the verdict of this node's watcher on its Kubernetes node.

    It sets the condition FabricHealthy and the label fabricheck/health, and records each change as an
    Event. The chart fabricheck-watch runs it beside `fabricheck watch`.

    \b
    Example:
      fabricheck publish --node gpu01 --once
    """
    from fabricheck.patrol.publishing import keep_publishing, publish_once
    from fabricheck.schedulers.kubernetes.api.client import connect
    from fabricheck.watcher.output import reason_line

    options = build(PublishOptions, values)
    with connect(build(ClusterAccess, values)) as client:
        if options.once:
            findings = publish_once(client, options)
            click.echo(reason_line(findings))
            finish(findings)
        with suppress(KeyboardInterrupt):
            keep_publishing(client, options, progress)
