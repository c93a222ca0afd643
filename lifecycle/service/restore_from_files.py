"""Restoring an expired table from the files that its purge kept, by registering its last metadata file.

Names, conflicts, namespaces and idempotency keys are handled by `restores`, as for any restore.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from sqlmodel import col, select

from lifecycle.access.roles import Caller, Right
from lifecycle.deletion import SYSTEM_ACTOR, Deletion, audit_note_for, transition
from lifecycle.eligibility import require_no_register_in_doubt, require_restorable_from_files
from lifecycle.errors import IcebinError, Refused, Unavailable
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.json_file import decompress_json, parse_json
from lifecycle.iceberg.metadata import MAX_METADATA_BYTES, TableFiles, table_files
from lifecycle.idempotency.writes import NO_KEY, Idempotency
from lifecycle.ledger.changes import ChangeSet
from lifecycle.ledger.store import LedgerDown
from lifecycle.ledger.transaction import Reader, Transaction, utc_now
from lifecycle.names import TableName
from lifecycle.references import reservations
from lifecycle.references.restore_checks import Inspection, TwinCheck, check_files, find_live_twin
from lifecycle.rules.assessment import refresh_assessment
from lifecycle.runtime import Runtime
from lifecycle.scopes import Scope
from lifecycle.service import restores
from lifecycle.service.register_outcomes import (
    find_registered_name,
    reservation_id,
    settle_given_up,
    settle_registered,
)
from lifecycle.service.restore_outcomes import BEGUN_ACTION, carry_guards_to
from lifecycle.service.restores import RestoreRequest, RestoreResult
from lifecycle.states import Event, State
from lifecycle.storage.interface import MissingFile, StorageError, TooLarge, UnknownScheme
from lifecycle.text.formatting import plural
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused


def restore_from_files(
    runtime: Runtime,
    caller: Caller,
    deletion: Deletion,
    request: RestoreRequest,
    idempotency: Idempotency = NO_KEY,
) -> RestoreResult:
    """Check the files that a table's purge kept, and register it again if its current snapshot is whole.

    One that the sweep has yet to close is renamed back, so that the same request works before and after.
    """
    if deletion.outcome is None:
        request = replace(request, even_if_expired=True)
        return restores.restore(runtime, caller, deletion, request, idempotency)
    caller.require(Right.OPERATE, deletion.scope)
    catalog = runtime.upstream.catalog(deletion.prefix)
    # An earlier attempt's register may have landed since the reconciler last looked.
    name = None if request.dry_run else find_registered_name(catalog, deletion)
    if name and runtime.ledger.transact(lambda tx: settle_registered(tx, deletion, name, SYSTEM_ACTOR)):
        deletion = runtime.ledger.current(deletion)
    return restores.restore_from(KeptFiles, runtime, caller, deletion, request, idempotency)


class KeptFiles:
    """The `restores.Source` of a table that has left the catalog, and is only files in storage."""

    def __init__(
        self, runtime: Runtime, caller: Caller, deletion: Deletion, target: TableName, request: RestoreRequest
    ) -> None:
        self._runtime, self._caller, self._deletion, self._target = runtime, caller, deletion, target
        self._catalog = runtime.upstream.catalog(deletion.prefix, request.credentials)
        self._ledger, self._location = runtime.ledger, deletion.metadata_location or ""
        # Checking the files can take long, so the intent looks for what has happened since these were read.
        self._revision = self._ledger.revision()
        self._other_drops = self._find_other_drops()

    def check(self) -> None:
        """Raise if the deletion, another drop of the same table or the target rules the restore out."""
        self._require_restorable(self._ledger, self._deletion)
        restores.require_valid_target(self._catalog, self._deletion, self._target)

    def inspect(self, leaving: TableName | None) -> Inspection:
        """Raise unless the table can be read and has no live twin. Return what older snapshots lack."""
        try:
            entry, table = self._read_metadata()
            self._require_no_live_twin(entry)
            found = self._check_files(table)
            if found.damaged_files or found.unchecked:
                current = [snapshot for snapshot in table.snapshots if not snapshot.is_older]
                self._require_whole(self._check_files(replace(table, snapshots=current, statistics=[])))
        except StorageError as error:
            message = f"The files of {self._deletion} could not be checked, so it was not restored. {error}"
            raise Unavailable(message, code="storage") from error
        return found

    def bring_back(self, prepare: Callable[[], object], rider: restores.Rider) -> Deletion:
        """Record the intent, register the table, and record the outcome."""
        ledger, deletion, target, actor = self._ledger, self._deletion, self._target, self._caller.name
        directories = self._runtime.storage.resolve(deletion.directories)
        intent = ledger.transact(lambda tx: rider(tx) + self._intend(tx, directories)).one(Deletion)
        try:
            prepare()
            self._register(intent)
        except IcebinError as error:
            if not error.unsettled:
                why = error.code
                ledger.transact(lambda tx: settle_given_up(tx, intent, actor, why, certain=True))
            raise
        try:
            ledger.transact(lambda tx: settle_registered(tx, deletion, target, actor))
            restored = ledger.current(deletion)
        except LedgerDown as failure:
            status = f"The upstream has registered {target}, which is yet to be recorded."
            restores.mark_unsettled(failure, deletion, status)
            raise
        if restored.state is not State.RESTORED:
            raise Refused(
                f"{target} was registered only after its restore had been given up and a purge had begun, so "
                f"it may lack files. See: icebin show {deletion.ref}",
                code="purging",
            )
        return restored

    # What the ledger knows. All of it is checked again under the lock, which gives a race its one winner.

    def _require_restorable(self, ledger: Reader, deletion: Deletion) -> None:
        require_restorable_from_files(deletion, utc_now())
        # Under the same name, at most one of the two registers can land.
        if deletion.restore_target != self._target:
            require_no_register_in_doubt(deletion, "be given another name")
        if deletion.uuid is None:
            return
        same_table = select(Deletion).where(Deletion.uuid == deletion.uuid, Deletion.id != deletion.id)
        if other := ledger.first(same_table.where(col(Deletion.closed_at).is_(None))):
            raise self._refusal_for(other, f"is {other.state}")
        for seen in self._other_drops:
            other = ledger.current(seen)
            if other.progress.get("has_deleted") and deletion.id in other.progress.get("taken_over", ()):
                raise self._refusal_for(other, "took over these files, and its purge may have erased some")
            if (other.state, other.state_since) != (seen.state, seen.state_since) or other.doubted_at:
                raise self._refusal_for(other, "may just have been restored or purged")
        for other_arrival in reservations.unseen_by_listing(ledger, self._revision, utc_now()):
            is_own = other_arrival.id == reservation_id(deletion)
            if other_arrival.uuid == deletion.uuid and not is_own and not other_arrival.is_staged:
                message = (
                    f"Someone else is registering or restoring {deletion}. Try again when that has ended."
                )
                raise Refused(message, code="twin-is-live")

    def _find_other_drops(self) -> list[Deletion]:
        """Return the other deletions of the same table. No index serves this, so it needs no lock held."""
        if (uuid := self._deletion.uuid) is None:
            return []
        return self._ledger.all(
            select(Deletion).where(Deletion.uuid == uuid, Deletion.id != self._deletion.id)
        )

    def _refusal_for(self, other: Deletion, finding: str) -> Refused:
        is_visible = self._caller.may(Right.VIEW, other.scope)
        return Refused(
            f"{self._deletion} cannot be restored from its files: another deletion of the same table "
            f"{finding}. {f'See: icebin show {other.ref}' if is_visible else 'An admin can tell which.'}",
            code="dropped-again",
        )

    def _intend(self, transaction: Transaction, directories: list[str]) -> ChangeSet:
        """Return the changes that enter `restoring`, and reserve the files against other tables' purges."""
        deletion, changes = refresh_assessment(transaction, self._deletion)
        target, actor, key = self._target, self._caller.name, reservation_id(deletion)
        self._require_restorable(transaction, deletion)
        named = {"restore_namespace": target.namespace, "restore_name": target.name}
        changes += transition(deletion, Event.BEGIN_REGISTER, transaction.now, phase=None, **named)
        place = {"directories": directories, "metadata_location": self._location, "uuid": deletion.uuid}
        # An attempt that is in doubt has left its reservation, which this renews.
        changes += reservations.confirm(transaction, key, directories) or reservations.reserve(
            transaction, key, deletion.prefix, [target], **place
        )
        changes += carry_guards_to(transaction, deletion, target, actor)
        return changes + audit_note_for(deletion, BEGUN_ACTION, actor, to=target.to_json(), from_files=True)

    # What storage has.

    def _read_metadata(self) -> tuple[Entry, TableFiles]:
        storage, location = self._runtime.storage, self._location
        try:
            content = storage.read(storage.resolve([location])[0], MAX_METADATA_BYTES)
            document = parse_json(decompress_json(content, MAX_METADATA_BYTES))
            table = table_files(document)
        except MissingFile:
            raise self._refusal(f"its metadata file {location} is missing", "damaged") from None
        except UnknownScheme:
            raise self._refusal(f"{location} lies outside storage.roots", "unchecked") from None
        except (Unreadable, TooLarge) as error:
            raise self._refusal(f"{location} cannot be read: {str(error).rstrip('.')}", "damaged") from None
        if table.uuid != self._deletion.uuid:
            raise self._refusal(f"{location} is now of the table with UUID {table.uuid}", "uuid-mismatch")
        return Entry(location, document), table

    def _check_files(self, table: TableFiles) -> Inspection:
        check_files(self._runtime.storage, table, found := Inspection())
        return found

    def _require_whole(self, found: Inspection) -> None:
        if found.damaged_files:
            more = found.damaged_files - len(found.examples)
            named = "; ".join([*found.examples, *([f"and {more:,} more"] if more else [])])
            finding = f"its current snapshot has {plural(found.damaged_files, 'file')} missing or unreadable"
            raise self._refusal(f"{finding} ({named})", "damaged")
        if found.unchecked:
            raise self._refusal(f"not all of them can be checked ({found.unchecked})", "unchecked")

    def _refusal(self, finding: str, code: str) -> Refused:
        return Refused(f"{self._deletion} cannot be restored from its files: {finding}.", code=code)

    # What the upstream has.

    def _require_no_live_twin(self, entry: Entry) -> None:
        check = TwinCheck(self._runtime.storage, entry)
        if twin := find_live_twin(self._ledger, self._runtime.upstream, self._deletion, None, check):
            name = twin if self._caller.may(Right.VIEW, Scope(None, twin.namespace)) else "another name"
            raise self._refusal(f"a table with its UUID is live already, under {name}", "twin-is-live")

    def _register(self, intent: Deletion) -> None:
        """Register the table. An error is marked as unsettled if that may yet take effect."""
        try:
            self._catalog.register_table(self._target, self._location)
        except UpstreamRefused as refusal:
            if refusal.status != 409:
                raise
            # It may be the refusal of a repeat, by a proxy or after an attempt that is in doubt.
            if not self._has_landed(intent):
                raise restores.name_taken_error(intent, self._target) from None
        except UpstreamDown as failure:
            if failure.sent and self._has_landed(intent):
                return
            if failure.sent:
                restores.mark_unsettled(failure, intent, "The restore may yet take effect.")
            raise

    def _has_landed(self, intent: Deletion) -> bool:
        with suppress(UpstreamRefused, UpstreamDown):
            return find_registered_name(self._catalog, intent) is not None
        return False
