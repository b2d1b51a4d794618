import pytest

from fabricheck.model.errors import InputError
from fabricheck.schedulers.kubernetes.patch import merge, read_patch


def doubling(times):
    return "a0: &a0 " + "x" * 999 + "".join(f"\na{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(times))


@pytest.mark.parametrize(
    "text",
    [
        "spec:\r\n  hostIPC: true\r\n",
        '\ufeff{"spec": {"hostIPC": true}}',
        "hostIPC: yes",
        "```yaml\nhostIPC: true\n```\n",
        'me@login:~$ cat patch\n{"hostIPC":true}\nme@login:~$ ',
        "apiVersion: v1\nkind: Pod\nspec: {hostIPC: true}",
        "kind: Job\nspec: {template: {spec: {hostIPC: true}}}",
    ],
)
def test_a_patch_may_be_written_at_any_level(tmp_path, text):
    (tmp_path / "patch").write_text(text)
    assert read_patch(tmp_path / "patch") == {"spec": {"hostIPC": True}}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("spec: [", "not a valid pod patch"),
        ("- op: add", "must hold a mapping"),
        ("spec: {}\nvolumes: []", "`volumes` belongs under"),
        ("a: &a [*a]", "not a valid pod patch"),
        (f"# {'x' * 20_000}\n{doubling(12)}", "larger than"),  # a longer file may expand further
        (doubling(40), "with aliases expanded it has more than"),
        ("hostIPC: true\nhostIPC: false", "line 2: the key 'hostIPC' is there twice"),
        ("hostIPC: true\n---\nhostPID: true", "second document"),
    ],
    ids=["broken", "list", "stray", "cycle", "aliases", "more aliases", "repeated key", "two documents"],
)
def test_a_bad_patch_is_refused(tmp_path, text, words):
    (tmp_path / "patch").write_text(text)
    with pytest.raises(InputError, match=words):
        read_patch(tmp_path / "patch")


def test_lists_merge_by_name_and_null_removes():
    base = {
        "containers": [{"name": "a", "tty": True, "env": [{"name": "X", "value": "1"}, {"name": "Y"}]}],
        "tolerations": [{"key": "gpu"}],
    }
    env = [{"name": "X", "valueFrom": {}}, {"name": "Y", "$patch": "delete"}]
    patch = {
        "containers": [{"name": "b"}, {"name": "a", "tty": None, "env": env}],
        "tolerations": [{"key": "ml"}],
    }
    assert merge(base, patch) == {
        "containers": [{"name": "a", "env": [{"name": "X", "valueFrom": {}}]}, {"name": "b"}],
        "tolerations": [{"key": "gpu"}, {"key": "ml"}],
    }
