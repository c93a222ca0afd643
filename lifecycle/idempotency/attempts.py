"""Stores idempotency keys. Each records what a request came to, so that a repeat has no second effect."""

import hmac
import math
import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Self

from sqlalchemy import Index
from sqlmodel import col, select

from lifecycle.errors import BadInput, IcebinError, Unavailable
from lifecycle.ledger.changes import NOTHING, ChangeSet, Row, create, delete, new_id, update
from lifecycle.ledger.columns import json_column, key_column
from lifecycle.ledger.store import Ledger
from lifecycle.ledger.transaction import Reader, utc_now

# A key is kept this much longer than clients are told, for clocks that differ and requests under way.
GRACE = timedelta(minutes=5)
# Other writers wait for the ledger's lock while a batch is deleted.
_BATCH, _BATCHES_A_PASS = 200, 100
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Key(Row, table=True):
    """A stored idempotency key, with the request that it belongs to and that request's outcome.

    If it has no `status`, an attempt is under way, or its outcome was never learnt, or its deletion has it.
    """

    __tablename__ = "idempotency_key"
    __table_args__ = (Index("idempotency_key_by_expiry", "expires_at"),)

    id: str = key_column()
    # Keyed hashes: of the Authorization header, of a verified subject, and of method, target and body.
    credential: str
    subject: str | None = None
    request: str
    expires_at: datetime
    # The latest attempt, and until when others leave the work to it.
    attempt: str
    begun_at: datetime
    busy_until: datetime | None = None
    status: int | None = None
    # What it takes to answer again. Never anything that could hold a credential.
    facts: dict[str, Any] = json_column(default_factory=dict)

    def is_busy(self, now: datetime) -> bool:
        """Tell whether an attempt may still be working on the request."""
        return self.busy_until is not None and now < self.busy_until


class KeyReused(IcebinError):
    """The key belongs to another request or another caller."""

    code = "key-reused"

    def __init__(self) -> None:
        super().__init__(
            "This Idempotency-Key belongs to another request or another caller, so this request was not "
            "carried out. Send each new request with a new key."
        )


class InFlight(Unavailable):
    """An earlier attempt is still under way, so the client is to try again later."""

    code = "in-flight"

    def __init__(self, first: Key, now: datetime, until: datetime | None = None) -> None:
        super().__init__("An earlier request with this Idempotency-Key is still under way. Send it again.")
        # Java tries five more times. Pauses that grow let it outlast the attempt of a killed gateway.
        pause = 2 * (now - first.begun_at)
        self.retry_after = max(1, math.ceil(min(pause, until - now if until else pause).total_seconds()))


class InDoubt(IcebinError):
    """An earlier attempt may have taken effect, and neither "done" nor "failed" would be sure to be true."""

    code = "in-doubt"
    unsettled = True


class ReplayedRefusal(IcebinError):
    """The refusal that an earlier attempt got."""

    def __init__(self, first: Key) -> None:
        said = "The first request with this Idempotency-Key was refused, and that answer stands."
        super().__init__(first.facts.get("message") or said, code=first.facts["type"])
        self.status = first.status or 400


@dataclass(frozen=True)
class Refusal:
    """An error answer, as it is stored under a key."""

    status: int
    type: str
    # Only Icebin's own words: an upstream's can quote the request's properties.
    message: str | None = None

    @property
    def is_final(self) -> bool:
        """Whether a repeat must get it too. The other statuses ask the client to try again."""
        return 400 <= self.status < 500 and self.status not in (401, 407, 408, 419, 425, 429)


def parse_key(header: str) -> str:
    """Return the header's UUID as it is stored, or raise if it is none."""
    if not _UUID.fullmatch(text := header.strip().strip('"').lower()):
        raise BadInput("The Idempotency-Key must be a UUID of 36 characters, of any version.", code="bad-key")
    return text.replace("-", "")


