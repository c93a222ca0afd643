"""Reads a JSON file, plain or compressed, within a size limit, and checks the types of its fields.

A field that is null counts as absent.
"""

import codecs
import zlib
from typing import Any, TypeVar

import orjson
import zstandard

from lifecycle.iceberg.errors import Unreadable

_GZIP_MAGIC = b"\x1f\x8b"
# Writers make one. Each costs a copy of the rest of the file.
_MAX_GZIP_MEMBERS = 16
# Of a frame, or of one of the skippable frames with which some compressors begin.
_ZSTANDARD_MAGIC = (b"\x28\xb5\x2f\xfd", *(bytes([0x50 + n]) + b"\x2a\x4d\x18" for n in range(16)))
_ZSTANDARD_STEP = 2**20
_KINDS = {str: "a string", int: "an integer", list: "an array", dict: "an object"}
T = TypeVar("T")


def decompress_json(content: bytes, limit: int) -> bytes:
    """Return the file's text. Writers disagree on how to name a compressed file, so its bytes decide."""
    if len(content) > limit:
        raise Unreadable(f"it is larger than the limit of {limit:,} bytes")
    if content.startswith(_GZIP_MAGIC):
        content = _gunzip(content, limit)
    elif content.startswith(_ZSTANDARD_MAGIC):
        content = _unzstd(content, limit)
    return content.removeprefix(codecs.BOM_UTF8)


def parse_json(text: bytes) -> Any:
    """Parse JSON text. Raises `Unreadable` if it is not valid."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise Unreadable(f"it is not valid JSON: {error}") from None


def optional_field(parent: dict[str, Any], key: str, kind: type[T]) -> T | None:
    """Return a field's value, or None if it is absent. Raises `Unreadable` if it has another type."""
    value = parent.get(key)
    if value is None or type(value) is kind:
        return value
    raise Unreadable(f'its "{key}" is not {_KINDS[kind]}')


def required_field(parent: dict[str, Any], key: str, kind: type[T]) -> T:
    """Return a field's value. Raises `Unreadable` if it is absent or has another type."""
    value = optional_field(parent, key, kind)
    if value is None:
        raise Unreadable(f'it lacks a "{key}"')
    return value


def path_field(parent: dict[str, Any], key: str) -> str:
    """Return a field that must be a string and not empty."""
    value = parent.get(key)
    if type(value) is str and value:
        return value
    required_field(parent, key, str)
    raise Unreadable(f'its "{key}" is empty')


def array_field(parent: dict[str, Any], key: str, kind: type[T]) -> list[T]:
    """Return an array whose items must all be of one type. An absent one is empty."""
    items = optional_field(parent, key, list) or []
    if not set(map(type, items)) <= {kind}:
        raise Unreadable(f'an item of its "{key}" is not {_KINDS[kind]}')
    return items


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


def _unzstd(content: bytes, limit: int) -> bytes:
    inflated = bytearray()
    try:
        with zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True) as stream:
            while piece := stream.read(_ZSTANDARD_STEP):
                inflated += piece
                if len(inflated) > limit:
                    raise Unreadable(f"it inflates past the limit of {limit:,} bytes")
    except zstandard.ZstdError as error:
        raise Unreadable(f"its zstd stream is corrupt: {error}") from None
    # This reader takes a cut for the end. Half a text fails as JSON, but no text would pass for a stub.
    if not inflated.strip():
        raise Unreadable("it is cut short: its zstd stream holds no text")
    return bytes(inflated)
