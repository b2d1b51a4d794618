import json

import pytest
import yaml

from fabricheck.formats.yaml_reader import (
    YamlError,
    as_kubernetes_reads,
    read_tree,
    read_yaml,
    read_yaml_stream,
)
from fabricheck.formats.yaml_text import to_yaml

# What `kubectl` makes of each without quotes.
AS_KUBERNETES = {
    "on": True,
    "y": True,
    "no": False,
    "oN": "oN",
    "1e3": 1000.0,
    "0.5": 0.5,
    "0o17": 15,
    "0123": 83,
    "089": 89.0,
    "0x1F": 31,
    "1_000": 1000,
    "_1": "_1",
    "1:30": "1:30",
    "2026-01-02": "2026-01-02",
    "1.2.3": "1.2.3",
    "500m": "500m",
}
AWKWARD = [
    "",
    "~",
    "null",
    "true",
    "7",
    "<<",
    "=",
    "- a",
    "a: b",
    "a #b",
    " a",
    "a\nb\n",
    "\U0001f600\t",
    "é",
]


@pytest.mark.parametrize(("text", "meaning"), AS_KUBERNETES.items())
def test_where_yaml_versions_differ_it_is_text_unless_kubernetes_is_meant(text, meaning):
    assert read_yaml(f"name: {text}", "file") == {"name": text}
    assert repr(read_yaml(f"[{text}, '{text}']", "file", as_kubernetes_reads)) == repr([meaning, text])


@pytest.mark.parametrize("text", [*AS_KUBERNETES, *AWKWARD])
def test_written_text_stays_text_for_every_reader(text):
    value = {text: text, "list": [text, [text], {"key": text}], "others": [1, True, None, [], {}]}
    written = to_yaml(value)
    assert read_yaml(written, "file") == value
    assert read_yaml(written, "file", as_kubernetes_reads) == value
    assert yaml.load(written, yaml.CSafeLoader) == value


def test_json_with_escaped_halves_is_read():
    value = {"emoji": "\U0001f600", "after a backslash": "\\\U0001f600"}
    assert read_yaml(json.dumps(value), "file") == value


def test_merges_and_streams():
    text = "a: &a {x: 1, z: 1}\nb: {<<: *a, x: 2}\n---\n---\n- c\n"
    assert read_yaml_stream(text, "file") == [{"a": {"x": 1, "z": 1}, "b": {"x": 2, "z": 1}}, ["c"]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("items: []\nitems: []", "file:2: the key 'items' is there twice"),
        ("a: 1\nb: [", "file:2: not valid YAML"),
        ("a: \x01", "control characters"),
        ("[" * 200, "nests more than"),
        ("[" * 100_000, "nest"),
    ],
    ids=["repeated key", "cut short", "binary", "deep", "very deep"],
)
def test_bad_text_is_refused_with_its_line(text, words):
    with pytest.raises(YamlError, match=words):
        read_yaml(text, "file")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("// exported\napiVersion: v1\nkind: Pod\n", 1),
        ("# My job\n```yaml\nkind: Pod\n```\n", 2),
        ("me@login:~$ cat a\nkind: Pod\nme@login:~$ cat b\nspec: {}\n", 3),
        ("kind: Pod\n$ echo it's done\n", 2),
    ],
)
def test_a_line_that_is_not_yaml_is_named(text, line):
    with pytest.raises(YamlError, match=rf"job:{line}: .* remove that line"):
        read_yaml(text, "job")


@pytest.mark.parametrize(
    "prompt",
    ["$", "(base) [me@login ~]$", "me@laptop ml %", r"PS C:\Users\me>", "\x1b[32mme@login\x1b[0m:~$"],
)
def test_prompts_around_a_document_are_passed_over(prompt):
    text = f"{prompt} cd ml\n{prompt} kubectl get pod \\\n> -o yaml\nkind: Pod\n{prompt} exit\n\n{prompt} "
    assert read_yaml(text, "job") == {"kind": "Pod"}


@pytest.mark.parametrize(
    "last",
    ['$ grep "image: " job', "$ sinfo -n 'gpu[1-4]'", "$ ls ${A:-${B}} [[1]]", "me@login:~$ echo note: done"],
)
def test_a_last_command_is_no_key_and_ends_no_value(last):
    assert read_yaml(f"$ cat job\nkind: Pod\n{last}\n", "job") == {"kind": "Pod"}


@pytest.mark.parametrize(
    "text",
    [
        "a: |+\n  $ ls\n  ```\n\n",
        'a: "x\n```\n$ ls"\n',
        'a: "x\n$ echo \\"y"\n',
        "a: 'x\n$ echo ''y'''\n",
        "a: [x,\n$ ls]",
        "a: [x,\n$ ls, [y]]",
        "a: 1\n$ b: 2\n",
    ],
)
def test_what_only_looks_like_a_prompt_stays(text):
    for saved in (text, f"```yaml\n{text}" + "\n" * (not text.endswith("\n")) + "```\n"):
        assert read_yaml(saved, "job") == yaml.safe_load(text)


@pytest.mark.parametrize(
    ("prompt", "last_line", "value"),
    [
        ("me@login:~$", "a: xme@login:~$ ", "x"),
        ("[me@login ~]$", "a: [x][me@login ~]$ exit\n", ["x"]),
        ("me@login:~$", 'a: "me@login:~$ ls"', "me@login:~$ ls"),
        ("me@login:~$", "a: |\n  me@login:~$ ls", "me@login:~$ ls"),
        ("me@login:~$", "a: |\n  (me@login:~$ ls)\n  x", "(me@login:~$ ls)\nx"),
        ("$", "a: ^x$", "^x$"),
    ],
)
def test_the_prompt_after_a_file_with_no_last_line_end_is_passed_over(prompt, last_line, value):
    assert read_yaml(f"{prompt} cat job\n{last_line}", "job") == {"a": value}


def test_the_halves_of_an_emoji_are_joined_only_where_escapes_count():
    halves = r"\ud83d\ude00"
    text = f"""- "\\\\{halves}"\n- "\\{halves[:6]}"\n- "{halves[:6]}"\n- '{halves}'\n- |-\n  {halves}\n"""
    expected = ["\\😀", halves[:6], "\ufffd", halves, halves]
    assert read_yaml(text, "file") == read_tree(text, "file").value == expected
