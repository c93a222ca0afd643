"""Creates and revokes API tokens, binds and unbinds roles, and issues sign-in links."""

from collections.abc import Iterable
from contextlib import suppress

from lifecycle.access import bindings, tickets, tokens
from lifecycle.access.bindings import Binding
from lifecycle.access.roles import Caller, Forbidden, Right, Role
from lifecycle.access.tokens import Token
from lifecycle.errors import BadInput, NotFound, Refused
from lifecycle.idempotency.writes import NO_KEY, Idempotency
from lifecycle.ledger.changes import ChangeSet
from lifecycle.ledger.store import Ledger, LedgerDown
from lifecycle.ledger.transaction import Reader, utc_now
from lifecycle.names import check_storable, parse_dotted
from lifecycle.runtime import Runtime
from lifecycle.service.targets import require_warehouse
from lifecycle.text.durations import parse_duration


def create_token(
    runtime: Runtime,
    caller: Caller,
    name: str,
    roles: Iterable[Role],
    *,
    warehouse: str | None = None,
    namespaces: Iterable[str] = (),
    expires: str | None = None,
    dry_run: bool = False,
    idempotency: Idempotency = NO_KEY,
) -> tuple[Token, str | None]:
    """Create a token, and return it with its secret. A dry run stores nothing and has no secret.

    The namespaces are dotted names, and `expires` is a duration. A repeat is refused, since the secret is not
    stored.
    """
    if earlier := idempotency.earlier:
        raise Refused(
            f"The token {name} was created, but its secret was in an answer that got lost, and is not "
            f"stored. End it, and then create another: icebin token revoke {earlier.facts['made']}",
            code="secret-lost",
        )
    lifetime = None if expires is None else parse_duration(expires)
    if lifetime is not None and not lifetime:
        raise BadInput("That token would expire at once. For one that never expires, leave --expires out.")
    check_storable(warehouse or "")
    now = utc_now()
    token, secret = tokens.new_token(
        name,
        roles,
        warehouse,
        map(parse_dotted, namespaces),
        created_by=caller.name,
        now=now,
        expires_at=None if lifetime is None else now + lifetime,
    )
    tokens.issue(runtime.ledger, token, caller)
    require_warehouse(runtime, caller, Right.ADMINISTER, token.scopes[0])
    if dry_run:
        return token, None
    idempotency.transact(runtime.ledger, lambda tx: tokens.issue(tx, token, caller), made=token.id)
    return token, secret


def revoke_token(
    runtime: Runtime, caller: Caller, ref: str, *, dry_run: bool = False, idempotency: Idempotency = NO_KEY
) -> Token:
    """Revoke the token that has this name, or whose id starts so, and return it as revoked."""
    if idempotency.earlier:
        ref = idempotency.earlier.facts["ended"]  # By now the name may be a new token's.
    token, _ = tokens.revoke(runtime.ledger, ref, caller, utc_now())
    if dry_run:
        return token
    idempotency.transact(
        runtime.ledger, lambda tx: tokens.revoke(tx, token.id, caller, tx.now)[1], ended=token.id
    )
    return runtime.ledger.current(token)


def visible_bindings(ledger: Reader, caller: Caller) -> list[Binding]:
    """Return the bindings that lie where the caller is an admin. Raise if that is nowhere."""
    caller.scopes(Right.ADMINISTER)
    return [each for each in bindings.all_bindings(ledger) if caller.may(Right.ADMINISTER, each.scope)]


def bind_role(
    runtime: Runtime,
    caller: Caller,
    binding: Binding,
    *,
    dry_run: bool = False,
    idempotency: Idempotency = NO_KEY,
) -> None:
    """Store the binding, unless it exists already."""
    caller.require(Right.ADMINISTER, binding.scope)
    require_warehouse(runtime, caller, Right.ADMINISTER, binding.scope)
    if not dry_run:
        idempotency.transact(runtime.ledger, lambda tx: bindings.bind(tx, binding, caller.name))


def unbind_role(
    runtime: Runtime,
    caller: Caller,
    binding: Binding,
    *,
    dry_run: bool = False,
    idempotency: Idempotency = NO_KEY,
) -> None:
    """Remove the binding, or raise if there is none.

    Were a misspelt one "already done", someone would keep a role that is believed gone.
    """
    caller.require(Right.ADMINISTER, binding.scope)

    def decide(ledger: Reader) -> ChangeSet:
        if not (change := bindings.unbind(ledger, binding, caller.name)):
            holder = f"group {binding.group}" if binding.group else f"subject {binding.subject}"
            raise NotFound(
                f"The {holder} has no binding as {binding.role} for {binding.scope}. See: icebin role list"
            )
        return change

    if dry_run:
        decide(runtime.ledger)
    else:
        idempotency.transact(runtime.ledger, decide)


def issue_sign_in_link(ledger: Ledger, token: str) -> tickets.Ticket:
    """Issue the ticket of a link that signs a browser in with this token, once."""
    return tickets.issue(ledger, token, tickets.Purpose.LINK)


def record_forbidden(runtime: Runtime, error: Forbidden, actor: str, **asked: str) -> None:
    """Note in the audit log a request that lacked a role. The refusal stands even if the ledger is down."""
    with suppress(LedgerDown):
        runtime.ledger.write(error.record(actor, **asked))
