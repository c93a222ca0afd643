"""Decodes a few fields of every record of an Avro file. rugo does the work, and releases the GIL for it.

rugo sees only schemas made here: the plainest that have the same encoding as the file's. It would refuse
some logical types that are valid in a partition (nanosecond timestamps), and it spins for ever on a long
array of items that take no bytes.
"""

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

import orjson
from rugo import avro

from lifecycle.iceberg.avro_container import (
    MAX_DEFLATE_RATIO,
    Block,
    Container,
    InflateLimitExceeded,
    frame_block,
    frame_header,
    inflate,
)
from lifecycle.iceberg.errors import Unreadable

# A manifest's schema has about 4 KB, 70 types and 7 levels.
_MAX_SCHEMA_BYTES = 2**18
_MAX_TYPES = 10_000
_MAX_DEPTH = 32
_PRIMITIVES = {"null", "boolean", "long", "float", "double", "string", "bytes"}
MAX_RECORDS = 2_000_000
MAX_INFLATED_BYTES = 512 * 2**20
# rugo inflates several times as fast as a loop over zlib, but takes no limit. So it is handed deflated
# blocks only in runs that cannot exceed 128 MiB, and only from files small enough to bound its time
# (Iceberg aims at manifests of 8 MiB). Of those runs, only the text that is kept counts against the limit.
_RUN_BYTES = 128 * 2**20 // MAX_DEFLATE_RATIO
_MAX_FILE_LEFT_DEFLATED = 10 * 2**20


class Field(NamedTuple):
    """A field to read, identified by its Iceberg field id."""

    id: int
    # Looked at only where the file gives a field no id.
    names: tuple[str, ...]
    # As Avro calls it. An int counts as a long.
    type: str
    within: "Field | None" = None


class Projection(NamedTuple):
    """A simplified schema, and where the wanted fields are in it."""

    schema: bytes
    # The dotted name in `schema` of each wanted field that the file has.
    columns: dict[Field, str]


def read_columns(container: Container, required: Field, *optional: Field) -> list[list[Any]]:
    """Return a list of values for each field. An optional field that the file lacks is None throughout."""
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
                raise InflateLimitExceeded
    except InflateLimitExceeded:
        raise Unreadable(f"it inflates past the limit of {MAX_INFLATED_BYTES:,} bytes") from None
    if any(len(values) != container.records for values in columns.values()):
        raise Unreadable("it is corrupt: its blocks do not hold as many records as they say")
    return [columns.get(field) or [None] * container.records for field in fields]


def project(schema: bytes, wanted: tuple[Field, ...]) -> Projection:
    """Simplify a file's schema for rugo, and locate the wanted fields in it."""
    if len(schema) > _MAX_SCHEMA_BYTES:
        raise Unreadable(f"its schema is larger than the limit of {_MAX_SCHEMA_BYTES:,} bytes")
    return _project(schema, wanted)


def _check_empty_blocks(container: Container) -> None:
    """Raise if a block that declares no records holds data. rugo would skip it, whatever it holds."""
    try:
        for block in container.blocks:
            if not block[0] and (data := container.data(block)):
                inflate(container.codec, data, 0)
    except InflateLimitExceeded:
        raise Unreadable("it is corrupt: a block that declares no records is not empty") from None


def _runs(blocks: list[Block]) -> Iterator[list[Block]]:
    """Group consecutive blocks into runs of at most `_RUN_BYTES`. A larger block is a run of its own."""
    first = 0
    while first < len(blocks):
        stop = bisect_right(blocks, blocks[first][1] + _RUN_BYTES, first + 1, key=itemgetter(3))
        yield blocks[first:stop]
        first = stop


def _as_file(container: Container, run: list[Block], schema: bytes, room: int) -> tuple[bytes, int]:
    """Return the run as an Avro file that is safe to hand to rugo, and how many bytes that inflated."""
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


@lru_cache(maxsize=128)
def _project(schema: bytes, wanted: tuple[Field, ...]) -> Projection:
    try:
        root = _Simplifier().simplify(orjson.loads(schema), "", 0)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise Unreadable("its header holds no valid Avro schema") from None
    columns = {field: found[0] for field in wanted if (found := _locate(root, field))}
    return Projection(orjson.dumps(root, default=lambda origin: None), columns)


