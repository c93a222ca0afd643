"""Excuses as text."""

from collections.abc import Iterator

from cli.client import Json
from cli.output.terminal import Column, Line, Span, Styled, table
from lifecycle.text.formatting import format_relative, plural
from lifecycle.text.summaries import describe_excused

_COLUMNS = (
    Column("KIND", lambda excuse: excuse["kind"]),
    Column("EXCUSED", lambda excuse: excuse["target"]),
    Column("WAREHOUSE", lambda excuse: excuse["warehouse"] or "all"),
    Column("ADDED", lambda excuse: format_relative(excuse["added_at"]), expendable=1),
    Column("BY", lambda excuse: excuse["added_by"], expendable=2),
    Column("REASON", lambda excuse: excuse["reason"]),
)


def listing(found: Json) -> Iterator[Line]:
    yield from table(_COLUMNS, found["excuses"])
    if found["from_settings"]:
        yield f"By the setting storage.excused: {', '.join(found['from_settings'])}"
    elif not found["excuses"]:
        yield "There are no excuses."


def added(outcome: Json, dry_run: bool) -> Iterator[Line]:
    verb = "Already excused:" if not outcome["changed"] else "Would excuse" if dry_run else "Excused"
    yield [f"{verb} ", *_target(outcome["excuse"]), "."]
    yield Styled(outcome["risk"], "yellow")
    if resumed := outcome["jobs_resumed"]:
        runs = "would run" if dry_run else "will run"
        yield f"{plural(resumed, 'purge')} that other tables had stopped {runs} again. See: icebin jobs"


def removed(outcome: Json, dry_run: bool) -> Iterator[Line]:
    for excuse in outcome["excuses"]:
        yield [f"{'Would remove' if dry_run else 'Removed'} the excuse of ", *_target(excuse), "."]
    if count := outcome["uncovered"]:
        yield f"Unreadable tables and namespaces that can then block purges: {count:,}. See: icebin index"


def _target(excuse: Json) -> list[Span]:
    is_in_one = excuse["warehouse"] and excuse["kind"] != "top-level"
    where = f" in the warehouse {excuse['warehouse']}" if is_in_one else ""
    return [f"the {describe_excused(excuse['kind'])} ", Styled(excuse["target"], "bold"), where]
