"""Files, folders and pipes, good and bad."""

import codecs
import gzip
import json
import subprocess

import pytest

from fabricheck.model.errors import InputError
from tests.workloads.samples import DATA, dump, objects, workload

JOB = dump(workload())
GOOD = (DATA / "training.yaml").read_text()
BOMB = "kind: Pod\na0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(40))
MERGE_BOMB = "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))
BAD = {
    "indentation": (JOB.replace("        image:", "       image:"), ":14: not valid YAML"),
    "tab": (JOB.replace("  name: train", "\tname: train"), ":4: not valid YAML"),
    "no-break space": (JOB.replace(": ", ":\xa0", 1), "line 1 has a no-break space"),
    "open quote": (JOB.replace("train:1", '"train:1'), "starts on line 14"),
    "second document": (JOB + "---\nkind: [\n", ":22: not valid YAML"),
    "control character": (JOB.replace("Never", "Ne\0ver"), ":11: not valid YAML"),
    "helm value": (JOB.replace("train:1", "{{ .Values.image }}"), ":14: this is an unrendered Helm template"),
    "helm in quotes": (JOB.replace("train:1", '"{{ .Values.image }}"'), ":14: this is an unrendered Helm"),
    "helm in a word": (
        JOB.replace("name: train", "name: a-{{ .Release.Name }}"),
        ":4: this is an unrendered",
    ),
    "helm pair": (JOB.replace("train:1", "{{ .Values.a }}:{{ .Values.b }}"), ":14: this is an unrendered"),
    "helm if": ("{{- if .Values.on }}\n" + JOB + "{{- end }}\n", ":1: this is an unrendered Helm template"),
    "helm include": (
        JOB.replace("app: train", '{{- include "l" . | nindent 8 }}'),
        ":9: this is an unrendered",
    ),
    "misspelt kind": (JOB + "---\n" + JOB.replace("Job", "Jbo"), ":23: unknown kind Jbo"),
    "foreign kind with GPUs": (
        JOB + "---\n" + JOB.replace("batch/v1", "a.io/v1").replace("Job", "Workflow"),
        ":23: unk",
    ),
    "only a foreign kind": ("apiVersion: a.io/v1\nkind: Widget\n", ":2: unknown kind Widget"),
    "no kind": ("replicas: 3\n", ":1: this is not a Kubernetes object"),
    "prose": ("hello\n", ":1: this is not a Kubernetes object"),
    "empty": ("# nothing\n", "no Kubernetes object"),
    "pod in the wrong place": (JOB.replace("  template:", "  templates:"), ":5: Job train has no pod"),
    "text for a list": (
        JOB.replace("restartPolicy: Never", "volumes: ${VOLUMES}"),
        ":11: volumes should be a list",
    ),
    "text for a mapping": (
        JOB.replace("restartPolicy: Never", "volumes: [data]"),
        ":11: each item of volumes",
    ),
    "unknown alias": (JOB.replace("train:1", "*image"), ":14: the alias *image has no anchor"),
    "alias in itself": ("kind: Pod\nspec: &a {b: *a}\n", ":2: the alias *a"),
    "alias bomb": (BOMB, "with aliases expanded"),
    "merge bomb": (MERGE_BOMB, "with aliases expanded"),
    "many small bombs": ("---\n".join(["".join(BOMB.splitlines(True)[:7])] * 1000), "with aliases expanded"),
    "deep": ("a: " + "[" * 100_000, " nest"),
    "deep JSON": ('{"a": ' * 100_000, " nest"),
}


@pytest.mark.parametrize(("text", "message"), BAD.values(), ids=BAD)
def test_bad_input_is_refused_with_its_line_and_nothing_changes(fabricheck, tmp_path, text, message):
    good, bad = tmp_path / "a.yaml", tmp_path / "b.yaml"
    good.write_text(JOB)
    bad.write_text(text)
    files = [bad] if "Widget" in text or text.startswith("#") else [good, bad]
    for command in (["inject", "-i"], ["lint"]):
        result = fabricheck(*command, *files)
        assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr
    assert (good.read_text(), bad.read_text()) == (JOB, text)


README = "---\nkind: ConfigMap\napiVersion: v1\ndata:\n  README: |+\n    me@login:~$ ls\n    ```\n\n"


