"""The two formats in which results go to standard output."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

from cli.output import terminal
from cli.output.terminal import Line
from lifecycle.errors import IcebinError

T = TypeVar("T")
View = Callable[[T], Iterable[Line]]


class Renderer(Protocol):
    """Writes a command's result: as the lines that `view` makes of it, or as JSON."""

    def one(self, value: T, view: View[T]) -> None:
        """Show the command's whole result."""

    def each(self, values: Iterable[T], view: View[T]) -> None:
        """Show a result whose parts arrive one by one."""


class TextRenderer:
    def one(self, value: T, view: View[T]) -> None:
        with _reporting_write_errors():
            terminal.write(view(value))

    def each(self, values: Iterable[T], view: View[T]) -> None:
        for value in values:
            self.one(value, view)


class JsonRenderer:
    """Prints one whole document or nothing. It is pure ASCII, so it cannot control a terminal."""

    def one(self, value: T, view: View[T]) -> None:
        with _reporting_write_errors():
            print(json.dumps(value, indent=2 if sys.stdout.isatty() else None), flush=True)

    def each(self, values: Iterable[T], view: View[T]) -> None:
        self.one(list(values), lambda _: ())


@contextmanager
def _reporting_write_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has all that it wanted, as `head` does, so the command ends in silence.
    except OSError as error:
        raise IcebinError(f"Cannot write the result: {error.strerror}.") from None
