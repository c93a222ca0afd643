"""Setting and removing policies. Neither touches a deadline that is already fixed."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from lifecycle.errors import BadInput, NotFound
from lifecycle.ledger.changes import NOTHING, ChangeSet, create, delete, note, update
from lifecycle.ledger.store import Reader
from lifecycle.names import Namespace, check_storable, dotted
from lifecycle.policies import Files, Policy, policy_id


@dataclass(frozen=True)
class PolicyName:
    name: str
    warehouse: str | None
    namespace: Namespace

    def __post_init__(self) -> None:
        check_storable(self.name, self.warehouse or "", *self.namespace)
        if not self.name.strip():
            raise BadInput("A policy needs a name.")

    @property
    def id(self) -> str:
        return policy_id(self.name, self.warehouse, self.namespace)


def set_policy(
    ledger: Reader,
    named: PolicyName,
    actor: str,
    *,
    match: str | None,
    retain: timedelta | None,
    files: Files | None,
) -> tuple[Policy, ChangeSet]:
    """The policy with the given fields set and its others as they were, and the change that stores it."""
    check_storable(match or "")
    given = {"match": match, "files": files}
    values: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if retain is not None:
        values["retain_ms"] = round(retain / timedelta(milliseconds=1))
    if before := ledger.get(Policy, named.id):
        policy, change = before.changed(**values), update(before, **values)
        if policy.as_values() == before.as_values():
            return policy, NOTHING
    elif retain is None and files is None:
        raise BadInput(f"The new policy {named.name} would do nothing. Give it --retain or --files.")
    else:
        policy = Policy(id=named.id, **vars(named), **values)
        change = create(policy)
    return policy, change + note("policy.set", actor, **_described(policy))


def remove_policy(ledger: Reader, named: PolicyName, actor: str) -> tuple[Policy, ChangeSet]:
    if (policy := ledger.get(Policy, named.id)) is None:
        scope = f"for namespace {dotted(named.namespace)}" if named.namespace else "without a namespace"
        raise NotFound(f"There is no policy {named.name} {scope}. See: icebin policy list")
    return policy, delete(policy) + note("policy.removed", actor, **_described(policy))


def _described(policy: Policy) -> dict[str, Any]:
    return {name: value for name, value in policy.as_values().items() if name not in ("id", "version")}
