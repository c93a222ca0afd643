import uuid
from datetime import timedelta

from sqlmodel import select

from lifecycle.idempotency.attempts import GRACE, Attempt, InFlight, Key, expire_keys
from lifecycle.ledger.changes import combine
from lifecycle.ledger.transaction import utc_now

LIFETIME = timedelta(minutes=30)


def used_at(moment):
    attempt = Attempt.of(uuid.uuid4().hex, "salt", LIFETIME, credential="", subject=None, request=())
    return attempt.finish(None, moment, 204)


def test_keys_expire_in_batches_and_not_before_their_time(ledger):
    edge, margin = utc_now() - LIFETIME - GRACE, timedelta(minutes=1)
    [young] = ledger.write(used_at(edge + margin)).rows
    ledger.write(combine(used_at(edge - margin) for _ in range(450)))
    before = ledger.revision()
    assert (expire_keys(ledger), expire_keys(ledger)) == (450, 0)
    assert (ledger.all(select(Key.id)), ledger.revision() - before) == ([young.id], 3)


def test_javas_retries_outlast_the_attempt_of_a_killed_gateway():
    [key] = used_at(began := utc_now()).creates
    # Its first retry, a second after the kill, is the first to be told to wait. Four remain.
    now, until = began + timedelta(seconds=1), began + timedelta(seconds=32)
    for _ in range(4):
        now += timedelta(seconds=InFlight(key, now, until).retry_after)
    assert until <= now <= until + timedelta(seconds=1)
