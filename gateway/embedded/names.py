"""Validates names and locations, and chooses the default directory of a namespace or a new table."""

import hashlib
import re
import secrets
import unicodedata
from collections.abc import Sequence

from gateway.embedded.errors import BadRequest
from lifecycle.errors import BadInput
from lifecycle.names import MAX_NAME_LENGTH, Namespace, TableName, check_storable
from lifecycle.text.locations import canonical

SEPARATOR = "\x1f"
# These two keep a default location far below S3's 1,024 bytes for a key.
_MAX_DIRECTORY_LEVELS = 6
_MAX_DIRECTORY_NAME = 48
_ABSOLUTE = re.compile(r"(?:/|[A-Za-z][A-Za-z0-9+.-]*://)[^\x00]+")


def checked_name(name: str) -> str:
    """Return the name, or raise a 400 if it is empty or cannot be stored."""
    if not name:
        raise BadRequest("A name or a namespace level must not be empty.")
    try:
        check_storable(name)
    except BadInput as error:
        raise BadRequest(str(error)) from None
    return name


def checked_namespace(levels: Sequence[str]) -> Namespace:
    """Return the levels as a namespace, or raise a 400 if they do not make one."""
    if not levels:
        raise BadRequest("A namespace needs at least one level.")
    namespace = tuple(map(checked_name, levels))
    if len(SEPARATOR.join(namespace)) > MAX_NAME_LENGTH:  # it has to fit in a URL
        raise BadRequest(f"The levels of a namespace may have at most {MAX_NAME_LENGTH} characters together.")
    return namespace


def checked_location(location: str) -> str:
    """Return the location without a trailing slash, or raise a 400 if it is not absolute."""
    trimmed = location.rstrip("/")
    if not _ABSOLUTE.fullmatch(canonical(trimmed)):
        raise BadRequest(f"{location!r} is not a location. Write it like s3://bucket/path or file:///path.")
    return trimmed


def default_location(warehouse: str, table: TableName, namespace_location: str | None) -> str:
    """Return a directory that no other table has had.

    The name is only a hint; the random part makes it unique.
    """
    if namespace_location:
        parent = checked_location(namespace_location)
    else:
        parent = default_namespace_location(warehouse, table.namespace)
    return f"{parent}/{_directory_name(table.name)}-{secrets.token_hex(8)}"


def default_namespace_location(warehouse: str, namespace: Namespace) -> str:
    """Return the directory of a namespace that has no `location` of its own.

    No two namespaces get the same one, since a client may put a table at `<location>/<name>`.
    """
    root = f"file://{warehouse}" if warehouse.startswith("/") else warehouse
    directories = tuple(map(_directory_name, namespace[:_MAX_DIRECTORY_LEVELS]))
    location = root + "/".join(directories)
    if directories == namespace:
        return location
    # No directory name has a dot, so no other namespace's name can spell this.
    return f"{location}.{hashlib.sha256(SEPARATOR.join(namespace).encode()).hexdigest()[:16]}"


def _directory_name(name: str) -> str:
    # Clients parse locations as URLs, each in its own way, so only what no parser minds is kept.
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_-]+", "_", unaccented).strip("_-")[:_MAX_DIRECTORY_NAME] or "x"
