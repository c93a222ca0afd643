"""Requests that carry an Idempotency-Key, and what a killed gateway leaves of one."""

import threading
import uuid
from datetime import timedelta

from sqlalchemy import event
from sqlmodel import select

from lifecycle.deletion import Deletion
from lifecycle.idempotency.attempts import Key
from lifecycle.ledger.changes import combine, update
from lifecycle.ledger.store import LedgerDown
from lifecycle.ledger.transaction import utc_now
from tests.support.stack import TOKEN


def keyed(client, method, path, body=None, *, token=None, key=None):
    """A request that can be sent again and again. Each sending may name another token or client."""
    key = key or str(uuid.uuid4())

    def send(token=token, client=client):
        bearer = {"authorization": f"Bearer {token}"} if token else {}
        return client.request(method, path, body, {"idempotency-key": key} | bearer)

    send.key = key
    return send


def order(client, method, path, body=None, *, token=TOKEN, key=None):
    return keyed(client, method, f"/icebin/v1{path}", body, token=token, key=key)


def deletions(stack):
    return stack.ledger.all(select(Deletion).order_by(Deletion.deleted_at))


def stored_keys(stack):
    return stack.ledger.all(select(Key))


def let_time_pass(stack):
    """Every lease runs out, and every intent becomes overdue."""
    long_ago = utc_now() - timedelta(minutes=2)
    stack.ledger.write(combine(update(key, busy_until=long_ago) for key in stored_keys(stack)))
    with stack.ledger.engine.begin() as connection:
        connection.execute(Deletion.__table__.update().values(state_since=long_ago))


class Outage:
    """In a `with`, the ledger takes only so many more writes."""

    def __init__(self, stack, after=0):
        self._engine, self._left = stack.ledger.engine, after

    def __enter__(self):
        event.listen(self._engine, "before_cursor_execute", self._execute)
        event.listen(self._engine, "commit", self._commit)

    def __exit__(self, *_):
        event.remove(self._engine, "before_cursor_execute", self._execute)
        event.remove(self._engine, "commit", self._commit)

    def _execute(self, *_):
        if self._left == 0:
            raise LedgerDown("The ledger is not available: injected.")

    def _commit(self, _):
        # The gateway's reports to the reference index come at any time.
        if threading.current_thread().name != "changes":
            self._left -= 1
