"""Who made a catalog request, for the record. The upstream, not this, decides what they may do."""

import base64
import hmac
import re

import orjson

from gateway.catalog.request import Request
from lifecycle.idempotency.attempts import Attempt
from lifecycle.runtime import Runtime

ANONYMOUS = "anonymous"
_NAMING_CLAIMS = ("preferred_username", "email", "sub", "client_id")
# Nobody must pass for one of these in the audit log.
_OWN_ACTORS = re.compile(r"(admin|icebin)$|token:|oidc:")


def caller_of(authorization: str | None, salt: str) -> str:
    """A JWT's own, unverified word for its holder, or else a fingerprint. Never the credential itself."""
    # The latter is what PyIceberg sends when it has no token.
    if not authorization or authorization == "Bearer None":
        return ANONYMOUS
    fingerprint = hmac.new(salt.encode(), authorization.encode(), "sha256").hexdigest()
    return _named_in(authorization.rpartition(" ")[2]) or f"token:{fingerprint[:12]}"


def attempt_of(runtime: Runtime, request: Request, key: str) -> Attempt:
    return Attempt.of(
        key,
        runtime.ledger.salt,
        runtime.settings.gateway.key_lifetime,
        credential=request.header(b"authorization") or "",
        subject=request.subject,
        request=(request.method.encode(), request.scope["raw_path"], request.query.encode(), request.body),
    )


def _named_in(token: str) -> str | None:
    try:
        _, payload, _ = token.split(".")
        claims = orjson.loads(base64.urlsafe_b64decode(payload + "=="))
        name = next(claims[claim] for claim in _NAMING_CLAIMS if claims.get(claim))
    except (ValueError, AttributeError, StopIteration):
        return None
    if not isinstance(name, str) or not name.isprintable():
        return None
    return f"unverified:{name[:200]}" if _OWN_ACTORS.match(name) else name[:200]
