"""The route that finds deletions by words in their names, by status and by when they are due."""

from typing import Annotated

from fastapi import APIRouter, Query

from gateway.management.closed_terms import list_views
from gateway.management.context import Calling, Running, deletion_by_id
from gateway.management.views import DeletionPage
from lifecycle.access.roles import Right
from lifecycle.queries.bin_search import (
    Search,
    search_conditions,
    search_page,
)

router = APIRouter(prefix="/bin", tags=["deletions"])


@router.get("/search")
def search(runtime: Running, caller: Calling, asked: Annotated[Search, Query()]) -> DeletionPage:
    """Only what lies in the caller's scope."""
    ledger = runtime.ledger
    conditions, visible = search_conditions(ledger, asked), caller.scopes(Right.VIEW)
    last = deletion_by_id(runtime, caller, asked.after) if asked.after else None
    found = search_page(ledger, conditions, visible, asked.sort, asked.limit + 1, last)
    return DeletionPage(
        deletions=list_views(ledger, found[: asked.limit]),
        next=found[asked.limit - 1].id if len(found) > asked.limit else None,
    )
