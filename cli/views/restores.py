"""The results of restores as text."""

from collections.abc import Iterator

from cli.client import Json
from cli.output.terminal import Line, Span, Styled
from cli.output.words import name_of, short_id
from cli.views.deletions import contents
from lifecycle.text.restore_words import describe_deadline, describe_left_in_bin
from lifecycle.text.words import plural

_RESULTS = {
    "restored": Styled("Restored", "green"),
    "already-restored": Styled("Already restored", "green"),
    "would-restore": Styled("Would restore"),
    "skipped": Styled("Skipped", "yellow"),
    "failed": Styled("Cannot restore", "red"),
}


def restored(restore: Json) -> Iterator[Line]:
    """One line, and below it whatever went wrong."""
    result = restore["result"]
    name = name_of(restore) if "name" in restore else restore["ref"]
    if is_unsettled(restore):
        label = Styled("Not known yet:", "yellow")
        yield [label, " ", Styled(name, "bold"), f". {restore['error']['message']}"]
        return
    line: list[Span] = [_RESULTS.get(result, Styled(result)), " ", Styled(name, "bold")]
    if result == "failed":
        yield [*line, f": {restore['error']['message']}"]
        return
    target = name_of(restore["target"])
    if result == "skipped":
        yield [*line, ": the name is taken." if target == name else f": {target} is taken."]
        return
    about = ", ".join(filter(None, [short_id(restore), contents(restore)]))
    yield [*line, "" if target == name else f" as {target}", f" ({about})."]
    if replaced := restore["replaced"]:
        fate = (
            "would go into the bin" if result == "would-restore" else f"is in the bin as {short_id(replaced)}"
        )
        size = f" ({contents(replaced)})" if contents(replaced) else ""
        yield f"  The {replaced['kind']} that had the name{size} {fate}."
        yield f"  {describe_deadline(replaced)}"
    if left := restore.get("left_in_bin"):
        yield Styled(f"  {describe_left_in_bin(left)}", "yellow")
    if damaged := (inspection := restore["inspection"])["damaged_files"]:
        yield Styled(f"  It is damaged, with {plural(damaged, 'file')} missing or unreadable:", "red")
        yield from (f"    {example}" for example in inspection["examples"])
        if more := damaged - len(inspection["examples"]):
            yield f"    and {more:,} more"


def is_unsettled(restore: Json) -> bool:
    """Return whether a restore that failed may take effect all the same."""
    return restore["result"] == "failed" and bool(restore["error"].get("unsettled"))


def warnings(restore: Json) -> Iterator[str]:
    if restore["result"] != "failed":
        if unchecked := restore["inspection"]["unchecked"]:
            yield f"Not every file of {name_of(restore)} could be checked: {unchecked}"
        yield from restore["warnings"]
