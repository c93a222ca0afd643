"""Avro's whole numbers: zigzag, seven bits to a byte."""

from lifecycle.iceberg.errors import Unreadable


def read_long(content: bytes, position: int) -> tuple[int, int]:
    """The number, and the position after it. An IndexError if the content ends first."""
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
    """Of a number that is not negative."""
    encoded = bytearray()
    size <<= 1
    while size > 0x7F:
        encoded.append(size & 0x7F | 0x80)
        size >>= 7
    encoded.append(size)
    return bytes(encoded)
