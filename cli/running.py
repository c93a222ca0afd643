"""How a command that runs a part of the service begins and ends."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from cli.status import status_of
from lifecycle.errors import IcebinError

if TYPE_CHECKING:
    from lifecycle.settings.model import Settings


@contextmanager
def running(flags: Mapping[str, Any] | None = None) -> Iterator["Settings"]:
    """Gives the settings. Where the log is JSON, so is the error that ends the command."""
    # Operator commands must not pay for these imports.
    import logging

    from lifecycle.settings.loading import load_settings

    settings = load_settings(flags)
    try:
        yield settings
    except IcebinError as error:
        if settings.log.format == "text":
            raise
        from lifecycle.process.logs import set_up_logging

        set_up_logging(settings.log)  # The error may have come before the command did that.
        logging.getLogger(__name__).error("%s", error)
        raise SystemExit(status_of(error)) from None
