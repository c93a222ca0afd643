"""What stays in the bin when a namespace is restored, since a namespace comes back empty."""

from collections import Counter
from typing import Any

from sqlalchemy.orm import aliased
from sqlmodel import col, func, or_, select

from lifecycle.deletion import Deletion
from lifecycle.ledger.columns import at_or_below
from lifecycle.ledger.reading import Reader
from lifecycle.names import Kind
from lifecycle.queries.generations import namespace_spellings
from lifecycle.states import State
from lifecycle.upstream.client import Upstream


def count_retained(ledger: Reader, upstream: Upstream, dropped: Deletion) -> Counter[Kind]:
    """Count the names in and below a dropped namespace that `icebin restore --namespace` would take."""
    levels = dropped.table.levels
    others = [
        each for prefix, each in namespace_spellings(ledger, upstream, levels) if prefix == dropped.prefix
    ]
    newer = aliased(Deletion)
    newer_is_back = select(newer.id).where(
        newer.namespace == Deletion.namespace,
        newer.name == Deletion.name,
        newer.deleted_at > Deletion.deleted_at,
        newer.prefix == Deletion.prefix,
        newer.kind == Deletion.kind,
        newer.state == State.RESTORED,
        newer.restore_namespace == newer.namespace,
        newer.restore_name == newer.name,
    )
    names = select(Deletion.kind, Deletion.namespace, Deletion.name).where(
        or_(*(at_or_below(Deletion.namespace, each) for each in (levels, *others))),
        Deletion.warehouse == dropped.warehouse,
        col(Deletion.state) == State.RETAINED,
        ~newer_is_back.exists(),
    )
    kind = names.distinct().subquery().c.kind
    by_kind: Any = select(kind, func.count()).group_by(kind)
    return Counter(dict[Kind, int](ledger.all(by_kind)))
