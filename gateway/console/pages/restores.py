"""Restoring one deletion or many, and saying how each went."""

from datetime import datetime
from typing import Any

from starlette.responses import Response

from gateway.console.client import Problem
from gateway.console.visit import Routes, Visit, checked_id
from gateway.console.wording import Json

_MOST_AT_ONCE = 100


async def show(visit: Visit, problem: Problem | None = None) -> Response:
    """The choices for a table whose name is taken, or is not wanted."""
    return await visit.page("restore", problem, deletion=await visit.api.get(f"deletions/{visit.id}"))


async def restore(visit: Visit) -> Response:
    order = {name: value for name in ("as", "on_conflict") if (value := visit.form.get(name, "").strip())}
    try:
        if "as" in visit.form and "as" not in order:
            raise Problem(400, "Give the name that it should have.")
        restored = await visit.api.post(f"deletions/{visit.id}/restore", **order)
    except Problem as problem:
        return await show(visit, problem)
    return await _report(visit, [restored])


async def restore_many(visit: Visit) -> Response:
    ids = list(dict.fromkeys(map(checked_id, visit.form.getlist("id"))))
    if not 0 < len(ids) <= _MOST_AT_ONCE:
        raise Problem(
            400, f"Tick from 1 to {_MOST_AT_ONCE} deletions in the bin, then choose Restore selected."
        )
    deletions, results = [], []
    for deletion_id in ids:
        try:
            deletions.append(await visit.api.get(f"deletions/{deletion_id}"))
        except Problem as problem:
            results.append(_failed({"id": deletion_id, "namespace": [], "name": deletion_id[:12]}, problem))
    # Newest first: of two generations the later gets the name, and a namespace comes before its tables.
    for deletion in sorted(deletions, key=lambda d: datetime.fromisoformat(d["deleted_at"]), reverse=True):
        try:
            results.append(await visit.api.post(f"deletions/{deletion['id']}/restore"))
        except Problem as problem:
            results.append(_failed(deletion, problem))
    return await _report(visit, results)


def _failed(deletion: Json, problem: Problem) -> Json:
    return deletion | {"result": "failed", "problem": problem}


async def _report(visit: Visit, results: list[Any]) -> Response:
    back = [each for each in results if each["result"] in ("restored", "already-restored")]
    damaged = [each for each in back if each["inspection"]["damaged_files"]]
    # What needs attention comes first.
    ordered = sorted(results, key=lambda each: (each in back, each not in damaged))
    return await visit.page("restored", results=ordered, back=len(back), damaged=len(damaged))


ROUTES: Routes = {
    "GET /deletions/{id}/restore": show,
    "POST /deletions/{id}/restore": restore,
    "POST /restore": restore_many,
}
