"""Messages, warnings, errors and questions. They go to standard error, as text in either output format."""

import re
import sys
from collections.abc import Iterable
from contextlib import suppress

from cli.output import terminal
from cli.output.terminal import Line, Styled
from lifecycle.errors import IcebinError
from lifecycle.text.formatting import escape_unprintable

# Messages end in a sentence that names the next command, which is easier to find on a line of its own.
_ADVICE = re.compile(r"(.*[.!?]) ([A-Z][^.]*: icebin .*)", re.DOTALL)


def tell(*lines: Line) -> None:
    """Print lines to standard error."""
    with suppress(OSError):  # With nowhere to say it, the exit status still does.
        terminal.write(lines, sys.stderr)


def warn(message: str) -> None:
    _announce(Styled("Warning: ", "bold yellow"), message, [])


def warn_all(messages: Iterable[str]) -> None:
    for message in messages:
        warn(message)


def error(problem: IcebinError) -> None:
    """Print an error and its notes."""
    _announce(Styled("Error: ", "bold red"), str(problem), getattr(problem, "__notes__", []))


def can_ask() -> bool:
    """Return whether there is a terminal on which to ask a question."""
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def confirm(question: str) -> bool:
    """Ask a yes-or-no question, and return whether the answer is yes."""
    print(f"{escape_unprintable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")


def _announce(label: Styled, message: str, notes: list[str]) -> None:
    if parts := _ADVICE.fullmatch(message):
        message, notes = parts[1], [parts[2], *notes]
    tell([label, message], *notes)
