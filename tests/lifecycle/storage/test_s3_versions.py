from datetime import UTC, datetime, timedelta

import pytest

from lifecycle.storage.interface import FileKind, Locked, StorageError
from lifecycle.storage.s3 import protection
from tests.lifecycle.storage.backends import file_kinds, scanned


def retention(mode):
    return {"ObjectLockMode": mode, "ObjectLockRetainUntilDate": datetime.now(UTC) + timedelta(days=1)}


LOCKS = [retention("GOVERNANCE"), retention("COMPLIANCE"), {"ObjectLockLegalHoldStatus": "ON"}]


@pytest.mark.parametrize("page_size", [1, 2, 3, 1_000])
def test_versions_are_merged_by_key_across_pages_and_all_deleted(versioned, page_size):
    versioned.page_size(page_size)
    for _ in range(3):
        a, b, _, c = versioned.put("a", "b", "bb", "c", content=b"12")
    versioned.hide("b")
    versioned.hide("c")
    versioned.put("c", content=b"1")

    files = scanned(versioned.storage, versioned.root)
    assert [(file.size, file.nature) for file in files] == [
        (6, FileKind.FILE),
        (6, FileKind.VERSIONS_ONLY),
        (6, FileKind.FILE),
        (7, FileKind.FILE),
    ]
    assert sorted(versioned.storage.find([a, b, c])) == [file for file in files if file.path in (a, b, c)]
    versioned.storage.delete([a, b, c])
    assert versioned.versions() == ["bb"] * 3


def test_a_suspended_bucket_loses_its_old_versions_and_its_null_one(versioned):
    paths = versioned.put("a", "b")
    versioned.set_versioning("Suspended")
    versioned.put("a")
    versioned.hide("b")
    assert versioned.versions() == ["a", "a", "b", "b"]
    versioned.storage.delete(paths)
    assert versioned.versions() == []


def test_keeping_versions_hides_the_file_and_says_so(versioned, bucket):
    versioned.connect("keep")
    bucket.connect("keep")
    paths = versioned.put("a")
    versioned.storage.delete(paths)
    assert versioned.storage.find(paths) == scanned(versioned.storage, versioned.root) == []
    assert versioned.versions() == ["a", "a"]
    assert versioned.storage.keeps_versions(versioned.root)
    assert not bucket.storage.keeps_versions(bucket.root)


def test_versioning_turned_on_during_a_purge_shows_when_it_is_verified(bucket, monkeypatch):
    monkeypatch.setattr(protection, "_CACHE_SECONDS", 3_600)
    paths = bucket.put("a")
    bucket.storage.find(paths)
    bucket.set_versioning("Enabled")
    bucket.storage.delete(paths)
    assert file_kinds(bucket.storage.find(paths), bucket.root) == {"a": FileKind.VERSIONS_ONLY}
    bucket.storage.delete(paths)
    assert bucket.versions() == []


def test_the_versioning_state_is_asked_again_once_it_is_old(bucket, monkeypatch):
    bucket.connect("keep")
    assert not bucket.storage.keeps_versions(bucket.root)
    bucket.set_versioning("Enabled")
    monkeypatch.setattr(protection, "_CACHE_SECONDS", 0)
    assert bucket.storage.keeps_versions(bucket.root)


def test_an_unreadable_versioning_state_stops_the_purge_or_counts_as_keeping(bucket):
    access = bucket.limited_access("s3:GetBucketVersioning")
    paths = bucket.put("a")
    bucket.connect(**access)
    for attempt in (bucket.storage.find, bucket.storage.delete):
        with pytest.raises(StorageError, match="Allow s3:GetBucketVersioning"):
            attempt(paths)
    assert bucket.files() == {"a"}

    bucket.connect("keep", **access)
    bucket.storage.delete(paths)
    assert bucket.files() == set()
    assert bucket.storage.keeps_versions(bucket.root)


@pytest.mark.parametrize("lock", LOCKS, ids=["governance", "compliance", "legal-hold"])
def test_a_locked_version_is_reported_and_survives_while_the_rest_go(lockable, lock):
    lockable.put("locked", "locked\r", **lock)
    free, locked, odd = paths = lockable.put("free", "locked", "locked\r")
    files = scanned(lockable.storage, lockable.root)
    assert [file.nature for file in files] == [FileKind.FILE, FileKind.LOCKED, FileKind.LOCKED]
    assert sorted(lockable.storage.find(paths)) == files
    for batch in ([free, locked], [odd]):
        with pytest.raises(Locked, match="lake/locked"):
            lockable.storage.delete(batch)
    assert lockable.versions() == ["locked", "locked\r"]


def test_a_retention_that_has_run_out_or_a_lifted_hold_is_no_lock(lockable):
    lockable.put("a", ObjectLockLegalHoldStatus="OFF")
    past = datetime.now(UTC) - timedelta(seconds=1)
    lockable.after("HeadObject", lambda answer: answer.update(ObjectLockRetainUntilDate=past))
    assert file_kinds(scanned(lockable.storage, lockable.root), lockable.root) == {"a": FileKind.FILE}


def test_a_bare_denial_is_recognised_as_a_lock(lockable):
    paths = lockable.put("a", **LOCKS[0])
    lockable.after(
        "DeleteObjects", lambda answer: answer["Errors"][0].update(Code="AccessDenied", Message="")
    )
    with pytest.raises(Locked):
        lockable.storage.delete(paths)


@pytest.mark.parametrize(
    "action", ["s3:GetBucketObjectLockConfiguration", "s3:GetObjectRetention", "s3:GetObjectLegalHold"]
)
def test_locks_that_may_not_be_read_are_not_taken_for_absent(lockable, action):
    lockable.put("a", **LOCKS[0])
    lockable.connect(**lockable.limited_access(action))
    with pytest.raises(StorageError, match=action):
        scanned(lockable.storage, lockable.root)


def test_a_bucket_without_object_lock_is_not_asked_about_each_file(versioned):
    versioned.put("a", "b")
    scanned(versioned.storage, versioned.root)
    assert versioned.requests == ["GetBucketVersioning", "ListObjectVersions", "GetObjectLockConfiguration"]


@pytest.mark.parametrize(("setting", "denied"), [("delete", ()), ("keep", ("s3:DeleteObjectVersion",))])
def test_a_probe_names_no_real_key_and_none_for_which_amazon_would_add_a_marker(versioned, setting, denied):
    # MinIO adds no marker for a key that never existed, so only the requests can show this.
    paths, sent = versioned.put("data/a.parquet", "metadata/b.avro"), []
    versioned.connect(setting, **versioned.limited_access(*denied))
    versioned.events.register(
        "provide-client-params.s3.DeleteObjects", lambda params, **_: sent.extend(params["Delete"]["Objects"])
    )
    versioned.storage.check_deletable(paths)
    assert len(sent) == (4 if denied else 2) and all("icebin-probe-" in target["Key"] for target in sent)
    assert all("VersionId" in target or len(target["Key"]) > 1024 for target in sent)
