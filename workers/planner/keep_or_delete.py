"""The rules that decide, file by file, whether a purge deletes it or keeps it."""

from collections.abc import Sequence
from dataclasses import dataclass

from lifecycle.iceberg.walk import LEAF_RANK, FileRole
from lifecycle.storage.interface import FileKind
from workers.planner.plan import MAX_EXAMPLES, Going, Kept, Reason, kept_group
from workers.planner.spool import Spool, sql_path_below

_GOES, _THEIRS = "goes", "theirs"
_FILES = "found LEFT JOIN guarded USING (path)"
_NAMING_ROLES = f"{FileRole.MANIFEST:d}, {FileRole.MANIFEST_LIST:d}, {FileRole.METADATA:d}"
# There may be thousands, and only the nearest before a path can contain it.
_IN_THEIRS = (
    "(SELECT instr(path, directory) = 1 FROM theirs WHERE directory <= path ORDER BY directory DESC LIMIT 1)"
)


@dataclass(frozen=True)
class KeepCriteria:
    """The facts about a table on which the rules depend, besides the spool's lists."""

    gc_enabled: bool
    # The table's data/ and metadata/.
    standard: Sequence[str]
    # Whether orphans there are removed, if they were last modified before the cutoff.
    sweep: bool
    cutoff: float
    # Directories in which only other tables write.
    theirs: Sequence[str]
    # Whether another table's files may lie among the orphans, so that no later pass could remove them.
    crowded: bool = False


def classify_files(spool: Spool, grounds: KeepCriteria) -> None:
    """Decide on each file that storage listed, and fill the spool's `going` and `staying` lists."""
    spool.add_theirs(grounds.theirs)
    if spool.query("SELECT 1 FROM apart LIMIT 1").fetchone():
        spool.query("DELETE FROM found WHERE role IS NULL AND path IN (SELECT path FROM apart)")
    # The first line that applies decides. Only files that storage listed in the table's own directories,
    # inside the roots, are here at all. `role` is NULL for a file that the table does not reach.
    verdict = f"""CASE
        WHEN owner IS NOT NULL THEN iif(role IS NULL, '{_THEIRS}', '{Reason.SHARED}')
        WHEN role IS NULL AND {_IN_THEIRS} THEN '{_THEIRS}'
        WHEN nature = {FileKind.SPECIAL:d} THEN '{Reason.SPECIAL}'
        WHEN role = {FileRole.DATA:d} AND NOT :gc_enabled THEN '{Reason.GC_DISABLED}'
        WHEN :keep_metadata AND role IN ({_NAMING_ROLES}) THEN '{Reason.NAMES_KEPT_DATA}'
        WHEN role IS NOT NULL THEN '{_GOES}'
        WHEN NOT {sql_path_below(grounds.standard)} THEN '{Reason.UNREFERENCED}'
        WHEN NOT :gc_enabled THEN '{Reason.GC_DISABLED}'
        WHEN NOT :remove_orphans THEN '{Reason.ORPHANS_NOT_SWEPT}'
        WHEN modified >= :cutoff THEN '{Reason.NEWER}'
        ELSE '{_GOES}'
    END"""
    given = {
        "gc_enabled": grounds.gc_enabled,
        "keep_metadata": _must_keep_metadata(spool, grounds),
        "remove_orphans": grounds.sweep,
        "cutoff": grounds.cutoff,
    }
    rank = f"coalesce(rank, {LEAF_RANK})"
    role = f"coalesce(role, {FileRole.ORPHAN:d})"
    insert = f"INSERT INTO going SELECT {rank}, path, size, {role}, nature FROM {_FILES}"
    # Nearly all are leaves, and SQLite sorts by text alone much faster than by a number and text.
    going = sum(
        spool.query(f"{insert} WHERE {ranks} AND {verdict} = '{_GOES}' ORDER BY {order}", given).rowcount
        for ranks, order in [(f"{rank} = {LEAF_RANK}", "path"), (f"rank > {LEAF_RANK}", "rank, path")]
    )
    if going < (spool.query("SELECT max(rowid) FROM found").fetchone()[0] or 0):
        spool.query(
            f"INSERT INTO staying SELECT {verdict} AS verdict, path, owner, rank, size FROM {_FILES}"
            f" WHERE verdict NOT IN ('{_GOES}', '{_THEIRS}')",
            given,
        )
    spool.query("INSERT INTO staying (reason, path) SELECT reason, path FROM outside")
    # Each batch asks what stays among its files.
    spool.query("CREATE INDEX IF NOT EXISTS staying_in_order ON staying (rank, path) WHERE rank IS NOT NULL")


def everything_goes(spool: Spool) -> bool:
    """Tell whether each listed file is to be deleted, and none was set apart."""
    is_whole = "(SELECT count(*) FROM going) = (SELECT count(*) FROM found)"
    return bool(spool.query(f"SELECT {is_whole} AND NOT EXISTS (SELECT 1 FROM apart)").fetchone()[0])


def summarize_going(spool: Spool) -> list[Going]:
    """Return the totals of the files to delete, by role."""
    # Nearly all are data files, and totals without groups need no sorting.
    of_data = f"SELECT role, count(*), sum(size) FROM going WHERE role = {FileRole.DATA:d}"
    of_others = f"SELECT role, count(*), sum(size) FROM going WHERE role != {FileRole.DATA:d} GROUP BY role"
    totals = spool.query(f"{of_data} UNION ALL {of_others}").fetchall()
    return [
        Going(
            role=FileRole(role).label,
            files=files,
            bytes=size,
            examples=_examples(spool, "going", "role", role, files),
        )
        for role, files, size in totals
        if files
    ]


def summarize_kept(spool: Spool) -> list[Kept]:
    """Return the totals of the files to keep, by reason."""
    groups = []
    for reason, files in spool.query("SELECT reason, count(*) FROM staying GROUP BY reason").fetchall():
        owners = spool.query(
            "SELECT DISTINCT owner FROM staying WHERE reason = ? AND owner NOT NULL", [reason]
        )
        examples = _examples(spool, "staying", "reason", reason, files)
        groups.append(kept_group(Reason(reason), files, examples, sorted(owner for (owner,) in owners)))
    return groups


def first_locked(spool: Spool) -> str | None:
    """Return a file to delete that object lock protects, if there is one."""
    row = spool.query(f"SELECT path FROM going WHERE nature = {FileKind.LOCKED:d} LIMIT 1").fetchone()
    return row[0] if row else None


def _must_keep_metadata(spool: Spool, criteria: KeepCriteria) -> bool:
    """Tell whether gc.enabled=false keeps a data file that only its manifest can identify later."""
    if criteria.gc_enabled:
        return False
    in_orphan_directories = sql_path_below([] if criteria.crowded else criteria.standard)
    data = f"role = {FileRole.DATA:d} AND owner IS NULL AND nature != {FileKind.SPECIAL:d}"
    rows = spool.query(f"SELECT 1 FROM {_FILES} WHERE {data} AND NOT {in_orphan_directories} LIMIT 1")
    return rows.fetchone() is not None


def _examples(spool: Spool, table: str, column: str, value: object, files: int) -> list[str]:
    # The last ones, because the few files of higher rank lie behind all the data files.
    rows = spool.query(
        f"SELECT path FROM {table} WHERE {column} = ? ORDER BY rowid DESC LIMIT ?",
        [value, min(files, MAX_EXAMPLES)],
    )
    return sorted(path for (path,) in rows)
