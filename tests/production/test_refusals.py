import json
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from lifecycle.errors import BadInput
from lifecycle.ledger.database import connect
from lifecycle.settings.model import Settings
from workers import broker

COMMANDS = [("serve", "--gateway-only", "--port", 0), ("worker",), ("beat",)]


def refusals(cluster, database_url, commands):
    """The exit status and the one logged message of each command."""
    with ThreadPoolExecutor(len(commands)) as pool:
        ended = pool.map(lambda args: cluster.run(*args, env={"ICEBIN_DATABASE_URL": database_url}), commands)
        return {(done.returncode, json.loads(done.stderr)["message"]) for done in ended}


def test_each_process_refuses_an_empty_ledger(cluster):
    [(status, message)] = refusals(cluster, cluster.postgres.make_database(), COMMANDS)
    assert (status, "is empty" in message, message.endswith("Run: icebin db upgrade")) == (1, True, True)


def test_each_process_names_a_shared_setting_that_was_forgotten(cluster):
    forgotten = {"ICEBIN_DATABASE_URL": "", "ICEBIN_BROKER_URL": ""}
    for args in COMMANDS:
        logged = [
            json.loads(line)["message"] for line in cluster.run(*args, env=forgotten).stderr.splitlines()
        ]
        assert [line.partition(" is not set")[0] for line in logged[:2]] == ["database_url", "broker_url"]


def test_each_process_refuses_a_newer_ledger(cluster):
    url = cluster.postgres.make_database()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE alembic_version AS SELECT '9999' AS version_num")
    [(status, message)] = refusals(cluster, url, [*COMMANDS, ("db", "upgrade")])
    assert (status, "9999" in message, message.endswith("Install the newer Icebin.")) == (1, True, True)


@pytest.mark.parametrize(
    "url",
    [
        *(f"redis://:sesame{mark}sesame@127.0.0.1:1/0" for mark in "#/?;["),
        "redis://:12?sesame@127.0.0.1:1/0",
        "redis://sesame@127.0.0.1:1/0",
        "redis://127.0.0.1:1/0?password=sesame",
        "redis://:sesame@127.0.0.1:1/first",
    ],
)
def test_a_broker_url_that_would_be_misread_is_refused_without_quoting_it(tmp_path, url):
    with pytest.raises(BadInput, match="broker_url") as refusal:
        broker.create_app(Settings(home=tmp_path, broker_url=url))
    assert "sesame" not in str(refusal.value)


@pytest.mark.parametrize("password", ["open@sesame", "open@sesame/sesame", "open@sesame?sesame"])
def test_a_database_url_that_would_be_misread_is_refused_without_quoting_it(password):
    with pytest.raises(BadInput, match="database_url") as refusal:
        connect(f"postgresql://icebin:{password}@127.0.0.1:1/icebin")
    assert "sesame" not in str(refusal.value)


def test_percent_encoded_passwords_are_taken(tmp_path):
    app = broker.create_app(Settings(home=tmp_path, broker_url="redis://:a%40b%23c@127.0.0.1:1/0"))
    engine = connect("postgresql://icebin:a%40b%23c@127.0.0.1:1/icebin")
    assert app.connection_for_write().password == engine.url.password == "a@b#c"
