"""Writes a setup as YAML. The same setup always gives the same bytes."""

import re
from collections.abc import Iterator
from typing import Any

from cli.client import Json
from cli.setup_file.fields import EXPORTED, FORMAT, SECTIONS
from lifecycle.names import dotted
from lifecycle.text.formatting import escape_unprintable

FIRST_LINE = "# An export of Icebin's setup, for: icebin setup apply"
LAST_LINE = "# End of the export. Without this line it counts as cut off."
NO_BACKUP = "This is not a backup: it has no deletions, holds, tokens or audit log."
# What no YAML reader, of version 1.1 or 1.2, takes for anything but text.
_PLAIN = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[a-z][-\w.@/]*(?: [-\w.@/]+)*", re.I | re.A)
_DURATION = re.compile(r"[0-9]+(?:d|h|min|s)")


def to_document(export: Json) -> Json:
    """Return the server's export with the file's keys, and without what is unset."""
    sections = {name: export[name] for name in EXPORTED if export[name] is not None}
    return {"format": FORMAT} | {
        name: [_item(name, each) for each in items] for name, items in sections.items()
    }


def caveats(export: Json) -> Iterator[str]:
    """Yield a sentence for each list that the export lacks, or has only a part of."""
    for name in EXPORTED:
        if export[name] is None:
            yield f"It leaves out the {name}."
        elif (scopes := export["scopes"].get(name)) is not None:
            yield f"It has only the {name} within {'; '.join(map(_scope, scopes))}."


def as_yaml(export: Json) -> str:
    comments = [FIRST_LINE, *(f"# {escape_unprintable(text)}" for text in (NO_BACKUP, *caveats(export)))]
    return "".join(f"{line}\n" for line in (*comments, *_lines(to_document(export)), LAST_LINE))


def scope_line(text: str, section: str) -> str | None:
    """Return the comment by which an export says that it has only a part of that list, or None."""
    found = re.search(rf"^# It has only the {section} within .*", text, re.MULTILINE)
    return found and found[0].rstrip()


def _item(section: str, given: Json) -> Json:
    values = {key: given[key.replace("-", "_")] for key in SECTIONS[section].fields}
    return {
        key: value
        for key, value in values.items()
        if value not in (None, False, []) and (key, value) != ("match", "*")
    }


def _scope(scope: Json) -> str:
    parts = {"namespace": dotted(scope["namespace"]), "warehouse": scope["warehouse"]}
    return " of ".join(f"{kind} {name}" for kind, name in parts.items() if name)


def _lines(document: Json) -> Iterator[str]:
    yield f"format: {document['format']}"
    for name in filter(document.__contains__, SECTIONS):
        yield f"{name}:" if document[name] else f"{name}: []"
        for item in document[name]:
            for index, (key, value) in enumerate(item.items()):
                yield f"  {' ' if index else '-'} {key}: {_yaml_value(value)}"


def _yaml_value(value: Any) -> str:
    if value is True:
        return "true"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml_value, value))}]"
    if _PLAIN.fullmatch(value) or _DURATION.fullmatch(value):
        return str(value)
    # Python's escapes are also YAML's, and they keep a direction override visible in a review.
    return '"{}"'.format(escape_unprintable(value.replace("\\", "\\\\").replace('"', '\\"')))
