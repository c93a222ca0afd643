"""The container format of an Avro file: its header, its blocks of records, and their compression.

Each block ends in the header's sync marker. Blocks are inflated within a limit, and no record is decoded.
"""

import bz2
import zlib
from collections.abc import Callable
from typing import NamedTuple

import pyarrow
import zstandard

from lifecycle.iceberg.errors import EmptyFile, Unreadable

_MAGIC = b"Obj\x01"
_MARKER_BYTES = 16
# Iceberg writes about ten. Each costs a turn of a Python loop.
_MAX_HEADER_FIELDS = 1_000
_MAX_BLOCKS = 2_000_000
# Its number of records, then three offsets: of the block, of its data, and of the marker after that.
# A plain tuple, because PyIceberg gives every entry of a manifest a block of its own.
Block = tuple[int, int, int, int]
# The most that one stored byte can become under deflate.
MAX_DEFLATE_RATIO = 1032
# Four stored bytes of Zstandard can become 128 KiB, so a step of this size overshoots by 32 MiB at most.
_ZSTANDARD_STEP = 1024


class InflateLimitExceeded(Exception):
    """The block holds more than the caller has room for."""


class Container(NamedTuple):
    """An Avro file whose header has been read and whose blocks have been located."""

    content: bytes
    schema: bytes
    codec: str
    marker: bytes
    blocks: list[Block]
    records: int

    def data(self, block: Block) -> memoryview:
        """Return a block's data as it is stored."""
        return memoryview(self.content)[block[2] : block[3]]

    def span(self, blocks: list[Block]) -> memoryview:
        """Return consecutive blocks as they are stored, framing included."""
        return memoryview(self.content)[blocks[0][1] : blocks[-1][3] + _MARKER_BYTES]


def open_container(content: bytes) -> Container:
    """Read the header and locate the blocks. Every byte is accounted for, and none is inflated."""
    if not content.startswith(_MAGIC):
        raise Unreadable("it is not an Avro file") if content else EmptyFile("it is empty")
    try:
        header, position = _read_header(content)
        marker = content[position : position + _MARKER_BYTES]
        if len(marker) < _MARKER_BYTES:
            raise IndexError
    except IndexError:
        raise Unreadable("it is cut short: it ends inside its header") from None
    if b"avro.schema" not in header:
        raise Unreadable("its header has no schema")
    try:
        blocks = _find_blocks(content, position + _MARKER_BYTES, marker)
    except IndexError:
        raise Unreadable("it is cut short: it ends inside a block") from None
    codec = header.get(b"avro.codec", b"null")[:40].decode(errors="replace")
    records = sum([block[0] for block in blocks])
    return Container(content, header[b"avro.schema"], codec, marker, blocks, records)


def inflate(codec: str, data: memoryview, limit: int) -> bytes:
    """Decompress a block. Raises `InflateLimitExceeded` if it holds more than `limit` bytes."""
    if codec not in _CODECS:
        raise Unreadable(f"it is compressed with {codec!r}, which is not supported")
    try:
        inflated = _CODECS[codec](data, limit)
    except (OSError, ValueError, zlib.error, zstandard.ZstdError, pyarrow.ArrowException) as error:
        raise Unreadable(f"one of its {codec} blocks is corrupt: {error}") from None
    if len(inflated) > limit:
        raise InflateLimitExceeded
    return inflated


def frame_header(schema: bytes, codec: str, marker: bytes) -> bytes:
    """Return the header of an Avro file with this schema, codec and sync marker."""
    fields = (b"avro.schema", schema, b"avro.codec", codec.encode())
    return b"".join(
        [_MAGIC, write_long(2), *(write_long(len(field)) + field for field in fields), write_long(0), marker]
    )


def frame_block(records: int, data: bytes, marker: bytes) -> list[bytes]:
    """Return the pieces of one block, to be joined."""
    return [write_long(records), write_long(len(data)), data, marker]


def read_long(content: bytes, position: int) -> tuple[int, int]:
    """Return the zigzag-encoded number at `position`, and the position after it.

    Raises `IndexError` if the content ends first.
    """
    zigzag = shift = 0
    while (byte := content[position]) & 0x80:
        zigzag |= (byte & 0x7F) << shift
        shift += 7
        position += 1
        if shift > 63:
            raise Unreadable(f"it is corrupt: a number does not end at byte {position}")
    zigzag |= byte << shift
    return (zigzag >> 1) ^ -(zigzag & 1), position + 1


def write_long(size: int) -> bytes:
    """Return the zigzag encoding of a number that is not negative."""
    encoded = bytearray()
    size <<= 1
    while size > 0x7F:
        encoded.append(size & 0x7F | 0x80)
        size >>= 7
    encoded.append(size)
    return bytes(encoded)


def _read_header(content: bytes) -> tuple[dict[bytes, bytes], int]:
    header = {}
    fields = 0
    count, position = read_long(content, len(_MAGIC))
    while count:
        if count < 0:  # Avro's way to say that a size in bytes follows
            _, position = read_long(content, position)
        fields += abs(count)
        if fields > _MAX_HEADER_FIELDS:
            raise Unreadable("its header is corrupt")
        for _ in range(abs(count)):
            key, position = _read_bytes(content, position)
            header[key], position = _read_bytes(content, position)
        count, position = read_long(content, position)
    return header, position


def _find_blocks(content: bytes, start: int, marker: bytes) -> list[Block]:
    blocks: list[Block] = []
    length = len(content)
    for _ in range(_MAX_BLOCKS + 1):
        if start == length:
            return blocks
        first, second, third = content[start], content[start + 1], content[start + 2]
        if first == 2 and second & 0x81 == 0x80 and third < 0x80:
            # One record of 64 bytes to 8 KiB, as PyIceberg writes them: worth saving two calls.
            records, size, data = 1, (second & 0x7F) >> 1 | third << 6, start + 3
        else:
            records, data = read_long(content, start)
            size, data = read_long(content, data)
            if records < 0 or size < 0:
                raise Unreadable(f"its block at byte {start} is corrupt: it has a negative size")
        end = data + size
        if content[end : end + _MARKER_BYTES] != marker:
            if end + _MARKER_BYTES > length:
                raise IndexError
            raise Unreadable(f"its block at byte {start} is corrupt: it does not end in the sync marker")
        blocks.append((records, start, data, end))
        start = end + _MARKER_BYTES
    raise Unreadable(f"it has more than the limit of {_MAX_BLOCKS:,} blocks")


def _read_bytes(content: bytes, position: int) -> tuple[bytes, int]:
    size, position = read_long(content, position)
    if size < 0:
        raise Unreadable("its header is corrupt")
    if position + size > len(content):
        raise IndexError
    return content[position : position + size], position + size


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
            raise InflateLimitExceeded
    return _if_whole(b"".join(pieces), stream.eof, limit)


def _snappy(data: memoryview, limit: int) -> bytes:
    size = 0
    for index, byte in enumerate(data[:5]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    if size > limit:
        raise InflateLimitExceeded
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