@pytest.mark.parametrize(
    ("above", "text", "below"),
    [
        ("me@login:~$ kubectl get job train -o yaml\n", JOB, ""),
        ("\n```console\n$ cat job.yaml\n", JOB + README, "$ \n```\n\n"),
        ("```yaml\r\n", JOB.replace("\n", "\r\n"), "```"),
        ("me@login:~$ cat job.json\n", json.dumps(workload(), indent=1) + "\n", "me@login:~$ "),
    ],
    ids=["prompt", "both", "CRLF", "JSON"],
)
def test_a_capture_is_printed_bare_and_edited_where_it_stands(fabricheck, tmp_path, above, text, below):
    path, saved = tmp_path / "job.yaml", (above + text + below).encode()

    def run(content, *command):
        path.write_bytes(content)
        return fabricheck(*command, path).stdout_bytes

    padded = ("\n" * above.count("\n") + text).encode()
    assert run(saved, "lint", "--format", "json") == run(padded, "lint", "--format", "json") != b""
    assert "kubectl refuses" in fabricheck("lint", stdin=saved).stderr
    assert not fabricheck("lint", stdin=text).stderr
    injected = run(text.encode(), "inject")
    assert run(saved, "inject") == injected
    assert run(saved, "inject", "--remove") == text.encode()
    run(saved, "inject", "-i")
    assert path.read_bytes() == above.encode() + injected + below.encode()
    assert "kubectl refuses" in fabricheck("inject", "-i", "--remove", path).stderr
    assert path.read_bytes() == saved


@pytest.mark.parametrize("text", [JOB.rstrip(), json.dumps(workload())], ids=["YAML", "JSON"])
def test_a_prompt_that_joins_the_last_line_is_no_part_of_it(fabricheck, tmp_path, text):
    path, above, below = tmp_path / "job.yaml", "me@login:~$ cat job.yaml\n", "me@login:~$ \nme@login:~$ "
    path.write_text(above + text + below)
    injected = fabricheck("inject", stdin=text).stdout
    assert fabricheck("inject", path).stdout == injected + "\n"
    fabricheck("inject", "-i", path)
    assert path.read_text() == above + injected + below
    fabricheck("inject", "-i", "--remove", path)
    assert path.read_text() == above + text + below


def test_other_objects_pass_through(fabricheck):
    rule = 'apiVersion: monitoring.coreos.com/v1\nkind: PrometheusRule\nspec: {text: "{{ $value }}"}\n---\n'
    result = fabricheck("inject", stdin=rule + JOB)
    assert result.stdout.startswith(rule) and ":2: unknown kind PrometheusRule" in result.stderr
    foreign = JOB.replace("Job", "Workflow")
    assert fabricheck("inject", "--skip-unknown", stdin=foreign).stdout == foreign


def test_an_escaped_emoji_stays_the_same_in_copies(fabricheck):
    text = json.dumps(workload()).replace("train:1", "train\\ud83d\\ude00")
    assert fabricheck("inject", stdin=text).stdout.count("train\\ud83d\\ude00") == 2


def test_placeholders_and_octal_numbers_keep_their_spelling_in_copies(fabricheck):
    text = JOB.replace(
        "image: train:1", "image: ${IMAGE}\n        securityContext: {runAsUser: ${UID}, runAsGroup: 010}"
    )
    result = fabricheck("inject", stdin=text).stdout
    assert [result.count(part) for part in ("image: ${IMAGE}\n", "runAsUser: ${UID}", "runAsGroup: 010")] == [
        2,
        2,
        2,
    ]


@pytest.mark.parametrize(
    "data",
    [
        GOOD.replace("\n", "\r").encode(),
        GOOD.replace("\n", "\r\n", 9).encode(),
        codecs.BOM_UTF16_LE + GOOD.encode("utf-16-le"),
        GOOD.encode("utf-16-be"),
        (JOB + "        args:\n        - |+\n          a\n\n\n").encode(),
        (JOB + "        args:\n        - >\n          no line end").encode(),
        JOB.replace("        resources:", "        resources: {}\n        resources:").encode(),
        (json.dumps(workload(name="😀")) + "\n" + json.dumps(workload(), indent=1)).encode(),
    ],
    ids=["CR", "mixed", "UTF-16", "no BOM", "keep", "folded", "repeated key", "JSON stream"],
)
def test_in_place_and_back(fabricheck, tmp_path, data):
    path = tmp_path / "job.yaml"
    path.write_bytes(data)
    path.chmod(0o640)
    assert fabricheck("inject", "-i", path).exit_code == 0 and path.read_bytes() != data
    assert fabricheck("inject", "-i", path).stderr.count("Changed") == 0
    assert fabricheck("inject", "-i", "--remove", path).exit_code == 0
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (data, 0o640)


