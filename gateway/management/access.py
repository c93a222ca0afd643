"""Routes for API tokens, role bindings and sign-in links, and the one that tells callers who they are."""

from datetime import datetime
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from gateway.management.context import CallerDep, Order, RuntimeDep
from gateway.management.idempotency import IdempotencyDep
from lifecycle.access import tokens
from lifecycle.access.bindings import Binding
from lifecycle.access.roles import Role
from lifecycle.access.tickets import Purpose, Ticket
from lifecycle.access.tokens import Token, TokenState
from lifecycle.idempotency.writes import NO_KEY
from lifecycle.ledger.transaction import utc_now
from lifecycle.names import parse_dotted
from lifecycle.service import access
from lifecycle.service.access import issue_sign_in_link

router = APIRouter(tags=["access"])
SIGN_IN = "/icebin/sign-in"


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


class LinkView(BaseModel):
    path: str | None = Field(description="To be put after the gateway's address. Null in a dry run.")
    expires_at: datetime

    @classmethod
    def of(cls, ticket: Ticket) -> Self:
        return cls(path=f"{SIGN_IN}?link={ticket.text}", expires_at=ticket.key.expires_at)


@router.get("/whoami")
def whoami(caller: CallerDep) -> CallerView:
    """Return the caller's name, as the audit log has it, and their roles."""
    grants = [GrantView(role=grant.role, **vars(grant.scope)) for grant in caller.grants]
    return CallerView(name=caller.name, grants=grants)


@router.get("/tokens")
def list_tokens(runtime: RuntimeDep, caller: CallerDep) -> list[TokenView]:
    """List the tokens in the caller's scope, newest first, including expired and revoked ones."""
    return [TokenView.of(token) for token in tokens.visible_tokens(runtime.ledger, caller)]


@router.post("/tokens")
def create_token(
    runtime: RuntimeDep,
    caller: CallerDep,
    order: TokenOrder,
    response: Response,
    once: IdempotencyDep = NO_KEY,
) -> NewTokenView:
    """Create an API token. Its secret is in this answer and is never shown again."""
    token, secret = access.create_token(
        runtime,
        caller,
        order.name,
        order.roles,
        warehouse=order.warehouse,
        namespaces=order.namespaces,
        expires=order.expires,
        dry_run=order.dry_run,
        idempotency=once,
    )
    response.headers["cache-control"] = "no-store"
    return NewTokenView.of(token, token=secret)


@router.post("/tokens/revoke")
def revoke_token(
    runtime: RuntimeDep, caller: CallerDep, order: RevocationOrder, once: IdempotencyDep = NO_KEY
) -> TokenView:
    """Revoke a token.

    It is named in the body, so that a secret given by mistake is in no log of URLs.
    """
    token = access.revoke_token(runtime, caller, order.ref, dry_run=order.dry_run, idempotency=once)
    return TokenView.of(token)


@router.get("/bindings")
def list_bindings(runtime: RuntimeDep, caller: CallerDep) -> list[BindingView]:
    """List the roles that OIDC subjects and groups have in the caller's scope."""
    return [BindingView(**each.as_values()) for each in access.visible_bindings(runtime.ledger, caller)]


@router.post("/bindings")
def bind(
    runtime: RuntimeDep, caller: CallerDep, order: BindingOrder, once: IdempotencyDep = NO_KEY
) -> BindingView:
    """Give a role to an OIDC subject or group."""
    binding = order.binding()
    access.bind_role(runtime, caller, binding, dry_run=order.dry_run, idempotency=once)
    return BindingView(**binding.as_values())


@router.delete("/bindings")
def unbind(
    runtime: RuntimeDep,
    caller: CallerDep,
    order: Annotated[BindingOrder, Query()],
    once: IdempotencyDep = NO_KEY,
) -> BindingView:
    """Take a role from an OIDC subject or group. Answers 404 if there is no such binding."""
    binding = order.binding()
    access.unbind_role(runtime, caller, binding, dry_run=order.dry_run, idempotency=once)
    return BindingView(**binding.as_values())


@router.post("/sign-in-links")
def create_link(
    runtime: RuntimeDep, request: Request, response: Response, order: Order | None = None
) -> LinkView:
    """Create a link that signs a browser in to the console with the caller's own token. It works once."""
    response.headers["cache-control"] = "no-store"
    if order and order.dry_run:
        return LinkView(path=None, expires_at=utc_now() + Purpose.LINK.value)
    token = request.headers["authorization"].partition(" ")[2].strip()
    return LinkView.of(issue_sign_in_link(runtime.ledger, token))
