"""Running totals, which change sets add to."""

from collections import Counter
from collections.abc import Iterable

from sqlalchemy import Connection, insert, update
from sqlmodel import SQLModel, col

from lifecycle.ledger.columns import big_number, key


class Total(SQLModel, table=True):
    __tablename__ = "total"

    id: str = key()
    value: int = big_number()


def add_to_totals(connection: Connection, counts: Iterable[tuple[str, int]]) -> None:
    sums = Counter[str]()
    for name, amount in counts:
        sums[name] += amount
    for name, amount in (+sums).items():
        added = update(Total).where(col(Total.id) == name).values(value=Total.value + amount)
        if not connection.execute(added).rowcount:
            connection.execute(insert(Total).values(id=name, value=amount))
