"""The text of an audit entry, and its hash. Nothing slow is imported, since commands use this."""

import hashlib
import json
from typing import Any

from lifecycle.text.discretion import without_other_tables

FORMAT = 1
FIRST_HASH = "0" * 64
RECEIPT_ACTION = "purged"
# What a receipt shows of its entry besides the details.
_AROUND_RECEIPT = ("format", "sequence", "previous", "hash")

canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def hash_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def exported(text: str, its_hash: str) -> str:
    """The entry as one line of an export. It is not parsed, so that even a damaged entry can be exported."""
    return f'{text.removesuffix("}")},"hash":"{its_hash}"}}'


def hash_as_exported(line: str) -> str | None:
    """The hash of the text that `exported` would have made this line of, if it could have."""
    text, _, rest = line.rstrip().rpartition(',"hash":"')
    return hash_of(text + "}") if len(rest) == len(FIRST_HASH + '"}') and text.isascii() else None


def receipt_in(entry: dict[str, Any]) -> dict[str, Any]:
    return {**entry["details"], **{key: entry[key] for key in _AROUND_RECEIPT}}


def entry_of(receipt: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `receipt_in`. Every field of the receipt ends up in the entry."""
    return {
        "action": RECEIPT_ACTION,
        "actor": receipt.get("purged_by"),
        "at": receipt.get("purged_at"),
        "deletion_id": receipt.get("deletion_id"),
        "details": {key: value for key, value in receipt.items() if key not in _AROUND_RECEIPT},
        **{key: receipt.get(key) for key in _AROUND_RECEIPT},
    }


def discreet_copy(receipt: dict[str, Any]) -> dict[str, Any] | None:
    """What a caller with a scope gets of a receipt that names other tables. It has a hash of its own."""
    if (copy := without_other_tables(receipt)) == receipt:
        return None
    entry = entry_of(copy := copy | {"withheld": True})
    del entry["hash"]
    return dict(copy, hash=hash_of(canonical(entry)))
