"""`clean` against a stand-in API server in which no run has left anything."""

import pytest

from tests.schedulers.kubernetes.api.stand_in import api_server


@pytest.mark.parametrize(
    ("status", "flag", "exit_code", "words"),
    [
        (200, "--namespace=ml", 0, "PASS: removed 0 runs. Looked in namespace ml"),
        (403, "--namespace=ml", 0, "Looked in namespace ml"),
        (404, "--namespace=ml", 2, "there is no namespace ml"),
        (404, "--all-namespaces", 0, "Looked in every namespace"),
    ],
)
def test_clean_says_where_it_looked(fabricheck, tmp_path, status, flag, exit_code, words):
    def answer(asked):
        is_the_namespace = asked.path.split("/")[-2] == "namespaces"
        return (status, {"message": "as it is"}) if is_the_namespace else (200, {"metadata": {}, "items": []})

    with api_server(tmp_path, answer) as kubeconfig:
        result = fabricheck("clean", "--on=kubernetes", "--kubeconfig", kubeconfig, flag)
    assert result.exit_code == exit_code
    assert words in result.output
