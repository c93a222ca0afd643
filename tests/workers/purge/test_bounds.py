"""What a purge costs: counted in reads, requests, batches and bytes, never in time."""

import os
import threading
import tracemalloc

import psutil

from lifecycle.storage.local import LocalBackend
from tests.support.stack import table_path


def surveys(lake):
    """Counts full scans, since only they look for namespaces below `db`."""
    return sum(target.startswith("/v1/namespaces?parent=db&") for _, target, _ in lake.wire.requests)


def test_a_second_survey_reads_only_new_manifests_even_on_another_worker(local):
    tables = {name: local.live(f"db.{name}", name) for name in ("idle", "busy", "dropped")}
    local.publish("db.twin", tables["idle"])
    local.purge(local.dropped(local.build("first")))
    commit = tables["busy"].commit(2)
    local.point_at("db.busy", tables["busy"])
    local.drop("db.dropped")
    local.configure()
    local.tap.reads.clear()

    second = local.build("second", 6)
    second.commit(4, manifests=2)
    local.purge(local.dropped(second))

    reads = {path: count for path, count in local.tap.reads.items() if path.endswith(".avro")}
    expected = [commit.manifest_list, *commit.manifests, *second.manifests, *second.manifest_lists]
    assert reads == dict.fromkeys(expected, 1)


def test_twins_that_share_what_is_remembered_each_keep_their_files(local):
    table = local.build("t")
    twin = local.publish("db.twin", local.build("twin"))
    twin.set_location(local.at("moved"))
    twin.commit(table.data_files[:1], write_files=False)
    local.publish("db.moved", twin)
    for victim in (local.build("unrelated"), table):
        local.purge(local.dropped(victim))
    assert local.files() == {*twin.files, table.data_files[0]}
    local.assert_whole("db.moved", twin)


def test_small_tables_do_not_wait_for_a_huge_one_and_one_survey_serves_them_all(lake, monkeypatch):
    # Fewer on MinIO, where each object takes milliseconds to make.
    batch, tables = (20, 10) if lake.minio else (500, 40)
    monkeypatch.setattr(
        "workers.purge.stop_checks.PurgeControl.slice_is_over", lambda self, _: self.deletion.files > 1
    )
    lake.api("POST", "/policies", {"name": "at-once", "retain": "0s"}).ok()
    huge = lake.dropped(lake.build("huge", 6 * batch), purge=True)
    small = [lake.dropped(lake.build(f"small{number}", 1), purge=True) for number in range(tables)]
    lake.tap.batch_size = batch
    lake.sweep()
    # Even if it is the first to be picked up.
    first = lake.job(huge).id
    lake.woken.insert(0, lake.woken.pop(lake.woken.index(first)))
    for _ in range(tables + 1):
        lake.run_slice()
    assert {lake.deletion(deletion).outcome for deletion in small} == {"erased"}
    assert len(lake.files("huge/data/")) == 5 * batch
    lake.work()
    assert (lake.deletion(huge).outcome, lake.files(), surveys(lake)) == ("erased", set(), 1)


def measured_purge(lake, name, files):
    """The peaks of Python's allocations and of open descriptors, with the gateway asked at every batch."""
    table = lake.build(name, 0)
    table.commit(files, manifests=files // 500)
    deletion, descriptors = lake.dropped(table), []
    del table

    def delete(real, paths):
        descriptors.append(len(os.listdir("/dev/fd")))
        assert lake.request("GET", table_path("db.live")).status == 200
        real(paths)

    lake.tap.instead["delete"] = delete
    lake.order_purge(deletion).ok()
    tracemalloc.start()
    try:
        lake.work()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert lake.receipt(deletion)["files_deleted"] > files and not lake.files(f"{name}/")
    return peak, max(descriptors)


def test_ten_times_the_files_take_no_more_memory_or_descriptors(local, monkeypatch):
    # Scaled down, so that the smaller table already fills every buffer.
    monkeypatch.setattr("lifecycle.storage.local._PAGE", 500)
    monkeypatch.setattr(LocalBackend, "batch_size", 1_000)
    local.create("db.live")
    measured_purge(local, "warm-up", 500)
    small, large = measured_purge(local, "small", 3_000), measured_purge(local, "large", 30_000)
    assert large[0] < 1.5 * small[0]
    assert large[1] <= small[1] + 4
    assert max(local.tap.batches) == 1_000
    assert local.rows("db.live") == [0, 1, 2]


def test_many_manifests_and_batches_share_a_few_connections(s3):
    table = s3.build("t", 0)
    table.commit(120, manifests=40)
    deletion, port = s3.dropped(table), int(s3.minio.endpoint.rpartition(":")[2])

    def connections():
        return {c.laddr for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port}

    idle, used = connections(), set()
    s3.tap.batch_size = 10
    s3.tap.instead["delete"] = lambda real, paths: (real(paths), used.update(connections()))
    assert s3.purge(deletion)["outcome"] == "erased"
    assert len(s3.tap.batches) > 15 and len(used - idle) <= 8


def test_a_long_history_is_read_many_files_at_once_and_each_only_once(s3):
    table = s3.build("t", 0)
    for _ in range(9):
        table.commit(1)
    deletion = s3.dropped(table)
    # Each lets its reads go on only when eight of them are under way.
    waits = {}
    for files in (table.metadata_files[:8], table.manifest_lists[:8], table.manifests[:8]):
        waits |= dict.fromkeys(files, threading.Barrier(8, timeout=30))

    def read(real, path, limit):
        if path in waits:
            waits.pop(path).wait()
        return real(path, limit)

    s3.tap.reads.clear()
    s3.tap.instead["read"] = read
    assert s3.purge(deletion)["files_deleted"] == len(table.files)
    assert s3.tap.reads == dict.fromkeys([*table.metadata_files, *table.manifest_lists, *table.manifests], 1)
