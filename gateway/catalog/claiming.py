"""The ledger's side of a request that needs claims: stake them before it is forwarded, settle them after."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from gateway.asgi import Answer
from gateway.catalog.answers import entry_in
from gateway.catalog.bodies import Arrival
from lifecycle.errors import Unavailable
from lifecycle.iceberg.reader import TableReader, anything
from lifecycle.ledger.changes import ChangeSet, combine, new_id
from lifecycle.ledger.reading import Moment
from lifecycle.ledger.store import LedgerDown
from lifecycle.references import claims
from lifecycle.runtime import Runtime
from lifecycle.storage.interface import StorageError
from lifecycle.text.locations import write_directories
from lifecycle.upstream import warehouses
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamDown

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Staked:
    runtime: Runtime
    prefix: str
    arrivals: dict[str, Arrival]

    def settle(self, answer: Answer) -> None:
        """After a 5xx the claims stay open, since the change may yet land."""
        if not self.arrivals:
            return
        if answer.ok:
            entry = _entry_in(answer) if len(self.arrivals) == 1 else Entry()
            directories = self.runtime.storage.resolve(entry.directories)
            self._write(
                lambda moment: (
                    combine(self._confirmed(moment, key, entry, directories) for key in self.arrivals)
                    + warehouses.remember(moment, self.prefix)
                )
            )
        elif answer.status < 500 and answer.status != 408:
            self.withdraw()

    def withdraw(self) -> None:
        with suppress(LedgerDown):
            self.runtime.ledger.transact(lambda moment: claims.withdraw(moment, *self.arrivals))

    def _confirmed(self, moment: Moment, claim_id: str, entry: Entry, directories: list[str]) -> ChangeSet:
        arrival = self.arrivals[claim_id]
        uuid = entry.uuid or arrival.uuid
        confirmed = claims.confirm(moment, claim_id, directories, uuid=uuid, landed=not arrival.staged)
        ends_staging = arrival.uuid and not arrival.metadata_location
        return (
            confirmed + claims.end_staging(moment, self.prefix, uuid) if uuid and ends_staging else confirmed
        )

    def _write(self, decide: Callable[[Moment], ChangeSet]) -> None:
        try:
            self.runtime.ledger.transact(decide)
        except LedgerDown as outage:
            # Only the answer says where a staged table will write, so its client must not get that answer.
            if any(arrival.staged for arrival in self.arrivals.values()):
                raise
            log.warning("A claim stays open, which only makes purges more careful. %s", outage)


def stake(runtime: Runtime, prefix: str, arrivals: list[Arrival]) -> Staked:
    staked = {new_id(): _looked_into(runtime, arrival) for arrival in arrivals}

    def one(moment: Moment, claim_id: str, arrival: Arrival) -> ChangeSet:
        place = {name: getattr(arrival, name) for name in ("directories", "metadata_location", "uuid")}
        return claims.stake(moment, claim_id, prefix, arrival.names, **place)

    runtime.ledger.transact(lambda moment: combine(one(moment, *item) for item in staked.items()))
    return Staked(runtime, prefix, staked)


def _looked_into(runtime: Runtime, arrival: Arrival) -> Arrival:
    """With its directories resolved, and with what its metadata file says if it is being registered."""
    storage, location = runtime.storage, arrival.metadata_location
    if location and storage.in_roots(storage.resolve([location])[0]):
        with suppress(StorageError):
            if table := TableReader(storage, anything).metadata(location):
                directories = arrival.directories + write_directories(table.location, table.properties)
                arrival = replace(arrival, directories=directories, uuid=table.uuid)
    return replace(arrival, directories=storage.resolve(arrival.directories))


def _entry_in(answer: Answer) -> Entry:
    try:
        return entry_in(answer.body)
    except UpstreamDown as failure:
        # Only the answer says where the table writes, so its claim must not be settled without it.
        if isinstance(failure.__cause__, Unavailable):
            raise
        return Entry()  # A rename or a transaction answers with no table.
