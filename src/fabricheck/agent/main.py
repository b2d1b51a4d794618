"""The agent zip's entry point. Each command imports only what it needs."""

from __future__ import annotations

import sys


def main(argv: list[str]) -> int:
    command = argv[0] if argv else ""
    if command in ("detect", "exec"):
        from fabricheck.node.command import main as run
    elif command in ("supervise", "attach"):
        from fabricheck.agent.supervisor.command import main as run
    elif command == "task":
        from fabricheck.agent.worker import main as run
    else:
        print("usage: python3 agent.zip {detect,exec,supervise,attach} ...", file=sys.stderr)
        return 2
    return run(argv)
