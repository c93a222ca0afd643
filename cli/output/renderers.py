"""The two formats in which results go to standard output."""

import json
import sys
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from cli.output import terminal
from cli.output.terminal import Line

T = TypeVar("T")
View = Callable[[T], Iterable[Line]]


class Renderer(Protocol):
    def one(self, value: T, view: View[T]) -> None:
        """Show the command's whole result."""

    def each(self, values: Iterable[T], view: View[T]) -> None:
        """Show a result whose parts arrive one by one."""


class TextRenderer:
    def one(self, value: T, view: View[T]) -> None:
        terminal.write(view(value))

    def each(self, values: Iterable[T], view: View[T]) -> None:
        for value in values:
            self.one(value, view)


class JsonRenderer:
    """Prints one whole document or nothing. It is pure ASCII, and so as inert as the text."""

    def one(self, value: T, view: View[T]) -> None:
        print(json.dumps(value, indent=2 if sys.stdout.isatty() else None), flush=True)

    def each(self, values: Iterable[T], view: View[T]) -> None:
        self.one(list(values), lambda _: ())
