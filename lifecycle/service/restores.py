"""A restore: record the intent, rename the parked table back, record the result."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from sqlmodel import col, select

from lifecycle.deletion import Deletion, move, note_on
from lifecycle.eligibility import require_restorable
from lifecycle.errors import BadInput, IcebinError, NotFound, Refused
from lifecycle.ledger.audit import AuditEntry
from lifecycle.ledger.changes import NOTHING, ChangeSet, new_id
from lifecycle.ledger.reading import Moment, Reader
from lifecycle.ledger.store import Ledger, LedgerDown
from lifecycle.names import Kind, TableName, dotted, parked_id
from lifecycle.references import claims
from lifecycle.rules.assessment import refresh
from lifecycle.rules.guarding import carry_guards
from lifecycle.rules.subjects import Subject
from lifecycle.states import Event, State
from lifecycle.upstream.client import Catalog, is_missing_metadata
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused
from lifecycle.upstream.parking import Parked, find_parked, rename_parked, require_same_table, unpark

# The least time that is left to try again once an unanswered restore has been given up. Until then the
# deletion can be neither restored nor extended, and its deadline may pass meanwhile.
SECOND_CHANCE = timedelta(days=1)
# The least time for which a table that a restore displaces stays restorable: nobody asked to be rid of it.
DISPLACED_WINDOW = timedelta(days=1)
_BEGUN = "restore.begun"


def check(catalog: Catalog, deletion: Deletion, target: TableName, now: datetime) -> Parked:
    """Raises if the deletion cannot come back as `target`, whatever may be under that name now."""
    _require_restorable(deletion, now)
    if any(map(parked_id, target.levels)):
        raise BadInput(f"The name {target} is reserved for the bin. Give another with --as NAMESPACE.NAME.")
    if deletion.kind is Kind.NAMESPACE:
        return Parked(deletion.table, Entry())
    if (parked := find_parked(catalog, deletion, all_snapshots=True)) is None:
        raise Refused(
            f"{deletion} cannot be restored: the upstream no longer has it as {deletion.parked}. "
            f"Its last metadata file was {deletion.metadata_location}.",
            code="missing-upstream",
        )
    require_same_table(deletion, parked)
    if target.namespace != deletion.namespace and catalog.namespace_properties(target.namespace) is None:
        raise NotFound(f"There is no namespace {dotted(target.namespace)} to restore {deletion} into.")
    return parked


def occupant(catalog: Catalog, name: TableName, kind: Kind) -> Kind | None:
    """What has the name now. Tables and views compete for names."""
    if kind is Kind.NAMESPACE:
        return None if catalog.namespace_properties(name.levels) is None else kind
    if catalog.find(name):
        return Kind.TABLE
    with suppress(UpstreamRefused):  # Not every catalog has views.
        catalog.load(name, Kind.VIEW)
        return Kind.VIEW
    return None


def name_taken(deletion: Deletion, target: TableName) -> Refused:
    return Refused(
        f"{target} exists again, so the dropped {deletion.kind} cannot have that name. "
        f"To restore it beside the new one: icebin restore {deletion.ref} --as NEW_NAME",
        code="name-taken",
    )


def restore(
    ledger: Ledger,
    catalog: Catalog,
    deletion: Deletion,
    source: TableName,
    target: TableName,
    actor: str,
    prepare: Callable[[], object] = lambda: None,
    rider: Callable[[Moment], ChangeSet] = lambda _: NOTHING,
) -> Deletion:
    """`prepare` makes room for it, and runs only once no purge can win any more.

    `rider` gives what else belongs in the intent's change set.
    """

    def intend(moment: Moment) -> ChangeSet:
        riding = rider(moment)
        current, changes = refresh(moment, deletion)
        _require_restorable(current, moment.now)
        named = {"restore_namespace": target.namespace, "restore_name": target.name}
        changes += move(current, Event.BEGIN_RESTORE, moment.now, **named)
        changes += _with_its_guards(moment, current, target, actor)
        return changes + riding + note_on(current, _BEGUN, actor, to=target.to_json())

    def give_up(why: str) -> Callable[[Moment], ChangeSet]:
        return lambda moment: settle_given_up(moment, intent, actor, why, certain=True)

    intent = ledger.transact(intend).one(Deletion)
    try:
        source = _unsealed(catalog, deletion, source)
        prepare()
    except IcebinError as error:
        ledger.transact(give_up(error.code))
        raise
    try:
        if deletion.kind is Kind.NAMESPACE:
            catalog.create_namespace(target.levels, deletion.kept_properties)
        else:
            unpark(catalog, deletion, source, target)
    except UpstreamRefused as refusal:
        # A proxy may have repeated the rename, and the refusal be of the repeat.
        if refusal.status not in (404, 409) or not _has_landed(catalog, deletion, target):
            ledger.transact(give_up(refusal.code))
            raise _explain_refusal(catalog, deletion, source, target, refusal) from None
    except UpstreamDown as failure:
        if not failure.sent:
            ledger.transact(give_up(failure.code))
            raise
        if not _has_landed(catalog, deletion, target):
            _mark_unsettled(failure, deletion, "The restore may yet take effect.")
            raise
    try:
        ledger.transact(lambda moment: settle_restored(moment, deletion, target, actor))
        return ledger.current(deletion)
    except LedgerDown as failure:
        _mark_unsettled(
            failure, deletion, f"The upstream has restored {target}, which is yet to be recorded."
        )
        raise


def _require_restorable(deletion: Deletion, now: datetime) -> None:
    """Raise unless a restore may begin. A refusal because one is under way says nothing of how it ends."""
    try:
        require_restorable(deletion, now)
    except Refused as refusal:
        refusal.unsettled = deletion.state is State.RESTORING
        raise


def _mark_unsettled(failure: IcebinError, deletion: Deletion, status: str) -> None:
    failure.args = (f"{str(failure).rstrip('.')}. {status} See: icebin show {deletion.ref}",)
    failure.unsettled = True


def _explain_refusal(
    catalog: Catalog, deletion: Deletion, source: TableName, target: TableName, refusal: UpstreamRefused
) -> IcebinError:
    """Return the error that says why the upstream refused to bring the deletion back."""
    if is_missing_metadata(refusal):
        return Refused(
            f"{deletion} is damaged: its metadata file {deletion.metadata_location} is missing, and "
            "the upstream does not rename it without that. Spark's DROP TABLE ... PURGE deletes "
            "files itself. Put them back from a backup, then restore again.",
            code="damaged",
        )
    if refusal.status == 409:
        return name_taken(deletion, target)
    if refusal.status == 404 and refusal.type.startswith("NoSuch") and deletion.kind is not Kind.NAMESPACE:
        # Lakekeeper answers 404 for a taken name. With both ends of the rename there, that is the cause.
        with suppress(UpstreamRefused, UpstreamDown):
            has_namespace = catalog.namespace_properties(target.namespace) is not None
            if has_namespace and catalog.find(source, deletion.kind):
                return Refused(
                    f"The name {target} is taken, perhaps by something that the upstream does not list, such "
                    "as a staged create that was never committed. "
                    f"To restore it under another name: icebin restore {deletion.ref} --as NEW_NAME",
                    code="name-taken",
                )
    return refusal


def name_restored_under(ledger: Reader, catalog: Catalog, deletion: Deletion) -> TableName | None:
    """For a deletion that is no longer parked. An earlier restore's rename may be the one that landed."""
    begun = select(AuditEntry).where(AuditEntry.deletion_id == deletion.id, AuditEntry.action == _BEGUN)
    entries = ledger.all(begun.order_by(col(AuditEntry.sequence).desc()))
    tried = dict.fromkeys(TableName.from_json(entry.content["details"]["to"]) for entry in entries)
    if len(tried) < 2:
        return deletion.restore_target
    # It is under none of them if it has been renamed or dropped since.
    return next((name for name in tried if is_under(catalog, deletion, name)), deletion.restore_target)


