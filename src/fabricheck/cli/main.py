"""The entry point. A command's module is imported only when that command is named."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

from fabricheck.cli.streams import outlast_readers
from fabricheck.model.errors import FabricheckError
from fabricheck.model.version import VERSION
from fabricheck.model.wording import printable

COMMANDS = {
    "demo": "Watch faults being found in a simulated fabric.",
    "check": "Qualify nodes for distributed training and give a verdict.",
    "bench": "Run one collective or MoE benchmark.",
    "locate": "Name the bad host, adapter, switch or cable.",
    "watch": "Watch this node's links and GPUs, and judge what changes.",
    "explain": "Say why a job failed, hung or is slow.",
    "patrol": "Test idle nodes in turn; take bad ones out and return mended ones.",
    "publish": "Show a watcher's verdict on its Kubernetes node.",
    "detect": "Show this node's RDMA ports and the NCCL settings for them.",
    "exec": "Run a command with the detected NCCL settings.",
    "topology": "Discover or read a fabric: torsets, cabling faults, exports.",
    "place": "Choose the closest free nodes.",
    "label": "Put the topology on Kubernetes nodes.",
    "inject": "Add RDMA detection or GPUDirect to a workload.",
    "lint": "Find what in a workload will waste a run.",
    "report": "Draw a saved run, or the trend of many.",
    "compare": "Show what got slower and what changed between two runs.",
    "agent": "Write the agent zip, which needs only Python.",
    "clean": "Remove what runs left in a cluster.",
}
_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # at the usual 700, each import is searched for cycles many times


def load_command(name: str) -> click.Command:
    command: click.Command = import_module(f"fabricheck.cli.{name}").command
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FabricheckError as error:
            click.echo("Error: " + "\n".join(map(printable, str(error).split("\n"))), err=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(VERSION, prog_name="fabricheck")
def cli() -> None:
    """Is this GPU cluster's network ready for distributed training, and if not, which part is at fault?

    \b
    Examples:
      fabricheck demo
      fabricheck check
      fabricheck check --on slurm --nodes 16 --require-rdma

    `fabricheck COMMAND -h` shows a command's examples and common options.

    Exit status: 0 pass or warn, 1 fail, 2 bad usage or unreadable input, 3 could not tell.
    """


def main() -> None:
    # A scheduler's SIGTERM or a closed terminal must clean up just as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    outlast_readers()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # a process that is ending need not look for garbage
    try:
        cli(prog_name="fabricheck")
    except Exception as error:
        if os.environ.get("FABRICHECK_TRACEBACK"):
            raise
        click.echo(f"Error: {printable(repr(error))}. Set FABRICHECK_TRACEBACK=1 to see where.", err=True)
        sys.exit(FabricheckError.exit_status)
