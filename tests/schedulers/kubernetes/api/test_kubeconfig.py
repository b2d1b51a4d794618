import json
import os

import pytest

from fabricheck.model.errors import CannotTell, InputError
from fabricheck.schedulers.kubernetes.api import kubeconfig as module
from fabricheck.schedulers.kubernetes.api.access import ClusterAccess
from fabricheck.schedulers.kubernetes.api.connection import is_exempt_from_proxy
from fabricheck.schedulers.kubernetes.api.kubeconfig import find_context
from tests.schedulers.kubernetes.api.stand_in import kubeconfig

SERVER = "https://cluster.invalid"


@pytest.fixture(autouse=True)
def nothing_configured(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


def test_files_merge_and_paths_are_relative_to_their_own_file(tmp_path, monkeypatch):
    whole = kubeconfig(SERVER, {"client-key": "keys/me.key"}, namespace="ml")
    first, second = tmp_path / "first", tmp_path / "deep" / "second"
    second.parent.mkdir()
    first.write_text(json.dumps({"current-context": "test", "clusters": whole["clusters"], "users": None}))
    second.write_text(
        json.dumps({**whole, "clusters": kubeconfig("https://other.invalid")["clusters"]}), "utf-16"
    )
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "absent", first, second])))
    context = find_context(ClusterAccess())
    assert (context.cluster["server"], context.namespace) == (SERVER, "ml")
    assert context.user == {"client-key": str(tmp_path / "deep/keys/me.key")}


def test_a_pod_uses_its_service_account(tmp_path, monkeypatch):
    with pytest.raises(CannotTell, match="no Kubernetes cluster is configured"):
        find_context(ClusterAccess())
    for name in ("token", "namespace"):
        (tmp_path / name).write_text("own\n")
    monkeypatch.setattr(module, "_SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "2001:db8::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    context = find_context(ClusterAccess())
    assert (context.cluster["server"], context.namespace) == ("https://[2001:db8::1]:443", "own")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no current context"),
        ("just words", "not a kubeconfig"),
        ("users:\n- token: hunter22: x", "not valid YAML at line 2"),
        ("me@login:~$ kubectl config view\nusers:\n- token: hunter22: x", "not valid YAML at line 3"),
        ("users:\n\t- token: hunter22", "at line 2; indent with spaces"),
        ("# Mine\n```\nusers: [hunter22]\n```\n", "at line 2; it is a shell's prompt or a code fence"),
        ("current-context: a\ncontexts: [3]", "must list named entries"),
        (json.dumps({**kubeconfig(SERVER), "current-context": "prod"}), "no context 'prod'; it has: test"),
        (json.dumps({**kubeconfig(SERVER), "users": []}), "no user 'test'"),
        (json.dumps(kubeconfig("")), "has no server"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, words):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=words) as error:
        find_context(ClusterAccess(tmp_path / "config"))
    assert str(tmp_path) in str(error.value)
    assert "hunter22" not in str(error.value)


def test_a_file_from_a_ticket_is_read(tmp_path):
    (tmp_path / "config").write_text(f"```\n$ cat config\n{json.dumps(kubeconfig(SERVER))}\n$\n```\n")
    assert find_context(ClusterAccess(tmp_path / "config")).cluster["server"] == SERVER


def test_no_proxy_takes_address_ranges(monkeypatch):
    monkeypatch.setenv("NO_PROXY", ".svc, 192.0.2.0/24")
    hosts = ("192.0.2.7", "127.0.0.1", "198.51.100.1", "cluster.invalid")
    assert [*map(is_exempt_from_proxy, hosts)] == [True, True, False, False]
