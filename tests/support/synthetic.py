"""Valid Iceberg tables, built fast and without Icebin's readers or any Iceberg library.

    table = SyntheticTable(put_local, f"{tmp_path}/orders", remove=remove_local)
    first = table.commit(100, manifests=4)
    table.commit(1, deleted=first.data_files[:10], statistics=True)
    table.expire_snapshots(clean_up=True)

Data files are placeholders, so a table can be planned and purged but its rows cannot be scanned.
"""

import bz2
import gzip
import json
import os
import random
import struct
import time
import zlib
from dataclasses import dataclass
from functools import cache
from uuid import uuid4

import pyarrow
import zstandard

PLACEHOLDER = b"PAR1 placeholder PAR1"
EXISTING, ADDED, DELETED = 0, 1, 2
DATA, DELETES = 0, 1
# Where Java ends a block. PyIceberg's manifests have a block for each entry, which 1 gives.
JAVA_BLOCK_BYTES = 64_000


def put_local(location, content):
    path = _local_path(location)
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    try:
        descriptor = os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, flags, 0o666)
    with open(descriptor, "wb") as file:
        file.write(content)


def remove_local(location):
    os.remove(_local_path(location))


def _local_path(location):
    path = location.removeprefix("file://").removeprefix("file:")
    assert path.startswith("/"), f"{location} is not an absolute local path"
    return path


# Avro

NULL = b"\0"
PRESENT = b"\2"

COMPRESSORS = {
    "null": lambda data: data,
    "deflate": lambda data: zlib.compress(data, 1, -zlib.MAX_WBITS),
    "bzip2": bz2.compress,
    "snappy": lambda data: pyarrow.compress(data, "snappy", True) + zlib.crc32(data).to_bytes(4, "big"),
    "zstandard": lambda data: zstandard.ZstdCompressor(write_content_size=False).compress(data),
}


def avro_long(number):
    zigzag = (number << 1) ^ (number >> 63)
    encoded = []
    while zigzag > 127:
        zigzag, low = divmod(zigzag, 128)
        encoded.append(128 + low)
    return bytes([*encoded, zigzag])


_avro_length = cache(avro_long)


def avro_bytes(value):
    value = value.encode() if isinstance(value, str) else value
    return _avro_length(len(value)) + value


def avro_array(items):
    return (avro_long(len(items)) + b"".join(items) if items else b"") + avro_long(0)


def avro_field(field_id, name, kind, optional=False):
    if optional:
        return {"name": name, "type": ["null", kind], "default": None, "field-id": field_id}
    return {"name": name, "type": kind, "field-id": field_id}


def avro_record(name, fields):
    return {"type": "record", "name": name, "fields": fields}


def avro_container(schema, blocks, codec="deflate", header=None):
    """A file of `blocks`, each a count of records and their bytes as stored."""
    marker = os.urandom(16)
    header = {"avro.schema": json.dumps(schema), "avro.codec": codec, **(header or {})}
    parts = [b"Obj\1", avro_array([avro_bytes(key) + avro_bytes(value) for key, value in header.items()])]
    for count, stored in blocks:
        parts += [marker, avro_long(count), avro_long(len(stored)), stored]
    return b"".join([*parts, marker])


def avro_file(schema, records, codec="deflate", block_bytes=JAVA_BLOCK_BYTES, header=None):
    """A file of `records`, which are already encoded."""
    groups, size = [], block_bytes
    for record in records:
        if size >= block_bytes:
            groups.append([])
            size = 0
        groups[-1].append(record)
        size += len(record)
    blocks = [(len(group), COMPRESSORS[codec](b"".join(group))) for group in groups]
    return avro_container(schema, blocks, codec, header)


# Iceberg's Avro schemas

_COLUMNS = {"id": "long", "customer": "string", "amount": "double", "placed": "timestamp", "city": "string"}
_TABLE_SCHEMA = {
    "type": "struct",
    "schema-id": 0,
    "fields": [
        {"id": number, "name": name, "type": kind, "required": False}
        for number, (name, kind) in enumerate(_COLUMNS.items(), 1)
    ],
}


def _by_column(field_id, name, key_id, kind):
    pair = [avro_field(key_id, "key", "int"), avro_field(key_id + 1, "value", kind)]
    items = avro_record(f"k{key_id}_v{key_id + 1}", pair)
    return avro_field(field_id, name, {"type": "array", "logicalType": "map", "items": items}, True)


def _only(condition, *items):
    return items if condition else ()


