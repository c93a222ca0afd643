"""Where a TOML file sets each key, which tomllib does not tell. It is good enough for error messages only."""

import re
from collections.abc import Iterator

_NAME = re.compile(r"""[\w-]++|"[^"]*+"|'[^']*+'""")
_DOTTED = rf"\s*+((?:{_NAME.pattern})(?:\s*+\.\s*+(?:{_NAME.pattern}))*+)\s*+"
_HEADER = re.compile(rf"\s*+(\[\[?){_DOTTED}\]\]?\s*+(?:#|$)")
_ASSIGNMENT = re.compile(rf"{_DOTTED}=")


def keys_with_lines(text: str) -> Iterator[tuple[tuple[str, ...], int]]:
    """An array of tables counts as one key, set where it begins."""
    table: tuple[str, ...] | None = ()
    arrays = set()
    for number, line in enumerate(text.split("\n"), 1):
        if header := _HEADER.match(line):
            table = _names(header[2])
            if header[1] == "[[":
                if table not in arrays:
                    yield table, number
                arrays.add(table)
                table = None
        elif table is not None and (assignment := _ASSIGNMENT.match(line)):
            yield (*table, *_names(assignment[1])), number


def _names(dotted: str) -> tuple[str, ...]:
    # No setting lies this deep, and a long header would otherwise be copied for each line below it.
    return tuple(name.strip("\"'")[:100] for name in _NAME.findall(dotted)[:10])
