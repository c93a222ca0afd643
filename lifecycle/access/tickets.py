"""Tickets: what a browser holds in place of a token, as a session's cookie or as a sign-in link.

A ticket is the token, encrypted. The ledger has its key and nothing else, so neither half is of use alone,
every gateway can read it, and deleting the key ends it everywhere.
"""

import base64
import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlmodel import Field, select

from lifecycle.ledger.changes import NOTHING, ChangeSet, Row, create, delete
from lifecycle.ledger.columns import key_column
from lifecycle.ledger.store import Ledger
from lifecycle.ledger.transaction import Reader, Transaction, utc_now

_ID_BYTES = 16
# Each key encrypts one message only.
_NONCE = bytes(12)
# Each new ticket clears away up to this many that have expired.
_MOST_CLEARED = 100


class Purpose(Enum):
    """What a ticket is for. The value is how long it lasts. One kind cannot be passed off as the other."""

    LINK = timedelta(minutes=15)
    SESSION = timedelta(hours=12)


class TicketKey(Row, table=True):
    """The ledger's half of a ticket: the key that decrypts it."""

    __tablename__ = "ticket"

    id: str = key_column()
    cipher_key: str
    expires_at: datetime = Field(index=True)


@dataclass(frozen=True)
class Ticket:
    """A ticket's text, with the token in it and its key."""

    text: str = field(repr=False)
    token: str = field(repr=False)
    key: TicketKey = field(repr=False)


def issue(ledger: Ledger, token: str, purpose: Purpose) -> Ticket:
    """Store a new key, and return the ticket that holds the token encrypted with it."""
    ticket_id, cipher_key = secrets.token_bytes(_ID_BYTES), secrets.token_bytes(32)
    stored = TicketKey(id=ticket_id.hex(), cipher_key=cipher_key.hex(), expires_at=utc_now() + purpose.value)

    def decide(transaction: Transaction) -> ChangeSet:
        expired = select(TicketKey).where(TicketKey.expires_at <= transaction.now).limit(_MOST_CLEARED)
        return create(stored) + delete(*transaction.all(expired))

    ledger.transact(decide)
    encrypted = AESGCM(cipher_key).encrypt(_NONCE, token.encode(), purpose.name.encode())
    return Ticket(base64.urlsafe_b64encode(ticket_id + encrypted).decode().rstrip("="), token, stored)


def read(ledger: Reader, text: str, purpose: Purpose) -> Ticket | None:
    """Decrypt a ticket. Return None if it has ended, has expired or never was one.

    Whether its token still works is not checked.
    """
    try:
        content = base64.urlsafe_b64decode(text + "==")
    except ValueError:
        return None
    stored = ledger.get(TicketKey, content[:_ID_BYTES].hex()) if content else None
    if stored is None or stored.expires_at <= utc_now():
        return None
    cipher = AESGCM(bytes.fromhex(stored.cipher_key))
    try:
        token = cipher.decrypt(_NONCE, content[_ID_BYTES:], purpose.name.encode())
    except InvalidTag:
        return None
    return Ticket(text, token.decode(), stored)


def end(ledger: Ledger, ticket: Ticket) -> bool:
    """End a ticket. Return True for exactly one of those who try, on whichever gateways."""

    def decide(transaction: Transaction) -> ChangeSet:
        return delete(stored) if (stored := transaction.get(TicketKey, ticket.key.id)) else NOTHING

    return bool(ledger.transact(decide))
