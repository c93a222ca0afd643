"""Decoding a few fields of every record of an Avro file. rugo does the work, and releases the GIL for it."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from rugo import avro

from lifecycle.iceberg.avro_codecs import MAX_DEFLATE_RATIO, PastLimit, inflate
from lifecycle.iceberg.avro_container import Block, Container, frame_block, frame_header
from lifecycle.iceberg.avro_schema import Field, project
from lifecycle.iceberg.errors import Unreadable

MAX_RECORDS = 2_000_000
MAX_INFLATED_BYTES = 512 * 2**20

# rugo inflates several times as fast as a loop over zlib, but takes no limit. So it is handed deflated
# blocks only in runs that cannot exceed 128 MiB, and only from files small enough to bound its time
# (Iceberg aims at manifests of 8 MiB). Of those runs, only the text that is kept counts against the limit.
_RUN_BYTES = 128 * 2**20 // MAX_DEFLATE_RATIO
_MAX_FILE_LEFT_DEFLATED = 10 * 2**20


def read_columns(container: Container, required: Field, *optional: Field) -> list[list[Any]]:
    """One list of values for each field. An optional field that the file lacks is None throughout."""
    if container.records > MAX_RECORDS:
        raise Unreadable(f"it has more than the limit of {MAX_RECORDS:,} entries")
    fields = (required, *optional)
    schema, names = project(container.schema, fields)
    if required not in names:
        raise Unreadable(f"its records have no {required.names[0]}")
    _check_empty_blocks(container)
    columns: dict[Field, list[Any]] = {field: [] for field in names}
    room = MAX_INFLATED_BYTES
    try:
        for run in _runs(container.blocks):
            piece, inflated = _as_file(container, run, schema, room)
            kept = 0
            for field, values in _decode(piece, names):
                columns[field] += values
                if field.type != "long":
                    kept += sum(map(len, filter(None, values)))
            room -= max(inflated, kept)
            if room < 0:
                raise PastLimit
    except PastLimit:
        raise Unreadable(f"it inflates past the limit of {MAX_INFLATED_BYTES:,} bytes") from None
    if any(len(values) != container.records for values in columns.values()):
        raise Unreadable("it is corrupt: its blocks do not hold as many records as they say")
    return [columns.get(field) or [None] * container.records for field in fields]


def _check_empty_blocks(container: Container) -> None:
    """rugo passes over a block that declares no records, whatever it holds."""
    try:
        for block in container.blocks:
            if not block[0] and (data := container.data(block)):
                inflate(container.codec, data, 0)
    except PastLimit:
        raise Unreadable("it is corrupt: a block that declares no records is not empty") from None


def _runs(blocks: list[Block]) -> Iterator[list[Block]]:
    """Consecutive blocks of at most `_RUN_BYTES` in all. A larger block is a run of its own."""
    first = 0
    while first < len(blocks):
        stop = bisect_right(blocks, blocks[first][1] + _RUN_BYTES, first + 1, key=itemgetter(3))
        yield blocks[first:stop]
        first = stop


def _as_file(container: Container, run: list[Block], schema: bytes, room: int) -> tuple[bytes, int]:
    """The run as an Avro file that is safe to hand to rugo, and how many bytes were inflated to make it."""
    if container.codec == "null" or (
        container.codec == "deflate"
        and run[-1][3] - run[0][1] <= _RUN_BYTES
        and len(container.content) <= _MAX_FILE_LEFT_DEFLATED
    ):
        return frame_header(schema, container.codec, container.marker) + container.span(run), 0
    parts = [frame_header(schema, "null", container.marker)]
    inflated = 0
    for block in run:
        data = inflate(container.codec, container.data(block), room - inflated)
        inflated += len(data)
        parts += frame_block(block[0], data, container.marker)
    return b"".join(parts), inflated


def _decode(piece: bytes, names: dict[Field, str]) -> list[tuple[Field, list[Any]]]:
    try:
        with avro.read_avro(piece, columns=list(names.values()), max_threads=1) as batches:
            return [
                (field, batch.column(name.encode()).to_pylist())
                for batch in batches
                for field, name in names.items()
            ]
    except Exception as error:  # rugo does not document what it raises
        raise Unreadable(f"its records are corrupt: {error}") from None
