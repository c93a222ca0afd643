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
    """The tables that a listing may have missed, and those that could not be scanned."""

    # The revision up to which reservations are accounted for.
    revision: int
    sightings: list[ScannedTable]
    open_claims: tuple[Reservation, ...]
    unreadable_deletions: tuple[tuple[Deletion, str], ...]


class _Move(NamedTuple):
    """A drop or a reservation, with the addresses at which its table may be found."""

    # The id and version of the reservation or the drop.
    source: tuple[str, int]
    # In the order that the table takes them.
    addresses: list[TableAddress]
    is_a_restore: bool = False


def catch_up(live: LiveTables, revision: int, listed_at: datetime, for_deletion: str) -> CatchUpResult:
    """Scan the tables that a listing begun at that revision and time may have missed.

    Scanning takes time too, so it is repeated while a table that was looked for may have slipped away. Other
    reservations made meanwhile are left to whoever checks those after the result's revision. Following them
    all would never end in a busy catalog.
    """
    ledger = live.looker.ledger
    caught_up = ledger.revision()
    scanned_tables, followed = list[ScannedTable](), set[tuple[str, int]]()
    just_scanned: set[TableAddress] | None = None
    for _ in range(MAX_ROUNDS):
        # In the order that a table goes from one to the next.
        dropping = ledger.all(
            select(Deletion).where(Deletion.state == State.DROPPING, Deletion.kind == Kind.TABLE)
        )
        unreadable = DroppedTables(live.upstream, live.looker).scan_pending(but=for_deletion)
        unseen = reservations.unseen_by_listing(ledger, revision, listed_at)
        moves = [*map(_move_of_drop, dropping), *map(_move_of_reservation, unseen)]
        moves = [m for m in moves if m.source not in followed and _may_hide_a_table(m, just_scanned)]
        if not moves:
            still_open = tuple(reservation for reservation in unseen if not reservation.landed)
            return CatchUpResult(caught_up, scanned_tables, still_open, tuple(unreadable))
        followed.update(move.source for move in moves)
        addresses = [address for move in moves for address in move.addresses]
        scanned_tables += filter(None, (_scan_if_exists(live, address) for address in addresses))
        just_scanned = set(addresses)
    raise CatalogUnstableError


def last_safe_revision(
    upstream: Upstream, looker: ReferenceScanner, revision: int, directories: Sequence[str], for_deletion: str
) -> int | None:
    """Return a revision up to which no table that came after `revision` points into the directories.

    Returns None if one may. A table that arrives with snapshots must be scanned for this, since its
    reservation does not show where those point.
    """
    ledger = looker.ledger
    newest = reservations.changed_since(ledger, revision)
    arrivals = [
        reservation
        for reservation in newest
        if reservation.metadata_location or (reservation.landed and reservation.uuid)
    ]
    if arrivals:
        found = catch_up(LiveTables(upstream, looker, {}), revision, utc_now(), for_deletion)
        uuids = {reservation.uuid for reservation in arrivals}
        scanned_tables = [scanned for scanned in found.sightings if scanned.uuid in uuids]
        if (
            any(overlap(scanned.reach, directories) or scanned.unreadable for scanned in scanned_tables)
            or any(_will_point_into(looker, reservation, directories) for reservation in arrivals)
            or any(
                d.uuid in uuids and d.id != for_deletion for d in deletions_pointing_into(ledger, directories)
            )
        ):
            return None
    return max((reservation.revision for reservation in newest), default=revision)


def _move_of_drop(deletion: Deletion) -> _Move:
    addresses = [TableAddress(deletion.prefix, name) for name in (deletion.table, deletion.parked)]
    return _Move((deletion.id, deletion.version), addresses)


def _move_of_reservation(reservation: Reservation) -> _Move:
    addresses = [TableAddress(reservation.prefix, name) for name in reservation.tables]
    return _Move((reservation.id, reservation.version), addresses, reservation.is_of_a_restore)


def _may_hide_a_table(move: _Move, just_scanned: set[TableAddress] | None) -> bool:
    """Tell whether the move may have hidden a table from the listing, or from the last round of scans."""
    return just_scanned is None or move.is_a_restore or not just_scanned.isdisjoint(move.addresses)


def _scan_if_exists(live: LiveTables, address: TableAddress) -> ScannedTable | None:
    try:
        return live.scan_one(address)
    except UpstreamRefused as refusal:
        if refusal.type == "NoSuchWarehouseException":
            return None  # A reservation is made before the upstream has checked anything.
        raise


def _will_point_into(scanner: ReferenceScanner, reservation: Reservation, directories: Sequence[str]) -> bool:
    """Tell whether a register that the upstream has yet to answer names files in the directories."""
    if reservation.landed or not (location := reservation.metadata_location):
        return False
    table = TableReader(scanner.storage, ignore_all).metadata(location)
    return table is not None and overlap(scanner.find_reach(table, location, ignore_all)[0], directories)
