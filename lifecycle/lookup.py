"""Finding deletions: by reference, and a page at a time."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from fnmatch import fnmatchcase
from itertools import islice

from sqlalchemy import tuple_
from sqlmodel import col, or_, select
from sqlmodel.sql.expression import SelectOfScalar

from lifecycle.deletion import Deletion
from lifecycle.eligibility import kept_files
from lifecycle.errors import BadInput, NotFound
from lifecycle.ledger.columns import at_or_below, starts_with
from lifecycle.ledger.store import Reader
from lifecycle.names import Kind, Namespace, TableName, parse_dotted
from lifecycle.states import State

ID_PREFIX = re.compile(r"[0-9a-f]{4,32}")
_NEWEST_FIRST = (col(Deletion.deleted_at).desc(), col(Deletion.id).desc())


class Verb(StrEnum):
    SHOW = "show"
    RESTORE = "restore"
    EXTEND = "extend"
    PURGE = "purge"
    RECEIPT = "receipt"


def _retained(deletion: Deletion) -> bool:
    return deletion.state is State.RETAINED


# A name means the newest deletion that passes the first test that any passes.
_PREFERRED: dict[Verb, tuple[Callable[[Deletion], bool], ...]] = {
    Verb.SHOW: (),
    Verb.RESTORE: (_retained,),
    Verb.EXTEND: (_retained,),
    Verb.PURGE: (lambda d: d.state in (State.RETAINED, State.PURGING), kept_files),
    Verb.RECEIPT: (lambda d: d.outcome is not None,),
}


def resolve(ledger: Reader, ref: str, verb: Verb, warehouse: str | None) -> tuple[Deletion, list[Deletion]]:
    """The deletion that an id, a prefix of one or a name means, and its other generations, newest first."""
    if deletion := _by_id(ledger, ref.lower(), warehouse):
        named = _generations(ledger, deletion.table, deletion.warehouse)
    else:
        *namespace, name = parse_dotted(ref)
        named = _generations(ledger, TableName(tuple(namespace), name), warehouse)
        if not named:
            raise NotFound(f"There is no deletion {ref}. See: icebin list --all")
        if len(found_in := sorted({generation.warehouse for generation in named})) > 1:
            raise BadInput(
                f"{ref} was dropped in several warehouses: {', '.join(found_in)}. Pick one with --warehouse.",
                code="ambiguous",
            )
        deletion = next((d for fits in _PREFERRED[verb] for d in named if fits(d)), named[0])
    alike = [other for other in named if (other.kind is Kind.NAMESPACE) == (deletion.kind is Kind.NAMESPACE)]
    return deletion, [other for other in alike if other.id != deletion.id]


def _by_id(ledger: Reader, ref: str, warehouse: str | None) -> Deletion | None:
    if not ID_PREFIX.fullmatch(ref):
        return None
    found = ledger.all(_in(select(Deletion), warehouse).where(starts_with(Deletion.id, ref)).limit(6))
    if len(found) > 1:
        some = ", ".join(f"{deletion.id} ({deletion})" for deletion in found[:5])
        raise BadInput(f"Several ids begin with {ref}: {some}. Give more of it.", code="ambiguous")
    return found[0] if found else None


def _generations(ledger: Reader, table: TableName, warehouse: str | None) -> list[Deletion]:
    query = select(Deletion).where(
        Deletion.namespace == table.namespace, Deletion.name == table.name, Deletion.state != State.ABORTED
    )
    return ledger.all(_in(query, warehouse).order_by(*_NEWEST_FIRST))


def _in(query: SelectOfScalar[Deletion], warehouse: str | None) -> SelectOfScalar[Deletion]:
    return query if warehouse is None else query.where(Deletion.warehouse == warehouse)


@dataclass(frozen=True)
class Selection:
    namespaces: tuple[Namespace, ...] = ()
    warehouse: str | None = None
    closed_too: bool = False
    match: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    deleted_by: str | None = None


def page(ledger: Reader, selection: Selection, size: int, after: Deletion | None = None) -> list[Deletion]:
    """Up to `size` deletions, newest first."""
    return list(islice(_selected(ledger, selection, size, after), size))


def _selected(ledger: Reader, selection: Selection, step: int, after: Deletion | None) -> Iterator[Deletion]:
    query = _query(selection).order_by(*_NEWEST_FIRST).limit(step)
    position = tuple_(col(Deletion.deleted_at), col(Deletion.id))
    while found := ledger.all(query.where(position < (after.deleted_at, after.id)) if after else query):
        yield from (deletion for deletion in found if fnmatchcase(deletion.name, selection.match or "*"))
        if len(found) < step:
            return
        after = found[-1]


def _query(selection: Selection) -> SelectOfScalar[Deletion]:
    query = _in(select(Deletion), selection.warehouse)
    if selection.namespaces:
        query = query.where(or_(*(at_or_below(Deletion.namespace, each) for each in selection.namespaces)))
    if not selection.closed_too:
        query = query.where(col(Deletion.closed_at).is_(None))
    if selection.since:
        query = query.where(Deletion.deleted_at >= selection.since)
    if selection.until:
        query = query.where(Deletion.deleted_at <= selection.until)
    if selection.deleted_by is not None:
        query = query.where(Deletion.deleted_by == selection.deleted_by)
    return query
