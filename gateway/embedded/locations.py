"""Which locations the catalog takes, and which directory a new table gets."""

import re
import secrets
import unicodedata

from gateway.embedded.errors import BadRequest
from lifecycle.locations import canonical
from lifecycle.names import TableName

# These two keep a default location far below S3's 1,024 bytes for a key.
_MAX_DIRECTORY_LEVELS = 6
_MAX_DIRECTORY_NAME = 48

_ABSOLUTE = re.compile(r"(?:/|[A-Za-z][A-Za-z0-9+.-]*://)[^\x00]+")


def checked_location(location: str) -> str:
    """The location as it was given, without a trailing slash."""
    trimmed = location.rstrip("/")
    if not _ABSOLUTE.fullmatch(canonical(trimmed)):
        raise BadRequest(f"{location!r} is not a location. Write it like s3://bucket/path or file:///path.")
    return trimmed


def default_location(warehouse: str, table: TableName, namespace_location: str | None) -> str:
    """A directory that no other table has had. The name is only a hint; the random part makes it unique."""
    if namespace_location:
        parent = checked_location(namespace_location)
    else:
        root = f"file://{warehouse}" if warehouse.startswith("/") else warehouse
        parent = root + "/".join(map(_directory_name, table.namespace[:_MAX_DIRECTORY_LEVELS]))
    return f"{parent}/{_directory_name(table.name)}-{secrets.token_hex(8)}"


def _directory_name(name: str) -> str:
    # Clients parse locations as URLs, each in its own way, so only what no parser minds is kept.
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_-]+", "_", unaccented).strip("_-")[:_MAX_DIRECTORY_NAME] or "x"
