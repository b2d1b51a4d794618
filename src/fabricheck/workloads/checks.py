"""Refusing what could be misread, and naming the objects that cannot be looked into."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

from fabricheck.fabric.platforms import is_gpu_resource
from fabricheck.model.codec import Json
from fabricheck.model.errors import InputError
from fabricheck.workloads import pods, trainer
from fabricheck.workloads.kinds import TEMPLATES, kind_of, objects_in, workloads_in
from fabricheck.workloads.syntax import Document, HelmTemplateError

_WITHOUT_PODS = frozenset(
    """APIService Binding CSIDriver CSINode CSIStorageCapacity CertificateSigningRequest ClusterRole
    ClusterRoleBinding ConfigMap ControllerRevision CustomResourceDefinition DeviceClass EndpointSlice
    Endpoints Event FlowSchema HorizontalPodAutoscaler Ingress IngressClass Kustomization Lease LimitRange
    MutatingWebhookConfiguration Namespace NetworkPolicy Node PersistentVolume PersistentVolumeClaim
    PodDisruptionBudget PodSecurityPolicy PriorityClass PriorityLevelConfiguration ResourceClaim
    ResourceClaimTemplate ResourceQuota ResourceSlice Role RoleBinding RuntimeClass Secret Service
    ServiceAccount StorageClass ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
    ValidatingWebhookConfiguration VolumeAttachment
    AdmissionCheck Certificate ClusterQueue Cohort ComputeDomain DestinationRule ExternalSecret
    GKENetworkParamSet Gateway HTTPRoute InferencePool Issuer LocalQueue Network NetworkAttachmentDefinition
    PodGroup PodMonitor ProvisioningRequestConfig Queue ResourceFlavor Route SealedSecret SecretProviderClass
    SecurityContextConstraints ServiceMonitor Topology VirtualService WorkloadPriorityClass""".split()  # noqa: SIM905
)
_HELM_ACTION = re.compile(r"\{\{-?[^{}]*(?:\.(?:Values|Release|Chart)\.|\b(?:include|tpl|toYaml) )")

# The fields that we read or change, and whether each is a mapping or a list of what.
_SHAPE_NAMES: dict[type, str] = {list: "a list", dict: "a mapping"}
_NAMED = [{"name": str}]
_TERM = {"labelSelector": {"matchLabels": {}, "matchExpressions": [{"key": str, "values": []}]}}
_AFFINITY = {pods.REQUIRED: [_TERM], pods.PREFERRED: [{"podAffinityTerm": _TERM}]}
_CONTAINER = {
    "name": str,
    "command": [],
    "args": [],
    "env": _NAMED,
    "envFrom": [{}],
    "volumeMounts": [{"name": str, "mountPath": str}],
    "resources": {"requests": {}, "limits": {}, "claims": _NAMED},
    "securityContext": {"capabilities": {"add": []}},
    "startupProbe": {"exec": {"command": []}},
}
_TEMPLATE = {
    "metadata": {"labels": {}, "annotations": {}},
    "spec": {
        "containers": [_CONTAINER],
        "initContainers": [_CONTAINER],
        "volumes": [{"name": str, "emptyDir": {}}],
        "resourceClaims": _NAMED,
        "schedulingGates": _NAMED,
        "nodeSelector": {},
        "affinity": {"podAffinity": _AFFINITY, "podAntiAffinity": _AFFINITY},
    },
}
_TARGETS = {"targetJobs": _NAMED}
_JOB_PATCH = {"name": str, "template": {"spec": {"template": {}}}}
_TRAIN_JOB = {
    "metadata": {"annotations": {}},
    "spec": {
        "trainer": _CONTAINER | {"resourcesPerNode": _CONTAINER["resources"]},
        "runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [_JOB_PATCH]}}}}],
        "podTemplateOverrides": [_TARGETS],
        "podSpecOverrides": [_TARGETS],
    },
}
_GPU_FIELD = re.compile(r"gpu|accelerator|resourceClaims", re.IGNORECASE)


class Skipped(NamedTuple):
    """Something that was not looked into."""

    place: str
    message: str
    may_use_gpus: bool
    document: Document
    body: Any


def check_workloads(document: Document) -> None:
    """Refuse, with the line, a workload that the rest of the code could misread."""
    for workload in workloads_in(document.value):
        _refuse_helm_actions(document, workload.body)
        for template in workload.templates:
            _check_shape(document, template, _TEMPLATE)
        if workload.kind == "TrainJob":
            _check_shape(document, workload.body, _TRAIN_JOB)
            for _, template in trainer.patches(workload):
                _check_shape(document, template, _TEMPLATE)
        may_be_bare = workload.kind.startswith(("Ray", "TrainJob")) or not workload.body.get("spec")
        if not workload.templates and not may_be_bare and _asks_for_gpus(workload.body):
            raise InputError(
                f"{document.place_of(workload.body, 'spec')}: {workload.title} has no pod at "
                f"{TEMPLATES[workload.kind][0]}.spec; check the indentation"
            )


def unknown_objects(document: Document) -> Iterator[tuple[Skipped, bool]]:
    """Each object that we cannot see into, and whether it may well hold GPU pods."""
    for body in objects_in(document.value):
        kind = kind_of(body)
        if kind is None:
            message = "this is not a Kubernetes object: it has no kind"
            yield Skipped(document.place_of(body), message, _speaks_of_gpus(body), document, body), True
        elif kind not in TEMPLATES and kind not in _WITHOUT_PODS and not kind.endswith("List"):
            close = get_close_matches(kind.title(), [*TEMPLATES, *_WITHOUT_PODS], n=1, cutoff=0.75)
            is_built_in_group = "." not in str(body.get("apiVersion"))
            hint = f" (did you mean {close[0]}?)" if close else ""
            may_hold_pods = is_built_in_group or _asks_for_gpus(body)
            place = document.place_of(body, "kind")
            yield (
                Skipped(place, f"unknown kind {kind}{hint}", _speaks_of_gpus(body), document, body),
                may_hold_pods,
            )


def _collections(value: Any) -> Iterator[Any]:
    if isinstance(value, (dict, list)):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from _collections(item)


def _asks_for_gpus(body: Json) -> bool:
    """Whether anything in it has the shape of a container's resources, with GPUs."""
    return any(
        isinstance(part.get(key), dict) and pods.asks_for_gpus({"resources": {key: part[key]}})
        for part in _collections(body)
        if isinstance(part, dict)
        for key in ("limits", "requests")
    )


