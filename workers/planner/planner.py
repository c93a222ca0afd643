"""Makes the plan of a purge. A dry run and a real purge both call this, and nothing else decides."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

from lifecycle.deletion import Deletion, Outcome
from lifecycle.ledger.changes import new_id
from lifecycle.locations import outermost, overlap, write_directories
from workers.formats.metadata import TableFiles
from workers.planner import orphans, verdicts
from workers.planner.neighbours import Moved, Neighbours
from workers.planner.plan import Blocked, Kept, Plan, Reason, kept
from workers.planner.spool import Spool
from workers.planner.walk import Reached, Walk
from workers.reading import UNKNOWN_SCHEME, Damaged, TableReader, in_half_purged_table, in_own_table
from workers.runtime import Runtime
from workers.survey.live import MOST_ROUNDS, Restless
from workers.survey.surveyor import Survey

# Files kept for these reasons are only found by way of manifests, which an earlier pass may have deleted.
_KNOWN_FROM_MANIFESTS = (Reason.OUTSIDE_TABLE, Reason.OUTSIDE_ROOTS, Reason.SHARED)


@dataclass
class Planner:
    runtime: Runtime
    deletion: Deletion
    spool: Spool
    # The plan that deletes have already followed, if any have.
    earlier: Plan | None
    pulse: Callable[[], None]

    def plan(self, since_revision: int | None) -> Plan:
        began, storage = time.monotonic(), self.runtime.storage
        reader = TableReader(storage, in_half_purged_table if self.earlier else in_own_table)
        try:
            table = self._current_version(reader)
            directories = self._walk(reader, table)
        except Damaged as damage:
            raise Blocked(f"{damage}.") from None
        # Listed before the neighbours are read, so whatever they had committed by then is known as theirs.
        for directory in directories:
            for files in storage.scan(directory):
                self.pulse()
                self.spool.add_found(files)
        survey, neighbours = self._guard_neighbours(directories, since_revision)
        plan = self._judge(table, directories, survey, neighbours)
        if self.earlier and reader.incomplete:
            plan.kept = self._with_earlier(plan.kept, self.earlier.kept)
        plan.seconds = time.monotonic() - began
        return plan

    def _current_version(self, reader: TableReader) -> TableFiles | None:
        """None if an earlier pass has deleted even that."""
        deletion, storage = self.deletion, self.runtime.storage
        if (location := deletion.metadata_location) is None:
            raise Blocked(f"Its metadata file is not known: {deletion.damage or 'the upstream names none'}.")
        [path] = storage.resolve([location])
        if storage.knows_scheme(path) and not storage.in_roots(path):
            raise Blocked(f"{location} lies outside storage.roots, and Icebin deletes only inside them.")
        table = reader.metadata(location)
        if table and deletion.uuid and table.uuid not in (None, deletion.uuid):
            raise Blocked(f"{location} is of the table with UUID {table.uuid}, not of {deletion.uuid}.")
        return table

    def _walk(self, reader: TableReader, table: TableFiles | None) -> tuple[str, ...]:
        """Spool all that the table reaches, and return its own directories inside the roots."""
        storage = self.runtime.storage
        walk = table and Walk(reader, table, self.deletion.metadata_location)
        versions = list(walk.versions()) if walk else []
        own = storage.resolve(sorted(walk.directories)) if walk else []
        own += self.earlier.directories if self.earlier else []
        directories = tuple(outermost(filter(storage.in_roots, own)))
        for reached in chain(versions, walk.contents() if walk else ()):
            self.pulse()
            self._spool(reached, directories)
        return directories

    def _spool(self, reached: Reached, directories: tuple[str, ...]) -> None:
        paths = self.runtime.storage.resolve(reached.locations)
        inside = [path for path in paths if path.startswith(directories)]
        self.spool.add_reached(inside, reached.role, reached.rank)
        if len(inside) < len(paths):
            self.spool.add_outside((p, self._why_outside(p)) for p in paths if not p.startswith(directories))

    def _why_outside(self, path: str) -> Reason:
        if not self.runtime.storage.knows_scheme(path):
            raise Blocked(f"{path} cannot be deleted: {UNKNOWN_SCHEME}.")
        return Reason.OUTSIDE_TABLE if self.runtime.storage.in_roots(path) else Reason.OUTSIDE_ROOTS

    def _guard_neighbours(
        self, directories: tuple[str, ...], since_revision: int | None
    ) -> tuple[Survey, Neighbours]:
        for _ in range(MOST_ROUNDS):
            survey = self.runtime.surveyor.survey(since_revision, self.deletion.id, self.pulse)
            neighbours = Neighbours(self.runtime, self.deletion, directories, self.spool, self.pulse)
            try:
                neighbours.guard(survey)
                return survey, neighbours
            except Moved:
                self.spool.query("DELETE FROM guarded")
                since_revision = None
        raise Restless

    def _judge(
        self, table: TableFiles | None, own: tuple[str, ...], survey: Survey, others: Neighbours
    ) -> Plan:
        storage, deletion = self.runtime.storage, self.deletion
        standard = storage.resolve(write_directories(table.location if table else deletion.location, {}))
        standard = [directory for directory in standard if directory.startswith(own)]
        ours = storage.resolve(write_directories(table.location, table.properties)) if table else standard
        # Some catalogs set the property only in their answers, to say that they look after the files.
        gc_enabled = deletion.gc_enabled and (table is None or table.gc_enabled)
        in_the_way = orphans.tables_in_the_way(self.spool, standard, others.writes)
        strange = orphans.strange_metadata(storage, self.spool, deletion, deletion.uuid, self.pulse)
        in_the_way += [
            f"a table unknown to the catalog ({p})" for p in strange if p.startswith(tuple(standard))
        ][:3]
        nearby = sorted({directory for directory, _ in others.writes if overlap([directory], own)})
        grounds = verdicts.Grounds(
            gc_enabled=gc_enabled,
            standard=standard,
            sweep=gc_enabled and not in_the_way,
            # What was written after the survey began may belong to a table that it missed.
            cutoff=self.earlier.cutoff if self.earlier else self._cutoff(survey),
            theirs=[directory for directory in nearby if not overlap([directory], ours)],
        )
        verdicts.judge(self.spool, grounds)
        if locked := verdicts.first_locked(self.spool):
            raise Blocked(f"{locked} has a version that object lock protects.")
        plan = Plan(
            id=new_id(),
            metadata_location=deletion.metadata_location,
            going=verdicts.going(self.spool),
            kept=verdicts.staying(self.spool),
            notes=[f"Orphans were not swept: the directories also hold {', '.join(in_the_way)}."]
            * bool(in_the_way),
            directories=list(own),
            swept=standard if grounds.sweep else [],
            cutoff=grounds.cutoff,
            gc_enabled=gc_enabled,
            spare=nearby,
            revision=survey.caught_up,
            guarding_deletions=others.guarding_deletions,
            echoed=others.echoed,
        )
        for group in plan.kept:
            if group.reason is Reason.ORPHANS_NOT_SWEPT:
                group.tables = in_the_way
        if versioned := [directory for directory in own if storage.keeps_versions(directory)]:
            plan.kept.append(kept(Reason.VERSIONS, plan.files, versioned))
        return plan

    def _cutoff(self, survey: Survey) -> float:
        """Once a table has left the catalog, whatever is written at its old place is someone else's."""
        left = self.deletion.outcome is Outcome.FILES_KEPT
        return (self.deletion.deleted_at if left else survey.began_at).timestamp()

    def _with_earlier(self, now: list[Kept], earlier: list[Kept]) -> list[Kept]:
        groups = {group.reason: group for group in now}
        still_shared = self.spool.query("SELECT 1 FROM guarded LIMIT 1").fetchone()
        for group in earlier:
            if group.reason is Reason.SHARED and not still_shared:
                continue
            found_again = groups[group.reason].files if group.reason in groups else 0
            if group.reason in _KNOWN_FROM_MANIFESTS and group.files > found_again:
                groups[group.reason] = group
        return list(groups.values())
