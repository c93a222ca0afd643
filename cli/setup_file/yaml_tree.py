"""Parses YAML into text, lists and mappings that know their lines.

Nothing is retyped, so `no` and `010` stay text. The tree is built from the parser's events, so that a file is
refused at the line where it passes a limit.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from lifecycle.errors import BadInput

_MAX_DEPTH = 16
# In characters, as if each alias were written out.
_MAX_EXPANDED_SIZE = 2 << 20
_NODE_SIZE = 8
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_CORE_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|merge)")
_JSON_ESCAPE = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)


class LineError(BadInput):
    """A mistake at a line of the file."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class ScalarNode:
    line: int
    text: str
    quoted: bool


@dataclass(frozen=True)
class SequenceNode:
    line: int
    items: list["Node"]


@dataclass(frozen=True)
class MappingNode:
    line: int
    # By the key's plain spelling: the key as written, and its value.
    fields: dict[str, tuple[ScalarNode, "Node"]]


Node = ScalarNode | SequenceNode | MappingNode


def parse(text: str) -> Node | None:
    """Parse one YAML document, and return None if it is empty."""
    if re.match(r'\s*{\s*"', text):
        # JSON is YAML, but for the way in which it escapes an emoji.
        text = _JSON_ESCAPE.sub(lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text)
    try:
        return _Builder(yaml.parse(text, _LOADER)).document()
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        where = f" ({error.context}, from line {start.line + 1})" if start and error.context else ""
        hint = "Indent with spaces, and put quotes round a value that has *, : or # in it."
        if "\xa0" in text:
            hint += " The file has a no-break space, which YAML does not take for a space."
        raise LineError(
            mark.line + 1 if mark else 1, f"This is not YAML: {error.problem}{where}. {hint}"
        ) from None
    except yaml.YAMLError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        raise LineError(
            line, "YAML allows no control character. Remove it, and save the file as UTF-8."
        ) from None


class _Builder:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events, self._size = events, 0
        self._anchors: dict[str, tuple[Node, int]] = {}

    def document(self) -> Node | None:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 1)
                if isinstance(node, ScalarNode) and not node.text:
                    continue
                if found:
                    raise LineError(
                        node.line, "A second document begins here. Join them into one, without ---."
                    )
                found = node
        return found

    def _node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        line, size_before = event.start_mark.line + 1, self._size
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise LineError(
                    line, f"*{event.anchor} is an alias of no anchor above. If it is text, quote it."
                )
            node, size = self._anchors[event.anchor]
            self._grow(size, line)
            return node
        if depth > _MAX_DEPTH:
            raise LineError(line, f"This is nested deeper than the limit of {_MAX_DEPTH} levels.")
        if (tag := getattr(event, "tag", None)) and not _CORE_TAG.fullmatch(tag):
            raise LineError(line, f"The tag {tag} means nothing here. If it is text, quote it.")
        self._grow(_NODE_SIZE + len(getattr(event, "value", "")), line)
        if isinstance(event, yaml.ScalarEvent):
            node = ScalarNode(line, event.value, quoted=bool(event.style))
        elif isinstance(event, yaml.SequenceStartEvent):
            node = SequenceNode(line, list(self._children(depth)))
        else:
            children = self._children(depth)
            node = MappingNode(line, _fields(zip(children, children, strict=True)))
        if event.anchor:
            self._anchors[event.anchor] = node, self._size - size_before
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _grow(self, size: int, line: int) -> None:
        self._size += size
        if self._size > _MAX_EXPANDED_SIZE:
            raise LineError(
                line,
                f"With its aliases written out, the file passes the limit of {_MAX_EXPANDED_SIZE >> 20} MiB.",
            )


def _fields(pairs: Iterator[tuple[Node, Node]]) -> dict[str, tuple[ScalarNode, Node]]:
    """Return a mapping's fields by their normalized keys, with `<<` merged in. Raise for a repeated key."""
    own: dict[str, tuple[ScalarNode, Node]] = {}
    for key, value in pairs:
        if not isinstance(key, ScalarNode):
            raise LineError(key.line, "A key must be a word. If this is text, quote it.")
        if (name := key.text.lower().replace("_", "-")) in own:
            first = own[name][0].line
            # `policy set` spells it --name, but in a file that key is the policy's own name.
            way = "For reserved names, write dropped-name." if name == "name" else "Remove one of them."
            raise LineError(key.line, f"The key {name!r:.60} is repeated from line {first}. {way}")
        own[name] = key, value
    if merge := own.pop("<<", None):
        key, value = merge
        for source in value.items if isinstance(value, SequenceNode) else [value]:
            if not isinstance(source, MappingNode):
                raise LineError(key.line, "<< takes a mapping or a list of them, such as <<: *defaults")
            own = source.fields | own
    return own
