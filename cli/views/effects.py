"""What a change of holds or policies does to the bin, as text."""

from collections.abc import Iterator

from cli.client import Json
from cli.output.formatting import EMPTY_CELL, is_future, name_of, short_id
from cli.output.terminal import Column, Line, Span, Styled, table
from lifecycle.text.formatting import format_relative, plural
from lifecycle.text.summaries import describe_not_shown, describe_purged_at_once, describe_unprotected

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
    when = format_relative(timestamp) if is_future(timestamp) else "at once"
    return f"{when}, if released" if affected["held"] else when


def _purge_is(affected: Json) -> Span:
    if affected["at_once"]:
        return Styled("resumes now" if affected["resumes"] else "at once", "bold red")
    return ("resumes " if affected["resumes"] else "") + _time(affected, "purge_at")


_NAMES = (Column("ID", lambda affected: Styled(short_id(affected), "cyan")), Column("NAME", name_of))
_CHANGE = (
    Column("EFFECT", lambda affected: ", ".join(affected["effects"])),
    Column("PURGE WAS", lambda affected: _time(affected, "purge_at_before"), expendable=1),
)
_PURGE = (
    Column("PURGE IS", _purge_is),
    Column(
        "FILES", lambda affected: {True: "erased", False: "kept", None: EMPTY_CELL}[affected["erases_files"]]
    ),
)


def effect_lines(effects: Json | None) -> Iterator[Line]:
    """Show what goes at once, then the count of each effect, then the deletions themselves."""
    if effects is None:
        return
    counts = {effect: effects["counts"][effect] for effect in _MEANINGS if effects["counts"][effect]}
    if counts or effects["needs_consent"] or effects["at_once"]:
        yield ""
        yield "In the bin:"
    if effects["at_once"]:
        yield Styled(f"  {describe_purged_at_once(effects)}", "bold red")
    for effect, count in counts.items():
        included = ", those included" if effect == "sooner" and effects["at_once"] else ""
        yield [f"  {plural(count, 'deletion')}: ", _MEANINGS[effect], included]
    if effects["needs_consent"] and not counts.keys() & {"sooner", "erased"}:
        yield ["  Something that was renamed out of your scope: ", _MEANINGS["sooner"]]
    if effects["examples"]:
        yield ""
        yield from table((*_NAMES, *(_CHANGE if counts else ()), *_PURGE), effects["examples"], indent="  ")
    if effects["unprotected"]:
        yield ""
        yield Styled(describe_unprotected(effects), "yellow")
        yield from table(_NAMES, effects["unprotected_examples"], indent="  ")
    if effects["not_shown"]:
        yield f"  {describe_not_shown(effects)} To list them, add --show-all."