@cache
def _manifest_schema(version):
    data_file = [
        *_only(version > 1, avro_field(134, "content", "int")),
        avro_field(100, "file_path", "string"),
        avro_field(101, "file_format", "string"),
        avro_field(102, "partition", avro_record("r102", [])),
        avro_field(103, "record_count", "long"),
        avro_field(104, "file_size_in_bytes", "long"),
        *_only(version == 1, avro_field(105, "block_size_in_bytes", "long")),
        _by_column(108, "column_sizes", 117, "long"),
        _by_column(109, "value_counts", 119, "long"),
        _by_column(110, "null_value_counts", 121, "long"),
        _by_column(137, "nan_value_counts", 138, "long"),
        _by_column(125, "lower_bounds", 126, "bytes"),
        _by_column(128, "upper_bounds", 129, "bytes"),
        avro_field(131, "key_metadata", "bytes", True),
        avro_field(132, "split_offsets", {"type": "array", "items": "long", "element-id": 133}, True),
        avro_field(140, "sort_order_id", "int", True),
        *_only(
            version > 2,
            avro_field(142, "first_row_id", "long", True),
            avro_field(143, "referenced_data_file", "string", True),
            avro_field(144, "content_offset", "long", True),
            avro_field(145, "content_size_in_bytes", "long", True),
        ),
    ]
    entry = [
        avro_field(0, "status", "int"),
        avro_field(1, "snapshot_id", "long", version > 1),
        *_only(
            version > 1,
            avro_field(3, "sequence_number", "long", True),
            avro_field(4, "file_sequence_number", "long", True),
        ),
        avro_field(2, "data_file", avro_record("r2", data_file)),
    ]
    return avro_record("manifest_entry", entry)


@cache
def _list_schema(version):
    counts = [
        avro_field(first_id + offset, f"{status}_{unit}_count", kind, version == 1)
        for first_id, unit, kind in [(504, "files", "int"), (512, "rows", "long")]
        for offset, status in enumerate(["added", "existing", "deleted"])
    ]
    fields = [
        avro_field(500, "manifest_path", "string"),
        avro_field(501, "manifest_length", "long"),
        avro_field(502, "partition_spec_id", "int"),
        *_only(
            version > 1,
            avro_field(517, "content", "int"),
            avro_field(515, "sequence_number", "long"),
            avro_field(516, "min_sequence_number", "long"),
        ),
        avro_field(503, "added_snapshot_id", "long"),
        *counts,
        *_only(version > 2, avro_field(520, "first_row_id", "long", True)),
    ]
    return avro_record("manifest_file", fields)


_ROWS_PER_FILE = 10_000


@cache
def _column_statistics():
    """Encoded statistics to take in turn: too many to repeat within deflate's window, as in real tables."""
    rng = random.Random(0)

    def by_column(values):
        return PRESENT + avro_array([avro_long(number) + value for number, value in enumerate(values, 1)])

    def bounds():
        values = [
            struct.pack("<q", rng.randrange(10**9)),
            f"customer-{rng.randrange(10**7):07}",
            struct.pack("<d", rng.uniform(0, 1000)),
            struct.pack("<q", 1_700_000_000_000_000 + rng.randrange(10**13)),
            rng.choice(["Accra", "Bergen", "Valparaiso", "Yokohama"]),
        ]
        return by_column(map(avro_bytes, values))

    return [
        by_column(avro_long(rng.randrange(10**4, 10**5)) for _ in _COLUMNS)
        + by_column(avro_long(_ROWS_PER_FILE) for _ in _COLUMNS)
        + by_column(avro_long(rng.randrange(50)) for _ in _COLUMNS)
        + (PRESENT + avro_array([avro_long(3) + avro_long(0)]))
        + bounds()
        + bounds()
        for _ in range(251)
    ]


# Tables


@dataclass
class _Manifest:
    location: str
    length: int
    content: int
    snapshot_id: int
    sequence: int
    min_sequence: int
    first_row_id: int
    # The paths of its entries, by status.
    entries: dict

    @property
    def live(self):
        return self.entries[ADDED] + self.entries[EXISTING]


@dataclass
class Commit:
    """What one snapshot added to the table's files."""

    snapshot_id: int
    manifest_list: str | None
    manifests: list
    data_files: list
    delete_files: list
    statistics: list


