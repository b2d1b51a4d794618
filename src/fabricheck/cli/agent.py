"""`fabricheck agent`."""

from __future__ import annotations

import sys

import click

from fabricheck.cli.common import Command, progress
from fabricheck.model.errors import InputError


@click.command("agent", cls=Command)
@click.argument("file", default="agent.zip", metavar="[FILE]")
def command(file: str) -> None:
    """Write the agent zip to FILE: agent.zip by default, or - for standard output.

    It runs `detect`, `exec` and `watch` wherever there is Python 3.9, with nothing installed. It takes
    options from the command line alone, and not from variables or fabricheck.toml.

    \b
    Example:
      fabricheck agent && python3 agent.zip detect
    """
    from fabricheck.agent.bundle import agent_zip
    from fabricheck.model.files import write_atomically

    if file != "-":
        write_atomically(file, agent_zip())
        progress(f"Wrote {file}")
    elif sys.stdout.isatty():
        raise InputError("a zip would garble the terminal; redirect the output, or name a file")
    else:
        click.echo(agent_zip(), nl=False)
