"""The route that says what holds and policies mean for one table."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from gateway.access.roles import Right
from gateway.management.context import Calling, Running
from gateway.management.policies import PolicyView
from gateway.management.targets import Search
from gateway.management.views import HoldMention
from lifecycle import lookup
from lifecycle.deletion import Deletion
from lifecycle.durations import format_duration
from lifecycle.names import TableName
from lifecycle.rules.choices import Files, Held
from lifecycle.rules.rulebook import Ruling, ruling_on
from lifecycle.rules.subjects import Subject
from lifecycle.rules.terms import Term

router = APIRouter(prefix="/policies", tags=["policies"])


class TermView(BaseModel):
    value: str | bool | None
    # The name of the policy that set it. None for a default, or if the note says what did.
    policy: str | None
    namespace: list[str] | None = None
    warehouse: str | None = None
    note: str | None = None


class Explanation(BaseModel):
    warehouse: str
    namespace: list[str]
    name: str
    retain: TermView
    minimum: TermView
    erase_within: TermView
    files: TermView
    dropped_name: TermView
    protected: TermView
    locked: TermView
    holds: list[HoldMention]
    conflicts: list[str]
    # All that reach the table, the most specific first.
    policies: list[PolicyView]


@router.get("/explain")
def explain(runtime: Running, caller: Calling, table: str, warehouse: str | None = None) -> Explanation:
    """For a deletion's id, or for NAMESPACE.TABLE, which need not exist."""
    search, asked = Search(runtime, caller, Right.VIEW), None
    target = search.find(
        table, Held.DELETION if lookup.ID_PREFIX.fullmatch(table.lower()) else Held.TABLE, warehouse
    )
    if target.deletion:
        subject = Subject.of(target.deletion)
    else:
        subject = Subject(target.warehouse, target.prefix, TableName(target.namespace, target.name or ""))
    if target.live:
        subject, asked = replace(subject, uuid=target.live.uuid), target.live.asked_retention()
    ruling = ruling_on(runtime.ledger, subject)
    scopes = caller.scopes(Right.VIEW)
    reaching = sorted(
        [*ruling.covering, *ruling.following], key=lambda policy: policy.specificity, reverse=True
    )
    return Explanation(
        warehouse=target.warehouse,
        namespace=list(target.namespace),
        name=target.name or "",
        holds=[HoldMention.model_validate(hold.as_values()) for hold in ruling.holds],
        conflicts=ruling.terms.conflicts(),
        policies=[PolicyView.of(policy) for policy in reaching if any(map(policy.scope.overlaps, scopes))],
        **_terms(ruling, asked, target.deletion),
    )


def _terms(ruling: Ruling, asked: timedelta | None, deletion: Deletion | None) -> dict[str, Any]:
    terms = ruling.terms

    def view(term: Term[Any] | None, note: str | None = None) -> TermView:
        value, policy = (term.value, term.policy) if term else (None, None)
        shown = format_duration(value) if isinstance(value, timedelta) else value
        if policy is None:
            return TermView(value=shown, policy=None, note=note)
        if all(policy.id != other.id for other in ruling.covering):
            return TermView(value=shown, policy=policy.name, note="it follows the table from another name")
        return TermView(
            value=shown,
            policy=policy.name,
            namespace=list(policy.namespace),
            warehouse=policy.warehouse,
            note=note,
        )

    retain, files = view(terms.retain), view(terms.files)
    window = max(terms.retain.value, asked or terms.retain.value)
    if window > terms.retain.value:
        retain = view(Term(window), "the table property icebin.retain")
    if deletion:
        window = deletion.expires_at - deletion.deleted_at if deletion.expires_at else timedelta.max
        kept_for = format_duration(window) if deletion.expires_at else None
        retain = TermView(value=kept_for, policy=deletion.policy, note="fixed at the drop, or extended")
        files = view(
            Term(Files.ALWAYS if deletion.erase_at_expiry else Files.IF_REQUESTED), "fixed at the drop"
        )
    if terms.erase_within and (after := terms.erase_after) is not None:
        files = view(Term(Files.ALWAYS, terms.erase_within.policy), "implied by erase-within")
        if after < window:
            retain = view(terms.erase_within, "cut short by erase-within, less a head start")
            if terms.locked_window and after > terms.erase_within.value:
                retain = view(terms.locked_window)
    locked = next((policy for policy in (*ruling.covering, *ruling.following) if policy.locked), None)
    return {
        "retain": retain,
        "minimum": view(terms.minimum),
        "erase_within": view(terms.erase_within),
        "files": files,
        "dropped_name": view(terms.dropped_name),
        "protected": view(terms.protected),
        "locked": view(Term(locked is not None, locked)),
    }
