"""Making one of the run's pods its leader, over an exec channel."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from fabricheck.agent.wire import pack
from fabricheck.model.findings import Finding, declare
from fabricheck.schedulers.base import RunFault
from fabricheck.schedulers.kubernetes.api.client import Client
from fabricheck.schedulers.kubernetes.api.exec import ExecChannel
from fabricheck.schedulers.kubernetes.api.transport import ApiError
from fabricheck.schedulers.kubernetes.pod import CONTAINER, DEFAULT_PORT, agent_command
from fabricheck.schedulers.kubernetes.pod_state import PodState
from fabricheck.schedulers.target import Target

_EXEC = declare(
    "kubernetes.exec",
    ["unknown"],
    "The controller cannot exec into any pod, or that connection was cut. It says nothing against the node",
)

_EXEC_PATIENCE_S = 15.0
_LEAST_TRIES = 3  # a kubelet that does not answer uses up all the patience


@dataclass(frozen=True)
class Lead:
    pod: PodState
    channel: ExecChannel
    called: frozenset[str]  # the hosts of this start


def appoint(client: Client, target: Target, pods: Sequence[PodState]) -> Lead:
    """The first of these pods that takes an exec leads the others. One that takes none can still follow."""
    give_up, tries = time.monotonic() + _EXEC_PATIENCE_S, 0
    while True:
        pod, tries = pods[tries % len(pods)], tries + 1
        others = [other.address for other in pods if other is not pod]
        try:
            channel = ExecChannel(client, pod.name, CONTAINER, agent_command(target, "attach"))
        except ApiError as error:
            if error.status in (401, 403) or (tries >= _LEAST_TRIES and time.monotonic() > give_up):
                raise RunFault(
                    _no_channel(pod, f"cannot exec into pod {pod.name}: {error.detail}")
                ) from error
            time.sleep(1)
            continue
        try:
            channel.write(pack({"type": "call", "addresses": others, "port": target.port or DEFAULT_PORT}))
        except OSError:
            channel.close()  # its reader reports the loss
        return Lead(pod, channel, frozenset(one.subject for one in pods))


def cut_channel(client: Client, target: Target, lead: Lead) -> Finding | None:
    """A broken path through the API server looks like the loss of the leading node, which is not to blame."""
    if not lead.channel.was_cut:
        return None
    try:
        ExecChannel(client, lead.pod.name, CONTAINER, [target.python or "python3", "-V"]).close()
    except ApiError:
        if client.answers():
            return None
    message = f"the connection to pod {lead.pod.name} through {client.transport.server} was cut"
    return _no_channel(lead.pod, message)


def _no_channel(pod: PodState, message: str) -> Finding:
    fix = "The run needs a steady `kubectl exec`. From an unsteady network, run it with the Helm chart."
    return _EXEC.unknown(pod.subject, message, fix)
