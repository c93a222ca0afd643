"""The list of holds, placing one and releasing one."""

from starlette.responses import Response

from gateway.console.client import Problem
from gateway.console.visit import Routes, Visit
from gateway.console.wording import Json

_PAGE = 50


async def show(visit: Visit, problem: Problem | None = None) -> Response:
    asked = {"all": visit.query.get("show") == "all", "after": visit.query.get("after")}
    return await visit.page("holds", problem, found=await visit.api.get("holds", limit=_PAGE, **asked))


async def place(visit: Visit) -> Response:
    order = {name: visit.form.get(name, "").strip() for name in ("target", "case", "reason")}
    order |= {name: value for name in ("kind", "warehouse") if (value := visit.form.get(name, "").strip())}
    try:
        return visit.redirect("holds", placed(await visit.api.post("holds", **order)))
    except Problem as problem:
        return await show(visit, problem)


def placed(hold: Json) -> str:
    if not hold["changed"]:
        return "That hold was already in force."
    halted = hold["effects"]["counts"]["halted"]
    stopped = ["A running purge stops before its next batch; what it has erased is gone."] if halted else []
    return " ".join(["The hold is in force.", *stopped, *hold["notes"]])


async def show_release(visit: Visit, problem: Problem | None = None) -> Response:
    hold = await visit.api.post(f"holds/{visit.id}/release", reason="a preview", dry_run=True)
    return await visit.page("release", problem, hold=hold)


async def release(visit: Visit) -> Response:
    try:
        hold = await visit.api.post(f"holds/{visit.id}/release", reason=visit.form.get("reason", ""))
    except Problem as problem:
        if problem.status != 400:
            raise
        return await show_release(visit, problem)
    return visit.redirect(
        "holds", "The hold is released." if hold["changed"] else "That hold was already released."
    )


ROUTES: Routes = {
    "GET /holds": show,
    "POST /holds": place,
    "GET /holds/{id}/release": show_release,
    "POST /holds/{id}/release": release,
}
