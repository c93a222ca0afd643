"""The route that sums up the bin: how much it holds, and what is purged when."""

from datetime import date

from fastapi import APIRouter
from pydantic import BaseModel

from gateway.management.context import Calling, Running
from lifecycle.access.roles import Right
from lifecycle.queries.bin_search import bin_totals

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
def overview(runtime: Running, caller: Calling) -> Overview:
    """Of the open deletions in the caller's scope. Each is in exactly one part of the total."""
    totals = bin_totals(runtime.ledger, caller.scopes(Right.VIEW))
    return Overview(
        total=Amount(**totals.total._asdict()),
        days=[Day(day=day, **total._asdict()) for day, total in totals.days.items()],
        later=Amount(**totals.later._asdict()),
        held=Amount(**totals.held._asdict()),
        never=Amount(**totals.never._asdict()),
    )
