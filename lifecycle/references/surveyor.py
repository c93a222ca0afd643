"""One survey serves every job that was waiting when it began; each plan then catches up with the claims."""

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

# An ordinary commit leaves no claim, so what it points to is only learnt by a new survey.
MAX_SURVEY_AGE = timedelta(minutes=5)
_TIDY_AT_MOST = 2000


@dataclass(frozen=True)
class Survey:
    revision: int
    began_at: datetime
    ended_at: datetime
    sightings: dict[tuple[TableAddress, str | None], ScannedTable]
    # The revision up to which claims are accounted for.
    caught_up: int
    # Claims whose owner may not exist yet, though it may already write.
    open_claims: tuple[Reservation, ...] = ()
    unreadable_deletions: tuple[tuple[Deletion, str], ...] = ()


class Surveyor:
    def __init__(
        self, ledger: Ledger, upstream: Upstream, storage: Storage, settings: StorageSettings
    ) -> None:
        self._ledger, self._upstream, self._storage, self._settings = ledger, upstream, storage, settings
        self._scope = settings_digest(storage, settings)
        self._last: Survey | None = None
        self._turn = threading.Lock()

    def survey(self, since_revision: int | None, for_deletion: str, pulse: Callable[[], None]) -> Survey:
        """A survey begun at that revision or later, or with None a new one, caught up with the ledger."""
        with self._turn:
            looker = ReferenceScanner(self._ledger, self._storage, self._settings, pulse)
            survey = self._last
            if since_revision is None:
                survey = self._take(looker, for_deletion)
            elif not survey or not _serves(survey.revision, survey.ended_at, since_revision):
                survey = self._stored(since_revision) or self._take(looker, for_deletion)
            self._last = survey = self._catch_up(survey, looker, for_deletion)
            looker.remember(now=True)
            return survey

    def _stored(self, since_revision: int) -> Survey | None:
        stored = self._ledger.first(select(StoredSurvey).where(StoredSurvey.revision >= since_revision))
        if not stored or stored.scope != self._scope or not _serves(stored.revision, stored.ended_at, 0):
            return None
        return _survey(stored, [ScannedTable.from_json(sighting) for sighting in stored.sightings])

    def _take(self, looker: ReferenceScanner, for_deletion: str) -> Survey:
        began_at, revision = utc_now(), self._ledger.revision()
        previous = self._ledger.first(select(StoredSurvey).where(StoredSurvey.scope == self._scope))
        earlier = map(ScannedTable.from_json, previous.sightings if previous else ())
        sightings = LiveTables(self._upstream, looker, {_version(s): s for s in earlier}).sight_all()
        DroppedTables(self._upstream, looker).survey_damaged_again(but=for_deletion)
        stored = StoredSurvey(
            id=new_id(),
            revision=revision,
            began_at=began_at,
            ended_at=utc_now(),
            scope=self._scope,
            sightings=[sighting.to_json() for sighting in sightings],
        )
        looker.pulse()
        self._ledger.transact(lambda moment: _replace_stored(moment, stored, sightings))
        return _survey(stored, sightings)

    def _catch_up(self, survey: Survey, looker: ReferenceScanner, for_deletion: str) -> Survey:
        live = LiveTables(self._upstream, looker, {_version(s): s for s in survey.sightings.values()})
        found = catch_up(live, survey.caught_up, survey.began_at, for_deletion)
        return replace(
            survey,
            sightings=survey.sightings | _by_place(found.sightings),
            caught_up=found.revision,
            open_claims=found.open_claims,
            unreadable_deletions=found.unreadable_deletions,
        )


def _serves(revision: int, ended_at: datetime, since_revision: int) -> bool:
    return revision >= since_revision and utc_now() - ended_at < MAX_SURVEY_AGE


def _version(sighting: ScannedTable) -> tuple[str | None, str | None]:
    return sighting.metadata_location, sighting.uuid


def _survey(stored: StoredSurvey, sightings: list[ScannedTable]) -> Survey:
    by_place = _by_place(sightings)
    return Survey(stored.revision, stored.began_at, stored.ended_at, by_place, caught_up=stored.revision)


def _by_place(sightings: list[ScannedTable]) -> dict[tuple[TableAddress, str | None], ScannedTable]:
    return {(TableAddress(s.prefix, s.table), s.uuid): s for s in sightings}


def _replace_stored(moment: Transaction, survey: StoredSurvey, sightings: list[ScannedTable]) -> ChangeSet:
    older = moment.all(select(StoredSurvey))
    if any(other.revision > survey.revision for other in older):
        return NOTHING
    just_dropped = moment.all(select(Deletion).where(col(Deletion.unsurveyed_since).is_not(None)))
    in_use = {manifest_cache_key(s.uuid) for s in sightings} | {
        manifest_cache_key(d.uuid) for d in just_dropped
    }
    remembered = moment.all(select(ManifestCache.id).where(ManifestCache.revision <= survey.revision))
    unused = [key for key in remembered if key not in in_use][:_TIDY_AT_MOST]
    forgotten = moment.all(select(ManifestCache).where(col(ManifestCache.id).in_(unused)))
    return delete(*older, *forgotten) + create(survey)
