"""What only object storage does: errors key by key, versions and locks."""

from datetime import UTC, datetime, timedelta

import pytest

from lifecycle.storage.s3.backend import S3Backend
from tests.workers.purge.lake import kept


def versions(lake):
    listing = lake.minio.client.list_object_versions(Bucket=lake.bucket)
    return listing.get("Versions", []) + listing.get("DeleteMarkers", [])


def events(lake):
    [backend] = [backend for backend in lake.tap.backends if isinstance(backend, S3Backend)]
    return backend.connection.client.meta.events


def test_a_throttled_key_is_sent_again_and_a_denied_one_fails_the_purge(s3):
    table = s3.build("t", 0)
    paths = s3.add(*(f"t/data/{number:04}" for number in range(1_001)))
    table.commit(paths, write_files=False)
    deletion, before = s3.dropped(table), s3.sizes()
    denied, throttled = "root/t/data/0007", "root/t/data/0008"
    refusals, withheld = {denied: "AccessDenied", throttled: "SlowDown"}, []

    def withhold(params, context, **_):
        objects = params["Delete"]["Objects"]
        context["refused"] = {
            item["Key"]: refusals[item["Key"]] for item in objects if item["Key"] in refusals
        }
        # A request needs at least one key, and one that does not exist harms nothing.
        objects[:] = [{"Key": "root/nothing"} if item["Key"] in refusals else item for item in objects]
        withheld.extend(context["refused"])
        if throttled in context["refused"]:
            del refusals[throttled]

    def refuse(parsed, context, **_):
        parsed["Errors"] = [{"Key": key, "Code": code} for key, code in context["refused"].items()]

    events(s3).register("provide-client-params.s3.DeleteObjects", withhold)
    events(s3).register("after-call.s3.DeleteObjects", refuse)

    job = s3.attempt(deletion)
    assert (job.state, s3.deletion(deletion).state) == ("pending", "purging") and denied in job.error
    assert sorted(withheld) == [denied, throttled]
    assert s3.files() == {*table.files, paths[7]}

    refusals.clear()
    assert s3.recover(deletion).state == "succeeded"
    assert (s3.checked(s3.receipt(deletion), before)["outcome"], s3.files()) == ("erased", set())


def test_an_object_whose_writer_dropped_a_doubled_slash_from_its_key_is_reported(s3):
    table = s3.build("t", 0, properties={"write.data.path": s3.at("wh//pool")})
    table.commit([s3.at("wh//pool/a"), s3.at("wh//pool/gone")], write_files=False)
    stored = s3.add("wh/pool/a")
    assert (kept(s3.purge(s3.dropped(table))), s3.files()) == ({"outside-table": 1}, set(stored))


@pytest.fixture
def versioned(open_lake, minio):
    return open_lake(minio=minio, bucket=minio.make_bucket(versioned=True))


def test_no_version_or_delete_marker_is_left(versioned):
    table = versioned.build("t")
    versioned.put(table.data_files[0], b"a second version")
    table.commit(1, deleted=table.data_files[1:2])
    table.expire_snapshots(clean_up=True)
    versioned.add("t/data/day=1/")
    deletion, keys = versioned.dropped(table), {version["Key"] for version in versions(versioned)}
    assert versioned.attempt(deletion).state == "succeeded"
    receipt = versioned.receipt(deletion)
    assert (receipt["outcome"], receipt["files_deleted"]) == ("erased", len(keys) - 1)
    assert versions(versioned) == []


def test_versions_that_a_setting_keeps_are_on_the_receipt_and_can_be_erased_later(versioned):
    table = versioned.build("t")
    deletion = versioned.dropped(table)
    versioned.configure(versions="keep")
    assert kept(versioned.purge(deletion)) == {"versions-remain": len(table.files)}
    assert (versioned.files(), len(versions(versioned))) == (set(), 2 * len(table.files))
    versioned.configure(versions="delete")
    assert versioned.attempt(deletion).state == "succeeded"
    assert (versioned.receipt(deletion)["outcome"], versions(versioned)) == ("erased", [])


def test_versions_left_in_a_shared_write_path_are_not_passed_off_as_anothers(versioned):
    properties = {"write.data.path": versioned.at("pool")}
    versioned.live("db.live", "live", properties=properties)
    deletion = versioned.dropped(versioned.build("t", properties=properties))
    for setting in ("keep", "delete"):
        versioned.configure(versions=setting)
        assert versioned.attempt(deletion).state == "succeeded"
    assert kept(versioned.receipt(deletion)) == {"unreferenced": 3}


@pytest.fixture
def lockable(open_lake, minio):
    return open_lake(minio=minio, bucket=minio.make_bucket(locked=True))


def test_a_locked_version_blocks_before_anything_is_deleted(lockable):
    table = lockable.build("t")
    retention = {"Mode": "GOVERNANCE", "RetainUntilDate": datetime.now(UTC) + timedelta(days=1)}
    key = table.data_files[1].split("/", 3)[3]
    lockable.minio.client.put_object_retention(Bucket=lockable.bucket, Key=key, Retention=retention)
    assert f"{table.data_files[1]} has a version that object lock" in lockable.blocked(
        lockable.dropped(table)
    )


def test_a_lock_placed_mid_purge_blocks_until_it_is_lifted(lockable):
    table = lockable.build("t")
    deletion, key = lockable.dropped(table), table.manifests[0].split("/", 3)[3]

    def hold(status):
        lockable.minio.client.put_object_legal_hold(
            Bucket=lockable.bucket, Key=key, LegalHold={"Status": status}
        )

    lockable.tap.before("delete", lambda: hold("ON"))
    job = lockable.attempt(deletion)
    assert job.state == "blocked" and key in job.error
    hold("OFF")
    assert (lockable.attempt(deletion).state, versions(lockable)) == ("succeeded", [])
    assert lockable.receipt(deletion)["files_deleted"] == len(table.files)
