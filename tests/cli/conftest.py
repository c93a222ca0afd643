import json
import uuid
from dataclasses import dataclass

import pytest

from cli.main import run
from tests.cli.impostor import Impostor
from tests.end_to_end.tables import write_table
from tests.support.served import Served


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="package")
def server():
    # With the schedule idle, what has expired stays as it is until a test acts on it.
    with Served(env={"ICEBIN_JOBS__SWEEP_EVERY": "1d"}) as served:
        yield served


@pytest.fixture(scope="package")
def catalog(server):
    return server.catalog()


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, with an empty home."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ICEBIN_HOME", str(tmp_path))

    def invoke(*arguments):
        status = run([str(argument) for argument in arguments])
        ran = Ran(status, *capsys.readouterr())
        assert "Unexpected" not in ran.err
        return ran

    return invoke


@pytest.fixture
def icebin(command, server, monkeypatch):
    """Runs a command in this process, against the shared server."""
    monkeypatch.setenv("ICEBIN_HOME", str(server.home))
    return command


@pytest.fixture
def impostor(monkeypatch):
    with Impostor() as running:
        monkeypatch.setenv("ICEBIN_URL", running.url)
        monkeypatch.setenv("ICEBIN_TOKEN", "given-token")
        yield running


@pytest.fixture
def ns():
    """A namespace that no other test uses."""
    return f"ns{uuid.uuid4().hex[:6]}"


@pytest.fixture
def dropped(catalog, ns):
    """Writes a table in `ns`, drops it, and returns it as it was."""

    def drop(name="orders", rows=3, **options):
        table = write_table(catalog, (ns, name), rows, **options)
        catalog.drop_table((ns, name))
        return table

    return drop
