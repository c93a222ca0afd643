"""`icebin demo`."""

from typing import Annotated

import typer

from lifecycle.errors import IcebinError


def demo(
    context: typer.Context,
    keep: Annotated[
        bool, typer.Option("--keep", help="Then go on serving, with tables in the bin, until Ctrl-C.")
    ] = False,
) -> None:
    """See a drop undone, a hold and a purge, on a throwaway server that touches nothing of yours.

    Examples:
      icebin demo
      icebin demo --keep
    """
    raise IcebinError("This command is not finished yet.")
