"""The variables that a container will have, as far as the manifests show."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from fabricheck.model.codec import Json
from fabricheck.node.nccl_lists import nccl_integer
from fabricheck.workloads import pods, scripts
from fabricheck.workloads.kinds import Workload, kind_of, objects_in
from fabricheck.workloads.syntax import Document, Places

DEVICE_LISTS = ("NCCL_IB_HCA", "UCX_NET_DEVICES", "NVSHMEM_HCA_LIST")
INTERFACE_LISTS = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")
GID_INDEXES = ("NCCL_IB_GID_INDEX", "NVSHMEM_IB_GID_INDEX")
DETECTABLE = DEVICE_LISTS + INTERFACE_LISTS + GID_INDEXES
SYSTEM_CONF = "/etc/nccl.conf"

_INTERFACE = re.compile(r"lo|(?:eth|en[opsx]|bond|net)\w*(?:\.\d+)?")
_SHELL_OR_SETTINGS = re.compile(r"[^.]*|.*\.(?:sh|bash|conf|env)")
_YAML_VARIABLE = re.compile(r"""^ +["']?([A-Z][A-Z0-9_]+)["']?: +["']?([^"'\s]*)""", re.MULTILINE)


@dataclass(frozen=True)
class Setting:
    """`origin` is `env`, `command`, `ConfigMap`, `launcher`, `init container` or `runtimeEnvYAML`.

    One that is not certain stands in a branch, or in a file that the workload may never read.
    """

    name: str
    value: str
    place: str
    origin: str
    is_certain: bool = True

    @property
    def is_literal(self) -> bool:
        return "$" not in self.value and "`" not in self.value

    @property
    def shown(self) -> str:
        return f"{self.name}={self.value[:100]}"


class ConfigMaps:
    """Those among the manifests, which `envFrom`, `configMapKeyRef` and volumes may draw on."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self._found: dict[tuple[str, str], tuple[Document, Json]] = {}
        for document in documents:
            for body in objects_in(document.value):
                if kind_of(body) == "ConfigMap" and isinstance(body.get("data"), dict):
                    namespace, name = (str(pods.dig(body, "metadata", key)) for key in ("namespace", "name"))
                    self._found[namespace, name] = document, body["data"]

    def entries(self, namespace: Any, name: Any) -> dict[str, tuple[str, str]]:
        """Each key's value and place."""
        return {
            str(key): (_text(value), document.place_of(data, key))
            for document, data in self._data(namespace, name)
            for key, value in data.items()
        }

    def assigned(self, namespace: Any, name: Any, in_use: Collection[str]) -> Iterator[Setting]:
        """What its scripts and files of settings assign. Only those `in_use` are sure to be read."""
        for document, data in self._data(namespace, name):
            for key, text in data.items():
                for one in _assignments_in(str(key), _text(text)):
                    place = document.place_of(data, key, one.end)
                    is_certain = key in in_use and not one.is_conditional
                    yield Setting(one.name, one.value, place, "ConfigMap", is_certain)

    def _data(self, namespace: Any, name: Any) -> list[tuple[Document, Json]]:
        found = self._found.get((str(namespace), str(name))) or self._found.get(("None", str(name)))
        return [found] if found else []


def settings_of(container: Json, workload: Workload, document: Places, maps: ConfigMaps) -> list[Setting]:
    """Weakest first: NCCL's own file, the environment, and then what scripts and launchers assign."""
    namespace, spec = workload.namespace, workload.spec_of(container)
    found = [*_system_conf(container, spec, maps, namespace)]
    found += _environment(container, document, maps, namespace)
    found += _mounted(container, spec, maps, namespace)
    for init in pods.items(spec, "initContainers"):
        if init is not container and _volume_names(init) & _volume_names(container):
            assigned = _assigned(init, document)
            found += [replace(setting, origin="init container", is_certain=False) for setting in assigned]
    found += _assigned(container, document)
    for launcher in workload.launchers:
        words = re.findall(r"\w+", pods.command_line(launcher))
        passed = [one for one in _environment(launcher, document, maps, namespace) if one.name in words]
        found += [replace(one, origin="launcher") for one in (*passed, *_assigned(launcher, document))]
        found += _mounted(launcher, workload.spec_of(launcher), maps, namespace)
    return [*found, *_ray_variables(workload, document)]


def rdma_is_off(settings: Iterable[Setting]) -> bool:
    """A script's fallback for nodes without RDMA does not count."""
    values = [one.value for one in settings if one.name == "NCCL_IB_DISABLE" and one.is_certain]
    return bool(values and nccl_integer(values[-1]))


def is_interface(name: str) -> bool:
    """By its name a network interface, and no RDMA device. `ibp0` and `ib0` can be either."""
    return _INTERFACE.fullmatch(name.strip()) is not None


def is_one_device(name: str) -> bool:
    """`mlx5_0` and `ibp12s0` are; `mlx5` and `mlx5_bond` stand for a family."""
    return not is_interface(name) and bool(re.search(r"\d", re.sub(r"^=?mlx\d", "", name)))


def script_matches(
    container: Json, document: Places, pattern: re.Pattern[str]
) -> Iterator[tuple[re.Match[str], str]]:
    """Matches in the command and its arguments, outside shell comments, with their places."""
    for words in (pods.items(container, "command"), pods.items(container, "args")):
        for index, word in enumerate(map(str, words)):
            for match in scripts.uncommented(pattern, word):
                yield match, document.place_of(words, index, match.end())


def _environment(container: Json, document: Places, maps: ConfigMaps, namespace: Any) -> list[Setting]:
    found: dict[str, Setting] = {}
    for source in pods.items(container, "envFrom"):
        for key, (value, place) in maps.entries(namespace, pods.dig(source, "configMapRef", "name")).items():
            name = f"{source.get('prefix') or ''}{key}"
            found[name] = Setting(name, value, place, "ConfigMap")
    for entry in pods.items(container, "env"):
        name, reference = str(entry.get("name")), pods.dig(entry, "valueFrom", "configMapKeyRef")
        known = maps.entries(namespace, pods.dig(reference, "name")).get(str(pods.dig(reference, "key")))
        found.pop(name, None)
        if known:
            found[name] = Setting(name, *known, "ConfigMap")
        elif not entry.get("valueFrom"):
            found[name] = Setting(name, _text(entry.get("value")), document.place_of(entry), "env")
    return list(found.values())


def _assigned(container: Json, document: Places) -> Iterator[Setting]:
    for words in (pods.items(container, "command"), pods.items(container, "args")):
        for index, word in enumerate(map(str, words)):
            if word in ("-genv", "-env"):
                word = " ".join(map(str, words[index : index + 3]))
            for one in scripts.assignments(word):
                place = document.place_of(words, index, one.end)
                yield Setting(one.name, one.value, place, "command", not one.is_conditional)


def _mounted(container: Json, spec: Json, maps: ConfigMaps, namespace: Any) -> Iterator[Setting]:
    """A file is in use if the command names it, and has no branches that may pass it by."""
    command = pods.command_line(container)
    named = (
        () if scripts.has_branches(command) else set(re.findall(r"[\w.-]+\.(?:sh|bash|py|env)\b", command))
    )
    for volume in pods.named(spec, "volumes", _volume_names(container)):
        yield from maps.assigned(namespace, pods.dig(volume, "configMap", "name"), named)


def _system_conf(container: Json, spec: Json, maps: ConfigMaps, namespace: Any) -> Iterator[Setting]:
    if mount := pods.mount_at(container, SYSTEM_CONF):
        name = pods.dig(pods.volume_of(spec, mount), "configMap", "name")
        yield from (
            one for one in maps.assigned(namespace, name, [str(mount.get("subPath"))]) if one.is_certain
        )


def _ray_variables(workload: Workload, document: Places) -> Iterator[Setting]:
    """A RayJob gives them to every worker. They are YAML within a string."""
    spec, field = workload.body.get("spec"), "runtimeEnvYAML"
    for match in _YAML_VARIABLE.finditer(_text(pods.dig(spec, field))):
        yield Setting(match[1], match[2], document.place_of(spec, field, match.end()), field)


def _assignments_in(file: str, text: str) -> Iterable[scripts.Assignment]:
    if file.endswith(".py"):
        return scripts.python_assignments(text)
    return scripts.assignments(text) if _SHELL_OR_SETTINGS.fullmatch(file) else ()


def _volume_names(container: Json) -> set[Any]:
    return {mount.get("name") for mount in pods.items(container, "volumeMounts")}


def _text(value: Any) -> str:
    return "" if value is None else str(value)
