"""Adjustments to the commands that Typer builds."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any, get_args

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

HELP_OPTIONS = ["--help", "-h"]


def descendants(group: TyperGroup) -> Iterator[TyperCommand | TyperGroup]:
    for command in group.commands.values():
        if isinstance(command, TyperCommand | TyperGroup):
            yield command
        if isinstance(command, TyperGroup):
            yield from descendants(command)


def make_plain(root: TyperGroup) -> None:
    """Keeps pydantic out of parsing, and Python's types out of the help.

    Typer would import pydantic to check even a string, which takes as long as all the rest of `icebin list`.
    """
    for command in (root, *descendants(root)):
        for parameter in command.get_params(typer.Context(command, help_option_names=HELP_OPTIONS)):
            overrides = vars(parameter)
            overrides["get_runtime_param"] = _PlainConverter
            if isinstance(parameter, TyperArgument) or overrides.get("is_flag"):
                overrides["display_type_rich"] = lambda ctx: None


class _PlainConverter:
    """Knows the types that Icebin's parameters have: text, flags, whole numbers, choices, and lists."""

    def coerce(self, value: Any, param: Any, ctx: typer.Context) -> Any:
        kind = param.type_descriptor.annotation
        if param.multiple or param.nargs == -1:
            return [_convert(item, get_args(kind)[0], param) for item in value or ()]
        return _convert(value, kind, param)


def _convert(value: Any, kind: Any, parameter: Any) -> Any:
    if value is None:
        return None
    if kind is int:
        expected = "a whole number"
    elif isinstance(kind, type) and issubclass(kind, StrEnum):
        expected = f"one of {', '.join(kind)}"
    else:
        return value
    try:
        return kind(value)
    except ValueError:
        raise typer.BadParameter(f"{value!r} is not {expected}.", param=parameter) from None
