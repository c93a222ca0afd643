"""Routes that find deletions, make one, and move its deadline."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import AwareDatetime

from gateway.management.closed_terms import list_views
from gateway.management.context import Addressed, Calling, Order, Running, deletion_by_id
from gateway.management.keyed import Keyed, KeyedUnread
from gateway.management.views import DeletionPage, DeletionView, HistoryEntry, HoldMention, Resolved
from lifecycle.access.roles import Caller, Right
from lifecycle.deletion import Deletion
from lifecycle.errors import BadInput, NotFound
from lifecycle.idempotency.writes import NO_KEY, WithKey
from lifecycle.ledger.changes import ChangeSet
from lifecycle.ledger.reading import Moment
from lifecycle.ledger.store import utc_now
from lifecycle.names import TableName, parse_dotted
from lifecycle.queries import audit_search, lookup
from lifecycle.queries.audit_search import shown_minimums
from lifecycle.queries.generations import namespace_spellings, record_with_table
from lifecycle.rules.assessment import refresh, under
from lifecycle.rules.conflicts import conflicts_of
from lifecycle.rules.rulebook import ruling_on
from lifecycle.rules.subjects import Subject
from lifecycle.runtime import Runtime
from lifecycle.service import deadlines, drops
from lifecycle.service.idempotent_drops import KeyedDrop
from lifecycle.service.targets import warehouses_for
from lifecycle.text.durations import parse_duration
from lifecycle.upstream.client import Catalog
from workers.jobs import decisions
from workers.jobs.job import Job, latest_job, open_job
from workers.jobs.states import FINISHED, STUCK

router = APIRouter(prefix="/deletions", tags=["deletions"])

# Shorter answers a waiting command sooner, and takes more of the CPU from the purge.
_LOOK_EVERY_SECONDS = 0.02
# A long purge is looked at less often: after this share of its age.
_LOOK_EVERY_SHARE = 0.01


class DropOrder(Order):
    table: str
    warehouse: str | None = None
    purge: bool = False


class ExtendOrder(Order):
    by: str


@router.get("")
def list_deletions(
    runtime: Running,
    caller: Calling,
    namespace: Annotated[list[str] | None, Query(description="Dotted; its children are included.")] = None,
    warehouse: str | None = None,
    closed_too: Annotated[bool, Query(alias="all")] = False,
    match: Annotated[str | None, Query(description="A glob on the name.")] = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    deleted_by: str | None = None,
    overdue: Annotated[bool, Query(description="Only those that have outlived their erase-within.")] = False,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: str | None = None,
) -> DeletionPage:
    """Newest first."""
    namespaces = tuple(map(parse_dotted, namespace or ()))
    visible = caller.scopes(Right.VIEW)
    selection = lookup.Selection(
        namespaces,
        warehouse,
        closed_too,
        match,
        since,
        until,
        deleted_by,
        visible,
        utc_now() if overdue else None,
        spellings=tuple(
            each for ns in namespaces for each in namespace_spellings(runtime.ledger, runtime.upstream, ns)
        ),
    )
    last = deletion_by_id(runtime, caller, after) if after else None
    found = lookup.page(runtime.ledger, selection, limit + 1, last)
    return DeletionPage(
        deletions=list_views(runtime.ledger, found[:limit]),
        next=found[limit - 1].id if len(found) > limit else None,
    )


@router.get("/resolve")
def resolve(
    runtime: Running,
    caller: Calling,
    ref: str,
    verb: lookup.Verb = lookup.Verb.SHOW,
    warehouse: str | None = None,
) -> Resolved:
    """An id, a unique prefix of one, or a name, which means the newest deletion that the verb can act on."""
    visible = caller.scopes(Right.VIEW)
    deletion, others = lookup.resolve(runtime.ledger, ref, verb, warehouse, visible, runtime.upstream)
    holder = (
        record_with_table(runtime.upstream, deletion, others) if verb is lookup.Verb.RESTORE else deletion
    )
    return Resolved(
        deletion=show(runtime, deletion),
        generations=list_views(runtime.ledger, others),
        duplicate_of=None if holder is deletion else holder.id,
    )


@router.get("/{deletion_id}")
async def show_deletion(
    runtime: Running,
    deletion: Addressed,
    wait: Annotated[float, Query(ge=0, le=30, description="Seconds to wait for its purge to end.")] = 0,
) -> DeletionView:
    """With its job, its holds and the progress of its purge."""
    give_up_at = time.monotonic() + wait
    job = await asyncio.to_thread(open_job, runtime.ledger, deletion.id) if wait else None
    while job and job.state not in FINISHED | STUCK and (left := give_up_at - time.monotonic()) > 0:
        age = (utc_now() - job.created_at).total_seconds()
        await asyncio.sleep(min(max(age * _LOOK_EVERY_SHARE, _LOOK_EVERY_SECONDS), left, 1))
        job = await asyncio.to_thread(runtime.ledger.get, Job, job.id)
    return await asyncio.to_thread(show, runtime, deletion)


def show(runtime: Running, deletion: Addressed) -> DeletionView:
    # The job first: once it has succeeded, the deletion read after it is closed.
    job = latest_job(runtime.ledger, deletion.id)
    deletion = runtime.ledger.current(deletion)
    ruling = ruling_on(runtime.ledger, Subject.of(deletion))
    deletion = under(ruling, deletion, utc_now())
    holds = [HoldMention.model_validate(hold.as_values()) for hold in ruling.holds] if deletion.held else []
    conflicts = conflicts_of(deletion, ruling.terms)
    keep_until = shown_minimums(runtime.ledger, [deletion])[deletion.id]
    return DeletionView.of(deletion, job, holds=holds, conflicts=conflicts, keep_until=keep_until)


@router.get("/{deletion_id}/history")
def history(runtime: Running, caller: Calling, deletion: Addressed) -> list[HistoryEntry]:
    """Its entries in the audit log, oldest first. Only an auditor gets all their details."""
    entries = audit_search.entries_of(runtime.ledger, deletion.id)
    found = [HistoryEntry.model_validate(entry.content) for entry in entries]
    return found if caller.may(Right.AUDIT, deletion.scope) else [entry.in_brief() for entry in found]


@router.post("")
def drop(runtime: Running, caller: Calling, order: DropOrder, once: KeyedUnread = NO_KEY) -> DeletionView:
    """Drop a table into the bin, with Icebin's service credential."""
    table = TableName.parse(order.table)

    def meant(earlier: Deletion | None) -> drops.Drop:
        catalog = (
            runtime.upstream.catalog(earlier.prefix)
            if earlier
            else _catalog_with(runtime, caller, table, order.warehouse)
        )
        return drops.Drop(catalog, table, caller.name, order.purge, actor_verified=True)

    if order.dry_run:
        return DeletionView.of(drops.preview(runtime.ledger, meant(None), utc_now()))
    if not isinstance(once, WithKey):
        return DeletionView.of(drops.drop(runtime.ledger, meant(None)))
    keyed = KeyedDrop(
        runtime.ledger, once.attempt, meant, lambda first, _: once.authorize(first), once.refusal_for
    )
    return DeletionView.of(keyed.run())


