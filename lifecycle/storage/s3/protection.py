"""Finds out how a bucket protects data from a delete: versioning, MFA Delete, object lock, replication."""

import math
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from lifecycle.storage.interface import Replication, StorageError
from lifecycle.storage.s3 import keys
from lifecycle.storage.s3.connection import Connection, S3ClientError, in_parallel
from lifecycle.text.locations import overlap

# Longer saves a request now and then, and notices later that a bucket has changed.
_CACHE_SECONDS = 5.0
_UNSUPPORTED = (405, 501)
_NO_LOCK = ("ObjectLockConfigurationNotFoundError", "NoSuchObjectLockConfiguration")
_GONE = ("NoSuchKey", "NoSuchVersion", "404")
_NO_RULES = "ReplicationConfigurationNotFoundError"


class VersioningUnknown(StorageError):
    """The credentials may not read the bucket's versioning state."""


class BucketProtection:
    """Asks about buckets' versioning and object lock, and caches the answers for a few seconds."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._answers: dict[tuple[str, str], tuple[float, bool]] = {}

    def is_versioned(self, bucket: str) -> bool:
        """Tell whether the bucket holds versions. It still does while versioning is suspended."""
        return self._cached(bucket, "versioning", self._ask_versioning)

    def forget_versioning(self, bucket: str) -> None:
        if known := self._answers.get((bucket, "versioning")):
            self._answers[bucket, "versioning"] = (-math.inf, known[1])

    def is_probably_unversioned(self, bucket: str) -> bool:
        """Tell whether the bucket had no versions when last asked, and `is_versioned` would ask again."""
        known = self._answers.get((bucket, "versioning"))
        return known is not None and not known[1] and time.monotonic() - known[0] >= _CACHE_SECONDS

    def has_mfa_delete(self, bucket: str) -> bool:
        return self._versioning(bucket).get("MFADelete") == "Enabled"

    def has_object_lock(self, bucket: str) -> bool:
        return self._cached(bucket, "lock", self._ask_object_lock)

    def locked_keys(self, bucket: str, versions: Sequence[tuple[str, str]]) -> set[str]:
        """Return the keys with a retention in force or a legal hold, among these (key, version id) pairs."""
        if not versions or not self.has_object_lock(bucket):
            return set()
        # HEAD tells both in one request, but leaves out what the caller may not see. These two say so.
        for operation in ("get_object_retention", "get_object_legal_hold"):
            self._ask_version(operation, bucket, *versions[0])
        heads = in_parallel(lambda version: self._ask_version("head_object", bucket, *version), versions)
        now = datetime.now(UTC)
        return {
            key
            for (key, _), head in zip(versions, heads, strict=True)
            if head.get("ObjectLockLegalHoldStatus") == "ON"
            or head.get("ObjectLockRetainUntilDate", now) > now
        }

    def _cached(self, bucket: str, question: str, ask: Callable[[str], bool]) -> bool:
        now = time.monotonic()
        known = self._answers.get((bucket, question))
        if known is None or now - known[0] >= _CACHE_SECONDS:
            known = self._answers[bucket, question] = (now, ask(bucket))
        return known[1]

    def _ask_versioning(self, bucket: str) -> bool:
        return self._versioning(bucket).get("Status") in ("Enabled", "Suspended")

    def _versioning(self, bucket: str) -> dict[str, Any]:
        try:
            with self._connection.attempting(f"tell whether s3://{bucket} keeps versions") as client:
                return dict(client.get_bucket_versioning(Bucket=bucket))
        except S3ClientError as refusal:
            if refusal.status == 501:
                return {}
            if refusal.code == "AccessDenied":
                advice = 'Allow s3:GetBucketVersioning, or set storage.versions = "keep".'
                raise VersioningUnknown(f"{refusal} {advice}") from None
            raise

    def _ask_object_lock(self, bucket: str) -> bool:
        try:
            with self._connection.attempting(f"tell whether s3://{bucket} has object lock") as client:
                answer = client.get_object_lock_configuration(Bucket=bucket)
        except S3ClientError as refusal:
            if refusal.code in _NO_LOCK or refusal.status in _UNSUPPORTED:
                return False
            if refusal.code == "AccessDenied":
                raise StorageError(f"{refusal} Allow s3:GetBucketObjectLockConfiguration.") from None
            raise
        return bool(answer.get("ObjectLockConfiguration", {}).get("ObjectLockEnabled") == "Enabled")

    def _ask_version(self, operation: str, bucket: str, key: str, version_id: str) -> dict[str, Any]:
        try:
            with self._connection.attempting(f"tell whether {keys.join(bucket, key)} is locked") as client:
                return dict(getattr(client, operation)(Bucket=bucket, Key=key, VersionId=version_id))
        except S3ClientError as refusal:
            if refusal.code in _NO_LOCK + _GONE:
                return {}
            if refusal.status == 403:
                advice = "Allow s3:GetObjectVersion, s3:GetObjectRetention and s3:GetObjectLegalHold."
                raise StorageError(f"{refusal} {advice}") from None
            raise


def find_replication(connection: Connection, directory: str, samples: Sequence[str]) -> Replication:
    """Find which files below a versioned bucket's directory have replicas, which no delete reaches.

    It reads the bucket's rules, and asks the sample files if they were replicated. The files also tell of a
    rule that is gone or may not be read, and of being replicas themselves.
    """
    bucket, unchecked = keys.split(directory)[0], None
    try:
        rules = _rules(connection, bucket)
    except S3ClientError as refusal:
        if refusal.may_pass:
            raise
        advice = " Allow s3:GetReplicationConfiguration." if refusal.status == 403 else ""
        rules, unchecked = [], f"{refusal}{advice}"
    prefixes, destinations = set(), set()
    # A disabled rule counts, for what it has copied. So does one with tags, since any file may have them.
    for rule in rules:
        if overlap([prefix := keys.join(bucket, _prefix(rule))], [directory]):
            prefixes.add(max(prefix, directory, key=len))
            destinations.add(rule.get("Destination", {}).get("Bucket", "").rpartition(":")[2])
    if any(_was_replicated(connection, path) for path in samples if not path.startswith(tuple(prefixes))):
        prefixes = {directory}
    return Replication(sorted(prefixes), sorted(destinations - {""}), unchecked)


def _rules(connection: Connection, bucket: str) -> list[dict[str, Any]]:
    try:
        with connection.attempting(f"read the replication rules of s3://{bucket}") as client:
            answer = client.get_bucket_replication(Bucket=bucket)
    except S3ClientError as refusal:
        if refusal.code == _NO_RULES:
            return []
        raise
    return list(answer.get("ReplicationConfiguration", {}).get("Rules", ()))


def _prefix(rule: dict[str, Any]) -> str:
    """Return the rule's key prefix, from whichever of its three places holds it."""
    condition = rule.get("Filter", {})
    return str(rule.get("Prefix") or condition.get("Prefix") or condition.get("And", {}).get("Prefix") or "")


def _was_replicated(connection: Connection, path: str) -> bool:
    bucket, key = keys.split(path)
    try:
        with connection.attempting(f"tell whether {path} was replicated") as client:
            # Even FAILED may mean that only one of several destinations lacks it.
            return "ReplicationStatus" in client.head_object(Bucket=bucket, Key=key)
    except S3ClientError as refusal:
        if refusal.may_pass:
            raise
        return False
