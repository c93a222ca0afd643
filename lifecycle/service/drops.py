"""The drop use case: record the intent, park the object with the caller's credentials, record the result.

Read on from `drop_object`. A repeated request is decided in `lifecycle.idempotency.drops`, a race between two
drops in `concurrent_drops`, and a drop that got no answer in `reconcile`.
"""

import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from lifecycle.deletion import ASSESSED_FIELDS, Deletion, audit_note_for, transition
from lifecycle.errors import BadInput, IcebinError, NotFound, Refused
from lifecycle.idempotency.drops import DropKey, DropSteps, IdempotentDrop, IntentChanges
from lifecycle.ledger.changes import NOTHING, ChangeSet, create, new_id
from lifecycle.ledger.statements import StaleRow
from lifecycle.ledger.store import Ledger, LedgerDown
from lifecycle.ledger.transaction import Reader, Transaction, utc_now
from lifecycle.names import Kind, TableName, parked_id
from lifecycle.rules.assessment import apply_ruling
from lifecycle.rules.guards import require_history_droppable, require_unprotected
from lifecycle.rules.rulebook import rulebook, ruling_on, terms_for_drop
from lifecycle.rules.subjects import Subject
from lifecycle.rules.terms import Terms
from lifecycle.service.concurrent_drops import IntentCheck, begin_after_other_drops, settle_unless_duplicate
from lifecycle.service.namespace_drops import is_superseded, remove_namespace
from lifecycle.states import UNSETTLED, Event, State
from lifecycle.text.durations import format_duration
from lifecycle.text.redaction import redacted
from lifecycle.upstream import warehouses
from lifecycle.upstream.client import Catalog, is_missing_metadata
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused
from lifecycle.upstream.letter_case import MAX_LISTED, Spelling, find_spelling, has_case, known_to_ignore_case
from lifecycle.upstream.parking import find_parked, park


@dataclass(frozen=True)
class DropRequest:
    """What to drop, who asks for it, and the catalog with the credentials to do it with."""

    catalog: Catalog
    table: TableName
    actor: str
    purge_requested: bool = False
    actor_verified: bool = False
    kind: Kind = Kind.TABLE
    # What else belongs in the intent's change set. It may raise, and then nothing is dropped.
    rider: IntentChanges | None = None
    # An unsettled intent that this one takes over, and with it the parked name.
    earlier: Deletion | None = None
    # The shortest window that it may get, whatever the policies retain.
    at_least: timedelta = timedelta(0)
    # What is known of how the upstream spells `table`. None until it has been asked.
    spelling: Spelling | None = None


# Gives the drop that a request means: anew, or in the place of an earlier attempt's deletion. It is a
# function because finding the object may ask the upstream, whose refusal must be stored under the key.
DropResolver = Callable[[Deletion | None], DropRequest]


def drop_object(
    ledger: Ledger, resolve: DropResolver, key: DropKey | None = None, *, dry_run: bool = False
) -> Deletion:
    """Drop a table, a view or a namespace, and return its deletion.

    With a key, a repeated request has no second effect. A dry run of a table's or a view's drop returns the
    record that it would leave.
    """
    if dry_run:
        return preview_drop(ledger, resolve(None), utc_now())
    if key is None:
        return _carry_out(ledger, resolve(None))

    def steps_for(earlier: Deletion | None) -> DropSteps:
        request = replace(resolve(earlier), earlier=earlier) if earlier else resolve(None)
        return DropSteps(
            request.catalog,
            carry_out=lambda rider: _carry_out(ledger, replace(request, rider=rider)),
            record_if_parked=lambda deletion: _record_if_parked(ledger, request.catalog, deletion),
        )

    return IdempotentDrop(ledger, key, steps_for).run()


def _carry_out(ledger: Ledger, request: DropRequest) -> Deletion:
    if request.kind is Kind.NAMESPACE:
        return drop_namespace(ledger, request)
    return drop_table_or_view(ledger, request)


def drop_table_or_view(ledger: Ledger, request: DropRequest) -> Deletion:
    """Record the intent, rename the table or view into the bin, and record that it is parked."""

    def begin(check: IntentCheck) -> tuple[Deletion, Entry | None]:
        entry = _load_entry(request)
        return record_intent(ledger, with_spelling(ledger, request, entry), entry, check), entry

    deletion, entry = begin_after_other_drops(ledger, begin)
    _park(ledger, request.catalog, deletion, certain=request.earlier is None)
    # Loaded again, because a commit may have landed, or another table taken the name, since the first look.
    # The upstream has allowed the drop, so Icebin reads what the caller may not: it can lengthen the window.
    service = request.catalog.as_service()
    found = False
    with suppress(UpstreamRefused, UpstreamDown):
        entry, found = (request.catalog if entry else service).load(deletion.parked, deletion.kind), True
    try:
        written = settle_unless_duplicate(
            ledger,
            service,
            deletion,
            entry,
            lambda tx: settle_parked(tx, deletion, entry),
            found=found,
        )
        [settled] = written.every(Deletion) or [ledger.current(deletion)]
    except LedgerDown:
        return deletion  # It is parked and its intent is recorded, so the reconciler does the rest.
    if settled.state is State.ABORTED:
        raise NotFound(f"There is no {request.kind} {request.table}: another request has just dropped it.")
    return settled


