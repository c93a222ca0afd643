"""From a stored JSON file, plain or gzipped, to its value, within a limit."""

import zlib
from typing import Any

import orjson

from workers.formats.errors import Unreadable

_GZIP_MAGIC = b"\x1f\x8b"
# Writers make one. Each costs a copy of the rest of the file.
_MAX_GZIP_MEMBERS = 16


def unpack(content: bytes, limit: int) -> bytes:
    """The file's text. Writers disagree on how to name a gzipped file, so its first bytes decide."""
    if len(content) > limit:
        raise Unreadable(f"it is larger than the limit of {limit:,} bytes")
    return _gunzip(content, limit) if content.startswith(_GZIP_MAGIC) else content


def parse(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise Unreadable(f"it is not valid JSON: {error}") from None


def _gunzip(content: bytes, limit: int) -> bytes:
    inflated = b""
    for _ in range(_MAX_GZIP_MEMBERS):
        member = zlib.decompressobj(16 + zlib.MAX_WBITS)
        try:
            inflated += member.decompress(content, limit + 1 - len(inflated))
        except zlib.error as error:
            raise Unreadable(f"its gzip stream is corrupt: {error}") from None
        if len(inflated) > limit:
            raise Unreadable(f"it inflates past the limit of {limit:,} bytes")
        if not member.eof:
            raise Unreadable("it is cut short: its gzip stream does not end")
        content = member.unused_data
        if not content.startswith(_GZIP_MAGIC):
            return inflated
    raise Unreadable(f"its gzip stream has more than {_MAX_GZIP_MEMBERS} members")
