import pytest

from fabricheck.node import user


@pytest.fixture(autouse=True)
def no_user_settings(monkeypatch, tmp_path):
    """Whatever NCCL settings this machine has must not reach the tests."""
    for name in (*user.SETTINGS, "NCCL_CONF_FILE", "NCCL_VERSION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(user, "SYSTEM_CONF", str(tmp_path / "system-nccl.conf"))
    monkeypatch.setattr(user, "LIBRARY_FOLDERS", ())
