"""Tries what a drop and a purge need of the upstream, on a table of the doctor's own.

It goes straight to the upstream, so it reaches neither the bin nor the audit log.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from gateway.doctor.checks import CheckContext, Finding, Findings, as_sentence, failed, ok, warning
from gateway.doctor.upstream import catalogs
from lifecycle.errors import IcebinError
from lifecycle.names import Namespace, TableName, dotted
from lifecycle.storage.interface import StorageError
from lifecycle.storage.registry import Storage
from lifecycle.text.locations import ancestors, as_directory
from lifecycle.upstream.client import Catalog, is_absence
from lifecycle.upstream.entries import Entry
from lifecycle.upstream.http import UpstreamRefused

T = TypeVar("T")

_SCHEMA = {
    "type": "struct",
    "schema-id": 0,
    "fields": [{"id": 1, "name": "id", "type": "long", "required": False}],
}
# An empty table has a metadata file or two. A directory with more is not what it seems.
_MOST_FILES = 8


def rename_and_drop(patient: CheckContext) -> Findings:
    """Check that a table can be renamed, moved and dropped in each warehouse."""
    found = catalogs(patient)
    patient.require_probes()
    for catalog in found:
        where = f"Under the prefix {catalog.prefix}: " if len(found) > 1 else ""
        for finding in _ProbeRun(patient, catalog).run():
            yield replace(finding, message=where + finding.message)


@dataclass
class _ProbeRun:
    """Tries a probe table in one catalog, and then removes all that it made."""

    context: CheckContext
    catalog: Catalog
    entry: Entry | None = None

    def __post_init__(self) -> None:
        # Each is noted before it is asked for, since a request that gets no answer may land all the same.
        self._namespaces: list[Namespace] = []
        self._names: list[TableName] = []

    def run(self) -> list[Finding]:
        findings: list[Finding] = []
        try:
            findings.extend(self._try())
        except IcebinError as error:
            findings.append(failed(as_sentence(error), "See the upstream's log, and run this again."))
        finally:
            findings.extend(self._clean_up())
        return findings

    def _try(self) -> Findings:
        table = TableName((self.context.probe,), "probe")
        renamed, moved = replace(table, name="renamed"), TableName((f"{self.context.probe}_2",), "moved")
        if refusal := self._create_namespace(table.namespace) or self._create_table(table):
            yield warning(
                f"Rename and drop were not tried, since no probe table could be made. {refusal}",
                "To have them tried, let the service credential create a namespace and a table in it.",
            )
            return
        if refusal := self._rename(table, renamed):
            yield failed(
                f"A table cannot be renamed, so nothing can be restored or purged. {refusal}",
                "Let the service credential rename tables. A catalog without rename cannot be used.",
            )
        elif refusal := self._create_namespace(moved.namespace) or self._rename(renamed, moved):
            yield warning(
                "A table cannot move between namespaces, so a namespace with tables in the bin cannot be "
                f"dropped. {refusal}",
                "Let the service credential create namespaces and rename tables across them.",
            )
        if refusal := _refusal_of(partial(self.catalog.drop_entry, self._names[-1])):
            yield failed(
                f"A table cannot be dropped, so no purge can finish. {refusal}",
                "Let the service credential drop tables. It needs no right to purge.",
            )
        elif len(self._names) > 1:
            yield ok("A probe table was created, renamed and dropped.")

    def _create_namespace(self, namespace: Namespace) -> str | None:
        return _create_and_track(
            self._namespaces, namespace, partial(self.catalog.create_namespace, namespace, {})
        )

    def _create_table(self, table: TableName) -> str | None:
        def create() -> None:
            self.entry = self.catalog.create_table(table, _SCHEMA)

        return _create_and_track(self._names, table, create)

    def _rename(self, source: TableName, destination: TableName) -> str | None:
        return _create_and_track(self._names, destination, partial(self.catalog.rename, source, destination))

    def _clean_up(self) -> Findings:
        if left := [name for name in self._names if not self._remove_table(name)]:
            # Its files stay with it: a table that cannot be loaded would block other tables' purges.
            yield warning(
                f"The probe table may be left, as {' or '.join(map(str, left))}.",
                "Drop it and its namespace on the upstream itself.",
            )
        elif self.entry and self.entry.location and not self._remove_files(self.entry):
            yield warning(
                f"The probe table's metadata file is left under {self.entry.location}.",
                "Delete it. The doctor does so itself where storage.roots covers it and lets it delete.",
            )
        for namespace in self._namespaces:
            if not _is_gone_after(partial(self.catalog.drop_namespace, namespace)):
                yield warning(
                    f"The probe namespace {dotted(namespace)} may be left.", "Drop it on the upstream itself."
                )

    def _remove_table(self, name: TableName) -> bool:
        def remove() -> None:
            # Without the right to drop, even the drop of what is not there is refused.
            if entry := self.catalog.find(name):
                self.entry = self.entry or entry
                self.catalog.drop_entry(name)

        return _is_gone_after(remove)

    def _remove_files(self, entry: Entry) -> bool:
        storage = Storage(self.context.storage_settings)
        [location] = storage.resolve([as_directory(entry.location or "")])
        directory = own_directory(location, self.context.probe, entry.uuid)
        if directory is None or not storage.in_roots(directory):
            return False
        try:
            files = list(islice(chain.from_iterable(storage.scan(location)), _MOST_FILES + 1))
            if len(files) > _MOST_FILES:
                return False
            storage.delete([file.path for file in files])
            storage.prune(directory)
            return not (any(storage.scan(location)) or storage.keeps_versions(location))
        except StorageError:
            return False


def own_directory(location: str, probe: str, uuid: str | None) -> str | None:
    """Return the outermost directory of a location that is named after the probe or its table's UUID."""
    for directory in ancestors(location):
        name = directory.rstrip("/").rpartition("/")[2]
        if probe in name or (uuid and len(uuid) == 36 and uuid in name):
            return directory
    return None


def _create_and_track(made: list[T], name: T, make: Callable[[], None]) -> str | None:
    made.append(name)
    if refusal := _refusal_of(make):
        made.pop()
    return refusal


def _refusal_of(call: Callable[[], None]) -> str | None:
    try:
        call()
    except UpstreamRefused as refusal:
        return as_sentence(refusal)
    return None


def _is_gone_after(remove: Callable[[], None]) -> bool:
    try:
        remove()
    except IcebinError as error:
        return isinstance(error, UpstreamRefused) and is_absence(error)
    return True
