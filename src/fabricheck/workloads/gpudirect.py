"""Giving a pod the shape that GKE's GPUDirect needs. Doing so again changes nothing."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Literal

from fabricheck.model.codec import Json
from fabricheck.model.errors import InputError
from fabricheck.workloads import pods, profiles, releases
from fabricheck.workloads.claims import Claims
from fabricheck.workloads.daemon import ensure_daemon, ensure_probe, find_daemon, remove_probe
from fabricheck.workloads.gpudirect_facts import (
    A4X_GPUS,
    APERTURES,
    DEFAULT_INTERFACE_ANNOTATION,
    DEVICES_ANNOTATION,
    GPUS,
    INTERFACES_ANNOTATION,
    LEAST_SHM_BYTES,
    NETWORKS,
    NODE_PROGRAMS,
    PLUGIN_ANNOTATION,
    devices_missing,
    gpudirect_mode,
    has_own_networks,
    networks_needed,
    plugin_in,
)
from fabricheck.workloads.profiles import LIBRARIES

Mode = Literal["tcpx", "tcpxo", "rdma"]

_FIRST_KUBERNETES_WITH_SIDECARS = (1, 29)
# Google's profiles overwrite variables, so those that were set are saved and put back.
# No variable is named, which keeps the line safe from envsubst.
_SOURCE_PROFILE = 'set -- "$(export -p)" "$@"; source {}; eval "$1" 2>/dev/null; shift; exec "$@"'
_WRAPPER_NAME = "fabricheck-gpudirect"


@dataclass(frozen=True)
class GpuDirect:
    """Versions that are left out follow the pod's own images, and then the newest release."""

    mode: Mode
    plugin: str | None = None
    daemon: str | None = None
    daemon_image: str | None = None
    networks: tuple[str, ...] = ()
    ll128: bool | None = None
    kubernetes_version: str | None = None


def add_gpudirect(
    template: Json,
    wanted: GpuDirect,
    *,
    workloads: list[Json] | None = None,
    wrap: bool = True,
    claims: Claims | None = None,
) -> list[str]:
    """Change a pod template, or a Pod, in place, and return what its owner should be told.

    `workloads` are the containers that will use NCCL: by default, those with GPUs. With `wrap`, their
    commands source Google's profile first.
    """
    check_request(wanted)
    spec, claims = template["spec"], claims or Claims()
    workloads = claims.gpu_containers(None, spec) if workloads is None else workloads
    gpus = pods.gpu_count(workloads[0]) if workloads else None
    _add_networks(template, wanted, len(wanted.networks) or networks_needed(wanted.mode, gpus), claims)
    plugin, notes = ("", []) if wanted.mode == "rdma" else _add_daemon(template, workloads, wanted)
    for container in workloads:
        _prepare_workload(spec, container)
        if wanted.mode == "tcpx":
            _shape_tcpx(spec, container)
        elif wanted.mode == "tcpxo":
            _shape_tcpxo(spec, container, plugin, profiles.uses_ll128(plugin, wanted.ll128), wrap)
        else:
            notes += _shape_rdma(spec, container, wrap)
        whole_nodes = (GPUS, A4X_GPUS) if wanted.mode == "rdma" else (GPUS,)
        if (gpus := pods.gpu_count(container)) not in (None, *whole_nodes):
            name = container.get("name")
            notes.append(f"GPUDirect needs all {GPUS} GPUs of a node, and {name} asks for {gpus:g}")
    return notes


def check_request(wanted: GpuDirect) -> None:
    """Refuse what can be refused without seeing a pod."""
    title = f"GPUDirect-{wanted.mode.upper()}"
    needed = sorted({networks_needed(wanted.mode, gpus) for gpus in (GPUS, A4X_GPUS)})
    if wanted.networks and len(wanted.networks) not in needed:
        raise InputError(
            f"{title} takes {' or '.join(map(str, needed))} networks, not {len(wanted.networks)}"
        )
    if wanted.mode == "rdma":
        if wanted.plugin or wanted.daemon or wanted.daemon_image:
            raise InputError("GPUDirect-RDMA has no daemon, and no plugin version to choose")
        return
    if wanted.plugin or wanted.daemon:
        releases.choose(wanted.mode, wanted.plugin, wanted.daemon)
    if wanted.kubernetes_version is not None:
        match = re.match(r"v?(\d{1,3})\.(\d{1,3})(?!\d)", wanted.kubernetes_version)
        if not match:
            raise InputError(f"{wanted.kubernetes_version!r} is not a Kubernetes version such as 1.31")
        if (int(match[1]), int(match[2])) < _FIRST_KUBERNETES_WITH_SIDECARS:
            raise InputError(
                f"{title} needs Kubernetes 1.29 or later, not {match[0]}. Before it "
                "there are no native sidecars, and the daemon would keep a finished Job running for ever"
            )


