"""Routes that place, release and list legal holds."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field
from sqlalchemy import tuple_
from sqlmodel import and_, col, or_, select
from sqlmodel.sql.expression import SelectOfScalar

from gateway.management.context import Calling, Running
from gateway.management.effects import EffectsView, PreviewedOrder
from gateway.management.keyed import Keyed
from lifecycle.access.roles import Caller, Right
from lifecycle.idempotency.writes import NO_KEY
from lifecycle.ledger.changes import new_id
from lifecycle.ledger.store import utc_now
from lifecycle.queries.lookup import one_by_id
from lifecycle.rules import effects, holding
from lifecycle.rules.choices import Held
from lifecycle.rules.holds import Hold
from lifecycle.rules.pausing import current_pause
from lifecycle.rules.reassessing import reassess_a_step
from lifecycle.runtime import Runtime
from lifecycle.scopes import within
from lifecycle.service.coverage import find_empty_holds
from lifecycle.service.targets import Search, Target

router = APIRouter(prefix="/holds", tags=["holds"])

_LIVE_TABLES = (
    "A hold stops Icebin's purges. It does not stop writes to a live table, nor the expiry of its snapshots."
)


class HoldOrder(PreviewedOrder):
    target: str = Field(description="A deletion's id, NAMESPACE.TABLE, or a namespace.")
    kind: Held | None = None
    warehouse: str | None = None
    case: str
    reason: str


class ReleaseOrder(PreviewedOrder):
    reason: str


class HoldView(BaseModel):
    id: str
    case: str
    reason: str
    kind: Held
    warehouse: str
    namespace: list[str]
    name: str | None
    deletion_id: str | None
    uuid: str | None
    placed_at: datetime
    placed_by: str
    released_at: datetime | None
    released_by: str | None
    release_reason: str | None
    covers_nothing: bool | None = Field(default=None, description="Null if released, or not checked.")

    @classmethod
    def of(cls, hold: Hold, **more: Any) -> Self:
        return cls.model_validate(hold.as_values() | more)


class HoldChangeView(HoldView):
    changed: bool
    effects: EffectsView
    notes: list[str] = []
    # Those of the notes that put in doubt whether it protects anything.
    warnings: list[str] = []


class HoldPage(BaseModel):
    holds: list[HoldView]
    next: str | None


@router.get("")
def list_holds(
    runtime: Running,
    caller: Calling,
    case: str | None = None,
    warehouse: str | None = None,
    released_too: Annotated[bool, Query(alias="all")] = False,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: str | None = None,
    coverage: Annotated[bool, Query(description="Find out which of them cover nothing.")] = True,
) -> HoldPage:
    """Newest first."""
    query = _visible(caller).order_by(col(Hold.placed_at).desc(), col(Hold.id).desc()).limit(limit + 1)
    if not released_too:
        query = query.where(col(Hold.released_at).is_(None))
    if case is not None:
        query = query.where(Hold.case == case)
    if warehouse is not None:
        query = query.where(Hold.warehouse == warehouse)
    if after:
        last = _hold(runtime, caller, after)
        query = query.where(tuple_(col(Hold.placed_at), col(Hold.id)) < (last.placed_at, last.id))
    found = runtime.ledger.all(query)
    in_force = [hold for hold in found[:limit] if hold.released_at is None]
    empty = find_empty_holds(runtime, caller, in_force) if coverage else {}
    return HoldPage(
        holds=[HoldView.of(hold, covers_nothing=empty.get(hold.id)) for hold in found[:limit]],
        next=found[limit - 1].id if len(found) > limit else None,
    )


@router.post("")
def place_hold(runtime: Running, caller: Calling, order: HoldOrder, once: Keyed = NO_KEY) -> HoldChangeView:
    """A purge that is under way stops before its next batch, and counts as `halted` in the answer."""
    ledger, search = runtime.ledger, Search(runtime, caller, Right.COMPLY)
    caller.scopes(Right.COMPLY)
    if once.earlier:
        return _placed_earlier(runtime, caller, once.earlier.facts, order.show_all)
    target = search.find(order.target, order.kind, order.warehouse)
    hold = _proposed(target, order, caller)
    holding.require_placeable(ledger, hold)
    said = _remarks(runtime, search, target, hold)
    same = holding.same_in_force(ledger, hold)
    if same:
        once.finish(hold=same.id, **said)
    elif not order.dry_run:
        written = once.transact(
            ledger,
            lambda moment: holding.place(moment, hold.changed(placed_at=moment.now)),
            hold=lambda moment: (holding.same_in_force(moment, hold) or hold).id,
            **said,
        )
        same = None if written else holding.same_in_force(ledger, hold)
        reassess_a_step(ledger)
    # Afterwards, so that a large bin does not delay the hold, and no purge that it halts is missed.
    found = EffectsView.of(
        () if same else effects.of_placing(ledger, hold, utc_now()), caller, order.show_all
    )
    stored = ledger.get(Hold, hold.id)
    return HoldChangeView.of(same or stored or hold, changed=not same, effects=found, **said)


@router.post("/{hold_id}/release")
def release_hold(
    runtime: Running, caller: Calling, hold_id: str, order: ReleaseOrder, once: Keyed = NO_KEY
) -> HoldChangeView:
    """By its id, or a unique prefix of that. What has expired meanwhile is purged at once."""
    ledger, hold = runtime.ledger, _hold(runtime, caller, hold_id)
    caller.require(Right.COMPLY, hold.scope)
    holding.require_text(reason=order.reason)
    affected, paused = effects.of_releasing(ledger, hold, utc_now()), bool(current_pause(ledger))
    found = EffectsView.of(affected, caller, order.show_all, paused=paused)
    changed = hold.released_at is None
    if not order.dry_run:
        changed = bool(
            once.transact(ledger, lambda m: holding.release(m, m.current(hold), caller.name, order.reason))
        )
        reassess_a_step(ledger)
    return HoldChangeView.of(ledger.current(hold), changed=changed, effects=found)


def _placed_earlier(
    runtime: Runtime, caller: Caller, facts: dict[str, Any], show_all: bool
) -> HoldChangeView:
    hold = _hold(runtime, caller, facts["hold"])
    in_force = facts["changed"] and hold.released_at is None
    affected = effects.of_placing(runtime.ledger, hold, utc_now()) if in_force else ()
    found = EffectsView.of(affected, caller, show_all)
    said = {name: facts[name] for name in ("notes", "warnings", "covers_nothing") if name in facts}
    return HoldChangeView.of(hold, changed=facts["changed"], effects=found, **said)


def _remarks(runtime: Runtime, search: Search, target: Target, hold: Hold) -> dict[str, Any]:
    """Work out the fields of the answer that say what a new hold does not protect."""
    covers_nothing, warnings = None, []
    if search.outage:
        warnings.append(f"It goes by the name alone, since the upstream could not be asked. {search.outage}")
    elif (
        covers_nothing := find_empty_holds(runtime, search.caller, [hold])[hold.id]
    ) is None and not target.exists:
        warnings.append(
            f"No {hold.kind} has exactly that name, so the hold covers nothing yet, unless one differs only "
            "in letter case."
        )
    elif covers_nothing:
        lack = "in the namespace" if hold.kind is Held.NAMESPACE else "named"
        warnings.append(
            f"The hold covers nothing yet: the warehouse {hold.warehouse} has no table or view {lack} "
            f"{hold.target}, live or dropped. Check the spelling."
        )
    notes = [] if hold.kind is Held.DELETION else [_LIVE_TABLES]
    return {"notes": notes + warnings, "warnings": warnings, "covers_nothing": covers_nothing}


def _proposed(target: Target, order: HoldOrder, caller: Caller) -> Hold:
    return Hold(
        id=new_id(),
        case=order.case,
        reason=order.reason,
        kind=target.kind,
        warehouse=target.warehouse,
        prefix=target.prefix,
        namespace=target.namespace,
        name=target.name,
        deletion_id=target.deletion.id if target.deletion and target.kind is Held.DELETION else None,
        uuid=target.live.uuid if target.live else None,
        placed_at=utc_now(),
        placed_by=caller.name,
    )


def _visible(caller: Caller) -> SelectOfScalar[Hold]:
    """Those inside the caller's scope, and those on a namespace that it lies in."""
    scopes = caller.scopes(Right.VIEW)
    around = (
        and_(
            Hold.kind == Held.NAMESPACE,
            col(Hold.namespace).in_([scope.namespace[:depth] for depth in range(len(scope.namespace))]),
            within([replace(scope, namespace=())], Hold.warehouse, Hold.namespace),
        )
        for scope in scopes
    )
    return select(Hold).where(or_(within(scopes, Hold.warehouse, Hold.namespace), *around))


def _hold(runtime: Runtime, caller: Caller, ref: str) -> Hold:
    return one_by_id(runtime.ledger, _visible(caller), Hold, ref, "icebin hold list")
