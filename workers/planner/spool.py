"""A plan's lists of files, in a scratch SQLite file, so that memory does not grow with the table."""

import sqlite3
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lifecycle.iceberg.walk import FileRole
from lifecycle.references.fingerprints import hash_path
from lifecycle.storage.interface import FileKind, StoredFile
from lifecycle.text.locations import outermost
from workers.planner.plan import Reason

_SCHEMA = """
-- What the table reaches in its own directories, and elsewhere.
CREATE TABLE reached (path TEXT PRIMARY KEY, role INT, rank INT) WITHOUT ROWID;
CREATE TABLE outside (path TEXT PRIMARY KEY, reason TEXT) WITHOUT ROWID;
-- What storage holds in those directories, and which of it other tables reach.
CREATE TABLE found (path TEXT, size INT, modified REAL, nature INT, role INT, rank INT);
CREATE TABLE guarded (path TEXT PRIMARY KEY, owner TEXT) WITHOUT ROWID;
-- Files that are not the table's to delete unless it reaches them, and that do not stop orphan removal.
CREATE TABLE apart (path TEXT PRIMARY KEY) WITHOUT ROWID;
-- Directories in which only other tables write. None lies in another.
CREATE TABLE theirs (directory TEXT PRIMARY KEY) WITHOUT ROWID;
-- The result. `going` is in the order of deletion, and a row's id is its position.
CREATE TABLE going (rank INT, path TEXT, size INT, role INT, nature INT);
CREATE TABLE staying (reason TEXT, path TEXT, owner TEXT, rank INT, size INT);
-- Written last: the plan whose lists these are.
CREATE TABLE finished (plan_id TEXT);
"""
# The versions of other tables, and the deletions, that `guarded` accounts for. Older spools lack it.
_CHECKED = "CREATE TABLE IF NOT EXISTS checked (version TEXT PRIMARY KEY) WITHOUT ROWID"
IS_CHECKSUM = "path GLOB '*/.*.crc'"
# The listing by hash, made when a fingerprint is first matched. A checksum file's fate follows that of its
# file, even a missing one. `needs_proof` marks the table's own files, and links, which may lead to those.
_HASH_THE_LISTING = (
    "DROP TABLE IF EXISTS hashed",
    "CREATE TABLE IF NOT EXISTS matched (path TEXT, needs_proof INT)",
    "CREATE TABLE hashed AS SELECT hash_path(path) AS hash, path,"
    f" role IS NOT NULL OR nature = {FileKind.SPECIAL:d} AS needs_proof FROM found"
    " UNION ALL SELECT hash_path(checked_by(path)), checked_by(path),"
    f" checked_by(path) IN (SELECT path FROM reached) FROM found WHERE {IS_CHECKSUM}",
    # Last, since it shows that the others have run.
    "CREATE INDEX by_hash ON hashed (hash)",
)

# One statement takes this many rows, and with that up to 32,000 of the 32,766 values that SQLite allows.
_ROWS_AT_ONCE = 8000
# Fewer rows than this are in before a thread would have woken.
_WORTH_A_THREAD = 500
# Statements that may wait for that thread. More evens out its pace and the caller's, and costs memory.
_BACKLOG = 4

# Without this, sqlite3 searches for a way to store it at every row.
sqlite3.register_adapter(FileKind, int)


