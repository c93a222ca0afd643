"""The commands that look into the bin: `list`, `show` and `receipt`."""

from typing import Annotated

import typer

from cli.commands.listings import show_listing
from cli.commands.receipt import receipt as receipt
from cli.completion import complete_namespace
from cli.options import DeletedBy, Limit, Match, Ref, Since, Until, Warehouse, moment
from cli.output import notices
from cli.output.renderers import TextRenderer
from cli.session import Session
from cli.views import deletions


def list_deletions(
    context: typer.Context,
    namespace: Annotated[
        str | None,
        typer.Argument(
            metavar="NAMESPACE",
            help="Only in this one and those below it.",
            autocompletion=complete_namespace,
        ),
    ] = None,
    closed_too: Annotated[bool, typer.Option("--all", help="Also what was restored or purged.")] = False,
    overdue: Annotated[
        bool, typer.Option("--overdue", help="Only what has outlived its erase-within.")
    ] = False,
    match: Match = None,
    since: Since = None,
    until: Until = None,
    deleted_by: DeletedBy = None,
    warehouse: Warehouse = None,
    limit: Limit = None,
) -> None:
    """List what is in the bin, newest first.

    Examples:
      icebin list
      icebin list sales --since 2h --deleted-by etl
      icebin list --all --output json
    """
    filters = {
        "namespace": namespace,
        "match": match,
        "since": moment(since),
        "until": moment(until, end_of_day=True),
        "deleted_by": deleted_by,
        "warehouse": warehouse,
        "overdue": overdue,
    }
    where = f" in the namespace {namespace}" if namespace else ""
    empty = f"Nothing in the bin matches{where}." if any(filters.values()) else "The bin is empty."
    if not closed_too and not overdue:
        empty += " To see what was restored or purged, add --all."
    query = filters | {"all": closed_too}
    show_listing(Session.of(context), "deletions", query, deletions.listing, limit, empty)


def show(context: typer.Context, ref: Ref, warehouse: Warehouse = None) -> None:
    """Show one deletion, with its job, other generations and history.

    Examples:
      icebin show sales.orders
      icebin show 3f9c2a --output json
    """
    session = Session.of(context)
    deletion, others = session.generations(ref, "show", warehouse)
    history = session.api.get_all(f"deletions/{deletion['id']}/history")
    session.renderer.one(deletion | {"generations": others, "history": history}, deletions.details)
    if isinstance(session.renderer, TextRenderer) and (steps := deletions.next_steps(deletion)):
        notices.tell("", *steps)
