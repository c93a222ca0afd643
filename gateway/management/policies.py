"""Routes for retention policies."""

from collections.abc import Callable

from fastapi import APIRouter
from sqlmodel import col, select

from gateway.management.context import Actor, Order, Running
from gateway.management.views import PolicyView
from lifecycle import policy_changes, warehouses
from lifecycle.durations import parse_duration
from lifecycle.ledger.changes import ChangeSet
from lifecycle.ledger.store import Reader
from lifecycle.names import parse_dotted
from lifecycle.policies import Files, Policy
from lifecycle.policy_changes import PolicyName
from workers.runtime import Runtime

router = APIRouter(prefix="/policies", tags=["policies"])


class PolicyOrder(Order):
    name: str
    warehouse: str | None = None
    namespace: str | None = None
    match: str | None = None
    retain: str | None = None
    files: Files | None = None


@router.get("")
def list_policies(runtime: Running) -> list[PolicyView]:
    policies = runtime.ledger.all(select(Policy).order_by(col(Policy.namespace), col(Policy.name)))
    return [PolicyView.of(policy) for policy in policies]


@router.post("")
def set_policy(runtime: Running, actor: Actor, order: PolicyOrder) -> PolicyView:
    """Create a policy, or change the given fields of the one with this name, warehouse and namespace."""
    named = _named(order.name, order.warehouse, order.namespace)
    retain = None if order.retain is None else parse_duration(order.retain)
    if order.warehouse is not None:
        # With a misspelt warehouse the policy would apply to nothing, and tables would expire too soon.
        warehouses.prefixes(runtime.ledger, runtime.upstream, order.warehouse)
    return _change(
        runtime,
        lambda ledger: policy_changes.set_policy(
            ledger, named, actor, match=order.match, retain=retain, files=order.files
        ),
        dry_run=order.dry_run,
    )


@router.delete("")
def remove_policy(
    runtime: Running,
    actor: Actor,
    name: str,
    warehouse: str | None = None,
    namespace: str | None = None,
    dry_run: bool = False,
) -> PolicyView:
    named = _named(name, warehouse, namespace)
    return _change(
        runtime, lambda ledger: policy_changes.remove_policy(ledger, named, actor), dry_run=dry_run
    )


def _named(name: str, warehouse: str | None, namespace: str | None) -> PolicyName:
    return PolicyName(name, warehouse, () if namespace is None else parse_dotted(namespace))


def _change(
    runtime: Runtime, decide: Callable[[Reader], tuple[Policy, ChangeSet]], *, dry_run: bool
) -> PolicyView:
    policy, _ = decide(runtime.ledger)
    if not dry_run:
        runtime.ledger.transact(lambda moment: decide(moment)[1])
    return PolicyView.of(policy)
