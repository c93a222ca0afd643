"""Connects to SQLite or PostgreSQL with the options that the ledger's guarantees rest on."""

import sqlite3
import time

from sqlalchemy import Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, OperationalError

from lifecycle.errors import BadInput

_LOCK_WAIT_SECONDS = 20
_LOCK_POLL_SECONDS = 0.001
# A writer that freezes while it holds the ledger's lock is thrown out after this long.
_FROZEN_WRITER_SECONDS = 10
# Without keepalives, a query whose server has vanished, as in a failover, waits two hours for its answer.
_NETWORK = {"connect_timeout": 5, "tcp_user_timeout": 30_000, "keepalives_idle": 10, "keepalives_interval": 5}


def connect(url: str) -> Engine:
    """Return an engine for a SQLite or PostgreSQL URL. No connection is opened yet."""
    try:
        address = make_url(url.replace("postgres://", "postgresql://", 1))
    except (ArgumentError, ValueError):
        raise BadInput("The setting database_url is not a database URL.") from None
    match address.get_backend_name():
        case "sqlite":
            engine = create_engine(
                address,
                connect_args={"timeout": _LOCK_WAIT_SECONDS, "isolation_level": "IMMEDIATE"},
                max_overflow=-1,
                hide_parameters=True,
            )
            event.listen(engine, "connect", _make_durable)
            return engine
        case "postgresql":
            # The rest of the password would be taken for the host, and errors quote the host.
            if url.count("@") > 1 + (address.username or "").count("@"):
                raise BadInput("The setting database_url has an @ in its password. Write that as %40.")
            limits = (
                f"-c lock_timeout={_LOCK_WAIT_SECONDS}s"
                f" -c idle_in_transaction_session_timeout={_FROZEN_WRITER_SECONDS}s"
            )
            options = f"{limits} {address.query.get('options', '')}"
            return create_engine(
                address.set(drivername="postgresql+psycopg"),
                connect_args=_NETWORK | {"options": options},
                isolation_level="READ COMMITTED",
                pool_pre_ping=True,
                pool_size=8,
                hide_parameters=True,
            )
    raise BadInput("The setting database_url must start with sqlite:// or postgresql://.")


def await_write_lock(connection: Connection) -> None:
    """Begin a write transaction on SQLite, polling for its lock. On PostgreSQL, do nothing.

    SQLite's own wait looks ever less often, so a busy process would starve the others for seconds.
    """
    if not isinstance(database := connection.connection.driver_connection, sqlite3.Connection):
        return
    give_up_at = time.monotonic() + _LOCK_WAIT_SECONDS
    database.execute("PRAGMA busy_timeout = 0")
    try:
        while not database.in_transaction:
            try:
                database.execute("BEGIN IMMEDIATE")
            except sqlite3.Error as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                    raise OperationalError(None, None, error) from error
                time.sleep(_LOCK_POLL_SECONDS)
    finally:
        database.execute(f"PRAGMA busy_timeout = {_LOCK_WAIT_SECONDS * 1000}")


def _make_durable(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    # An intent must be on disk before the upstream hears of it.
    connection.execute("PRAGMA synchronous = FULL")
