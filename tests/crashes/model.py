"""What Icebin has promised, worked out from what was asked of it and what the catalog saw.

It reads none of Icebin's records and uses none of its rules.
"""

import os
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count

WINDOW, SECOND_CHANCE = timedelta(days=7), timedelta(days=1)
NEVER = datetime(8000, 1, 1, tzinfo=UTC)
_HIDDEN = re.compile(r"\.icebin_([0-9a-f]{32})(_sealed)?$")


@dataclass(eq=False)
class Drop:
    """One stay in the bin."""

    id: str
    name: str
    purge_requested: bool
    # Icebin's may be later, if it learnt late of something that happened.
    deadline: datetime
    deadline_is_exact: bool
    # An operator's standing order: "erase" or "keep".
    order: str | None = None
    sealed: bool = False
    # Later drops have higher numbers.
    number: int = field(default_factory=count().__next__)

    def is_due(self, now):
        return bool(self.order) or now >= self.deadline

    def wants_erasing(self):
        return self.order == "erase" if self.order else self.purge_requested


@dataclass(eq=False)
class Table:
    """An entry of the catalog. Twins are two of these with the same `content`."""

    content: object
    # Its name in the upstream, which is hidden while it is in the bin, and None once it has been purged.
    name: str | None
    drop: Drop | None = None
    # Whether a purge that erases has ever begun, since when it may have lost files to that or to a twin's.
    forfeited: bool = False

    @property
    def files(self):
        return self.content.files.keys()


@dataclass
class Model:
    now: object
    tables: list = field(default_factory=list)
    paused: bool = False
    # By the content of a table, the files of others that it has imported.
    imports: dict = field(default_factory=dict)
    # The table that each drop was meant for, and whether it asked for a purge.
    intended: dict = field(default_factory=dict)
    # The purged table that is being restored from its files.
    returning: Table | None = None

    def named(self, name):
        return next((table for table in self.tables if table.name == name), None)

    def needed_by(self, table):
        return table.files | self.imports.get(table.content, set())

    def live(self):
        return [table for table in self.tables if not table.drop]

    def dropped(self):
        return [table for table in self.tables if table.drop]

    def observe(self, method, path, body):
        """Follow a change that the catalog has made, and check that Icebin had the right to ask for it."""
        if path.endswith("/rename"):
            self._renamed(*(".".join([*body[side]["namespace"], body[side]["name"]]) for side in body))
        elif path.endswith("/register") and (table := self.returning):
            assert body["metadata-location"] == table.content.metadata_location and not table.name
            assert all(map(os.path.exists, self.needed_by(table))), "it is registered without all its files"
            table.name, table.drop, table.forfeited = f"{path.split('/')[3]}.{body['name']}", None, False
        elif method == "DELETE" and "/tables/" in path:
            table = self.named(path.removeprefix("/v1/namespaces/").replace("/tables/", "."))
            assert table.drop and table.drop.sealed, "only a sealed table may leave the catalog"
            table.name = None

    def check_delete(self, paths):
        assert not self.paused
        for path in paths:
            users = [table for table in self.tables if path in self.needed_by(table)]
            assert any(self._is_erasable(table) and not table.name for table in users), (
                f"nobody gave up {path}"
            )
            for table in users:
                table.forfeited = table.forfeited or any(self._takes_over(by, table) for by in users)
            assert all(self._is_erasable(table) or table.forfeited for table in users), f"{path} is in use"
            for table in users:
                self.note_purge(table)

    def note_purge(self, table):
        table.forfeited = table.forfeited or self._is_erasable(table)

    def _takes_over(self, by, table):
        """The files that a purge kept pass to the same table, if that is dropped again later."""
        is_later_twin = by.content is table.content and not table.name and by.drop
        return bool(is_later_twin and by.drop.number > table.drop.number and self._is_erasable(by))

    def _is_erasable(self, table):
        return table.drop and table.drop.is_due(self.now()) and table.drop.wants_erasing()

    def _renamed(self, source, destination):
        table, hidden = self.named(source), _HIDDEN.search(destination)
        table.name = destination
        if not hidden:
            assert not (table.drop and table.drop.sealed), "a restore and a purge have both won"
            table.drop = None
        elif not table.drop:
            table.drop = self._parked(table, hidden[1], source)
        elif hidden[2]:
            assert table.drop.is_due(self.now()), "its purge has begun before its time"
            table.drop.sealed = True

    def _parked(self, table, deletion_id, name):
        meant, purge_requested = self.intended.get(deletion_id) or self.intended[None]
        if meant.content is not table.content:
            return Drop(deletion_id, name, False, NEVER, deadline_is_exact=False)
        return Drop(deletion_id, name, purge_requested, self.now() + WINDOW, deadline_is_exact=False)