class Spool:
    """The scratch database of one plan.

    Large inserts run on a second thread, while the caller reads the next manifest or page.
    """

    def __init__(self, file: Path, *, new: bool) -> None:
        uri = f"{file.as_uri()}?mode={'rwc' if new else 'rw'}"
        self._db = sqlite3.connect(uri, uri=True, check_same_thread=False, cached_statements=16)
        self._inserter = ThreadPoolExecutor(1, "spool")
        self._inserting: deque[Future[sqlite3.Cursor]] = deque()
        # After a crash the plan is made anew, so nothing here needs to be durable.
        self._db.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -24000;"
            " PRAGMA page_size = 16384;"
        )
        self._db.create_function("checked_by", 1, _checked_by, deterministic=True)
        self._db.create_function("hash_path", 1, hash_path, deterministic=True)
        if new:
            self._db.executescript(_SCHEMA)
        self._db.execute(_CHECKED)

    def close(self) -> None:
        self._inserter.shutdown()
        self._db.commit()
        self._db.close()

    def clear(self) -> None:
        """Empty the spool, for another try at the plan."""
        self.query("DROP TABLE IF EXISTS hashed")  # Emptied, it would pass for that of the next listing.
        for (table,) in self.query("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            self.query(f"DELETE FROM {table}")

    def query(self, sql: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> sqlite3.Cursor:
        """Run a statement, once all pending inserts are done."""
        self._wait_for_inserts()
        return self._db.execute(sql, parameters)

    def add_reached(self, paths: Sequence[str], role: FileRole, rank: int) -> None:
        """Record files that the table reaches in its own directories.

        Parents are added first, so a file that is named in two roles keeps the one deleted later.
        """
        self._insert(f"reached SELECT column1, {role:d}, {rank:d} FROM ({{}})", zip(sorted(paths)))

    def add_outside(self, paths: Iterable[tuple[str, Reason]]) -> None:
        """Record files that the table reaches elsewhere, each with the reason why it is kept."""
        self._insert("outside {}", paths)

    def add_found(self, files: Iterable[StoredFile]) -> None:
        """Record files that storage listed.

        Call it after every `add_reached`, since each file is looked up there.
        """
        self._insert(
            "found SELECT listed.*, role, rank FROM ({}) AS listed LEFT JOIN reached ON path = column1", files
        )

    def add_guarded(self, paths: Iterable[str], owner: str) -> None:
        """Record files that another table, the `owner`, uses."""
        self._insert("guarded {}", ((path, owner) for path in paths))

    def lists_any(self, hashes: Iterable[bytes]) -> bool:
        """Tell whether storage listed a file whose path has one of these hashes."""
        self._match(hashes)
        return self.query("SELECT 1 FROM matched LIMIT 1").fetchone() is not None

    def guard_by_hash(self, hashes: Iterable[bytes], owner: str) -> bool:
        """Record the listed files whose paths have these hashes as the owner's, and return True.

        If one is a link or a file that the table reaches, record none and return False.
        """
        self._match(hashes)
        if self.query("SELECT 1 FROM matched WHERE needs_proof LIMIT 1").fetchone():
            return False
        self.query("INSERT OR IGNORE INTO guarded SELECT path, ? FROM matched ORDER BY path", [owner])
        return True

    def _match(self, hashes: Iterable[bytes]) -> None:
        """Fill `matched` with the listed files whose paths have these hashes."""
        if not self.query("SELECT 1 FROM sqlite_master WHERE name = 'by_hash'").fetchone():
            for statement in _HASH_THE_LISTING:
                self.query(statement)
        self.query("DELETE FROM matched")
        # CROSS JOIN keeps SQLite from going through the whole listing for each table.
        self._insert(
            "matched SELECT path, needs_proof FROM ({}) CROSS JOIN hashed ON hash = column1", zip(hashes)
        )

    def checked(self) -> set[str]:
        """Return the versions of other tables whose files have been recorded as theirs."""
        return {version for (version,) in self.query("SELECT version FROM checked")}

    def add_checked(self, versions: Iterable[str]) -> None:
        self._insert("checked {}", zip(versions))

    def deletes_a_guarded_file(self) -> bool:
        """Tell whether a file that is to go has since been recorded as another table's."""
        return self.query("SELECT 1 FROM going JOIN guarded USING (path) LIMIT 1").fetchone() is not None

    def set_apart(self, paths: Iterable[str]) -> None:
        """Record files that are not orphans of the table, and that do not stop the removal of its orphans."""
        self._insert("apart {}", zip(paths))

    def is_apart(self, path: str) -> bool:
        return self.query("SELECT 1 FROM apart WHERE path = ?", [path]).fetchone() is not None

    def _insert(self, into: str, rows: Iterable[Sequence[Any]]) -> None:
        """Insert many rows in each statement, which SQLite works through without Python's global lock."""
        remaining = iter(rows)
        while chunk := list(islice(remaining, _ROWS_AT_ONCE)):
            values = "VALUES " + ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
            statement = f"INSERT OR IGNORE INTO {into.format(values)}", list(chain.from_iterable(chunk))
            if len(chunk) < _WORTH_A_THREAD:
                self.query(*statement)
            else:
                self._wait_for_inserts(leaving=_BACKLOG - 1)
                self._inserting.append(self._inserter.submit(self._db.execute, *statement))

    def _wait_for_inserts(self, leaving: int = 0) -> None:
        """Wait until at most `leaving` inserts are pending, and raise what any of the others raised.

        Only one thread uses the connection at a time.
        """
        while len(self._inserting) > leaving:
            self._inserting.popleft().result()

    def guard_all_below(self, directory: str, owner: str, written_by: datetime | None) -> None:
        """Record each listed file below the directory as the owner's, unless newer than `written_by`."""
        self.query(
            f"INSERT OR IGNORE INTO guarded SELECT path, ?1 FROM found WHERE {sql_path_below([directory])}"
            " AND (?2 IS NULL OR modified <= ?2)",
            [owner, written_by and written_by.timestamp()],
        )

    def add_theirs(self, directories: Iterable[str]) -> None:
        """Record directories in which only other tables write."""
        self._insert("theirs {}", zip(outermost(directories)))

    def finish(self, plan_id: str) -> None:
        """Mark the spool as complete, and as this plan's."""
        self.query("INSERT INTO finished VALUES (?)", [plan_id])

    def reaches_below(self, directory: str) -> bool:
        """Tell whether the table reaches a file below the directory."""
        try:
            rows = self.query("SELECT 1 FROM reached WHERE path > ? AND path < ? LIMIT 1", _bounds(directory))
        except UnicodeEncodeError:
            return False  # No metadata can spell such a name.
        return rows.fetchone() is not None

    def batch_after(self, position: int, limit: int) -> tuple[int, list[str], int] | None:
        """Return the rank, paths and total size of the next files to delete, all of one rank."""
        first = self.query("SELECT rank FROM going WHERE rowid = ?", [position + 1]).fetchone()
        if first is None:
            return None
        rows = "FROM going WHERE rowid > ? AND rowid <= ? AND rank = ?"
        bounds = [position, position + limit, first[0]]
        paths = [path for (path,) in self.query(f"SELECT path {rows} ORDER BY rowid", bounds)]
        return first[0], paths, self.query(f"SELECT sum(size) {rows}", bounds).fetchone()[0]

    def kept_between(self, rank: int, first: str, last: str) -> tuple[int, int]:
        """Return the number and size of the table's kept files of this rank, from `first` to `last`."""
        return self._totals("staying WHERE rank = ?1", rank, first, last)

    def left_between(self, rank: int, first: str, last: str, *, with_orphans: bool) -> tuple[int, int]:
        """Return the number and size of its files of this rank in that range, whether they go or stay."""
        going, staying = "going WHERE rank = ?1", "staying WHERE rank = ?1"
        if with_orphans:
            staying = f"staying WHERE (rank = ?1 OR reason = '{Reason.ORPHANS_NOT_SWEPT}')"
        else:
            going += f" AND (role != {FileRole.ORPHAN:d} OR {IS_CHECKSUM})"
        goes, stays = (self._totals(rows, rank, first, last) for rows in (going, staying))
        return goes[0] + stays[0], goes[1] + stays[1]

    def _totals(self, rows: str, rank: int, first: str, last: str) -> tuple[int, int]:
        sql = f"SELECT count(*), total(size) FROM {rows} AND path BETWEEN ?2 AND ?3"
        files, size = self.query(sql, [rank, first, last]).fetchone()
        return files, int(size)


def is_spool_of(file: Path, plan_id: str) -> bool:
    """Tell whether the file is the finished spool of this plan, and not missing or spoilt by a crash."""
    try:
        with closing(Spool(file, new=False)) as spool:
            return spool.query("SELECT 1 FROM finished WHERE plan_id = ?", [plan_id]).fetchone() is not None
    except sqlite3.Error:
        return False


def sql_path_below(directories: Iterable[str]) -> str:
    """Return the SQL condition that `path` lies below one of these few directories.

    They are written in hex, so no name can break out.
    """

    def literal(text: str) -> str:
        return f"CAST(X'{text.encode().hex()}' AS TEXT)"

    ranges = [f"path >= {literal(low)} AND path < {literal(high)}" for low, high in map(_bounds, directories)]
    return f"({' OR '.join(ranges) or 0})"


def _checked_by(checksum: str) -> str:
    """Return the path of the file that a Hadoop checksum file belongs to."""
    directory, _, name = checksum.rpartition("/")
    return f"{directory}/{name[1:].removesuffix('.crc')}" if name.startswith(".") else ""


def _bounds(directory: str) -> tuple[str, str]:
    # "0" is the character after the slash that each directory ends in.
    return directory, directory[:-1] + "0"
