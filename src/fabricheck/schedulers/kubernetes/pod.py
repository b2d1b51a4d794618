"""The pod that every node of a run gets."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from fabricheck.model.codec import Json
from fabricheck.model.errors import InputError
from fabricheck.model.redaction import looks_secret
from fabricheck.schedulers.kubernetes.api.nodes import GPU_TOLERATIONS, Node, parse_quantity, pod_requests
from fabricheck.schedulers.kubernetes.api.platforms import gke_networks
from fabricheck.schedulers.kubernetes.hardware import Hardware
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.schedulers.kubernetes.patch import merge
from fabricheck.schedulers.target import Target
from fabricheck.workloads.gpudirect import GpuDirect, add_gpudirect
from fabricheck.workloads.gpudirect_facts import networks_needed
from fabricheck.workloads.pods import MULTUS

CONTAINER, AGENT_VOLUME = "agent", "fabricheck-agent"
AGENT_KEY, TOKEN_KEY = "agent.zip", "run.token"
DEFAULT_PORT = 29500
NODE_VARIABLE = "FABRICHECK_AGENT_NODE"
CORDON: Json = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"}
_FOLDER = "/opt/fabricheck-agent"
_TOLERATION = re.compile(r"([^=:\s]+)(?:=([^=:\s]*))?(?::(NoSchedule|PreferNoSchedule|NoExecute))?")
# Without a request a pod is the first to be evicted, and a namespace with a quota refuses it.
_LEAST_REQUESTS = {"cpu": "100m", "memory": "256Mi"}
_GKE_RDMA_NETWORKS = (4, 8)  # A4X has four
_GKE_RDMA_CLASS = "mrdma.google.com"


def agent_command(target: Target, command: str) -> list[str]:
    port, token = str(target.port or DEFAULT_PORT), f"{_FOLDER}/{TOKEN_KEY}"
    program = [target.python or "python3", f"{_FOLDER}/{AGENT_KEY}"]
    return [*program, command, "--port", port, "--token-file", token]


def variables(target: Target, options: KubernetesOptions) -> dict[str, str]:
    """What the user asked to be set; `--env` has the last word."""
    settings = {
        "NCCL_DEBUG": options.nccl_debug,
        "NCCL_IB_DISABLE": None if options.ib is None else int(not options.ib),
        "NCCL_IB_GID_INDEX": options.gid_index,
        "NCCL_IB_TC": options.traffic_class,
    }
    return {name: str(value) for name, value in settings.items() if value is not None} | target.variables


def plain_template(name: str, target: Target, options: KubernetesOptions, hardware: Hardware) -> Json:
    """`name` is that of the run's ConfigMap and Secret. Each Job adds its arguments and its nodes."""
    # One volume for both, so that no container starts before the Secret exists.
    agent = [
        {"configMap": {"name": name}},
        {"secret": {"name": name, "items": [{"key": TOKEN_KEY, "path": TOKEN_KEY}]}},
    ]
    shared_memory = {"medium": "Memory", "sizeLimit": _amount("--shm-size", options.shm_size)}
    annotations = {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    }
    if options.network:
        annotations[MULTUS] = ",".join(options.network)
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 5,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "dnsPolicy": "ClusterFirstWithHostNet",  # also right without hostNetwork, which a patch may add
        "tolerations": [*map(dict, GPU_TOLERATIONS), *map(_toleration, options.toleration)],
        "containers": [_container(name, target, options, hardware)],
        "volumes": [
            {"name": AGENT_VOLUME, "projected": {"sources": agent}},
            {"name": "shm", "emptyDir": shared_memory},
        ],
    }
    if options.host_network:
        spec["hostNetwork"] = True
        agent_of({"spec": spec})["securityContext"] = {"runAsUser": 0, "capabilities": {"add": ["NET_RAW"]}}
    if options.pull_secret:
        spec["imagePullSecrets"] = [{"name": secret} for secret in options.pull_secret]
    # A mesh's proxy would sit in the path that is being measured.
    labels = {"sidecar.istio.io/inject": "false"}
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def gpudirect_for(
    options: KubernetesOptions, hardware: Hardware, nodes: Sequence[Node], version: str
) -> GpuDirect | None:
    """On GKE the RDMA resources alone bring no interface into a pod, so the shape comes by itself."""
    found = hardware.gke_networks if len(hardware.gke_networks) in _GKE_RDMA_NETWORKS else ()
    has_networks = found or _GKE_RDMA_CLASS in hardware.amounts
    mode = options.gpudirect or ("rdma" if has_networks and hardware.gpus else None)
    if mode is None:
        versions = options.plugin_version or options.daemon_version
        if versions or options.daemon_image or options.gpudirect_networks:
            raise InputError("the options for GPUDirect's plugin, daemon and networks need --gpudirect")
        return None
    return GpuDirect(
        mode,
        plugin=options.plugin_version,
        daemon=options.daemon_version,
        daemon_image=options.daemon_image,
        networks=options.gpudirect_networks or (found if mode == "rdma" else _tcpx_networks(mode, nodes)),
        kubernetes_version=version,
    )


