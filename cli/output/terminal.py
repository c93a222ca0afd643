"""Styled lines and tables, and writing them to a stream.

All text passes through here and has its control characters escaped, since names and errors are not ours.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TextIO

from cli.client import Json
from lifecycle.text.formatting import escape_unprintable

_GAP = "  "
# A longer cell pushes its own row out of line, rather than every other row off the screen.
_WIDEST_COLUMN = 48
_NARROWEST_PROSE = 24


class Styled(NamedTuple):
    """Text with the name of a Rich style."""

    text: str
    style: str = ""


Span = str | Styled
Line = Span | list[Span]


@dataclass(frozen=True)
class Column:
    """A table's column: its title, and the function that makes a row's cell."""

    title: str
    cell: Callable[[Json], Span]
    right: bool = False
    # On a narrow terminal the columns with the highest number go first. Those with 0 stay.
    expendable: int = 0


def styled(span: Span) -> Styled:
    """Return a span as `Styled`, with its control characters escaped."""
    text, style = span if isinstance(span, Styled) else (span, "")
    return Styled(escape_unprintable(text), style)


def width_of(text: str) -> int:
    """Return how many terminal cells the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def terminal_width() -> int | None:
    """Return the width of standard output, or None if it is not a terminal."""
    return (os.get_terminal_size(sys.stdout.fileno()).columns or None) if sys.stdout.isatty() else None


def write(lines: Iterable[Line], stream: TextIO | None = None) -> None:
    """Write all of the lines or, if making one fails, none.

    Wrapping is left to the terminal, so that copying works.
    """
    stream = stream or sys.stdout
    paint = _paint if _supports_colour(stream) else lambda span: span.text
    spans = (map(styled, line if isinstance(line, list) else [line]) for line in lines)
    stream.write("".join("".join(map(paint, line)).rstrip(" ") + "\n" for line in spans))
    stream.flush()


def table(columns: Sequence[Column], rows: Sequence[Json], indent: str = "") -> Iterator[Line]:
    """Yield a table's lines, or none without rows.

    No cell is ever cut or wrapped, so ids and names can be copied.
    """
    if not rows:
        return
    cells = {c: [Styled(c.title, "bold"), *(styled(c.cell(row)) for row in rows)] for c in columns}
    widths = {
        column: max(width for cell in its if (width := width_of(cell.text)) <= _WIDEST_COLUMN)
        for column, its in cells.items()
    }
    if room := terminal_width():
        for column in sorted(columns, key=lambda column: -column.expendable):
            needed = len(indent) + sum(widths.values()) + len(_GAP) * (len(widths) - 1)
            if column.expendable and needed > room:
                del widths[column]
    for index in range(len(rows) + 1):
        line: list[Span] = [indent]
        for column, width in widths.items():
            cell = cells[column][index]
            padding = " " * (width - width_of(cell.text))
            line += [padding, cell, _GAP] if column.right else [cell, padding, _GAP]
        yield line


def labelled_values(*pairs: tuple[str, Span | None]) -> Iterator[Line]:
    """Yield each label beside its value, leaving out those without a value."""
    width = max(len(label) for label, _ in pairs)
    for label, value in pairs:
        if value:
            yield [_GAP, Styled(label.ljust(width), "dim"), _GAP, value]


def heading(title: str) -> list[Line]:
    return ["", Styled(title, "bold")]


def hanging_indent(lead: list[Span], prose: str) -> Iterator[Line]:
    """Yield `lead` and then the prose, which on a terminal is wrapped and indented to clear the lead."""
    import textwrap

    indent, (text, _) = sum(width_of(styled(span).text) for span in lead), styled(prose)
    room = (terminal_width() or 0) - indent
    if room < _NARROWEST_PROSE:
        yield [*lead, text]
        return
    for part in textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False):
        yield [*lead, part]
        lead = [" " * indent]


def _supports_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _paint(span: Styled) -> str:
    # Rich's styles load in a fifth of the time that its console takes.
    from rich.style import Style

    return Style.parse(span.style).render(span.text) if span.style else span.text
