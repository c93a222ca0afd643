"""Routes for API tokens and role bindings, and the one that tells callers who they are."""

from datetime import datetime
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from gateway.management.context import Calling, Order, Running
from gateway.management.keyed import Keyed
from lifecycle.access import bindings, tokens
from lifecycle.access.bindings import Binding
from lifecycle.access.roles import Right, Role
from lifecycle.access.tokens import Token, TokenState
from lifecycle.errors import BadInput, NotFound, Refused
from lifecycle.idempotency.writes import NO_KEY
from lifecycle.ledger.changes import ChangeSet
from lifecycle.ledger.reading import Reader
from lifecycle.ledger.store import utc_now
from lifecycle.names import check_storable, parse_dotted
from lifecycle.service.targets import require_warehouse
from lifecycle.text.durations import parse_duration

router = APIRouter(tags=["access"])


class GrantView(BaseModel):
    role: Role
    warehouse: str | None
    namespace: list[str]


class CallerView(BaseModel):
    name: str
    grants: list[GrantView]


class BindingView(GrantView):
    subject: str | None
    group: str | None


class BindingOrder(Order):
    role: Role
    subject: str | None = None
    group: str | None = None
    warehouse: str | None = None
    namespace: str | None = None

    def binding(self) -> Binding:
        namespace = () if self.namespace is None else parse_dotted(self.namespace)
        return Binding.of(
            self.role, subject=self.subject, group=self.group, warehouse=self.warehouse, namespace=namespace
        )


class TokenView(BaseModel):
    id: str
    name: str
    # As the audit log names its holder.
    actor: str
    state: TokenState
    roles: list[Role]
    warehouse: str | None
    namespaces: list[list[str]]
    created_at: datetime
    created_by: str
    expires_at: datetime | None
    revoked_at: datetime | None
    revoked_by: str | None

    @classmethod
    def of(cls, stored: Token, **more: Any) -> Self:
        return cls(actor=stored.caller.name, state=stored.state(utc_now()), **stored.as_values(), **more)


class NewTokenView(TokenView):
    token: str | None = Field(description="The secret, which is never shown again. Null in a dry run.")


class TokenOrder(Order):
    name: str
    roles: list[Role] = Field(min_length=1)
    warehouse: str | None = Field(default=None, min_length=1)
    namespaces: list[str] = Field(default=[], max_length=100)
    expires: str | None = None


class RevocationOrder(Order):
    ref: str = Field(description="A token's name, or at least the first 12 digits of its id.")


@router.get("/whoami")
def whoami(caller: Calling) -> CallerView:
    grants = [GrantView(role=grant.role, **vars(grant.scope)) for grant in caller.grants]
    return CallerView(name=caller.name, grants=grants)


@router.get("/tokens")
def list_tokens(runtime: Running, caller: Calling) -> list[TokenView]:
    """Expired and revoked ones too, newest first."""
    return [TokenView.of(token) for token in tokens.visible_tokens(runtime.ledger, caller)]


@router.post("/tokens")
def create_token(
    runtime: Running, caller: Calling, order: TokenOrder, response: Response, once: Keyed = NO_KEY
) -> NewTokenView:
    if once.earlier:
        raise Refused(
            f"The token {order.name} was created, but its secret was in an answer that got lost, and is not "
            f"stored. End it, and then create another: icebin token revoke {once.earlier.facts['made']}",
            code="secret-lost",
        )
    lifetime = None if order.expires is None else parse_duration(order.expires)
    if lifetime is not None and not lifetime:
        raise BadInput("That token would expire at once. For one that never expires, leave --expires out.")
    check_storable(order.warehouse or "")
    now = utc_now()
    token, secret = tokens.new_token(
        order.name,
        order.roles,
        order.warehouse,
        map(parse_dotted, order.namespaces),
        created_by=caller.name,
        now=now,
        expires_at=None if lifetime is None else now + lifetime,
    )
    tokens.issue(runtime.ledger, token, caller)
    require_warehouse(runtime, caller, Right.ADMINISTER, token.scopes[0])
    if not order.dry_run:
        once.transact(runtime.ledger, lambda moment: tokens.issue(moment, token, caller), made=token.id)
    response.headers["cache-control"] = "no-store"
    return NewTokenView.of(token, token=None if order.dry_run else secret)


@router.post("/tokens/revoke")
def revoke_token(
    runtime: Running, caller: Calling, order: RevocationOrder, once: Keyed = NO_KEY
) -> TokenView:
    """The token is named in the body, so that a secret given by mistake is in no log of URLs."""
    # By now the name may be a new token's.
    ref = once.earlier.facts["ended"] if once.earlier else order.ref
    token, _ = tokens.revoke(runtime.ledger, ref, caller, utc_now())
    if not order.dry_run:
        once.transact(
            runtime.ledger,
            lambda moment: tokens.revoke(moment, token.id, caller, moment.now)[1],
            ended=token.id,
        )
        token = runtime.ledger.current(token)
    return TokenView.of(token)


@router.get("/bindings")
def list_bindings(runtime: Running, caller: Calling) -> list[BindingView]:
    caller.scopes(Right.ADMINISTER)
    every = bindings.all_bindings(runtime.ledger)
    return [BindingView(**each.as_values()) for each in every if caller.may(Right.ADMINISTER, each.scope)]


@router.post("/bindings")
def bind(runtime: Running, caller: Calling, order: BindingOrder, once: Keyed = NO_KEY) -> BindingView:
    binding = order.binding()
    caller.require(Right.ADMINISTER, binding.scope)
    require_warehouse(runtime, caller, Right.ADMINISTER, binding.scope)
    if not order.dry_run:
        once.transact(runtime.ledger, lambda moment: bindings.bind(moment, binding, caller.name))
    return BindingView(**binding.as_values())


@router.delete("/bindings")
def unbind(
    runtime: Running, caller: Calling, order: Annotated[BindingOrder, Query()], once: Keyed = NO_KEY
) -> BindingView:
    binding = order.binding()
    caller.require(Right.ADMINISTER, binding.scope)

    def decide(ledger: Reader) -> ChangeSet:
        # Were a misspelt one "already done", someone would keep a role that is believed gone.
        if not (change := bindings.unbind(ledger, binding, caller.name)):
            holder = f"group {binding.group}" if binding.group else f"subject {binding.subject}"
            raise NotFound(
                f"The {holder} has no binding as {binding.role} for {binding.scope}. See: icebin role list"
            )
        return change

    if order.dry_run:
        decide(runtime.ledger)
    else:
        once.transact(runtime.ledger, decide)
    return BindingView(**binding.as_values())
