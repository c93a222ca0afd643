"""Ties: how a hold or a policy stays with a table that takes a name which it does not cover."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import ClassVar

from sqlalchemy import Index, bindparam
from sqlmodel import col, or_, select

from lifecycle.ledger.changes import ChangeSet, Row, create, delete
from lifecycle.ledger.columns import key
from lifecycle.ledger.store import Reader
from lifecycle.subjects import Subject


class Tie(Row, table=True):
    __tablename__ = "tie"
    __table_args__ = (
        Index("tie_by_rule", "rule_id"),
        Index("tie_by_uuid", "uuid"),
        Index("tie_by_place", "place"),
    )
    seldom_changes: ClassVar[bool] = True

    id: str = key()
    # That of a hold or a policy.
    rule_id: str
    uuid: str | None
    # A digest of the name that the table took. It counts only where a UUID is not known.
    place: str

    def binds(self, subject: Subject) -> bool:
        return self.uuid == subject.uuid if self.uuid and subject.uuid else self.place == _place(subject)


_OF_SUBJECTS = select(Tie).where(
    or_(col(Tie.uuid).in_(bindparam("uuids")), col(Tie.place).in_(bindparam("places")))
)


def tie(ledger: Reader, rule_ids: Iterable[str], subject: Subject) -> ChangeSet:
    place = _place(subject)
    wanted = (
        Tie(id=_digest(rule_id, subject.uuid, place), rule_id=rule_id, uuid=subject.uuid, place=place)
        for rule_id in rule_ids
    )
    return create(*(each for each in wanted if ledger.get(Tie, each.id) is None))


def cut(ledger: Reader, rule_id: str) -> ChangeSet:
    return delete(*ledger.all(select(Tie).where(Tie.rule_id == rule_id)))


def near(ledger: Reader, subjects: Sequence[Subject]) -> list[Tie]:
    """All that may bind one of them."""
    uuids = [subject.uuid for subject in subjects if subject.uuid]
    return ledger.all(_OF_SUBJECTS, uuids=uuids, places=list(map(_place, subjects)))


def rules_with_ties(ledger: Reader) -> frozenset[str]:
    return frozenset(ledger.all(select(Tie.rule_id).distinct()))


def _place(subject: Subject) -> str:
    return _digest(subject.prefix, *subject.folded)


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
