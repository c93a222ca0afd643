"""Keeps a new table out of the directory of a dropped one.

Many catalogs put a table at `<namespace>/<name>`. Some would refuse a new table there, and on others its
orphan clean-up would remove the dropped table's files.
"""

import re
from contextlib import suppress

from sqlmodel import col, select

from lifecycle.claims import Claim
from lifecycle.deletion import Deletion
from lifecycle.ledger.changes import new_id
from lifecycle.ledger.reading import Reader
from lifecycle.locations import as_directory, parent
from lifecycle.names import TableName
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused


def free_location(ledger: Reader, catalog: Catalog, table: TableName) -> str | None:
    """A unique sibling of the table's default location, if a dropped or renamed table is at that location."""
    open_deletions = select(Deletion).where(
        Deletion.location_leaf == table.name,
        col(Deletion.closed_at).is_(None),
        Deletion.prefix == catalog.prefix,
    )
    taken = {d.location.rstrip("/") for d in ledger.all(open_deletions) if d.location}
    if not (taken := taken | _kept_through_rename(ledger, catalog, table)):
        return None
    own = (catalog.namespace_properties(table.namespace) or {}).get("location")
    levels = "[./]".join(map(re.escape, table.namespace))
    for location in taken:
        above = as_directory(parent(location))
        if above == as_directory(own) if own else re.search(rf"/{levels}(\.db)?/$", above):
            return f"{location}-{new_id()[:12]}"
    return None


def _kept_through_rename(ledger: Reader, catalog: Catalog, table: TableName) -> set[str]:
    """dbt builds `x__dbt_tmp` while the last one lives on as `x`, and drops that one moments later."""
    renames = select(Claim).where(Claim.old_name == table.name, Claim.prefix == catalog.prefix)
    locations = set()
    for owner in {claim.owner for claim in ledger.all(renames) if claim.tables[0] == table}:
        # It may be gone, or hidden from this caller.
        with suppress(UpstreamRefused, UpstreamDown):
            locations.add((catalog.load(owner).location or "").rstrip("/"))
    return {location for location in locations if location.endswith(f"/{table.name}")}
