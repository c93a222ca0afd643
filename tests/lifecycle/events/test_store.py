import secrets
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event as sqlalchemy_event

from lifecycle.errors import Unavailable
from lifecycle.events import audit_events, pages
from lifecycle.events.event import now_us
from lifecycle.events.pages import EventsGone, Filters, Selection, read_page
from lifecycle.events.store import HEAD, EventStore
from lifecycle.ledger.changes import NOTHING, audit_note
from tests.support.events import made_up, told

ALL = Selection()


def publish(store, *events):
    store.add(events)
    store.publish(events)


def names(page):
    return [line.split(" ")[1] for line in told(page.events.values())]


def hold(name, **details):
    subject = {"kind": "table", "warehouse": "default", "namespace": ["n"], "name": name, "uuid": None}
    return audit_note(
        "hold.placed", "lawyer", hold="h1", case="C-1", reason="privileged", **subject | details
    )


def test_a_reader_does_not_pass_an_event_whose_commit_is_slow(postgres):
    url = postgres.make_database()
    slow, quick = EventStore(url), EventStore(url)
    first, second = made_up("n.first"), made_up("n.second")
    slow.add([first, second])
    committing, go_on = threading.Event(), threading.Event()
    sqlalchemy_event.listen(slow.engine, "commit", lambda _: committing.set() or go_on.wait(10))
    with ThreadPoolExecutor() as pool:
        publishing = [pool.submit(slow.publish, [first])]
        committing.wait()
        publishing.append(pool.submit(quick.publish, [second]))
        with pytest.raises(TimeoutError):
            publishing[1].result(0.2)
        early = read_page(quick, ALL, None, 10)
        go_on.set()
    assert names(early) + names(read_page(quick, ALL, early.end, 10)) == ["n.first", "n.second"]


def test_an_event_that_arrives_late_follows_the_reader_who_is_past_its_time(feed):
    publish(feed.store, made_up("n.new"))
    page = feed.read(ALL, None, 10)
    feed.store.add([made_up("n.old", at_us=now_us() - 3_600_000_000)])
    assert names(feed.read(ALL, page.end, 10)) == ["n.old"]


def test_an_event_waits_for_an_earlier_one_that_another_gateway_has_yet_to_flush(
    open_runtime, postgres, monkeypatch
):
    feed = open_runtime(events={"database_url": postgres.make_database()}).feed
    feed.store.head()
    earlier, later = made_up("n.earlier"), made_up("n.later")
    feed.store.add([later])
    monkeypatch.setattr("lifecycle.events.feed.time.sleep", lambda _: feed.store.add([earlier]))
    assert names(feed.read(ALL, None, 10)) == ["n.earlier", "n.later"]


def test_an_event_from_a_clock_far_ahead_is_not_held_back(feed):
    feed.store.add([made_up("n.t", at_us=now_us() + 3_600_000_000)])
    assert names(feed.read(ALL, None, 10)) == ["n.t"]


def test_retention_ends_exactly_the_positions_and_times_that_would_miss_something(feed):
    store, old = feed.store, made_up("n.old", at_us=now_us() - 5_000_000)
    before = read_page(store, ALL, None, 10).end
    publish(store, old)
    after = read_page(store, ALL, None, 10).end
    assert not store.trim(store.head().published_ms)
    assert store.trim(store.head().published_ms + 1)
    publish(store, made_up("n.new"))
    for kept in (after, None):
        assert names(read_page(store, ALL, kept, 10)) == ["n.new"]
    assert names(read_page(store, Selection(Filters(old.at_us // 1000 + 1)), None, 10)) == ["n.new"]
    for selection, position in ((ALL, before), (Selection(Filters(old.at_us // 1000)), None)):
        with pytest.raises(EventsGone):
            read_page(store, selection, position, 10)


def test_a_page_of_large_events_ends_early_and_loses_none(feed, monkeypatch):
    monkeypatch.setattr(pages, "_PAGE_BYTES", 3000)
    publish(feed.store, *(made_up(f"n.t{number}", updates=["x" * 2000]) for number in range(3)))
    first = read_page(feed.store, ALL, None, 10)
    assert (names(first), first.more) == (["n.t0", "n.t1"], True)
    assert names(read_page(feed.store, ALL, first.end, 10)) == ["n.t2"]


@pytest.mark.parametrize(
    "levels",
    [
        ["a\0b", "t"],
        ["a\x1fb", "t"],
        [secrets.token_hex(4000), "t"],
        [secrets.token_hex(30) for _ in range(99)],
    ],
    ids=["nul", "separator", "long", "deep"],
)
def test_a_name_that_a_database_would_refuse_is_stored_and_found(feed, levels):
    publish(feed.store, made_up(".".join(levels)), made_up("a.b.t"))
    page = read_page(feed.store, Selection(Filters(names=((levels[0],),))), None, 10)
    assert names(page) == [".".join(levels)]


def test_a_store_of_a_newer_icebin_is_neither_read_nor_written(feed):
    with feed.store.transaction() as connection:
        connection.execute(HEAD.update().values(version=99))
    reopened = EventStore(feed.store.engine.url.render_as_string())
    for use in (feed.store.head, lambda: reopened.add([made_up("n.t")])):
        with pytest.raises(Unavailable, match="newer Icebin"):
            use()


def test_events_are_written_while_the_ledgers_lock_is_held(open_runtime, database_url):
    runtime = open_runtime(database_url=database_url)

    def under_the_lock(_):
        with ThreadPoolExecutor() as pool:
            pool.submit(publish, runtime.feed.store, made_up("n.t")).result(10)
        return NOTHING

    runtime.ledger.transact(under_the_lock)
    assert names(runtime.feed.read(ALL, None, 10)) == ["n.t"]


def test_a_long_audit_log_is_read_in_stretches_and_in_order(open_runtime, monkeypatch):
    monkeypatch.setattr(audit_events, "BATCH", 2)
    runtime = open_runtime()
    for number in range(5):
        runtime.ledger.write(hold(f"t{number}") + audit_note("paused", "admin"))
    assert names(runtime.feed.read(ALL, None, 10)) == [f"n.t{number}" for number in range(5)]


def test_a_ledger_from_a_backup_neither_repeats_events_nor_hides_new_ones(open_runtime, tmp_path):
    runtime = open_runtime()
    runtime.ledger.write(hold("kept"))
    runtime.ledger.close()
    shutil.copy(tmp_path / "ledger.db", tmp_path / "backup")
    runtime.ledger.write(hold("lost") + hold("also_lost"))
    runtime.feed.catch_up()
    runtime.ledger.close()
    shutil.copy(tmp_path / "backup", tmp_path / "ledger.db")
    runtime.ledger.write(hold("new"))
    assert names(runtime.feed.read(ALL, None, 10)) == ["n.kept", "n.lost", "n.also_lost", "n.new"]


def test_a_hold_is_told_with_its_case_but_not_its_reason(open_runtime):
    runtime = open_runtime()
    runtime.ledger.write(hold("t") + hold(None, kind="namespace"))
    events = runtime.feed.read(ALL, None, 10).events.values()
    assert told(events) == ["x-icebin.hold.placed n.t", "x-icebin.hold.placed n"]
    assert [event["x-icebin"] for event in events] == [
        {"warehouse": "default", "hold": "h1", "case": "C-1"}
    ] * 2