class SyntheticTable:
    """Writes through `put(location, content)`; `remove(location)` is needed only for maintenance.

    `files` maps what it has written and not removed to its size. `data_files`, `delete_files`, `manifests`,
    `manifest_lists`, `statistics` and `metadata_files` list the same by kind, oldest first. The first two
    include files that it named without writing them.
    """

    def __init__(
        self,
        put,
        location,
        format_version=2,
        properties=None,
        uuid=None,
        *,
        remove=None,
        codec="deflate",
        block_bytes=JAVA_BLOCK_BYTES,
    ):
        self._put, self._remove = put, remove
        self._codec, self._block_bytes = codec, block_bytes
        self.location = str(location)
        self.format_version = format_version
        self.properties = dict(properties or {})
        self.uuid = uuid or str(uuid4())
        self.files = {}
        self.data_files, self.delete_files, self.statistics = [], [], []
        self.manifests, self.manifest_lists, self.metadata_files = [], [], []
        self.metadata_location = None
        self.metadata = None
        self._snapshots = []  # each one's JSON, with its manifests and its Commit
        self._log = []
        self._versions = self._sequence = self._next_row_id = self._now = 0
        self._write_metadata()

    def commit(
        self,
        data_files=0,
        delete_files=0,
        deleted=(),
        manifests=1,
        write_files=True,
        statistics=False,
        keep_previous_manifests=True,
        inline_manifests=False,
    ):
        """Add a snapshot.

        `data_files` and `delete_files` are locations, or how many to make up. The data files are spread over
        `manifests` manifests. `deleted` become entries with status DELETED, and any manifest in which they
        were live is rewritten. `write_files=False` names files without writing them, as `add_files` does.
        """
        assert self.format_version > 1 or not delete_files, "format 1 has no delete files"
        assert self.format_version == 1 or not inline_manifests, "only format 1 has inline manifests"
        self._sequence += 1
        first_row_id = self._next_row_id
        commit = Commit(
            snapshot_id=uuid4().int >> 66,
            manifest_list=None,
            manifests=[],
            data_files=self._name_files(data_files, ".parquet"),
            delete_files=self._name_files(
                delete_files, "-deletes.puffin" if self.format_version > 2 else "-deletes.parquet"
            ),
            statistics=[],
        )
        self.data_files += commit.data_files
        self.delete_files += commit.delete_files
        if write_files:
            for location in commit.data_files + commit.delete_files:
                self._write(location, PLACEHOLDER)

        listed = []
        total = len(commit.data_files)
        for index in range(manifests):
            if share := commit.data_files[total * index // manifests : total * (index + 1) // manifests]:
                listed.append(self._write_manifest(commit, DATA, {ADDED: share}))
        if commit.delete_files:
            listed.append(self._write_manifest(commit, DELETES, {ADDED: commit.delete_files}))
        previous = self._snapshots[-1][1] if self._snapshots and keep_previous_manifests else []
        listed += self._carry_over(commit, previous, list(deleted))

        snapshot = self._describe(commit, listed, "overwrite" if deleted or delete_files else "append")
        if self.format_version > 2:
            snapshot |= {"first-row-id": first_row_id, "added-rows": self._next_row_id - first_row_id}
        if inline_manifests:
            snapshot["manifests"] = [manifest.location for manifest in listed]
        else:
            snapshot["manifest-list"] = commit.manifest_list = self._write_list(commit, listed)
        if statistics:
            stem = f"{self._directory('metadata')}/{commit.snapshot_id}"
            commit.statistics = [f"{stem}.stats", f"{stem}-partition-stats.parquet"]
            for location in commit.statistics:
                self.statistics.append(self._write(location, PLACEHOLDER))
        self._snapshots.append((snapshot, listed, commit))
        self._write_metadata()
        return commit

    def set_properties(self, properties):
        """Set properties; None removes one."""
        merged = self.properties | properties
        self.properties = {name: value for name, value in merged.items() if value is not None}
        self._write_metadata()

    def set_location(self, location):
        self.location = str(location)
        self._write_metadata()

    def expire_snapshots(self, keep=1, clean_up=False):
        """Forget all but the newest snapshots. `clean_up` also removes the files that only they used."""
        before = self.live_files()
        self._snapshots = self._snapshots[max(0, len(self._snapshots) - keep) :]
        self._write_metadata()
        if clean_up:
            self._discard(before - self.live_files())

    def live_files(self):
        """What a reader of any current snapshot needs, metadata files apart."""
        needed = set()
        for _, listed, commit in self._snapshots:
            needed.update(filter(None, [commit.manifest_list]), commit.statistics)
            for manifest in listed:
                if manifest.location not in needed:
                    needed.update([manifest.location], manifest.live)
        return needed

    def _directory(self, kind):
        return self.properties.get(f"write.{kind}.path", f"{self.location.rstrip('/')}/{kind}").rstrip("/")

    def _name_files(self, files, suffix):
        if not isinstance(files, int):
            return [str(location) for location in files]
        directory, write_id = self._directory("data"), uuid4()
        return [f"{directory}/{number:05}-{self._sequence}-{write_id}{suffix}" for number in range(files)]

    def _write(self, location, content):
        self._put(location, content)
        self.files[location] = len(content)
        return location

    def _discard(self, locations):
        assert self._remove, "this table was given no `remove`"
        gone = {location for location in locations if location in self.files}
        for location in gone:
            self._remove(location)
            del self.files[location]
        for kind in [
            "data_files",
            "delete_files",
            "statistics",
            "manifests",
            "manifest_lists",
            "metadata_files",
        ]:
            setattr(self, kind, [location for location in getattr(self, kind) if location not in gone])

    def _carry_over(self, commit, previous, deleted):
        listed, doomed, found = [], set(deleted), set()
        for manifest in previous:
            if hit := doomed and [path for path in manifest.live if path in doomed]:
                found.update(hit)
                entries = {EXISTING: [path for path in manifest.live if path not in doomed], DELETED: hit}
                listed.append(self._write_manifest(commit, manifest.content, entries, manifest.min_sequence))
            elif manifest.entries[ADDED] or manifest.entries[EXISTING]:
                listed.append(manifest)
        if never_live := [path for path in deleted if path not in found]:
            listed.append(self._write_manifest(commit, DATA, {DELETED: never_live}))
        return listed

    def _write_manifest(self, commit, content, entries, min_sequence=None):
        entries = {ADDED: [], EXISTING: [], DELETED: [], **entries}
        min_sequence = min_sequence or self._sequence
        header = {
            "schema": json.dumps(_TABLE_SCHEMA),
            "schema-id": "0",
            "partition-spec": "[]",
            "partition-spec-id": "0",
            "format-version": str(self.format_version),
            "content": "deletes" if content == DELETES else "data",
        }
        records = [
            record
            for status, paths in entries.items()
            for record in self._encode_entries(commit, content, status, paths, min_sequence)
        ]
        schema = _manifest_schema(self.format_version)
        stored = avro_file(schema, records, self._codec, self._block_bytes, header)
        location = self._write(
            f"{self._directory('metadata')}/{uuid4()}-m{len(commit.manifests)}.avro", stored
        )
        self.manifests.append(location)
        commit.manifests.append(location)
        first_row_id = self._next_row_id
        if content == DATA:
            self._next_row_id += _ROWS_PER_FILE * (len(entries[ADDED]) + len(entries[EXISTING]))
        return _Manifest(
            location,
            len(stored),
            content,
            commit.snapshot_id,
            self._sequence,
            min_sequence,
            first_row_id,
            entries,
        )

    def _encode_entries(self, commit, content, status, paths, sequence):
        version = self.format_version
        vectors = version > 2 and content == DELETES
        head = avro_long(status)
        if version == 1:
            head += avro_long(commit.snapshot_id)
        else:
            head += PRESENT + avro_long(commit.snapshot_id)
            head += 2 * (NULL if status == ADDED else PRESENT + avro_long(sequence)) + avro_long(content)
        middle = avro_bytes("PUFFIN" if vectors else "PARQUET")
        middle += avro_long(_ROWS_PER_FILE) + avro_long(len(PLACEHOLDER))
        if version == 1:
            middle += avro_long(64 * 2**20)
        tail = NULL + PRESENT + avro_array([avro_long(4)]) + NULL
        if vectors:
            # A pointer, which no reader should take for a file of the table.
            tail += NULL + PRESENT + avro_bytes(f"{self._directory('data')}/referenced.parquet")
            tail += PRESENT + avro_long(4) + PRESENT + avro_long(len(PLACEHOLDER) - 8)
        elif version > 2:
            tail += 4 * NULL
        rests = [middle + statistics + tail for statistics in _column_statistics()[: len(paths)]]
        return [head + avro_bytes(path) + rests[index % len(rests)] for index, path in enumerate(paths)]

    def _write_list(self, commit, listed):
        version = self.format_version
        records = []
        for manifest in listed:
            files = [len(manifest.entries[status]) for status in (ADDED, EXISTING, DELETED)]
            numbers = [
                manifest.length,
                0,
                *_only(version > 1, manifest.content, manifest.sequence, manifest.min_sequence),
                manifest.snapshot_id,
            ]
            record = avro_bytes(manifest.location) + b"".join(map(avro_long, numbers))
            for count in files + [count * _ROWS_PER_FILE for count in files]:
                record += (PRESENT if version == 1 else b"") + avro_long(count)
            if version > 2:
                record += PRESENT + avro_long(manifest.first_row_id) if manifest.content == DATA else NULL
            records.append(record)
        header = {"snapshot-id": str(commit.snapshot_id), "format-version": str(version)}
        stored = avro_file(_list_schema(version), records, self._codec, self._block_bytes, header)
        location = f"{self._directory('metadata')}/snap-{commit.snapshot_id}-1-{uuid4()}.avro"
        self.manifest_lists.append(self._write(location, stored))
        return location

    def _describe(self, commit, listed, operation):
        live = {DATA: 0, DELETES: 0}
        for manifest in listed:
            live[manifest.content] += len(manifest.entries[ADDED]) + len(manifest.entries[EXISTING])
        snapshot = {
            "snapshot-id": commit.snapshot_id,
            "timestamp-ms": self._tick(),
            "schema-id": 0,
            "summary": {
                "operation": operation,
                "added-data-files": str(len(commit.data_files)),
                "total-data-files": str(live[DATA]),
                "total-delete-files": str(live[DELETES]),
                "total-records": str(live[DATA] * _ROWS_PER_FILE),
                "total-files-size": str(sum(live.values()) * len(PLACEHOLDER)),
            },
        }
        if self._snapshots:
            snapshot["parent-snapshot-id"] = self._snapshots[-1][2].snapshot_id
        if self.format_version > 1:
            snapshot["sequence-number"] = self._sequence
        return snapshot

    def _tick(self):
        self._now = max(self._now, int(time.time() * 1000))
        return self._now

    def _write_metadata(self):
        if self.metadata:
            entry = {
                "timestamp-ms": self.metadata["last-updated-ms"],
                "metadata-file": self.metadata_location,
            }
            self._log = [*self._log, entry]
        limit = max(1, int(self.properties.get("write.metadata.previous-versions-max", 100)))
        trimmed, self._log = self._log[:-limit], self._log[-limit:]
        self.metadata = self._document()
        content, suffix = json.dumps(self.metadata).encode(), ".metadata.json"
        if self.properties.get("write.metadata.compression-codec") == "gzip":
            content, suffix = gzip.compress(content), ".gz.metadata.json"
        location = f"{self._directory('metadata')}/{self._versions:05}-{uuid4()}{suffix}"
        self._versions += 1
        self.metadata_location = self._write(location, content)
        self.metadata_files.append(location)
        if self.properties.get("write.metadata.delete-after-commit.enabled") == "true":
            self._discard(entry["metadata-file"] for entry in trimmed)

    def _document(self):
        snapshots = [snapshot for snapshot, _, _ in self._snapshots]
        analysed = [commit for _, _, commit in self._snapshots if commit.statistics]

        def statistics_file(commit, index):
            return {
                "snapshot-id": commit.snapshot_id,
                "statistics-path": commit.statistics[index],
                "file-size-in-bytes": len(PLACEHOLDER),
            }

        document = {
            "format-version": self.format_version,
            "table-uuid": self.uuid,
            "location": self.location,
            "last-updated-ms": self._tick(),
            "last-column-id": len(_COLUMNS),
            "current-schema-id": 0,
            "schemas": [_TABLE_SCHEMA],
            "default-spec-id": 0,
            "partition-specs": [{"spec-id": 0, "fields": []}],
            "last-partition-id": 999,
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": dict(self.properties),
            "snapshots": snapshots,
            "statistics": [
                statistics_file(commit, 0) | {"file-footer-size-in-bytes": 4, "blob-metadata": []}
                for commit in analysed
            ],
            "partition-statistics": [statistics_file(commit, 1) for commit in analysed],
            "snapshot-log": [{key: one[key] for key in ("timestamp-ms", "snapshot-id")} for one in snapshots],
            "metadata-log": self._log,
        }
        if snapshots:
            document["current-snapshot-id"] = current = snapshots[-1]["snapshot-id"]
            document["refs"] = {"main": {"snapshot-id": current, "type": "branch"}}
        if self.format_version == 1:
            document |= {"schema": _TABLE_SCHEMA, "partition-spec": []}
        else:
            document["last-sequence-number"] = self._sequence
        if self.format_version > 2:
            document["next-row-id"] = self._next_row_id
        return document
