"""Scans the tables that appear or move during a survey or a purge, and that a listing may have missed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlmodel import select

from lifecycle.deletion import Deletion
from lifecycle.iceberg.reader import TableReader, ignore_all
from lifecycle.ledger.transaction import utc_now
from lifecycle.names import Kind
from lifecycle.references import reservations
from lifecycle.references.dropped_tables import DroppedTables, deletions_pointing_into
from lifecycle.references.live_tables import MAX_ROUNDS, CatalogUnstableError, LiveTables, TableAddress
from lifecycle.references.reservations import Reservation
from lifecycle.references.scanner import ReferenceScanner, ScannedTable
from lifecycle.states import State
from lifecycle.text.locations import overlap
from lifecycle.upstream.client import Upstream
from lifecycle.upstream.http import UpstreamRefused


@dataclass(frozen=True)
class CatchUpResult:
    # The revision up to which claims are accounted for.
    revision: int
    sightings: list[ScannedTable]
    open_claims: tuple[Reservation, ...]
    unreadable_deletions: tuple[tuple[Deletion, str], ...]


class _Move(NamedTuple):
    # The id and version of the claim or the drop.
    source: tuple[str, int]
    # In the order that the table takes them.
    places: list[TableAddress]
    is_a_restore: bool = False


def catch_up(live: LiveTables, revision: int, listed_at: datetime, for_deletion: str) -> CatchUpResult:
    """Looking takes time too, so it is repeated while a table that was looked for may have slipped away.

    Other claims made meanwhile are left to whoever checks those after the result's revision. Following them
    all would never end in a busy catalog.
    """
    ledger = live.looker.ledger
    caught_up = ledger.revision()
    sightings, followed = list[ScannedTable](), set[tuple[str, int]]()
    just_looked_at: set[TableAddress] | None = None
    for _ in range(MAX_ROUNDS):
        # In the order that a table goes from one to the next.
        dropping = ledger.all(
            select(Deletion).where(Deletion.state == State.DROPPING, Deletion.kind == Kind.TABLE)
        )
        unreadable = DroppedTables(live.upstream, live.looker).survey(but=for_deletion)
        unseen = reservations.unseen_by_listing(ledger, revision, listed_at)
        moves = [*map(_of_drop, dropping), *map(_of_claim, unseen)]
        moves = [m for m in moves if m.source not in followed and _may_hide(m, just_looked_at)]
        if not moves:
            still_open = tuple(claim for claim in unseen if not claim.landed)
            return CatchUpResult(caught_up, sightings, still_open, tuple(unreadable))
        followed.update(move.source for move in moves)
        places = [place for move in moves for place in move.places]
        sightings += filter(None, (_sight(live, place) for place in places))
        just_looked_at = set(places)
    raise CatalogUnstableError


def _of_drop(deletion: Deletion) -> _Move:
    places = [TableAddress(deletion.prefix, name) for name in (deletion.table, deletion.parked)]
    return _Move((deletion.id, deletion.version), places)


def _of_claim(claim: Reservation) -> _Move:
    places = [TableAddress(claim.prefix, name) for name in claim.tables]
    return _Move((claim.id, claim.version), places, claim.is_of_a_restore)


def _may_hide(move: _Move, just_looked_at: set[TableAddress] | None) -> bool:
    return just_looked_at is None or move.is_a_restore or not just_looked_at.isdisjoint(move.places)


def _sight(live: LiveTables, place: TableAddress) -> ScannedTable | None:
    try:
        return live.sight_one(place)
    except UpstreamRefused as refusal:
        if refusal.type == "NoSuchWarehouseException":
            return None  # A claim is made before the upstream has checked anything.
        raise


def last_safe_revision(
    upstream: Upstream, looker: ReferenceScanner, revision: int, directories: Sequence[str], for_deletion: str
) -> int | None:
    """A revision up to which no table that came after `revision` points there, or None if one may."""
    ledger = looker.ledger
    newest = reservations.changed_since(ledger, revision)
    arrivals = [claim for claim in newest if claim.metadata_location or (claim.landed and claim.uuid)]
    if arrivals:
        found = catch_up(LiveTables(upstream, looker, {}), revision, utc_now(), for_deletion)
        uuids = {claim.uuid for claim in arrivals}
        sightings = [sighting for sighting in found.sightings if sighting.uuid in uuids]
        if (
            any(overlap(sighting.reach, directories) or sighting.unreadable for sighting in sightings)
            or any(_will_point_into(looker, claim, directories) for claim in arrivals)
            or any(
                d.uuid in uuids and d.id != for_deletion for d in deletions_pointing_into(ledger, directories)
            )
        ):
            return None
    return max((claim.revision for claim in newest), default=revision)


def _will_point_into(looker: ReferenceScanner, claim: Reservation, directories: Sequence[str]) -> bool:
    """For a register that the upstream has yet to answer."""
    if claim.landed or not (location := claim.metadata_location):
        return False
    table = TableReader(looker.storage, ignore_all).metadata(location)
    return table is not None and overlap(looker.reach(table, location, ignore_all)[0], directories)