@dataclass(frozen=True)
class Attempt:
    """One request that carries a key."""

    key: str
    credential: str
    subject: str | None
    request: str
    lifetime: timedelta
    # Facts that hold for the key whatever comes of it.
    given: dict[str, Any] = field(default_factory=dict)
    id: str = field(default_factory=new_id)

    @classmethod
    def of(
        cls,
        key: str,
        salt: str,
        lifetime: timedelta,
        *,
        credential: str,
        subject: str | None,
        request: tuple[bytes, ...],
    ) -> Self:
        """Build an attempt that knows its caller and its request only by keyed hashes."""

        def hashed(*parts: bytes) -> str:
            digest = hmac.new(f"{salt}:{key}".encode(), digestmod="sha256")
            for part in parts:
                digest.update(b"%d:" % len(part))
                digest.update(part)
            return digest.hexdigest()[:32]

        verified = hashed(subject.encode()) if subject else None
        return cls(key, hashed(credential.encode()), verified, hashed(*request), lifetime)

    def find(self, ledger: Reader) -> Key | None:
        """Return the stored key, if any. Raise if it belongs to another request or another caller.

        The credential or the subject must match: an expired token names no subject, and a renewed one is
        another token.
        """
        if (found := ledger.get(Key, self.key)) is None:
            return None
        same_caller = found.credential == self.credential or (self.subject and found.subject == self.subject)
        if not same_caller or found.request != self.request:
            raise KeyReused
        return found

    def owns(self, found: Key | None) -> bool:
        """Tell whether this attempt was the last to write the key."""
        return found is not None and found.attempt == self.id

    def begin(self, found: Key | None, now: datetime, patience: timedelta | None, **facts: Any) -> ChangeSet:
        """Return the change that takes the key, and keeps other attempts away for `patience`."""
        return self._write(found, now, facts, begun_at=now, busy_until=patience and now + patience)

    def finish(self, found: Key | None, now: datetime, status: int, /, **facts: Any) -> ChangeSet:
        """Return the change that records the request's outcome."""
        return self._write(found, now, facts, status=status, busy_until=None)

    def refuse(self, found: Key | None, now: datetime, refusal: Refusal) -> ChangeSet:
        """Return the change that records a refusal as the outcome."""
        return self.finish(found, now, refusal.status, type=refusal.type, message=refusal.message)

    def let_go(self, found: Key | None, *, forget: bool) -> ChangeSet:
        """Return the change that ends this attempt with no outcome.

        `forget` deletes the key, which is right only if no attempt can have taken effect.
        """
        if found is None or not self.owns(found):
            return NOTHING
        return delete(found) if forget else update(found, busy_until=None)

    def _write(self, found: Key | None, now: datetime, facts: dict[str, Any], **values: Any) -> ChangeSet:
        if found:
            return update(found, attempt=self.id, facts=found.facts | facts, **values)
        bound = {"credential": self.credential, "subject": self.subject, "request": self.request}
        values = {"begun_at": now, "expires_at": now + self.lifetime + GRACE} | bound | values
        return create(Key(id=self.key, attempt=self.id, facts=self.given | facts, **values))


def key_has_changed(found: Key | None, seen: Key | None) -> bool:
    """Tell whether the key has been written since it was seen."""
    return found is not None and (seen is None or found.version != seen.version)


def expire_keys(ledger: Ledger) -> int:
    """Delete expired keys in batches, and return how many. Past a limit, the rest wait for the next pass."""

    def expired(reader: Reader, now: datetime, limit: int) -> list[Key]:
        return reader.all(select(Key).where(Key.expires_at < now).order_by(col(Key.expires_at)).limit(limit))

    count = 0
    for _ in range(_BATCHES_A_PASS):
        batch = expired(ledger, utc_now(), _BATCH)
        if batch:
            ledger.transact(lambda tx: delete(*expired(tx, tx.now, _BATCH)))
        count += len(batch)
        if len(batch) < _BATCH:
            break
    return count
