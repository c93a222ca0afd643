"""`icebin console`."""

import typer

from cli.address import find_server
from cli.options import DryRun
from cli.output import notices
from cli.session import Session
from lifecycle.text.words import relative


def console(context: typer.Context, dry_run: DryRun = False) -> None:
    """Print a link that signs a browser in to the web console, once, with your own token.

    Examples:
      icebin console
    """
    session, server = Session.of(context), find_server().url
    made = session.api.post("sign-in-links", {"dry_run": dry_run})
    link = {"url": made["path"] and server + made["path"], "expires_at": made["expires_at"]}
    session.renderer.one(link, lambda link: [link["url"] or f"Would make a link to {server}/icebin/"])
    if not dry_run:
        notices.tell(
            f"It works once, and expires {relative(link['expires_at'])}. Whoever opens it acts as you."
        )
