"""Creates and upgrades the ledger's tables, and refuses a ledger of another version."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from lifecycle.errors import IcebinError
from lifecycle.ledger.store import Ledger, reporting_outage

_MIGRATIONS = Path(__file__).with_name("migrations")
# Each file is named for its revision. Reading the names spares a current ledger the import of Alembic.
REVISIONS = sorted(path.name.partition("_")[0] for path in _MIGRATIONS.glob("versions/[0-9]*.py"))
_UPGRADE_LOCK = 0x1CEB1


def upgrade(ledger: Ledger) -> str | None:
    """Bring the ledger to the newest revision in one transaction, and return the one it had."""
    with reporting_outage(), ledger.engine.connect() as connection:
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


def require_current(ledger: Ledger) -> None:
    with reporting_outage(), ledger.engine.connect() as connection:
        found = _known_revision(connection)
    if found != REVISIONS[-1]:
        state = f"is at revision {found}" if found else "is empty"
        raise IcebinError(f"The ledger {state}; this Icebin needs {REVISIONS[-1]}. Run: icebin db upgrade")


def _known_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if found is not None and found not in REVISIONS:
        raise IcebinError(
            f"The ledger is at revision {found}, which a newer Icebin wrote; this one knows up to "
            f"{REVISIONS[-1]}. Install the newer Icebin."
        )
    return found


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
