"""Retention policies, and the terms that they give a table when it is dropped."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import ClassVar

from sqlalchemy import bindparam
from sqlmodel import col, select

from lifecycle.ledger.changes import Row
from lifecycle.ledger.columns import big_number, key, levels, one_of
from lifecycle.ledger.store import Reader
from lifecycle.names import Namespace, TableName

DEFAULT_RETAIN = timedelta(days=7)


class Files(StrEnum):
    """Whether a purge erases the table's files. Listed from the most cautious."""

    NEVER = "never"
    IF_REQUESTED = "if-requested"
    ALWAYS = "always"


class Policy(Row, table=True):
    """A policy is known by its name together with its warehouse and namespace."""

    __tablename__ = "policy"
    audited: ClassVar[bool] = True

    id: str = key()
    name: str
    warehouse: str | None = None
    namespace: Namespace = levels(default=())
    match: str = "*"
    retain_ms: int | None = big_number(nullable=True, default=None)
    files: Files | None = one_of(Files, nullable=True, default=None)

    @property
    def retain(self) -> timedelta | None:
        return None if self.retain_ms is None else timedelta(milliseconds=self.retain_ms)

    def covers(self, warehouse: str, table: TableName) -> bool:
        return (
            self.warehouse in (None, warehouse)
            and table.namespace[: len(self.namespace)] == self.namespace
            and fnmatchcase(table.name, self.match)
        )

    @property
    def specificity(self) -> tuple[int, bool, bool, bool]:
        names_one_table = not any(wildcard in self.match for wildcard in "*?[")
        return len(self.namespace), names_one_table, self.match != "*", self.warehouse is not None


def policy_id(name: str, warehouse: str | None, namespace: Namespace) -> str:
    return hashlib.sha256(json.dumps([name, warehouse, namespace]).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Terms:
    retain: timedelta
    files: Files
    # The policy that set `retain`.
    policy: str | None

    def erases(self, purge_requested: bool) -> bool:
        return self.files is Files.ALWAYS or (self.files is Files.IF_REQUESTED and purge_requested)


def resolve(policies: Iterable[Policy], warehouse: str, table: TableName, asked: timedelta | None) -> Terms:
    """Each field comes from the most specific policy that sets it; among equals, from the more cautious.

    `asked` is the table's own `icebin.retain`, which can only lengthen the window.
    """
    covering = [policy for policy in policies if policy.covers(warehouse, table)]
    retains = [(p.specificity, p.retain, p.name) for p in covering if p.retain is not None]
    files = [(p.specificity, -list(Files).index(p.files), p.files) for p in covering if p.files is not None]
    retain, policy = max(retains)[1:] if retains else (DEFAULT_RETAIN, None)
    return Terms(max(retain, asked or retain), max(files)[2] if files else Files.IF_REQUESTED, policy)


_IN_NAMESPACES = select(Policy).where(col(Policy.namespace).in_(bindparam("namespaces")))


def terms_for(ledger: Reader, warehouse: str, table: TableName, asked: timedelta | None = None) -> Terms:
    above = [table.namespace[:depth] for depth in range(len(table.namespace) + 1)]
    return resolve(ledger.all(_IN_NAMESPACES, namespaces=above), warehouse, table, asked)