def test_a_folder_becomes_one_stream_with_one_config_map(fabricheck, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "a.json").write_text(json.dumps(workload(name="a")))
    (tmp_path / "sub" / "b.yml").write_text(dump(workload(name="b")).rstrip())
    (tmp_path / "values.yaml").write_text("replicas: 3\n")
    (tmp_path / "notes.txt").write_text("{{")
    assert [body["kind"] for body in objects(fabricheck("inject", tmp_path).stdout)] == [
        "Job",
        "ConfigMap",
        "Job",
    ]


def test_the_diff_applies(fabricheck, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text(GOOD.rstrip())
    wanted, diff = (fabricheck("inject", *flags, "job.yaml").stdout_bytes for flags in ([], ["--diff"]))
    subprocess.run(["git", "apply", "-p0"], input=diff, check=True)
    assert (tmp_path / "job.yaml").read_bytes() == wanted and fabricheck(
        "inject", "--diff", "job.yaml"
    ).stdout == ""


def test_a_write_that_fails_takes_back_the_ones_before(fabricheck, tmp_path, monkeypatch):
    from fabricheck.workloads import output

    def write(path, data, real=output.write_atomically):
        if path.endswith("b.yaml"):
            raise InputError("disk full")
        real(path, data)

    monkeypatch.setattr(output, "write_atomically", write)
    for name in ("a.yaml", "b.yaml"):
        (tmp_path / name).write_text(JOB)
    assert fabricheck("inject", "-i", tmp_path).exit_code == 2 and (tmp_path / "a.yaml").read_text() == JOB


def test_what_cannot_be_edited_in_place_is_refused(fabricheck, tmp_path):
    packed = tmp_path / "job.yaml.gz"
    packed.write_bytes(gzip.compress(JOB.encode()))
    assert "compressed" in fabricheck("inject", "-i", packed).stderr
    assert fabricheck("inject", "-i", stdin=JOB).exit_code == 2
    assert "save the file as UTF-8" in fabricheck("inject", stdin=b"# \xe9\n" + JOB.encode()).stderr


def test_a_long_repetitive_list(fabricheck, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = dump({"kind": "List", "items": [workload()] * 120}).replace("restartPolicy: Never", "volumes: ~")
    (tmp_path / "all.yaml").write_text(text)
    subprocess.run(
        ["git", "apply", "-p0"], input=fabricheck("inject", "--diff", "all.yaml").stdout_bytes, check=True
    )
    assert (tmp_path / "all.yaml").read_text().count("- name: detect-rdma") == 120
    assert fabricheck("inject", "--remove", "all.yaml").stdout == text


@pytest.mark.parametrize("command", ["lint", "inject"])
def test_a_chart_or_an_overlay_gets_the_command_to_pipe_from(fabricheck, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    files = {
        "deploy/my chart/Chart.yaml": "name: train\n",
        "deploy/my chart/templates/job.yaml": JOB.replace("train:1", "{{ .Values.image }}"),
        "deploy/prod/kustomization.yaml": "resources: [../base]\npatches: [{path: gpus.yaml}]\n",
        "deploy/prod/gpus.yaml": JOB.replace("image: train:1", "tty: true"),
        "deploy/base/kustomization.yaml": "resources: [job.yaml]\n",
        "deploy/base/job.yaml": JOB,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    helm = f"helm template './deploy/my chart' | fabricheck {command} -"
    kustomize = f"kubectl kustomize deploy/prod | fabricheck {command} -"
    for path, line in (
        ("deploy/my chart", helm),
        ("deploy/my chart/templates/job.yaml", helm),
        ("deploy/prod", kustomize),
        ("deploy/prod/kustomization.yaml", kustomize),
    ):
        result = fabricheck(command, path)
        assert result.exit_code == 2 and line in result.stderr
    assert fabricheck(command, "deploy/base").exit_code == 0
    whole = fabricheck(command, "deploy")
    assert whole.exit_code == 0 and helm in whole.output and kustomize in whole.output
