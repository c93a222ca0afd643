"""The rows that surveys keep in the ledger. All can be worked out again from the catalog and storage."""

from datetime import datetime
from typing import Any

from sqlalchemy import Column, Index, LargeBinary
from sqlmodel import Field, SQLModel

from lifecycle.ledger.changes import Row
from lifecycle.ledger.columns import ORDERED_TEXT, bigint_column, json_column, key_column


class StoredSurvey(Row, table=True):
    """The last survey that the first release made. It helps to find twins until a first scan has ended."""

    __tablename__ = "survey"

    id: str = key_column()
    # The ledger's revision and the time when it began.
    revision: int = bigint_column()
    began_at: datetime
    ended_at: datetime
    # A digest of the settings that decide how deeply it read.
    scope: str
    sightings: list[dict[str, Any]] = json_column()


class ManifestCache(Row, table=True):
    """One table's cache of the directories that each manifest and manifest list points into."""

    __tablename__ = "manifest_memory"

    id: str = key_column()
    revision: int = bigint_column()
    # Pairs of some directories and the digests of the files that point into just those.
    groups: list[tuple[list[str], list[str]]] = json_column()


class Fingerprint(SQLModel, table=True):
    """Hashes of the paths that one version of a table reaches. Tables with one UUID take turns at a row."""

    __tablename__ = "fingerprint"

    id: str = key_column()
    revision: int = bigint_column()
    # None in the empty row of a table that must be read in full.
    metadata_location: str | None = None
    # Its write directories as it spells them, and directories that hold all of its paths.
    writes: list[str] = json_column(default_factory=list)
    reach: list[str] = json_column(default_factory=list)
    # Where each local directory that it names led, once links were resolved.
    resolved: dict[str, str] = json_column(default_factory=dict)
    # The joined hashes of the paths that it reaches, and of those that it may have stopped reaching.
    sure: bytes = Field(default=b"", sa_column=Column(LargeBinary, nullable=False))
    unsure: bytes = Field(default=b"", sa_column=Column(LargeBinary, nullable=False))
    # Past this size of `unsure`, the next update starts afresh.
    max_unsure_bytes: int = bigint_column(default=0)
    # What its manifest lists and manifests name, and which metadata files have been read. Compressed JSON.
    contents: bytes = Field(default=b"", sa_column=Column(LargeBinary, nullable=False))


class DroppedReach(Row, table=True):
    """A directory that a dropped table points into. Such a table no longer changes, so this is found once."""

    __tablename__ = "dropped_reach"
    __table_args__ = (
        Index("dropped_reach_by_directory", "directory"),
        Index("dropped_reach_by_deletion", "deletion_id"),
    )

    id: str = key_column()
    deletion_id: str
    # Empty in one extra row if the table was not read in full under the settings that `scope` stands for.
    directory: str = Field(sa_column=Column(ORDERED_TEXT, nullable=False))
    scope: str
