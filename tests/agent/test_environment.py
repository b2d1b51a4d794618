import pytest

from fabricheck.agent.environment import find_mpi


@pytest.mark.parametrize(
    ("script", "version", "error"),
    [
        ("printf 'mpirun (Open MPI) 4.1.4\\n\\nReport bugs to them\\n'", "Open MPI 4.1.4", ""),
        (
            "printf 'HYDRA build details:\\n    Version:     4.0.2\\n    Release Date: x\\n'",
            "MPICH 4.0.2",
            "",
        ),
        ("echo 'libmpi.so.40: cannot open' >&2; exit 127", None, "exited with 127: libmpi.so.40"),
    ],
)
def test_mpi_is_asked_for_its_version(tmp_path, monkeypatch, script, version, error):
    (tmp_path / "mpirun").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "mpirun").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    found, why = find_mpi()
    assert found == version
    assert error in why