@router.post("/{deletion_id}/extend")
def extend(
    runtime: Running, caller: Calling, deletion: Addressed, order: ExtendOrder, once: Keyed = NO_KEY
) -> DeletionView:
    """Move the deadline later, counting from now if it has passed. This cancels an order to purge."""
    caller.require(Right.OPERATE, deletion.scope)
    by, actor = parse_duration(order.by), caller.name
    if order.dry_run:
        [planned] = deadlines.extend(deletion, by, actor, utc_now()).updates
        return DeletionView.of(deletion.changed(**planned.values))

    def decide(moment: Moment) -> ChangeSet:
        current, assessed = refresh(moment, deletion)
        return (
            assessed
            + deadlines.extend(current, by, actor, moment.now)
            + decisions.call_off(moment, deletion.id)
        )

    [extended] = once.transact(runtime.ledger, decide).every(Deletion) or [runtime.ledger.current(deletion)]
    return DeletionView.of(extended)


def _catalog_with(runtime: Runtime, caller: Caller, table: TableName, warehouse: str | None) -> Catalog:
    names = warehouses_for(runtime, caller, Right.OPERATE, table.namespace, warehouse)
    catalogs = [runtime.upstream.catalog(prefix) for prefix in names]
    if len(catalogs) > 1:
        catalogs = [catalog for catalog in catalogs if catalog.find(table)]
    if len(catalogs) > 1:
        found_in = ", ".join(names[catalog.prefix] for catalog in catalogs)
        raise BadInput(
            f"{table} is in several warehouses: {found_in}. Pick one with --warehouse.", code="ambiguous"
        )
    if not catalogs:
        raise NotFound(f"There is no table {table}.")
    return catalogs[0]
