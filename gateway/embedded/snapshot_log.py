"""The snapshot log as a Java catalog keeps it."""

from gateway.embedded.metadata import Document


def true_history(document: Document, base: Document, added: list[Document]) -> list[Document]:
    """The snapshot log without the entries that would mislead a query by time."""
    log: list[Document] = document["snapshot-log"]

    # Before a gap, the snapshot that is left would seem to have been current in the removed one's time.
    removed = _ids(base.get("snapshots")) - _ids(document["snapshots"])
    earlier = [entry["snapshot-id"] for entry in base.get("snapshot-log") or ()]
    gap = max((i for i, snapshot_id in enumerate(earlier) if snapshot_id in removed), default=0)
    log = log[sum(snapshot_id not in removed for snapshot_id in earlier[:gap]) :]

    # Of several snapshots in one commit, readers only ever saw the last.
    never_current = _ids(added) - {document.get("current-snapshot-id")}
    return [entry for entry in log if entry["snapshot-id"] not in never_current]


def _ids(snapshots: list[Document] | None) -> set[int]:
    return {snapshot["snapshot-id"] for snapshot in snapshots or ()}
