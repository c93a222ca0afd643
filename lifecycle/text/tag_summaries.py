"""Words how far a hold's tags are, for both the commands and the console, from an answer of the API."""

from typing import Any

from lifecycle.names import dotted
from lifecycle.text.formatting import plural

_IN_FORCE = {
    "tagged": "tagged",
    "empty": "empty so far",
    "in-bin": "in the bin",
    "unsupported": "not tagged, since the catalog has no tags",
    "pending": "still to be tagged",
    "failed": "failed",
    "lost": "lost the kept snapshot",
    "missing": "missing from the catalog",
}
_RELEASED = {
    "untagged": "untagged",
    "in-bin": "in the bin, to be untagged after a restore",
    "failed": "failed",
    "missing": "missing from the catalog",
}


def describe_tags(hold: dict[str, Any]) -> str:
    """Say what has become of the tables of a hold that keeps snapshots."""
    tags, words = hold["tags"], _RELEASED if hold["released_at"] else _IN_FORCE
    counts = {said: tags["tables"][state] for state, said in words.items()}
    total = sum(tags["tables"].values())
    counts["still to be untagged"] = total - sum(counts.values()) if hold["released_at"] else 0
    parts = ", ".join(f"{count:,} {said}" for said, count in counts.items() if count)
    if tags["checked_at"] is None:
        return f"{plural(total, 'table')} found so far: {parts}" if total else "no table looked at yet"
    if not total:
        return "no tag is left" if hold["released_at"] else "no live table to tag"
    return f"{plural(total, 'table')}: {parts}"


def describe_tag_problems(hold: dict[str, Any]) -> list[str]:
    """Return a sentence for each thing that keeps a hold's tags from being as they should."""
    tags = hold.get("tags") or {"error": None, "problems": []}
    stopped = [f"The tags could not be checked. {tags['error']}"] if tags["error"] else []
    return stopped + [
        f"{dotted([*each['namespace'], each['name']]) if each['name'] else each['uuid']}: {each['error']}"
        for each in tags["problems"]
    ]
