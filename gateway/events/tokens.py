"""Continuation tokens. They are encrypted, since a position tells how much happens out of sight."""

import base64
import hashlib
import os
import struct
from dataclasses import asdict, dataclass

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from lifecycle.access.roles import Caller, Right
from lifecycle.errors import BadInput
from lifecycle.events.selection import Filters
from lifecycle.names import Kind

_FORMAT = b"\x01"
_NONCE_BYTES = 12
# At a fixed width, or the token's length would give the position away.
_NUMBERS = struct.Struct(">QQ")


@dataclass(frozen=True)
class Place:
    position: int
    published_ms: int
    filters: Filters


def seal(key: str, caller: Caller, place: Place) -> str:
    filters = {name: value for name, value in asdict(place.filters).items() if value not in (None, ())}
    plain = _NUMBERS.pack(place.position, place.published_ms) + orjson.dumps([_marks(caller), filters])
    nonce = os.urandom(_NONCE_BYTES)
    return _text(_FORMAT + nonce + AESGCM(bytes.fromhex(key)).encrypt(nonce, plain, _FORMAT))


def unseal(key: str, caller: Caller, token: str) -> Place:
    try:
        raw = base64.urlsafe_b64decode(token + "==")
        version, nonce, sealed = raw[:1], raw[1 : 1 + _NONCE_BYTES], raw[1 + _NONCE_BYTES :]
        plain = AESGCM(bytes.fromhex(key)).decrypt(nonce, sealed, version)
    except (ValueError, InvalidTag):
        raise foreign() from None
    marks, filters = orjson.loads(plain[_NUMBERS.size :])
    # Base64 has several spellings of the same bytes.
    if _text(raw) != token or not set(marks) & set(_marks(caller)):
        raise foreign()
    filters |= {name: tuple(filters.get(name, ())) for name in ("types", "uuids")}
    filters["names"] = tuple(map(tuple, filters.get("names", ())))
    filters["kinds"] = tuple(map(Kind, filters.get("kinds", ())))
    position, published_ms = _NUMBERS.unpack_from(plain)
    return Place(position, published_ms, Filters(**filters))


def foreign() -> BadInput:
    return BadInput(
        "The continuation token is not one that this feed gave to this caller. Send it exactly as it came, "
        "or start again without one.",
        code="bad-token",
    )


def _marks(caller: Caller) -> list[str]:
    """Either will do, so that a consumer keeps its place when its credential or its roles change."""
    sight = sorted(repr((scope.warehouse, scope.namespace)) for scope in set(caller.scopes(Right.VIEW)))
    return [hashlib.sha256(orjson.dumps(mark)).hexdigest()[:16] for mark in (caller.name, sight)]


def _text(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")
