"""Keeps secrets out of the ledger."""

import re
from collections.abc import Mapping

_SECRET_KEY = re.compile(
    r"secret|passw|pwd|passphrase|token|credential|authorization|signature|connection.?string"
    r"|(?:access|account|api|private|shared|signing|encryption|sse)[._-]?key|(?:^|[._-])sas(?:$|[._-])",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"://[^/@\s:]{0,200}:[^/@\s]{1,500}@"
    r"|(?:password|pwd|secret|token|sig|signature|accountkey)=|PRIVATE KEY-----",
    re.IGNORECASE,
)


def redacted(properties: Mapping[str, object]) -> dict[str, str | None]:
    """With None in place of each value that looks like a secret, by its key or by itself."""
    return {
        key: None if _SECRET_KEY.search(key) or _SECRET_VALUE.search(str(value)) else str(value)
        for key, value in properties.items()
        if value is not None
    }
