"""Policies as text."""

from collections.abc import Iterator

from cli.client import Json
from cli.output.layout import Column, table
from cli.output.terminal import Line, Styled
from cli.output.words import NOTHING
from lifecycle.names import dotted

_ANY = Styled("(any)", "dim")
_COLUMNS = (
    Column("NAME", lambda policy: policy["name"]),
    Column("WAREHOUSE", lambda policy: policy["warehouse"] or _ANY),
    Column("NAMESPACE", lambda policy: dotted(policy["namespace"]) or _ANY),
    Column("MATCH", lambda policy: policy["match"]),
    Column("RETAIN", lambda policy: policy["retain"] or NOTHING),
    Column("FILES", lambda policy: policy["files"] or NOTHING),
)


def listing(policies: list[Json]) -> Iterator[Line]:
    return table(_COLUMNS, policies)


def changed(policy: Json, verb: str) -> Iterator[Line]:
    yield [f"{verb} the policy ", Styled(policy["name"], "bold"), "."]
    yield from table(_COLUMNS[1:], [policy], indent="  ")