def drop_namespace(ledger: Ledger, request: DropRequest) -> Deletion:
    """Drop a namespace. It cannot be renamed, so it is removed, and its record keeps its properties."""

    def begin(check: IntentCheck) -> Deletion:
        properties = redacted(_namespace_properties(request))
        return record_intent(ledger, with_spelling(ledger, request, None), None, check, properties=properties)

    deletion = begin_after_other_drops(ledger, begin)
    try:
        remove_namespace(ledger, request.catalog, deletion)
    except IcebinError as error:
        if isinstance(error, UpstreamDown) and error.sent:
            mark_unsettled(error, deletion)
        else:
            abort_drop(ledger, deletion, error)
        raise
    return record_parked(ledger, deletion, None)


def preview_drop(ledger: Reader, request: DropRequest, now: datetime) -> Deletion:
    """Return the record that dropping the table or view would leave, and change nothing."""
    catalog_fields = _catalog_fields(request)
    entry = _load_entry(request)
    request = with_spelling(ledger, request, entry)
    proposed = _new_intent(request, catalog_fields, entry, now)
    return _apply_rules(ledger, request, proposed, entry, now).changed(state=State.RETAINED)


# Step 1: find the object, and its name as the upstream spells it.


def _load_entry(request: DropRequest) -> Entry | None:
    """Load the table or view, or return None if the caller may not read it. Raise if it does not exist.

    Looking first spares the ledger a record for each DROP IF EXISTS and each caller with a bad token.
    """
    try:
        found = None if parked_id(request.table.name) else request.catalog.find(request.table, request.kind)
    except UpstreamRefused as refusal:
        if refusal.status == 403:
            return None  # The right to drop need not include the right to read. The rename decides.
        raise
    if found is None:
        raise NotFound(f"There is no {request.kind} {request.table}.")
    found.asked_retention()
    return found


def _namespace_properties(request: DropRequest) -> dict[str, str]:
    try:
        properties = request.catalog.namespace_properties(request.table.levels, defaults=False)
    except UpstreamRefused as refusal:
        if refusal.status != 403:
            raise
        return {}  # The right to drop need not include the right to read.
    if properties is None:
        raise NotFound(f"There is no namespace {request.table}.")
    return properties


def with_spelling(ledger: Reader, request: DropRequest, entry: Entry | None) -> DropRequest:
    """Return the request under the name that the upstream has, as far as that can be learnt."""
    spelling = spelling_for_drop(ledger, request.catalog, request.table, request.kind, entry)
    return replace(request, table=spelling.name, spelling=spelling)


def spelling_for_drop(
    ledger: Reader, catalog: Catalog, name: TableName, kind: Kind, entry: Entry | None
) -> Spelling:
    """Ask the upstream for a name's spelling. A long listing is read whole only if a policy depends on it."""
    if known_to_ignore_case(catalog) is False:
        return Spelling(name)
    subject = Subject(warehouses.name_of(catalog.upstream, catalog.prefix), catalog.prefix, name)
    decisive = any(has_case(policy.match) for policy in rulebook(ledger).policies_in_any_case(subject))
    uuid, limit = entry.uuid if entry else None, None if decisive else MAX_LISTED
    return find_spelling(catalog, name, kind, uuid=uuid, limit=limit)


# Step 2: apply the rules, and record the intent.


def record_intent(
    ledger: Ledger,
    request: DropRequest,
    entry: Entry | None,
    check: IntentCheck = lambda *_: None,
    **more: object,
) -> Deletion:
    """Commit a deletion in the state `dropping`, unless the rules or `check` refuse it, and return it.

    `more` gives further fields of the record.
    """
    catalog_fields = _catalog_fields(request)

    def decide(transaction: Transaction) -> ChangeSet:
        deletion = _new_intent(request, catalog_fields, entry, transaction.now).changed(**more)
        changes = request.rider(transaction, deletion) if request.rider else NOTHING
        earlier = request.earlier and transaction.current(request.earlier)
        if earlier and earlier.state not in UNSETTLED:
            raise StaleRow(f"The earlier drop of {earlier} has just taken effect. Try again.")
        check(transaction, deletion)
        deletion = _apply_rules(transaction, request, deletion, entry, transaction.now)
        changes += _replace_intent(earlier, deletion) if earlier else create(deletion)
        return changes + audit_note_for(deletion, "drop.begun", request.actor)

    return ledger.transact(decide).one(Deletion)