def settle_restored(moment: Moment, deletion: Deletion, name: TableName, actor: str) -> ChangeSet:
    deletion = moment.current(deletion)
    if deletion.state not in (State.RESTORING, State.RETAINED):
        return NOTHING
    return record_restored(moment, deletion, name, actor)


def record_restored(moment: Moment, deletion: Deletion, name: TableName, actor: str) -> ChangeSet:
    named = {"restore_namespace": name.namespace, "restore_name": name.name}
    cleared = dict.fromkeys(("ordered_by", "doubted_at", "unsurveyed_since"))
    changes = move(deletion, Event.RESTORE, moment.now, **named, **cleared)
    if deletion.kind is Kind.TABLE:
        # From here on this record no longer guards the table's files, so surveys must hear of the table.
        changes += claims.stake(moment, new_id(), deletion.prefix, [name], uuid=deletion.uuid, landed=True)
    changes += _with_its_guards(moment, deletion, name, actor)
    return changes + note_on(deletion, "restored", actor, to=name.to_json())


def settle_given_up(moment: Moment, intent: Deletion, actor: str, why: str, *, certain: bool) -> ChangeSet:
    deletion, now = moment.current(intent), moment.now
    if (deletion.state, deletion.state_since) != (State.RESTORING, intent.state_since):
        return NOTHING
    if certain:
        given_up = move(deletion, Event.GIVE_UP_RESTORE, now)
        return given_up + note_on(deletion, "restore.given-up", actor, why=why)
    # Someone asked for it in time and was never told no, so a purge must not win by this failure.
    deadline = deletion.expires_at and max(deletion.expires_at, now + SECOND_CHANCE)
    given_up = move(
        deletion, Event.GIVE_UP_RESTORE, now, doubted_at=now, expires_at=deadline, ordered_by=None
    )
    return given_up + note_on(deletion, "restore.given-up", actor, why=why, expires_at=deadline)


def _with_its_guards(moment: Moment, deletion: Deletion, name: TableName, actor: str) -> ChangeSet:
    """Otherwise a restore and a second drop would shed a hold."""
    if deletion.kind is Kind.NAMESPACE:
        return NOTHING
    return carry_guards(moment, Subject.of(deletion), name, actor)


def _unsealed(catalog: Catalog, deletion: Deletion, source: TableName) -> TableName:
    """A ledger from a backup can retain a sealed table. No later seal would stop a rename from that name."""
    if source.name != deletion.sealed.name:
        return source
    return rename_parked(catalog, source, deletion.parked.name, deletion.kind)


def is_under(catalog: Catalog, deletion: Deletion, name: TableName) -> bool:
    if deletion.kind is Kind.NAMESPACE:
        return catalog.namespace_properties(name.levels) is not None
    entry = catalog.find(name, deletion.kind)
    return entry is not None and (entry.uuid == deletion.uuid or None in (entry.uuid, deletion.uuid))


def _has_landed(catalog: Catalog, deletion: Deletion, target: TableName) -> bool:
    with suppress(UpstreamRefused, UpstreamDown):
        arrived = is_under(catalog, deletion, target)
        return arrived and (deletion.kind is Kind.NAMESPACE or find_parked(catalog, deletion) is None)
    return False
