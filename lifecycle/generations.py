"""The deletions that share a name: in another letter case, or as two records of one dropped table."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product

from sqlalchemy import ColumnElement, Text, type_coerce
from sqlmodel import and_, col, func, or_, select
from sqlmodel.sql.expression import SelectOfScalar

from lifecycle import warehouses
from lifecycle.deletion import Deletion
from lifecycle.ledger.columns import starts_with
from lifecycle.ledger.reading import Reader
from lifecycle.letter_case import has_case, ignores_case, known_to_ignore_case
from lifecycle.names import Kind, Namespace, TableName
from lifecycle.parking import find_parked
from lifecycle.rules.subjects import fold
from lifecycle.states import State
from lifecycle.upstream.client import Catalog, Upstream
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused

# So many characters of a name are looked up in the index in every case, which takes 2 ** this many ranges.
_INDEXED = 4
_SAMPLES = 3


def in_other_case(
    ledger: Reader, upstream: Upstream, among: SelectOfScalar[Deletion], name: TableName
) -> list[Deletion]:
    """List the deletions whose name differs from this one only in case, unless that is known to matter."""
    if not has_case(str(name)) or _is_case_sensitive(ledger, upstream):
        return []
    if name.namespace:
        near = _starts_like(Deletion.namespace, name.namespace[0])
    else:
        near = and_(col(Deletion.namespace) == (), _starts_like(Deletion.name, name.name))
    # Both databases know the letter case of ASCII alone.
    alike = (
        func.lower(Deletion.name) == name.name.lower()
        if name.name.isascii()
        else func.length(Deletion.name) == len(name.name)
    )
    found = ledger.all(among.where(near, alike, Deletion.state != State.ABORTED))
    return [each for each in found if each.table != name and fold(each.table.levels) == fold(name.levels)]


def other_spellings(ledger: Reader, catalog: Catalog, name: TableName) -> list[TableName]:
    """List the other spellings under which this name was dropped, if the catalog takes them all for one."""
    here = select(Deletion).where(Deletion.prefix == catalog.prefix)
    names = sorted({each.table for each in in_other_case(ledger, catalog.upstream, here, name)})
    return names if names and warehouse_ignores_case(ledger, catalog) else []


def namespace_spellings(
    ledger: Reader, upstream: Upstream, namespace: Namespace
) -> list[tuple[str, Namespace]]:
    """List the other spellings of a namespace that deletions lie in, for each prefix that ignores case."""
    if not has_case("".join(namespace)) or _is_case_sensitive(ledger, upstream):
        return []
    near = select(Deletion.namespace).where(_starts_like(Deletion.namespace, namespace[0])).distinct()
    starts = {each[: len(namespace)] for each in ledger.all(near)} - {namespace}
    if not (others := sorted(each for each in starts if fold(each) == fold(namespace))):
        return []
    prefixes = warehouses.used_prefixes(ledger)
    ignoring = [prefix for prefix in prefixes if warehouse_ignores_case(ledger, upstream.catalog(prefix))]
    return list(product(ignoring, others))


def warehouse_ignores_case(ledger: Reader, catalog: Catalog) -> bool | None:
    """Tell whether the catalog ignores case, trying it on what is in the bin. None if that is not known."""
    if (verdict := known_to_ignore_case(catalog)) is not None:
        return verdict
    retained = select(Deletion).where(
        col(Deletion.closed_at).is_(None), Deletion.prefix == catalog.prefix, Deletion.kind != Kind.NAMESPACE
    )
    with suppress(UpstreamRefused, UpstreamDown):
        for deletion in ledger.all(retained.order_by(col(Deletion.deleted_at).desc()).limit(_SAMPLES)):
            if parked := find_parked(catalog, deletion):
                verdict = ignores_case(catalog, parked.name, deletion.kind, parked.entry.uuid)
            if verdict is not None:
                return verdict
        if namespace := next(catalog.children(()), None):
            return ignores_case(catalog, TableName(namespace[:-1], namespace[-1]), Kind.NAMESPACE)
    return None


def record_with_table(upstream: Upstream, chosen: Deletion, generations: Iterable[Deletion]) -> Deletion:
    """Return `chosen`, unless it has no entry because a simultaneous drop took the table: then that drop."""
    if chosen.state is not State.RETAINED or not chosen.uuid:
        return chosen
    same_table = [
        other
        for other in generations
        if other.id != chosen.id
        and (other.prefix, other.uuid) == (chosen.prefix, chosen.uuid)
        and (other.closed_at is None or other.closed_at > chosen.deleted_at)
    ]
    catalog = upstream.catalog(chosen.prefix)
    with suppress(UpstreamRefused, UpstreamDown):
        if same_table and not find_parked(catalog, chosen):
            holding = (d for d in same_table if d.state is State.RESTORED or find_parked(catalog, d))
            return next(holding, chosen)
    return chosen


def _is_case_sensitive(ledger: Reader, upstream: Upstream) -> bool:
    prefixes: Sequence[str] = warehouses.used_prefixes(ledger)
    verdicts = {known_to_ignore_case(upstream.catalog(prefix)) for prefix in prefixes}
    return verdicts == {False}


def _starts_like(column: object, text: str) -> ColumnElement[bool]:
    cases = ({letter, letter.lower(), letter.upper()} for letter in text[:_INDEXED])
    return or_(*(starts_with(type_coerce(column, Text), "".join(start)) for start in product(*cases)))
