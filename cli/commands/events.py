"""`icebin events`."""

import json
import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from cli.client import Client, Json
from cli.options import DEFAULT_TEXT_LIMIT, Limit, Warehouse, parse_time
from cli.output import notices
from cli.output.renderers import TextRenderer
from cli.session import Session
from cli.views.events import lines
from lifecycle.errors import BadInput, Unavailable

app = typer.Typer(subcommand_metavar="")

_PAGE_SIZE = 1000
_POLL_SECONDS = 0.5
_RETRY_SECONDS = 2


@app.callback(invoke_without_command=True)
def events(
    context: typer.Context,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Then go on as more happen.")] = False,
    names: Annotated[
        list[str] | None,
        typer.Option(
            "--name", "--namespace", metavar="NAME", help="Only this table, or all in this namespace."
        ),
    ] = None,
    types: Annotated[
        list[str] | None, typer.Option("--type", metavar="TYPE", help="Only these, such as drop-table.")
    ] = None,
    kinds: Annotated[
        list[str] | None, typer.Option("--kind", metavar="KIND", help="table, view or namespace.")
    ] = None,
    uuids: Annotated[
        list[str] | None, typer.Option("--uuid", metavar="UUID", help="Only this table, under any name.")
    ] = None,
    actor: Annotated[str | None, typer.Option(metavar="WHO", help="Only what this principal did.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only since then: 2h, or 2026-03-01T09:00 (UTC).")
    ] = None,
    warehouse: Warehouse = None,
    limit: Limit = None,
) -> None:
    """Show what has happened in the catalog and the bin, oldest first.

    Examples:
      icebin events --since 2h
      icebin events --name sales --type drop-table --type x-icebin.purged
      icebin events --follow --limit 0 --output json
    """
    if limit is not None and not 0 <= limit < 10**9:
        raise BadInput("--limit must be at least 0, and under a billion.")
    session = Session.of(context)
    as_text = isinstance(session.renderer, TextRenderer)
    newest = DEFAULT_TEXT_LIMIT if limit is None and as_text else limit
    query = {"name": names, "type": types, "kind": kinds, "uuid": uuids, "actor": actor}
    pages = _pages(
        session.api, query | {"since": parse_time(since), "warehouse": warehouse, "newest": newest}, follow
    )
    if follow:
        for page in pages:
            if as_text:
                session.renderer.one(page, lines)
            else:
                print("".join(f"{json.dumps(event)}\n" for event in page), end="", flush=True)
        return
    # Nothing is printed until every page has come, so a failure cannot pass for a short list.
    found = [event for page in pages for event in page]
    session.renderer.one(found, lines)
    if as_text and not found and limit != 0:
        filtered = any(value is not None for value in (*query.values(), since, warehouse))
        notices.tell("No event matches." if filtered else "There are no events.")
    elif as_text and limit is None and len(found) >= DEFAULT_TEXT_LIMIT:
        notices.tell(f"These are the newest {len(found):,}. For any before them, raise --limit.")


def _pages(api: Client, query: dict[str, Any], follow: bool) -> Iterator[list[Json]]:
    page = api.get("events", limit=_PAGE_SIZE, **query)
    yield page["events"]
    while page["more"] or follow:
        if not page["more"]:
            time.sleep(_POLL_SECONDS)
        page = (
            _fetch_with_retries(api, page["next"])
            if follow
            else api.get("events", limit=_PAGE_SIZE, after=page["next"])
        )
        yield page["events"]


def _fetch_with_retries(api: Client, after: str) -> Json:
    """Fetch the next page, waiting out a restart. The page token holds the place, so nothing is missed."""
    warned = False
    while True:
        try:
            return api.get("events", limit=_PAGE_SIZE, after=after)
        except Unavailable as outage:
            if not warned:
                notices.warn(f"{outage} Trying again until it answers.")
            warned = True
            time.sleep(_RETRY_SECONDS)
