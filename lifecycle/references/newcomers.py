"""Tables that arrive with snapshots during a purge. Their claims do not show where those point."""

from collections.abc import Sequence

from lifecycle.iceberg.reader import TableReader, anything
from lifecycle.ledger.reading import utc_now
from lifecycle.references import claims
from lifecycle.references.catching_up import catch_up
from lifecycle.references.claims import Claim
from lifecycle.references.dropped import pointing_into
from lifecycle.references.live import LiveTables
from lifecycle.references.sighting import Looker
from lifecycle.text.locations import overlap
from lifecycle.upstream.client import Upstream


def clear_up_to(
    upstream: Upstream, looker: Looker, revision: int, directories: Sequence[str], for_deletion: str
) -> int | None:
    """A revision up to which no table that came after `revision` points there, or None if one may."""
    ledger = looker.ledger
    newest = claims.since(ledger, revision)
    arrivals = [claim for claim in newest if claim.metadata_location or (claim.landed and claim.uuid)]
    if arrivals:
        found = catch_up(LiveTables(upstream, looker, {}), revision, utc_now(), for_deletion)
        uuids = {claim.uuid for claim in arrivals}
        sightings = [sighting for sighting in found.sightings if sighting.uuid in uuids]
        if (
            any(overlap(sighting.reach, directories) or sighting.unreadable for sighting in sightings)
            or any(_will_point_into(looker, claim, directories) for claim in arrivals)
            or any(d.uuid in uuids and d.id != for_deletion for d in pointing_into(ledger, directories))
        ):
            return None
    return max((claim.revision for claim in newest), default=revision)


def _will_point_into(looker: Looker, claim: Claim, directories: Sequence[str]) -> bool:
    """For a register that the upstream has yet to answer."""
    if claim.landed or not (location := claim.metadata_location):
        return False
    table = TableReader(looker.storage, anything).metadata(location)
    return table is not None and overlap(looker.reach(table, location, anything)[0], directories)
