"""What a pod template says about the platform and the machines that it is meant for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from fabricheck.fabric.platforms import PLATFORMS, Platform
from fabricheck.model.codec import Json
from fabricheck.workloads import pods
from fabricheck.workloads.gpudirect_facts import gpudirect_mode
from fabricheck.workloads.kinds import Workload

# Nodes that agree in such a label have the same adapters under the same names.
_MACHINE_LABEL = re.compile(
    r".*/(?:instance[-.](?:type|class)|compute-type|gke-accelerator|hostname)|node\.coreweave\.cloud/type"
)
_ANY_MACHINE = ("hyperpod", "auto", "ec2", "hybrid")  # what else AWS puts in `compute-type`
_EC2_TYPE = re.compile(r"(?:ml\.)?([a-z][\w-]*)\.\d*xlarge")


def platform_of(workload: Workload, templates: list[Json]) -> Platform | None:
    """None if nothing shows it, or if the signs disagree."""
    if any(map(gpudirect_mode, templates)):
        return next(platform for platform in PLATFORMS if platform.name == "GKE")
    signs = " ".join([str(workload.body.get("apiVersion")), *(_signs(workload, one) for one in templates)])
    found = [
        platform
        for platform in PLATFORMS
        if any(prefix in signs for prefix in platform.label_prefixes)
        or (platform.marks and re.search(platform.marks, signs))
    ]
    return found[0] if len(found) == 1 else None


def selected_labels(spec: Json) -> dict[str, list[str]]:
    """The node labels that the pod insists on, each with the values that it accepts."""
    selected = {str(key): [str(value)] for key, value in (spec.get("nodeSelector") or {}).items()}
    terms = pods.dig(spec, "affinity", "nodeAffinity", pods.REQUIRED, "nodeSelectorTerms")
    for term in _listed(terms):
        for rule in _listed(pods.dig(term, "matchExpressions")):
            if pods.dig(rule, "operator") in ("In", "Exists"):
                selected.setdefault(str(rule.get("key")), []).extend(map(str, _listed(rule.get("values"))))
    return selected


def machine_types(spec: Json) -> list[str]:
    """The types of machine, or the nodes, to which the pod is tied. Empty if it may run on any."""
    selected = selected_labels(spec)
    named = [value for key, values in selected.items() if _MACHINE_LABEL.fullmatch(key) for value in values]
    named = [value for value in named if value not in _ANY_MACHINE]
    return named or ([str(spec["nodeName"])] if spec.get("nodeName") else [])


def ec2_family(spec: Json) -> str | None:
    """Such as `p5`, if the pod is tied to one."""
    matches = map(_EC2_TYPE.fullmatch, machine_types(spec))
    families = {match[1] for match in matches if match}
    return families.pop() if len(families) == 1 else None


def topology_keys(template: Json) -> Iterator[tuple[str, Json, str]]:
    """Each node label by which the pod is kept near others, with the mapping and the field that hold it."""
    affinity = pods.dig(template, "spec", "affinity", "podAffinity")
    preferred = [one.get("podAffinityTerm") or {} for one in pods.items(affinity, pods.PREFERRED)]
    for term in pods.items(affinity, pods.REQUIRED) + preferred:
        yield str(term.get("topologyKey")), term, "topologyKey"
    annotations = pods.dig(template, "metadata", "annotations") or {}
    for how in ("required", "preferred"):
        if (name := f"{pods.KUEUE_POD_SET}{how}-topology") in annotations:
            yield str(annotations[name]), annotations, name


def _signs(workload: Workload, template: Json) -> str:
    """Not images or tolerations, which travel from cloud to cloud."""
    spec = template["spec"]
    return str(
        [
            selected_labels(spec),
            [list(pods.resources(container)) for container in pods.lasting_containers(spec)],
            [device.device_class for device in workload.claims.of_pod(workload.namespace, spec)],
            [pods.dig(volume, "hostPath", "path") for volume in pods.items(spec, "volumes")],
            [list(pods.dig(template, "metadata", field) or {}) for field in ("labels", "annotations")],
        ]
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
