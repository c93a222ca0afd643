"""The route that sums up the bin: how much it holds, and what is purged when."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel
from sqlalchemy import Float, case, cast, literal_column
from sqlmodel import col, func, select

from gateway.management.context import Calling, Running
from gateway.management.scanning import OPEN, visible_to
from lifecycle.deletion import Deletion
from lifecycle.ledger.store import utc_now

router = APIRouter(prefix="/bin", tags=["deletions"])

_DAYS = 14
_LATER, _HELD, _NEVER = range(_DAYS, _DAYS + 3)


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
    days = [utc_now().date() + timedelta(days=ahead) for ahead in range(_DAYS + 1)]
    due_at, ends = col(Deletion.due_at), [datetime.combine(day, time(), UTC) for day in days[1:]]
    part = case(
        (col(Deletion.held), _HELD),
        (due_at.is_(None), _NEVER),
        (due_at >= ends[-1], _LATER),
        *((due_at < end, number) for number, end in enumerate(ends)),
    )
    # A table's writers report its size, and a sum of integers could be made to overflow.
    size = func.sum(cast(Deletion.bytes, Float))
    query: Any = select(part.label("part"), func.count(), size).group_by(literal_column("part"))
    query = query.where(OPEN, visible_to(caller))
    parts = [Amount(deletions=0, bytes=0)] * (_NEVER + 1)
    rows: list[tuple[int, int, float | None]] = runtime.ledger.all(query)
    for number, count, total in rows:
        parts[number] = Amount(deletions=count, bytes=min(int(total or 0), 2**59))
    return Overview(
        total=Amount(deletions=sum(p.deletions for p in parts), bytes=sum(p.bytes for p in parts)),
        days=[Day(day=day, **dict(amount)) for day, amount in zip(days[:_DAYS], parts, strict=False)],
        later=parts[_LATER],
        held=parts[_HELD],
        never=parts[_NEVER],
    )
