"""Keeps a new table or view out of the directory of a dropped one.

Many catalogs, and Trino, put a table at `<namespace>/<name>`. Some would refuse a new table there, and on
others its orphan clean-up would remove the dropped table's files.
"""

import re
from contextlib import suppress

from sqlmodel import select

from lifecycle.ledger.changes import new_id
from lifecycle.ledger.reading import Reader
from lifecycle.names import Namespace, TableName
from lifecycle.references import occupancy
from lifecycle.references.claims import Claim
from lifecycle.text.locations import as_directory, parent
from lifecycle.upstream.client import Catalog
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused


def free_location(
    ledger: Reader, catalog: Catalog, table: TableName, requested: str | None = None
) -> str | None:
    """Return a unique sibling of the table's default location, if a dropped or renamed table is there.

    `requested` is the location that the client names. It gets a sibling only if it is the default one.
    """
    # Trino and Hive name the directory in lower case.
    leaves = {occupancy.leaf_of(requested)} if requested else {table.name, table.name.lower()}
    if requested and occupancy.leaf_of(requested).lower() != table.name.lower():
        return None
    taken = {(d.location, d.prefix) for d in occupancy.with_leaf(ledger, leaves) if d.location}
    taken |= {(location, catalog.prefix) for location in _kept_through_rename(ledger, catalog, table, leaves)}
    if requested:
        is_taken = any(as_directory(location) == as_directory(requested) for location, _ in taken)
        is_taken = is_taken or _lies_around_a_dropped_table(ledger, requested)
        taken = {(requested, catalog.prefix)} if is_taken else set()
    if not taken:
        return None
    properties = _namespace_properties(catalog, table.namespace)
    if properties is None and requested:
        return None  # A namespace that does not exist has no default that the client could have named.
    own = (properties or {}).get("location")
    levels = "[./]".join(map(re.escape, table.namespace))
    for location, prefix in sorted(taken):
        above = as_directory(parent(location))
        looks_default = prefix == catalog.prefix and re.search(rf"/{levels}(\.db)?/$", above, re.IGNORECASE)
        if above == as_directory(own) if own else looks_default:
            return sibling_of(location)
    return None


def _lies_around_a_dropped_table(ledger: Reader, location: str) -> bool:
    """Tell whether orphan removal there would reach one, as that of the table `a.b` would reach `a.b.t`."""
    directory = as_directory(location)
    nearby = occupancy.overlapping(ledger, [directory])
    return any(each.startswith(directory) for other in nearby for each in occupancy.directories_of(other))


def sibling_of(location: str) -> str:
    return f"{location.rstrip('/')}-{new_id()[:12]}"


def _namespace_properties(catalog: Catalog, namespace: Namespace) -> dict[str, str] | None:
    try:
        return catalog.namespace_properties(namespace)
    except UpstreamRefused as refusal:
        if refusal.status != 403:
            raise
        return {}  # The right to create a table need not include the right to read its namespace.


def _kept_through_rename(ledger: Reader, catalog: Catalog, table: TableName, leaves: set[str]) -> set[str]:
    """Find the locations, named after this table, that a table kept when it gave up the name.

    dbt builds `x__dbt_tmp` while the last one lives on as `x`, and drops that one moments later.
    """
    renames = select(Claim).where(Claim.old_name == table.name, Claim.prefix == catalog.prefix)
    locations = set()
    for owner in {claim.owner for claim in ledger.all(renames) if claim.tables[0] == table}:
        # It may be gone, or hidden from this caller.
        with suppress(UpstreamRefused, UpstreamDown):
            locations.add(catalog.load(owner).location or "")
    return {location for location in locations if occupancy.leaf_of(location) in leaves}
