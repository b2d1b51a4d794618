"""The devices that pods get by Dynamic Resource Allocation."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from fabricheck.fabric import platforms
from fabricheck.model.codec import Json
from fabricheck.workloads import pods

DeviceKind = Literal["gpu", "rdma", "domain", "other", "unknown"]

_SPEAKS_OF_DOMAIN = re.compile(r"compute-?domain|imex|channel")
_SPEAKS_OF_GPU = re.compile(r"gpu|(?<![a-z])(?:mig|g?[abh][1-3]00|mi\d{3}x?)(?![a-z])")
_SPEAKS_OF_NETWORK = re.compile(r"dra\.?net|netdev|sriov|(?<![a-z])(?:nic|vf)s?(?![a-z])")


@dataclass(frozen=True)
class Device:
    """`count` is None for all that the node has, or where the input does not say."""

    kind: DeviceKind
    count: float | None
    source: str  # the name of the claim's template
    device_class: str = ""


class Claims:
    """A claim is judged by its device classes if its template is among the manifests, else by its names."""

    def __init__(self, objects: Iterable[Any] = ()) -> None:
        self._requests: dict[tuple[str, str], Any] = {}
        self._classes: dict[str, str] = {}
        self._channels: set[str] = set()
        for body in objects:
            kind, spec = pods.dig(body, "kind"), pods.dig(body, "spec")
            namespace, name = (str(pods.dig(body, "metadata", key)) for key in ("namespace", "name"))
            if kind in ("ResourceClaim", "ResourceClaimTemplate"):
                self._requests[namespace, name] = pods.dig(
                    pods.dig(spec, "spec") or spec, "devices", "requests"
                )
            elif kind == "DeviceClass":
                self._classes[name] = str(pods.dig(spec, "selectors"))
            elif kind == "ComputeDomain":
                self._channels.add(str(pods.dig(spec, "channel", "resourceClaimTemplate", "name")))
        self._by_name = {name: requests for (_, name), requests in self._requests.items()}

    def of_container(self, namespace: Any, spec: Json, container: Json) -> list[Device]:
        declared = {claim.get("name"): claim for claim in pods.items(spec, "resourceClaims")}
        return [
            device
            for use in pods.items(container, "resources", "claims")
            for device in self._devices(namespace, declared.get(use.get("name"), use), use.get("request"))
        ]

    def of_pod(self, namespace: Any, spec: Json) -> list[Device]:
        """A network device goes to the whole pod, whichever container names its claim."""
        claims = pods.items(spec, "resourceClaims")
        return [device for claim in claims for device in self._devices(namespace, claim, None)]

    def gpu_containers(self, namespace: Any, spec: Json) -> list[Json]:
        return [
            container
            for container in pods.lasting_containers(spec)
            if pods.asks_for_gpus(container)
            or any(device.kind == "gpu" for device in self.of_container(namespace, spec, container))
        ]

    def _devices(self, namespace: Any, claim: Json, only: Any) -> Iterator[Device]:
        holder = claim.get("source") or claim  # before Kubernetes 1.31 the name stood under `source`
        named = pods.dig(holder, "resourceClaimTemplateName") or pods.dig(holder, "resourceClaimName")
        source = str(named or claim.get("name"))
        requests = self._requests.get((str(namespace), source)) or self._by_name.get(source)
        if source in self._channels:
            yield Device("domain", 1, source)
        elif isinstance(requests, list):
            for request in requests:
                if only is None or pods.dig(request, "name") == only:
                    yield self._requested(request, source)
        else:
            for kind in _kinds_in(f"{claim.get('name')} {source} {only or ''}".lower()):
                yield Device(kind, None, source)

    def _requested(self, request: Any, source: str) -> Device:
        choices = pods.dig(request, "firstAvailable")
        wanted = (
            choices[0] if isinstance(choices, list) and choices else pods.dig(request, "exactly") or request
        )
        is_all = pods.dig(wanted, "allocationMode") == "All"
        count = None if is_all else pods.quantity(pods.dig(wanted, "count") or 1)
        device_class = str(pods.dig(wanted, "deviceClassName"))
        return Device(self._kind_of_class(device_class), count, source, device_class)

    def _kind_of_class(self, name: str) -> DeviceKind:
        selectors = self._classes.get(name, "")
        if name.startswith("compute-domain"):
            return "domain"
        if platforms.is_gpu_class(name) or any(known in selectors for known in platforms.GPU_CLASSES):
            return "gpu"
        if platforms.is_rdma_class(name) or _SPEAKS_OF_NETWORK.search(f"{name} {selectors}"):
            return "rdma"
        return "gpu" if _SPEAKS_OF_GPU.search(name) else "other"


def _kinds_in(names: str) -> list[DeviceKind]:
    if _SPEAKS_OF_DOMAIN.search(names):
        return ["domain"]
    kinds: list[DeviceKind] = ["gpu"] if _SPEAKS_OF_GPU.search(names) else []
    if platforms.speaks_of_rdma(names) or _SPEAKS_OF_NETWORK.search(names):
        kinds.append("rdma")
    return kinds or ["unknown"]