def _speaks_of_gpus(body: Any) -> bool:
    """In a field's name, or in a manifest that it holds as text, as an Argo Workflow does."""
    return any(
        _GPU_FIELD.search(str(key)) or is_gpu_resource(str(key)) or _holds_gpus_as_text(value)
        for part in _collections(body)
        if isinstance(part, dict)
        for key, value in part.items()
    )


def _holds_gpus_as_text(value: Any) -> bool:
    return isinstance(value, str) and re.search(r"""\.com/gpu["']? *:""", value) is not None


def _refuse_helm_actions(document: Document, body: Json) -> None:
    """Inside quotes a template is valid YAML. Annotations hold other tools' templates, such as Vault's."""
    annotations = {id(part.get("annotations")) for part in _collections(body) if isinstance(part, dict)}
    for part in _collections(body):
        if id(part) in annotations:
            continue
        for key, value in part.items() if isinstance(part, dict) else enumerate(part):
            if isinstance(value, str) and (found := _HELM_ACTION.search(value)):
                raise HelmTemplateError(document.file, document.line_of(part, key, found.end()))


def _check_shape(document: Document, owner: Json, fields: Json) -> None:
    for key, shape in fields.items():
        value = owner.get(key)
        if value is None or (shape is str and not isinstance(value, (dict, list))):
            continue
        if not isinstance(value, type(shape)):
            noun = "text" if shape is str else _SHAPE_NAMES[type(shape)]
            raise InputError(f"{document.place_of(owner, key)}: {key} should be {noun}")
        if isinstance(shape, dict):
            _check_shape(document, value, shape)
        for index, item in enumerate(value if isinstance(shape, list) and shape else ()):
            if not isinstance(item, dict):
                raise InputError(f"{document.place_of(value, index)}: each item of {key} should be a mapping")
            _check_shape(document, item, shape[0])
