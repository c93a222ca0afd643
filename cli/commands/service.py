"""The commands that run or steer one part of the service. They import slowly, and so only when run."""

from contextlib import closing
from typing import Annotated

import typer

from cli.client import Json
from cli.options import DryRun, ShowAll
from cli.running import running
from cli.session import Session
from cli.views.effects import on_the_bin
from lifecycle.text.words import relative

db = typer.Typer(help="Look after the ledger's database.\n\nExamples:\n  icebin db upgrade")


def worker(
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", help="Purges at once. 2 unless set.")
    ] = None,
) -> int:
    """Run a Celery worker, which sweeps and purges, until SIGTERM or Ctrl-C.

    Examples:
      icebin worker --concurrency 4
    """
    from workers import starting
    from workers.tasks import run_worker

    with running({"jobs.concurrency": concurrency}) as settings:
        starting.require_upstream(settings, "icebin worker")
        starting.prepare_process(settings)
        starting.warn_if_cut_off(settings)
        starting.await_ledger(settings)
        starting.check_event_store(settings)
        return run_worker(settings)


def beat() -> int:
    """Run the schedule, which tells the workers to sweep. Two of them do no harm.

    Examples:
      icebin beat
    """
    from workers import starting
    from workers.tasks import run_beat

    with running() as settings:
        starting.prepare_process(settings)
        starting.warn_if_cut_off(settings)
        starting.await_ledger(settings)
        return run_beat(settings)


@db.command()
def upgrade(context: typer.Context, dry_run: DryRun = False) -> None:
    """Create the tables of the ledger and the event store, or bring them up to this version's.

    Examples:
      icebin db upgrade
    """
    from lifecycle.ledger import schema
    from lifecycle.ledger.revisions import REVISIONS
    from lifecycle.ledger.store import Ledger
    from workers.starting import prepare_event_store, prepare_process

    with running() as settings:
        prepare_process(settings)
        with closing(Ledger(settings.ledger_url)) as ledger:
            found = schema.revision_of(ledger) if dry_run else schema.upgrade(ledger)
        if not dry_run:
            prepare_event_store(settings)
    verb = "is already at" if found == REVISIONS[-1] else "would go to" if dry_run else "is now at"
    Session.of(context).renderer.one(
        {"from": found, "to": REVISIONS[-1]}, lambda _: [f"The ledger {verb} revision {REVISIONS[-1]}."]
    )


def pause(
    context: typer.Context,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="For the audit log.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Stop all purging before its next batch. Drops and restores go on.

    Examples:
      icebin pause --reason 'checking the backup'
    """
    session = Session.of(context)
    state = session.api.post("pause", {"reason": reason, "dry_run": dry_run})
    session.renderer.one(state, lambda state: [_paused(state) if state["paused"] else "Would pause purging."])


def resume(context: typer.Context, dry_run: DryRun = False, show_all: ShowAll = False) -> None:
    """Let purging go on after a pause.

    Examples:
      icebin resume
    """
    session = Session.of(context)
    state = session.api.post("resume", {"dry_run": dry_run, "show_all": show_all})
    said = "Would resume purging." if state["paused"] else "Purging is on."
    session.renderer.one(state, lambda state: [said, *on_the_bin(state["effects"])])


def _paused(state: Json) -> str:
    why = f" ({state['reason']})" if state["reason"] else ""
    return (
        f"Purging was paused {relative(state['since'])} by {state['paused_by']}{why}. To go on: icebin resume"
    )
