"""The receive-datapath daemon that TCPX and TCPXO run beside the workload."""

from __future__ import annotations

import re
from typing import Any

from fabricheck.model.codec import Json
from fabricheck.workloads import pods, releases
from fabricheck.workloads.releases import DAEMON_IMAGE

HEALTH_VARIABLE = "HEALTH_CHECK_LOG_FILE"
START_S = 30
LEAST_BUDGET_S = 2 * START_S
_HEALTH_FILE = "/run/health-check"
_PROBE_PERIOD_S, _PROBE_BUDGET_S = 5, 6 * START_S
_ENTRY_POINT = "/fts/entrypoint_rxdm_container.sh"
_TCPX_COMMAND = (
    "/tcpgpudmarxd/build/app/tcpgpudmarxd",
    *("--gpu_nic_preset", "a3vm", "--gpu_shmem_type", "fd", "--uds_path", "/run/tcpx"),
    *("--setup_param", r"\"--verbose 128 2 0 \""),
)


def daemon_mode(container: Json) -> str | None:
    """`tcpx` or `tcpxo` if this container is the daemon."""
    if pods.asks_for_gpus(container):
        return None  # the daemon gets its GPUs by annotation, so this is a workload that shares its image
    if by_image := releases.mode_of(container.get("image"), DAEMON_IMAGE):
        return by_image
    for mode, program in (("tcpx", _TCPX_COMMAND[0]), ("tcpxo", _ENTRY_POINT)):
        if program in pods.command_line(container):
            return mode
    return {"tcpx-daemon": "tcpx", "tcpxo-daemon": "tcpxo"}.get(str(container.get("name")))


def find_daemon(spec: Json) -> Json | None:
    return next(filter(daemon_mode, pods.all_containers(spec)), None)


def move_to_init_containers(spec: Json, workloads: list[Json]) -> None:
    """Only the move, so that an editor can carry the container's own lines over."""
    for daemon in list(filter(daemon_mode, pods.items(spec, "containers"))):
        pods.drop(spec, "containers", [daemon])
        pods.add_init_container(spec, daemon, workloads)


def ensure_daemon(spec: Json, workloads: list[Json], mode: str, tag: str | None, image: str | None) -> Json:
    """The daemon as a native sidecar, which Kubernetes stops when the workload ends."""
    move_to_init_containers(spec, workloads)
    daemon = find_daemon(spec)
    if daemon is None:
        default = f"{releases.REGISTRY}/gpudirect-{mode}/{DAEMON_IMAGE}-dev:{tag}"
        daemon = {"name": f"{mode}-daemon", "image": default, "restartPolicy": "Always"}
        daemon |= {"command": list(_TCPX_COMMAND)} if mode == "tcpx" else _tcpxo_command(tag)
        pods.add_init_container(spec, daemon, workloads)
    current = releases.tag_of(daemon.get("image"), DAEMON_IMAGE)
    if tag and current and releases.version(current) != releases.version(tag):
        daemon["image"] = f"{daemon['image'].partition('@')[0].rpartition(':')[0]}:{tag}"
        if mode == "tcpxo":
            daemon |= _tcpxo_command(tag)  # the flags differ between versions
    if image:
        daemon["image"] = image
    daemon["restartPolicy"] = "Always"
    return daemon


def _tcpxo_command(tag: str | None) -> Json:
    flags = "--num_hops=2"
    if releases.older(tag, releases.FIRST_DAEMON_WITHOUT_NIC_FLAGS):
        flags += " --num_nics=8 --uid= --alsologtostderr"
    # With exec the script is process 1, which is the one that Kubernetes tells to stop.
    script = f"chmod 755 {_ENTRY_POINT} && exec {_ENTRY_POINT} {flags}"
    return {"command": ["/bin/sh", "-c"], "args": [script]}


def ensure_probe(daemon: Json) -> None:
    """Hold the workload back until the daemon has written its health file."""
    pods.default_variables(daemon, {HEALTH_VARIABLE: _HEALTH_FILE})
    entry = pods.variable(daemon, HEALTH_VARIABLE) or {}
    if "valueFrom" in entry or not entry.get("value") or "_" in str(entry["value"]):
        entry.pop("valueFrom", None)
        entry["value"] = _HEALTH_FILE
    probe = pods.ensure(daemon, "startupProbe", {})
    if not probe_reads(probe, entry["value"]):
        for other_kind in ("httpGet", "tcpSocket", "grpc"):
            probe.pop(other_kind, None)
        probe["exec"] = {"command": ["cat", entry["value"]]}
    budget_s = probe_budget_s(probe)
    if budget_s is not None and budget_s < LEAST_BUDGET_S:
        probe["periodSeconds"] = _PROBE_PERIOD_S
        probe["failureThreshold"] = _PROBE_BUDGET_S // _PROBE_PERIOD_S + 1


def remove_probe(daemon: Json) -> None:
    daemon.pop("startupProbe", None)
    pods.remove_variable(daemon, HEALTH_VARIABLE)


def probe_reads(probe: Json, health_file: Any) -> bool:
    command = " ".join(map(str, pods.items(probe, "exec", "command")))
    whole_name = rf"(?<![\w./-]){re.escape(str(health_file))}(?![\w./-])"
    return HEALTH_VARIABLE in command or bool(re.search(whole_name, command))


def probe_budget_s(probe: Json) -> int | None:
    """The earliest time at which the kubelet gives up; None if a placeholder hides it."""
    defaults = {"initialDelaySeconds": 0, "periodSeconds": 10, "failureThreshold": 3}
    values = [str(probe.get(name) or default) for name, default in defaults.items()]
    if not all(re.fullmatch("[0-9]{1,9}", value) for value in values):
        return None
    delay, period, threshold = map(int, values)
    return delay + (threshold - 1) * period