def source_gib_profile(container: Json, *, wrap: bool) -> bool:
    return _source_profile(container, profiles.GIB_PROFILE, "set_nccl_env.sh", wrap)


def _add_networks(template: Json, wanted: GpuDirect, number: int, claims: Claims) -> None:
    if (present := gpudirect_mode(template)) not in (None, wanted.mode):
        raise InputError(f"the pod is set up for GPUDirect-{str(present).upper()}; take that out first")
    if has_own_networks(template["spec"], claims):
        return
    annotations = pods.metadata(template, "annotations")
    defaults = dict(list(NETWORKS[wanted.mode].items())[:number])
    annotations.setdefault(DEFAULT_INTERFACE_ANNOTATION, "eth0")
    if wanted.networks or INTERFACES_ANNOTATION not in annotations:
        pairs = [("eth0", "default"), *zip(defaults, wanted.networks or defaults.values(), strict=True)]
        rows = ",\n".join("  " + json.dumps({"interfaceName": name, "network": net}) for name, net in pairs)
        annotations[INTERFACES_ANNOTATION] = f"[\n{rows}\n]\n"


def _add_daemon(template: Json, workloads: list[Json], wanted: GpuDirect) -> tuple[str, list[str]]:
    spec, mode = template["spec"], wanted.mode
    plugin, tag = _versions(template, wanted)
    daemon = ensure_daemon(spec, workloads, mode, tag, wanted.daemon_image)
    annotations = pods.metadata(template, "annotations")
    _grant_devices(annotations, f"{DEVICES_ANNOTATION}{daemon.get('name')}", mode)
    if plugin:
        annotations[PLUGIN_ANNOTATION] = plugin
    _add_libraries(spec, daemon)
    _mount_from_node(spec, daemon, "sys", "/sys", "/hostsysfs")
    _mount_from_node(spec, daemon, "proc-sys", "/proc/sys", "/hostprocsysfs")
    pods.add_capabilities(daemon, "NET_ADMIN")
    if mode == "tcpx":
        _mount_from_node(spec, daemon, "tcpx-socket", "/run/tcpx", "/run/tcpx")
        return plugin, []
    pods.add_capabilities(daemon, "NET_BIND_SERVICE")
    _keep_daemons_apart(template)
    if releases.older(tag, releases.FIRST_DAEMON_WITH_PROBE):
        remove_probe(daemon)
        note = f"daemon {tag} writes no health file, so the workload cannot wait for it; v1.0.11 does"
        return plugin, [note]
    ensure_probe(daemon)
    return plugin, []


def _grant_devices(annotations: Json, key: str, mode: str) -> None:
    """A list that lacks some is completed. A placeholder is left as it is."""
    listed = str(annotations.get(key) or "")
    missing = devices_missing(listed, mode)
    if missing and (not listed or listed.startswith("- ")):
        lines = listed.rstrip().splitlines() + [f"- path: {path}" for path in missing]
        annotations[key] = "\n".join(lines) + "\n"


def _versions(template: Json, wanted: GpuDirect) -> tuple[str, str | None]:
    """The plugin and the daemon's tag. A daemon of the user's that we cannot place is left as it is."""
    mode, existing = wanted.mode, find_daemon(template["spec"])
    plugin, tag = wanted.plugin, wanted.daemon or releases.tag_of(wanted.daemon_image, releases.DAEMON_IMAGE)
    if not plugin and not tag:
        plugin = plugin_in(template, mode)
        if existing and not (plugin and releases.matching(mode, plugin=plugin)):
            tag = releases.tag_of(existing.get("image"), releases.DAEMON_IMAGE)
            plugin = pods.dig(template, "metadata", "annotations", PLUGIN_ANNOTATION)
            if not (plugin and releases.matching(mode, str(plugin), tag)):
                release = releases.matching(mode, daemon=tag) if tag else None
                return release.plugin if release else "", tag
    release = releases.choose(mode, plugin, tag)
    return release.plugin, release.daemon


