"""Routes that export and apply the setup: policies and role bindings."""

from contextlib import suppress
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel
from sqlmodel import select

from gateway.management.access import BindingView
from gateway.management.applying import Application
from gateway.management.context import Calling, Running
from gateway.management.keyed import Keyed
from gateway.management.policies import PolicyView
from gateway.management.setup_bodies import Applied, SetupOrder
from lifecycle.access.bindings import all_bindings
from lifecycle.access.roles import Caller, Forbidden, Right
from lifecycle.idempotency.writes import NO_KEY
from lifecycle.ledger.store import LedgerDown
from lifecycle.names import Namespace
from lifecycle.rules.policies import Policy

router = APIRouter(prefix="/setup", tags=["setup"])


class ScopeView(BaseModel):
    warehouse: str | None
    namespace: list[str]


class SetupView(BaseModel):
    # Null if it was not asked for.
    policies: list[PolicyView] | None = None
    bindings: list[BindingView] | None = None
    # For each of those two of which the caller may see only a part, where that part lies.
    scopes: dict[str, list[ScopeView]] = {}


@router.get("")
def export_setup(
    runtime: Running, caller: Calling, only: Literal["policies", "bindings"] | None = None
) -> SetupView:
    """What lies wholly in the caller's scope, in an order that is the same on every database."""
    view = SetupView()
    if only != "bindings":
        view.scopes |= _limits(caller, "policies", Right.VIEW)
        policies = sorted(runtime.ledger.all(select(Policy)), key=_order)
        view.policies = [PolicyView.of(each) for each in policies if caller.may(Right.VIEW, each.scope)]
    if only != "policies":
        try:
            view.scopes |= _limits(caller, "bindings", Right.ADMINISTER)
        except Forbidden as refusal:
            way = "To leave them out: icebin setup export --only policies"
            raise Forbidden(f"The bindings cannot be exported. {refusal} {way}") from None
        bindings = (each for each in all_bindings(runtime.ledger) if caller.may(Right.ADMINISTER, each.scope))
        view.bindings = [BindingView(**each.as_values()) for each in bindings]
    return view


@router.post("")
def apply_setup(runtime: Running, caller: Calling, order: SetupOrder, once: Keyed = NO_KEY) -> Applied:
    """Every item is tried. The answer is 200 even if some fail: see each one's `result`."""
    caller.scopes(Right.COMPLY)
    if once.earlier and once.earlier.status:
        return Applied(**once.earlier.facts["answer"])
    once.reserve()
    applied = Application(runtime, caller, order).run()
    with suppress(LedgerDown):  # The caller must hear what was done. A repeat then applies it again.
        once.finish(answer=applied.model_dump(mode="json"))
    return applied


def _limits(caller: Caller, section: str, right: Right) -> dict[str, list[ScopeView]]:
    scopes = sorted(set(caller.scopes(right)), key=lambda scope: (scope.warehouse or "", scope.namespace))
    return {} if caller.may(right) else {section: [ScopeView(**vars(scope)) for scope in scopes]}


def _order(policy: Policy) -> tuple[str, Namespace, str]:
    return policy.warehouse or "", policy.namespace, policy.name
