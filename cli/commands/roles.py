"""`icebin role`."""

from functools import partial
from typing import Annotated

import typer

from cli.options import DryRun, Namespace, Warehouse
from cli.output import notices
from cli.session import Session
from cli.views import access
from lifecycle.errors import BadInput
from lifecycle.rules.choices import Role

app = typer.Typer()


ROLE_HELP = "viewer, auditor, operator, compliance or admin."
Bound = Annotated[Role, typer.Argument(metavar="ROLE", help=ROLE_HELP)]
Subject = Annotated[str | None, typer.Option(metavar="SUB", help="One user or service: the JWT's sub.")]
Group = Annotated[str | None, typer.Option(metavar="NAME", help="Everyone whose JWT names this group.")]


@app.callback(invoke_without_command=True)
def roles(context: typer.Context) -> None:
    """Give roles to the users and groups of your OIDC issuer.

    Examples:
      icebin role bind operator --group data-platform
      icebin role whoami
    """
    if context.invoked_subcommand is None:
        list_bindings(context)


@app.command()
def bind(
    context: typer.Context,
    role: Bound,
    subject: Subject = None,
    group: Group = None,
    warehouse: Warehouse = None,
    namespace: Namespace = None,
    dry_run: DryRun = False,
) -> None:
    """Give a role to a subject or a group.

    Examples:
      icebin role bind operator --group data-platform
      icebin role bind compliance --group legal --warehouse prod --namespace finance
    """
    session = Session.of(context)
    order = {"role": role, "warehouse": warehouse, "namespace": namespace, "dry_run": dry_run}
    holder = _holder(subject, group)
    binding = session.api.post("bindings", order | holder)
    session.renderer.one(binding, partial(access.changed_binding, verb="Would bind" if dry_run else "Bound"))


@app.command()
def unbind(
    context: typer.Context,
    role: Bound,
    subject: Subject = None,
    group: Group = None,
    warehouse: Warehouse = None,
    namespace: Namespace = None,
    dry_run: DryRun = False,
) -> None:
    """Remove a binding, given just as it was made.

    Examples:
      icebin role unbind operator --group data-platform
    """
    session = Session.of(context)
    holder = _holder(subject, group)
    binding = session.api.delete(
        "bindings", role=role, warehouse=warehouse, namespace=namespace, dry_run=dry_run, **holder
    )
    verb = "Would unbind" if dry_run else "Unbound"
    session.renderer.one(binding, partial(access.changed_binding, verb=verb))


@app.command("list")
def list_bindings(context: typer.Context, warehouse: Warehouse = None) -> None:
    """List the role bindings.

    Examples:
      icebin role list --output json
    """
    session = Session.of(context)
    found = session.api.get_all("bindings")
    if warehouse is not None:
        found = [binding for binding in found if binding["warehouse"] in (None, warehouse)]
    session.renderer.one(found, access.bindings)
    if not found:
        notices.tell("There are no role bindings. To make one: icebin role bind viewer --group GROUP")


@app.command()
def whoami(context: typer.Context) -> None:
    """Show who the server takes you for, and your roles.

    Examples:
      icebin role whoami
    """
    session = Session.of(context)
    session.renderer.one(session.api.get("whoami"), access.caller)


def _holder(subject: str | None, group: str | None) -> dict[str, str | None]:
    if (subject is None) == (group is None):
        raise BadInput("Give either --subject or --group.")
    return {"subject": subject, "group": group}
