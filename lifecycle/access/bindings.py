"""Role bindings: which roles the OIDC issuer's subjects and groups have, and where."""

from collections.abc import Collection
from typing import Any, ClassVar, Self

from sqlmodel import Field, col, or_, select

from lifecycle.access.roles import Grant, Role
from lifecycle.errors import BadInput
from lifecycle.ledger.changes import NOTHING, ChangeSet, Row, audit_note, create, delete, id_from
from lifecycle.ledger.columns import enum_column, key_column, namespace_column
from lifecycle.ledger.transaction import Reader
from lifecycle.names import Namespace, check_storable
from lifecycle.scopes import Scope

# At four bytes a character, this still fits an index entry of PostgreSQL's.
MAX_HOLDER_LENGTH = 500


class Binding(Row, table=True):
    """A role that a subject or a group has within a scope. Make one with `Binding.of`."""

    __tablename__ = "binding"
    audited: ClassVar[bool] = True

    id: str = key_column()
    subject: str | None = Field(index=True)
    group: str | None = Field(index=True)
    role: Role = enum_column(Role)
    warehouse: str | None
    namespace: Namespace = namespace_column()

    @classmethod
    def of(
        cls,
        role: Role,
        *,
        subject: str | None = None,
        group: str | None = None,
        warehouse: str | None = None,
        namespace: Namespace = (),
    ) -> Self:
        """Check and build a binding. Its id follows from its values, so equal ones are one row."""
        holders = [holder for holder in (subject, group) if holder is not None]
        if len(holders) != 1:
            raise BadInput("A binding is for either a subject or a group. Give exactly one.")
        if not 0 < len(holders[0]) <= MAX_HOLDER_LENGTH:
            raise BadInput(f"A subject or group has from 1 to {MAX_HOLDER_LENGTH} characters.")
        if "" in (warehouse, *namespace):
            raise BadInput("A warehouse or a level of a namespace cannot be empty.")
        check_storable(*holders, warehouse or "", *namespace)
        return cls(
            id=id_from(subject, group, role, warehouse, namespace),
            subject=subject,
            group=group,
            role=Role(role),
            warehouse=warehouse,
            namespace=tuple(namespace),
        )

    @property
    def scope(self) -> Scope:
        return Scope(self.warehouse, self.namespace)

    @property
    def grant(self) -> Grant:
        return Grant(self.role, self.scope)


def bind(ledger: Reader, binding: Binding, actor: str) -> ChangeSet:
    """Return the changes that store and audit the binding, or none if it exists."""
    if ledger.get(Binding, binding.id):
        return NOTHING
    return create(binding) + audit_note("role.bound", actor, **_described(binding))


def unbind(ledger: Reader, binding: Binding, actor: str) -> ChangeSet:
    """Return the changes that remove the binding and audit that, or none if it does not exist."""
    if (stored := ledger.get(Binding, binding.id)) is None:
        return NOTHING
    return delete(stored) + audit_note("role.unbound", actor, **_described(stored))


def all_bindings(ledger: Reader) -> list[Binding]:
    """Return every binding, in an order that is the same on every database."""
    return sorted(ledger.all(select(Binding)), key=_order)


def bindings_of(ledger: Reader, subject: str, groups: Collection[str]) -> list[Binding]:
    """Return the bindings of a subject and of its groups."""
    theirs = or_(col(Binding.subject) == subject, col(Binding.group).in_(groups))
    return sorted(ledger.all(select(Binding).where(theirs)), key=_order)


def _order(binding: Binding) -> tuple[str, Namespace, str, str, str]:
    return (
        binding.warehouse or "",
        binding.namespace,
        binding.role,
        binding.subject or "",
        binding.group or "",
    )


def _described(binding: Binding) -> dict[str, Any]:
    return {name: value for name, value in binding.as_values().items() if name not in ("id", "version")}
