"""Reads a bucket's listing, of objects or of their versions: straight through, or by seeking."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import methodcaller
from typing import Any, NamedTuple

from lifecycle.storage.interface import StorageError
from lifecycle.storage.s3 import keys
from lifecycle.storage.s3.connection import Connection, S3ClientError

_SHORT_PAGE = {"MaxKeys": 100}


class Version(NamedTuple):
    id: str
    is_delete_marker: bool


@dataclass(slots=True)
class ListedKey:
    """All that lies under one key. A plain listing gives no `versions`."""

    key: str
    size: int
    modified: float
    is_visible: bool
    versions: list[Version]

    @property
    def is_directory_marker(self) -> bool:
        return self.key.endswith("/") and self.size == 0

    def absorb(self, other: "ListedKey") -> None:
        """Add further versions of the same key."""
        self.size += other.size
        self.modified = max(self.modified, other.modified)
        self.is_visible |= other.is_visible
        self.versions += other.versions


class _Page(NamedTuple):
    entries: dict[str, ListedKey]
    # The parameters that ask for the next page, if there is one.
    next_page: dict[str, str] | None


@dataclass(frozen=True)
class Listing:
    """Lists one bucket."""

    connection: Connection
    bucket: str
    with_versions: bool

    def list_prefix(self, prefix: str) -> Iterator[list[ListedKey]]:
        """Yield every key with the prefix, in pages. All the versions of a key come in one entry."""
        position: dict[str, str] | None = {}
        entries: dict[str, ListedKey] = {}
        while position is not None:
            try:
                page, position = self._page(prefix, position)
            except S3ClientError as refusal:
                if refusal.code == "XMinioInvalidObjectName" and keys.may_be_mistaken(prefix):
                    return  # MinIO stores no key below a prefix such as `a//b/`, and refuses to list one.
                raise
            for entry in page.values():
                _merge(entries, entry)
            # The versions of the last key may go on in the next page.
            unfinished = entries.pop(max(entries)) if entries and position and self.with_versions else None
            if entries:
                yield list(entries.values())
            entries = {unfinished.key: unfinished} if unfinished else {}

    def list_keys(
        self, wanted: Sequence[str], reached: str = "", *, likely_gone: bool = False
    ) -> list[ListedKey]:
        """Return those of the keys, which must be sorted and distinct, that the bucket lists.

        A listing never starts inside a subdirectory of its prefix: told to start in `a/`, MinIO counts the
        keys of `a-b/` against the page and then silently skips as many. So it starts at the subdirectory, and
        if a page has already ended in there (at the key `reached`), the prefix is narrowed instead.

        If they are `likely_gone`, the first page is short: one key beyond them is then enough to settle all.
        """
        found: dict[str, ListedKey] = {}
        settled = 0
        while settled < len(wanted):
            prefix = keys.listing_prefix(wanted[settled], wanted[-1])
            subdirectory = keys.subdirectory(prefix, wanted[settled])
            if subdirectory and reached.startswith(subdirectory):
                inside = list(takewhile(methodcaller("startswith", subdirectory), wanted[settled:]))
                found.update((entry.key, entry) for entry in self.list_keys(inside, reached))
                settled += len(inside)
            else:
                begin = subdirectory or keys.plain_part(wanted[settled])
                settled, reached = self._read(prefix, begin, wanted, settled, found, short=likely_gone)
                likely_gone = False
        return list(found.values())

    def _read(
        self,
        prefix: str,
        begin: str,
        wanted: Sequence[str],
        first: int,
        found: dict[str, ListedKey],
        *,
        short: bool,
    ) -> tuple[int, str]:
        """Read from `begin` while that beats seeking. Returns the count settled and the last key read."""
        after = keys.listing_start(begin)
        name = "KeyMarker" if self.with_versions else "StartAfter"
        # MinIO refuses a start outside the prefix, where it would skip nothing anyway.
        position = {name: after} if after and after.startswith(prefix) else {}
        can_narrow = bool(keys.subdirectory(prefix, wanted[first]))
        settled = first
        last = ""
        while True:
            entries, next_page = self._page(prefix, position, short=short)
            short = False
            last = max(entries, default=last)
            before, settled = settled, bisect_right(wanted, last, settled)
            for key in wanted[max(first, before - 1) : settled]:
                if key in entries:
                    _merge(found, entries[key])
            if next_page is None:
                return len(wanted), last
            if settled == first:
                read_on = not (can_narrow and last.startswith(begin))
            else:
                versions_may_go_on = self.with_versions and last == wanted[settled - 1]
                # A page that settled several keys has earned a request that may settle none.
                read_on = versions_may_go_on or (settled - before > 1 and settled < len(wanted))
            if not read_on:
                return settled, last
            position = next_page

    def _page(self, prefix: str, position: dict[str, str], *, short: bool = False) -> _Page:
        what = f"list {'the versions in ' if self.with_versions else ''}{keys.join(self.bucket, prefix)}"
        with self.connection.attempting(what) as client:
            request = client.list_object_versions if self.with_versions else client.list_objects_v2
            answer = request(Bucket=self.bucket, Prefix=prefix, **position, **(_SHORT_PAGE if short else {}))
        # boto3 makes an empty listing of any XML, such as a proxy's welcome page.
        if "IsTruncated" not in answer:
            raise StorageError(f"Cannot {what}: the answer is not a listing.")
        try:
            page = _versions_page(answer) if self.with_versions else _objects_page(answer)
        except KeyError as absent:
            raise StorageError(f"Cannot {what}: an entry of the listing has no {absent}.") from None
        if not answer["IsTruncated"]:
            return _Page(page.entries, None)
        if not page.next_page or page.next_page == position:
            raise StorageError(f"Cannot {what}: the server cut the listing short and gave no way to go on.")
        return page


def _merge(entries: dict[str, ListedKey], entry: ListedKey) -> None:
    if entry.key in entries:
        entries[entry.key].absorb(entry)
    else:
        entries[entry.key] = entry


def _objects_page(answer: dict[str, Any]) -> _Page:
    entries = {
        item["Key"]: ListedKey(item["Key"], item["Size"], item["LastModified"].timestamp(), True, [])
        for item in answer.get("Contents", ())
    }
    token = answer.get("NextContinuationToken")
    return _Page(entries, {"ContinuationToken": token} if token else None)


def _versions_page(answer: dict[str, Any]) -> _Page:
    entries: dict[str, ListedKey] = {}
    for field, is_marker in (("Versions", False), ("DeleteMarkers", True)):
        for item in answer.get(field, ()):
            version = Version(item.get("VersionId") or "null", is_marker)
            is_visible = item["IsLatest"] and not is_marker
            # Deleting a file does not make it new, or a second purge would keep all that the first hid.
            modified = 0 if is_marker else item["LastModified"].timestamp()
            _merge(entries, ListedKey(item["Key"], item.get("Size", 0), modified, is_visible, [version]))
    next_page = {
        name: answer["Next" + name] for name in ("KeyMarker", "VersionIdMarker") if answer.get("Next" + name)
    }
    return _Page(entries, next_page)
