"""Keeps secrets out of the ledger and the events feed."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

REDACTED = "[redacted]"

_SECRET_KEY = re.compile(
    r"secret|passw|pwd|passphrase|token|credential|authorization|signature|connection.?string|key.metadata"
    r"|(?:access|account|api|private|shared|signing|encryption|sse)[._-]?key|(?:^|[._-])sas(?:$|[._-])",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"://[^/@\s:]{0,200}:[^/@\s]{1,500}@"
    r"|(?:password|pwd|secret|token|sig|signature|accountkey)=|PRIVATE KEY-----",
    re.IGNORECASE,
)
_cached_key_search = lru_cache(1024)(_SECRET_KEY.search)


def redacted(properties: Mapping[str, object]) -> dict[str, str | None]:
    """Return the properties with None for each value that looks like a secret, by its key or by itself."""
    return {
        key: None if _SECRET_KEY.search(key) or _SECRET_VALUE.search(str(value)) else str(value)
        for key, value in properties.items()
        if value is not None
    }


def redacted_document(value: Any, *, secret: bool = False) -> Any:
    """Return JSON with REDACTED for each value that looks secret or lies under a key that does."""
    if isinstance(value, dict):
        return {
            key: redacted_document(item, secret=secret or _is_secret_key(key)) for key, item in value.items()
        }
    if isinstance(value, list):
        return [redacted_document(item, secret=secret) for item in value]
    # This runs while a request waits, and few values have a mark that makes the pattern worth trying.
    marked = isinstance(value, str) and ("=" in value or "@" in value or "-----" in value)
    return REDACTED if secret or (marked and _SECRET_VALUE.search(value)) else value


def _is_secret_key(key: str) -> bool:
    return (_cached_key_search(key) if len(key) < 100 else _SECRET_KEY.search(key)) is not None
