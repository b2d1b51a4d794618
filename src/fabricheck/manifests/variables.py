"""The variables that a container will have, as far as the manifests show."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from fabricheck.manifests import pods
from fabricheck.manifests.kinds import kind_of, objects_in
from fabricheck.manifests.syntax import Document
from fabricheck.model.codec import Json
from fabricheck.node.nccl_lists import nccl_integer

DEVICE_LISTS = ("NCCL_IB_HCA", "UCX_NET_DEVICES", "NVSHMEM_HCA_LIST")
INTERFACE_LISTS = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")
GID_INDEXES = ("NCCL_IB_GID_INDEX", "NVSHMEM_IB_GID_INDEX")
DETECTABLE = DEVICE_LISTS + INTERFACE_LISTS + GID_INDEXES

_ASSIGNMENT = re.compile(
    r"""(?<![\w${])((?:NCCL|GLOO|UCX|NVSHMEM)_[A-Z0-9_]+)=("[^"\n]*"|'[^'\n]*'|[$`][^\n;]*|[^\s;&|"']*)"""
)


@dataclass(frozen=True)
class Setting:
    """`origin` is `env`, `command` or `ConfigMap`."""

    name: str
    value: str
    place: str
    origin: str

    @property
    def is_literal(self) -> bool:
        return "$" not in self.value and "`" not in self.value


class ConfigMaps:
    """Those among the manifests, which `envFrom` and `configMapKeyRef` may draw on."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self._found = {
            (str(pods.dig(body, "metadata", "namespace")), str(pods.dig(body, "metadata", "name"))): (
                one,
                body,
            )
            for one in documents
            for body in objects_in(one.value)
            if kind_of(body) == "ConfigMap" and isinstance(body.get("data"), dict)
        }

    def entries(self, namespace: Any, name: Any) -> dict[str, tuple[str, str]]:
        """Each key's value and place."""
        found = self._found.get((str(namespace), str(name))) or self._found.get(("None", str(name)))
        if not found:
            return {}
        document, data = found[0], found[1]["data"]
        return {str(key): (_text(value), document.place_of(data, key)) for key, value in data.items()}


def settings_of(container: Json, document: Document, maps: ConfigMaps, namespace: Any) -> list[Setting]:
    """Those of the environment, each name once, and then those that the command assigns."""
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
    return [*found.values(), *_assignments(container, document)]


def rdma_is_off(settings: Iterable[Setting]) -> bool:
    values = [setting.value for setting in settings if setting.name == "NCCL_IB_DISABLE"]
    return bool(values and nccl_integer(values[-1]))


def script_matches(
    container: Json, document: Document, pattern: re.Pattern[str]
) -> Iterator[tuple[re.Match[str], str]]:
    """Matches in the command and its arguments, outside shell comments, with their places."""
    for words in (pods.items(container, "command"), pods.items(container, "args")):
        for index, word in enumerate(map(str, words)):
            for match in pattern.finditer(word):
                before = word[word.rfind("\n", 0, match.start()) + 1 : match.start()]
                if not re.search(r"(?:^|\s)#", before):
                    yield match, document.place_of(words, index, match.end())


def _assignments(container: Json, document: Document) -> Iterator[Setting]:
    for match, place in script_matches(container, document, _ASSIGNMENT):
        before = match.string[match.string.rfind("\n", 0, match.start()) + 1 : match.start()]
        if not re.search(r"\b(?:echo|printf|grep)\b[^;&|]*$", before):
            yield Setting(match[1], match[2].strip("\"'"), place, "command")


def _text(value: Any) -> str:
    return "" if value is None else str(value)
