import pytest

from cli.main import run
from tests.cli.conftest import Ran, ns  # noqa: F401
from tests.compliance.office import Office
from tests.support.stack import TOKEN


@pytest.fixture
def lake(tmp_path):
    with Office(tmp_path.resolve()) as office:
        yield office


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One lake for the tests of a file that keep to their own namespace, since starting one takes a while."""
    with Office(tmp_path_factory.mktemp("compliance").resolve()) as office:
        yield office


@pytest.fixture
def icebin(lake, capsys, monkeypatch):
    """Runs a command in this process, against the lake."""
    monkeypatch.setenv("ICEBIN_HOME", str(lake.folder / "client"))
    monkeypatch.setenv("ICEBIN_URL", lake.url)
    monkeypatch.setenv("ICEBIN_TOKEN", TOKEN)

    def invoke(*arguments):
        status = run([str(argument) for argument in arguments])
        ran = Ran(status, *capsys.readouterr())
        assert "Unexpected" not in ran.err
        return ran

    return invoke
