"""API tokens, role bindings and callers as text."""

from collections.abc import Iterator

from cli.client import Json
from cli.output.formatting import short_id
from cli.output.terminal import Column, Line, Styled, table
from lifecycle.names import dotted
from lifecycle.text.formatting import format_relative

_ANY = Styled("(any)", "dim")
_WAREHOUSE = Column("WAREHOUSE", lambda record: record["warehouse"] or _ANY)
_GRANT = (
    Column("ROLE", lambda grant: grant["role"]),
    _WAREHOUSE,
    Column("NAMESPACE", lambda grant: dotted(grant["namespace"]) or _ANY),
)
_BINDING = (
    Column("KIND", lambda binding: "group" if binding["group"] else "subject"),
    Column("WHO", lambda binding: binding["group"] or binding["subject"]),
    *_GRANT,
)
_TOKEN_TERMS = (
    Column("ROLES", lambda token: ", ".join(token["roles"])),
    _WAREHOUSE,
    Column("NAMESPACES", lambda token: ", ".join(map(dotted, token["namespaces"])) or _ANY),
    Column("EXPIRES", lambda token: format_relative(token["expires_at"]) if token["expires_at"] else "never"),
)
_TOKEN = (
    Column("ID", short_id),
    Column("NAME", lambda token: token["name"]),
    Column("STATE", lambda token: token["state"]),
    *_TOKEN_TERMS,
    Column("CREATED BY", lambda token: token["created_by"], expendable=1),
)


def tokens(listed: list[Json]) -> Iterator[Line]:
    return table(_TOKEN, listed)


def changed_token(token: Json, verb: str) -> Iterator[Line]:
    yield [f"{verb} the token ", Styled(token["name"], "bold"), "."]
    yield from table(_TOKEN_TERMS, [token], indent="  ")


def bindings(listed: list[Json]) -> Iterator[Line]:
    return table(_BINDING, listed)


def changed_binding(binding: Json, verb: str) -> Iterator[Line]:
    yield f"{verb}:"
    yield from table(_BINDING, [binding], indent="  ")


def caller(who: Json) -> Iterator[Line]:
    yield ["You are ", Styled(who["name"], "bold"), "." if who["grants"] else ", and have no role."]
    yield from table(_GRANT, who["grants"], indent="  ")