def _catalog_fields(request: DropRequest) -> dict[str, Any]:
    """Return what a deletion records of its catalog. It may ask the upstream, so not under the lock."""
    catalog, branched = request.catalog, False
    with suppress(IcebinError):  # The purge asks again.
        branched = request.kind is Kind.TABLE and catalog.vendor.has_branches
    warehouse = warehouses.name_of(catalog.upstream, catalog.prefix)
    return {"warehouse": warehouse, "prefix": catalog.prefix, "branched": branched}


def _new_intent(
    request: DropRequest, catalog_fields: dict[str, Any], entry: Entry | None, now: datetime
) -> Deletion:
    return Deletion(
        id=request.earlier.id if request.earlier else new_id(),
        kind=request.kind,
        namespace=request.table.namespace,
        name=request.table.name,
        state=State.DROPPING,
        state_since=now,
        deleted_at=now,
        deleted_by=request.actor,
        deleted_by_verified=request.actor_verified,
        purge_requested=request.purge_requested,
        expires_at=None,
        **catalog_fields,
        **(entry.facts() if entry else {}),
    )


def _apply_rules(
    ledger: Reader, request: DropRequest, deletion: Deletion, entry: Entry | None, now: datetime
) -> Deletion:
    """Return the intent with its deadline and assessment. Raise if the rules forbid the drop."""
    subject, at_least = Subject.of(deletion), request.at_least
    ruling = ruling_on(ledger, subject)
    require_unprotected(ruling, deletion)
    require_history_droppable(ledger, ruling, deletion, now)
    terms = terms_for_drop(ledger, subject, ruling, request.spelling or Spelling(request.table))
    ruled = apply_ruling(
        ruling, deletion.changed(**_retention_fields(terms, deletion, entry, now, at_least)), now
    )
    if ruled.purge_at and ruled.purge_at < now + at_least:
        raise Refused(
            f"{deletion} was not dropped: it must stay restorable for {format_duration(at_least)}, and the "
            f"policy {ruled.erase_policy} would have its files erased sooner. "
            f"To drop it all the same: icebin drop {shlex.quote(str(deletion))}",
            code="erase-within",
        )
    return ruled


def _retention_fields(
    terms: Terms, deletion: Deletion, entry: Entry | None, now: datetime, at_least: timedelta
) -> dict[str, Any]:
    """Return the fields that say when the deletion expires, and whether its files are then erased."""
    try:
        asked, readable = entry.asked_retention() if entry else None, True
    except BadInput:
        asked, readable = None, False  # Too late to refuse the drop, so it waits for an operator.
    retain, policy = terms.retain.value, terms.retain.policy
    return {
        "deleted_at": now,
        # The table's own property can only lengthen the window.
        "expires_at": now + max(retain, asked or retain, at_least) if readable else None,
        "erase_at_expiry": terms.erases(deletion.purge_requested),
        "policy": policy.name if policy else None,
    }


def _replace_intent(earlier: Deletion, intent: Deletion) -> ChangeSet:
    """Return the changes that write a new intent over an earlier attempt's unsettled record."""
    kept = ("id", "version", "state", "state_since", "closed_at")
    values = {name: value for name, value in intent.as_values().items() if name not in kept}
    return transition(earlier, Event.RETRY_DROP, intent.state_since, **values)


# Step 3: rename the object into the bin.


def _park(ledger: Ledger, catalog: Catalog, deletion: Deletion, *, certain: bool) -> None:
    """Rename the object to its parked name. If that fails, abort the drop, unless it may yet take effect.

    A failure is not `certain` while an earlier attempt's rename may still land.
    """
    try:
        park(catalog, deletion)
    except UpstreamRefused as refusal:
        # A proxy may have repeated the rename, and the refusal be of the repeat.
        if refusal.status in (404, 409) and _is_parked(catalog, deletion):
            return
        abort_drop(ledger, deletion, refusal, certain=certain)
        if deletion.damage and is_missing_metadata(refusal):
            raise Refused(
                f"{deletion} was not dropped: its metadata file is missing, so the upstream cannot rename it "
                f"into the bin ({refusal.reason}). To be rid of it, drop it at the upstream directly.",
                code="cannot-rename",
            ) from refusal
        if refusal.status in (405, 406, 501) or (refusal.status == 404 and "NoSuch" not in refusal.type):
            raise Refused(
                f"{deletion} was not dropped: Icebin keeps a dropped {deletion.kind} by renaming it, and the "
                f"upstream catalog does not support that ({refusal.status}).",
                code="cannot-rename",
            ) from refusal
        raise
    except UpstreamDown as failure:
        if not failure.sent:
            abort_drop(ledger, deletion, failure, certain=certain)
        elif _is_parked(catalog, deletion):
            return
        else:
            mark_unsettled(failure, deletion)
        raise


