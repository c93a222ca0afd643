"""From a stored JSON file, plain or compressed, to its value, within a limit."""

import codecs
import zlib
from typing import Any

import orjson
import zstandard

from lifecycle.iceberg.errors import Unreadable

_GZIP_MAGIC = b"\x1f\x8b"
# Writers make one. Each costs a copy of the rest of the file.
_MAX_GZIP_MEMBERS = 16
# Of a frame, or of one of the skippable frames with which some compressors begin.
_ZSTANDARD_MAGIC = (b"\x28\xb5\x2f\xfd", *(bytes([0x50 + n]) + b"\x2a\x4d\x18" for n in range(16)))
_ZSTANDARD_STEP = 2**20


def unpack(content: bytes, limit: int) -> bytes:
    """Return the file's text. Writers disagree on how to name a compressed file, so its bytes decide."""
    if len(content) > limit:
        raise Unreadable(f"it is larger than the limit of {limit:,} bytes")
    if content.startswith(_GZIP_MAGIC):
        content = _gunzip(content, limit)
    elif content.startswith(_ZSTANDARD_MAGIC):
        content = _unzstd(content, limit)
    return content.removeprefix(codecs.BOM_UTF8)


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
