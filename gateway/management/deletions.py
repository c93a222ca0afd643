"""Routes that find deletions, make one, and move its deadline."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import AwareDatetime
from sqlmodel import col, select

from gateway.management.context import Actor, Addressed, Order, Running, deletion_by_id
from gateway.management.views import DeletionPage, DeletionView, HistoryEntry, Resolved
from lifecycle import deadlines, dropping, lookup, warehouses
from lifecycle.deletion import Deletion
from lifecycle.durations import parse_duration
from lifecycle.errors import BadInput, NotFound
from lifecycle.ledger.audit import AuditEntry
from lifecycle.ledger.changes import ChangeSet
from lifecycle.ledger.store import Moment, utc_now
from lifecycle.names import TableName, parse_dotted
from lifecycle.upstream.client import Catalog
from workers.jobs import decisions
from workers.jobs.job import latest_job
from workers.runtime import Runtime

router = APIRouter(prefix="/deletions", tags=["deletions"])


class DropOrder(Order):
    table: str
    warehouse: str | None = None
    purge: bool = False


class ExtendOrder(Order):
    by: str


@router.get("")
def list_deletions(
    runtime: Running,
    namespace: Annotated[list[str] | None, Query(description="Dotted; its children are included.")] = None,
    warehouse: str | None = None,
    closed_too: Annotated[bool, Query(alias="all")] = False,
    match: Annotated[str | None, Query(description="A glob on the name.")] = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    deleted_by: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: str | None = None,
) -> DeletionPage:
    """Newest first."""
    namespaces = tuple(map(parse_dotted, namespace or ()))
    selection = lookup.Selection(namespaces, warehouse, closed_too, match, since, until, deleted_by)
    found = lookup.page(
        runtime.ledger, selection, limit + 1, deletion_by_id(runtime, after) if after else None
    )
    return DeletionPage(
        deletions=[DeletionView.of(deletion) for deletion in found[:limit]],
        next=found[limit - 1].id if len(found) > limit else None,
    )


@router.get("/resolve")
def resolve(
    runtime: Running, ref: str, verb: lookup.Verb = lookup.Verb.SHOW, warehouse: str | None = None
) -> Resolved:
    """An id, a unique prefix of one, or a name, which means the newest deletion that the verb can act on."""
    deletion, others = lookup.resolve(runtime.ledger, ref, verb, warehouse)
    return Resolved(
        deletion=show(runtime, deletion), generations=[DeletionView.of(other) for other in others]
    )


@router.get("/{deletion_id}")
def show(runtime: Running, deletion: Addressed) -> DeletionView:
    # The job first: once it has succeeded, the deletion read after it is closed.
    job = latest_job(runtime.ledger, deletion.id)
    return DeletionView.of(runtime.ledger.current(deletion), job)


@router.get("/{deletion_id}/history")
def history(runtime: Running, deletion: Addressed) -> list[HistoryEntry]:
    """Its entries in the audit log, oldest first."""
    entries = (
        select(AuditEntry).where(AuditEntry.deletion_id == deletion.id).order_by(col(AuditEntry.sequence))
    )
    return [HistoryEntry.model_validate(entry.content) for entry in runtime.ledger.all(entries)]


@router.post("")
def drop(runtime: Running, actor: Actor, order: DropOrder) -> DeletionView:
    """Drop a table into the bin, with Icebin's service credential."""
    table = TableName.parse(order.table)
    catalog = _catalog_with(runtime, table, order.warehouse)
    request = dropping.Drop(catalog, table, actor, order.purge, actor_verified=True)
    if order.dry_run:
        return DeletionView.of(dropping.preview(runtime.ledger, request, utc_now()))
    return DeletionView.of(dropping.drop(runtime.ledger, request))


@router.post("/{deletion_id}/extend")
def extend(runtime: Running, actor: Actor, deletion: Addressed, order: ExtendOrder) -> DeletionView:
    """Move the deadline later, counting from now if it has passed. This cancels an order to purge."""
    by = parse_duration(order.by)
    if order.dry_run:
        [planned] = deadlines.extend(deletion, by, actor, utc_now()).updates
        return DeletionView.of(deletion.changed(**planned.values))

    def decide(moment: Moment) -> ChangeSet:
        extended = deadlines.extend(moment.current(deletion), by, actor, moment.now)
        return extended + decisions.call_off(moment, deletion.id)

    return DeletionView.of(runtime.ledger.transact(decide).one(Deletion))


def _catalog_with(runtime: Runtime, table: TableName, warehouse: str | None) -> Catalog:
    upstream = runtime.upstream
    catalogs = [
        upstream.catalog(prefix) for prefix in warehouses.prefixes(runtime.ledger, upstream, warehouse)
    ]
    if len(catalogs) > 1:
        catalogs = [catalog for catalog in catalogs if catalog.find(table)]
    if len(catalogs) > 1:
        names = ", ".join(warehouses.name_of(upstream, catalog.prefix) for catalog in catalogs)
        raise BadInput(
            f"{table} is in several warehouses: {names}. Pick one with --warehouse.", code="ambiguous"
        )
    if not catalogs:
        raise NotFound(f"There is no table {table}.")
    return catalogs[0]
