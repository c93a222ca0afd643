"""What recording an event adds to a request, and how reading a page grows with the feed. On PostgreSQL."""

import statistics
import tempfile
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import orjson
from sqlalchemy import make_url, text

from bench.distance import at_a_distance
from bench.measuring import seconds, timed
from gateway.catalog import routes
from gateway.catalog.request import Request
from gateway.events import queries
from gateway.events.recorder import Recorder
from lifecycle.access.roles import ADMIN
from lifecycle.events import buffer
from lifecycle.events.event import now_us
from lifecycle.events.pages import Filters
from lifecycle.events.store import EVENTS, HEAD, EventStore, row_of
from lifecycle.ledger import schema
from lifecycle.runtime import Runtime
from lifecycle.settings.model import Settings
from tests.support.events import made_up
from tests.support.postgres import Postgres

DELAYS_MS = (0, 3)
SIZES = (10_000, 1_000_000)
_UUID = str(uuid.uuid4())
_ADDED = ("data-files", "records", "files-size")
_TOTAL = (*_ADDED, "delete-files", "position-deletes", "equality-deletes")
# An append, as Spark commits it.
_COMMIT = {
    "requirements": [
        {"type": "assert-table-uuid", "uuid": _UUID},
        {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": 1},
    ],
    "updates": [
        {
            "action": "add-snapshot",
            "snapshot": {
                "snapshot-id": 2,
                "parent-snapshot-id": 1,
                "sequence-number": 2,
                "timestamp-ms": 1,
                "manifest-list": f"s3://lake/warehouse/sales/orders/metadata/snap-2-1-{_UUID}.avro",
                "summary": {"operation": "append", "engine-name": "spark", "app-id": "local-1772356480000"}
                | {f"added-{name}": "100" for name in _ADDED}
                | {f"total-{name}": "1000" for name in _TOTAL},
            },
        },
        {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": 2},
    ],
}


def run():
    with Postgres(durable=True) as postgres:
        yield from recording(postgres)
    # Filling is quicker without fsync, and reading is the same.
    with Postgres() as postgres:
        yield from reading(postgres)


def recording(postgres):
    """The whole of what the gateway does for the feed on a request's path, with the flusher at work."""
    path = "namespaces/sales/tables/orders"
    scope = {
        "method": "POST",
        "query_string": b"",
        "headers": [(b"authorization", b"Bearer an-engines-token")],
    }
    request = Request(scope, path, routes.match("POST", path), orjson.dumps(_COMMIT))
    for delay_ms in DELAYS_MS:
        with _runtime(postgres.make_database(), delay_ms) as runtime:
            recorder = Recorder(runtime, _lost)
            for name, size in (("5 kB", 5_000), ("20 MB", 20_000_000)):
                answer = [orjson.dumps({"metadata": {"table-uuid": _UUID, "snapshots": "x" * size}})]
                times = []
                for _ in range(1000):
                    times.append(timed(recorder.record_answer, request, 200, answer))
                    time.sleep(0.001)
                median, slow = statistics.median(times), statistics.quantiles(times, n=100)[98]
                what = f"recording a commit, {name} answer, {delay_ms} ms to the store"
                yield what, f"{seconds(median)} (99th percentile {seconds(slow)})"
            recorder.close()
            runtime.feed.catch_up()
            assert (runtime.feed.store.head().position, buffer.size_of(runtime.feed.folder)) == (2000, 0)


def reading(postgres, sizes=SIZES):
    urls = [_filled(postgres.make_database(), size) for size in sizes]
    for delay_ms in DELAYS_MS:
        with _runtime(urls[0], delay_ms) as small, _runtime(urls[1], delay_ms) as large:
            asks = [_questions(small.feed, sizes[0]), _questions(large.feed, sizes[1])]
            for name in asks[0]:
                rounds = [[timed(each[name]) for each in asks] for _ in range(15)]
                few, many = map(statistics.median, zip(*rounds, strict=True))
                yield (
                    f"a page of {sizes[1]:,}, {name}, {delay_ms} ms away",
                    seconds(many, few, f"{sizes[0]:,}"),
                )


def _questions(feed, size):
    """Each has the same answer, whatever the size of the feed."""
    head = feed.store.head()

    def asking(filters, after=None, expected=100):
        token = after and queries.encrypt_cursor(
            head.token_key, ADMIN, queries.Cursor(after, head.published_ms, filters)
        )

        def ask():
            assert len(queries.query_feed(feed, ADMIN, filters, token, 100).events) == expected

        return ask

    return {
        "from its middle": asking(Filters(), size // 2),
        "since a time": asking(Filters(since_ms=head.published_ms - size // 2)),
        "of one table by name": asking(Filters(names=(("n", "t7"),)), expected=50),
        "of one table by UUID": asking(Filters(uuids=("u7",)), expected=50),
        "caught up": asking(Filters(), size, expected=0),
    }


def _filled(url, size):
    """An event each millisecond until now, of tables that have 50 each."""
    last_ms = now_us() // 1000
    sample = row_of(made_up("n.t"))
    varying = {
        "id": "n::text",
        "position": "n",
        "published_ms": f"{last_ms - size} + n",
        "at_us": f"({last_ms - size} + n) * 1000",
        "namespace": "'n' || chr(31)",
        "name": f"'n' || chr(31) || 't' || n % {size // 50} || chr(31)",
        "uuid": f"'u' || n % {size // 50}",
    }
    values = {name: f":{name}" for name in sample} | varying
    filling = (
        f"INSERT INTO event ({', '.join(values)}) SELECT {', '.join(values.values())} "
        f"FROM generate_series(1, {size}) n"
    )
    with closing(EventStore(url)) as store, store.transaction() as connection:
        for index in EVENTS.indexes:
            index.drop(connection)
        connection.execute(text(filling), {name: sample[name] for name in sample.keys() - varying.keys()})
        for index in EVENTS.indexes:
            index.create(connection)
        connection.execute(HEAD.update().values(position=size, published_ms=last_ms))
        connection.execute(text("ANALYZE event"))
    return url


@contextmanager
def _runtime(url, delay_ms):
    address = make_url(url)
    with tempfile.TemporaryDirectory(prefix="icebin-") as home, at_a_distance(address.port, delay_ms) as port:
        url = address.set(port=port).render_as_string()
        runtime = Runtime.open(Settings(home=Path(home), database_url=url), lambda _: None)
        with closing(runtime.ledger), closing(runtime.feed.store):
            schema.upgrade(runtime.ledger)
            yield runtime


def _lost(reason):
    raise AssertionError(f"an event was lost: {reason}")