def _is_parked(catalog: Catalog, deletion: Deletion) -> bool:
    with suppress(UpstreamRefused, UpstreamDown):
        return catalog.find(deletion.parked, deletion.kind) is not None
    return False


def mark_unsettled(failure: UpstreamDown, deletion: Deletion) -> None:
    """Make the error say that the drop was sent, so that it does not pass for a failure."""
    message = str(failure).rstrip(".")
    failure.args = (f"{message}. The drop may yet take effect. See: icebin show {deletion.ref}",)
    failure.unsettled = True


# Step 4: record the result.


def record_parked(ledger: Ledger, deletion: Deletion, entry: Entry | None) -> Deletion:
    """Record that the drop took effect, and return the deletion, or the intent if the ledger is down."""
    try:
        written = ledger.transact(lambda tx: settle_parked(tx, deletion, entry))
        return written.one(Deletion) if written else ledger.current(deletion)
    except LedgerDown:
        return deletion  # It is parked and its intent is recorded, so the reconciler does the rest.


def _record_if_parked(ledger: Ledger, catalog: Catalog, deletion: Deletion) -> bool:
    """Record an earlier attempt's drop if its rename has landed, and return whether that drop took effect."""
    parked = None
    with suppress(UpstreamRefused):  # The right to drop need not include the right to read.
        parked = find_parked(catalog, deletion)
    if parked is None:
        return False

    def decide(transaction: Transaction) -> ChangeSet:
        if is_superseded(transaction, deletion):
            return NOTHING
        return settle_parked(transaction, deletion, parked.entry, late=True)

    settle_unless_duplicate(ledger, catalog.as_service(), deletion, parked.entry, decide)
    return ledger.current(deletion).state not in UNSETTLED


def settle_parked(
    moment: Transaction, deletion: Deletion, entry: Entry | None, *, late: bool = False
) -> ChangeSet:
    """Return the changes that record the object as parked, or none if the drop is settled already.

    Its window starts now, however long that took to learn. It is `late` if the request that asked for the
    drop did not see it take effect.
    """
    deletion = moment.current(deletion)
    if deletion.state not in UNSETTLED:
        return NOTHING
    values = entry.facts() if entry else {}
    ruling = ruling_on(moment, Subject.of(deletion.changed(**values)))
    # Only the intent knows what the request asked for, and what properties that no longer load did.
    intended = deletion.expires_at - deletion.deleted_at if deletion.expires_at else timedelta(0)
    values |= _retention_fields(ruling.terms, deletion, entry, moment.now, intended)
    # It also knows what doubt about the name's spelling called for, so its terms are never tightened.
    values["erase_at_expiry"] &= deletion.erase_at_expiry
    if intended > ruling.terms.retain.value:
        values["policy"] = deletion.policy
    if late and entry and entry.uuid and deletion.uuid not in (None, entry.uuid):
        # The rename caught a table that took the name afterwards, and that nobody asked to drop.
        values |= {"expires_at": None, "purge_requested": False, "erase_at_expiry": False}
    unsurveyed = moment.now if deletion.kind is Kind.TABLE else None
    parked = apply_ruling(ruling, deletion.changed(closed_at=None, **values), moment.now)
    values |= {name: getattr(parked, name) for name in ASSESSED_FIELDS}
    return (
        transition(deletion, Event.PARK, moment.now, doubted_at=None, unsurveyed_since=unsurveyed, **values)
        + warehouses.record_used_prefix(moment, deletion.prefix)
        + audit_note_for(
            parked,
            "dropped",
            deletion.deleted_by,
            purge_requested=parked.purge_requested,
            metadata_location=parked.metadata_location,
            expires_at=parked.deadline,
            policy=parked.policy,
        )
    )


def abort_drop(ledger: Ledger, deletion: Deletion, why: IcebinError, *, certain: bool = True) -> None:
    """Record that the drop failed, unless a repeated request has taken it over."""

    def decide(transaction: Transaction) -> ChangeSet:
        if transaction.current(deletion).deleted_at != deletion.deleted_at:
            return NOTHING  # A repeat has taken over, and its rename may land.
        return settle_aborted(transaction, deletion, deletion.deleted_by, why.code, certain=certain)

    ledger.transact(decide)


def settle_aborted(
    moment: Transaction, deletion: Deletion, actor: str, why: str, *, certain: bool
) -> ChangeSet:
    """Return the changes that abort an open intent.

    Unless the failure is `certain`, the reconciler goes on looking for a late rename.
    """
    deletion = moment.current(deletion)
    if deletion.state is not State.DROPPING:
        return NOTHING
    aborted = transition(deletion, Event.ABORT, moment.now, doubted_at=None if certain else moment.now)
    return aborted + audit_note_for(deletion, "drop.aborted", actor, why=why)
