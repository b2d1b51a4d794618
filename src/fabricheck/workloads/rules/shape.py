"""Rules for the parts that a pod needs for GPUDirect on GKE. Each missing part is named by itself."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fabricheck.fabric.platforms import GKE_NETWORK
from fabricheck.model.codec import Json
from fabricheck.model.findings import Finding, FindingKind, declare
from fabricheck.workloads import pods, releases
from fabricheck.workloads.daemon import find_daemon
from fabricheck.workloads.gpudirect_facts import (
    APERTURES,
    DEFAULT_INTERFACE_ANNOTATION,
    DEVICES_ANNOTATION,
    GPUS,
    INTERFACES_ANNOTATION,
    devices_missing,
    has_own_networks,
    networks_needed,
)
from fabricheck.workloads.profiles import GIB_PROFILE, LIBRARIES
from fabricheck.workloads.rules.pod import Pod, is_privileged

_NO_NETWORKS = declare(
    "gpudirect.no-networks",
    ["warn", "fail"],
    "The pod joins too few of the GPU Networks. It fails if it joins none and has a daemon",
)
_NO_DAEMON = declare(
    "gpudirect.no-daemon",
    ["warn", "fail"],
    "A TCPX or TCPXO pod has no daemon. It fails if an annotation grants devices to the missing container",
)
_NO_DEVICES = declare(
    "gpudirect.no-devices",
    ["warn", "fail"],
    "The annotation `devices.gke.io/container.NAME` lacks devices of the daemon's. It fails if there is none",
)
_DAEMON_INCOMPLETE = declare(
    "gpudirect.daemon-incomplete", ["warn"], "The daemon lacks a mount or a capability"
)
_NO_PLUGIN = declare(
    "gpudirect.no-plugin", ["warn"], "The NCCL plugin is not mounted, or not on the library path"
)
_NO_PROFILE = declare(
    "gpudirect.no-profile", ["warn"], "Nothing gives the workload the plugin's NCCL settings"
)
_NO_MOUNT = declare(
    "gpudirect.no-mount", ["warn"], "The workload lacks TCPXO's aperture devices, or the TCPX daemon's socket"
)
_PART_OF_A_NODE = declare(
    "gpudirect.part-of-a-node", ["warn"], "A TCPX or TCPXO pod has fewer than eight GPUs"
)

_BRINGS_PLUGIN = re.compile(rf"{releases.PLUGIN_IMAGE}|(?<![a-z])(?:gib|tcpxo?)(?![a-z])")
_PROFILES = {
    "tcpx": (
        r"NCCL_GPUDIRECTTCPX_SOCKET_IFNAME",
        "sets NCCL_GPUDIRECTTCPX_SOCKET_IFNAME and the rest of TCPX's NCCL profile",
    ),
    "tcpxo": (
        r"nccl-env-profile|NCCL_FASTRAK_IFNAME",
        f"sources the NCCL profile {LIBRARIES}/nccl-env-profile.sh",
    ),
    "rdma": (
        r"set_nccl_env|NCCL_NET=gIB|NCCL_ENV_PLUGIN|gib/configs",
        f"sources the NCCL profile {GIB_PROFILE}",
    ),
}


def networks(pod: Pod) -> Iterator[Finding]:
    is_asked_for = any(name.startswith(GKE_NETWORK) for one in pod.containers for name in pods.resources(one))
    if not pod.gpudirect or has_own_networks(pod.spec, pod.workload.claims):
        return
    listed = str(pod.annotations.get(INTERFACES_ANNOTATION) or "")
    names = set(re.findall(r"""network["']?\s*:\s*["']([^"']+)""", listed))
    not_for_gpus = "default$|gvnic" if pod.gpudirect == "rdma" else "default$"
    joined = sum(not re.match(not_for_gpus, name) for name in names)
    needed = networks_needed(pod.gpudirect, pod.gpus(pod.containers[0]))
    place = pod.at(pod.annotations, INTERFACES_ANNOTATION) if listed else pod.at(pod.template, "metadata")
    if not listed and not is_asked_for:
        lack = f"joins none of the {needed} GPU networks: it has no annotation {INTERFACES_ANNOTATION}"
        yield _missing(_NO_NETWORKS, pod, place, lack, is_certain=find_daemon(pod.spec) is not None)
    elif names and joined < needed and pod.gpus(pod.containers[0]) is not None:
        yield _missing(_NO_NETWORKS, pod, place, f"joins {joined} GPU networks of the {needed} that it needs")
    elif listed and DEFAULT_INTERFACE_ANNOTATION not in pod.annotations:
        yield _missing(_NO_NETWORKS, pod, place, f"lacks the annotation {DEFAULT_INTERFACE_ANNOTATION}")


def daemon_parts(pod: Pod) -> Iterator[Finding]:
    if pod.gpudirect not in ("tcpx", "tcpxo"):
        return
    daemon = find_daemon(pod.spec)
    if daemon is None:
        name = f"{pod.gpudirect}-daemon"
        lack = f"has no {name} container, without which the plugin cannot receive"
        is_expected = DEVICES_ANNOTATION + name in pod.annotations
        yield _missing(_NO_DAEMON, pod, pod.at(pod.spec, "containers"), lack, is_certain=is_expected)
        return
    lacks = [] if _has_libraries(daemon) else [f"the driver's libraries at {LIBRARIES}"]
    if not is_privileged(daemon):
        yield from _daemon_devices(pod, daemon)
        lacks += [
            f"the mount {path}"
            for path in ("/hostsysfs", "/hostprocsysfs")
            if not pods.mount_at(daemon, path)
        ]
        lacks += [] if pods.has_capability(daemon, "NET_ADMIN") else ["the capability NET_ADMIN"]
    if lacks:
        lack = f"has a daemon that lacks {', '.join(lacks)}"
        yield _missing(_DAEMON_INCOMPLETE, pod, pod.at(daemon), lack)


def workload_parts(pod: Pod) -> Iterator[Finding]:
    if not pod.gpudirect:
        return
    for container in pod.containers:
        gpus = pod.gpus(container)
        if pod.gpudirect != "rdma" and gpus is not None and gpus < GPUS:
            yield _PART_OF_A_NODE.warn(
                pod.at(container, "resources"),
                f"{pod.name(container)} asks for {gpus:g} of the {GPUS} GPUs that GPUDirect needs",
                "Ask for all of the node's GPUs.",
            )
        yield from _mounts(pod, container)
        # Google's test images, and those built on them, have the plugin and the scripts that set it up.
        if not _BRINGS_PLUGIN.search(str(container.get("image"))):
            yield from _plugin(pod, container)
            yield from _profile(pod, container)


def _daemon_devices(pod: Pod, daemon: Json) -> Iterator[Finding]:
    key = f"{DEVICES_ANNOTATION}{daemon.get('name')}"
    listed = str(pod.annotations.get(key) or pod.annotations.get("devices.gke.io/pod") or "")
    missing = devices_missing(listed, str(pod.gpudirect))
    if not listed:
        lack = f"gives its daemon no GPU devices: it has no annotation {key}"
        is_certain = pods.variable(daemon, "NVIDIA_VISIBLE_DEVICES") is None
        yield _missing(_NO_DEVICES, pod, pod.at(daemon), lack, is_certain=is_certain)
    elif missing and "/dev/" in listed:
        yield _missing(
            _NO_DEVICES, pod, pod.at(pod.annotations, key), f"does not give its daemon {', '.join(missing)}"
        )


def _plugin(pod: Pod, container: Json) -> Iterator[Finding]:
    installers = [one for one in pods.items(pod.spec, "initContainers") if one is not find_daemon(pod.spec)]
    if any(_BRINGS_PLUGIN.search(str(one.get("image"))) for one in installers):
        return
    folder = "/usr/local/gib" if pod.gpudirect == "rdma" else LIBRARIES
    if not (pods.mount_over(container, folder) if pod.gpudirect == "rdma" else _has_libraries(container)):
        lack = f"does not mount the node's NCCL plugin at {folder} in {container.get('name')}"
        yield _missing(_NO_PLUGIN, pod, pod.at(container, "volumeMounts"), lack)
    elif not _may_set(pod, container, "LD_LIBRARY_PATH"):
        lack = f"leaves it to the image of {container.get('name')} to have {LIBRARIES} in LD_LIBRARY_PATH"
        yield _missing(_NO_PLUGIN, pod, pod.at(container, "env"), lack)


def _profile(pod: Pod, container: Json) -> Iterator[Finding]:
    pattern, wanted = _PROFILES[str(pod.gpudirect)]
    if not re.search(pattern, pod.words):
        if not pod.waits_for_a_person and not _has_unseen_variables(pod, container):
            yield _missing(_NO_PROFILE, pod, pod.at(container), f"has nothing that {wanted}")
    elif "nccl-env-profile" in pod.words and not _may_set(pod, container, "NCCL_LIB_DIR"):
        lack = "does not set NCCL_LIB_DIR, without which the NCCL profile stops"
        yield _missing(_NO_PROFILE, pod, pod.at(container, "env"), lack)


def _mounts(pod: Pod, container: Json) -> Iterator[Finding]:
    place, daemon = pod.at(container, "volumeMounts"), find_daemon(pod.spec)
    if pod.gpudirect == "tcpxo" and not is_privileged(container):
        variable = "NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY"
        if not any(
            pods.mount_over(container, path) for path in (APERTURES, *_values(pod, container, variable))
        ):
            yield _missing(_NO_MOUNT, pod, place, f"does not mount {APERTURES} in {container.get('name')}")
        elif not _may_set(pod, container, variable) and not pod.waits_for_a_person:
            yield _missing(
                _NO_MOUNT, pod, pod.at(container, "env"), f"does not set {variable} to {APERTURES}"
            )
    if pod.gpudirect == "tcpx" and daemon:
        names = {mount.get("name") for mount in pods.items(container, "volumeMounts")}
        shared = pods.named(daemon, "volumeMounts", names)
        if all(str(mount.get("mountPath")).startswith(("/usr/local/nvidia", "/host")) for mount in shared):
            lack = f"has no volume in which {container.get('name')} finds the daemon's socket, /run/tcpx"
            yield _missing(_NO_MOUNT, pod, place, lack)


def _has_libraries(container: Json) -> bool:
    return pods.mount_over(container, LIBRARIES) is not None


def _values(pod: Pod, container: Json, name: str) -> list[str]:
    return [setting.value for setting in pod.settings(container) if setting.name == name]


def _may_set(pod: Pod, container: Json, name: str) -> bool:
    """In its own environment or in any script; not merely in the daemon's environment."""
    commands = " ".join(map(pods.command_line, [container, *pod.workload.launchers]))
    is_set = pods.variable(container, name) or _values(pod, container, name) or f"{name}=" in commands
    has_scripts = any(
        "configMap" in pods.volume_of(pod.spec, one) for one in pods.items(container, "volumeMounts")
    )
    return bool(
        is_set or (has_scripts and f"export {name}=" in pod.words) or _has_unseen_variables(pod, container)
    )


def _has_unseen_variables(pod: Pod, container: Json) -> bool:
    names = [pods.dig(source, "configMapRef", "name") for source in pods.items(container, "envFrom")]
    return any(name and not pod.survey.config_maps.entries(pod.workload.namespace, name) for name in names)


def _missing(kind: FindingKind, pod: Pod, place: str, lack: str, *, is_certain: bool = False) -> Finding:
    """A runtime never fails for a part that its TrainJobs can add."""
    fails = is_certain and not pod.workload.kind.endswith("TrainingRuntime")
    return kind.at(
        "fail" if fails else "warn",
        place,
        f"{pod.workload.title} is meant for GPUDirect-{str(pod.gpudirect).upper()}, but {lack}",
        f"Run fabricheck inject --gpudirect {pod.gpudirect}, which adds every part.",
    )
