"""Reserves the places of tables that a forwarded request creates or moves, so that no purge misses them.

A reservation is made before the request is sent, and confirmed or withdrawn by the answer.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from lifecycle.iceberg.reader import TableReader, ignore_all
from lifecycle.ledger.changes import ChangeSet, combine, new_id
from lifecycle.ledger.store import LedgerDown
from lifecycle.ledger.transaction import Transaction
from lifecycle.names import TableName
from lifecycle.references import reservations
from lifecycle.runtime import Runtime
from lifecycle.storage.interface import StorageError
from lifecycle.text.locations import write_directories
from lifecycle.upstream import warehouses
from lifecycle.upstream.entries import Entry

log = logging.getLogger("gateway.catalog.claiming")


@dataclass(frozen=True)
class Arrival:
    """A table that is about to appear, move, or write somewhere new."""

    names: list[TableName]
    directories: list[str] = field(default_factory=list)
    metadata_location: str | None = None
    uuid: str | None = None
    staged: bool = False


@dataclass(frozen=True)
class OpenReservations:
    """The reservations of a request whose answer has not come yet."""

    runtime: Runtime
    prefix: str
    # By the id of each reserve_one's reservation.
    arrivals: dict[str, Arrival]

    def confirm(self, entry: Entry) -> None:
        """Record that the upstream accepted the request, with what its answer says of the table."""
        directories = self.runtime.storage.resolve(entry.directories)
        self._write(
            lambda tx: (
                combine(self._confirmed(tx, key, entry, directories) for key in self.arrivals)
                + warehouses.record_used_prefix(tx, self.prefix)
            )
        )

    def withdraw(self) -> None:
        """Remove the reservations of a request that had no effect. If the ledger is down, they stay open."""
        with suppress(LedgerDown):
            self.runtime.ledger.transact(lambda tx: reservations.withdraw(tx, *self.arrivals))

    def _confirmed(
        self, transaction: Transaction, reservation_id: str, entry: Entry, directories: list[str]
    ) -> ChangeSet:
        arrival = self.arrivals[reservation_id]
        uuid = entry.uuid or arrival.uuid
        landed = not arrival.staged
        changes = reservations.confirm(transaction, reservation_id, directories, uuid=uuid, landed=landed)
        if uuid and arrival.uuid and not arrival.metadata_location:
            return changes + reservations.end_staging(transaction, self.prefix, uuid)
        return changes

    def _write(self, decide: Callable[[Transaction], ChangeSet]) -> None:
        try:
            self.runtime.ledger.transact(decide)
        except LedgerDown as outage:
            # Only the answer says where a staged table will write, so its client must not get that answer.
            if any(arrival.staged for arrival in self.arrivals.values()):
                raise
            log.warning("A reservation stays open, which only makes purges more careful. %s", outage)


def reserve(runtime: Runtime, prefix: str, arrivals: list[Arrival]) -> OpenReservations:
    """Store a reservation for each arriving table. Raise if one would use what is being purged."""
    by_id = {new_id(): _with_resolved_directories(runtime, arrival) for arrival in arrivals}

    def reserve_one(transaction: Transaction, reservation_id: str, arrival: Arrival) -> ChangeSet:
        place = {name: getattr(arrival, name) for name in ("directories", "metadata_location", "uuid")}
        return reservations.reserve(transaction, reservation_id, prefix, arrival.names, **place)

    runtime.ledger.transact(lambda tx: combine(reserve_one(tx, *item) for item in by_id.items()))
    return OpenReservations(runtime, prefix, by_id)


def _with_resolved_directories(runtime: Runtime, arrival: Arrival) -> Arrival:
    """Return the arrival with its directories resolved, and for a register with what its metadata says."""
    storage, location = runtime.storage, arrival.metadata_location
    if location and storage.in_roots(storage.resolve([location])[0]):
        with suppress(StorageError):
            if table := TableReader(storage, ignore_all).metadata(location):
                directories = arrival.directories + write_directories(table.location, table.properties)
                arrival = replace(arrival, directories=directories, uuid=table.uuid)
    return replace(arrival, directories=storage.resolve(arrival.directories))
