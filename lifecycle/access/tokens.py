"""API tokens. The ledger has only the hash of each, and keeps a revoked one as history."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from itertools import takewhile
from typing import Any, ClassVar

from sqlmodel import col, select

from lifecycle.access.roles import Caller, Grant, Right, Role, Unauthorized
from lifecycle.errors import BadInput, NotFound, Refused
from lifecycle.ledger.changes import NOTHING, ChangeSet, Row, audit_note, create, new_id, update
from lifecycle.ledger.columns import json_column, key_column
from lifecycle.ledger.transaction import Reader
from lifecycle.names import Namespace
from lifecycle.scopes import Scope

# The id finds the row, so that no database ever compares anything made from the secret.
SECRET = re.compile(r"icebin_v1_(?P<id>[0-9a-f]{32})_[0-9a-f]{64}")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")
_ID = re.compile(r"[0-9a-f]{12,32}")


class TokenState(StrEnum):
    ACTIVE = "active"
    EXPIRED = "expired"
    REVOKED = "revoked"


class Token(Row, table=True):
    """An API token. It has each of its roles in each of its namespaces, or in all if it names none."""

    __tablename__ = "token"
    audited: ClassVar[bool] = True

    id: str = key_column()
    name: str
    hash: str
    roles: list[str] = json_column()
    warehouse: str | None
    namespaces: list[list[str]] = json_column()
    created_at: datetime
    created_by: str
    expires_at: datetime | None
    revoked_at: datetime | None = None
    revoked_by: str | None = None

    @property
    def scopes(self) -> list[Scope]:
        return [Scope(self.warehouse, tuple(namespace)) for namespace in self.namespaces or [[]]]

    @property
    def caller(self) -> Caller:
        """The token's holder. Names are reused, so the audit log has the start of the id as well."""
        grants = tuple(Grant(Role(role), scope) for scope in self.scopes for role in self.roles)
        return Caller(f"token:{self.name}:{self.id[:12]}", grants)

    def state(self, now: datetime) -> TokenState:
        if self.revoked_at is not None:
            return TokenState.REVOKED
        return TokenState.EXPIRED if self.expires_at and now >= self.expires_at else TokenState.ACTIVE


def new_token(
    name: str,
    roles: Iterable[Role],
    warehouse: str | None,
    namespaces: Iterable[Namespace],
    *,
    created_by: str,
    now: datetime,
    expires_at: datetime | None,
) -> tuple[Token, str]:
    """Build a token that is not stored yet, and return it with its secret."""
    if not _NAME.fullmatch(name):
        raise BadInput(
            "A token's name is up to 64 letters, digits and ._@-, and starts with a letter or digit."
        )
    if _ID.fullmatch(name.lower()):
        raise BadInput(f"The name {name} could be taken for a token's id. Choose another.")
    token_id = new_id()
    secret = f"icebin_v1_{token_id}_{secrets.token_hex(32)}"
    token = Token(
        id=token_id,
        name=name,
        hash=_hash_of(secret),
        roles=sorted({role.value for role in roles}),
        warehouse=warehouse,
        namespaces=[list(namespace) for namespace in sorted(set(namespaces))],
        created_at=now,
        created_by=created_by,
        expires_at=expires_at,
    )
    return token, secret


def issue(ledger: Reader, token: Token, caller: Caller) -> ChangeSet:
    """Return the changes that store a token. Raise if the caller may not, or if its name is taken.

    A name conflicts only with a token that the caller may see, or the refusal would tell of others.
    """
    for scope in token.scopes:
        caller.require(Right.ADMINISTER, scope)
    if any(
        other.state(token.created_at) is TokenState.ACTIVE for other in _named(ledger, token.name, caller)
    ):
        raise Refused(
            f"There is already a token {token.name}. To end it: icebin token revoke {token.name}",
            code="name-taken",
        )
    return create(token) + audit_note("token.created", caller.name, **_described(token))


def revoke(ledger: Reader, ref: str, caller: Caller, now: datetime) -> tuple[Token, ChangeSet]:
    """Find a token by its name or id, and return it as revoked, with the changes that make it so."""
    token = _resolve(ledger, ref, caller, now)
    if token.revoked_at is not None:
        return token, NOTHING
    values = {"revoked_at": now, "revoked_by": caller.name}
    revoked = update(token, **values) + audit_note("token.revoked", caller.name, **_described(token))
    return token.changed(**values), revoked


def visible_tokens(ledger: Reader, caller: Caller, *conditions: Any) -> list[Token]:
    """Return the tokens that lie wholly where the caller is an admin, newest first."""
    caller.scopes(Right.ADMINISTER)
    tokens = ledger.all(select(Token).where(*conditions).order_by(col(Token.created_at).desc(), Token.id))
    return [token for token in tokens if all(caller.may(Right.ADMINISTER, scope) for scope in token.scopes)]


def caller_for_secret(ledger: Reader, secret: str, now: datetime) -> Caller:
    """Return the holder of a secret, or raise if its token is unknown, expired or revoked.

    It asks the ledger every time, so that a revocation reaches every gateway at once.
    """
    parts = SECRET.fullmatch(secret)
    token = parts and ledger.get(Token, parts["id"])
    if not token or not hmac.compare_digest(token.hash, _hash_of(secret)):
        raise Unauthorized("The token is wrong. An admin can make one: icebin token create")
    if (state := token.state(now)) is not TokenState.ACTIVE:
        raise Unauthorized(
            f"The token {token.name} is {state}. An admin can make another: icebin token create"
        )
    return token.caller


def _resolve(ledger: Reader, ref: str, caller: Caller, now: datetime) -> Token:
    caller.scopes(Right.ADMINISTER)
    if _ID.fullmatch(ref.lower()):
        found = visible_tokens(ledger, caller, col(Token.id).startswith(ref.lower()))
    else:
        named = _named(ledger, ref, caller) if _NAME.fullmatch(ref) else []
        found = [token for token in named if token.state(now) is TokenState.ACTIVE] or named[:1]
    if not found:
        # What was given is not repeated, since it may be a secret.
        raise NotFound("There is no token with that name or id. See: icebin token list --all")
    if len(found) > 1:
        ids = ", ".join(token.id for token in found)
        raise BadInput(f"{ref} means several tokens. Give one of their ids: {ids}.", code="ambiguous")
    return found[0]


def _named(ledger: Reader, name: str, caller: Caller) -> list[Token]:
    return visible_tokens(ledger, caller, col(Token.name) == name)


def _hash_of(secret: str) -> str:
    """Hash a secret. It is 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _shared_levels(namespaces: list[list[str]]) -> list[str]:
    shared = takewhile(lambda levels: len(set(levels)) == 1, zip(*namespaces, strict=False))
    return [levels[0] for levels in shared]


def _described(token: Token) -> dict[str, Any]:
    return {
        "token_id": token.id,
        "token_name": token.name,
        "roles": token.roles,
        "warehouse": token.warehouse,
        # The narrowest that holds them all, by which the entry is shown to some auditors and not to others.
        "namespace": _shared_levels(token.namespaces),
        "namespaces": token.namespaces,
        "expires_at": token.expires_at,
    }
