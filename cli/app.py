"""Puts the commands together."""

from typing import Annotated

import typer
from typer.core import TyperGroup

from cli.commands import (
    audit,
    browse,
    console,
    deadlines,
    demo,
    doctor,
    events,
    holds,
    jobs,
    policies,
    purge,
    restore,
    roles,
    serve,
    service,
    setup,
    tokens,
)
from cli.options import Output
from cli.output import terminal
from cli.parsing import HELP_OPTIONS, Root, descendants, lay_out_help, make_plain
from cli.session import Session

_BIN, _COMPLIANCE, _SERVICE, _PROCESSES = "The bin", "Compliance", "The service", "Processes"

app = typer.Typer(cls=Root, context_settings={"help_option_names": HELP_OPTIONS})
app.command("list", rich_help_panel=_BIN)(browse.list_deletions)
app.command(rich_help_panel=_BIN)(browse.show)
app.command(rich_help_panel=_BIN)(deadlines.drop)
app.command(rich_help_panel=_BIN)(restore.restore)
app.command(rich_help_panel=_BIN)(deadlines.extend)
app.command(rich_help_panel=_BIN)(purge.purge)
app.command(rich_help_panel=_BIN)(browse.receipt)
app.command(rich_help_panel=_BIN)(console.console)
app.command(rich_help_panel=_PROCESSES)(demo.demo)
app.command(rich_help_panel=_PROCESSES)(serve.serve)
app.command(rich_help_panel=_PROCESSES)(service.worker)
app.command(rich_help_panel=_PROCESSES)(service.beat)
app.command(rich_help_panel=_PROCESSES)(serve.catalog)
app.add_typer(service.db, name="db", rich_help_panel=_PROCESSES)
app.command(rich_help_panel=_SERVICE)(doctor.doctor)
app.command(rich_help_panel=_SERVICE)(service.pause)
app.command(rich_help_panel=_SERVICE)(service.resume)
app.command(rich_help_panel=_SERVICE)(jobs.sweep)
app.add_typer(jobs.app, name="jobs", rich_help_panel=_SERVICE)
app.add_typer(events.app, name="events", rich_help_panel=_SERVICE)
app.add_typer(tokens.app, name="token", rich_help_panel=_SERVICE)
app.add_typer(roles.app, name="role", rich_help_panel=_SERVICE)
app.add_typer(policies.app, name="policy", rich_help_panel=_COMPLIANCE)
app.add_typer(holds.app, name="hold", rich_help_panel=_COMPLIANCE)
app.add_typer(audit.app, name="audit", rich_help_panel=_COMPLIANCE)
app.add_typer(setup.app, name="setup", rich_help_panel=_COMPLIANCE)


@app.callback(invoke_without_command=True)
def icebin(
    context: typer.Context,
    output: Output = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A recycle bin for Apache Iceberg REST catalogs.

    Engines connect to Icebin in place of the catalog. What they drop can then be restored until its deadline.

    Examples:
      icebin demo
      icebin serve
      icebin list
      icebin restore sales.orders
    """
    if version:
        from importlib import metadata

        about = {"version": metadata.version("icebin")}
        Session.of(context).renderer.one(about, lambda about: [f"icebin {about['version']}"])
        raise typer.Exit
    if context.invoked_subcommand is None:
        # With Rich, Typer prints the help itself and returns no text.
        terminal.write(context.get_help().splitlines())


def build_command() -> TyperGroup:
    root = typer.main.get_group(app)
    root.params.extend(typer.main.get_install_completion_arguments())
    [output] = [parameter for parameter in root.params if parameter.name == "output"]
    for command in descendants(root):
        command.params.append(output)
    make_plain(root)
    lay_out_help(root)
    return root
