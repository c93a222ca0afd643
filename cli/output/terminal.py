"""Writes lines. All text passes through here, and is made inert on the way: names and errors are not ours."""

import os
import sys
from collections.abc import Iterable
from typing import NamedTuple, TextIO

from lifecycle.text.words import inert


class Styled(NamedTuple):
    text: str
    style: str = ""


Span = str | Styled
Line = Span | list[Span]


def styled(span: Span) -> Styled:
    text, style = span if isinstance(span, Styled) else (span, "")
    return Styled(inert(text), style)


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def columns() -> int | None:
    """The room for a line of results, which only a terminal limits."""
    return (os.get_terminal_size(sys.stdout.fileno()).columns or None) if sys.stdout.isatty() else None


def write(lines: Iterable[Line], stream: TextIO | None = None) -> None:
    """All of the lines or, if making one fails, none. Wrapping is left to the terminal, so copying works."""
    stream = stream or sys.stdout
    paint = _paint if _takes_colour(stream) else lambda span: span.text
    spans = (map(styled, line if isinstance(line, list) else [line]) for line in lines)
    stream.write("".join("".join(map(paint, line)).rstrip(" ") + "\n" for line in spans))
    stream.flush()


def _takes_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _paint(span: Styled) -> str:
    # Rich's styles load in a fifth of the time that its console takes.
    from rich.style import Style

    return Style.parse(span.style).render(span.text) if span.style else span.text
