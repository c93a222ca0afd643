"""Adjustments to the commands that Typer builds."""

import shutil
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, get_args

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

HELP_OPTIONS = ["--help", "-h"]
# In fewer columns, Rich's panels cut the names of options short.
_NARROWEST_PANEL = 72
# Other programs' words. Going by spelling alone would answer `undrop` with `drop`.
_ALSO_CALLED = {
    "restore": ("undrop", "undelete", "undo", "recover", "revert"),
    "drop": ("rm", "delete", "remove"),
    "doctor": ("status", "check", "health"),
    "console": ("ui", "web"),
    "serve": ("start", "run"),
    "--version": ("version",),
}


class Root(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        for command, words in _ALSO_CALLED.items():
            if args[0].lower() in words and not ctx.resilient_parsing:
                ctx.fail(f"No such command {args[0]!r}. Did you mean {command!r}?")
        return super().resolve_command(ctx, args)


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


def lay_out_help(root: TyperGroup) -> None:
    narrow = shutil.get_terminal_size().columns < _NARROWEST_PANEL
    for command in (root, *descendants(root)):
        text = command.help or ""
        if narrow:
            # The mark keeps the examples from being run together as a paragraph.
            command.help, command.rich_markup_mode = text.replace("\nExamples:", "\n\b\nExamples:"), None
        else:
            # Rich would keep their indent only where other prose comes before them.
            command.help = text.replace("\n  icebin", "\nicebin")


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
