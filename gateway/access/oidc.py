"""Verifies the JWTs of the configured OpenID Connect issuer."""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import jwt

from gateway.access.jwks import ALGORITHMS, fetch_keys
from gateway.access.keyring import Keyring
from lifecycle.access.bindings import MAX_HOLDER_LENGTH
from lifecycle.access.roles import Unauthorized
from lifecycle.errors import BadInput
from lifecycle.names import check_storable, parse_dotted
from lifecycle.settings.oidc import OidcSettings

MAX_TOKEN_LENGTH = 32_768
# How far the issuer's clock may be ahead. Expiry gets no such grace.
_CLOCK_SKEW_SECONDS = 60


@dataclass(frozen=True)
class Identity:
    subject: str
    groups: frozenset[str]


class Verifier:
    def __init__(self, settings: OidcSettings) -> None:
        self._settings = settings
        self._keyring = Keyring(partial(fetch_keys, settings), settings.keep_keys.total_seconds())

    def verify(self, token: str) -> Identity:
        """Raises Unauthorized, in words that repeat nothing of the token, or IssuerDown."""
        if len(token) > MAX_TOKEN_LENGTH:
            raise _refusal(f"is longer than {MAX_TOKEN_LENGTH:,} characters")
        try:
            claims = self._verified_claims(token)
        except jwt.ExpiredSignatureError:
            raise _refusal("has expired") from None
        except jwt.ImmatureSignatureError:
            raise _refusal("is not valid yet") from None
        except jwt.InvalidAudienceError:
            raise _refusal("is for another audience than oidc.audience") from None
        except jwt.MissingRequiredClaimError as error:
            raise _refusal(f"lacks the claim {error.claim}") from None
        except (jwt.PyJWTError, RecursionError, TypeError, ValueError, OverflowError):
            raise _refusal("is neither a token of Icebin's nor a sound JWT") from None
        subject = claims["sub"]
        if not (isinstance(subject, str) and 0 < len(subject) <= MAX_HOLDER_LENGTH and subject.isprintable()):
            raise _refusal("has a subject that is empty, too long or not printable")
        return Identity(subject, groups_in(claims, self._settings.groups_claim))

    def _verified_claims(self, token: str) -> dict[str, Any]:
        # Looked at first, so that the tokens of other issuers never cause a fetch.
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
        if unverified["payload"].get("iss") != self._settings.issuer:
            raise _refusal("is from another issuer than oidc.issuer")
        if (algorithm := unverified["header"].get("alg")) not in ALGORITHMS:
            raise _refusal(f"is not signed with one of {', '.join(ALGORITHMS)}")
        for key in self._keyring.find(unverified["header"].get("kid")):
            if algorithm in key.algorithms:
                with suppress(jwt.InvalidSignatureError):
                    return self._decode(token, key.public, algorithm)
        raise _refusal("is not signed with a current key of the issuer")

    def _decode(self, token: str, key: Any, algorithm: str) -> dict[str, Any]:
        claims = jwt.decode(
            token,
            key,
            [algorithm],
            options={"require": ["exp", "iss", "aud", "sub"]},
            issuer=self._settings.issuer,
            audience=self._settings.audience,
            leeway=_CLOCK_SKEW_SECONDS,
        )
        if float(claims["exp"]) <= time.time():
            raise jwt.ExpiredSignatureError
        return claims


def groups_in(claims: dict[str, Any], claim: str) -> frozenset[str]:
    """`claim` is a claim's whole name, which may be a URL, or else a path like `realm_access.roles`."""
    value: Any = claims.get(claim)
    if value is None:
        with suppress(BadInput):
            path, value = parse_dotted(claim), claims
            for name in path:
                value = value.get(name) if isinstance(value, dict) else None
    return frozenset(filter(_could_be_bound, value if isinstance(value, list) else [value]))


def _could_be_bound(group: object) -> bool:
    with suppress(BadInput):
        if isinstance(group, str):
            check_storable(group)
            return True
    return False


def _refusal(why: str) -> Unauthorized:
    return Unauthorized(f"The token {why}.")
