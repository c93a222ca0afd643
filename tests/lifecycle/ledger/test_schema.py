from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import inspect
from sqlmodel import SQLModel

import gateway.app  # noqa: F401  (declares every table)
from lifecycle.errors import IcebinError
from lifecycle.ledger import schema
from lifecycle.ledger.store import Ledger


def described(ledger):
    inspector = inspect(ledger.engine)
    return {
        table: {
            "columns": {
                c["name"]: (repr(c["type"]), c["nullable"], c["default"])
                for c in inspector.get_columns(table)
            },
            "key": inspector.get_pk_constraint(table)["constrained_columns"],
            "checks": {check["name"]: check["sqltext"] for check in inspector.get_check_constraints(table)},
            "indexes": {
                index["name"]: (
                    index["column_names"],
                    index["unique"],
                    [str(option) for option in index.get("dialect_options", {}).values()],
                )
                for index in inspector.get_indexes(table)
            },
        }
        for table in inspector.get_table_names()
        if table != "alembic_version"
    }


def test_a_migrated_database_equals_one_made_from_the_models(ledger, request, tmp_path):
    on_sqlite = ledger.engine.name == "sqlite"
    fresh = Ledger(
        f"sqlite:///{tmp_path}/fresh.db" if on_sqlite else request.getfixturevalue("postgres").make_database()
    )
    SQLModel.metadata.create_all(fresh.engine)
    assert "purge_job" in described(fresh)
    assert described(ledger) == described(fresh)
    fresh.close()


def test_upgrading_again_changes_nothing(ledger):
    salt = ledger.salt
    assert schema.upgrade(ledger) == schema.REVISIONS[-1]
    assert Ledger(ledger.engine.url.render_as_string(hide_password=False)).salt == salt


def test_of_several_upgrades_at_once_one_does_the_work(postgres):
    url = postgres.make_database()
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: schema.upgrade(Ledger(url)), range(3)))
    assert found.count(None) == 1


def test_an_empty_ledger_is_refused_with_the_command_that_fills_it(database_url):
    with pytest.raises(IcebinError, match="icebin db upgrade"):
        schema.require_current(Ledger(database_url))


@pytest.mark.parametrize("opening", [schema.upgrade, schema.require_current])
def test_a_ledger_of_a_newer_icebin_is_refused(ledger, opening):
    with ledger.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(IcebinError, match="newer Icebin"):
        opening(ledger)
