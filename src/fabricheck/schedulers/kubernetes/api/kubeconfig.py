"""Finding and merging kubeconfig files, as kubectl does."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from fabricheck.formats.text import read_text
from fabricheck.formats.yaml_reader import YamlError, read_yaml
from fabricheck.model.codec import Json
from fabricheck.model.errors import CannotTell, InputError
from fabricheck.model.wording import listing
from fabricheck.schedulers.kubernetes.api.access import ClusterAccess

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_LIMIT = 16 * 2**20


@dataclass(frozen=True)
class Context:
    """One context with its `cluster` and `user` entries; their paths are absolute."""

    source: str
    cluster: Json
    user: Json
    namespace: str
    cluster_name: str = ""  # a pod's service account knows none


def find_context(access: ClusterAccess) -> Context:
    if files := _files(access):
        return _choose(files, access.context)
    if _in_a_pod() and not access.context:
        return _own_service_account()
    raise CannotTell("no Kubernetes cluster is configured: set KUBECONFIG or pass --kubeconfig")


def is_configured(access: ClusterAccess) -> bool:
    return bool(_files(access)) or _in_a_pod()


def _in_a_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and (_SERVICE_ACCOUNT / "token").exists()


def _files(access: ClusterAccess) -> list[Path]:
    if access.kubeconfig:
        return [Path(os.path.expanduser(access.kubeconfig))]
    named = [name for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    candidates = map(os.path.expanduser, named or ["~/.kube/config"])
    present = [Path(name) for name in candidates if os.path.exists(name)]
    if named and not present:
        raise InputError(f"KUBECONFIG names no file that exists: {listing(named)}")
    return present


def _own_service_account() -> Context:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Context(
        "the pod's service account",
        {"server": server, "certificate-authority": str(_SERVICE_ACCOUNT / "ca.crt")},
        {"tokenFile": str(_SERVICE_ACCOUNT / "token")},
        read_text(_SERVICE_ACCOUNT / "namespace").strip(),
    )


def _choose(files: list[Path], wanted: str | None) -> Context:
    documents = {path: _read(path) for path in files}
    source = f"kubeconfig {listing(files)}"

    def look_up(section: str, name: object) -> Json:
        entries = _entries(documents, section)
        if str(name) not in entries:
            raise InputError(f"{source} has no {section} {name!r}; it has: {listing(entries) or 'none'}")
        return entries[str(name)]

    wanted = wanted or next(filter(None, (one.get("current-context") for one in documents.values())), None)
    if not wanted:
        known = listing(_entries(documents, "context")) or "it has none"
        raise InputError(f"{source} has no current context; pass --context ({known})")
    context = look_up("context", wanted)
    cluster = look_up("cluster", context.get("cluster"))
    if not cluster.get("server"):
        raise InputError(f"{source}: cluster {context['cluster']!r} has no server")
    user = look_up("user", context["user"]) if context.get("user") else {}
    return Context(source, cluster, user, str(context.get("namespace") or "default"), str(context["cluster"]))


def _read(path: Path) -> Json:
    try:
        document = read_yaml(read_text(path, limit=_LIMIT), str(path)) or {}
    except YamlError as error:
        # Its reason may quote a credential.
        advice = f"; {error.advice}" if error.advice else ""
        raise InputError(f"{path} is not valid YAML at line {error.line}{advice}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a kubeconfig")
    return document


def _entries(documents: dict[Path, Json], section: str) -> dict[str, Json]:
    """The first file to define a name wins."""
    found: dict[str, Json] = {}
    for path, document in documents.items():
        folder = path.absolute().parent
        try:
            for entry in document.get(section + "s") or ():
                found.setdefault(str(entry["name"]), _anchored(entry.get(section) or {}, folder))
        except (TypeError, KeyError, AttributeError):
            raise InputError(f"{path} is not a kubeconfig: `{section}s` must list named entries") from None
    return found


def _anchored(entry: Json, folder: Path) -> Json:
    entry = {key: value for key, value in entry.items() if value not in (None, "")}
    entry.update({key: str(folder / entry[key]) for key in _FILE_KEYS if key in entry})
    if "/" in (command := entry.get("exec", {}).get("command", "")):
        entry["exec"] = {**entry["exec"], "command": str(folder / command)}
    return entry
