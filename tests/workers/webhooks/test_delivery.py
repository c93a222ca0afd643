import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from lifecycle.errors import BadInput
from lifecycle.events.event import now_us
from lifecycle.events.store import WEBHOOKS
from lifecycle.settings.loading import load_settings
from tests.support.events import SECRET, Inbox, is_signed, made_up, told
from tests.support.services import free_port, wait_for
from workers.webhooks.delivery import backoff, deliver, signed_headers

OTHER_SECRET = "whsec_" + base64.b64encode(b"another secret, long enough").decode()


@pytest.fixture
def hooked(open_runtime):
    def with_webhook(url, *names, events=None, **options):
        webhook = {"name": "team", "url": url, "secret": SECRET} | options
        runtime = open_runtime(events={"webhooks": [webhook], "webhook_backoff": "1ms"} | (events or {}))
        runtime.feed.store.add(list(map(made_up, names)))
        return runtime

    return with_webhook


def run(runtime):
    time.sleep(0.005)  # Longer than the backoff of these tests.
    deliver(runtime.feed, runtime.settings.events, runtime.settings.events.webhooks[0])


def state(runtime):
    with runtime.feed.store.transaction() as connection:
        return connection.execute(WEBHOOKS.select()).one()


def names(inbox):
    return [line.split()[1] for line in told(inbox.events)]


