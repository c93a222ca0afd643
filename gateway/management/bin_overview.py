"""Routes for the bin as a whole: its totals and its search."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from gateway.management.context import CallerDep, RuntimeDep, deletion_by_id
from gateway.management.deletions import list_views
from gateway.management.views import DeletionPage
from lifecycle.access.roles import Right
from lifecycle.queries.bin_search import Search, bin_totals, search_conditions, search_page

router = APIRouter(prefix="/bin", tags=["deletions"])


class Amount(BaseModel):
    deletions: int
    # Of their current snapshots, as far as that is known.
    bytes: int


class Day(Amount):
    day: date


class Overview(BaseModel):
    total: Amount
    # By the day in UTC on which they are purged unasked, from today on. Today has what is due already, too.
    days: list[Day]
    later: Amount
    held: Amount
    # Those that have no deadline.
    never: Amount


@router.get("")
def overview(runtime: RuntimeDep, caller: CallerDep) -> Overview:
    """Count the open deletions in the caller's scope, by when they are purged.

    Each is in exactly one part of the total.
    """
    totals = bin_totals(runtime.ledger, caller.scopes(Right.VIEW))
    return Overview(
        total=Amount(**totals.total._asdict()),
        days=[Day(day=day, **total._asdict()) for day, total in totals.days.items()],
        later=Amount(**totals.later._asdict()),
        held=Amount(**totals.held._asdict()),
        never=Amount(**totals.never._asdict()),
    )


@router.get("/search")
def search(runtime: RuntimeDep, caller: CallerDep, asked: Annotated[Search, Query()]) -> DeletionPage:
    """Search the deletions in the caller's scope by name, status and due date."""
    ledger = runtime.ledger
    conditions, visible = search_conditions(ledger, asked), caller.scopes(Right.VIEW)
    last = deletion_by_id(runtime, caller, asked.after) if asked.after else None
    found = search_page(ledger, conditions, visible, asked.sort, asked.limit + 1, last)
    return DeletionPage(
        deletions=list_views(ledger, found[: asked.limit]),
        next=found[asked.limit - 1].id if len(found) > asked.limit else None,
    )
