"""Creates and upgrades the ledger's tables, and refuses a ledger of another version."""

from sqlalchemy import Connection, inspect, text

from lifecycle.errors import IcebinError
from lifecycle.ledger.revisions import MIGRATIONS, REVISIONS, require_known
from lifecycle.ledger.store import Ledger, translate_outages

_UPGRADE_LOCK = 0x1CEB1


def upgrade(ledger: Ledger) -> str | None:
    """Bring the ledger to the newest revision in one transaction, and return the one it had."""
    with translate_outages(), ledger.engine.connect() as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_UPGRADE_LOCK})")
        found = _known_revision(connection)
        if found != REVISIONS[-1]:
            _migrate(connection)
            connection.commit()
        return found


def revision_of(ledger: Ledger) -> str | None:
    """Return the revision of the ledger's tables, or None if it has none. Raise if it is too new."""
    with translate_outages(), ledger.engine.connect() as connection:
        return _known_revision(connection)


def require_current(ledger: Ledger) -> None:
    """Raise unless the ledger's tables are at the newest revision."""
    if (found := revision_of(ledger)) != REVISIONS[-1]:
        state = f"is at revision {found}" if found else "is empty"
        raise IcebinError(f"The ledger {state}; this Icebin needs {REVISIONS[-1]}. Run: icebin db upgrade")


def _known_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if found is not None:
        require_known(found)
    return found


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
