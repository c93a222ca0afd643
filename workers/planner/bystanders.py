"""Listed files that the table does not reach, and that are no orphans of it either."""

from collections.abc import Callable, Sequence

from sqlmodel import select

from lifecycle.iceberg.walk import LEAF_RANK, Role
from lifecycle.ledger.audit import AuditEntry
from lifecycle.ledger.entries import RECEIPT_ACTION
from lifecycle.ledger.head import Head
from lifecycle.ledger.reading import Reader
from lifecycle.storage.interface import Nature
from lifecycle.storage.router import Storage
from workers.planner.spool import IS_CHECKSUM, Spool, below

_PAGE = 25_000
_UNEXPLAINED = "role IS NULL AND path NOT IN (SELECT path FROM guarded)"


def last_entry(ledger: Reader) -> int:
    return ledger.all(select(Head.sequence))[0]


def a_purge_has_ended(ledger: Reader, since_entry: int) -> bool:
    newer = select(AuditEntry.sequence).where(AuditEntry.sequence > since_entry)
    return ledger.first(newer.where(AuditEntry.action == RECEIPT_ACTION)) is not None


def forget_vanished(storage: Storage, spool: Spool, pulse: Callable[[], None]) -> None:
    """Since the listing, another purge may have deleted files, and then the manifests that named them."""
    after = 0
    while page := spool.query(
        f"SELECT rowid, path FROM found WHERE rowid > ? AND {_UNEXPLAINED} AND nature != {Nature.SPECIAL:d}"
        f" AND path NOT IN (SELECT path FROM apart) ORDER BY rowid LIMIT {_PAGE}",
        [after],
    ).fetchall():
        pulse()
        there = {file.path for file in storage.find([path for _, path in page])}
        if gone := [str(row) for row, path in page if path not in there]:
            spool.query(f"DELETE FROM found WHERE rowid IN ({','.join(gone)})")
        after = page[-1][0]


def attach_checksums(spool: Spool, swept: Sequence[str], *, gc_enabled: bool) -> None:
    """Hadoop writes `.x.crc` beside each local file `x`. It goes or stays with that file."""
    checksums = f"{_UNEXPLAINED} AND {IS_CHECKSUM}"
    if gc_enabled:
        spool.query(
            f"UPDATE found SET role = {Role.ORPHAN:d}, rank = {LEAF_RANK} WHERE {checksums}"
            f" AND NOT {below(swept)} AND checked_by(path) IN (SELECT path FROM reached)"
            " AND checked_by(path) NOT IN (SELECT path FROM guarded)"
        )
    if not spool.query("SELECT 1 FROM guarded UNION ALL SELECT 1 FROM apart LIMIT 1").fetchone():
        return
    spool.query(
        f"INSERT OR IGNORE INTO apart SELECT path FROM found WHERE {checksums} AND ("
        "checked_by(path) IN (SELECT path FROM guarded) OR checked_by(path) IN (SELECT path FROM apart))"
    )
