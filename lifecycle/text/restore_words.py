"""Sentences about a restore's answer, which the command and the console both show."""

from typing import Any

from lifecycle.text.words import exact, plural, relative


def describe_deadline(replaced: dict[str, Any]) -> str:
    """Say for how long a table that a restore displaces can be restored, and what happens then."""
    if (purge_at := replaced["purge_at"]) is None:
        return f"It can be restored {'for as long as it is held' if replaced['held'] else 'at any time'}."
    until = f"It can be restored until {exact(purge_at)} ({relative(purge_at)})."
    if replaced["kind"] != "table":
        return until
    return f"{until} Then its files {'are erased' if replaced['erases_files'] else 'stay in storage'}."


def describe_left_in_bin(left: dict[str, Any]) -> str:
    """Say how much of a restored namespace is still in the bin, and give the command that restores it."""
    counts = {noun: count for noun in ("table", "view", "namespace") if (count := left[f"{noun}s"])}
    what = " and ".join(plural(count, noun) for noun, count in counts.items())
    verb, pronoun = ("is", "it") if sum(counts.values()) == 1 else ("are", "them")
    return f"{what} from this namespace {verb} still in the bin. To restore {pronoun}: {left['command']}"
