"""The feed and the webhooks, with real gateways and workers on PostgreSQL."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import psycopg

from lifecycle.events import buffer
from tests.support.cluster import Listener, NoAnswer
from tests.support.events import SECRET, Inbox, ask, create_table, feed_of, metric, told
from tests.support.installation import ICEBIN
from tests.support.services import wait_for


def buffered_ids(gateway):
    return {
        event["event-id"]
        for segment in buffer.segments(gateway.home / "events")
        for record in segment.records()
        for event in record["events"]
    }


def test_a_follower_sees_every_event_once_though_a_gateway_is_killed_with_a_full_buffer(cluster):
    doomed, survivor = cluster.gateways
    acknowledged, seen, stop = [], [], threading.Event()
    token = ask(survivor, operation_types=["create-namespace"], catalog_objects_by_name=[["followed"]])
    token = token.ok()["continuation-token"]

    def write(gateway, writer):
        with suppress(NoAnswer):
            for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                levels = ["followed", f"{writer}_{number}"]
                gateway.request("POST", "/v1/namespaces", {"namespace": levels}).ok()
                acknowledged.append(levels)

    def poll():
        nonlocal token
        page = ask(survivor, continuation_token=token, page_size=7).ok()
        token = page["continuation-token"]
        seen.extend(page["events"])
        return page["events"]

    def follow():
        while not stop.is_set():
            poll()

    survivor.request("POST", "/v1/namespaces", {"namespace": ["followed"]}).ok()
    with ThreadPoolExecutor(5) as pool:
        running = [pool.submit(write, cluster.gateways[n % 2], f"w{n}") for n in range(4)]
        running.append(pool.submit(follow))
        try:
            wait_for(lambda: len(seen) > 20, "the feed to move")
            # Every flush now waits, so the kill certainly finds events that are in a buffer alone.
            with psycopg.connect(cluster.database_url) as blocker:
                blocker.execute("LOCK TABLE event IN SHARE MODE")
                wait_for(lambda: len(buffered_ids(doomed)) > 20, "the buffer to fill")
                doomed.kill()
            stranded, before = buffered_ids(doomed), len(acknowledged)
            wait_for(lambda: len(acknowledged) > before + 10, "the survivor to write on")
        finally:
            stop.set()
            if not doomed.running:
                for each in running:
                    each.exception()
                # The follower gets ahead of what is stranded.
                wait_for(lambda: not poll(), "the follower to catch up")
                missed = stranded - {event["event-id"] for event in seen}
                doomed.start()
    for each in running:
        each.result()
    wait_for(lambda: not any(map(buffered_ids, cluster.gateways)), "the replay")
    wait_for(lambda: not poll(), "the follower to catch up again")

    ids, names = [event["event-id"] for event in seen], [event["operation"]["namespace"] for event in seen]
    assert missed and stranded <= set(ids)
    assert len(ids) == len(set(ids)) == len(set(map(tuple, names)))
    assert [levels for levels in acknowledged if levels not in names] == []
    assert feed_of(doomed, catalog_objects_by_name=[["followed"]], page_size=1000) == seen


def test_one_clients_changes_keep_their_order_across_gateways(cluster):
    first, second = cluster.gateways
    create_table(first, "ordered.t")
    second.request("DELETE", "/v1/namespaces/ordered/tables/t").ok()
    create_table(second, "ordered.t")
    first.request("DELETE", "/v1/namespaces/ordered/tables/t").ok()
    events = feed_of(second, catalog_objects_by_name=[["ordered", "t"]])
    assert told(events) == ["create-table ordered.t", "drop-table ordered.t"] * 2


def test_a_team_hears_of_a_drop_and_its_purge_while_other_receivers_hang(cluster):
    with Inbox() as team, Inbox().shut() as dead:
        urls = {"dead1": dead.url, "dead2": dead.url, "team": team.url}
        webhooks = [
            {"name": name, "url": f"{url}/{cluster.password}", "secret": SECRET, "namespace": "heard"}
            for name, url in urls.items()
        ]
        env = {"ICEBIN_EVENTS__WEBHOOKS": json.dumps(webhooks), "ICEBIN_EVENTS__WEBHOOK_TIMEOUT": "1h"}
        worker = cluster.add_worker(env | {"ICEBIN_JOBS__CONCURRENCY": "1"})
        try:
            cluster.add_table("heard.orders")
            deletion_id = cluster.gateway.drop("heard.orders")
            wait_for(lambda: len(team.events) == 3 and len(dead.requests) == 2, "the drop to be heard of")
            cluster.gateway.order_purge(team.events[-1]["x-icebin"]["deletion-id"]).ok()
            cluster.wait_for_receipt(deletion_id)
            wait_for(lambda: len(team.events) == 4, "the purge to be heard of")
        finally:
            cluster.remove(worker)
    assert told(team.events)[2:] == ["drop-table heard.orders", "x-icebin.purged heard.orders"]
    assert len(dead.requests) == 2
    assert b'icebin_webhook_failures{webhook="team"} 0' in cluster.gateway.request("GET", "/metrics").body


def test_a_gateway_that_can_write_no_file_serves_on_and_counts_what_it_loses(cluster):
    def limit_files(size):
        for process in gateway.children():
            process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    gateway = cluster.add_gateway({"ICEBIN_LOG__LEVEL": "error"})
    try:
        gateway.wait_until_ready()
        limit_files(0)
        create_table(gateway, "cramped.lost")
        gateway.drop("cramped.lost")
        assert metric(gateway, 'icebin_events_lost_total{reason="disk"}') == 2
        assert metric(gateway, 'icebin_request_duration_seconds_count{route="drop",status="204"}') == 1
        limit_files(psutil.RLIM_INFINITY)
        create_table(gateway, "cramped.kept")
        events = feed_of(gateway, catalog_objects_by_name=[["cramped"]])
    finally:
        cluster.remove(gateway)
    assert told(events) == ["drop-table cramped.lost", "create-table cramped.kept"]


def test_a_gateway_starts_where_it_can_write_neither_its_notes_nor_its_output(cluster):
    command = ["sh", "-c", 'ulimit -f 0 && exec "$@"', "sh", *ICEBIN, "serve", "--gateway-only"]
    gateway = Listener(
        "cramped", command, cluster.folder, cluster.env | {"ICEBIN_LOG__FORMAT": "text"}, "/readyz"
    )
    try:
        gateway.start()
        [process] = gateway.children()
        process.kill()
        wait_for(lambda: not process.is_running(), "it to be replaced")
        gateway.wait_until_ready()
        assert gateway.request("GET", "/v1/config").status == 200
    finally:
        gateway.kill()
