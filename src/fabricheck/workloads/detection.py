"""Adding RDMA detection to a pod template, and taking it out again.

The annotation `fabricheck/detect` lists what was added. It is a stored format: every later release must
be able to remove what format 1 describes.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from fabricheck.model.codec import Json
from fabricheck.model.errors import InputError
from fabricheck.workloads import pods
from fabricheck.workloads.options import DetectionOptions
from fabricheck.workloads.syntax import unshared
from fabricheck.workloads.variables import SYSTEM_CONF

ANNOTATION = "fabricheck/detect"
FORMAT = 1
SCRIPT_KEY, ZIP_KEY = "detect.sh", "detect.zip"
_PROGRAM_FOLDER = "/fabricheck-detect"
WRAPPER_NAME = "fabricheck"
NODE_VARIABLE = "FABRICHECK_NODE_NAME"
_BEARS_ON_DETECTION = re.compile(
    r"(NCCL|GLOO|UCX|NVSHMEM|FI|MELLANOX)_.*|(LD_LIBRARY_|PYTHON)?PATH|(PYTHON)?HOME"
)
_SYSTEM_FOLDERS = ("/sys", "/dev/infiniband", "/usr", "/opt", "/bin", "/lib", "/lib64")


def add_detection(
    template: Json, containers: list[Json], config_map: str, options: DetectionOptions, *, wrap: bool
) -> list[str]:
    """Returns what the owner should be told."""
    spec, notes = template["spec"], []
    # Fields that are there but empty, so that removal can leave them so.
    empty = {path: unshared(owner[key]) for path, owner, key in _fields(template) if not owner.get(key, True)}
    inits, volumes = [], []
    for container in containers:
        volumes.append(pods.add_volume(spec, "nccl-env", {"emptyDir": {}}))
        names = {one.get("name") for one in pods.all_containers(spec)}
        inits.append(_init_container(pods.unused_name("detect-rdma", names), spec, container, options))
        pods.add_init_container(spec, inits[-1], containers)
    program = pods.add_volume(spec, "fabricheck-detect", {"configMap": {"name": config_map}})
    for container, init, volume in zip(containers, inits, volumes, strict=True):
        folder = _free_folder(container, options.mount_path)
        init["command"] += [folder, *detect_flags(options)]
        pods.add_mount(init, volume, folder)
        pods.add_mount(init, program, _PROGRAM_FOLDER, readOnly=True)
        notes += _deliver(container, volume, folder, wrap)
    init_names = [init["name"] for init in inits]
    record = {"format": FORMAT, "initContainers": init_names, "volumes": [*volumes, program]}
    if empty:
        record["empty"] = empty
    pods.metadata(template, "annotations")[ANNOTATION] = json.dumps(record)
    return notes


def detect_flags(options: DetectionOptions) -> list[str]:
    return [*(["--require-rdma"] if options.require_rdma else []), *options.detect_arg]


def node_variables(flags: list[str]) -> list[Json]:
    """What detection needs in order to name the node on which it stops a pod."""
    node = {"name": NODE_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    return [node] if "--require-rdma" in flags else []


def remove_detection(template: Json) -> None:
    record = record_of(template)
    if record is None:
        return
    spec, was_filled = template["spec"], {path for path, owner, key in _fields(template) if owner.get(key)}
    del template["metadata"]["annotations"][ANNOTATION]
    for field in ("initContainers", "volumes"):
        _take(spec, field, pods.named(spec, field, record[field]))
    for container in pods.all_containers(spec):
        mounts = pods.named(container, "volumeMounts", record["volumes"])
        _take(container, "volumeMounts", mounts)
        for mount in mounts:
            _take(container, "env", [_conf_variable(mount.get("mountPath"))])
        if mounts and pods.items(container, "command")[3:4] == [WRAPPER_NAME]:
            del container["command"][:4]
    for path, owner, key in reversed(list(_fields(template))):
        if path in was_filled and not owner[key]:
            if path in record["empty"]:
                owner[key] = record["empty"][path]
            else:
                del owner[key]


def record_of(template: Json) -> Json | None:
    text = pods.dig(template, "metadata", "annotations", ANNOTATION)
    if text is None:
        return None
    try:
        record: Json = {"empty": {}, **json.loads(text)}
        if record["format"] > FORMAT:
            raise InputError("a later fabricheck injected this; upgrade to change it")
        lists = [record["initContainers"], record["volumes"]]
        if all(isinstance(one, list) for one in lists) and isinstance(record["empty"], dict):
            return record
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise InputError(f"the annotation {ANNOTATION} is damaged; restore it, or delete it and what it added")


def config_map_of(template: Json) -> str | None:
    ours = (record_of(template) or {}).get("volumes", ())
    volumes = pods.named(template["spec"], "volumes", ours)
    return next((str(name) for one in volumes if (name := pods.dig(one, "configMap", "name"))), None)


def out_of_date(template: Json, container: Json) -> list[str]:
    """What the container's detection no longer has in common with it."""
    record, spec = record_of(template), template["spec"]
    if record is None:
        return []
    shared = [mount.get("name") for mount in pods.named(container, "volumeMounts", record["volumes"])]
    for init in pods.named(spec, "initContainers", record["initContainers"]):
        if pods.named(init, "volumeMounts", shared):
            theirs = [one for one in _variables_for(container) if one.get("name") != "NCCL_CONF_FILE"]
            ours = ("NCCL_CONF_FILE", NODE_VARIABLE)
            copies = [one for one in pods.items(init, "env") if one.get("name") not in ours]
            names = [str(one.get("name")) for one in theirs + copies if (one in theirs) != (one in copies)]
            asked, copied = pods.resources(container), pods.resources(init)
            names += [name for name in asked | copied if "/" in name and asked.get(name) != copied.get(name)]
            return list(dict.fromkeys(names))
    return []


