"""Icebin's tags, each of which keeps one snapshot of a live table from expiring.

Iceberg's snapshot expiry respects a tag even in a job that bypasses Icebin. `names.tag_name` names them.
"""

from collections.abc import Iterable
from typing import Any

from lifecycle.names import TableName, is_tag_name
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.commit_effects import MAIN, CommitEffects
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamRefused, malformed_answer

# The `requirements` and `updates` of a commit, or some of them.
CommitParts = dict[str, list[dict[str, Any]]]

# A thousand years. A tag without an age of its own would expire by the table's properties.
MAX_AGE_MS = 1000 * 365 * 86_400_000
_ATTEMPTS = 4


def tagging_parts(table: Entry, tags: Iterable[str]) -> CommitParts:
    """Return what to put first in a client's commit, so that it also tags the table's current snapshot."""
    current = table.current_snapshot_id
    unmoved = {"type": "assert-ref-snapshot-id", "ref": MAIN, "snapshot-id": current}
    return {"requirements": [unmoved], "updates": [_set_tag(tag, current) for tag in tags]}


def has_tag(table: Entry, tag: str, snapshot_id: int) -> bool:
    """Tell whether the table has the tag on this snapshot, as Icebin sets it."""
    ref = table.refs.get(tag)
    return ref is not None and (ref.snapshot_id, ref.max_ref_age_ms) == (snapshot_id, MAX_AGE_MS)


def add_tag(catalog: Catalog, name: TableName, table: Entry, tag: str, snapshot_id: int) -> None:
    """Put the tag on a snapshot, in a commit of its own. Raise unless the table then has it."""
    if not has_tag(_commit(catalog, name, table, _set_tag(tag, snapshot_id)), tag, snapshot_id):
        raise malformed_answer("a table with the tag that was just committed")


def remove_tag(catalog: Catalog, name: TableName, table: Entry, tag: str) -> None:
    """Remove the tag, and leave its snapshot to the table's own maintenance. Raise if the tag stays."""
    if tag in _commit(catalog, name, table, {"action": "remove-snapshot-ref", "ref-name": tag}).refs:
        raise malformed_answer("a table without the tag that was just removed")


def tag_changed_by(commit: CommitEffects) -> str | None:
    """Return a tag with one of Icebin's names that the commit sets, moves or removes."""
    return next(filter(is_tag_name, [*commit.removed_refs, *(name for name, _ in commit.set_refs)]), None)


def tag_expired_by(commit: CommitEffects, table: Entry) -> str | None:
    """Return one of Icebin's tags whose snapshot the commit removes, or may remove if it is unclear.

    An upstream may accept such a commit, and drop the tag with the snapshot.
    """
    own = ((name, ref) for name, ref in table.refs.items() if is_tag_name(name))
    return next(
        (name for name, ref in own if commit.unclear or ref.snapshot_id in commit.removed_snapshots), None
    )


def _set_tag(tag: str, snapshot_id: int | None) -> dict[str, Any]:
    ref = {"ref-name": tag, "type": "tag", "snapshot-id": snapshot_id, "max-ref-age-ms": MAX_AGE_MS}
    return {"action": "set-snapshot-ref"} | ref


def _commit(catalog: Catalog, name: TableName, table: Entry, update: dict[str, Any]) -> Entry:
    """Commit one update. It does not depend on the branches, so it is repeated if a writer comes first."""
    same_table = [{"type": "assert-table-uuid", "uuid": table.uuid}] if table.uuid else []
    for _ in range(_ATTEMPTS - 1):
        try:
            return catalog.commit(name, same_table, [update])
        except UpstreamRefused as refusal:
            if refusal.status != 409:
                raise
    return catalog.commit(name, same_table, [update])
