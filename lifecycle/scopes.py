"""Scopes: the parts of the catalog that roles, rules and listings are limited to."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, and_, false, or_, true

from lifecycle.ledger.columns import at_or_below
from lifecycle.names import Namespace, dotted


@dataclass(frozen=True)
class Scope:
    """A warehouse or all of them, and a namespace with its children."""

    warehouse: str | None = None
    namespace: Namespace = ()

    def contains(self, other: "Scope") -> bool:
        return (
            self.warehouse in (None, other.warehouse)
            and other.namespace[: len(self.namespace)] == self.namespace
        )

    def overlaps(self, other: "Scope") -> bool:
        depth = min(len(self.namespace), len(other.namespace))
        return self.namespace[:depth] == other.namespace[:depth] and (
            self.warehouse == other.warehouse or None in (self.warehouse, other.warehouse)
        )

    def __str__(self) -> str:
        namespace = f"namespace {dotted(self.namespace)}" if self.namespace else "all namespaces"
        return namespace if self.warehouse is None else f"{namespace} of warehouse {self.warehouse}"


EVERYWHERE = Scope()


def row_in_scopes(scopes: Iterable[Scope], warehouse: Any, namespace: Any) -> ColumnElement[bool]:
    """Return the SQL condition that one of the scopes contains the row with these two columns."""

    def contained(scope: Scope) -> ColumnElement[bool]:
        return and_(
            true() if scope.warehouse is None else warehouse == scope.warehouse,
            at_or_below(namespace, scope.namespace) if scope.namespace else true(),
        )

    return or_(false(), *map(contained, scopes))
