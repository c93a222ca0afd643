"""The mark in a list on holds and policies that cover nothing."""

from cli.client import Json
from cli.output.layout import Column
from cli.output.terminal import Span, Styled
from cli.output.words import NOTHING


def coverage_columns(rules: list[Json]) -> list[Column]:
    """Give the column with the mark, if any rule in force has one."""
    marked = any(rule["covers_nothing"] is not False and not rule.get("released_at") for rule in rules)
    return [Column("NOTE", _mark)] if marked else []


def _mark(rule: Json) -> Span:
    if rule["covers_nothing"]:
        return Styled("covers nothing", "bold yellow")
    is_unknown = rule["covers_nothing"] is None and not rule.get("released_at")
    return Styled("coverage not checked", "dim") if is_unknown else NOTHING
