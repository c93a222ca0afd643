"""What an Idempotency-Key costs, in transactions and in time, on PostgreSQL over TCP."""

import statistics
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sqlalchemy import event

from bench.distance import at_a_distance
from bench.measuring import seconds
from bench.tables import NAMESPACE, Client, table_of
from tests.support.postgres import Postgres
from tests.support.stack import Stack

DELAYS_MS = (0, 3)
ROUNDS, DUPLICATES = 30, 8
_COMMIT = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"k": "v"}}]}
_REQUESTS = {"a drop": ("DELETE", None), "a commit": ("POST", _COMMIT)}


def run():
    with Postgres(durable=True) as postgres:
        for delay in DELAYS_MS:
            with at_a_distance(postgres.port, delay) as port, tempfile.TemporaryDirectory() as folder:
                url = postgres.make_database().replace(f":{postgres.port}/", f":{port}/")
                # In this process, so that its transactions can be counted.
                with Stack(Path(folder), database_url=url) as stack:
                    meter = _Meter(stack)
                    for name, request in _REQUESTS.items():
                        for what, figure in meter.compare(*request):
                            yield f"{name}, {delay} ms away, {what}", figure


class _Meter:
    def __init__(self, stack):
        self._stack, self._client = stack, Client(stack.upstream_url)
        self._begun, self._written, self._on_keys = [], [], []
        engine = stack.ledger.engine
        event.listen(engine, "begin", self._begun.append)
        event.listen(engine, "commit", self._written.append)
        event.listen(engine, "before_cursor_execute", self._note_statement)

    def compare(self, method, body):
        # In turns, so that all three meet the same conditions. The first round opens the connections.
        with ThreadPoolExecutor(DUPLICATES) as pool:
            rounds = [
                [self._measure(pool, method, body, copies) for copies in (0, 1, DUPLICATES)]
                for _ in range(ROUNDS + 1)
            ][1:]
        plain, keyed, crowded = (
            [statistics.median(column) for column in zip(*samples, strict=True)]
            for samples in zip(*rounds, strict=True)
        )
        yield "no key", _figure(*plain)
        yield "with a key", _figure(*keyed, peer=plain[0])
        yield f"{DUPLICATES} duplicates at once", _figure(*crowded, peer=plain[0])

    def _measure(self, pool, method, body, copies):
        """The time to the first success, and what all the copies together asked of the ledger."""
        name = self._client.register(table_of(1, 1, 1, self._stack.warehouse))
        path, together = f"/v1/namespaces/{NAMESPACE}/tables/{name}", threading.Barrier(copies or 1)
        headers = {"idempotency-key": str(uuid.uuid4())} if copies else {}

        def send(_):
            together.wait()
            began = time.perf_counter()
            status = self._stack.request(method, path, body, headers).status
            assert status in (200, 204, 503), status
            return time.perf_counter() - began if status != 503 else float("inf")

        counts = (self._begun, self._written, self._on_keys)
        for count in counts:
            count.clear()
        took = min(pool.map(send, range(copies or 1)))
        return took, *map(len, counts)

    def _note_statement(self, _connection, _cursor, statement, *_):
        if "idempotency_key" in statement:
            self._on_keys.append(statement)


def _figure(took, begun, written, on_keys, peer=None):
    counts = f"{begun:g} transactions, {written:g} written, {on_keys:g} statements on keys"
    return f"{seconds(took, peer, 'no key')}; {counts}"
