"""Surveys the whole catalog. One survey serves every job that was waiting when it began."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlmodel import col, select

from lifecycle.deletion import Deletion
from lifecycle.ledger.changes import NOTHING, ChangeSet, create, delete, new_id
from lifecycle.ledger.store import Ledger
from lifecycle.ledger.transaction import Transaction, utc_now
from lifecycle.references.dropped_tables import DroppedTables
from lifecycle.references.live_tables import LiveTables, TableAddress
from lifecycle.references.moving_tables import catch_up
from lifecycle.references.records import ManifestCache, StoredSurvey
from lifecycle.references.reservations import Reservation
from lifecycle.references.scanner import ReferenceScanner, ScannedTable, manifest_cache_key, settings_digest
from lifecycle.settings.model import StorageSettings
from lifecycle.storage.registry import Storage
from lifecycle.upstream.client import Upstream

# An ordinary commit leaves no reservation, so what it points to is only learnt by a new survey.
MAX_SURVEY_AGE = timedelta(minutes=5)
_MAX_EVICTIONS = 2000


@dataclass(frozen=True)
class Survey:
    """A scan of every live table, and of what has been reserved since it began."""

    revision: int
    began_at: datetime
    ended_at: datetime
    sightings: dict[tuple[TableAddress, str | None], ScannedTable]
    # The revision up to which reservations are accounted for.
    caught_up: int
    # Reservations whose owner may not exist yet, though it may already write.
    open_claims: tuple[Reservation, ...] = ()
    unreadable_deletions: tuple[tuple[Deletion, str], ...] = ()


class Surveyor:
    """Runs surveys one at a time, and shares the newest with other processes through the ledger."""

    def __init__(
        self, ledger: Ledger, upstream: Upstream, storage: Storage, settings: StorageSettings
    ) -> None:
        self._ledger, self._upstream, self._storage, self._settings = ledger, upstream, storage, settings
        self._scope = settings_digest(storage, settings)
        self._last: Survey | None = None
        self._lock = threading.Lock()

    def survey(self, since_revision: int | None, for_deletion: str, pulse: Callable[[], None]) -> Survey:
        """Return a survey begun at that revision or later, caught up with the reservations made since.

        A recent one is reused, unless `since_revision` is None.
        """
        with self._lock:
            scanner = ReferenceScanner(self._ledger, self._storage, self._settings, pulse)
            survey = self._last
            if since_revision is None:
                survey = self._run_survey(scanner, for_deletion)
            elif not survey or not _is_fresh(survey.revision, survey.ended_at, since_revision):
                survey = self._load_stored(since_revision) or self._run_survey(scanner, for_deletion)
            self._last = survey = self._catch_up(survey, scanner, for_deletion)
            scanner.save_cache(now=True)
            return survey

    def _load_stored(self, since_revision: int) -> Survey | None:
        stored = self._ledger.first(select(StoredSurvey).where(StoredSurvey.revision >= since_revision))
        if not stored or stored.scope != self._scope or not _is_fresh(stored.revision, stored.ended_at, 0):
            return None
        return _to_survey(stored, [ScannedTable.from_json(scanned) for scanned in stored.sightings])

    def _run_survey(self, scanner: ReferenceScanner, for_deletion: str) -> Survey:
        began_at, revision = utc_now(), self._ledger.revision()
        previous = self._ledger.first(select(StoredSurvey).where(StoredSurvey.scope == self._scope))
        earlier = map(ScannedTable.from_json, previous.sightings if previous else ())
        scanned_tables = LiveTables(self._upstream, scanner, {_version(s): s for s in earlier}).scan_all()
        DroppedTables(self._upstream, scanner).rescan_damaged(but=for_deletion)
        stored = StoredSurvey(
            id=new_id(),
            revision=revision,
            began_at=began_at,
            ended_at=utc_now(),
            scope=self._scope,
            sightings=[scanned.to_json() for scanned in scanned_tables],
        )
        scanner.pulse()
        self._ledger.transact(lambda tx: _replace_stored(tx, stored, scanned_tables))
        return _to_survey(stored, scanned_tables)

    def _catch_up(self, survey: Survey, scanner: ReferenceScanner, for_deletion: str) -> Survey:
        live = LiveTables(self._upstream, scanner, {_version(s): s for s in survey.sightings.values()})
        found = catch_up(live, survey.caught_up, survey.began_at, for_deletion)
        return replace(
            survey,
            sightings=survey.sightings | _by_address(found.sightings),
            caught_up=found.revision,
            open_claims=found.open_claims,
            unreadable_deletions=found.unreadable_deletions,
        )


def _is_fresh(revision: int, ended_at: datetime, since_revision: int) -> bool:
    return revision >= since_revision and utc_now() - ended_at < MAX_SURVEY_AGE


def _version(scanned: ScannedTable) -> tuple[str | None, str | None]:
    return scanned.metadata_location, scanned.uuid


def _to_survey(stored: StoredSurvey, scanned_tables: list[ScannedTable]) -> Survey:
    by_address = _by_address(scanned_tables)
    return Survey(stored.revision, stored.began_at, stored.ended_at, by_address, caught_up=stored.revision)


def _by_address(scanned_tables: list[ScannedTable]) -> dict[tuple[TableAddress, str | None], ScannedTable]:
    return {(TableAddress(s.prefix, s.table), s.uuid): s for s in scanned_tables}


def _replace_stored(
    transaction: Transaction, survey: StoredSurvey, scanned_tables: list[ScannedTable]
) -> ChangeSet:
    """Return the changes that store a survey, unless a newer one is there, and evict unused caches."""
    older = transaction.all(select(StoredSurvey))
    if any(other.revision > survey.revision for other in older):
        return NOTHING
    just_dropped = transaction.all(select(Deletion).where(col(Deletion.unsurveyed_since).is_not(None)))
    in_use = {manifest_cache_key(s.uuid) for s in scanned_tables} | {
        manifest_cache_key(d.uuid) for d in just_dropped
    }
    cached = transaction.all(select(ManifestCache.id).where(ManifestCache.revision <= survey.revision))
    unused = [key for key in cached if key not in in_use][:_MAX_EVICTIONS]
    evicted = transaction.all(select(ManifestCache).where(col(ManifestCache.id).in_(unused)))
    return delete(*older, *evicted) + create(survey)
