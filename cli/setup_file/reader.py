"""Reads a setup file whole, or refuses it with the line of each mistake."""

import json
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from cli import files
from cli.client import Json
from cli.setup_file.fields import FORMAT, SECTIONS, Section
from cli.setup_file.writer import FIRST_LINE, LAST_LINE
from cli.setup_file.yaml_tree import LineError, MappingNode, Node, ScalarNode, SequenceNode, parse
from lifecycle.errors import BadInput

MAX_FILE_SIZE = 1 << 20
# The management API takes a body of 1 MiB.
_MAX_REQUEST_BYTES = (1 << 20) - 1000
_MAX_ERRORS = 20
_IDENTITY = ("name", "subject", "group", "role", "warehouse", "namespace", "target", "kind", "case")
# Words that people use, and that look more like another key than the one they mean.
_SYNONYMS = {"retention": "retain", "table": "match", "tables": "match", "user": "subject"}


class SetupItem(NamedTuple):
    """A policy, binding or hold, with the line on which the file states it."""

    line: int
    # As the management API takes it.
    values: Json


Setup = dict[str, list[SetupItem]]


def read_file(path: str) -> str:
    """Return a file's text, reading only as much as it takes to tell that it is too large."""
    with files.open_text(path) as file:
        return file.read(MAX_FILE_SIZE + 1)


def parse_setup(text: str, origin: str) -> Setup:
    """Parse and check a setup file, and return only the sections that it has.

    Raise `BadInput`, naming `origin` and the line of each mistake.
    """
    if len(text) > MAX_FILE_SIZE:
        raise BadInput(f"{origin} is larger than the limit of 1 MiB. Split it into several files.")
    if FIRST_LINE in (lines := text.split("\n")) and LAST_LINE not in map(str.strip, lines):
        raise BadInput(
            f"{origin} begins as an export but lacks an export's last line, so it seems to be cut off. "
            f"If it is whole, remove the line: {FIRST_LINE}"
        )
    setup: Setup = {}
    mistakes: list[LineError] = []
    try:
        for name, items in _sections(parse(text)):
            setup[name] = list(_items(SECTIONS[name], items, mistakes))
    except LineError as mistake:
        mistakes.append(mistake)
    if mistakes:
        first, *others = (f"{origin}, line {mistake.line}: {mistake}" for mistake in mistakes)
        error = BadInput(first)
        for note in (*others, "Nothing was changed."):
            error.add_note(note)
        raise error
    if len(json.dumps(to_request(setup))) > _MAX_REQUEST_BYTES:
        raise BadInput(f"As JSON, {origin} is larger than the limit of 1 MiB. Split it into several files.")
    return setup


def to_request(setup: Setup) -> Json:
    """Return the setup as the body that the management API takes."""
    return {name: [stated.values for stated in items] for name, items in setup.items()}


def _sections(top: Node | None) -> Iterator[tuple[str, SequenceNode]]:
    expected = "A setup file has a list of policies, of bindings or of holds. See: icebin setup export"
    if not isinstance(top, MappingNode):
        raise LineError(top.line, expected) if top else LineError(1, f"The file is empty. {expected}")
    if "format" in top.fields:
        key, value = top.fields["format"]
        if not isinstance(value, ScalarNode) or value.text != str(FORMAT):
            raise LineError(
                key.line, f"This Icebin reads format {FORMAT} only. A later one needs a newer Icebin."
            )
    for name, (key, value) in top.fields.items():
        if name in SECTIONS:
            if not isinstance(value, SequenceNode):
                raise LineError(
                    key.line, f"{name} must be a list, each item after a dash. For none, write []."
                )
            yield name, value
        elif name != "format" and not name.startswith("x-"):
            raise _unknown_key(key, ["format", *SECTIONS])
    if top.fields.keys().isdisjoint(SECTIONS):
        raise LineError(top.line, expected)


def _items(section: Section, items: SequenceNode, mistakes: list[LineError]) -> Iterator[SetupItem]:
    seen: dict[str, int] = {}
    for node in items.items:
        try:
            values = _item(section, node)
            identity = repr([values.get(key) or None for key in _IDENTITY])
            if identity in seen:
                raise LineError(node.line, f"This {section.noun} is also on line {seen[identity]}. Keep one.")
            seen[identity] = node.line
            yield SetupItem(node.line, values)
        except LineError as mistake:
            if len(mistakes) + 1 >= _MAX_ERRORS:
                raise
            mistakes.append(mistake)


def _item(section: Section, node: Node) -> Json:
    if not isinstance(node, MappingNode):
        raise LineError(
            node.line, f"A {section.noun} is a mapping with the keys {', '.join(section.fields)}."
        )
    values = {}
    for name, (key, value) in node.fields.items():
        if name not in section.fields:
            raise _unknown_key(key, section.fields)
        try:
            values[name.replace("-", "_")] = section.fields[name].read(value)
        except BadInput as error:
            raise LineError(key.line, f"{name}: {error}") from None
    for required in (section.required, *section.also_required):
        if required not in values:
            raise LineError(node.line, f"This {section.noun} needs a {required}.")
    if section.either and len(values.keys() & section.either) != 1:
        raise LineError(node.line, f"A {section.noun} needs exactly one of {' and '.join(section.either)}.")
    return values


def _unknown_key(key: ScalarNode, known: Collection[str]) -> LineError:
    typed = key.text[:100].lower()
    close = get_close_matches(_SYNONYMS.get(typed, typed), known, 1, cutoff=0.55)
    advice = f"Did you mean {close[0]}?" if close else f"The keys here are {', '.join(known)}."
    return LineError(key.line, f"There is no key {key.text!r:.60}. {advice}")
