"""Reading and changing a pod template that is plain dicts and lists. A null field counts as absent."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from itertools import chain, count
from pathlib import PurePosixPath
from typing import Any

from fabricheck.fabric.platforms import is_gpu_resource
from fabricheck.fabric.readers.node_labels import HOSTNAME_LABEL
from fabricheck.model.codec import Json

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
MULTUS = "k8s.v1.cni.cncf.io/networks"
KUEUE_POD_SET = "kueue.x-k8s.io/podset-"
_MULTIPLES = {"": 1, "m": 1e-3, "k": 1e3}
_MULTIPLES |= {unit: 1000**power for power, unit in enumerate("MGTPE", 2)}
_MULTIPLES |= {unit + "i": 1024**power for power, unit in enumerate("KMGTPE", 1)}


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def items(value: Any, *keys: str) -> list[Any]:
    return dig(value, *keys) or []


def named(owner: Json, key: str, names: Collection[Any]) -> list[Json]:
    """The items of a list that have one of these names."""
    return [item for item in items(owner, key) if item.get("name") in names]


def ensure(owner: Json, key: str, empty: Any, *, before: str | None = None) -> Any:
    """The field, made if need be; `before` puts a new one where people look for it."""
    is_new = key not in owner
    if owner.get(key) is None:
        owner[key] = empty
    if is_new and before in owner:
        keys = list(owner)
        for later in keys[keys.index(before) : -1]:
            owner[later] = owner.pop(later)
    return owner[key]


def metadata(template: Json, field: str) -> Json:
    """The template's `labels` or `annotations`, ready to be changed."""
    found: Json = ensure(ensure(template, "metadata", {}, before="spec"), field, {})
    return found


def drop(owner: Json, key: str, unwanted: Collection[Any]) -> None:
    """Take items out of a list, and the list too if that empties it."""
    if unwanted:
        owner[key] = [item for item in owner[key] if item not in unwanted]
        if not owner[key]:
            del owner[key]


def unused_name(name: str, taken: Collection[Any]) -> str:
    candidates = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def all_containers(spec: Json) -> list[Json]:
    return items(spec, "initContainers") + items(spec, "containers")


def lasting_containers(spec: Json) -> list[Json]:
    """The native sidecars and the ordinary containers, which run side by side."""
    sidecars = [one for one in items(spec, "initContainers") if one.get("restartPolicy") == "Always"]
    return sidecars + items(spec, "containers")


def add_init_container(spec: Json, init: Json, served: list[Json]) -> None:
    """As late as it can be, and so before those of the `served` containers that are sidecars."""
    inits = ensure(spec, "initContainers", [], before="containers")
    inits.insert(next((index for index, one in enumerate(inits) if one in served), len(inits)), init)


def resources(container: Json) -> Json:
    """What the container asks for, without what it sets to zero."""
    asked = (dig(container, "resources", "requests") or {}) | (dig(container, "resources", "limits") or {})
    return {
        str(name): amount for name, amount in asked.items() if amount is not None and quantity(amount) != 0
    }


def gpu_count(container: Json) -> float | None:
    """None where a placeholder or a claim hides the number."""
    amounts = [amount for name, amount in resources(container).items() if is_gpu_resource(name)]
    return quantity(amounts[0]) if amounts else None


def asks_for_gpus(container: Json) -> bool:
    """Of a device plugin; `claims` knows the other way."""
    return any(map(is_gpu_resource, resources(container)))


def quantity(amount: Any) -> float | None:
    """A Kubernetes quantity such as `8`, `500M` or `1Gi`; None for anything else."""
    match = re.fullmatch(r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)([a-zA-Z]*)", str(amount))
    return float(match[1]) * _MULTIPLES[match[2]] if match and match[2] in _MULTIPLES else None


def variable(container: Json, name: str) -> Json | None:
    """The `env` entry that counts, which is the last of that name."""
    return next((entry for entry in reversed(items(container, "env")) if entry.get("name") == name), None)


def default_variables(container: Json, values: Mapping[str, str]) -> None:
    for name, value in values.items():
        if variable(container, name) is None:
            ensure(container, "env", []).append({"name": name, "value": value})


def remove_variable(container: Json, name: str) -> None:
    drop(container, "env", named(container, "env", [name]))


def keep_apart(spec: Json, labels: Json) -> None:
    """No two pods with these labels share a node."""
    apart = ensure(ensure(spec, "affinity", {}), "podAntiAffinity", {})
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": HOSTNAME_LABEL}
    ensure(apart, REQUIRED, []).append(term)


def within(path: Any, folder: Any) -> bool:
    return PurePosixPath(str(path)).is_relative_to(str(folder))


def mount_at(container: Json, path: str) -> Json | None:
    """The mount that is exactly at `path`."""
    mounts = items(container, "volumeMounts")
    return next((one for one in mounts if str(one.get("mountPath")).rstrip("/") == path), None)


def mount_over(container: Json, path: str) -> Json | None:
    """The mount that `path` lies in."""
    mounts = [one for one in items(container, "volumeMounts") if within(path, one.get("mountPath"))]
    return max(mounts, key=lambda mount: len(str(mount["mountPath"])), default=None)


def volume_of(spec: Json, mount: Json) -> Json:
    return next((volume for volume in items(spec, "volumes") if volume.get("name") == mount.get("name")), {})


def add_volume(spec: Json, name: str, source: Json) -> str:
    """Returns the name that it got."""
    mounts = [mount for container in all_containers(spec) for mount in items(container, "volumeMounts")]
    name = unused_name(name, {one.get("name") for one in items(spec, "volumes") + mounts})
    ensure(spec, "volumes", []).append({"name": name, **source})
    return name


def add_mount(container: Json, volume: str, path: str, **more: Any) -> None:
    ensure(container, "volumeMounts", []).append({"name": volume, "mountPath": path, **more})


def add_capabilities(container: Json, *names: str) -> None:
    for name in names:
        if not has_capability(container, name):
            capabilities = ensure(ensure(container, "securityContext", {}), "capabilities", {})
            ensure(capabilities, "add", []).append(name)


def has_capability(container: Json, name: str) -> bool:
    added = {str(one).upper() for one in items(container, "securityContext", "capabilities", "add")}
    privileged = dig(container, "securityContext", "privileged") is True
    return privileged or bool(added & {name, f"CAP_{name}", "ALL"})


def command_line(container: Json) -> str:
    return " ".join(map(str, items(container, "command") + items(container, "args")))