def test_the_signature_is_the_one_that_the_conventions_libraries_test_for():
    key = base64.b64decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    headers = signed_headers([key], "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_each_event_is_sent_once_in_order_and_signed_with_each_secret(hooked):
    with Inbox() as inbox:
        runtime = hooked(inbox.url, "n.a", "n.b", secret=[SECRET, OTHER_SECRET])
        run(runtime)
        run(runtime)
    assert names(inbox) == ["n.a", "n.b"]
    for _, headers, body in inbox.requests:
        assert is_signed(headers, body) and is_signed(headers, body, OTHER_SECRET)
        assert headers["webhook-id"] == json.loads(body)["data"]["event-id"]
        assert json.loads(body)["type"] == "create-table"


def test_only_recent_events_of_its_types_and_namespace_are_sent_to_a_new_webhook(hooked):
    with Inbox() as inbox:
        runtime = hooked(inbox.url, "sales.created", types=["DROP-TABLE"], namespace="sales")
        times = {"sales.long_ago": now_us() - 3_600_000_000, "hr.t": None, "sales.eu.t": None}
        runtime.feed.store.add([made_up(name, at, "drop-table") for name, at in times.items()])
        run(runtime)
    assert names(inbox) == ["sales.eu.t"]


def test_a_refused_event_is_sent_again_before_any_later_one(hooked):
    with Inbox((200, {}), (500, {}), (404, {})) as inbox:
        runtime = hooked(inbox.url, "n.a", "n.b", "n.c")
        run(runtime)
        run(runtime)
        assert (state(runtime).failures, state(runtime).stuck_at_ms) == (2, inbox.events[1]["timestamp-ms"])
        run(runtime)
    assert names(inbox) == ["n.a", "n.b", "n.b", "n.b", "n.c"]
    assert (state(runtime).delivered, state(runtime).failures, state(runtime).stuck_at_ms) == (3, 0, None)


def test_a_receiver_that_asks_for_time_is_left_alone(hooked):
    with Inbox((429, {"retry-after": "600"})) as inbox:
        runtime = hooked(inbox.url, "n.a")
        run(runtime)
        run(runtime)
    assert len(inbox.requests) == 1


def test_the_wait_doubles_up_to_a_limit():
    def wait(failures, asked=0):
        return backoff(timedelta(seconds=5), failures, timedelta(seconds=asked)).total_seconds()

    assert 2.5 <= wait(1) <= 5 and 20 <= wait(4) <= 40 and 150 <= wait(10**6) <= 300
    assert wait(1, asked=10**7) == 3600


def test_a_redirect_is_a_failure_and_is_not_followed(hooked):
    with Inbox() as elsewhere, Inbox((307, {"location": elsewhere.url})) as inbox:
        run(runtime := hooked(inbox.url, "n.a"))
    assert (elsewhere.requests, state(runtime).failures) == ([], 1)


def test_a_second_worker_leaves_a_webhook_to_the_first(hooked, database_url):
    with Inbox().shut() as inbox, ThreadPoolExecutor() as pool:
        apart = {"database_url": database_url.replace("ledger.db", "apart.db")}
        first = pool.submit(run, hooked(inbox.url, "n.a", "n.b", events=apart))
        wait_for(lambda: inbox.requests, "the first delivery")
        run(hooked(inbox.url, events=apart))
        inbox.open.set()
        first.result()
    assert names(inbox) == ["n.a", "n.b"]


def test_a_worker_whose_lease_was_taken_over_stops_and_moves_nothing_back(hooked):
    with Inbox().shut() as stalled, Inbox() as inbox, ThreadPoolExecutor() as pool:
        first = pool.submit(run, runtime := hooked(stalled.url, "n.a", "n.b"))
        wait_for(lambda: stalled.requests, "the first delivery")
        with runtime.feed.store.transaction() as connection:
            connection.execute(WEBHOOKS.update().values(free_at_ms=0))
        run(hooked(inbox.url))
        stalled.open.set()
        first.result()
    assert (names(stalled), names(inbox), state(runtime).position) == (["n.a"], ["n.a", "n.b"], 2)


def test_a_webhook_that_fell_behind_retention_goes_on_and_counts_the_gap(hooked):
    with Inbox((200, {}), (500, {})) as inbox:
        run(runtime := hooked(inbox.url, "n.a", "n.missed"))
        runtime.feed.store.trim(now_us() // 1000 + 1000)
        runtime.feed.store.add([made_up("n.c")])
        run(runtime)
    assert (names(inbox)[-1], state(runtime).gaps) == ("n.c", 1)


def test_no_failure_puts_a_secret_in_the_log_or_the_store(hooked, caplog, tmp_path):
    with Inbox().shut() as hanging, Inbox((500, {})) as failing:
        closed = f"http://127.0.0.1:{free_port()}"
        for number, url in enumerate(
            (hanging.url, failing.url, closed, failing.url.replace("http", "https"))
        ):
            url = url.replace("//", "//user:hunter2@") + "/hunter2?token=hunter2"
            run(hooked(url, "n.a", name=f"w{number}", events={"webhook_timeout": "300ms"}))
    assert caplog.text.count("Trying again") == 4
    assert failing.requests[0][0] == "/hunter2?token=hunter2"
    kept = caplog.text.encode() + b"".join(file.read_bytes() for file in tmp_path.glob("*.db*"))
    assert b"hunter2" not in kept and SECRET[6:].encode() not in kept


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"secret": "hunter2"}, "24 or more bytes"),
        ({"url": "ftp://127.0.0.1/hunter2"}, "starts with http"),
        ({"url": "http://user:hunter2/x@127.0.0.1"}, "starts with http"),
        ({"types": ["drop_table"]}, "no operation type"),
        ({"namespace": "a..b"}, "not a name"),
        ({"name": "first"}, "same name"),
    ],
)
def test_a_bad_webhook_is_refused_without_quoting_a_secret(monkeypatch, tmp_path, wrong, said):
    sound = {"name": "first", "url": "http://127.0.0.1/hunter2", "secret": SECRET}
    monkeypatch.setenv("ICEBIN_HOME", str(tmp_path))
    monkeypatch.setenv("ICEBIN_EVENTS__WEBHOOKS", json.dumps([sound, sound | {"name": "second"} | wrong]))
    with pytest.raises(BadInput, match=said) as refusal:
        load_settings()
    assert "hunter2" not in str(refusal.value)
