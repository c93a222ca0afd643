"""Commits that import files as `add_files` does. Only their manifests say where those files lie."""

from lifecycle.names import TableName
from tests.support.stack import table_path


def import_commit(table, files):
    """Writes a snapshot of a `SyntheticTable` that names the files, and returns the commit that adds it."""
    table.commit(files, write_files=False)
    snapshot = table.metadata["snapshots"][-1]
    main = {"ref-name": "main", "type": "branch", "snapshot-id": snapshot["snapshot-id"]}
    updates = [{"action": "add-snapshot", "snapshot": snapshot}, {"action": "set-snapshot-ref", **main}]
    return {"requirements": [], "updates": updates}


def add_files(client, name, table, files, **options):
    """Imports the files into the catalog's table of that name, and returns the reply."""
    return client.request("POST", table_path(name), import_commit(table, files), **options)


def add_files_in_a_transaction(client, name, table, files):
    change = import_commit(table, files) | {"identifier": TableName.parse(name).to_json()}
    return client.request("POST", "/v1/transactions/commit", {"table-changes": [change]})
