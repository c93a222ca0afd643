"""Asking before a change of policies makes something in the bin go sooner."""

from cli.client import Json
from cli.output import notices
from cli.views.effects import on_the_bin
from lifecycle.errors import BadInput, IcebinError


def require_consent(effects: Json) -> None:
    notices.tell("This would destroy data sooner than it would go now.", *on_the_bin(effects), "")
    require_go_ahead()


def require_go_ahead() -> None:
    if not notices.can_ask():
        raise BadInput("Nothing was changed, since there is no terminal to ask on. Add --yes to go ahead.")
    if not notices.ask("Go ahead?"):
        raise IcebinError("Not confirmed, so nothing was changed.")
