"""Inflating a block of an Avro file, within a limit."""

import bz2
import zlib
from collections.abc import Callable

import pyarrow
import zstandard

from lifecycle.iceberg.errors import Unreadable

# The most that one stored byte can become under deflate.
MAX_DEFLATE_RATIO = 1032
# Four stored bytes of Zstandard can become 128 KiB, so a step of this size overshoots by 32 MiB at most.
_ZSTANDARD_STEP = 1024


class PastLimit(Exception):
    """The block holds more than the caller has room for."""


def inflate(codec: str, data: memoryview, limit: int) -> bytes:
    if codec not in _CODECS:
        raise Unreadable(f"it is compressed with {codec!r}, which is not supported")
    try:
        inflated = _CODECS[codec](data, limit)
    except (OSError, ValueError, zlib.error, zstandard.ZstdError, pyarrow.ArrowException) as error:
        raise Unreadable(f"one of its {codec} blocks is corrupt: {error}") from None
    if len(inflated) > limit:
        raise PastLimit
    return inflated


def _deflate(data: memoryview, limit: int) -> bytes:
    # Bytes after the stream's end are no damage: Python's Avro writers leave part of a checksum there.
    stream = zlib.decompressobj(-zlib.MAX_WBITS)
    return _if_whole(stream.decompress(data, limit + 1), stream.eof, limit)


def _bzip2(data: memoryview, limit: int) -> bytes:
    stream = bz2.BZ2Decompressor()
    return _if_whole(stream.decompress(data, limit + 1), stream.eof, limit)


def _zstandard(data: memoryview, limit: int) -> bytes:
    # Java's frames do not declare their size, and this stream takes no limit, so it is fed in steps.
    stream = zstandard.ZstdDecompressor().decompressobj()
    pieces = []
    size = 0
    for start in range(0, len(data), _ZSTANDARD_STEP):
        pieces.append(stream.decompress(data[start : start + _ZSTANDARD_STEP]))
        size += len(pieces[-1])
        if size > limit:
            raise PastLimit
    return _if_whole(b"".join(pieces), stream.eof, limit)


def _snappy(data: memoryview, limit: int) -> bytes:
    size = 0
    for index, byte in enumerate(data[:5]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    if size > limit:
        raise PastLimit
    inflated: bytes = pyarrow.decompress(data[:-4], size, codec="snappy", asbytes=True)
    if zlib.crc32(inflated).to_bytes(4, "big") != data[-4:]:
        raise ValueError("its checksum is wrong")
    return inflated


def _if_whole(inflated: bytes, ended: bool, limit: int) -> bytes:
    if not ended and len(inflated) <= limit:
        raise ValueError("its stream does not end")
    return inflated


_CODECS: dict[str, Callable[[memoryview, int], bytes]] = {
    "null": lambda data, limit: bytes(data),
    "deflate": _deflate,
    "bzip2": _bzip2,
    "snappy": _snappy,
    "zstandard": _zstandard,
}
