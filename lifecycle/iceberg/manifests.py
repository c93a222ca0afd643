"""Parses manifest lists and manifests into the paths that they name.

An Avro file has no footer, so one that is cut between two blocks is still valid. Only what its parent says of
it can show that something is missing.
"""

from typing import NamedTuple

from lifecycle.iceberg.avro_columns import MAX_INFLATED_BYTES, Field, read_columns
from lifecycle.iceberg.avro_container import Container, inflate, open_container
from lifecycle.iceberg.errors import Unreadable

# As stored, for manifests and their lists alike. `avro_columns` limits what they may inflate to.
MAX_MANIFEST_BYTES = 256 * 2**20

_LIST_FIELDS = (
    Field(500, ("manifest_path",), "string"),
    Field(501, ("manifest_length",), "long"),
    Field(504, ("added_files_count", "added_data_files_count"), "long"),
    Field(505, ("existing_files_count", "existing_data_files_count"), "long"),
    Field(506, ("deleted_files_count", "deleted_data_files_count"), "long"),
    Field(519, ("key_metadata",), "bytes"),
)
_FILE_PATH = Field(100, ("file_path",), "string", within=Field(2, ("data_file",), "record"))
_STATUS = Field(0, ("status",), "long")
_DELETED = 2

# Avro libraries start a new block once one has this many bytes (Java's, Rust's) or records (Go's).
_FULL_BLOCK_BYTES = (64_000, 16_000)
_FULL_BLOCK_RECORDS = 100


class Manifest(NamedTuple):
    """A manifest as its manifest list describes it."""

    path: str
    length: int | None
    # Of every status.
    entries: int | None


def read_manifest_list(content: bytes, total_files: int | None = None) -> list[Manifest]:
    """Return the list's data and delete manifests. `total_files` is what its snapshot's summary counts.

    A summary's totals are carried from commit to commit, so one writer's miscount stays for good. A list that
    falls short of them is therefore refused only if it also ends the way a cut one would.
    """
    container = _open(content)
    manifests = []
    live: int | None = 0
    for path, length, added, existing, deleted, key in zip(
        *read_columns(container, *_LIST_FIELDS), strict=True
    ):
        if not path:
            raise Unreadable("one of its entries has no path")
        if key:  # not `is None`: some writers store no bytes for no key
            raise Unreadable(f"it names an encrypted manifest, {path}")
        counted = None not in (added, existing, deleted) and min(added, existing, deleted) >= 0
        live = live + added + existing if counted and live is not None else None
        known_length = length if length and length > 0 else None
        manifests.append(Manifest(path, known_length, added + existing + deleted if counted else None))
    if total_files is not None and live is not None and live < total_files and _may_be_cut(container):
        raise Unreadable(f"it is cut short: it accounts for {live:,} of its snapshot's {total_files:,} files")
    return manifests


def read_manifest(content: bytes, expected: Manifest, *, live_only: bool = False) -> list[str]:
    """Return the path of every entry or, with `live_only`, of those not marked as deleted.

    Deletion vectors in one Puffin file repeat its path.
    """
    container = _open(content)
    _check_whole(container, expected)
    paths, *statuses = read_columns(container, _FILE_PATH, *([_STATUS] if live_only else []))
    if not all(paths):
        raise Unreadable("one of its entries has no path")
    if live_only:
        return [path for path, status in zip(paths, statuses[0], strict=True) if status != _DELETED]
    return paths


def _open(content: bytes) -> Container:
    if len(content) > MAX_MANIFEST_BYTES:
        raise Unreadable(f"it is larger than the limit of {MAX_MANIFEST_BYTES:,} bytes")
    return open_container(content)


def _check_whole(container: Container, expected: Manifest) -> None:
    """Raise unless the manifest has the length or the number of entries that its list gives."""
    if len(container.content) == expected.length:
        return  # With every byte there, another count is no damage: ClickHouse has written wrong ones.
    if expected.entries is not None:
        # With every entry there, another length is no damage: tools that copy a table to a new place have
        # rewritten the paths in its manifests and left the old lengths in the lists.
        _compare(container.records, expected.entries, "entries")
    elif expected.length is not None:
        _compare(len(container.content), expected.length, "bytes")
    elif not container.records:
        raise Unreadable("it is cut short: it ends after its header")


def _compare(found: int, listed: int, unit: str) -> None:
    if found != listed:
        verdict = "it is cut short" if found < listed else "it is not the file that was listed"
        raise Unreadable(f"{verdict}: it has {found:,} {unit}, and its manifest list says {listed:,}")


def _may_be_cut(container: Container) -> bool:
    """Tell whether the file has no last block, or a full one. A whole file ends so only by chance."""
    if not container.records:
        return True
    counts = [block[0] for block in container.blocks]
    if counts == [_FULL_BLOCK_RECORDS] or (len(counts) > 1 and len(set(counts)) == 1):
        return True
    if not counts[-1]:
        return False
    # The block has been decoded once already, so it is within the limit.
    size = len(inflate(container.codec, container.data(container.blocks[-1]), MAX_INFLATED_BYTES))
    # A block is closed by the record that takes it over the mark, which may be longer than most.
    overshoot = 2 * size // counts[-1]
    return any(full <= size <= full + overshoot for full in _FULL_BLOCK_BYTES)
