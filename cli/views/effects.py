"""What a change of holds or policies does to the bin, as text."""

from collections.abc import Iterator

from cli.client import Json
from cli.output.layout import Column, table
from cli.output.terminal import Line, Styled
from cli.output.words import is_ahead, name_of, short_id
from lifecycle.words import plural, relative

_MEANINGS = {
    "sooner": Styled("purged sooner", "bold red"),
    "erased": Styled("files erased that were to be kept", "bold red"),
    "halted": Styled("a running purge stopped before its next batch; what it has erased is gone", "yellow"),
    "later": Styled("kept for longer"),
    "conflict": Styled("kept beyond erase-within", "yellow"),
}


def _time(affected: Json, which: str) -> str:
    if (timestamp := affected[which]) is None:
        return "never"
    when = relative(timestamp) if is_ahead(timestamp) else "at once"
    return f"{when}, if released" if affected["held"] else when


_COLUMNS = (
    Column("ID", lambda affected: Styled(short_id(affected), "cyan")),
    Column("NAME", name_of),
    Column("EFFECT", lambda affected: ", ".join(affected["effects"])),
    Column("PURGE WAS", lambda affected: _time(affected, "purge_at_before"), expendable=1),
    Column("PURGE IS", lambda affected: _time(affected, "purge_at")),
)


def on_the_bin(effects: Json) -> Iterator[Line]:
    counts = {effect: effects["counts"][effect] for effect in _MEANINGS if effects["counts"][effect]}
    if counts or effects["needs_consent"]:
        yield ""
        yield "In the bin:"
    for effect, count in counts.items():
        yield [f"  {plural(count, 'deletion')}: ", _MEANINGS[effect]]
    if effects["needs_consent"] and not counts.keys() & {"sooner", "erased"}:
        yield ["  Something that was renamed out of your scope: ", _MEANINGS["sooner"]]
    if effects["examples"]:
        yield ""
        yield from table(_COLUMNS, effects["examples"], indent="  ")
