"""Checks one storage root: what its bucket keeps, and Icebin's rights, tried on a file of its own."""

import os
from contextlib import suppress
from typing import Any

from gateway.doctor.checks import (
    PROBE_PREFIX,
    CannotCheck,
    CheckContext,
    Finding,
    Findings,
    failed,
    http_clock_finding,
    ok,
    warning,
)
from lifecycle.ledger.transaction import utc_now
from lifecycle.settings.model import Root
from lifecycle.storage.interface import StorageError, Undeletable
from lifecycle.storage.registry import Storage, access_for
from lifecycle.storage.s3 import keys
from lifecycle.storage.s3.connection import Connection
from lifecycle.storage.s3.protection import BucketProtection, VersioningUnknown

_CONTENT = b"A probe of icebin doctor. It is safe to delete.\n"
_DELETE_RIGHTS = "s3:DeleteObject, and on a versioned bucket s3:DeleteObjectVersion"


def rights(patient: CheckContext, root: Root) -> Findings:
    """Check that Icebin can list, write, read and delete under a root, and warn of what its bucket keeps."""
    storage = Storage(patient.storage_settings)
    [directory] = storage.resolve([patient.probe_directory(root)])
    if _is_local(root) and not os.path.isdir(root.url):
        yield failed(f"{root.url} is not a directory here.", "Mount or create it, or correct storage.roots.")
        return
    try:
        storage.check_supported(directory)
        any(storage.scan(directory))
    except StorageError as error:
        yield _denied(root, error, "s3:ListBucket, s3:ListBucketVersions and s3:GetBucketVersioning")
        return
    if not _is_local(root):
        bucket = _Bucket(patient, root)
        yield from bucket.findings()
        try:
            # First without a file, so that no probe is written that would stay.
            storage.check_deletable([f"{directory}probe"])
            yield from _replication(storage, root)
        except StorageError as error:
            yield _denied(root, error, _DELETE_RIGHTS)
            return
        if bucket.locks_new_files:
            raise CannotCheck(f"No probe was written under {root.url}, since object lock might keep it.")
    patient.require_probes()
    try:
        yield _try_probe(patient, root, storage, f"{directory}probe")
    finally:
        left = _remove_probe(patient, directory)
    yield from left


def _replication(storage: Storage, root: Root) -> Findings:
    replication = storage.replication(root.url)
    if replication.prefixes:
        yield warning(
            f"Files under {root.url} are replicated. No purge deletes a replica, so purges end partial.",
            f"Erase the replicas of purged tables in: {', '.join(replication.destinations)}.",
        )
    if replication.unchecked:
        yield warning(
            f"Receipts will say that replication could not be checked. {replication.unchecked}",
            "Let Icebin read the bucket's replication rules, if the server has any.",
        )


def _try_probe(context: CheckContext, root: Root, storage: Storage, path: str) -> Finding:
    try:
        if unwritable := _write(context, root, storage, path):
            return unwritable
        try:
            content = storage.read(path, len(_CONTENT))
        except StorageError as error:
            return _denied(root, error, "s3:GetObject")
        storage.delete([path])
        if content != _CONTENT or storage.find([path]):
            return failed(
                f"A probe under {root.url} read back wrong, or was still there after its delete.",
                "Point Icebin at the storage itself, not at a cache or a replica.",
            )
    except StorageError as error:
        return _denied(root, error, _DELETE_RIGHTS)
    return ok(f"Icebin can list, write, read and delete under {root.url}")


def _write(context: CheckContext, root: Root, storage: Storage, path: str) -> Finding | None:
    try:
        storage.write(path, _CONTENT)
    except StorageError as error:
        # On a disk, it is the same right that deletes. On S3, only the embedded catalog writes.
        if _is_local(root) or context.is_embedded:
            return _denied(root, error, "s3:PutObject")
        return warning(
            f"Reading and deleting were not tried on a real file. {error}",
            f"Icebin needs no more. To have them tried, allow s3:PutObject on {root.url}{PROBE_PREFIX}*",
        )
    return None


