"""The ledger's one head row. Every writer locks it, so writers take turns."""

from sqlmodel import Field, SQLModel

from lifecycle.ledger.columns import big_number


class Head(SQLModel, table=True):
    __tablename__ = "head"

    id: int = Field(default=1, primary_key=True, sa_column_kwargs={"autoincrement": False})
    # Counts change sets. It orders events across machines whose clocks differ.
    revision: int = big_number()
    # Of the last audit entry.
    sequence: int = big_number()
    hash: str
    # Keys the fingerprints of callers' tokens, so that they cannot be compared with another ledger's.
    salt: str
    # Replaced whenever a row that seldom changes does. It is random, since a backup would repeat a count.
    edition: str
