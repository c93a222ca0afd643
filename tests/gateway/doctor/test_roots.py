from types import SimpleNamespace

import pytest

from tests.gateway.doctor.harness import assert_found, changed, run_doctor
from tests.lifecycle.storage.backends import Bucket
from tests.support.minio import MFA_DELETE, replication_rule

WORKS, VERSIONED = "ok: list, write, read and delete", "warning: is versioned"


@pytest.fixture
def outside(settings):
    return changed(settings, upstream={"url": "http://127.0.0.1:1"})


def on_bucket(settings, minio, name, denied=(), versions="delete"):
    """The findings, and the keys that the bucket has gained, in any version."""
    minio.client.put_object(Bucket=name, Key="lake/table/file", Body=b"x")
    access = minio.access | (limited_access(minio, name, denied) if denied else {})
    storage = {"roots": [f"s3://{name}/lake"], "s3": access, "versions": versions}
    found = run_doctor(changed(settings, storage=storage), "storage")
    listed = minio.client.list_object_versions(Bucket=name)
    keys = [version["Key"] for version in listed["Versions"] + listed.get("DeleteMarkers", [])]
    keys.remove("lake/table/file")
    return found, keys


def limited_access(minio, name, denied):
    return Bucket.limited_access(SimpleNamespace(minio=minio, name=name), *denied)


@pytest.mark.parametrize(
    ("bucket", "versions", "expected"),
    [
        ({}, "delete", [WORKS]),
        ({"versioned": True}, "delete", ["warning: deletes every version", WORKS]),
        ({"versioned": True}, "keep", ["warning: erase nothing", WORKS]),
        ({"locked": True}, "delete", [VERSIONED, "warning: has object lock", WORKS]),
    ],
)
def test_a_bucket_is_described_and_no_version_of_the_probe_stays(outside, minio, bucket, versions, expected):
    found, gained = on_bucket(outside, minio, minio.make_bucket(**bucket), versions=versions)
    assert_found(found, *expected)
    assert gained == []


def test_no_probe_is_written_where_object_lock_would_keep_it(outside, minio):
    name, rule = minio.make_bucket(locked=True), {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
    minio.client.put_object_lock_configuration(
        Bucket=name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    found, gained = on_bucket(outside, minio, name)
    assert_found(found, VERSIONED, "warning: has object lock", "skipped: No probe was written")
    assert gained == []


@pytest.mark.parametrize(
    ("denied", "status", "fix"),
    [
        (["s3:PutObject", "s3:DeleteObject"], "failed", "s3:DeleteObject"),
        (["s3:DeleteObject"], "failed", "s3:DeleteObject"),
        (["s3:GetObject"], "failed", "s3:GetObject"),
        (["s3:ListBucket"], "failed", "s3:ListBucket"),
        (["s3:GetBucketVersioning"], "failed", "s3:GetBucketVersioning"),
        (["s3:PutObject"], "warning", "s3:PutObject"),
    ],
)
def test_a_missing_right_is_named_and_leaves_no_probe(outside, minio, denied, status, fix):
    found, gained = on_bucket(outside, minio, minio.make_bucket(), denied)
    assert_found(found[:1], f"{status}: AccessDenied")
    assert (fix in found[0].fix, gained) == (True, [])


def test_no_probe_is_written_where_versions_may_not_be_deleted(outside, minio):
    found, gained = on_bucket(outside, minio, minio.make_bucket(versioned=True), ["s3:DeleteObjectVersion"])
    assert_found(found, VERSIONED, "failed: AccessDenied")
    assert ("s3:DeleteObjectVersion" in found[1].fix, gained) == (True, [])


def test_a_probe_whose_version_stays_is_named(outside, minio):
    bucket = minio.make_bucket(versioned=True)
    found, [key, _marker] = on_bucket(outside, minio, bucket, ["s3:DeleteObjectVersion"], "keep")
    assert_found(found, VERSIONED, WORKS, f"warning: {key.removesuffix('probe')}")


def test_mfa_delete_fails(outside, minio, s3_answers):
    s3_answers["GetBucketVersioning"] = MFA_DELETE
    found, gained = on_bucket(outside, minio, minio.make_bucket(versioned=True))
    assert_found(found, VERSIONED, "failed: has MFA Delete")
    assert gained == []


def test_a_directory_bucket_fails(outside, minio):
    storage = {"roots": ["s3://lake--use1-az4--x-s3/w"], "s3": minio.access}
    assert_found(run_doctor(changed(outside, storage=storage), "storage"), "failed: is a directory bucket")


def test_replication_is_a_warning_and_so_is_not_being_able_to_check_it(outside, minio, s3_answers):
    denied = ["s3:GetReplicationConfiguration"]
    found, _ = on_bucket(outside, minio, minio.make_bucket(versioned=True), denied)
    assert_found(found, VERSIONED, "warning: replication could not be checked", WORKS)
    s3_answers["GetBucketReplication"] = replication_rule("")
    found, _ = on_bucket(outside, minio, minio.make_bucket(versioned=True))
    assert_found(found, VERSIONED, "warning: are replicated", WORKS)


def test_each_root_is_checked_and_a_missing_one_is_not_created(outside, minio, tmp_path):
    (tmp_path / "there" / "empty").mkdir(parents=True)
    roots = [str(tmp_path / "unmounted"), "s3://no-such-bucket/w", str(tmp_path / "there")]
    found = run_doctor(changed(outside, storage={"roots": roots, "s3": minio.access}), "storage")
    assert_found(found, "failed: is not a directory", "failed: NoSuchBucket", WORKS)
    assert [path.name for path in tmp_path.rglob("*")] == ["there", "empty"]


def test_having_no_roots_is_a_warning(outside):
    assert_found(run_doctor(outside, "storage"), "warning: no purge will delete a file")
