import pytest

from gateway.doctor import background
from lifecycle.settings.model import Settings

pytest.register_assert_rewrite("tests.gateway.doctor.harness")


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(background, "WAIT_SECONDS", 0.2)


@pytest.fixture
def settings(tmp_path):
    """Of an Icebin that has never run."""
    return Settings(home=tmp_path / "home", port=0)