def _tcpx_networks(mode: str, nodes: Sequence[Node]) -> tuple[str, ...]:
    """Each cluster names them itself, and a pod that joins an unknown one never starts."""
    wanted = networks_needed(mode, gpus=None)
    return next((tuple(names) for names in map(gke_networks, nodes) if len(names) == wanted), ())


def finish_template(template: Json, gpudirect: GpuDirect | None, patch: Json) -> tuple[Json, list[str]]:
    """The patch comes last, so that it can change anything. Also gives notes for the user."""
    notes = add_gpudirect(template, gpudirect, workloads=[agent_of(template)]) if gpudirect else []
    template = merge(template, patch)
    _check_patched(template["spec"])
    resources = agent_of(template).setdefault("resources", {})
    for resource, amount in _LEAST_REQUESTS.items():
        if resource not in resources.get("limits", {}):
            resources.setdefault("requests", {}).setdefault(resource, amount)
    return template, notes


def agent_of(template: Json) -> Json:
    agent: Json = next(one for one in template["spec"]["containers"] if one["name"] == CONTAINER)
    return agent


def memory_limit(template: Json) -> int | None:
    with suppress(KeyError):
        return int(parse_quantity(agent_of(template)["resources"]["limits"]["memory"]))
    return None


def _container(name: str, target: Target, options: KubernetesOptions, hardware: Hardware) -> Json:
    # Without its resource, an image's NVIDIA_VISIBLE_DEVICES=all would open other people's GPUs.
    settings = ({"NVIDIA_VISIBLE_DEVICES": "void"} if target.cpu else {}) | variables(target, options)
    return {
        "name": CONTAINER,
        "image": target.image,
        "command": agent_command(target, "supervise"),
        "env": [
            {"name": NODE_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            *(_variable(key, value, name) for key, value in settings.items()),
        ],
        "resources": {
            "requests": _amounts("--request", options.request),
            "limits": hardware.limits | _amounts("--limit", options.limit),
        },
        "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}} if options.ipc_lock else {},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": AGENT_VOLUME, "mountPath": _FOLDER, "readOnly": True},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }


def _variable(name: str, value: str, secret: str) -> Json:
    if is_secret(name, value):
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}}
    return {"name": name, "value": value.replace("$", "$$")}  # the kubelet would expand $(NAME)


def is_secret(name: str, value: str) -> bool:
    """Such a variable goes by Secret: more people may read pods than secrets."""
    return looks_secret(name) or re.search(r"://[^/\s]+@", value) is not None


def _toleration(text: str) -> Json:
    if not (match := _TOLERATION.fullmatch(text)):
        raise InputError(
            f"--toleration takes KEY[=VALUE][:EFFECT], such as dedicated=ml:NoSchedule; not {text!r}"
        )
    key, value, effect = match.groups()
    operator = "Exists" if value is None else "Equal"
    fields = {"key": key, "operator": operator, "value": value, "effect": effect}
    return {name: field for name, field in fields.items() if field is not None}


def _amounts(flag: str, items: Sequence[str]) -> dict[str, str]:
    pairs = [item.partition("=") for item in items]
    if bad := [name for name, equals, _ in pairs if not (name and equals)]:
        raise InputError(f"{flag} takes NAME=AMOUNT, such as memory=16Gi; not {bad[0]!r}")
    return {name: _amount(flag, amount) for name, _, amount in pairs}


def _amount(flag: str, text: str) -> str:
    try:
        parse_quantity(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from error
    return text.strip()


def _check_patched(spec: Json) -> None:
    """Just what we go on to read. The server checks the rest."""
    try:
        if CONTAINER not in [container["name"] for container in spec["containers"]]:
            raise ValueError(f"it removes the container `{CONTAINER}`")
        for container in [*spec.get("initContainers", ()), *spec["containers"]]:
            if not container.get("image"):
                name = container["name"]
                raise ValueError(f"container `{name}` has no image; the run's own is `{CONTAINER}`")
        if "nodeName" in spec:
            raise ValueError("it sets `nodeName`; choose nodes with --nodes")
        mappings = [spec.get("nodeSelector", {}), *spec.get("tolerations", ())]
        if not all(isinstance(mapping, dict) for mapping in mappings):
            raise ValueError("`nodeSelector` and each toleration must be mappings")
        pod_requests(spec)
    except ValueError as error:
        raise InputError(f"--pod-patch: {error}") from error
    except (TypeError, KeyError, AttributeError) as error:
        problem = "its containers or their resources do not have a pod's shape"
        raise InputError(f"--pod-patch: {problem}") from error
