"""`icebin purge`: confirms a purge, orders it, and waits for its receipt."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated

import typer

from cli.client import Client, Json
from cli.options import DryRun, Ref, Warehouse
from cli.output import notices
from cli.output.formatting import format_size, is_future, name_of, short_id
from cli.output.renderers import View
from cli.output.terminal import Line
from cli.scan_watch import ScanWatch
from cli.session import Session
from cli.status import Result, Status, report_results, run_item
from cli.views import purges
from cli.views.purges import recovery_hints
from lifecycle.errors import BadInput, IcebinError, Refused, Unavailable
from lifecycle.text.formatting import format_relative, plural

_KEPT_FOR_OTHERS = ("shared", "orphans-not-swept")
_KEPT_FOR_GC = ("gc-disabled", "branches")
_GENERATIONS_NOTE = (
    "Each generation is planned as if the others stayed. Files that it keeps only on their account can go "
    "when the last of them is purged."
)
# The server answers when the purge ends, or after this long with its progress.
_WAIT_SECONDS = 0.5
_SHORTEST_ROUND_SECONDS = 0.05
NO_WORKER_SECONDS = 10.0
_TRIES_WORTH_WAITING = 3
_PAUSE_WORTH_WAITING = timedelta(seconds=2)


def purge(
    context: typer.Context,
    ref: Ref,
    early: Annotated[bool, typer.Option("--early", help="Even though its deadline has not come.")] = False,
    keep_files: Annotated[
        bool, typer.Option("--keep-files", help="Close the deletion, and erase nothing.")
    ] = False,
    all_generations: Annotated[
        bool, typer.Option("--all-generations", help="Every dropped table that had this name.")
    ] = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Order the purge and return.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. Needed without a terminal.")] = False,
    warehouse: Warehouse = None,
    dry_run: DryRun = False,
    override_gc: Annotated[
        bool,
        typer.Option(
            "--override-gc", help="Also erase what gc.enabled=false or Nessie would keep. For admins."
        ),
    ] = False,
) -> Status:
    """Erase a dropped table and its files, for good.

    Files that another table uses are kept, and the receipt says so.

    Purging again erases what an earlier purge kept, if it now can.

    Examples:
      icebin purge sales.orders --dry-run
      icebin purge sales.orders --early
      icebin purge sales.orders --all-generations --early --yes
    """
    session = Session.of(context)
    order = {"early": early, "keep_files": keep_files} | ({"override_gc": True} if override_gc else {})
    if all_generations:
        deletions = _purgeable(*session.generations(ref, "purge", warehouse))
    else:
        deletions = [session.resolve(ref, "purge", warehouse)]
    if not yes and not dry_run:
        _confirm(session.api, order, deletions)

    step: Callable[[Client, Json, Json], Result]
    view: View[Json]
    if dry_run:
        step, view = partial(_plan, among=deletions), purges.plan
    elif no_wait:
        step, view = _order, purges.ordered
    else:
        step, view = _purge, purges.purged
    work = partial(step, session.api, order)
    if not all_generations:
        result = work(deletions[0])
        session.renderer.one(result.value, view)
        return result.status

    def view_or_failure(value: Json) -> Iterable[Line]:
        return purges.failed(value) if "error" in value else view(value)

    # In turn, so that the last of the generations that share files is the one to erase them.
    return report_results(session.renderer, map(partial(run_item, work), deletions), view_or_failure)


def wait_for_purge(api: Client, deletion: Json) -> None:
    """Wait until an ordered purge has its receipt, and raise if waiting longer makes no sense.

    `deletion` is the server's answer to the order.
    """
    still_ordered = f"The order to purge {name_of(deletion)} stands. See: icebin show {short_id(deletion)}"
    try:
        _poll_purge(api, deletion)
    except KeyboardInterrupt:
        notices.tell("", still_ordered)
        raise
    except Unavailable as error:
        error.add_note(still_ordered)
        raise


@contextmanager
def progress_bar() -> Iterator[Callable[[Json], None]]:
    """Yield a function that shows how far a deletion's purge has got. Only a terminal gets a bar."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(24), TextColumn("{task.fields[counts]}")
    console = Console(stderr=True, soft_wrap=True)
    with Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Waiting", total=None, counts="")

        def show(deletion: Json) -> None:
            job, progress = deletion["job"], deletion["progress"]
            if deletion["state"] == "purging" and progress and progress["files_total"]:
                done, total = progress["files_deleted"], progress["files_total"]
                counts = f"{done:,} of {total:,} files, {format_size(progress['bytes_deleted'])}"
                bar.update(task, description="Erasing", completed=done, total=total, counts=counts)
            else:
                bar.update(task, description="Planning" if job and job["state"] == "running" else "Waiting")

        yield show


