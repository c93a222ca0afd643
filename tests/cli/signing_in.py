"""Points commands at an in-process Icebin, as one caller or another."""

import uuid

from lifecycle.access import tokens
from lifecycle.access.roles import ADMIN, Role
from lifecycle.ledger.transaction import utc_now
from lifecycle.names import parse_dotted
from tests.support.stack import TOKEN


def sign_in(monkeypatch, stack, role=None, *namespaces, warehouse=None):
    """Without a role, as the admin. Returns the token."""
    secret = TOKEN
    if role:
        token, secret = tokens.new_token(
            f"t-{uuid.uuid4().hex[:6]}",
            [Role(role)],
            warehouse,
            map(parse_dotted, namespaces),
            created_by="admin",
            now=utc_now(),
            expires_at=None,
        )
        stack.ledger.transact(lambda tx: tokens.issue(tx, token, ADMIN))
    monkeypatch.setenv("ICEBIN_URL", stack.url)
    monkeypatch.setenv("ICEBIN_TOKEN", secret)
    return secret
