"""`icebin purge`."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Annotated

import typer

from cli.batch import Result, attempt, report
from cli.client import Client, Json
from cli.options import DryRun, Ref, Warehouse
from cli.output import notices
from cli.output.renderers import View
from cli.output.terminal import Line
from cli.output.words import is_ahead, name_of, short_id
from cli.session import Session
from cli.status import Status
from cli.views import purges
from cli.waiting import wait_for_purge
from lifecycle.errors import BadInput, IcebinError, Refused
from lifecycle.text.words import exact

_FOR_OTHERS = ("shared", "orphans-not-swept")
_FOR_GC = ("gc-disabled", "branches")
_IN_TURN = (
    "Each generation is planned as if the others stayed. Files that it keeps only on their account can go "
    "when the last of them is purged."
)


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
    return report(session.renderer, map(partial(attempt, work), deletions), view_or_failure)


def _plan(api: Client, order: Json, deletion: Json, among: Sequence[Json] = ()) -> Result:
    try:
        plan = api.post(f"deletions/{deletion['id']}/purge", order | {"dry_run": True})
    except IcebinError as error:
        if error.code == "blocked":
            for way in purges.ways_out(deletion, None):
                error.add_note(way)
        raise
    if plan["refusal"]:
        notices.warn(plan["refusal"])
    if len(among) > 1 and not order["keep_files"] and any(g["reason"] in _FOR_OTHERS for g in plan["kept"]):
        plan["notes"].append(_IN_TURN)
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


def _offer_override(order: Json, account: Json) -> None:
    if "override_gc" not in order and any(group["reason"] in _FOR_GC for group in account["kept"]):
        notices.tell(
            "An admin can have what is kept as gc-disabled or for branches erased, with --override-gc."
        )


def _purgeable(named: Json, others: list[Json]) -> list[Json]:
    """Oldest first. With none left to purge, the one named, whose answer says why."""
    generations = sorted([named, *others], key=lambda each: datetime.fromisoformat(each["deleted_at"]))
    gone = ("restored", "aborted")
    return [each for each in generations if each["state"] not in gone and not _is_erased(each)] or [named]


def _is_erased(deletion: Json) -> bool:
    return bool(deletion["state"] == "purged" and deletion["outcome"] == "erased")


def _confirm(api: Client, order: Json, deletions: list[Json]) -> None:
    """Returns if the user agrees, or there is nothing to agree to. A sure refusal comes before asking."""
    if all(_is_erased(each) or (order["keep_files"] and each["state"] == "purged") for each in deletions):
        return
    if all(
        each["held"] or is_ahead(each.get("files_kept_until") or each["keep_until"]) for each in deletions
    ):
        plan = api.post(f"deletions/{deletions[-1]['id']}/purge", order | {"dry_run": True})
        if plan["refusal"]:
            raise Refused(plan["refusal"], code=plan["refusal_type"])
    if not order["early"] and not any(map(_is_due, deletions)):
        raise _not_due(deletions)
    if not notices.can_ask():
        if all(each["state"] not in ("retained", "purging", "purged") for each in deletions):
            _plan(api, order, deletions[0])  # It is refused, in the server's words.
        raise BadInput("A purge cannot be undone, and there is no terminal to ask on. Add --yes to go ahead.")
    for deletion in deletions:
        notices.tell(*purges.plan(_plan(api, order, deletion, deletions).value), "")
    if not notices.ask(f"This cannot be undone. Purge {name_of(deletions[0])}?"):
        raise IcebinError("Not confirmed, so nothing was purged.")


def _is_due(deletion: Json) -> bool:
    return bool(deletion["state"] != "retained" or deletion["expired"] or deletion["ordered_by"])


def _not_due(deletions: list[Json]) -> Refused:
    newest = deletions[-1]
    until = f"until {exact(newest['expires_at'])}" if newest["expires_at"] else "for ever"
    every = " --all-generations" if len(deletions) > 1 else ""
    return Refused(
        f"{name_of(newest)} is not due: it can be restored {until}. "
        f"To purge it now: icebin purge {short_id(newest)}{every} --early",
        code="not-due",
    )