class _Origin:
    """The id and name that the file gave a field.

    JSON has no such type, so it stays out of the new schema.
    """

    def __init__(self, field: dict[str, Any]) -> None:
        self.id = field.get("field-id")
        self.name = field["name"]

    def matches(self, field: Field) -> bool:
        return self.name in field.names if self.id is None else self.id in (field.id, str(field.id))


def _locate(root: Any, field: Field) -> tuple[str, Any] | None:
    """Return the field's dotted name and its type, or None if the schema lacks it."""
    prefix, record = "", root
    if field.within:
        if not (parent := _locate(root, field.within)):
            return None
        prefix, record = parent[0] + ".", parent[1]
    if _kind(record) != "record":
        return None
    matches = [candidate for candidate in record["fields"] if candidate["origin"].matches(field)]
    if not matches:
        return None
    if len(matches) > 1:
        raise Unreadable(f"its schema has more than one {field.names[0]}")
    found = matches[0]["type"]
    if isinstance(found, list):
        found = found[1] if found[0] == "null" else found[0]
    if _kind(found) != field.type:
        raise Unreadable(f"its {field.names[0]} is not of type {field.type}")
    return prefix + matches[0]["name"], found


def _kind(schema: Any) -> Any:
    return schema["type"] if isinstance(schema, dict) else schema


class _Simplifier:
    """Spells out named types, drops logical ones, and turns whatever takes no bytes into null."""

    def __init__(self) -> None:
        self._named: dict[str, tuple[Any, str]] = {}
        self._serial = count()

    def simplify(self, schema: Any, namespace: str, depth: int) -> Any:
        name = f"t{(serial := next(self._serial))}"
        if serial > _MAX_TYPES or depth > _MAX_DEPTH:
            raise Unreadable("its schema is too large or too deeply nested")
        depth += 1
        if isinstance(schema, list):
            return self._union([self.simplify(branch, namespace, depth) for branch in schema])
        if isinstance(schema, str):
            if schema == "int":
                return "long"
            if schema in _PRIMITIVES:
                return schema
            return self.simplify(*(self._named.get(f"{namespace}.{schema}") or self._named[schema]), depth)
        kind = schema["type"]
        if kind in ("record", "enum", "fixed"):
            namespace = self._define(schema, namespace)
        match kind:
            case "record":
                fields = [
                    {"name": f"f{index}", "type": simple, "origin": _Origin(field)}
                    for index, field in enumerate(schema["fields"])
                    if (simple := self.simplify(field["type"], namespace, depth)) != "null"
                ]
                return {"type": "record", "name": name, "fields": fields} if fields else "null"
            case "enum":
                return "long"
            case "fixed":
                if type(size := schema["size"]) is not int or not 0 <= size < 2**31:
                    raise ValueError(size)
                return {"type": "fixed", "name": name, "size": size} if size else "null"
            case "array":
                if (items := self.simplify(schema["items"], namespace, depth)) == "null":
                    raise Unreadable("its schema has an array of items that hold nothing")
                return {"type": "array", "items": items}
            case "map":
                return {"type": "map", "values": self.simplify(schema["values"], namespace, depth)}
        return self.simplify(kind, namespace, depth)

    def _define(self, schema: dict[str, Any], enclosing: str) -> str:
        """Remember a named type, and return its namespace."""
        namespace, dot, name = schema["name"].rpartition(".")
        if not dot:
            namespace = schema.get("namespace", enclosing) or ""
        self._named[f"{namespace}.{name}" if namespace else name] = (schema, enclosing)
        return str(namespace)

    @staticmethod
    def _union(branches: list[Any]) -> Any:
        if branches and all(branch == "null" for branch in branches):
            return "long"  # only the branch's number is stored
        if len(branches) != 2 or "null" not in branches or any(isinstance(b, list) for b in branches):
            raise Unreadable("its schema has a union of a kind that Iceberg does not allow")
        return branches
