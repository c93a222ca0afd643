"""`icebin receipt`."""

from typing import Annotated

import typer

from cli.options import Ref, Warehouse
from cli.output import notices
from cli.output.renderers import TextRenderer
from cli.output.words import short_id
from cli.session import Session
from cli.views import purges
from lifecycle.errors import BadInput
from lifecycle.text.words import plural


def receipt(
    context: typer.Context,
    ref: Ref,
    warehouse: Warehouse = None,
    every: Annotated[bool, typer.Option("--all", help="Those of all its purges, with a total.")] = False,
    entry: Annotated[
        int | None, typer.Option(metavar="N", help="The earlier receipt that is this audit entry.")
    ] = None,
) -> None:
    """Show what a purge erased, and what it kept and why.

    Examples:
      icebin receipt sales.orders
      icebin receipt sales.orders --all
      icebin receipt 3f9c2a --output json > receipt.json
    """
    if every and entry is not None:
        raise BadInput("Give --all or --entry, not both.")
    session = Session.of(context)
    deletion = session.resolve(ref, "receipt", warehouse)
    path = f"deletions/{deletion['id']}"
    if every:
        session.renderer.one(session.api.get(f"{path}/receipts"), purges.receipts)
        return
    session.renderer.one(session.api.get(f"{path}/receipt", sequence=entry), purges.receipt)
    if isinstance(session.renderer, TextRenderer):
        total = session.api.get(f"{path}/receipts")
        if total["purges"] > 1:
            erased = plural(total["files_deleted"], "file")
            notices.tell(
                f"It was purged {total['purges']} times, which erased {erased} in all. "
                f"See: icebin receipt {short_id(deletion)} --all"
            )
