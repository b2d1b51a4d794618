"""The node task: detection and preflight, from inside the workload's container."""

from __future__ import annotations

import os

from fabricheck.agent.context import TaskContext, TaskError
from fabricheck.model.errors import InputError
from fabricheck.model.preflight import HostPreflight, PreflightRequest
from fabricheck.node import sysfs
from fabricheck.node.detect import detect
from fabricheck.node.health import read_health
from fabricheck.node.readiness import read_readiness
from fabricheck.watcher.history import digest, read_history
from fabricheck.watcher.paths import HISTORY_FILE, USUAL_STATE


def run(context: TaskContext) -> None:
    request, task = context.params(PreflightRequest), context.task
    root = request.root.replace("{host}", task.host)
    # What the controller filled in from an earlier detection must not pass for the user's choice.
    environ = {name: value for name, value in os.environ.items() if task.env_defaults.get(name) != value}
    try:
        node = detect(root, request.wanted, environ, host=task.host, proven_address=context.address)
    except InputError as error:
        raise TaskError(str(error)) from error
    context.emit("node", HostPreflight(node))  # in case a sick driver hangs what follows
    prefix = sysfs.prefix_of(root)
    state = request.state.replace("{host}", task.host) or prefix + USUAL_STATE
    if request.history and (request.state or os.path.exists(f"{state}/{HISTORY_FILE}")):
        context.checkpoint("reading the watcher's history")
        context.emit("history", digest(read_history(state, task.host)))
    context.checkpoint("reading limits, libraries and PCIe links")
    readiness = read_readiness(prefix, node) if request.readiness else None
    context.checkpoint("reading counters and GPU state")
    health = read_health(prefix, node, request.gpus, every_gpu=request.every_gpu) if request.health else None
    context.emit("node", HostPreflight(node, readiness, health))
