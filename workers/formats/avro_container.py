"""The framing of an Avro file: a header, then blocks of records that each end in the header's marker."""

from typing import NamedTuple

from workers.formats.errors import Unreadable

_MAGIC = b"Obj\x01"
_MARKER_BYTES = 16
# Iceberg writes about ten. Each costs a turn of a Python loop.
_MAX_HEADER_FIELDS = 1_000
_MAX_BLOCKS = 2_000_000

# Its number of records, then three offsets: of the block, of its data, and of the marker after that.
# A plain tuple, because PyIceberg gives every entry of a manifest a block of its own.
Block = tuple[int, int, int, int]


class Container(NamedTuple):
    content: bytes
    schema: bytes
    codec: str
    marker: bytes
    blocks: list[Block]
    records: int

    def data(self, block: Block) -> memoryview:
        return memoryview(self.content)[block[2] : block[3]]

    def span(self, blocks: list[Block]) -> memoryview:
        """Consecutive blocks as they are stored, framing included."""
        return memoryview(self.content)[blocks[0][1] : blocks[-1][3] + _MARKER_BYTES]


def open_container(content: bytes) -> Container:
    """Account for every byte of the file, without inflating or decoding any."""
    if not content.startswith(_MAGIC):
        raise Unreadable("it is not an Avro file" if content else "it is empty")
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


def frame_header(schema: bytes, codec: str, marker: bytes) -> bytes:
    fields = (b"avro.schema", schema, b"avro.codec", codec.encode())
    return b"".join([_MAGIC, _long(2), *(_long(len(field)) + field for field in fields), _long(0), marker])


def frame_block(records: int, data: bytes, marker: bytes) -> list[bytes]:
    return [_long(records), _long(len(data)), data, marker]


def _read_header(content: bytes) -> tuple[dict[bytes, bytes], int]:
    header = {}
    fields = 0
    count, position = _read_long(content, len(_MAGIC))
    while count:
        if count < 0:  # Avro's way to say that a size in bytes follows
            _, position = _read_long(content, position)
        fields += abs(count)
        if fields > _MAX_HEADER_FIELDS:
            raise Unreadable("its header is corrupt")
        for _ in range(abs(count)):
            key, position = _read_bytes(content, position)
            header[key], position = _read_bytes(content, position)
        count, position = _read_long(content, position)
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
            records, data = _read_long(content, start)
            size, data = _read_long(content, data)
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
    size, position = _read_long(content, position)
    if size < 0:
        raise Unreadable("its header is corrupt")
    if position + size > len(content):
        raise IndexError
    return content[position : position + size], position + size


def _read_long(content: bytes, position: int) -> tuple[int, int]:
    zigzag = shift = 0
    while (byte := content[position]) & 0x80:
        zigzag |= (byte & 0x7F) << shift
        shift += 7
        position += 1
        if shift > 63:
            raise Unreadable(f"it is corrupt: a number does not end at byte {position}")
    zigzag |= byte << shift
    return (zigzag >> 1) ^ -(zigzag & 1), position + 1


def _long(size: int) -> bytes:
    encoded = bytearray()
    size <<= 1
    while size > 0x7F:
        encoded.append(size & 0x7F | 0x80)
        size >>= 7
    encoded.append(size)
    return bytes(encoded)
