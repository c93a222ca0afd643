"""`icebin policy`."""

from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from cli.options import DryRun, Match, Warehouse
from cli.output import notices
from cli.session import Session
from cli.views import policies

app = typer.Typer()


class Files(StrEnum):
    IF_REQUESTED = "if-requested"
    ALWAYS = "always"
    NEVER = "never"


Name = Annotated[str, typer.Argument(metavar="NAME", help="The policy's name.")]
Namespace = Annotated[str | None, typer.Option(metavar="NS", help="Only in this one and those below it.")]


@app.callback(invoke_without_command=True)
def group(context: typer.Context) -> None:
    """Set how long dropped tables stay, and whether their files go.

    Examples:
      icebin policy set default --retain 30d
      icebin policy list
    """
    if context.invoked_subcommand is None:
        list_policies(context)


@app.command("set")
def set_policy(
    context: typer.Context,
    name: Name,
    namespace: Namespace = None,
    match: Match = None,
    warehouse: Warehouse = None,
    retain: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long a drop can be undone: 0, 12h, 30d.")
    ] = None,
    files: Annotated[
        Files | None,
        typer.Option(metavar="WHEN", help="Erase files at expiry: if-requested, always or never."),
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Create a policy, or change the given fields of one.

    A policy is known by its name, namespace and warehouse together. It moves no deadline that is already set.

    Examples:
      icebin policy set default --retain 30d
      icebin policy set scratch --namespace dev --retain 1h --files always
    """
    session = Session.of(context)
    scope = {"name": name, "namespace": namespace, "match": match, "warehouse": warehouse}
    policy = session.api.post("policies", scope | {"retain": retain, "files": files, "dry_run": dry_run})
    session.renderer.one(policy, partial(policies.changed, verb="Would set" if dry_run else "Set"))


@app.command("list")
def list_policies(context: typer.Context, warehouse: Warehouse = None) -> None:
    """List the policies.

    Examples:
      icebin policy list --output json
    """
    session = Session.of(context)
    found = session.api.get_all("policies")
    if warehouse is not None:
        found = [policy for policy in found if policy["warehouse"] in (None, warehouse)]
    session.renderer.one(found, policies.listing)
    if not found:
        notices.tell("There are no policies. To set one: icebin policy set default --retain 30d")


@app.command()
def remove(
    context: typer.Context,
    name: Name,
    namespace: Annotated[str | None, typer.Option(metavar="NS", help="The namespace it was set on.")] = None,
    warehouse: Annotated[
        str | None, typer.Option(metavar="NAME", help="The warehouse it was set on.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Remove a policy.

    Examples:
      icebin policy remove scratch --namespace dev
    """
    session = Session.of(context)
    policy = session.api.delete(
        "policies", name=name, namespace=namespace, warehouse=warehouse, dry_run=dry_run
    )
    session.renderer.one(policy, partial(policies.changed, verb="Would remove" if dry_run else "Removed"))
