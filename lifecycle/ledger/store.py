"""Reading the ledger, and the only way to write it: `Ledger.transact`."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, Executable, String, Table, bindparam, literal_column
from sqlalchemy.exc import DBAPIError, IntegrityError, TimeoutError
from sqlmodel import Session, SQLModel, select
from sqlmodel.sql.expression import SelectOfScalar

from lifecycle.errors import Refused, Unavailable
from lifecycle.ledger.audit import AuditEntry, Head, chain, log_note
from lifecycle.ledger.changes import ChangeSet, Row
from lifecycle.ledger.database import connect
from lifecycle.ledger.revisions import require_known
from lifecycle.ledger.totals import add_to_totals

T = TypeVar("T")
R = TypeVar("R", bound=Row)


class Stale(Refused):
    """A change set was built on a row that has since changed. None of it was written."""

    code = "stale"


class LedgerDown(Unavailable):
    code = "ledger-down"


class Reader(ABC):
    """Rows come back detached: changing one changes nothing in the ledger."""

    @abstractmethod
    def _connection(self) -> AbstractContextManager[Connection]: ...

    def all(self, query: SelectOfScalar[T], **parameters: Any) -> list[T]:
        with self._connection() as connection, Session(connection, autoflush=False) as session:
            return list(session.exec(query, params=parameters))

    def first(self, query: SelectOfScalar[T]) -> T | None:
        return next(iter(self.all(query.limit(1))), None)

    def get(self, kind: type[R], row_id: str) -> R | None:
        with self._connection() as connection:
            values = connection.execute(_statements(kind).get, {"row_id": row_id}).mappings().first()
        return None if values is None else kind.from_values(dict(values))

    def current(self, row: R) -> R:
        """The row as it is now."""
        if (found := self.get(type(row), row.id)) is None:
            raise Stale(f"The {type(row).__name__.lower()} {row.id} is no longer in the ledger.")
        return found


@dataclass(frozen=True)
class Moment(Reader):
    """What a decision sees: the ledger with no other writer, one time, and its change set's revision."""

    now: datetime
    revision: int
    _locked: Connection

    def _connection(self) -> AbstractContextManager[Connection]:
        return nullcontext(self._locked)


@dataclass(frozen=True)
class Written:
    """The rows that a change set created or updated, as they now stand."""

    rows: tuple[Row, ...] = ()
    anything: bool = False

    def __bool__(self) -> bool:
        return self.anything

    def every(self, kind: type[R]) -> list[R]:
        return [row for row in self.rows if isinstance(row, kind)]

    def one(self, kind: type[R]) -> R:
        [row] = self.every(kind)
        return row


def utc_now() -> datetime:
    return datetime.now(UTC)


def table_of(model: type[SQLModel]) -> Table:
    return SQLModel.metadata.tables[str(model.__tablename__)]


class _Statements(NamedTuple):
    get: Executable
    insert: Executable
    update: Executable
    delete: Executable


@cache
def _statements(kind: type[Row]) -> _Statements:
    """Built once, because building one takes longer than running it, and most run under the lock."""
    table = table_of(kind)
    this_row = table.c.id == bindparam("row_id")
    unchanged = this_row & (table.c.version == bindparam("row_version"))
    return _Statements(
        table.select().where(this_row),
        table.insert(),
        table.update().where(unchanged),
        table.delete().where(unchanged),
    )


_HEAD = table_of(Head)
_MOVE_HEAD, _ADD_ENTRY = _HEAD.update(), table_of(AuditEntry).insert()
_TABLES_REVISION = literal_column("(SELECT version_num FROM alembic_version)", String)
_TAKE_LOCK = (
    _HEAD.update()
    .values(revision=_HEAD.c.revision + 1)
    .returning(_HEAD.c.revision, _HEAD.c.sequence, _HEAD.c.hash, _TABLES_REVISION)
)


class Ledger(Reader):
    def __init__(self, url: str) -> None:
        self.engine = connect(url)
        # Threads queue here, in order, instead of polling SQLite's lock or using up the pool.
        self._turn = threading.Lock()

    def transact(self, decide: Callable[[Moment], ChangeSet]) -> Written:
        """Write all of the change set that `decide` returns, or none of it.

        `decide` runs under the ledger-wide write lock, so it must do no network I/O of its own.
        """
        with self._writing() as connection:
            revision, sequence, last_hash, tables_revision = connection.execute(_TAKE_LOCK).one()
            require_known(tables_revision)
            moment = Moment(utc_now(), revision, connection)
            changes = decide(moment)
            if not changes:
                return Written()
            if changes.needs_audit and not changes.notes:
                raise ValueError("a lifecycle change needs an audit entry in its change set")
            written = _apply(connection, changes)
            _append(connection, chain(changes.notes, sequence, last_hash, moment.now))
            connection.commit()
        for note in changes.notes:
            log_note(note)
        return written

    def write(self, changes: ChangeSet) -> Written:
        """For a change that depends on nothing but the rows it names."""
        return self.transact(lambda _: changes)

    def revision(self) -> int:
        return self.all(select(Head.revision))[0]

    @cached_property
    def salt(self) -> str:
        return self.all(select(Head.salt))[0]

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        if not self._turn.acquire(timeout=30):
            raise LedgerDown("The ledger is not available: its write lock stayed taken.")
        try:
            with self._connection() as connection:
                yield connection
        finally:
            self._turn.release()

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        with reporting_outage(), self.engine.connect() as connection:
            yield connection


@contextmanager
def reporting_outage() -> Iterator[None]:
    try:
        yield
    except IntegrityError:
        raise
    except DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0]
        raise LedgerDown(f"The ledger is not available: {cause}.") from error
    except TimeoutError as error:
        raise LedgerDown("The ledger is not available: all connections to it are busy.") from error


def _apply(connection: Connection, changes: ChangeSet) -> Written:
    written = []
    for row in changes.deletes:
        _guarded(connection, row, _statements(type(row)).delete, {})
    for update in changes.updates:
        values = {**update.values, "version": update.row.version + 1}
        written.append(update.row.changed(**values))
        _guarded(connection, update.row, _statements(type(update.row)).update, values)
    for row in changes.creates:
        connection.execute(_statements(type(row)).insert, row.as_values())
    add_to_totals(connection, changes.counts)
    return Written((*changes.creates, *written), anything=True)


def _guarded(connection: Connection, row: Row, statement: Executable, values: dict[str, Any]) -> None:
    result = connection.execute(statement, {**values, "row_id": row.id, "row_version": row.version})
    if result.rowcount != 1:
        raise Stale(f"The {type(row).__name__.lower()} {row.id} changed meanwhile. Try again.")


def _append(connection: Connection, entries: list[dict[str, Any]]) -> None:
    if entries:
        connection.execute(_ADD_ENTRY, entries)
        connection.execute(_MOVE_HEAD, {name: entries[-1][name] for name in ("sequence", "hash")})