def _remove_probe(context: CheckContext, directory: str) -> list[Finding]:
    """Delete the probe file with its versions, whatever the settings say of those of tables."""
    settings = context.storage_settings
    for versions in dict.fromkeys(["delete", settings.versions]):
        storage = Storage(settings.model_copy(update={"versions": versions}))
        with suppress(StorageError):
            storage.delete([file.path for file in storage.find([f"{directory}probe"])])
            storage.prune(directory)
            if not any(storage.scan(directory)) and not storage.keeps_versions(directory):
                return []
    return [warning(f"A probe, or an old version of it, may be left under {directory}", "Delete it.")]


def _denied(root: Root, error: StorageError, action: str) -> Finding:
    if isinstance(error, Undeletable):
        return failed(f"Purges under {root.url} will block. {error.cause}", error.remedy)
    if _is_local(root):
        return failed(str(error), f"Let the user that Icebin runs as read and write under {root.url}")
    return failed(str(error), f"Check the endpoint, bucket and keys of this root, and allow {action}.")


class _Bucket:
    def __init__(self, context: CheckContext, root: Root) -> None:
        self._name, self._versions = keys.split(root.url)[0], context.settings.storage.versions
        self._connection = Connection(access_for(root, context.settings.storage.s3))
        self.locks_new_files = False

    def findings(self) -> Findings:
        protection = BucketProtection(self._connection)
        try:
            if not protection.is_versioned(self._name):
                return
        except VersioningUnknown:
            yield warning(
                f"Icebin may not ask whether s3://{self._name} keeps versions, so receipts say that it may.",
                "Allow s3:GetBucketVersioning.",
            )
            return
        yield self._versioned()
        try:
            has_lock = protection.has_object_lock(self._name)
        except StorageError as error:
            self.locks_new_files = True
            # Only a purge that deletes versions has to know.
            judge = failed if self._versions == "delete" else warning
            yield judge(str(error), "Let Icebin read the bucket's object lock configuration.")
            return
        if has_lock:
            self.locks_new_files = "Rule" in self._lock_configuration()
            yield warning(
                f"s3://{self._name} has object lock. No purge can delete a file while it is locked.",
                "Give these tables a policy whose minimum is as long as the lock: icebin policy set --help",
            )

    def _versioned(self) -> Finding:
        if self._versions == "keep":
            return warning(
                f"s3://{self._name} is versioned, and purges leave the old versions, so they erase nothing.",
                'Set storage.versions = "delete", or expire old versions with a lifecycle rule.',
            )
        return warning(
            f"s3://{self._name} is versioned. A purge deletes every version too, so none can undo it.",
            'None, if purges must erase. To leave old versions, set storage.versions = "keep".',
        )

    def _lock_configuration(self) -> dict[str, Any]:
        with self._connection.attempting(f"read the object lock of s3://{self._name}") as client:
            return dict(client.get_object_lock_configuration(Bucket=self._name)["ObjectLockConfiguration"])


def clock(patient: CheckContext, root: Root) -> Findings:
    """Compare this machine's clock with that of a root's S3 server."""
    from botocore.exceptions import ClientError

    bucket = keys.split(root.url)[0]
    try:
        with Connection(access_for(root, patient.settings.storage.s3)).attempting("ask the time") as client:
            asked = utc_now()
            try:
                answer = client.head_bucket(Bucket=bucket)
            except ClientError as refusal:
                answer = refusal.response  # A clock that is far off is itself a reason to refuse.
    except StorageError:
        raise CannotCheck(f"s3://{bucket} cannot be asked for the time.") from None
    date = answer["ResponseMetadata"]["HTTPHeaders"].get("date")
    yield http_clock_finding(f"s3://{bucket}", date, asked, utc_now())


def _is_local(root: Root) -> bool:
    return root.url.startswith("/")
