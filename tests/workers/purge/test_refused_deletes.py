"""Storage that would refuse a delete is found while planning, so the table can still be restored."""

import ctypes
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from lifecycle.settings.model import Root, S3Access
from tests.lifecycle.storage.backends import Bucket
from tests.support.minio import MFA_DELETE, s3_error
from tests.workers.purge.lake import kept
from tests.workers.purge.test_buckets import versions


def bucket_lake(open_lake, minio, *, versioned):
    return open_lake(minio=minio, bucket=minio.make_bucket(versioned=versioned))


def restrict(lake, *denied, below="", **settings):
    """Gives the workers real credentials that lack these rights."""
    bucket = SimpleNamespace(minio=lake.minio, name=lake.bucket)
    access = lake.minio.access | Bucket.limited_access(bucket, *denied, denied_keys=below)
    lake.configure(s3=S3Access(**access), roots=(Root(url=lake.root),), **settings)


@pytest.mark.parametrize(
    ("versioned", "setting", "denied", "below"),
    [
        (False, "delete", "s3:DeleteObject", "root/t/metadata/*"),
        (False, "delete", "s3:DeleteObject", "*.avro"),
        (True, "delete", "s3:DeleteObjectVersion", "*"),
        (True, "keep", "s3:DeleteObject", "*"),
    ],
)
def test_a_missing_right_blocks_and_leaves_no_trace(open_lake, minio, versioned, setting, denied, below):
    lake = bucket_lake(open_lake, minio, versioned=versioned)
    table = lake.build("t")
    deletion, before = lake.dropped(table, "db.t"), versions(lake)
    restrict(lake, denied, below=below, versions=setting)
    assert denied in lake.blocked(deletion)
    assert versions(lake) == before
    lake.restore(deletion).ok()
    lake.assert_whole("db.t", table)


def test_probes_leave_no_marker_and_keeping_versions_needs_no_right_to_delete_them(open_lake, minio):
    lake = bucket_lake(open_lake, minio, versioned=True)
    table = lake.build("t")
    deletion, before = lake.dropped(table), versions(lake)
    assert (lake.dry_run(deletion).ok()["files"], versions(lake)) == (len(before), before)
    restrict(lake, "s3:DeleteObjectVersion", below="*", versions="keep")
    assert kept(lake.purge(deletion)) == {"versions-remain": len(table.files)}
    assert len(versions(lake)) == 2 * len(table.files)


def test_mfa_delete_blocks_unless_versions_are_kept(s3_answers, open_lake, minio):
    lake = bucket_lake(open_lake, minio, versioned=True)
    deletion = lake.dropped(lake.build("t"))
    s3_answers.update(GetBucketVersioning=MFA_DELETE, DeleteObjects=s3_error(403, "AccessDenied"))
    assert "has MFA Delete" in lake.blocked(deletion)
    assert "has MFA Delete" in lake.dry_run(deletion).error["message"]
    del s3_answers["DeleteObjects"]
    lake.configure(versions="keep")
    assert list(kept(lake.purge(deletion))) == ["versions-remain"]


def test_a_directory_bucket_blocks(s3_answers, s3):
    directory = "s3://lake--use1-az4--x-s3/data"
    s3_answers["CreateSession"] = s3_error(403, "AccessDenied")
    table = s3.build("t")
    table.set_properties({"write.data.path": directory})
    deletion = s3.dropped(table)
    s3.configure(s3=S3Access(**s3.minio.access), roots=(Root(url=s3.root), Root(url=directory)))
    assert "is a directory bucket" in s3.blocked(deletion)
    assert s3.purge(deletion, keep_files=True)["outcome"] == "files-kept"


def test_a_passing_error_is_tried_again_with_the_table_restorable(s3_answers, s3):
    deletion = s3.dropped(s3.build("t"))
    s3_answers["DeleteObjects"] = s3_error(503, "SlowDown")
    assert (s3.attempt(deletion).state, s3.deletion(deletion).state) == ("pending", "retained")
    s3_answers["DeleteObjects"] = s3_error(400, "ExpiredToken")
    assert (s3.recover(deletion).state, s3.deletion(deletion).state) == ("pending", "retained")
    s3_answers.clear()
    assert (s3.recover(deletion).state, s3.files()) == ("succeeded", set())


# Local files.


@contextmanager
def bound_by_permissions():
    """Takes from this thread root's powers to ignore modes and owners."""
    if os.geteuid() != 0:
        yield
        return
    libc, header, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    effective, dac_override, fowner = sets[0], 1 << 1, 1 << 3
    sets[0] &= ~(dac_override | fowner)
    assert libc.capset(header, sets) == 0
    try:
        yield
    finally:
        sets[0] = effective
        libc.capset(header, sets)


@contextmanager
def unwritable_directory(file):
    file.parent.chmod(0o555)
    yield "write to its directory"
    file.parent.chmod(0o755)


@contextmanager
def sticky_directory(file):
    if os.geteuid() != 0:
        pytest.skip("Only root can give a file to another user.")
    for path in (file, file.parent):
        os.chown(path, 65534, 65534)
    file.parent.chmod(0o1777)
    yield "sticky bit"
    file.parent.chmod(0o777)


@contextmanager
def immutable_file(file):
    if subprocess.run(["sh", "-c", 'chattr +i "$0"', file], capture_output=True, check=False).returncode:
        pytest.skip("chattr +i needs root, e2fsprogs and a file system that has the attribute.")
    try:
        yield "immutable"
    finally:
        subprocess.run(["chattr", "-i", file], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="Other kernels tell only of the directory's mode.")
@pytest.mark.parametrize("obstacle", [unwritable_directory, sticky_directory, immutable_file])
def test_a_local_file_that_may_not_be_deleted_blocks_until_it_may(local, obstacle):
    table = local.build("t")
    deletion = local.dropped(table)
    with obstacle(Path(table.manifests[0])) as remedy, bound_by_permissions():
        error = local.blocked(deletion)
    assert local.at("t/metadata/") in error and remedy in error
    assert (local.purge(deletion)["outcome"], local.files()) == ("erased", set())


def test_an_unwritable_directory_whose_files_stay_blocks_nothing(local):
    table = local.build("t", properties={"gc.enabled": "false"})
    deletion = local.dropped(table)
    with unwritable_directory(Path(table.data_files[0])), bound_by_permissions():
        assert kept(local.purge(deletion)) == {"gc-disabled": 3}
