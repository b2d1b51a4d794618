"""What GKE's GPUDirect-TCPX, -TCPXO and -RDMA need of a pod, and what a pod has of that."""

from __future__ import annotations

import re

from fabricheck.model.codec import Json
from fabricheck.workloads import pods, releases
from fabricheck.workloads.claims import Claims
from fabricheck.workloads.daemon import daemon_mode, find_daemon

PLUGIN_ANNOTATION = "fabricheck/gpudirect-plugin"
INTERFACES_ANNOTATION = "networking.gke.io/interfaces"
DEFAULT_INTERFACE_ANNOTATION = "networking.gke.io/default-interface"
DEVICES_ANNOTATION = "devices.gke.io/container."  # and the container's name
APERTURES = "/dev/aperture_devices"
LEAST_SHM_BYTES = 2**30
NODE_PROGRAMS = "/home/kubernetes/bin"
NETWORKS = {
    "tcpx": {f"eth{n}": f"vpc{n}" for n in range(1, 5)},
    "tcpxo": {f"eth{n}": f"vpc{n}" for n in range(1, 9)},
    "rdma": {f"eth{n + 2}": f"rdma-{n}" for n in range(8)},
}
GPUS = 8  # on every machine type that has GPUDirect, but for A4X
A4X_GPUS = 4  # each with an RDMA network
_GPU_DEVICES = (*(f"/dev/nvidia{n}" for n in range(GPUS)), "/dev/nvidiactl", "/dev/nvidia-uvm")


def networks_needed(mode: str, gpus: float | None) -> int:
    return A4X_GPUS if mode == "rdma" and gpus == A4X_GPUS else len(NETWORKS[mode])


def has_own_networks(spec: Json, claims: Claims) -> bool:
    """It has the node's own interfaces, or may claim them."""
    is_claimed = any(device.kind in ("rdma", "unknown") for device in claims.of_pod(None, spec))
    return spec.get("hostNetwork") is True or is_claimed


def devices_missing(listed: str, mode: str) -> list[str]:
    """Of those that the daemon needs, the ones that the annotation lacks."""
    needed = [*_GPU_DEVICES, *(["/dev/dmabuf_import_helper"] if mode == "tcpxo" else [])]
    return [path for path in needed if path not in re.findall(r"/dev/[\w-]+", listed)]


def gpudirect_mode(template: Json) -> str | None:
    """The transport that a pod is already set up for, by us or by hand."""
    if daemon := find_daemon(template["spec"]):
        return daemon_mode(daemon)
    paths = [str(pods.dig(volume, "hostPath", "path")) for volume in pods.items(template, "spec", "volumes")]
    return "rdma" if any(pods.within(path, f"{NODE_PROGRAMS}/gib") for path in paths) else None


def plugin_in(template: Json, mode: str) -> str | None:
    """The version of the NCCL plugin's image, if one of the pod's containers runs it."""
    images = [container.get("image") for container in pods.all_containers(template["spec"])]
    ours = [image for image in images if releases.mode_of(image, releases.PLUGIN_IMAGE) == mode]
    return next(filter(None, (releases.tag_of(image, releases.PLUGIN_IMAGE) for image in ours)), None)