def _plan(api: Client, order: Json, deletion: Json, among: Sequence[Json] = ()) -> Result:
    try:
        plan = api.post(f"deletions/{deletion['id']}/purge", order | {"dry_run": True})
    except IcebinError as error:
        if error.code == "blocked":
            for hint in purges.recovery_hints(deletion, None):
                error.add_note(hint)
        raise
    if plan["refusal"]:
        notices.warn(plan["refusal"])
    if (
        len(among) > 1
        and not order["keep_files"]
        and any(g["reason"] in _KEPT_FOR_OTHERS for g in plan["kept"])
    ):
        plan["notes"].append(_GENERATIONS_NOTE)
    _offer_override(order, plan)
    return Result(plan)


def _order(api: Client, order: Json, deletion: Json) -> Result:
    return Result(api.post(f"deletions/{deletion['id']}/purge", order))


def _purge(api: Client, order: Json, deletion: Json) -> Result:
    wait_for_purge(api, _order(api, order, deletion).value)
    receipt = api.get(f"deletions/{deletion['id']}/receipt")
    had_to_keep = receipt["outcome"] != "erased" and not order["keep_files"]
    _offer_override(order, receipt)
    return Result(receipt, Status.PARTLY_DONE if had_to_keep else Status.DONE)


def _offer_override(order: Json, result: Json) -> None:
    if "override_gc" not in order and any(group["reason"] in _KEPT_FOR_GC for group in result["kept"]):
        notices.tell(
            "An admin can have what is kept as gc-disabled or for branches erased, with --override-gc."
        )


def _purgeable(named: Json, others: list[Json]) -> list[Json]:
    """Return the generations that are left to purge, oldest first.

    With none left, return the one named, whose answer says why.
    """
    generations = sorted([named, *others], key=lambda each: datetime.fromisoformat(each["deleted_at"]))
    gone = ("restored", "aborted")
    return [each for each in generations if each["state"] not in gone and not _is_erased(each)] or [named]


def _is_erased(deletion: Json) -> bool:
    return bool(deletion["state"] == "purged" and deletion["outcome"] == "erased")


def _confirm(api: Client, order: Json, deletions: list[Json]) -> None:
    """Raise unless the user agrees or there is nothing to agree to. A sure refusal comes before asking."""
    if all(_is_erased(each) or (order["keep_files"] and each["state"] == "purged") for each in deletions):
        return
    if all(
        each["held"] or is_future(each.get("files_kept_until") or each["keep_until"]) for each in deletions
    ):
        plan = api.post(f"deletions/{deletions[-1]['id']}/purge", order | {"dry_run": True})
        if plan["refusal"]:
            raise Refused(plan["refusal"], code=plan["refusal_type"])
    if not order["early"] and all(each.get("not_due") for each in deletions):
        not_due = deletions[-1]["not_due"]
        if len(deletions) > 1:
            not_due = f"{not_due.removesuffix(' --early')} --all-generations --early"
        raise Refused(not_due, code="not-due")
    if not notices.can_ask():
        if all(each["state"] not in ("retained", "purging", "purged") for each in deletions):
            _plan(api, order, deletions[0])  # It is refused, in the server's words.
        raise BadInput("A purge cannot be undone, and there is no terminal to ask on. Add --yes to go ahead.")
    for deletion in deletions:
        notices.tell(*purges.plan(_plan(api, order, deletion, deletions).value), "")
    if not notices.confirm(f"This cannot be undone. Purge {name_of(deletions[0])}?"):
        raise IcebinError("Not confirmed, so nothing was purged.")


