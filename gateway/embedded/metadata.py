"""Reads and writes table metadata as plain JSON, which is quick and loses nothing that Java wrote."""

import gzip
import logging
import re
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import orjson

from gateway.embedded.errors import BadRequest, MissingMetadata, StorageUnavailable, UnreadableMetadata
from gateway.embedded.names import checked_location
from lifecycle.iceberg import json_file
from lifecycle.iceberg.errors import Unreadable
from lifecycle.iceberg.metadata import check_version
from lifecycle.storage.interface import MissingFile, StorageError, TooLarge, UnknownScheme
from lifecycle.text.locations import canonical

Document = dict[str, Any]
log = logging.getLogger("gateway.embedded.metadata_files")
# Stored or inflated. A file is parsed in memory, where it takes several times its size.
MAX_METADATA_BYTES = 128 * 1024 * 1024


class Metadata(NamedTuple):
    """A metadata file: its location, its JSON text and that text parsed."""

    location: str | None  # a staged table has no file yet
    text: bytes
    document: Document


class MetadataFiles(Protocol):
    """The part of `lifecycle.storage.interface.Backend` that the catalog needs, with its paths and errors."""

    def read(self, path: str, limit: int) -> bytes: ...

    def write(self, path: str, content: bytes) -> None: ...

    def delete(self, paths: Sequence[str]) -> None: ...


def without_unreferenced_snapshots(metadata: Metadata) -> Metadata:
    """Return the metadata with only the snapshots that a branch or tag points at, for `snapshots=refs`."""
    document = metadata.document
    try:
        wanted = {ref["snapshot-id"] for ref in (document.get("refs") or {}).values()}
        wanted.add(document.get("current-snapshot-id"))
        kept = [snapshot for snapshot in document.get("snapshots") or [] if snapshot["snapshot-id"] in wanted]
    except (AttributeError, KeyError, TypeError):
        raise UnreadableMetadata(f"{metadata.location} has malformed refs or snapshots.") from None
    trimmed = document | {"snapshots": kept}
    return Metadata(metadata.location, orjson.dumps(trimmed), trimmed)


def read_metadata(files: MetadataFiles, location: str) -> Metadata:
    """Read and parse a metadata file, and raise any failure as a `CatalogError`."""
    try:
        text = json_file.decompress_json(
            files.read(canonical(location), MAX_METADATA_BYTES), MAX_METADATA_BYTES
        )
        check_version(document := json_file.parse_json(text))
        json_file.path_field(document, "location")
        return Metadata(location, text, document)
    except MissingFile:
        raise MissingMetadata(f"Location does not exist: {location}") from None
    except TooLarge:
        raise UnreadableMetadata(f"{location} has more than {MAX_METADATA_BYTES} bytes.") from None
    except UnknownScheme as error:
        raise UnreadableMetadata(f"{location} is out of this catalog's reach: {error}") from None
    except StorageError as error:
        raise StorageUnavailable(f"Could not read {location}: {error}") from None
    except Unreadable as error:
        raise UnreadableMetadata(f"{location} cannot be read as table metadata: {error}.") from None


def write_metadata(files: MetadataFiles, document: Document, previous: str | None) -> Metadata:
    """Store the document under a name that nothing else has or will have."""
    text = orjson.dumps(document)
    if len(text) > MAX_METADATA_BYTES:
        raise BadRequest(f"The metadata would outgrow {MAX_METADATA_BYTES} bytes. Expire some snapshots.")
    properties = document["properties"]
    directory = properties.get("write.metadata.path") or f"{checked_location(document['location'])}/metadata"
    compress = properties.get("write.metadata.compression-codec", "").lower() == "gzip"
    name = f"{_next_version(previous):05d}-{uuid.uuid4()}{'.gz' if compress else ''}.metadata.json"
    location = f"{checked_location(directory)}/{name}"
    try:
        files.write(canonical(location), gzip.compress(text) if compress else text)
    except UnknownScheme as error:
        raise BadRequest(f"{directory} is out of this catalog's reach: {error}") from None
    except StorageError as error:
        raise StorageUnavailable(f"Could not write {location}: {error}") from None
    return Metadata(location, text, document)


def delete_unused(files: MetadataFiles, unused: Sequence[Metadata]) -> None:
    """Delete files that one request wrote and no pointer ever named. The catalog deletes nothing else."""
    paths = [canonical(metadata.location) for metadata in unused if metadata.location]
    try:
        if paths:
            files.delete(paths)
    except StorageError as error:
        log.warning("An unused metadata file stays behind: %s", error)


def _next_version(previous: str | None) -> int:
    numbered = re.search(r"/([0-9]{1,9})-[^/]*$", previous or "")
    return int(numbered[1]) + 1 if numbered else 0
