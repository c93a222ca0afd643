"""What applying a setup did, or would do, as text."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from cli.client import Json
from cli.output.terminal import Line, Styled
from cli.views.effects import effect_lines
from lifecycle.names import dotted
from lifecycle.text.summaries import describe_purged_at_once

# What was done, what would be, and the colour of either.
_RESULTS = {
    "created": ("created", "to create", "green"),
    "updated": ("updated", "to update", "yellow"),
    "removed": ("removed", "to remove", "red"),
    "unchanged": ("unchanged", "unchanged", ""),
    "kept": ("kept", "to keep", ""),
    "failed": ("failed", "would fail", "bold red"),
}


def applied(answer: Json) -> Iterator[Line]:
    """Show each change, the effects on the bin, and the totals."""
    if answer["effects"]["at_once"]:
        yield Styled(describe_purged_at_once(answer["effects"]), "bold red")
    yield from changes(answer)
    yield from effect_lines(answer["effects"])
    counts = Counter(item["result"] for item in answer["items"])
    said = [
        f"{counts[result]:,} {words[answer['dry_run']]}"
        for result, words in _RESULTS.items()
        if counts[result]
    ]
    if counts.keys() - {"unchanged"}:
        yield ""
    yield f"{', '.join(said) or 'Nothing is listed'}."
    if any(item["changes"].get("keep_snapshots", {}).get("after") for item in answer["items"]):
        yield "Workers tag the tables of a hold that keeps snapshots. See: icebin hold list"
    if counts["kept"]:
        yield "Nothing is pruned from a list while one of its items fails, which may be a replacement."
    if answer["dry_run"] and answer["needs_consent"]:
        yield "Applying this asks first, or needs --yes."


def changes(answer: Json) -> Iterator[Line]:
    """Show a line for each item that is not unchanged."""
    for item in answer["items"]:
        if item["result"] != "unchanged":
            *words, colour = _RESULTS[item["result"]]
            yield [
                Styled(f"{words[answer['dry_run']].capitalize():<10}", colour),
                " ",
                subject(item),
                _fields(item),
            ]


def subject(item: Json) -> str:
    """Return what messages call a policy, a binding or a hold."""
    where = ", ".join(filter(None, (item["warehouse"], dotted(item["namespace"]))))
    if item["section"] == "policies":
        what = f"policy {item['name']}"
    elif item["section"] == "holds":
        what = f"hold on {item['name']}"
    elif item["role"] is None:
        what = "all bindings"
    else:
        holder = f"group {item['group']}" if item["group"] else f"subject {item['subject']}"
        what = f"role {item['role']} of {holder}"
    return f"{what} (in {where})" if where else what


def _fields(item: Json) -> Styled:
    sides = {"created": ("after",), "removed": ("before",)}.get(item["result"], ("before", "after"))
    parts = [
        key
        if key == "description"
        else f"{key.replace('_', '-')} {' -> '.join(_value(change[s]) for s in sides)}"
        for key, change in item["changes"].items()
    ]
    return Styled(f": {', '.join(parts)}" if parts else "", "dim")


def _value(value: Any) -> str:
    return "unset" if value is None else str(value).lower() if isinstance(value, bool) else value
