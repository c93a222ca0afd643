"""`icebin token`."""

from functools import partial
from typing import Annotated

import typer

from cli.commands.roles import ROLE_HELP
from cli.options import DryRun, Warehouse
from cli.output import notices
from cli.session import Session
from cli.views import access
from lifecycle.rules.choices import Role

app = typer.Typer()


@app.callback(invoke_without_command=True)
def group(context: typer.Context) -> None:
    """Make and revoke API tokens, each with its own roles.

    Examples:
      icebin token create on-call --role operator --expires 90d
      icebin token list
    """
    if context.invoked_subcommand is None:
        list_tokens(context)


@app.command()
def create(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="What the audit log will call its holder.")],
    roles: Annotated[list[Role], typer.Option("--role", metavar="ROLE", help=f"{ROLE_HELP} Repeatable.")],
    warehouse: Warehouse = None,
    namespaces: Annotated[
        list[str] | None,
        typer.Option("--namespace", metavar="NS", help="Only in this one and those below it. Repeatable."),
    ] = None,
    expires: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long it works: 12h, 90d. Otherwise for ever.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Make an API token, and print it. It is never shown again.

    Examples:
      icebin token create on-call --role operator --expires 90d
      icebin token create finance --role compliance --role auditor --namespace finance > finance.token
    """
    session = Session.of(context)
    order = {"name": name, "roles": roles, "warehouse": warehouse, "namespaces": namespaces or []}
    token = session.api.post("tokens", order | {"expires": expires, "dry_run": dry_run})
    if dry_run:
        session.renderer.one(token, partial(access.changed_token, verb="Would create"))
    else:
        session.renderer.one(token, lambda token: [token["token"]])
        notices.tell(*access.changed_token(token, "Created"), "Keep it now: it is never shown again.")


@app.command("list")
def list_tokens(
    context: typer.Context,
    ended_too: Annotated[bool, typer.Option("--all", help="Expired and revoked ones too.")] = False,
) -> None:
    """List the API tokens, newest first.

    Examples:
      icebin token list --all
    """
    session = Session.of(context)
    found = [token for token in session.api.get_all("tokens") if ended_too or token["state"] == "active"]
    session.renderer.one(found, access.tokens)
    if not found:
        notices.tell("There are no tokens. To make one: icebin token create NAME --role viewer")


@app.command()
def revoke(
    context: typer.Context,
    ref: Annotated[str, typer.Argument(metavar="TOKEN", help="Its name, or its id.")],
    dry_run: DryRun = False,
) -> None:
    """End an API token, at once and on every gateway.

    Examples:
      icebin token revoke on-call
    """
    session = Session.of(context)
    token = session.api.post("tokens/revoke", {"ref": ref, "dry_run": dry_run})
    session.renderer.one(token, partial(access.changed_token, verb="Would revoke" if dry_run else "Revoked"))
