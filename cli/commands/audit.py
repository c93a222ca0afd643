"""`icebin audit`."""

import re
import sys
from collections.abc import Iterable
from itertools import chain
from typing import Annotated

import typer

from cli import audit_log, files
from cli.client import Json
from cli.commands.listings import show_listing
from cli.options import Limit, Warehouse, moment
from cli.output import notices
from cli.session import Session
from cli.views import audit
from lifecycle.errors import BadInput, IcebinError
from lifecycle.ledger.verifying import Broken, Place, Verified, begins_receipt, verify_chain, verify_receipt

app = typer.Typer()


@app.callback(invoke_without_command=True)
def group(context: typer.Context) -> None:
    """Read the audit log, export it, and check that nobody has changed it.

    Examples:
      icebin audit list --since 7d
      icebin audit export --file audit.jsonl
      icebin audit verify audit.jsonl
    """
    if context.invoked_subcommand is None:
        list_entries(context)


@app.command("list")
def list_entries(
    context: typer.Context,
    action: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this action, or this family: purged, policy. Repeatable."),
    ] = None,
    actor: Annotated[str | None, typer.Option(metavar="WHO", help="Only what this caller did.")] = None,
    deletion: Annotated[str | None, typer.Option(metavar="REF", help="Only about this deletion.")] = None,
    namespace: Annotated[
        str | None, typer.Option(metavar="NS", help="Only in this one and those below it.")
    ] = None,
    warehouse: Warehouse = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only since then: 2h, or 2026-03-01T09:00 (UTC).")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only up to then.")] = None,
    limit: Limit = None,
) -> None:
    """List the audit log, newest first.

    Examples:
      icebin audit list --namespace finance --since 30d
      icebin audit list --action purged --output json
      icebin audit list --deletion sales.orders
    """
    session = Session.of(context)
    filters = {
        "action": action,
        "actor": actor,
        "namespace": namespace,
        "warehouse": warehouse,
        "since": moment(since),
        "until": moment(until),
        "deletion_id": None if deletion is None else session.resolve(deletion, "show", warehouse)["id"],
    }
    empty = "No entry matches." if any(filters.values()) else "There are no entries yet."
    show_listing(session, "audit", filters, audit.listing, limit, empty)


@app.command()
def head(context: typer.Context) -> None:
    """Print the hash of the newest entry, to keep where Icebin's admins cannot change it.

    Examples:
      icebin audit head > head.txt
    """
    session = Session.of(context)
    session.renderer.one(session.api.get("audit/head"), lambda found: [found["hash"]])


@app.command()
def export(
    context: typer.Context,
    file: Annotated[
        str | None, typer.Option(metavar="PATH", help="Write it here, and only if it is whole.")
    ] = None,
) -> None:
    """Print the whole audit log as JSON Lines, oldest first.

    Examples:
      icebin audit export > audit.jsonl
      icebin audit export --file audit.jsonl
    """
    session = Session.of(context)
    newest = session.api.get("audit/head")
    pages = audit_log.fetched(session.api, newest)
    if file in (None, files.STANDARD_INPUT):
        try:
            count = audit_log.write(pages, sys.stdout)
        except OSError as error:
            raise IcebinError(f"The export broke off: {error.strerror}.") from None
        notices.tell(*audit.exported({"entries": count, "head": newest["hash"]}))
    else:
        with files.replacing(str(file)) as draft:
            count = audit_log.write(pages, draft)
        session.renderer.one({"file": file, "entries": count, "head": newest["hash"]}, audit.exported)


@app.command()
def verify(
    context: typer.Context,
    file: Annotated[
        str | None,
        typer.Argument(metavar="[FILE]", help="An export or a receipt, or -. Without it, the live log."),
    ] = None,
    head: Annotated[
        str | None, typer.Option(metavar="HASH", help="A head noted earlier, which the log must hold.")
    ] = None,
    receipt: Annotated[
        str | None, typer.Option(metavar="FILE", help="A receipt in JSON, which the log must hold.")
    ] = None,
) -> None:
    """Check that an export, a receipt or the live log is unchanged. A file needs no server.

    Examples:
      icebin audit verify audit.jsonl --head "$(cat head.txt)"
      icebin audit verify receipt.json
      icebin audit verify --receipt receipt.json
    """
    session, head = Session.of(context), _hash(head)
    place = None
    if receipt is not None:
        with files.reading(receipt, errors="replace") as text:
            place = _receipt(audit_log.read(text))
    if file is None:
        result = _described(_verify_live(session, head, place), place)
    else:
        result = _verify_file(file, head, place)
    session.renderer.one(result, audit.verified_log if result["kind"] == "log" else audit.verified_receipt)


def _hash(typed: str | None) -> str | None:
    if typed is None:
        return None
    if not re.fullmatch("[0-9a-f]{64}", plain := typed.strip().lstrip("\ufeff").lower()):
        raise BadInput("--head takes a whole hash, of 64 hexadecimal digits. See: icebin audit head")
    return plain


def _verify_live(session: Session, head: str | None, receipt: Place | None) -> Verified:
    newest = session.api.get("audit/head")
    verified = verify_chain(chain.from_iterable(audit_log.fetched(session.api, newest)), head, receipt)
    if verified.last != Place(newest["sequence"], newest["hash"]):
        raise Broken(f"Entry {verified.last.sequence} is not the one that the ledger has as its head.")
    return verified


def _verify_file(path: str, head: str | None, receipt: Place | None) -> Json:
    # A byte that is not text then fails its line, which can be named.
    with files.reading(path, errors="replace") as text:
        lines, blanks = audit_log.read(text), 0
        while (first := next(lines, "")).isspace():
            blanks += 1
        if not first:
            raise Broken(f"There is nothing to verify: {files.label(path)} is empty.")
        if not begins_receipt(first):
            return _described(verify_chain(chain("\n" * blanks, [first], lines), head, receipt), receipt)
        place = _receipt(chain([first], lines))
    if receipt:
        raise BadInput(f"{files.label(path)} is a receipt, and --receipt needs an export to look in.")
    if head not in (None, place.hash):
        raise Broken(
            "The receipt matches its own hash, but that is not the given head. "
            "To follow the chain from one to the other: icebin audit verify EXPORT --head HASH --receipt FILE"
        )
    return {"kind": "receipt", "sequence": place.sequence, "hash": place.hash, "is_head": head is not None}


def _receipt(lines: Iterable[str]) -> Place:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > audit_log.MAX_LINE:
            raise Broken("That is too large for a receipt, and an export has one entry on each line.")
    return verify_receipt("".join(parts))


def _described(verified: Verified, receipt: Place | None) -> Json:
    count = verified.last.sequence
    return {
        "kind": "log",
        "entries": count,
        "head": verified.last.hash,
        "entries_after_head": None if verified.head is None else count - verified.head,
        "receipt": receipt and receipt.sequence,
    }