def _keep_daemons_apart(template: Json) -> None:
    if pods.dig(template, "metadata", "labels", "tcpxo") is None:
        pods.metadata(template, "labels")["tcpxo"] = "daemon"
        pods.keep_apart(template["spec"], {"tcpxo": "daemon"})


def _prepare_workload(spec: Json, container: Json) -> None:
    pods.add_capabilities(container, "IPC_LOCK")
    if mount := pods.mount_over(container, "/dev/shm"):
        folder = pods.volume_of(spec, mount).get("emptyDir")
        if folder is not None:
            folder["medium"] = "Memory"
            if (pods.quantity(folder.get("sizeLimit")) or LEAST_SHM_BYTES) < LEAST_SHM_BYTES:
                folder["sizeLimit"] = "1Gi"
    elif spec.get("hostIPC") is not True:
        volume = pods.add_volume(spec, "shared-memory", {"emptyDir": {"medium": "Memory"}})
        pods.add_mount(container, volume, "/dev/shm")


def _shape_tcpx(spec: Json, container: Json) -> None:
    _add_libraries(spec, container)
    pods.default_variables(container, profiles.TCPX_VARIABLES)
    sockets = (pods.mount_over(find_daemon(spec) or {}, "/run/tcpx") or {})["name"]
    if any(mount.get("name") == sockets for mount in pods.items(container, "volumeMounts")):
        return
    if pods.mount_at(container, "/tmp") is None:
        pods.add_mount(container, sockets, "/tmp")  # where the plugin looks unless it is told otherwise
    else:
        pods.add_mount(container, sockets, "/run/tcpx")
        pods.default_variables(container, {"NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX": "/run/tcpx"})


def _shape_tcpxo(spec: Json, container: Json, plugin: str, ll128: bool, wrap: bool) -> None:
    _add_libraries(spec, container)
    _mount_from_node(spec, container, "aperture-devices", APERTURES, APERTURES)
    pods.default_variables(
        container, {"NCCL_LIB_DIR": LIBRARIES, "NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY": APERTURES}
    )
    if not _source_profile(container, profiles.tcpxo_profile(plugin, ll128), "nccl-env-profile", wrap):
        pods.default_variables(container, profiles.tcpxo_variables(plugin, ll128))


def _shape_rdma(spec: Json, container: Json, wrap: bool) -> list[str]:
    _mount_from_node(spec, container, "nvidia", f"{NODE_PROGRAMS}/nvidia", "/usr/local/nvidia")
    _mount_from_node(spec, container, "gib", f"{NODE_PROGRAMS}/gib", "/usr/local/gib")
    _add_libraries(spec, container)
    if source_gib_profile(container, wrap=wrap):
        return []
    return [f"{container.get('name')} has no command to wrap: its program must source {profiles.GIB_PROFILE}"]


def _source_profile(container: Json, profile: str, known_as: str, wrap: bool) -> bool:
    """Whether the container now sources a profile."""
    command = pods.items(container, "command")
    if command[3:4] == [_WRAPPER_NAME]:
        command[2] = _SOURCE_PROFILE.format(profile)
    elif command and wrap and known_as not in pods.command_line(container):
        command[:0] = ["/bin/bash", "-c", _SOURCE_PROFILE.format(profile), _WRAPPER_NAME]
    return known_as in pods.command_line(container)


def _add_libraries(spec: Json, container: Json) -> None:
    mount = pods.mount_over(container, LIBRARIES)
    if not (mount and pods.within(mount["mountPath"], "/usr/local/nvidia")):
        _mount_from_node(spec, container, "nvidia-libraries", f"{NODE_PROGRAMS}/nvidia/lib64", LIBRARIES)
    pods.default_variables(container, {"LD_LIBRARY_PATH": LIBRARIES})
    entry = pods.variable(container, "LD_LIBRARY_PATH") or {}
    if "valueFrom" not in entry and LIBRARIES not in str(entry.get("value")):
        entry["value"] = ":".join(filter(None, [LIBRARIES, str(entry.get("value") or "")]))


def _mount_from_node(spec: Json, container: Json, name: str, on_node: str, path: str) -> None:
    if pods.mount_at(container, path) is None:
        same = [one for one in pods.items(spec, "volumes") if pods.dig(one, "hostPath", "path") == on_node]
        volume = same[0]["name"] if same else pods.add_volume(spec, name, {"hostPath": {"path": on_node}})
        pods.add_mount(container, volume, path)
