"""The commands that set a deadline: `drop` and `extend`."""

from functools import partial
from typing import Annotated

import typer

from cli.options import DryRun, Ref, Warehouse
from cli.output import notices
from cli.output.words import short_id
from cli.session import Session
from cli.views import deletions
from lifecycle.text.durations import parse_duration


def drop(
    context: typer.Context,
    table: Annotated[str, typer.Argument(metavar="TABLE", help="NAMESPACE.TABLE")],
    purge: Annotated[bool, typer.Option("--purge", help="Erase its files when it expires.")] = False,
    warehouse: Warehouse = None,
    dry_run: DryRun = False,
) -> None:
    """Drop a table into the bin.

    Examples:
      icebin drop sales.orders
      icebin drop sales.scratch --purge
    """
    session = Session.of(context)
    order = {"table": table, "warehouse": warehouse, "purge": purge, "dry_run": dry_run}
    deletion = session.api.post("deletions", order)
    session.renderer.one(deletion, partial(deletions.dropped, dry_run=dry_run))
    if deletion["restorable"] and not dry_run:
        notices.tell(f"To undo: icebin restore {short_id(deletion)}")


def extend(
    context: typer.Context,
    ref: Ref,
    by: Annotated[str, typer.Option(metavar="DURATION", help="How much longer: 12h, 7d, 1y.")],
    warehouse: Warehouse = None,
    dry_run: DryRun = False,
) -> None:
    """Keep a dropped table restorable for longer.

    If its deadline has passed, the time counts from now. A purge that has not begun is called off.

    Examples:
      icebin extend sales.orders --by 7d
    """
    parse_duration(by)
    session = Session.of(context)
    deletion = session.resolve(ref, "extend", warehouse)
    extended = session.api.post(f"deletions/{deletion['id']}/extend", {"by": by, "dry_run": dry_run})
    session.renderer.one(extended, partial(deletions.extended, dry_run=dry_run))
