"""`icebin doctor`."""

from typing import Annotated

import typer

from cli.session import Session
from cli.status import Status
from cli.views.doctor import report


def doctor(
    context: typer.Context,
    local: Annotated[
        bool, typer.Option("--local", help="Check from here, with the settings here, and ask no server.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only read: make no probes.")] = False,
) -> int:
    """Check the ledger, broker, workers, clock, upstream and storage, and say how to fix what is wrong.

    Examples:
      icebin doctor
      icebin doctor --local --output json
    """
    from cli.doctor import run_doctor

    found = run_doctor(local=local, dry_run=dry_run)
    Session.of(context).renderer.one(found, report)
    return Status.FAILED if found["status"] == "failed" else Status.DONE