def _poll_purge(api: Client, ordered: Json) -> None:
    deletion = ordered
    asked_at, last_worked_on = 0.0, time.monotonic()
    told: set[str] = set()
    scan = ScanWatch(api)
    with progress_bar() as show_progress:
        # One that had kept its files is `purged` from the start. Only the receipt clears the order.
        while deletion["state"] != "purged" or deletion["ordered_by"]:
            now, job = time.monotonic(), deletion["job"]
            _raise_if_stopped(deletion, job)
            if scan.is_waiting(job) or (job and (job["state"] == "running" or _is_backing_off(job))):
                last_worked_on = now
            if (warning := _waiting_warning(job, now - last_worked_on)) and warning not in told:
                told.add(warning)
                notices.warn(warning)
            show_progress(deletion)
            time.sleep(max(asked_at + _SHORTEST_ROUND_SECONDS - now, 0))
            asked_at = time.monotonic()
            deletion = api.get(f"deletions/{deletion['id']}", wait=_WAIT_SECONDS)
    if ordered["ordered_by"] and deletion["closed_at"] == ordered["closed_at"]:
        see = f"See: icebin show {short_id(deletion)}"
        raise Refused(
            f"A hold or a minimum has called off the erasing of the files of {name_of(deletion)}. {see}"
        )


def _raise_if_stopped(deletion: Json, job: Json | None) -> None:
    """Raise if the purge was cancelled or stopped, is blocked, or keeps failing."""
    name, state, job_state = name_of(deletion), deletion["state"], job and job["state"]
    see = f"See: icebin show {short_id(deletion)}"
    if state == "restored" or (state == "restoring" and job_state == "cancelled"):
        raise Refused(f"The purge was cancelled, because a restore of {name} came first. {see}")
    if deletion["held"] or is_future(deletion["keep_until"]):
        what = "a hold" if deletion["held"] else "a policy's minimum"
        raise Refused(
            f"The purge of {name} was stopped by {what}. {see}",
            code="held" if deletion["held"] else "minimum",
        )
    if state == "retained" and not deletion["ordered_by"]:
        raise Refused(f"The purge was cancelled, because {name} was extended or held. {see}")
    if job is None:
        return  # The sweep makes another.
    if job_state in ("blocked", "failed"):
        ended = "is blocked" if job_state == "blocked" else f"failed after {plural(job['tries'], 'attempt')}"
        error = IcebinError(f"The purge of {name} {ended}. {job['error']}", code=job["state"])
    elif job["tries"] >= _TRIES_WORTH_WAITING and _is_backing_off(job):
        error = IcebinError(
            f"The purge of {name} has failed {job['tries']} times. {job['error']}", code="retrying"
        )
        error.add_note(f"It goes on in the background, next {format_relative(job['due_at'])}.")
    else:
        return
    for hint in recovery_hints(deletion, job):
        error.add_note(hint)
    raise error


def _is_backing_off(job: Json) -> bool:
    pause = datetime.fromisoformat(job["due_at"]) - datetime.now(UTC)
    return job["state"] == "pending" and pause > _PAUSE_WORTH_WAITING


def _waiting_warning(job: Json | None, idle_seconds: float) -> str | None:
    if idle_seconds >= NO_WORKER_SECONDS:
        return "No worker has taken up the purge: all are busy, none runs, or purging is paused."
    if job and job["error"]:
        return f"An attempt failed, and will be repeated. {job['error']}"
    return None
