"""`icebin doctor`."""

from typing import Annotated

import typer

from lifecycle.errors import IcebinError


def doctor(
    context: typer.Context,
    local: Annotated[
        bool, typer.Option("--local", help="Check from here, with the settings here, and ask no server.")
    ] = False,
) -> int:
    """Check the ledger, broker, workers, clock, upstream and storage, and say how to fix what is wrong.

    Examples:
      icebin doctor
      icebin doctor --local --output json
    """
    raise IcebinError("This command is not finished yet.")
