"""Works out which objects a request to sign is about."""

import posixpath
import re
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import parse_qs, unquote, unquote_plus, urlsplit
from xml.etree import ElementTree

from gateway.catalog.limits import too_many
from lifecycle.errors import BadInput

# S3's own limits are 1,000 keys in a delete, and 1,024 bytes in a key.
_MAX_KEYS, _LONGEST_PATH = 1000, 1100
_BUCKET_IN_HOST = re.compile(r"(.+)\.s3[.-]|([^.]+)\.")
_OBJECT = re.compile(r"s3://[^/\0]+/[^\0]+")


@dataclass(frozen=True)
class S3Request:
    # Each `s3://` path that the signer or the store may take the request to mean.
    paths: frozenset[str]
    deletes: bool
    # The buckets of a bulk delete whose keys the client has not shown.
    buckets: frozenset[str] = frozenset()

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        """Read the body of a request to sign. One without a URI is about no object."""
        try:
            # Parsers that follow the WHATWG's standard read a backslash as a slash.
            url = urlsplit(str(document.get("uri") or "").replace("\\", "/"))
        except ValueError as error:
            raise BadInput(f"The URI to sign is not a URL: {error}.") from None
        method, query = str(document.get("method")).upper(), parse_qs(url.query, keep_blank_values=True)
        spellings = {decode(url.path)[:_LONGEST_PATH] for decode in (unquote, unquote_plus)}
        spellings |= {posixpath.normpath(path) for path in spellings if path}
        # The URL does not say whether the bucket is in the host or in the path.
        paths = {f"s3:/{path}" for path in spellings}
        if in_host := _BUCKET_IN_HOST.match((url.hostname or "")[:300]):
            paths |= {f"s3://{in_host[1] or in_host[2]}{path}" for path in spellings}
        in_bulk = method == "POST" and "delete" in query
        buckets = {path.removeprefix("s3://").partition("/")[0] for path in paths}
        if in_bulk and not document.get("body"):
            return cls(frozenset(), True, frozenset(f"s3://{bucket}/" for bucket in buckets if bucket))
        keys = _keys_in(str(document["body"])) if in_bulk else query.get("prefix", [])[:1]
        paths |= {f"s3://{bucket}/{key[:_LONGEST_PATH]}" for bucket in buckets for key in keys}
        usable = (path for path in paths if _OBJECT.fullmatch(path))
        return cls(frozenset(usable), in_bulk or method == "DELETE")


def _keys_in(delete_objects: str) -> list[str]:
    unreadable = BadInput(
        "The request to sign deletes objects, but its body is not a plain XML list of them."
    )
    # Entities that a document type declares can make a small text huge.
    if "<!DOCTYPE" in delete_objects:
        raise unreadable
    if delete_objects.count("<") > 20 * _MAX_KEYS:
        raise too_many("keys to delete", _MAX_KEYS)
    try:
        keys = ElementTree.fromstring(delete_objects).findall(".//{*}Key")
    except (ElementTree.ParseError, ValueError):
        raise unreadable from None
    if len(keys) > _MAX_KEYS:
        raise too_many("keys to delete", _MAX_KEYS)
    return ["".join(key.itertext()) for key in keys]
