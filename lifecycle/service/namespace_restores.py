"""Bringing back the namespaces that a restored object needs."""

from sqlmodel import and_, col, or_, select

from lifecycle.deletion import Deletion
from lifecycle.eligibility import is_restorable
from lifecycle.errors import Refused
from lifecycle.ledger.reading import Reader
from lifecycle.ledger.store import Ledger, utc_now
from lifecycle.names import Kind, Namespace, TableName, dotted
from lifecycle.queries.generations import other_spellings
from lifecycle.service import restores
from lifecycle.states import State
from lifecycle.upstream.client import Catalog, Upstream
from lifecycle.upstream.http import UpstreamRefused


def missing_namespaces(catalog: Catalog, namespace: Namespace) -> list[Namespace]:
    """The namespace and those above it, as far as they do not exist, outermost first."""
    if not namespace or catalog.namespace_properties(namespace) is not None:
        return []
    return [*missing_namespaces(catalog, namespace[:-1]), namespace]


def recreate(ledger: Ledger, catalog: Catalog, namespace: Namespace, actor: str) -> None:
    """With the properties that it had at its last drop. Several restores may be doing the same at once."""
    deletion = last_drop(ledger, catalog.prefix, namespace, catalog.upstream)
    if deletion and is_restorable(deletion, utc_now()):
        try:
            restores.restore(ledger, catalog, deletion, deletion.table, deletion.table, actor)
            return
        except Refused:
            pass
    try:
        catalog.create_namespace(namespace, deletion.kept_properties if deletion else {})
    except UpstreamRefused:
        if catalog.namespace_properties(namespace) is None:
            raise


def last_drop(
    ledger: Reader, prefix: str, namespace: Namespace, upstream: Upstream | None = None
) -> Deletion | None:
    """Find the namespace's newest deletion. With `upstream`, in any case if the catalog ignores case."""
    name = TableName(namespace[:-1], namespace[-1])
    names = [name, *(other_spellings(ledger, upstream.catalog(prefix), name) if upstream else ())]
    drops = select(Deletion).where(
        or_(*(and_(Deletion.namespace == each.namespace, Deletion.name == each.name) for each in names)),
        Deletion.kind == Kind.NAMESPACE,
        Deletion.prefix == prefix,
        Deletion.state != State.ABORTED,
    )
    return ledger.first(drops.order_by(col(Deletion.deleted_at).desc()))


def what_is_lost(namespace: Namespace, deletion: Deletion | None) -> str:
    secrets = sorted(deletion.properties.keys() - deletion.kept_properties.keys()) if deletion else []
    warning = f"Namespace {dotted(namespace)} is created anew, so grants on it do not come back."
    if secrets:
        warning += f" Nor do these properties, which looked secret and were not stored: {', '.join(secrets)}."
    return warning