def _init_container(name: str, spec: Json, container: Json, options: DetectionOptions) -> Json:
    """Kubernetes hands an init container's devices on to the containers after it.

    Asking for the same resources therefore costs nothing, gives the same adapters beside the same GPUs,
    and keeps the pod's quality-of-service class.
    """
    init = {
        "name": name,
        "image": options.init_image or container.get("image"),
        "imagePullPolicy": None if options.init_image else container.get("imagePullPolicy"),
        "command": ["/bin/sh", f"{_PROGRAM_FOLDER}/{SCRIPT_KEY}"],
        "envFrom": container.get("envFrom"),
        "env": _variables_for(container) + node_variables(detect_flags(options)),
        "resources": container.get("resources"),
        "securityContext": container.get("securityContext"),
        "volumeMounts": _mounts_for(spec, container),
    }
    if not init["image"]:
        raise InputError(
            f"container {container.get('name')} names no image to detect with; give --init-image"
        )
    return {key: unshared(value) for key, value in init.items() if value}


def _variables_for(container: Json) -> list[Json]:
    """Those that detection must respect, and the earlier ones that they refer to."""
    chosen: list[Json] = []
    references = " ".join(str(one.get("subPathExpr")) for one in pods.items(container, "volumeMounts"))
    for entry in reversed(pods.items(container, "env")):
        name = str(entry.get("name"))
        if _BEARS_ON_DETECTION.fullmatch(name) or f"$({name})" in references:
            chosen.insert(0, entry)
            references += str(entry.get("value"))
    return chosen


def _mounts_for(spec: Json, container: Json) -> list[Json]:
    """Whatever may hold devices, Python or NCCL's own files; not the workload's data."""
    named = [(pods.variable(container, name) or {}).get("value") for name in ("NCCL_CONF_FILE", "PATH")]
    needed = [SYSTEM_CONF, *(path for value in named if value for path in str(value).split(":"))]
    return [
        mount
        for mount in pods.items(container, "volumeMounts")
        if (path := str(mount.get("mountPath"))) != "/dev/shm"
        and (
            "hostPath" in pods.volume_of(spec, mount)
            or path.endswith("/.nccl.conf")
            or any(pods.within(path, folder) for folder in _SYSTEM_FOLDERS)
            or any(pods.within(file, path) for file in needed)
        )
    ]


def _free_folder(container: Json, asked: str | None) -> str:
    used = [mount.get("mountPath") for mount in pods.items(container, "volumeMounts")]
    used.append(container.get("workingDir"))
    if asked:
        if pods.mount_at(container, asked.rstrip("/")):
            raise InputError(f"container {container.get('name')} already has a volume at {asked}")
        return asked.rstrip("/")
    # A command that speaks of /shared means a folder of the image's own.
    is_spoken_of = re.search(r"(?<![\w./-])/shared(?![\w.-]|/nccl)", pods.command_line(container))
    taken = {"/" + path.split("/")[1] for path in map(str, used) if path.startswith("/")}
    return pods.unused_name("/nccl-env", taken) if is_spoken_of or "/shared" in taken else "/shared"


def _deliver(container: Json, volume: str, folder: str, wrap: bool) -> list[str]:
    name, notes = container.get("name"), []
    has_own_conf = pods.mount_over(container, SYSTEM_CONF) is not None
    pods.add_mount(container, volume, folder)
    if not has_own_conf:
        pods.add_mount(container, volume, SYSTEM_CONF, subPath="nccl.conf")
    elif pods.variable(container, "NCCL_CONF_FILE") is None:
        pods.ensure(container, "env", []).append(_conf_variable(folder))
        notes.append(f"{name} mounts its own {SYSTEM_CONF}, so it gets NCCL_CONF_FILE (NCCL 2.23.4 or later)")
    if wrap and container.get("command"):
        container["command"][:0] = ["/bin/sh", "-c", f'. {folder}/nccl-env.sh; exec "$@"', WRAPPER_NAME]
    else:
        why = "its command is not wrapped" if container.get("command") else "it has no command to wrap"
        notes.append(
            f"{name} gets NCCL's settings, but {why}: GLOO_SOCKET_IFNAME, UCX_NET_DEVICES and "
            f"NVSHMEM_HCA_LIST will not arrive unless its program sources {folder}/nccl-env.sh"
        )
    return notes


def _conf_variable(folder: Any) -> Json:
    return {"name": "NCCL_CONF_FILE", "value": f"{folder}/nccl.conf"}


def _take(owner: Json, key: str, unwanted: list[Json]) -> None:
    if owner.get(key):
        owner[key] = [item for item in owner[key] if item not in unwanted]


def _fields(template: Json) -> Iterator[tuple[str, Json, str]]:
    """The fields that detection may have to create, outer ones first: a name, the owner and the key."""
    yield "metadata", template, "metadata"
    yield "annotations", template.get("metadata") or {}, "annotations"
    for key in ("initContainers", "volumes"):
        yield key, template["spec"], key
    for container in pods.lasting_containers(template["spec"]):
        for key in ("volumeMounts", "env"):
            yield f"{container.get('name')}.{key}", container, key
