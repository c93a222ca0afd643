"""Keeps hashes of the paths that a table reaches, so that a purge in a shared write path need not read it.

A fingerprint is only ever made from a complete read. For a table that has none, for whatever reason, the
caller reads the table in full and judges any error itself.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement
from sqlmodel import col, select

from lifecycle.deletion import Deletion
from lifecycle.iceberg.manifests import Manifest
from lifecycle.iceberg.metadata import TableFiles
from lifecycle.iceberg.reader import DamagedFile, ReadFailure
from lifecycle.iceberg.walk import FileRole, Walk
from lifecycle.ledger.statements import table_of
from lifecycle.ledger.store import Ledger, translate_outages
from lifecycle.references import index
from lifecycle.references.other_table_reader import OtherTableReader
from lifecycle.references.reach import coarsen, digest
from lifecycle.references.records import Fingerprint
from lifecycle.storage.interface import StorageError
from lifecycle.storage.registry import Storage
from lifecycle.text.locations import parent, storage_kind, write_directories

# A table with more paths, or more entries in its manifests and their lists, is read in full. Each costs up to
# 16 bytes in its row, and about 150 bytes of memory while that is updated.
MAX_PATHS = 1_000_000
# How many paths that the table may have stopped reaching are tolerated, besides as many as it reaches.
_MAX_STALE_PATHS = 10_000
_HASH_BYTES = 8
_ROWS = table_of(Fingerprint)


def hash_path(path: str) -> bytes:
    """Return the hash by which a fingerprint knows a resolved path."""
    return hashlib.blake2b(path.encode("utf-8", "surrogatepass"), digest_size=_HASH_BYTES).digest()


def split_hashes(packed: bytes) -> Iterator[bytes]:
    """Yield each of the hashes that have been joined."""
    return (packed[start : start + _HASH_BYTES] for start in range(0, len(packed), _HASH_BYTES))


@dataclass
class Fingerprints:
    """Loads and updates the fingerprints in the ledger."""

    ledger: Ledger
    storage: Storage
    pulse: Callable[[], None]

    def find(self, uuid: str | None, metadata_location: str | None) -> Fingerprint | None:
        """Return the fingerprint of this very version of a table, if there is one."""
        row = self._load(uuid) if uuid and metadata_location else None
        return row if row and row.metadata_location == metadata_location and self._is_valid(row) else None

    def update(
        self, table: TableFiles, metadata_location: str | None, *, afresh: bool = False
    ) -> Fingerprint | None:
        """Return the fingerprint of this version, and read only the files that the stored one lacks.

        Returns None if a file cannot be read, or if the table is too large or names links.
        """
        if not (table.uuid and metadata_location):
            return None
        earlier = self._load(table.uuid)
        if earlier and earlier.metadata_location is None:
            return None
        if afresh or not (earlier and self._is_valid(earlier)):
            earlier = None
        elif earlier.metadata_location == metadata_location:
            return earlier
        elif len(earlier.unsure) > earlier.max_unsure_bytes:
            earlier = None
        row = Fingerprint(id=digest(table.uuid), revision=self.ledger.revision())
        try:
            self._fill(row, earlier, table, metadata_location)
        except (DamagedFile, StorageError):
            return None
        except _Unsuitable:
            pass  # The empty row spares later purges the attempt.
        # Of two writers either may win, since each row is true of the version that it names.
        with index.writing(self.ledger) as connection:
            values = row.model_dump()
            index.upsert(connection, _ROWS, [values], *(values.keys() - {"id"}))
        return row if row.metadata_location else None

    def _fill(self, row: Fingerprint, earlier: Fingerprint | None, table: TableFiles, location: str) -> None:
        """Walk the table and put its fingerprint into the row, which stays empty if this raises."""
        if any((snapshot.total_files or 0) > MAX_PATHS for snapshot in table.snapshots):
            raise _Unsuitable
        reader = _HashingReader.resuming(self.storage, earlier)
        writes = write_directories(table.location, table.properties)
        reader.writes = tuple(self.storage.resolve(writes))
        present, past, lists = set[bytes](), set[bytes](), list[str]()
        for reached in Walk(reader, table, location, history=False):
            self.pulse()
            present.update(reader.hashes_of(reached.locations))
            lists += reached.locations if reached.role is FileRole.MANIFEST_LIST else []
        manifests = set(reader.visited)
        for manifest in manifests:
            present.update(split_hashes(reader.manifests[manifest]))

        versions = set[str]()
        for reached in Walk(reader, table, location):
            self.pulse()
            past.update(reader.hashes_of(reached.locations))
            versions.update(reached.locations if reached.role is FileRole.METADATA else ())
        for manifest in reader.visited - manifests:
            past.update(split_hashes(reader.manifests[manifest]))
        present.update(reader.hashes_of(list(versions.intersection(table.previous))))
        # The current file has not been read: the upstream's answer stood for it.
        reader.versions.update(map(digest, versions - reader.missing - {location}))

        if earlier:
            past.update(split_hashes(earlier.sure), split_hashes(earlier.unsure))
            # The files through which earlier versions reached these may have been removed since.
            sure, unsure = present, past - present
        else:
            sure, unsure = present | past, set()
        if len(sure) + len(unsure) > MAX_PATHS:
            raise _Unsuitable
        row.sure, row.unsure = b"".join(sure), b"".join(unsure)
        row.max_unsure_bytes = max(
            len(row.sure) * 2 + _MAX_STALE_PATHS * _HASH_BYTES, earlier.max_unsure_bytes if earlier else 0
        )
        row.contents = reader.pack(lists, manifests)
        row.writes, row.resolved = writes, reader.resolved
        row.reach = list(coarsen([*reader.writes, *reader.directories]))
        row.metadata_location = location

    def _load(self, uuid: str) -> Fingerprint | None:
        return self.ledger.first(select(Fingerprint).where(Fingerprint.id == digest(uuid)))

    def _is_valid(self, row: Fingerprint) -> bool:
        """Tell whether each local directory still leads where it did when its paths were hashed."""
        return self.storage.resolve(list(row.resolved)) == list(row.resolved.values())


def fingerprinted_versions(ledger: Ledger, uuids: Iterable[str]) -> set[tuple[str, str]]:
    """Return the UUID and metadata location that the fingerprint of each of these tables covers."""
    by_id = {digest(uuid): uuid for uuid in uuids}
    found = (_locations(ledger, _ROWS.c.id.in_(ids)) for ids in index.in_chunks(by_id))
    return {(by_id[key], location) for rows in found for key, location in rows if location}


def remove_unused(ledger: Ledger, before_revision: int) -> None:
    """Remove the older rows of tables that are neither live nor in the bin, and those that are empty."""
    if not (older := _locations(ledger, _ROWS.c.revision < before_revision)):
        return
    uuids = ledger.all(select(col(index.IndexedTable.uuid)))
    uuids += ledger.all(select(col(Deletion.uuid)).where(col(Deletion.closed_at).is_(None)))
    in_use = set(map(digest, uuids))
    for ids in index.in_chunks(key for key, location in older if location is None or key not in in_use):
        with index.writing(ledger) as connection:
            connection.execute(_ROWS.delete().where(_ROWS.c.id.in_(ids)))


def _locations(ledger: Ledger, condition: ColumnElement[bool]) -> list[tuple[str, str | None]]:
    """Return the id and metadata location of these rows, without loading their hashes."""
    columns = _ROWS.select().with_only_columns(_ROWS.c.id, _ROWS.c.metadata_location)
    with translate_outages(), ledger.engine.connect() as connection:
        return [(key, location) for key, location in connection.execute(columns.where(condition))]


class _Unsuitable(Exception):
    """The table has too many files, or names a link, which may be redirected without a commit."""


def _ignore_removed_history(damage: DamagedFile) -> bool:
    return damage.historic and damage.harm is ReadFailure.MISSING


@dataclass
class _HashingReader(OtherTableReader):
    """Fetches no file twice. It hashes a manifest's paths, and returns none of them."""

    lists: dict[str, list[Manifest]] = field(default_factory=dict)
    manifests: dict[Manifest, bytes] = field(default_factory=dict)
    # A manifest is in many lists, and each of them gets the same object for it.
    distinct: dict[Manifest, Manifest] = field(default_factory=dict)
    # The digests of the metadata files whose paths are all among the earlier fingerprint's hashes.
    versions: set[str] = field(default_factory=set)
    missing: set[str] = field(default_factory=set)
    # The manifests that have been asked for.
    visited: set[Manifest] = field(default_factory=set)
    # About how many entries `lists` and `manifests` hold. Threads may lose a count, which does no harm.
    entries: int = 0
    writes: tuple[str, ...] = ()
    directories: set[str] = field(default_factory=set)
    resolved: dict[str, str] = field(default_factory=dict)

    @classmethod
    def resuming(cls, storage: Storage, earlier: Fingerprint | None) -> "_HashingReader":
        """Return a reader that knows what was read for the earlier fingerprint."""
        reader = cls(storage, _ignore_removed_history)
        if earlier:
            stored = json.loads(zlib.decompress(earlier.contents))
            named = [Manifest(*fields) for fields in stored["manifests"]]
            reader.lists = {location: [named[i] for i in each] for location, each in stored["lists"].items()}
            reader.manifests = {named[i]: bytes.fromhex(hashes) for i, hashes in stored["hashes"]}
            reader.entries = sum(map(len, reader.manifests.values())) // _HASH_BYTES
            reader.entries += sum(map(len, reader.lists.values()))
            reader.versions = set(stored["versions"])
            reader.directories, reader.resolved = set(earlier.reach), dict(earlier.resolved)
        return reader

    def pack(self, lists: Collection[str], manifests: Collection[Manifest]) -> bytes:
        """Return what `resuming` needs in order to skip these files and the earlier metadata files."""
        named = {*manifests, *(manifest for location in lists for manifest in self.lists[location])}
        numbers = {manifest: number for number, manifest in enumerate(named)}
        stored: dict[str, Any] = {
            "manifests": list(numbers),
            "lists": {location: [numbers[each] for each in self.lists[location]] for location in lists},
            "hashes": [(numbers[each], self.manifests[each].hex()) for each in manifests],
            "versions": list(self.versions),
        }
        return zlib.compress(json.dumps(stored).encode(), 1)

    @contextmanager
    def reading_ahead(self, sizes: Mapping[str, int | None]) -> Iterator[None]:
        unread = (each for each in sizes if each not in self.lists and digest(each) not in self.versions)
        known = {manifest.path for manifest in self.manifests} if len(sizes) > 1 else ()
        with super().reading_ahead({each: sizes[each] for each in unread if each not in known}):
            yield

    def metadata(self, location: str, *, historic: bool = False) -> TableFiles | None:
        return None if digest(location) in self.versions else super().metadata(location, historic=historic)

    def manifest_list(
        self, location: str, total_files: int | None, *, historic: bool = False, older: bool = False
    ) -> list[Manifest]:
        if location not in self.lists:
            manifests = super().manifest_list(location, total_files, historic=historic, older=older)
            if location not in self.missing:
                self._count(len(manifests))
                self.lists[location] = [self.distinct.setdefault(each, each) for each in manifests]
        return self.lists.get(location, [])

    def manifest(self, manifest: Manifest, *, historic: bool = False, older: bool = False) -> list[str]:
        if manifest not in self.manifests:
            paths = super().manifest(manifest, historic=historic, older=older)
            if manifest.path in self.missing:
                return []
            self._count(len(paths))
            self.manifests[manifest] = b"".join(self.hashes_of(paths))
        self.visited.add(manifest)
        return []

    def _count(self, entries: int) -> None:
        self.entries += entries
        if self.entries > MAX_PATHS:
            raise _Unsuitable

    def report(
        self, location: str, harm: ReadFailure, cause: str, *, historic: bool, older: bool = False
    ) -> None:
        super().report(location, harm, cause, historic=historic, older=older)
        self.missing.add(location)

    def hashes_of(self, locations: Sequence[str]) -> list[bytes]:
        """Return the hashes of these files and their aliases, and note the directories that they lie in."""
        heads = {location.rpartition("/")[0] + "/" for location in locations}
        local = [head for head in heads if head not in self.resolved and storage_kind(head) == "file"]
        self.resolved.update(zip(local, self.storage.resolve(local), strict=True))
        paths = self.storage.resolve(locations)
        aliases = self.storage.aliases(paths)
        if any(alias.startswith("/") for alias in aliases):
            raise _Unsuitable
        paths += aliases
        self.directories.update({parent(path) for path in paths if not path.startswith(self.writes)})
        return [hash_path(path) for path in paths]
