"""Finding out which objects S3 copies to other buckets, where no delete of a version follows them."""

from collections.abc import Sequence
from typing import Any

from lifecycle.storage.interface import Replication
from lifecycle.storage.s3 import keys
from lifecycle.storage.s3.connection import Connection, Refused
from lifecycle.text.locations import overlap

_NO_RULES = "ReplicationConfigurationNotFoundError"


def replication_of(connection: Connection, directory: str, samples: Sequence[str]) -> Replication:
    """Read a versioned bucket's rules for the directory, and ask the sample files if they were replicated.

    The files also tell of a rule that is gone or may not be read, and of being replicas themselves.
    """
    bucket, unchecked = keys.split(directory)[0], None
    try:
        rules = _rules(connection, bucket)
    except Refused as refusal:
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
    except Refused as refusal:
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
    except Refused as refusal:
        if refusal.may_pass:
            raise
        return False
