"""The route that finds deletions by words in their names, by status and by when they are due."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query
from pydantic import AfterValidator, AwareDatetime, BaseModel, Field
from sqlalchemy import ColumnElement, Text, literal, tuple_, type_coerce
from sqlmodel import col, func, or_, select
from sqlmodel.sql.expression import SelectOfScalar

from gateway.management.closed_terms import list_views
from gateway.management.context import Calling, Running, deletion_by_id
from gateway.management.scanning import OPEN, visible_to
from gateway.management.views import DeletionPage
from lifecycle.deletion import Deletion
from lifecycle.errors import BadInput
from lifecycle.ledger.columns import starts_with
from lifecycle.names import parse_dotted
from lifecycle.queries.lookup import lies_in
from lifecycle.scopes import Scope
from lifecycle.states import State

T = TypeVar("T")

router = APIRouter(prefix="/bin", tags=["deletions"])

_MOST_WORDS = 8
# Shorter ones, such as `2024`, are more likely part of a name.
_ID = re.compile(r"[0-9a-f]{8,32}")
_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC)


class Status(StrEnum):
    OPEN = "open"
    HELD = "held"
    NO_DEADLINE = "no-deadline"
    RESTORED = "restored"
    PURGED = "purged"
    ALL = "all"


class Sort(StrEnum):
    NEWEST = "newest"
    SOONEST = "soonest"
    LARGEST = "largest"


def _in_utc(moment: datetime) -> datetime:
    if not 1 < moment.year < 9999:
        raise ValueError("the year is out of range")
    return moment.astimezone(UTC)


Time = Annotated[AwareDatetime, AfterValidator(_in_utc)]


class Search(BaseModel):
    q: str = Field(
        default="",
        max_length=500,
        description="Words, each of which is in the dotted name or begins the id. `*` is any text.",
    )
    status: Status = Status.OPEN
    warehouse: str | None = None
    namespace: str | None = Field(default=None, description="Dotted; its children are included.")
    table: str | None = Field(default=None, description="A whole dotted name, exactly.")
    deleted_by: str | None = None
    since: Time | None = None
    due_from: Time | None = None
    due_before: Time | None = None
    sort: Sort = Sort.NEWEST
    limit: int = Field(default=100, ge=1, le=1000)
    after: str | None = None


_STATUSES: dict[Status, tuple[ColumnElement[bool], ...]] = {
    Status.OPEN: (OPEN,),
    Status.HELD: (OPEN, col(Deletion.held).is_(True)),
    Status.NO_DEADLINE: (OPEN, col(Deletion.held).is_(False), col(Deletion.due_at).is_(None)),
    Status.RESTORED: (col(Deletion.state) == State.RESTORED,),
    Status.PURGED: (col(Deletion.state) == State.PURGED,),
    Status.ALL: (),
}


@router.get("/search")
def search(runtime: Running, caller: Calling, asked: Annotated[Search, Query()]) -> DeletionPage:
    """Only what lies in the caller's scope."""
    ledger = runtime.ledger
    words = (_has(word, ledger.engine.name) for word in _words(asked.q))
    ids = select(Deletion.id).where(*_conditions(asked), *words, visible_to(caller))
    last = ledger.current(deletion_by_id(runtime, caller, asked.after)) if asked.after else None
    # Only ids are sorted, since whole rows are wide.
    chosen = col(Deletion.id).in_(_sorted(ids, asked.sort, last).limit(asked.limit + 1))
    found = ledger.all(_sorted(select(Deletion).where(chosen), asked.sort, None))
    return DeletionPage(
        deletions=list_views(ledger, found[: asked.limit]),
        next=found[asked.limit - 1].id if len(found) > asked.limit else None,
    )


def _conditions(asked: Search) -> Iterator[ColumnElement[bool]]:
    yield from _STATUSES[asked.status]
    yield lies_in([Scope(asked.warehouse, () if asked.namespace is None else parse_dotted(asked.namespace))])
    if asked.table is not None:
        *namespace, name = parse_dotted(asked.table)
        yield col(Deletion.namespace) == tuple(namespace)
        yield col(Deletion.name) == name
    if asked.deleted_by is not None:
        yield col(Deletion.deleted_by) == asked.deleted_by
    if asked.since:
        yield col(Deletion.deleted_at) >= asked.since
    if asked.due_from:
        yield col(Deletion.due_at) >= asked.due_from
    if asked.due_before:
        yield col(Deletion.due_at) < asked.due_before


def _words(text: str) -> list[str]:
    """Without the quotes that a name has when it is copied from SQL."""
    words = re.sub('[`"]', "", text).split()
    if len(words) > _MOST_WORDS or text.count("*") > _MOST_WORDS:
        raise BadInput(f"A search may have {_MOST_WORDS} words, and as many stars.")
    return words


def _has(word: str, database: str) -> ColumnElement[bool]:
    name: Any = type_coerce(Deletion.namespace, Text) + Deletion.name
    if "." in word:
        name = func.replace(name, "\x1f", ".")
    pattern = "%" + re.sub(r"[/%_]", r"/\g<0>", word).replace("*", "%") + "%"
    if database == "sqlite":  # Its LIKE ignores case.
        in_name: ColumnElement[bool] = name.like(pattern, escape="/")
    else:
        in_name = func.lower(name).like(func.lower(literal(pattern).collate("C")), escape="/")
    return or_(in_name, starts_with(Deletion.id, word.lower())) if _ID.fullmatch(word.lower()) else in_name


def _sorted(query: SelectOfScalar[T], sort: Sort, last: Deletion | None) -> SelectOfScalar[T]:
    key: Any
    reached: object
    match sort:
        case Sort.NEWEST:
            key, reached = col(Deletion.deleted_at), last and last.deleted_at
        case Sort.LARGEST:
            key, reached = func.coalesce(Deletion.bytes, 0), last and (last.bytes or 0)
        case Sort.SOONEST:
            key, reached = (
                func.coalesce(Deletion.due_at, _END_OF_TIME),
                last and (last.due_at or _END_OF_TIME),
            )
    position = tuple_(key, col(Deletion.id))
    if sort is Sort.SOONEST:
        return (query.where(position > (reached, last.id)) if last else query).order_by(key, Deletion.id)
    query = query.where(position < (reached, last.id)) if last else query
    return query.order_by(key.desc(), col(Deletion.id).desc())
