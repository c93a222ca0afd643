"""Finds the dropped tables and views whose files lie at a place in storage."""

import json
from collections.abc import Collection
from itertools import islice

from sqlalchemy import Text, bindparam, cast, text
from sqlmodel import col, or_, select

from lifecycle.deletion import Deletion
from lifecycle.ledger.reading import Reader
from lifecycle.text.locations import ancestors, as_directory, outermost, overlap

_OPEN = col(Deletion.closed_at).is_(None)
# As text, since SQLite uses a partial index only for a query that repeats its condition.
_KEPT_FILES = text("outcome IN ('partial', 'files-kept')")
_BY_LEAF = select(Deletion).where(col(Deletion.location_leaf).in_(bindparam("leaves", expanding=True)))
_OPEN_BY_LEAF, _KEPT_BY_LEAF = _BY_LEAF.where(_OPEN), _BY_LEAF.where(_KEPT_FILES)
# SQLite limits the depth of an expression to 1,000.
_TERMS_PER_QUERY = 200
# A deeper directory is sought by its ancestor at this level, which finds more but never less.
_DEEPEST = 32


def leaf_of(location: str) -> str:
    """Return the last part of a location, as a deletion records it."""
    return location.rstrip("/").rpartition("/")[2][:500]


def directories_of(deletion: Deletion) -> list[str]:
    """Return its location and its write paths. Orphan removal clears all of a location, not only `data/`."""
    return outermost([*deletion.directories, *map(as_directory, filter(None, [deletion.location]))])


def with_leaf(ledger: Reader, leaves: Collection[str], *, kept: bool = True) -> list[Deletion]:
    """Find, by index, the deletions whose location ends in one of these names.

    With `kept`, those that have left the bin without their files count too.
    """
    listed, found = list(leaves), []
    for start in range(0, len(listed), _TERMS_PER_QUERY):
        for query in (_OPEN_BY_LEAF, _KEPT_BY_LEAF) if kept else (_OPEN_BY_LEAF,):
            found += ledger.all(query, leaves=listed[start : start + _TERMS_PER_QUERY])
    return found


def overlapping(ledger: Reader, directories: Collection[str], *, kept: bool = True) -> list[Deletion]:
    """Find the deletions that have a directory at, in or around one of these. No index serves this."""
    stored = cast(col(Deletion.directories), Text)
    lineages = [list(islice(ancestors(directory), _DEEPEST)) or [directory] for directory in directories]
    above = {ancestor for lineage in lineages for ancestor in lineage}
    # The JSON text narrows the search in the database. `overlap` then decides.
    fragments = [json.dumps(each) for each in above] + [json.dumps(each[-1])[:-1] for each in lineages]
    terms = [stored.contains(fragment, autoescape=True) for fragment in fragments]
    terms += [col(Deletion.location_leaf) == leaf for leaf in set(map(leaf_of, above))]
    has_files = select(Deletion).where(or_(_OPEN, _KEPT_FILES) if kept else _OPEN)
    found = {
        deletion.id: deletion
        for start in range(0, len(terms), _TERMS_PER_QUERY)
        for deletion in ledger.all(has_files.where(or_(*terms[start : start + _TERMS_PER_QUERY])))
    }
    return [deletion for deletion in found.values() if overlap(directories_of(deletion), directories)]
