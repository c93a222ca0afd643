"""Tables and lists of facts. No cell is ever cut or wrapped, so ids and names can be copied."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cli.client import Json
from cli.output import terminal
from cli.output.terminal import Line, Span, Styled, styled, width_of

_GAP = "  "
# A longer cell pushes its own row out of line, rather than every other row off the screen.
_WIDEST_COLUMN = 48
_NARROWEST_PROSE = 24


@dataclass(frozen=True)
class Column:
    title: str
    cell: Callable[[Json], Span]
    right: bool = False
    # On a narrow terminal the columns with the highest number go first. Those with 0 stay.
    expendable: int = 0


def table(columns: Sequence[Column], rows: Sequence[Json], indent: str = "") -> Iterator[Line]:
    if not rows:
        return
    cells = {c: [Styled(c.title, "bold"), *(styled(c.cell(row)) for row in rows)] for c in columns}
    widths = {
        column: max(width for cell in its if (width := width_of(cell.text)) <= _WIDEST_COLUMN)
        for column, its in cells.items()
    }
    if room := terminal.columns():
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


def facts(*pairs: tuple[str, Span | None]) -> Iterator[Line]:
    """Labels beside their values. One without a value is left out."""
    width = max(len(label) for label, _ in pairs)
    for label, value in pairs:
        if value:
            yield [_GAP, Styled(label.ljust(width), "dim"), _GAP, value]


def heading(title: str) -> list[Line]:
    return ["", Styled(title, "bold")]


def hanging(lead: list[Span], prose: str) -> Iterator[Line]:
    """On a terminal, the prose is wrapped between its words and stays clear of what leads it."""
    import textwrap

    indent, (text, _) = sum(width_of(styled(span).text) for span in lead), styled(prose)
    room = (terminal.columns() or 0) - indent
    if room < _NARROWEST_PROSE:
        yield [*lead, text]
        return
    for part in textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False):
        yield [*lead, part]
        lead = [" " * indent]
